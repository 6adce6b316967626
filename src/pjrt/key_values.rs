//! The store through which a plugin's processes on several hosts find each other.

use std::ffi::c_char;
use std::time::Duration;

use pjrt_sys::{self as sys, PJRT_CallbackError, PJRT_Error};

use super::call::{Padded, array, text};
use crate::error::{Error, Result};

const NOT_FOUND: sys::PJRT_Error_Code = sys::PJRT_Error_Code_PJRT_Error_Code_NOT_FOUND;
const TIMED_OUT: sys::PJRT_Error_Code = sys::PJRT_Error_Code_PJRT_Error_Code_DEADLINE_EXCEEDED;
const UNAVAILABLE: sys::PJRT_Error_Code = sys::PJRT_Error_Code_PJRT_Error_Code_UNAVAILABLE;

/// A value's length lies before it, since its deleter is told only where it starts.
const LENGTH_BYTES: usize = size_of::<usize>();

type Deleter = sys::PJRT_KeyValueGetCallback_ValueDeleter;
type Put = dyn Fn(&str, &[u8]) -> Result<()> + Send + Sync;
type Get = dyn Fn(&str, Duration) -> Result<Option<Vec<u8>>> + Send + Sync;

pub(crate) struct KeyValues {
    pub(crate) put: Box<Put>,
    /// It waits for the key for at most the given time.
    pub(crate) get: Box<Get>,
}

/// `PJRT_KeyValueTryGetCallback_Args`, which is newer than pjrt-sys.
#[repr(C)]
struct TryGet {
    struct_size: usize,
    extension_start: *mut sys::PJRT_Extension_Base,
    key: *const c_char,
    key_size: usize,
    callback_error: *mut PJRT_CallbackError,
    user_arg: *const KeyValues,
    value: *mut c_char,
    value_size: usize,
    value_deleter_callback: Deleter,
}

impl KeyValues {
    /// Offers the callbacks to a new client, which `self` must outlive.
    pub(super) fn offer(&self, create: &mut Padded<sys::PJRT_Client_Create_Args>) {
        let (this, fields) = (std::ptr::from_ref(self).cast_mut(), &mut create.fields);
        (fields.kv_get_callback, fields.kv_get_user_arg) = (Some(get as _), this.cast());
        (fields.kv_put_callback, fields.kv_put_user_arg) = (Some(put as _), this.cast());
        create.tail[..2].copy_from_slice(&[try_get as *const () as u64, this as u64]);
    }
}

unsafe extern "C" fn put(arguments: *mut sys::PJRT_KeyValuePutCallback_Args) -> *mut PJRT_Error {
    // SAFETY: the plugin passes valid arguments, with the pointer that `offer` gave it.
    unsafe {
        let it = &*arguments;
        let store = &*it.user_arg.cast::<KeyValues>();
        let stored = (store.put)(&text(it.key, it.key_size), array(it.value.cast(), it.value_size));
        let failure = |error: Error| fail(it.callback_error, UNAVAILABLE, &error.to_string());
        stored.map_or_else(failure, |()| std::ptr::null_mut())
    }
}

unsafe extern "C" fn get(arguments: *mut sys::PJRT_KeyValueGetCallback_Args) -> *mut PJRT_Error {
    // SAFETY: as in `put`.
    unsafe {
        let it = &mut *arguments;
        // XLA's "for ever" does not fit the field, and arrives as a negative number.
        let timeout = u64::try_from(it.timeout_in_ms).map_or(Duration::MAX, Duration::from_millis);
        let key = text(it.key, it.key_size);
        let found = ((*it.user_arg.cast::<KeyValues>()).get)(&key, timeout);
        it.value_deleter_callback = Some(delete);
        answer(&key, found, TIMED_OUT, it.callback_error, &mut it.value, &mut it.value_size)
    }
}

unsafe extern "C" fn try_get(arguments: *mut TryGet) -> *mut PJRT_Error {
    // SAFETY: as in `put`.
    unsafe {
        let it = &mut *arguments;
        let key = text(it.key, it.key_size);
        let found = ((*it.user_arg).get)(&key, Duration::ZERO);
        it.value_deleter_callback = Some(delete);
        answer(&key, found, NOT_FOUND, it.callback_error, &mut it.value, &mut it.value_size)
    }
}

