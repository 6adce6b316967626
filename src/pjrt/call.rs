//! The one wrapper that every PJRT call goes through.

use std::ffi::c_char;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::LazyLock;

use pjrt_sys::{PJRT_Error, PJRT_Error_Destroy_Args, PJRT_Error_Message_Args};

use super::Plugin;
use crate::error::{Error, ErrorKind, Result};

/// An argument struct followed by zeroes.
///
/// pjrt-sys knows API 0.54, and newer plugins refuse a struct that is shorter than theirs. Fields
/// are only ever appended and zero is their default, so a zeroed tail stands in for them. Plugins
/// write outputs there, so it is real memory.
#[repr(C)]
pub(super) struct Padded<A> {
    pub(super) fields: A,
    pub(super) tail: [u64; 16],
}

impl<A> Deref for Padded<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.fields
    }
}

type Function<A> = Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error>;

impl<A: Default> Padded<A> {
    /// Zeroes, of the type that a function takes.
    pub(super) fn arguments_of(_: Function<A>) -> Self {
        Self { fields: A::default(), tail: [0; 16] }
    }
}

/// A [`Padded`] struct with these fields, the others zero, and a size that counts the tail.
macro_rules! padded {
    ($type:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $crate::pjrt::call::Padded {
            fields: pjrt_sys::$type {
                struct_size: size_of::<$crate::pjrt::call::Padded<pjrt_sys::$type>>(),
                $($field $(: $value)?,)*
                ..Default::default()
            },
            tail: [0; 16],
        }
    };
}

/// Calls a plugin's function with these fields, and returns its argument struct with the outputs.
/// It expands to [`Plugin::call`], and needs what that needs.
macro_rules! call {
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
    ($plugin:expr, $function:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let plugin: $crate::pjrt::Plugin = $plugin;
        let mut arguments = $crate::pjrt::call::Padded::arguments_of(plugin.api.$function);
        arguments.fields.struct_size = size_of_val(&arguments);
        $(arguments.fields.$field = call!(@value $field $($value)?);)*
        plugin.call(stringify!($function), plugin.api.$function, arguments)
    }};
}

/// For drills: a call fails on the devices whose ids are in the file that `KEEPFED_FAILED_DEVICES` names.
pub(super) fn refuse_failed(name: &str, devices: &[i32]) -> Result<()> {
    static LIST: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| crate::files::path_variable("KEEPFED_FAILED_DEVICES"));
    let listed =
        LIST.as_ref().and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    let mut failed = listed.split_whitespace().filter_map(|id| id.parse().ok());
    let Some(id) = failed.find(|id| devices.contains(id)) else { return Ok(()) };
    let message = format!("{name}: device {id} is listed in KEEPFED_FAILED_DEVICES");
    Err(Error::new(ErrorKind::Device, message))
}

impl Plugin {
    /// # Safety
    /// The pointers in `arguments` must be valid for what the PJRT header says `function` does.
    pub(super) unsafe fn call<A>(
        self,
        name: &str,
        function: Function<A>,
        mut arguments: Padded<A>,
    ) -> Result<Padded<A>> {
        let function = function
            .ok_or_else(|| Error::new(ErrorKind::Device, format!("the plugin has no {name}")))?;
        // SAFETY: the caller vouches for the fields, and the pointer covers the tail too.
        unsafe { self.check(name, function((&raw mut arguments).cast()))? };
        Ok(arguments)
    }

    /// Turns a plugin's error into ours, with XLA's message, and frees it.
    ///
    /// # Safety
    /// `error` is null, or an error of this plugin that the caller owns.
    pub(super) unsafe fn check(self, name: &str, error: *mut PJRT_Error) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        let mut described = padded!(PJRT_Error_Message_Args { error });
        let mut destroyed = padded!(PJRT_Error_Destroy_Args { error });
        let mut message = String::new();
        // SAFETY: the error is alive until the last call, and its message is copied before that.
        unsafe {
            if let Some(describe) = self.api.PJRT_Error_Message {
                describe((&raw mut described).cast::<PJRT_Error_Message_Args>());
                message = text(described.message, described.message_size);
            }
            if let Some(destroy) = self.api.PJRT_Error_Destroy {
                destroy((&raw mut destroyed).cast::<PJRT_Error_Destroy_Args>());
            }
        }
        Err(Error::new(ErrorKind::Device, format!("{name}: {}", message.trim_end())))
    }
}

/// A plugin's array, which may be null when it is empty.
///
/// # Safety
/// `start` points to `length` values that outlive `'a`.
pub(super) unsafe fn array<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// A copy of a plugin's string.
///
/// # Safety
/// `start` points to `length` bytes.
pub(super) unsafe fn text(start: *const c_char, length: usize) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { array(start.cast(), length) }).into_owned()
}
