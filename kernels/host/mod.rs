//! SIMD kernels for the host. Each has a plain twin, and its path is chosen once at run time.

#[cfg(feature = "pjrt")]
pub(crate) mod adamw;
mod appender;
#[cfg(feature = "pjrt")]
mod bfloat16;
#[cfg(feature = "pjrt")]
pub(crate) mod cached_attention;
#[cfg(feature = "pjrt")]
mod call;
mod crc32c;
#[cfg(feature = "pjrt")]
pub(crate) mod packed_attention;
mod path;
mod planes;
#[cfg(feature = "pjrt")]
pub(crate) mod product;
pub(crate) mod puct;
#[cfg(feature = "pjrt")]
pub(crate) mod reduction;
mod softmax;
#[cfg(feature = "pjrt")]
mod vector;
#[cfg(feature = "pjrt")]
pub(crate) mod winograd;

pub(crate) use appender::Appender;
#[cfg(feature = "pjrt")]
pub(crate) use bfloat16::{DITHER_FACTOR, to_bfloat16};
#[cfg(feature = "pjrt")]
pub(crate) use call::{MOST_CALLS, Operand, Threads, calls};
pub(crate) use crc32c::{Crc32c, crc32c};
pub(crate) use path::Path;
pub(crate) use planes::bits_to_planes;
pub(crate) use softmax::masked_softmax;
