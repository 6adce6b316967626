use std::borrow::Borrow;
use std::ffi::c_void;

use super::boundary::{free, kf_status};
use super::client::kf_client;
use super::pointers::give;
use crate::pjrt::Buffer;
use crate::{DType, Error, Shape, ensure};

/// The types of elements. A KF_BOOL has one byte.
pub const KF_BOOL: u32 = 1;
pub const KF_I32: u32 = 2;
pub const KF_U32: u32 = 3;
pub const KF_BF16: u32 = 4;
pub const KF_F32: u32 = 5;
pub const KF_F64: u32 = 6;

const TYPES: [(u32, DType); 6] = [
    (KF_BOOL, DType::Bool),
    (KF_I32, DType::I32),
    (KF_U32, DType::U32),
    (KF_BF16, DType::Bf16),
    (KF_F32, DType::F32),
    (KF_F64, DType::F64),
];

/// An array on one device. It may still be waiting for the execution that computes it.
pub struct kf_buffer(pub(super) Buffer);

impl Borrow<Buffer> for &kf_buffer {
    fn borrow(&self) -> &Buffer {
        &self.0
    }
}

#[repr(C)]
pub struct kf_buffer_info {
    pub size: usize,
    /// 0 for a type that has no constant here. It can still be downloaded, and be an argument.
    pub element_type: u32,
    pub rank: u32,
    pub dims: *const i64,
    pub bytes: usize,
}

/// Copies a row-major array of exactly `length` bytes to `device`.
/// Ownership: gives `buffer`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_buffer_upload(
    client: Option<&kf_client>,
    device: usize,
    element_type: u32,
    dims: *const i64,
    rank: usize,
    data: *const c_void,
    length: usize,
    buffer: *mut *mut kf_buffer,
) -> kf_status {
    with!(|client| {
        let buffer = output!(buffer);
        let Some((_, dtype)) = TYPES.into_iter().find(|&(number, _)| number == element_type) else {
            return Err(Error::invalid(format!("{element_type} is no element type")).into());
        };
        let dims = arg!(array(dims, rank));
        ensure!(dims.iter().all(|&size| size >= 0), "dims {dims:?} are negative");
        let shape = Shape::new(dtype, &Vec::from_iter(dims.iter().map(|&size| size as usize)));
        let data = arg!(array(data.cast(), length));
        give(buffer, kf_buffer(client.client.upload(device, &shape, data)?))
    })
}

/// Ownership: takes `buffer`. Threads: one per buffer.
#[unsafe(no_mangle)]
pub extern "C" fn kf_buffer_free(buffer: Option<Box<kf_buffer>>) {
    free(buffer);
}

/// Ownership: lends the dims until `buffer` is freed. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_buffer_get_info(
    buffer: Option<&kf_buffer>,
    info: *mut kf_buffer_info,
) -> kf_status {
    with!(|buffer| {
        let dtype = buffer.0.dtype()?;
        let known = TYPES.into_iter().find(|&(_, known)| Some(known) == dtype);
        let dims = buffer.0.dims()?;
        report!(info => kf_buffer_info {
            element_type: known.map_or(0, |(number, _)| number),
            dims: dims.as_ptr(),
            rank: dims.len() as u32,
            bytes: buffer.0.bytes()?,
        })
    })
}

/// Waits for the array and copies it, row-major, into exactly `length` bytes.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_buffer_download(
    buffer: Option<&kf_buffer>,
    data: *mut c_void,
    length: usize,
) -> kf_status {
    with!(|buffer| Ok(buffer.0.read(arg!(array_mut(data.cast(), length)))?))
}
