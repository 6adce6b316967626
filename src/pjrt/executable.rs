//! Compiling programs, and queueing their execution.

use std::borrow::Borrow;
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use pjrt_sys as sys;
use pjrt_sys::protos::xla;
use prost::Message;

use super::call::{array, refuse_failed};
use super::event::Event;
use super::queue::{Places, Queue};
use super::{Buffer, Client, Completion};
use crate::error::{Result, ensure};
use crate::host_kernels::crc32c;
use crate::os::lock;

/// A compiled program, loaded on its devices.
pub struct Executable {
    client: Client,
    raw: *mut sys::PJRT_LoadedExecutable,
    /// Those of all processes.
    device_ids: Vec<i32>,
    /// Those of this process.
    queues: Arc<[Arc<Queue>]>,
    devices: usize,
    outputs: usize,
    /// For a program that spans processes, the number of its next launch.
    shared_launches: Option<AtomicI32>,
}

// SAFETY: XLA's executables may be executed from any thread, at the same time. What could then
// hang is prevented by the devices' queues and the client's `turn`.
unsafe impl Send for Executable {}
// SAFETY: as above.
unsafe impl Sync for Executable {}

/// One argument of a program: a buffer for each of its devices.
#[non_exhaustive]
pub enum Argument<'a> {
    /// The caller keeps the buffers, even where the program could reuse them.
    Borrowed(&'a [Buffer]),
    /// The program may write an output over them, where it says `tf.aliasing_output`.
    Donated(Vec<Buffer>),
}

/// An execution's lists. Each thread keeps them, since allocating is half the cost of a small call.
#[derive(Default)]
struct Lists {
    kept: Vec<i64>,
    /// `[device][argument]`, and likewise the outputs.
    inputs: Vec<*mut sys::PJRT_Buffer>,
    outputs: Vec<*mut sys::PJRT_Buffer>,
    events: Vec<*mut sys::PJRT_Event>,
    input_lists: Vec<*const *mut sys::PJRT_Buffer>,
    output_lists: Vec<*mut *mut sys::PJRT_Buffer>,
}

thread_local! {
    static LISTS: Cell<Lists> = Cell::default();
}

fn refill<T>(list: &mut Vec<T>, items: impl Iterator<Item = T>) {
    list.clear();
    list.extend(items);
}

impl Argument<'_> {
    fn buffers(&self) -> &[Buffer] {
        match self {
            Self::Borrowed(buffers) => buffers,
            Self::Donated(buffers) => buffers,
        }
    }
}

impl Client {
    /// Compiles StableHLO text with one partition on each of `devices`.
    pub fn compile(&self, stablehlo: &str, devices: &[usize]) -> Result<Executable> {
        ensure!(!devices.is_empty(), "a program needs at least one device");
        let ids = devices.iter().map(|&index| Ok(self.device(index)?.id()));
        self.compile_for(stablehlo, &ids.collect::<Result<Vec<_>>>()?)
    }

    /// As [`Client::compile`], for devices by their ids. Some may be other processes'.
    pub(crate) fn compile_for(&self, stablehlo: &str, ids: &[i32]) -> Result<Executable> {
        let options = compile_options(ids);
        let program = program(stablehlo);
        let plugin = self.0.plugin;
        // SAFETY: the program and the options outlive the call, which only reads them.
        let compiled = unsafe {
            call!(
                plugin,
                PJRT_Client_Compile {
                    client: self.0.raw,
                    program: (&raw const program).cast(),
                    compile_options: options.as_ptr().cast(),
                    compile_options_size: options.len(),
                }
            )
        };
        let raw = compiled?.executable;
        self.0.compiles.fetch_add(1, Ordering::Relaxed);
        let own = self.devices().iter().filter(|device| ids.contains(&device.id()));
        let mut loaded = Executable {
            client: self.clone(),
            raw,
            device_ids: ids.into(),
            queues: own.map(|device| Arc::clone(&device.queue)).collect(),
            devices: 0,
            outputs: 0,
            shared_launches: None,
        };
        // SAFETY: the loaded executable is alive, and the plain one is ours to destroy.
        unsafe {
            let listed =
                call!(plugin, PJRT_LoadedExecutable_AddressableDevices { executable: raw })?;
            loaded.devices = listed.num_addressable_devices;
            self.check_order(ids, array(listed.addressable_devices, loaded.devices))?;
            let executable =
                call!(plugin, PJRT_LoadedExecutable_GetExecutable { loaded_executable: raw })?
                    .executable;
            let counted = call!(plugin, PJRT_Executable_NumOutputs { executable });
            call!(plugin, PJRT_Executable_Destroy { executable })?;
            loaded.outputs = counted?.num_outputs;
        }
        if loaded.devices < ids.len() {
            loaded.shared_launches = Some(AtomicI32::new(crc32c(stablehlo.as_bytes()) as i32));
        }
        Ok(loaded)
    }

    /// Arguments go to a program's `loaded` devices in their order. XLA's open clients keep that of
    /// the `ids`, but PJRT does not promise it, and another would mix up the shards.
    fn check_order(&self, ids: &[i32], loaded: &[*mut sys::PJRT_Device]) -> Result<()> {
        let own = |id: &i32| self.devices().iter().find(|device| device.id() == *id);
        ensure!(
            ids.iter().filter_map(own).map(|device| device.raw).eq(loaded.iter().copied()),
            "the plugin has loaded a program on other devices than {ids:?}, or in another order"
        );
        Ok(())
    }
}

