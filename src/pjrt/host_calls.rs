//! Lets programs on the CPU plugin call the host's kernels, through XLA's FFI.
//!
//! pjrt-sys has neither interface. These structs are the leading fields of those in
//! `pjrt_c_api_ffi_extension.h` and `xla/ffi/api/c_api.h`, which only ever grow at the end.

use std::ffi::{c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};

use pjrt_sys::PJRT_Error;

use super::Plugin;
use super::call::{Padded, array};
use super::sharing::share;
use crate::host_kernels::{MOST_CALLS, Operand, Threads, calls};

const PJRT_FFI_EXTENSION: c_int = 5;
const METADATA_EXTENSION: c_int = 1;
const SIGNED32: c_int = 4;
const UNSIGNED32: c_int = 8;
const FLOAT32: c_int = 11;
const BFLOAT16: c_int = 16;
const INVALID_ARGUMENT: c_int = 3;

#[repr(C)]
struct Extension {
    struct_size: usize,
    kind: c_int,
    next: *const Extension,
}

#[repr(C)]
struct FfiExtension {
    base: Extension,
    unused: [*const c_void; 2],
    register: Option<unsafe extern "C" fn(*mut Registration) -> *mut PJRT_Error>,
}

type Handler = unsafe extern "C" fn(*const Frame) -> *mut c_void;

/// XLA gives a handler no data of ours, so each kernel needs its own.
const HANDLERS: [Handler; MOST_CALLS] = [
    handle::<0>,
    handle::<1>,
    handle::<2>,
    handle::<3>,
    handle::<4>,
    handle::<5>,
    handle::<6>,
    handle::<7>,
    handle::<8>,
    handle::<9>,
    handle::<10>,
    handle::<11>,
    handle::<12>,
];

#[repr(C)]
struct XlaText(*const u8, usize);

impl XlaText {
    fn new(text: &'static str) -> Self {
        Self(text.as_ptr(), text.len())
    }
}

#[repr(C)]
struct Registration {
    struct_size: usize,
    name: XlaText,
    handler: Handler,
    platform: XlaText,
}

/// What each of the FFI's structs begins with.
#[repr(C)]
struct Head {
    struct_size: usize,
    extension: *const Extension,
}

#[repr(C)]
struct XlaVersion {
    head: Head,
    major: c_int,
    minor: c_int,
}

#[repr(C)]
struct Metadata {
    struct_size: usize,
    version: XlaVersion,
    traits: u32,
}

#[repr(C)]
struct MetadataExtension {
    base: Extension,
    metadata: *mut Metadata,
}

#[repr(C)]
struct XlaFailure {
    head: Head,
    message: *const c_char,
    code: c_int,
}

#[repr(C)]
struct Api {
    head: Head,
    version: XlaVersion,
    internal: *const c_void,
    create_error: unsafe extern "C" fn(*mut XlaFailure) -> *mut c_void,
    error_message: *const c_void,
    destroy_error: unsafe extern "C" fn(*mut XlaRequest<1>),
    unused: [*const c_void; 8],
    /// It takes the context, a task and its data.
    schedule: unsafe extern "C" fn(*mut XlaRequest<3>) -> *mut c_void,
    /// It takes the context, and a place for the answer.
    count_threads: unsafe extern "C" fn(*mut XlaRequest<2>) -> *mut c_void,
}

#[repr(C)]
struct XlaRequest<const POINTERS: usize>(Head, [*const c_void; POINTERS]);

impl<const POINTERS: usize> XlaRequest<POINTERS> {
    fn new(pointers: [*const c_void; POINTERS]) -> Self {
        Self(Head { struct_size: size_of::<Self>(), extension: null() }, pointers)
    }
}

#[repr(C)]
struct XlaBuffer {
    head: Head,
    dtype: c_int,
    data: *mut f32,
    rank: usize,
    dims: *const i64,
}

#[repr(C)]
struct XlaBuffers {
    head: Head,
    count: usize,
    kinds: *const c_int,
    buffers: *const *const XlaBuffer,
}

#[repr(C)]
struct Frame {
    head: Head,
    api: *const Api,
    context: *const c_void,
    stage: c_int,
    operands: XlaBuffers,
    results: XlaBuffers,
}

impl Plugin {
    /// Registers the kernels in [`calls`], and says whether programs can call them.
    pub(super) fn register_host_kernels(self) -> bool {
        if calls().is_empty() {
            return false;
        }
        // SAFETY: the chain belongs to a plugin that stays loaded, and an extension is read only
        // as far as its own size says. The names are copied during the call.
        unsafe {
            let first = self.api.extension_start.cast::<Extension>().cast_const();
            let chain = std::iter::successors(Some(first), |it| Some(it.as_ref()?.next));
            let Some(found) = chain.take_while(|it| !it.is_null()).find(|&it| {
                (*it).kind == PJRT_FFI_EXTENSION && (*it).struct_size >= size_of::<FfiExtension>()
            }) else {
                return false;
            };
            calls().iter().enumerate().all(|(number, (name, _))| {
                let fields = Registration {
                    struct_size: size_of::<Padded<Registration>>(),
                    name: XlaText::new(name),
                    handler: HANDLERS[number],
                    platform: XlaText::new("Host"),
                };
                let register = (*found.cast::<FfiExtension>()).register;
                let arguments = Padded { fields, tail: [0; 16] };
                self.call("PJRT_FFI_Register_Handler", register, arguments).is_ok()
            })
        }
    }
}

