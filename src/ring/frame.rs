//! A record as it is stored: a header, the payload, and padding to 16 bytes.
//!
//! The header holds the payload's length (u32), its checksum (u32) and the frame's own position
//! (u64). The position tells a frame from one of an earlier lap, and finds the next frame after
//! damage in one pass.

use crate::host_kernels::Crc32c;

/// The size of a header, which is also what frames are aligned to.
pub(super) const HEADER_BYTES: usize = 16;
/// In files, a payload begins with this many bytes about its record.
pub(super) const PREFIX_BYTES: usize = 16;
/// The most that a lane or a record in a file holds, which keeps every length within a u32.
pub(super) const MAX_BYTES: usize = 1 << 31;

/// The size of the frame around `len` bytes.
#[inline]
pub(super) fn size(len: usize) -> usize {
    HEADER_BYTES + len.next_multiple_of(HEADER_BYTES)
}

/// What a payload's checksum starts from. It covers the length, and keeps zeros from passing.
#[inline]
pub(super) fn seed(len: usize) -> u32 {
    !(len as u32)
}

#[inline]
pub(super) fn header(position: u64, len: usize, checksum: u32) -> [u8; HEADER_BYTES] {
    (u128::from(position) << 64 | u128::from(checksum) << 32 | len as u128).to_le_bytes()
}

/// The payload of the frame that `bytes` begin with, if it is whole and belongs at `position`.
#[inline]
pub(super) fn payload<'a>(crc: &Crc32c, position: u64, bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (header, rest) = bytes.split_first_chunk()?;
    let header = u128::from_le_bytes(*header);
    let len = header as u32 as usize;
    if (header >> 64) as u64 != position || size(len) > bytes.len() {
        return None;
    }
    let payload = &rest[..len];
    (crc.extend(seed(len), payload) == (header >> 32) as u32).then_some(payload)
}

/// How many of `bytes`, which begin with a bad frame at `position`, precede the next good one.
#[cold]
pub(super) fn damaged_bytes(crc: &Crc32c, position: u64, bytes: &[u8]) -> usize {
    (HEADER_BYTES..bytes.len())
        .step_by(HEADER_BYTES)
        .find(|&at| payload(crc, position.wrapping_add(at as u64), &bytes[at..]).is_some())
        .unwrap_or(bytes.len())
}

/// Whether `bytes`, which end a file and hold no good frame, are the beginning of one at `position`.
/// A write that was cut short leaves that. Anything else is damage.
#[cold]
pub(super) fn is_unfinished(crc: &Crc32c, position: u64, bytes: &[u8]) -> bool {
    let Some((header, rest)) = bytes.split_first_chunk() else { return true };
    let header = u128::from_le_bytes(*header);
    let runs_past_the_end = header as u32 as usize > rest.len();
    // So may a damaged length, but then the checksum fits one that ends within the last padding.
    let mut lens = rest.len().saturating_sub(HEADER_BYTES - 1)..=rest.len();
    let is_whole = |len| crc.extend(seed(len), &rest[..len]) == (header >> 32) as u32;
    (header >> 64) as u64 == position && runs_past_the_end && !lens.any(is_whole)
}

/// Appends to `out` the frame at `position` whose payload is `prefix` and then `bytes`.
pub(super) fn append(crc: &Crc32c, out: &mut Vec<u8>, position: u64, prefix: &[u8], bytes: &[u8]) {
    let (start, len) = (out.len(), prefix.len() + bytes.len());
    let checksum = crc.extend(crc.extend(seed(len), prefix), bytes);
    for part in [&header(position, len, checksum), prefix, bytes] {
        out.extend_from_slice(part);
    }
    out.resize(start + size(len), 0);
}

/// Two numbers as the 16 bytes of a prefix.
pub(super) fn prefix(first: u64, second: u64) -> [u8; PREFIX_BYTES] {
    (u128::from(second) << 64 | u128::from(first)).to_le_bytes()
}

/// The numbers of the prefix that `payload` begins with, and the rest.
pub(super) fn split_prefix(payload: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (prefix, rest) = payload.split_first_chunk()?;
    let prefix = u128::from_le_bytes(*prefix);
    Some((prefix as u64, (prefix >> 64) as u64, rest))
}
