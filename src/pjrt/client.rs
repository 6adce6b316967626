//! A client, and the options that it starts with.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use pjrt_sys as sys;

use super::call::{array, text};
use super::{Device, KeyValues, Plugin};
use crate::error::{Error, Result};

const CPU: &str = "cpu";

/// A plugin's devices in this process. Clones share it, and every buffer and executable keeps it
/// alive, because freeing one of those after its client crashes CUDA.
#[derive(Clone)]
pub struct Client(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) plugin: Plugin,
    pub(super) raw: *mut sys::PJRT_Client,
    pub(super) compiles: AtomicU64,
    /// Held during a launch on several devices. PJRT does not promise that two such launches reach
    /// every device in the same order, and collectives that cross wait for each other for ever.
    pub(super) turn: Mutex<()>,
    has_host_kernels: bool,
    platform: String,
    devices: Vec<Device>,
    /// The plugin may call it until the client is destroyed.
    _key_values: Option<Arc<KeyValues>>,
}

// SAFETY: XLA's clients may be used from any thread, at the same time, once the plugin's handlers
// are registered.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// The value of a plugin's own option, such as `cpu_device_count` or `memory_fraction`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum ClientOption {
    /// True or false.
    Bool(bool),
    /// A whole number.
    Integer(i64),
    /// A fraction.
    Float(f32),
    /// Text.
    Text(String),
    /// Whole numbers, such as `visible_devices`.
    Integers(Vec<i64>),
}

impl Client {
    /// Starts `plugin`'s client with `options`.
    pub fn new(plugin: Plugin, options: &[(&str, ClientOption)]) -> Result<Self> {
        Self::create(plugin, options, None)
    }

    /// With `key_values`, the plugin can find its processes on other hosts.
    pub(crate) fn create(
        plugin: Plugin,
        options: &[(&str, ClientOption)],
        key_values: Option<Arc<KeyValues>>,
    ) -> Result<Self> {
        plugin.prepare_to_execute()?;
        let options: Vec<_> = options.iter().map(|(name, value)| value.named(name)).collect();
        let (create_options, num_options) = (options.as_ptr(), options.len());
        let mut arguments = padded!(PJRT_Client_Create_Args { create_options, num_options });
        key_values.iter().for_each(|store| store.offer(&mut arguments));
        // SAFETY: the options and the strings that they point to outlive the call, and the store
        // outlives the client.
        let created =
            unsafe { plugin.call("PJRT_Client_Create", plugin.api.PJRT_Client_Create, arguments) };
        let client = created?.client;
        let mut shared = Shared {
            plugin,
            raw: client,
            compiles: AtomicU64::new(0),
            turn: Mutex::default(),
            has_host_kernels: false,
            platform: String::new(),
            devices: Vec::new(),
            _key_values: key_values,
        };
        // SAFETY: the client is alive, and owns the name, the list and the devices.
        unsafe {
            let named = call!(plugin, PJRT_Client_PlatformName { client })?;
            shared.platform = text(named.platform_name, named.platform_name_size);
            let listed = call!(plugin, PJRT_Client_AddressableDevices { client })?;
            for &device in array(listed.addressable_devices, listed.num_addressable_devices) {
                shared.devices.push(Device::of_client(plugin, device)?);
            }
        }
        shared.has_host_kernels = shared.platform == CPU && plugin.prepare_cpu();
        Ok(Self(Arc::new(shared)))
    }

    /// The platform's name: `cpu`, `tpu` or `cuda`.
    pub fn platform(&self) -> &str {
        &self.0.platform
    }

    /// Whether its devices are this host's processor and memory.
    pub(crate) fn is_cpu(&self) -> bool {
        self.0.platform == CPU
    }

    /// The plugin that it is a client of.
    pub fn plugin(&self) -> Plugin {
        self.0.plugin
    }

    /// Whether its programs can call the host's kernels.
    pub(crate) fn has_host_kernels(&self) -> bool {
        self.0.has_host_kernels
    }

    /// The devices of this process. Other calls name a device by its index here.
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// The devices of all the processes that the plugin spans.
    pub(crate) fn all_devices(&self) -> Result<Vec<Device>> {
        let (plugin, client) = (self.0.plugin, self.0.raw);
        // SAFETY: the client is alive, and owns the list and the devices.
        unsafe {
            let listed = call!(plugin, PJRT_Client_Devices { client })?;
            let devices = array(listed.devices, listed.num_devices).iter();
            devices.map(|&device| Device::of_client(plugin, device)).collect()
        }
    }

    /// How many programs this client has compiled.
    pub fn compiles(&self) -> u64 {
        self.0.compiles.load(Ordering::Relaxed)
    }

    /// The memory that programs may use on device `index`, if the plugin tells.
    pub(crate) fn memory_bytes(&self, index: usize) -> Option<u64> {
        let (plugin, device) = (self.0.plugin, self.device(index).ok()?.raw);
        // SAFETY: the device lives as long as its client.
        let stats = unsafe { call!(plugin, PJRT_Device_MemoryStats { device }) };
        stats.ok().filter(|it| it.bytes_limit_is_set).and_then(|it| it.bytes_limit.try_into().ok())
    }

    pub(super) fn device(&self, index: usize) -> Result<&Device> {
        self.devices().get(index).ok_or_else(|| {
            let count = self.devices().len();
            Error::invalid(format!("there is no device {index}: the plugin has {count}"))
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: the client is ours, and nothing that it made is left.
        let _ = unsafe { call!(self.plugin, PJRT_Client_Destroy { client: self.raw }) };
    }
}

impl ClientOption {
    /// The result points into `self` and `name`. As an array's element it has no tail.
    pub(super) fn named(&self, name: &str) -> sys::PJRT_NamedValue {
        let mut named = sys::PJRT_NamedValue::new();
        (named.name, named.name_size, named.value_size) = (name.as_ptr().cast(), name.len(), 1);
        let value = &mut named.__bindgen_anon_1;
        named.type_ = match self {
            Self::Bool(flag) => {
                value.bool_value = *flag;
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kBool
            }
            Self::Integer(integer) => {
                value.int64_value = *integer;
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kInt64
            }
            Self::Float(float) => {
                value.float_value = *float;
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kFloat
            }
            Self::Text(text) => {
                (value.string_value, named.value_size) = (text.as_ptr().cast(), text.len());
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kString
            }
            Self::Integers(list) => {
                (value.int64_array_value, named.value_size) = (list.as_ptr(), list.len());
                sys::PJRT_NamedValue_Type_PJRT_NamedValue_kInt64List
            }
        };
        named
    }
}