/// # Safety
/// `frame` is XLA's, for this call.
unsafe extern "C" fn handle<const KERNEL: usize>(frame: *const Frame) -> *mut c_void {
    // SAFETY: the caller's promise. A request for metadata has no more than its head filled in.
    unsafe {
        let extension = (*frame).head.extension;
        if !extension.is_null() && (*extension).kind == METADATA_EXTENSION {
            let metadata = (*extension.cast::<MetadataExtension>()).metadata;
            let head = Head { struct_size: size_of::<XlaVersion>(), extension: null() };
            ((*metadata).version, (*metadata).traits) =
                (XlaVersion { head, major: 0, minor: 1 }, 0);
            return null_mut();
        }
        if catch_unwind(AssertUnwindSafe(|| execute(KERNEL, &*frame))).is_ok() {
            return null_mut();
        }
        let head = Head { struct_size: size_of::<XlaFailure>(), extension: null() };
        let message = c"a host kernel was given arrays that do not fit together".as_ptr();
        ((*(*frame).api).create_error)(&mut XlaFailure { head, message, code: INVALID_ARGUMENT })
    }
}

/// # Safety
/// `frame` is XLA's, for an execution.
unsafe fn execute(kernel: usize, frame: &Frame) {
    // SAFETY: each buffer holds as many elements as its dimensions say, and a result shares its
    // memory only with an operand that it updates, which is left out.
    unsafe {
        let describe = |&buffer: &*const XlaBuffer| {
            let XlaBuffer { dtype, data, rank, dims, .. } = *buffer;
            let dims = array(dims, rank);
            let elements = dims.iter().product::<i64>() as usize;
            let words = match dtype {
                FLOAT32 | SIGNED32 | UNSIGNED32 => elements,
                BFLOAT16 if elements.is_multiple_of(2) => elements / 2,
                _ => panic!("an array that is not whole words"),
            };
            (dims, data, words)
        };
        let list = |list: &XlaBuffers| array(list.buffers, list.count).iter().map(describe);
        let is_updated = |data| list(&frame.results).any(|(_, result, _)| result == data);
        let operands: Vec<_> = list(&frame.operands)
            .filter(|&(_, data, words)| words == 0 || !is_updated(data))
            .map(|(dims, data, words)| Operand { dims, values: array(data, words) })
            .collect();
        let mut results: Vec<_> = list(&frame.results)
            .filter(|&(.., words)| words > 0)
            .map(|(_, data, words)| std::slice::from_raw_parts_mut(data, words))
            .collect();
        let (api, mut count) = (frame.api, 1i64);
        let succeeds = |error: *mut c_void| {
            error.is_null() || {
                ((*api).destroy_error)(&mut XlaRequest::new([error.cast_const()]));
                false
            }
        };
        if (*api).head.struct_size >= size_of::<Api>() {
            succeeds(((*api).count_threads)(&mut XlaRequest::new([
                frame.context,
                (&raw mut count).cast(),
            ])));
        }
        let count = count.max(1) as usize;
        let run = &|tasks, task: &(dyn Fn(usize) + Sync)| {
            share(count, tasks, task, |start, data| {
                succeeds(((*api).schedule)(&mut XlaRequest::new([frame.context, start as _, data])))
            });
        };
        calls()[kernel].1(&operands, &mut results, Threads { count, run });
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use crate::host_kernels::Path;
    use crate::pjrt::{Client, Plugin, plugins};

    const ROLE: &str = "KEEPFED_TEST_FIRST_CLIENTS";
    const SUM_ROWS: &str = r#"
        func.func @main(%rows: tensor<2x64xf32>) -> tensor<2xf32> {
          %sums = stablehlo.custom_call @keepfed_row_sum(%rows)
            {api_version = 4 : i32, backend_config = {}} : (tensor<2x64xf32>) -> tensor<2xf32>
          return %sums : tensor<2xf32>
        }"#;

    #[test]
    fn a_plugins_first_clients_can_all_compile_a_kernels_call_at_once() {
        // In this process, another test may have registered the kernels.
        if std::env::var_os(ROLE).is_none() {
            let mut fresh = Command::new(std::env::current_exe().unwrap());
            fresh.arg("a_plugins_first_clients").env(ROLE, "1");
            let said = String::from_utf8(fresh.output().unwrap().stdout).unwrap();
            return assert!(said.contains("ok. 1 passed"), "{said}");
        }
        let compile = || {
            let plugin = Plugin::load(&plugins::locate(None).unwrap()).unwrap();
            let compiled = Client::new(plugin, &[]).unwrap().compile(SUM_ROWS, &[0]).map(drop);
            assert_eq!(compiled.is_ok(), !Path::fastest().is_scalar(), "{compiled:?}");
        };
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(compile)));
    }
}
