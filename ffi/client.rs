use std::ffi::{CString, c_char};

use super::boundary::{Result, free, guard, kf_status};
use super::pointers::{c_string, give, given};
use crate::Error;
use crate::pjrt::Client;
use crate::spmd::DeviceSettings;

/// A PJRT plugin's devices in this process. The plugin stays loaded until the process ends.
pub struct kf_client {
    pub(super) client: Client,
    platform: CString,
}

#[repr(C)]
pub struct kf_device_config {
    pub size: usize,
    /// A path, or a name such as "cpu" or "tpu". Default: KEEPFED_PLUGIN, or the installed CPU plugin.
    pub plugin: *const c_char,
    /// Such as "fsdp=2,tp=2". The CPU plugin makes as many devices as it has. Default: one device.
    pub mesh: *const c_char,
    /// The plugin's own client options, as a JSON object. A plugin may abort at a wrong type.
    pub options: *const c_char,
}

#[repr(C)]
pub struct kf_client_info {
    pub size: usize,
    /// "cpu", "tpu" or "cuda".
    pub platform: *const c_char,
    /// Other calls name a device by a number below this.
    pub devices: usize,
    /// How many programs it has compiled.
    pub compiles: u64,
}

pub(super) unsafe fn device_settings(config: *const kf_device_config) -> Result<DeviceSettings> {
    let config = arg!(settings(config));
    let mut settings = DeviceSettings::default();
    settings.plugin = arg!(text_or_empty(config.plugin)).to_owned();
    settings.mesh = arg!(text_or_empty(config.mesh)).to_owned();
    if let Some(options) = given(arg!(text_or_empty(config.options))) {
        let options = serde_json::from_str(options);
        settings.options = options.map_err(|error| Error::invalid(format!("options: {error}")))?;
    }
    Ok(settings)
}

/// If the process has one thread and no TF_CPP_MIN_LOG_LEVEL, it sets that to quieten the plugin.
/// Ownership: gives `client`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_client_new(
    config: *const kf_device_config,
    client: *mut *mut kf_client,
) -> kf_status {
    guard(|| {
        let client = output!(client);
        let settings = device_settings(config)?;
        let opened = settings.client(settings.mesh.parse::<crate::shard::Mesh>()?.devices())?;
        give(client, kf_client { platform: c_string(opened.platform()), client: opened })
    })
}

/// Ownership: takes `client`. Threads: one per client.
#[unsafe(no_mangle)]
pub extern "C" fn kf_client_free(client: Option<Box<kf_client>>) {
    free(client);
}

/// Ownership: lends the platform until `client` is freed. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_client_get_info(
    client: Option<&kf_client>,
    info: *mut kf_client_info,
) -> kf_status {
    with!(|client| {
        report!(info => kf_client_info {
            platform: client.platform.as_ptr(),
            devices: client.client.devices().len(),
            compiles: client.client.compiles(),
        })
    })
}
