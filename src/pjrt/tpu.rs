//! When libtpu may be loaded. Off Google Cloud it would ask for the cloud's metadata server.

use std::fs;
use std::path::Path;

use super::{Plugin, plugins, set_variable};
use crate::error::{Error, ErrorKind, Result};

/// With these it opens no connection, and shares the machine with other copies of itself.
const WITHOUT_HARDWARE: [(&str, &str); 5] = [
    ("TPU_SKIP_MDS_QUERY", "1"),
    ("TPU_WORKER_HOSTNAMES", "localhost"),
    ("TPU_WORKER_ID", "0"),
    ("TPU_ACCELERATOR_TYPE", "v5litepod-4"),
    ("ALLOW_MULTIPLE_LIBTPU_LOAD", "1"),
];

pub(crate) fn compiler_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    WITHOUT_HARDWARE.into_iter().chain([("TPU_LOG_DIR", "disabled")])
}

/// Loads libtpu only to compile. The process must have one thread, or those variables already.
pub(super) fn load_compiler() -> Result<Plugin> {
    compiler_variables().try_for_each(|(name, value)| set_variable(name, value))?;
    Plugin::load(&plugins::locate(Some("tpu"))?)
}

/// Refuses the libtpu at `path` on a machine with no TPU, unless it has been told to stay off the network.
pub(super) fn refuse_without_hardware(path: &Path) -> Result<()> {
    let is_offline = WITHOUT_HARDWARE
        .iter()
        .all(|(name, value)| std::env::var(name).is_ok_and(|it| it == *value));
    if is_offline || has_tpu() {
        return Ok(());
    }
    let message = format!(
        "this machine has no TPU, so {} is not loaded: use the plugin `cpu`, or \
         `keepfed plan --compile` to compile for one",
        path.display()
    );
    Err(Error::new(ErrorKind::Device, message))
}

/// Whether this machine has a TPU. It loads nothing to find out.
pub fn has_tpu() -> bool {
    has_tpu_among(Path::new("/sys/bus/pci/devices"))
}

/// Whether there is a PCI device of Google's that is not a disk, a network card or a display.
fn has_tpu_among(devices: &Path) -> bool {
    fs::read_dir(devices).into_iter().flatten().flatten().any(|device| {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        let is_ordinary = ["0x01", "0x02", "0x03"].iter().any(|it| read("class").starts_with(it));
        read("vendor").trim() == "0x1ae0" && !is_ordinary
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn googles_network_card_is_no_tpu() {
        let devices = tempfile::tempdir().unwrap();
        for (vendor, class, expected) in [
            ("0x10de", "0x120000", false),
            ("0x1ae0", "0x020000", false),
            ("0x1ae0", "0xff0000", true),
        ] {
            let device = devices.path().join(class);
            fs::create_dir(&device).unwrap();
            fs::write(device.join("vendor"), format!("{vendor}\n")).unwrap();
            fs::write(device.join("class"), format!("{class}\n")).unwrap();
            assert_eq!(has_tpu_among(devices.path()), expected, "{vendor} {class}");
        }
    }
}
