//! What a plugin says about one device.

use std::sync::Arc;

use pjrt_sys as sys;

use super::Plugin;
use super::call::{array, text};
use super::queue::Queue;
use crate::error::Result;

/// One device of a client.
#[derive(Debug)]
pub struct Device {
    /// Null for a device that is only compiled for.
    pub(super) raw: *mut sys::PJRT_Device,
    id: i32,
    process: i32,
    kind: String,
    /// A TPU's chip on the torus, and then its core on that chip. Empty for other devices.
    pub(crate) place: Vec<usize>,
    pub(super) queue: Arc<Queue>,
}

impl Device {
    /// The id that is unique among all processes of a job.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The process that it is attached to, by the plugin's own numbering.
    pub fn process(&self) -> i32 {
        self.process
    }

    /// The kind of hardware, such as `TPU v5`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// A chip at `place`, as a plugin describes one. Nothing can run on it.
    pub(crate) fn at(place: Vec<usize>, kind: &str, id: i32, process: i32) -> Self {
        let raw = std::ptr::null_mut();
        Self { raw, id, process, kind: kind.into(), place, queue: Arc::default() }
    }

    /// # Safety
    /// `device` belongs to a live client of `plugin`.
    pub(super) unsafe fn of_client(plugin: Plugin, device: *mut sys::PJRT_Device) -> Result<Self> {
        // SAFETY: the device owns its description.
        unsafe {
            let found = call!(plugin, PJRT_Device_GetDescription { device })?;
            Ok(Self { raw: device, ..Self::described(plugin, found.device_description)? })
        }
    }

    /// # Safety
    /// `device_description` is a live one of `plugin`.
    pub(super) unsafe fn described(
        plugin: Plugin,
        device_description: *mut sys::PJRT_DeviceDescription,
    ) -> Result<Self> {
        // SAFETY: the description owns its strings and its attributes.
        unsafe {
            let id = call!(plugin, PJRT_DeviceDescription_Id { device_description })?;
            let process =
                call!(plugin, PJRT_DeviceDescription_ProcessIndex { device_description })?;
            let kind = call!(plugin, PJRT_DeviceDescription_Kind { device_description })?;
            let listed = call!(plugin, PJRT_DeviceDescription_Attributes { device_description });
            let attributes = listed.map_or(&[][..], |it| array(it.attributes, it.num_attributes));
            let parts = integers(attributes, "coords").zip(integers(attributes, "core_on_chip"));
            let place = parts.map(|(chip, core)| [chip, core].concat()).unwrap_or_default();
            let kind = text(kind.device_kind, kind.device_kind_size);
            Ok(Self::at(place, &kind, id.id, process.process_index))
        }
    }
}

/// The attribute `name`, if it is a count or a list of them.
///
/// # Safety
/// The pointers in `attributes` are valid.
unsafe fn integers(attributes: &[sys::PJRT_NamedValue], name: &str) -> Option<Vec<usize>> {
    // SAFETY: the caller's promise; and the type says which member of the union is in use.
    unsafe {
        let found = attributes.iter().find(|it| text(it.name, it.name_size) == name)?;
        let values = match found.type_ {
            sys::PJRT_NamedValue_Type_PJRT_NamedValue_kInt64 => {
                &[found.__bindgen_anon_1.int64_value]
            }
            sys::PJRT_NamedValue_Type_PJRT_NamedValue_kInt64List => {
                array(found.__bindgen_anon_1.int64_array_value, found.value_size)
            }
            _ => return None,
        };
        values.iter().map(|&value| value.try_into().ok()).collect()
    }
}
