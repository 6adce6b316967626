//! What a plugin drives, as far as its name says. Some choices must be made before it is loaded.

use std::fs;
use std::path::Path;

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Cpu,
    Cuda,
    Rocm,
    Tpu,
}

impl Kind {
    /// The kind of the plugin that [`locate`](super::locate) gives for `setting`, or would give once
    /// it is installed.
    pub(crate) fn of_setting(setting: &str) -> Option<Self> {
        let name = super::usual_name(setting);
        let named = [Self::Cpu, Self::Cuda, Self::Rocm, Self::Tpu].into_iter();
        let mut named = named.filter(|kind| kind.name() == name);
        named.next().or_else(|| Self::of_plugin(&super::locate(Some(setting)).ok()?))
    }

    /// The kind of the plugin at `path`, by its own name, a link's target, or the variable that offers it.
    pub(crate) fn of_plugin(path: &Path) -> Option<Self> {
        let real = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let is_offered_as = |kind: &Self| {
            let offered = super::environment::named(kind.name()).ok().flatten();
            offered.is_some_and(|offered| real(&offered) == real(path))
        };
        let by_name = [Self::of_file(path), Self::of_file(&real(path))];
        let by_variable = [Self::Tpu, Self::Cuda, Self::Rocm].into_iter().filter(is_offered_as);
        // Any sign of libtpu decides, since loading that is what must not happen by mistake.
        by_name.into_iter().flatten().chain(by_variable).min_by_key(|&kind| kind != Self::Tpu)
    }

    pub(super) fn of_file(path: &Path) -> Option<Self> {
        let file = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if file.contains("libtpu") || file.split(['.', '_', '-']).any(|word| word == "tpu") {
            return Some(Self::Tpu);
        }
        let signs =
            [("cpu", Self::Cpu), ("cuda", Self::Cuda), ("rocm", Self::Rocm), ("gpu", Self::Cuda)];
        signs.into_iter().find(|(sign, _)| file.contains(sign)).map(|(_, kind)| kind)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
            Self::Tpu => "tpu",
        }
    }
}
