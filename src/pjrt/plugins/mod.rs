//! Finding and installing plugins. Nothing here loads one.

mod environment;
#[cfg(feature = "download")]
mod install;
mod jax;
mod kind;
mod wheels;

use std::path::{self, Path, PathBuf};

#[cfg(feature = "download")]
pub use install::{install, install_whole};
pub(crate) use kind::Kind;

use self::environment::usual_name;
use self::wheels::Release;
pub use super::cuda::has_gpu;
pub use super::tpu::has_tpu;
use crate::files::{expand_home, path_variable};
use crate::{Error, ErrorKind, Result};

/// The absolute path of the plugin that `setting` asks for.
///
/// The setting, or else `KEEPFED_PLUGIN`, is a path or a name such as `cpu`, `tpu` or `cuda`. A
/// name is looked for in `KEEPFED_PLUGIN`, `PJRT_PLUGIN_LIBRARY_PATH`, `PJRT_LIBRARY_PATH`,
/// `PJRT_NAMES_AND_LIBRARY_PATHS`, `TPU_LIBRARY_PATH` and the cache, in that order, and `cuda`
/// then among the packages of JAX. With neither, the first of those variables that offers a plugin
/// decides, and after them the cached CPU plugin.
pub fn locate(setting: Option<&str>) -> Result<PathBuf> {
    let found = match (setting.filter(|text| !text.is_empty()), path_variable("KEEPFED_PLUGIN")) {
        (Some(setting), _) => by_path_or_name(Path::new(setting)),
        (None, Some(value)) => by_path_or_name(&value).map_err(|error| error.at("KEEPFED_PLUGIN")),
        (None, None) => environment::default()?.map_or_else(|| cached("cpu"), Ok),
    };
    // The loader would look for a bare file name among the system's libraries.
    Ok(path::absolute(found?)?)
}

fn by_path_or_name(setting: &Path) -> Result<PathBuf> {
    if environment::is_path(setting) {
        let path = expand_home(setting);
        return environment::only(environment::offered_at(&path))?.ok_or_else(|| {
            missing(format!("{}: this folder holds no PJRT plugin", path.display()))
        });
    }
    let name = usual_name(&setting.to_string_lossy());
    environment::named(&name)?.map_or_else(|| cached(&name), Ok)
}

fn cached(name: &str) -> Result<PathBuf> {
    let path = Release::named(name)?.plugin_path()?;
    let of_jax = || (name == "cuda").then(jax::cuda_plugin).flatten();
    if let Some(found) = path.is_file().then_some(path).or_else(of_jax) {
        return Ok(found);
    }
    Err(missing(format!(
        "the {name} plugin is not installed: run `keepfed plugin install {name}`, or name one \
         of your own in PJRT_NAMES_AND_LIBRARY_PATHS={name}:PATH"
    )))
}

fn missing(message: String) -> Error {
    Error::new(ErrorKind::Device, message)
}
