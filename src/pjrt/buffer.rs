//! Arrays on a device, and transfers to and from them.

use pjrt_sys as sys;

use super::Client;
use super::call::{Padded, array};
use super::event::Event;
use crate::error::{Result, ensure};
use crate::os::Block;
use crate::{DType, Shape};

/// An array on one device. It may still be waiting for the execution that computes it.
pub struct Buffer {
    pub(super) client: Client,
    pub(super) raw: *mut sys::PJRT_Buffer,
}

// SAFETY: PJRT buffers may be read from any thread; donation and destruction take them by value.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Client {
    /// Copies row-major `bytes` to `device`. They are free again on return.
    pub fn upload(&self, device: usize, shape: &Shape, bytes: &[u8]) -> Result<Buffer> {
        let semantics =
            sys::PJRT_HostBufferSemantics_PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
        // SAFETY: the plugin only reads the bytes, and only during the call.
        let (buffer, done) = unsafe {
            self.buffer_from(device, shape, std::ptr::from_ref(bytes).cast_mut(), semantics)
        }?;
        done.wait().map(|()| buffer)
    }

    /// As [`Client::upload`]. The CPU plugin takes the `block` for the array's own memory.
    pub(crate) fn adopt(&self, device: usize, shape: &Shape, mut block: Block) -> Result<Buffer> {
        if !self.is_cpu() {
            return self.upload(device, shape, &block);
        }
        let semantics = sys::PJRT_HostBufferSemantics_PJRT_HostBufferSemantics_kMutableZeroCopy;
        // SAFETY: the block's memory does not move, and is the plugin's until the event fires.
        let (buffer, done) =
            unsafe { self.buffer_from(device, shape, &raw mut *block, semantics) }?;
        done.drop_after(block).map(|()| buffer)
    }

    /// A buffer, and the event after which the plugin is done with `bytes`.
    ///
    /// # Safety
    /// Until then, it may do with them what `semantics` say.
    unsafe fn buffer_from(
        &self,
        device: usize,
        shape: &Shape,
        bytes: *mut [u8],
        semantics: sys::PJRT_HostBufferSemantics,
    ) -> Result<(Buffer, Event)> {
        let (needed, given) = (shape.bytes(), bytes.len());
        ensure!(needed == given, "{shape} takes {needed} bytes, not {given}");
        let dims: Vec<i64> = shape.dims().iter().map(|&size| size as i64).collect();
        // SAFETY: the caller's promise, and the data has the shape's size. The buffer and the event
        // that come back are ours.
        unsafe {
            let made = call!(
                self.0.plugin,
                PJRT_Client_BufferFromHostBuffer {
                    client: self.0.raw,
                    data: bytes.cast(),
                    type_: buffer_type(shape.dtype()),
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                    host_buffer_semantics: semantics,
                    device: self.device(device)?.raw,
                }
            )?;
            let buffer = Buffer { client: self.clone(), raw: made.buffer };
            Ok((buffer, Event::new(self, made.done_with_host_buffer)))
        }
    }
}

