//! Statuses, messages and the log. Nothing else leaves a call: no error type, and no panic.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, Once, PoisonError};

use super::pointers::c_string;
use crate::{Error, ErrorKind, ring};
use kf_status::*;

/// A timeout that never ends.
#[expect(dead_code, reason = "only C names it")]
pub const KF_FOREVER: u64 = u64::MAX;

/// For a fraction in a configuration that should be 0, where 0 itself chooses the default.
#[expect(dead_code, reason = "only C names it")]
pub const KF_ALMOST_ZERO: f32 = 1e-30;

/// How a call ended. The numbers never change, and later releases may add more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "a build may not return them all")]
pub enum kf_status {
    KF_OK = 0,
    /// There was no room in time. Try again.
    KF_FULL = 1,
    /// There was nothing to give in time. Try again.
    KF_EMPTY = 2,
    /// An argument, a setting or a file is wrong.
    KF_INVALID = 3,
    /// The input is well formed, but asks for something that this build does not do.
    KF_UNSUPPORTED = 4,
    /// The operating system refused.
    KF_IO = 5,
    /// Stored data failed its checks.
    KF_CORRUPT = 6,
    /// A live process holds the lane, or the reader's or publisher's place.
    KF_TAKEN = 7,
    /// A record or a payload can never fit.
    KF_TOO_LARGE = 8,
    /// The PJRT plugin is missing, or reported a failure.
    KF_DEVICE = 9,
    /// Training cannot go on, as when no actor is left.
    KF_TRAINING = 10,
    /// A loss, a gradient or an evaluation is not finite.
    KF_NOT_FINITE = 11,
    /// A callback asked to stop, or an actor's learner has ended.
    KF_STOPPED = 12,
    /// A bug in keepfed. Free the handles that the call used, and report the message.
    KF_INTERNAL = 13,
    /// Never returned. It leaves the type room for later statuses.
    KF_STATUS_LIMIT = 2147483647,
}

pub(super) struct Failure {
    status: kf_status,
    /// A failure that a hot loop meets allocates nothing.
    message: Cow<'static, str>,
}

pub(super) type Result<T> = std::result::Result<T, Failure>;

pub(super) fn empty(message: &'static str) -> Failure {
    Failure { status: KF_EMPTY, message: message.into() }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Unsupported => KF_UNSUPPORTED,
            ErrorKind::Io => KF_IO,
            ErrorKind::Corrupt => KF_CORRUPT,
            ErrorKind::Device => KF_DEVICE,
            ErrorKind::Training => KF_TRAINING,
            ErrorKind::NotFinite => KF_NOT_FINITE,
            ErrorKind::Interrupted => KF_STOPPED,
            _ => KF_INVALID,
        };
        Self { status, message: error.to_string().into() }
    }
}

impl From<ring::Error> for Failure {
    fn from(error: ring::Error) -> Self {
        let status = match error {
            ring::Error::Full => {
                return Self { status: KF_FULL, message: "there is no room".into() };
            }
            ring::Error::Taken { .. } => KF_TAKEN,
            ring::Error::TooLarge { .. } => KF_TOO_LARGE,
            _ => return Error::from(error).into(),
        };
        Self { status, message: error.to_string().into() }
    }
}

/// Takes one message, which is valid during the call.
pub type kf_log_fn = Option<unsafe extern "C" fn(context: *mut c_void, message: *const c_char)>;

struct Logger {
    callback: kf_log_fn,
    context: *mut c_void,
}

// SAFETY: the header says that the callback gets its context on any thread.
unsafe impl Send for Logger {}

static LOG: Mutex<Logger> = Mutex::new(Logger { callback: None, context: std::ptr::null_mut() });

thread_local! {
    static MESSAGE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn log(message: &str) {
    let log = LOG.lock().unwrap_or_else(PoisonError::into_inner);
    if let Logger { callback: Some(callback), context } = *log {
        // SAFETY: the lock keeps `kf_set_log` from returning while the old context is in use.
        unsafe { callback(context, c_string(message).as_ptr()) };
    }
}

/// The body of every call.
#[inline]
pub(super) fn guard(call: impl FnOnce() -> Result<()>) -> kf_status {
    // The library has a Rust runtime of its own, whose hook would print.
    static QUIET: Once = Once::new();
    if !cfg!(test) {
        QUIET.call_once(|| std::panic::set_hook(Box::new(|panic| log(&panic.to_string()))));
    }
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => KF_OK,
        Ok(Err(Failure { status, message })) => fail(status, &message),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            fail(KF_INTERNAL, &format!("a bug in keepfed: {text}"))
        }
    }
}

/// The body of every `kf_*_free`.
pub(super) fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

#[cold]
fn fail(status: kf_status, message: &str) -> kf_status {
    // A thread that is ending has no message any more.
    let _ = MESSAGE.try_with(|kept| {
        let mut kept = kept.borrow_mut();
        kept.clear();
        kept.extend(message.bytes().filter(|&byte| byte != 0).chain([0]));
    });
    status
}

/// The library's version, such as "0.1.0".
/// Ownership: lends the text for ever. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn kf_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Why this thread's last failed call failed, or "". Never NULL.
/// Ownership: lends the text until another call fails on this thread. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn kf_error_message() -> *const c_char {
    let kept = MESSAGE.try_with(|kept| kept.borrow().first().map(std::ptr::from_ref));
    kept.ok().flatten().map_or(c"".as_ptr(), <*const u8>::cast)
}

/// Sends the learner's notes and reports of bugs to `callback`, or with NULL nowhere. It is called
/// on any thread, one message at a time, and must not call keepfed.
/// Ownership: borrows `context` until the next kf_set_log returns. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_set_log(callback: kf_log_fn, context: *mut c_void) {
    *LOG.lock().unwrap_or_else(PoisonError::into_inner) = Logger { callback, context };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_with_its_message() {
        assert_eq!(guard(|| panic!("row {} is\0 missing", 7)), KF_INTERNAL);
        // SAFETY: the message ends in a NUL, and no other call has failed.
        let message = unsafe { std::ffi::CStr::from_ptr(kf_error_message()) };
        assert_eq!(message, c"a bug in keepfed: row 7 is missing");
    }
}
