//! From C's pointers to Rust's references. Each is checked as far as a pointer can be; that it
//! points to what the header says is the caller's promise.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::boundary::Result;
use crate::{Error, ensure};

/// The body of a call that takes handles or callbacks. `with!(|packer, layout| ...)` refuses NULL
/// for those two arguments, and then runs the closure's body with them, as `guard` does.
macro_rules! with {
    (|$($name:ident),+| $body:expr) => {
        $crate::ffi::boundary::guard(|| {
            $(let $name = $name.ok_or_else(|| $crate::ffi::pointers::null(stringify!($name)))?;)+
            $body
        })
    };
}

/// The place that a pointer gives to write one value to.
macro_rules! output {
    ($pointer:ident) => {
        $crate::ffi::pointers::output($pointer, stringify!($pointer))?
    };
}

/// Fills in a struct of the caller's: its `size`, and the fields that are given.
macro_rules! report {
    ($pointer:ident => $type:ident { $($fields:tt)* }) => {
        $crate::ffi::pointers::set(
            arg!(sized_output($pointer)),
            $type { size: size_of::<$type>(), $($fields)* },
        )
    };
}

/// Calls a function of this module, with the name of its first argument for messages.
macro_rules! arg {
    ($function:ident($pointer:ident.cast(), $length:expr)) => {
        $crate::ffi::pointers::$function($pointer.cast(), $length, stringify!($pointer))?
    };
    ($function:ident($pointer:expr $(, $length:expr)?)) => {
        $crate::ffi::pointers::$function($pointer, $($length,)? stringify!($pointer))?
    };
}

#[cold]
pub(super) fn null(name: &str) -> Error {
    Error::invalid(format!("{name} is NULL"))
}

#[inline]
fn check<T>(start: *const T, length: usize, name: &str) -> Result<()> {
    if start.is_null() {
        return Err(null(name).into());
    }
    ensure!(start.is_aligned(), "{name} is not aligned to {} bytes", align_of::<T>());
    ensure!(length <= isize::MAX as usize / size_of::<T>(), "{name} cannot have {length} elements");
    Ok(())
}

#[inline]
pub(super) unsafe fn output<'a, T>(place: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    check(place, 1, name)?;
    Ok(&mut *place.cast())
}

#[inline]
pub(super) unsafe fn array<'a, T>(start: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    check(start, length, name)?;
    Ok(std::slice::from_raw_parts(start, length))
}

#[inline]
pub(super) unsafe fn array_mut<'a, T>(
    start: *mut T,
    length: usize,
    name: &str,
) -> Result<&'a mut [T]> {
    if length == 0 {
        return Ok(&mut []);
    }
    check(start, length, name)?;
    Ok(std::slice::from_raw_parts_mut(start, length))
}

/// An array of plain values, each as its `BYTES`.
pub(super) unsafe fn chunks<'a, T, const BYTES: usize>(
    start: *const T,
    length: usize,
    name: &str,
) -> Result<&'a [[u8; BYTES]]> {
    const { assert!(size_of::<T>() == BYTES) };
    array(start.cast(), length, name)
}

pub(super) unsafe fn handles<'a, T>(
    start: *const *const T,
    length: usize,
    name: &str,
) -> Result<&'a [&'a T]> {
    ensure!(!array(start, length, name)?.contains(&std::ptr::null()), "one of {name} is NULL");
    array(start.cast(), length, name)
}

pub(super) unsafe fn path<'a>(start: *const c_char, name: &str) -> Result<&'a Path> {
    check(start, 1, name)?;
    Ok(OsStr::from_bytes(CStr::from_ptr(start).to_bytes()).as_ref())
}

/// A list of paths or other words, with a NULL after them.
#[cfg(feature = "pjrt")]
pub(super) unsafe fn words<'a>(start: *const *const c_char, name: &str) -> Result<Vec<&'a Path>> {
    check(start, 1, name)?;
    let words = (0..).map(|at| start.add(at).read()).take_while(|word| !word.is_null());
    words.map(|word| path(word, name)).collect()
}

pub(super) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    Ok(path(start, name)?.to_str().ok_or_else(|| Error::invalid(format!("{name} is not UTF-8")))?)
}

pub(super) unsafe fn text_or_empty<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    if start.is_null() { Ok("") } else { text(start, name) }
}

/// Refuses a struct whose first field, `size`, shows that the caller has another layout in mind.
unsafe fn check_size<T>(start: *const T, name: &str) -> Result<()> {
    check(start, 1, name)?;
    let stated = start.cast::<usize>().read();
    ensure!(
        stated == size_of::<T>(),
        "{name}->size is {stated}, not {}: set it to the struct's sizeof, and compile against the \
         header of keepfed {}",
        size_of::<T>(),
        env!("CARGO_PKG_VERSION")
    );
    Ok(())
}

/// A copy of a struct that the caller has filled in.
pub(super) unsafe fn settings<T>(start: *const T, name: &str) -> Result<T> {
    check_size(start, name).map(|()| start.read())
}

/// A struct for the library to fill in.
pub(super) unsafe fn sized_output<'a, T>(
    start: *mut T,
    name: &str,
) -> Result<&'a mut MaybeUninit<T>> {
    check_size(start, name).map(|()| &mut *start.cast())
}

/// Hands a new object to the caller.
pub(super) fn give<T>(place: &mut MaybeUninit<*mut T>, object: T) -> Result<()> {
    set(place, Box::into_raw(Box::new(object)))
}

#[inline]
pub(super) fn set<T>(place: &mut MaybeUninit<T>, value: T) -> Result<()> {
    place.write(value);
    Ok(())
}

/// Writes all `values` to the start of `out` and returns their number, or fails and writes none.
pub(super) fn list<T>(out: &mut [T], values: impl ExactSizeIterator<Item = T>) -> Result<usize> {
    let count = values.len();
    let capacity = out.len();
    ensure!(count <= capacity, "the array has room for {capacity}, and {count} are needed");
    out.iter_mut().zip(values).for_each(|(place, value)| *place = value);
    Ok(count)
}

/// A configuration's value, unless it is left at zero.
pub(super) fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

pub(super) fn flag(value: impl Into<u64>, name: &str) -> Result<bool> {
    let value = value.into();
    ensure!(value <= 1, "{name} is {value}: it must be 0 or 1");
    Ok(value == 1)
}

/// A NUL within it would end the text early, so it becomes a space.
pub(super) fn c_string(text: impl AsRef<OsStr>) -> CString {
    let bytes = text.as_ref().as_bytes().iter().map(|&byte| if byte == 0 { b' ' } else { byte });
    CString::new(bytes.collect::<Vec<_>>()).unwrap_or_default()
}