impl Buffer {
    /// Waits for the array and copies it, row-major, into `bytes`, which must have its size.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let needed = self.bytes()?;
        ensure!(needed == bytes.len(), "the buffer holds {needed} bytes, not {}", bytes.len());
        // SAFETY: `bytes` stays borrowed until the event, which is ours, has fired.
        unsafe { Event::new(&self.client, self.copy_to_host(bytes.as_mut_ptr(), needed)?.event) }
            .wait()
    }

    /// Waits for the array and shows `look` its row-major bytes. On the CPU plugin they are not copied.
    pub(crate) fn show<T>(&self, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let size = self.bytes()?;
        if !self.client.is_cpu() {
            let mut bytes = vec![0; size];
            return self.read(&mut bytes).map(|()| look(&bytes));
        }
        let (plugin, buffer) = (self.client.0.plugin, self.raw);
        // SAFETY: the event is ours. That plugin's arrays are row-major in this process's memory,
        // and one that is ready neither changes nor moves while it is borrowed.
        unsafe {
            Event::new(&self.client, call!(plugin, PJRT_Buffer_ReadyEvent { buffer })?.event)
                .wait()?;
            let found = call!(plugin, PJRT_Buffer_OpaqueDeviceMemoryDataPointer { buffer })?;
            Ok(look(array(found.device_memory_ptr.cast(), size)))
        }
    }

    /// The size of the array on the host.
    pub fn bytes(&self) -> Result<usize> {
        // SAFETY: without a destination the call only reports a size.
        Ok(unsafe { self.copy_to_host(std::ptr::null_mut(), 0) }?.dst_size)
    }

    /// The dimensions, outermost first.
    pub fn dims(&self) -> Result<&[i64]> {
        let (plugin, buffer) = (self.client.0.plugin, self.raw);
        // SAFETY: the buffer is alive, and owns the dimensions for as long as it is.
        unsafe {
            let found = call!(plugin, PJRT_Buffer_Dimensions { buffer })?;
            Ok(array(found.dims, found.num_dims))
        }
    }

    /// The type of its elements, if keepfed has a name for it.
    pub fn dtype(&self) -> Result<Option<DType>> {
        use DType::*;
        let (plugin, buffer) = (self.client.0.plugin, self.raw);
        // SAFETY: the buffer is alive.
        let found = unsafe { call!(plugin, PJRT_Buffer_ElementType { buffer }) }?;
        Ok([Bool, I32, U32, Bf16, F32, F64].into_iter().find(|&it| buffer_type(it) == found.type_))
    }

    /// # Safety
    /// `start` is null, or points to `dst_size` bytes that outlive the returned event.
    unsafe fn copy_to_host(
        &self,
        start: *mut u8,
        dst_size: usize,
    ) -> Result<Padded<sys::PJRT_Buffer_ToHostBuffer_Args>> {
        let (plugin, buffer) = (self.client.0.plugin, self.raw);
        let rank = self.dims()?.len();
        // A TPU picks its own layouts, and hands them out unless asked for this one.
        let minor_to_major: Vec<i64> = (0..rank as i64).rev().collect();
        let mut tiled = sys::PJRT_Buffer_MemoryLayout_Tiled::new();
        (tiled.minor_to_major, tiled.minor_to_major_size) = (minor_to_major.as_ptr(), rank);
        let mut layout = padded!(PJRT_Buffer_MemoryLayout {
            type_: sys::PJRT_Buffer_MemoryLayout_Type_PJRT_Buffer_MemoryLayout_Type_Tiled,
        });
        layout.fields.__bindgen_anon_1.tiled = tiled;
        let host_layout = (&raw mut layout).cast();
        // SAFETY: the layout outlives the call, and the caller vouches for the destination.
        unsafe {
            call!(
                plugin,
                PJRT_Buffer_ToHostBuffer { src: buffer, host_layout, dst: start.cast(), dst_size }
            )
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let (plugin, buffer) = (self.client.0.plugin, self.raw);
        // SAFETY: the handle is ours. The plugin keeps the memory while queued work needs it.
        let _ = unsafe { call!(plugin, PJRT_Buffer_Destroy { buffer }) };
    }
}

fn buffer_type(dtype: DType) -> sys::PJRT_Buffer_Type {
    match dtype {
        DType::Bool => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_PRED,
        DType::I32 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_S32,
        DType::U32 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_U32,
        DType::Bf16 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_BF16,
        DType::F32 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_F32,
        DType::F64 => sys::PJRT_Buffer_Type_PJRT_Buffer_Type_F64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pjrt::{Plugin, plugins};

    /// A newer plugin may allocate by another function, and every step would then fault its pages in.
    #[test]
    fn the_cpu_plugins_large_arrays_lie_in_kept_blocks() {
        const BYTES: usize = 5 << 20;
        let plugin = Plugin::load(&plugins::locate(Some("cpu")).unwrap()).unwrap();
        let client = Client::new(plugin, &[]).unwrap();
        let buffer =
            client.upload(0, &Shape::new(DType::U32, &[BYTES / 4]), &vec![7; BYTES]).unwrap();
        let is_kept =
            |bytes: &[u8]| bytes.as_ptr().addr().is_multiple_of(2 << 20) && bytes == vec![7; BYTES];
        assert!(buffer.show(is_kept).unwrap());
    }
}
