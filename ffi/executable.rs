use std::ffi::c_char;

use super::boundary::{free, kf_status};
use super::buffer::kf_buffer;
use super::client::kf_client;
use super::pointers::give;
use crate::ensure;
use crate::pjrt::Executable;

/// A compiled program, loaded on its devices.
pub struct kf_executable(Executable);

#[repr(C)]
pub struct kf_executable_info {
    pub size: usize,
    pub devices: usize,
    /// On each device.
    pub outputs: usize,
}

/// Compiles StableHLO text, with one partition on each of `devices`.
/// Ownership: gives `executable`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_executable_compile(
    client: Option<&kf_client>,
    stablehlo: *const c_char,
    devices: *const usize,
    count: usize,
    executable: *mut *mut kf_executable,
) -> kf_status {
    with!(|client| {
        let executable = output!(executable);
        let devices = arg!(array(devices, count));
        let is_repeat = |index| devices[..index].contains(&devices[index]);
        ensure!(!(0..count).any(is_repeat), "devices {devices:?} name one twice");
        give(executable, kf_executable(client.client.compile(arg!(text(stablehlo)), devices)?))
    })
}

/// Ownership: takes `executable`. Threads: one per executable.
#[unsafe(no_mangle)]
pub extern "C" fn kf_executable_free(executable: Option<Box<kf_executable>>) {
    free(executable);
}

/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_executable_get_info(
    executable: Option<&kf_executable>,
    info: *mut kf_executable_info,
) -> kf_status {
    with!(|executable| {
        let devices = executable.0.devices();
        report!(info => kf_executable_info { devices, outputs: executable.0.outputs() })
    })
}

/// Queues the program. `arguments` is [argument][device], and `outputs` is [output][device]; those
/// can be arguments at once. The program may write over the arguments whose numbers are in
/// `donated`, where it says tf.aliasing_output. Such buffers can then only be freed.
/// The CPU plugin checks only each argument's size in bytes, not its type or shape.
/// Ownership: gives each of `outputs`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_executable_execute(
    executable: Option<&kf_executable>,
    arguments: *const *const kf_buffer,
    argument_count: usize,
    donated: *const usize,
    donated_count: usize,
    outputs: *mut *mut kf_buffer,
    output_count: usize,
) -> kf_status {
    with!(|executable| {
        let kf_executable(executable) = executable;
        let expected = executable.devices() * executable.outputs();
        ensure!(output_count == expected, "there are {expected} outputs, not {output_count}");
        let arguments = arg!(handles(arguments, argument_count)).chunks(executable.devices());
        let donated = arg!(array(donated, donated_count));
        let outputs = arg!(array_mut(outputs, output_count));
        let are_arguments = donated.iter().all(|&index| index < arguments.len());
        ensure!(are_arguments, "donated {donated:?} are not all arguments");
        let (buffers, _) = executable.execute_borrowed(arguments, |it| donated.contains(&it))?;
        for (output, buffer) in outputs.iter_mut().zip(buffers.into_iter().flatten()) {
            *output = Box::into_raw(Box::new(kf_buffer(buffer)));
        }
        Ok(())
    })
}
