//! Accelerators that are compiled for, and are not there.

use pjrt_sys as sys;

use super::call::array;
use super::executable::{compile_options, program};
use super::{ClientOption, Device, Plugin, gpu_target, plugins, tpu};
use crate::error::Result;

pub(crate) struct Target {
    plugin: Plugin,
    raw: *mut sys::PJRT_TopologyDescription,
    pub(crate) devices: Vec<Device>,
}

/// What a compiler says that a program takes on one device.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct CompiledMemory {
    /// The most that is in use at one time.
    pub peak_bytes: u64,
    /// What it has beside its arguments and results, with the gaps between those arrays.
    pub temporary_bytes: u64,
    /// Its arguments, its results and its temporary memory. The device must have this much.
    pub allocated_bytes: u64,
}

impl Target {
    /// The TPU slice called `name`, such as `v5p:4x4x8`. With `is_megacore`, a chip's two cores are
    /// one device. The process must still have one thread.
    pub(crate) fn tpu(name: &str, is_megacore: bool) -> Result<Self> {
        let megacore = [("chip_config_name", ClientOption::Text("megacore".into()))];
        Self::new(tpu::load_compiler()?, name, if is_megacore { &megacore } else { &[] })
    }

    /// So many `hosts` with so many GPUs `each`, whose memory has these `bytes` and `bandwidth`.
    pub(crate) fn gpu(
        chip: &str,
        [hosts, each]: [usize; 2],
        bytes: u64,
        bandwidth: u64,
    ) -> Result<Self> {
        let options = [
            ("topology", ClientOption::Text(format!("1x{hosts}x{each}"))),
            ("target_config", ClientOption::Text(gpu_target::config(chip, bytes, bandwidth)?)),
        ];
        Self::new(Plugin::load(&plugins::locate(Some("cuda"))?)?, "", &options)
    }

    fn new(plugin: Plugin, name: &str, options: &[(&str, ClientOption)]) -> Result<Self> {
        let options = Vec::from_iter(options.iter().map(|(name, value)| value.named(name)));
        // SAFETY: the name and the options outlive their call. The topology is ours, and owns its
        // descriptions.
        unsafe {
            let topology = call!(
                plugin,
                PJRT_TopologyDescription_Create {
                    topology_name: name.as_ptr().cast(),
                    topology_name_size: name.len(),
                    create_options: options.as_ptr(),
                    num_options: options.len(),
                }
            )?
            .topology;
            let mut target = Self { plugin, raw: topology, devices: Vec::new() };
            let listed =
                call!(plugin, PJRT_TopologyDescription_GetDeviceDescriptions { topology })?;
            for &description in array(listed.descriptions, listed.num_descriptions) {
                target.devices.push(Device::described(plugin, description)?);
            }
            Ok(target)
        }
    }

    /// Compiles with a partition on each of `devices`.
    pub(crate) fn compile(&self, stablehlo: &str, devices: &[usize]) -> Result<CompiledMemory> {
        let ids: Vec<_> = devices.iter().map(|&index| self.devices[index].id()).collect();
        let (plugin, program, options) = (self.plugin, program(stablehlo), compile_options(&ids));
        // SAFETY: the program and the options outlive the call. The executable is ours to destroy.
        unsafe {
            let executable = call!(
                plugin,
                PJRT_Compile {
                    topology: self.raw,
                    program: (&raw const program).cast(),
                    compile_options: options.as_ptr().cast(),
                    compile_options_size: options.len(),
                }
            )?
            .executable;
            let stats = call!(plugin, PJRT_Executable_GetCompiledMemoryStats { executable });
            call!(plugin, PJRT_Executable_Destroy { executable })?;
            let sizes = stats?;
            let held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes
                - sizes.alias_size_in_bytes;
            Ok(CompiledMemory {
                // `peak_memory_in_bytes` is the first field that pjrt-sys does not know.
                peak_bytes: sizes.tail[0],
                temporary_bytes: sizes.temp_size_in_bytes as u64,
                allocated_bytes: (held + sizes.temp_size_in_bytes) as u64,
            })
        }
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // SAFETY: the topology is ours, and the devices hold no pointer into it.
        let _ =
            unsafe { call!(self.plugin, PJRT_TopologyDescription_Destroy { topology: self.raw }) };
    }
}