impl Executable {
    /// Queues the program and returns without waiting for it. The buffers, `[output][device]`,
    /// can be arguments of the next execution at once. With 16 queued on a device, it first waits
    /// for one of those to end.
    pub fn execute(&self, arguments: Vec<Argument<'_>>) -> Result<(Vec<Vec<Buffer>>, Completion)> {
        let is_donated = |index: usize| matches!(arguments[index], Argument::Donated(_));
        // SAFETY: the donated buffers are ours, and are dropped on return.
        unsafe { self.execute_borrowed(arguments.iter().map(Argument::buffers), is_donated) }
    }

    /// How many devices of this process the program runs on.
    pub fn devices(&self) -> usize {
        self.devices
    }

    /// How many outputs the program has on each device.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// As [`Self::execute`], for a caller that cannot move its buffers into an [`Argument`].
    ///
    /// # Safety
    /// From this call on, the buffers of an argument whose index `is_donated` may only be dropped.
    pub unsafe fn execute_borrowed<'a>(
        &self,
        arguments: impl ExactSizeIterator<Item = &'a [impl Borrow<Buffer> + 'a]> + Clone,
        is_donated: impl Fn(usize) -> bool,
    ) -> Result<(Vec<Vec<Buffer>>, Completion)> {
        let (client, devices) = (&self.client, self.devices);
        let mut lists = LISTS.try_with(Cell::take).unwrap_or_default();
        let Lists { kept, inputs, outputs, events, input_lists, output_lists } = &mut lists;
        kept.clear();
        for (index, buffers) in arguments.clone().enumerate() {
            ensure!(
                buffers.len() == devices
                    && buffers
                        .iter()
                        .all(|buffer| Arc::ptr_eq(&buffer.borrow().client.0, &client.0)),
                "argument {index} needs a buffer of this client on each of {devices} devices"
            );
            kept.extend((!is_donated(index)).then_some(index as i64));
        }
        let of_device = |device: usize| arguments.clone().map(move |it| it[device].borrow().raw);
        refill(inputs, (0..devices).flat_map(of_device));
        outputs.resize(devices * self.outputs, null_mut());
        events.resize(devices, null_mut());
        let (first_input, first_output) = (inputs.as_ptr(), outputs.as_mut_ptr());
        refill(input_lists, (0..devices).map(|it| first_input.wrapping_add(it * arguments.len())));
        refill(output_lists, (0..devices).map(|it| first_output.wrapping_add(it * self.outputs)));
        let mut options = padded!(PJRT_ExecuteOptions {
            launch_id: next_launch_id(self.shared_launches.as_ref()),
            non_donatable_input_indices: kept.as_ptr(),
            num_non_donatable_input_indices: kept.len(),
        });
        let turn = (devices > 1).then(|| lock(&client.0.turn));
        let places = Places::take(&self.queues);
        refuse_failed("PJRT_LoadedExecutable_Execute", &self.device_ids)?;
        // SAFETY: each list has the length that the call is told, or that the program has, and
        // outlives the call. After a success the outputs and events are ours.
        let events = unsafe {
            call!(
                client.0.plugin,
                PJRT_LoadedExecutable_Execute {
                    executable: self.raw,
                    options: (&raw mut options).cast(),
                    argument_lists: input_lists.as_ptr(),
                    num_devices: devices,
                    num_args: arguments.len(),
                    output_lists: output_lists.as_ptr(),
                    device_complete_events: events.as_mut_ptr(),
                }
            )?;
            events.iter().map(|&event| Event::new(client, event)).collect()
        };
        drop(turn);
        let output = |index: usize| {
            let shards = outputs[index..].iter().step_by(self.outputs);
            shards.map(|&raw| Buffer { client: client.clone(), raw }).collect()
        };
        let outputs = (0..self.outputs).map(output).collect();
        let _ = LISTS.try_with(|kept| kept.set(lists));
        Ok((outputs, Completion::new(events, places)?))
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. The plugin keeps the program while queued work needs it.
        let _ = unsafe {
            call!(self.client.0.plugin, PJRT_LoadedExecutable_Destroy { executable: self.raw })
        };
    }
}

/// The CPU plugin matches a collective's participants by this number, across all of a process's
/// clients. Executions that overlap with the same one would join each other's sums.
///
/// A TPU halts unless all hosts give a launch the same number. So a program that spans processes
/// counts its `shared` launches by itself, whatever else each process runs.
fn next_launch_id(shared: Option<&AtomicI32>) -> i32 {
    static LAUNCHES: AtomicI32 = AtomicI32::new(1);
    // Zero says that there is no number.
    (shared.unwrap_or(&LAUNCHES).fetch_add(1, Ordering::Relaxed) & i32::MAX).max(1)
}

/// The result points into `stablehlo`.
pub(super) fn program(stablehlo: &str) -> super::call::Padded<sys::PJRT_Program> {
    const FORMAT: &str = "mlir";
    padded!(PJRT_Program {
        code: stablehlo.as_ptr().cast_mut().cast(),
        code_size: stablehlo.len(),
        format: FORMAT.as_ptr().cast(),
        format_size: FORMAT.len(),
    })
}

/// One replica, with Shardy splitting it into a partition on each device.
pub(super) fn compile_options(device_ids: &[i32]) -> Vec<u8> {
    let partition = |&id: &i32| xla::device_assignment_proto::ComputationDevice {
        replica_device_ids: vec![id.into()],
    };
    let build = xla::ExecutableBuildOptionsProto {
        device_ordinal: -1,
        num_replicas: 1,
        num_partitions: device_ids.len() as i64,
        use_spmd_partitioning: true,
        use_shardy_partitioner: true,
        device_assignment: Some(xla::DeviceAssignmentProto {
            replica_count: 1,
            computation_count: device_ids.len() as i32,
            computation_devices: device_ids.iter().map(partition).collect(),
        }),
        ..Default::default()
    };
    xla::CompileOptionsProto { executable_build_options: Some(build), ..Default::default() }
        .encode_to_vec()
}