/// # Safety
/// As for [`fail`].
unsafe fn answer(
    key: &str,
    found: Result<Option<Vec<u8>>>,
    code_if_absent: sys::PJRT_Error_Code,
    make_error: *mut PJRT_CallbackError,
    start: &mut *mut c_char,
    size: &mut usize,
) -> *mut PJRT_Error {
    let (code, message) = match found {
        Ok(Some(value)) => {
            let block: Box<[u8]> = [&value.len().to_ne_bytes()[..], &value].concat().into();
            *start = Box::into_raw(block).cast::<c_char>().wrapping_add(LENGTH_BYTES);
            *size = value.len();
            return std::ptr::null_mut();
        }
        Ok(None) => (code_if_absent, format!("no process has set {key}")),
        Err(error) => (UNAVAILABLE, error.to_string()),
    };
    // SAFETY: the caller's promise.
    unsafe { fail(make_error, code, &message) }
}

/// # Safety
/// `make_error` points to the plugin's function for that.
unsafe fn fail(
    make_error: *mut PJRT_CallbackError,
    code: sys::PJRT_Error_Code,
    message: &str,
) -> *mut PJRT_Error {
    // SAFETY: the caller's promise, and the plugin copies the message.
    unsafe {
        (*make_error).expect("the header requires it")(code, message.as_ptr().cast(), message.len())
    }
}

unsafe extern "C" fn delete(value: *mut c_char) {
    // SAFETY: the plugin hands back what `answer` made, once.
    unsafe {
        let start = value.sub(LENGTH_BYTES).cast::<u8>();
        let length = LENGTH_BYTES + start.cast::<usize>().read_unaligned();
        drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(start, length)));
    }
}

#[cfg(all(test, feature = "cli"))]
impl KeyValues {
    /// Calls the offered callbacks as a plugin would: it puts `own`, and then looks for `wanted`,
    /// within `timeout_in_ms` and at once. A failure is its code.
    pub(crate) fn rehearse(
        &self,
        own: (&str, &[u8]),
        wanted: &str,
        timeout_in_ms: i32,
    ) -> [Result<Vec<u8>, usize>; 2] {
        unsafe extern "C" fn code_as_error(
            code: sys::PJRT_Error_Code,
            _: *const c_char,
            _: usize,
        ) -> *mut PJRT_Error {
            std::ptr::without_provenance_mut(code as usize)
        }
        let mut create = padded!(PJRT_Client_Create_Args {});
        self.offer(&mut create);
        let (mut make_error, fields): (PJRT_CallbackError, _) =
            (Some(code_as_error), create.fields);
        let (callback_error, key, key_size) =
            (&raw mut make_error, wanted.as_ptr().cast(), wanted.len());
        // SAFETY: every pointer is to something that outlives its call, and zeros are valid fields.
        unsafe {
            let take = |error: *mut PJRT_Error, value: *mut c_char, size, delete: Deleter| {
                let copy = error.is_null().then(|| array(value.cast::<u8>(), size).to_vec());
                copy.inspect(|_| delete.unwrap()(value)).ok_or(error.addr())
            };
            let mut put = sys::PJRT_KeyValuePutCallback_Args {
                callback_error,
                user_arg: fields.kv_put_user_arg,
                ..Default::default()
            };
            (put.key, put.key_size, put.value, put.value_size) =
                (own.0.as_ptr().cast(), own.0.len(), own.1.as_ptr().cast(), own.1.len());
            assert!(fields.kv_put_callback.unwrap()(&mut put).is_null());
            let mut get = sys::PJRT_KeyValueGetCallback_Args {
                key,
                key_size,
                timeout_in_ms,
                callback_error,
                user_arg: fields.kv_get_user_arg,
                ..Default::default()
            };
            let error = fields.kv_get_callback.unwrap()(&mut get);
            let waited = take(error, get.value, get.value_size, get.value_deleter_callback);
            let mut look = TryGet {
                key,
                key_size,
                callback_error,
                user_arg: create.tail[1] as *const _,
                ..std::mem::zeroed()
            };
            let function: unsafe extern "C" fn(*mut TryGet) -> *mut PJRT_Error =
                std::mem::transmute(create.tail[0] as *const ());
            let error = function(&mut look);
            [waited, take(error, look.value, look.value_size, look.value_deleter_callback)]
        }
    }
}
