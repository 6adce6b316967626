//! CRC32C (Castagnoli), alone or fused with a copy.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
mod fold;
mod scalar;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ptr;
use std::sync::LazyLock;

/// The polynomial, with the lowest power in the highest bit.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// Feeds `len` bytes at `source` into the raw `state`. A copying kernel also stores them at
/// `target`; the other kind ignores it.
type Kernel = unsafe fn(state: u32, source: *const u8, target: *mut u8, len: usize) -> u32;

/// The kernels of one instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crc32c {
    sum: Kernel,
    copy: Kernel,
}

impl Crc32c {
    /// The fastest path. Hot loops keep it, to skip the look-up.
    pub(crate) fn fastest() -> Self {
        static FASTEST: LazyLock<Crc32c> = LazyLock::new(|| Crc32c::available()[0]);
        *FASTEST
    }

    /// Every path that runs here, fastest first.
    pub(crate) fn available() -> Vec<Self> {
        let mut paths = Vec::new();
        #[cfg(target_arch = "aarch64")]
        paths.extend(aarch64::available());
        #[cfg(target_arch = "x86_64")]
        paths.extend(x86_64::available());
        paths.push(Self { sum: scalar::run::<false>, copy: scalar::run::<true> });
        paths
    }

    /// The checksum of a message that ends in `bytes`, where `crc` is that of what came before.
    #[inline]
    pub(crate) fn extend(&self, crc: u32, bytes: &[u8]) -> u32 {
        // SAFETY: the path runs on this processor, and it only reads `bytes`.
        !unsafe { (self.sum)(!crc, bytes.as_ptr(), ptr::null_mut(), bytes.len()) }
    }

    /// [`Self::extend`] that copies `source` to `target` in the same pass.
    #[inline]
    pub(crate) fn copy(&self, crc: u32, source: &[u8], target: &mut [u8]) -> u32 {
        assert_eq!(source.len(), target.len());
        // SAFETY: the path runs on this processor, and both slices have the length passed.
        !unsafe { (self.copy)(!crc, source.as_ptr(), target.as_mut_ptr(), source.len()) }
    }
}

/// The CRC32C of `bytes`.
pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    Crc32c::fastest().extend(0, bytes)
}

/// `state` times x to the power `bits`, modulo the polynomial.
const fn shift(mut state: u32, mut bits: usize) -> u32 {
    while bits > 0 {
        state = (state >> 1) ^ (POLYNOMIAL * (state & 1));
        bits -= 1;
    }
    state
}

/// Loads the `T` at byte `at` of `source`, and with `COPY` stores it at byte `at` of `target`.
///
/// # Safety
/// Those bytes are readable and a valid `T`, and with `COPY` writable in `target`.
#[inline(always)]
unsafe fn take<T: Copy, const COPY: bool>(source: *const u8, target: *mut u8, at: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe {
        let value = source.add(at).cast::<T>().read_unaligned();
        if COPY {
            target.add(at).cast::<T>().write_unaligned(value);
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    fn bit_by_bit(crc: u32, bytes: &[u8]) -> u32 {
        !bytes.iter().fold(!crc, |state, &byte| shift(state ^ u32::from(byte), 8))
    }

    #[test]
    fn known_values() {
        assert_eq!(crc32c(b""), 0);
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
        assert_eq!(crc32c(&[0; 32]), 0x8a91_36aa);
    }

    #[test]
    fn every_path_agrees_with_the_definition_at_every_length() {
        let mut random = Random::new(1);
        let data: Vec<u8> = (0..70_000).map(|_| random.next_u64() as u8).collect();
        for len in (0..2200).chain([10_240, 65_537]) {
            let source = &data[random.below(64)..][..len];
            let before = random.next_u64() as u32;
            let expected = bit_by_bit(before, source);
            for (index, path) in Crc32c::available().iter().enumerate() {
                assert_eq!(path.extend(before, source), expected, "path {index}, {len} bytes");
                let start = random.below(64);
                let mut target = vec![0xaa; start + len + 64];
                let mut wanted = target.clone();
                wanted[start..][..len].copy_from_slice(source);
                assert_eq!(path.copy(before, source, &mut target[start..][..len]), expected);
                assert!(target == wanted, "path {index} copied {len} bytes wrongly");
            }
        }
    }
}
