//! The path for little-endian aarch64: NEON with polynomial multiplication.

// Each method is nothing but intrinsics, under the one condition that its trait states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::aarch64::*;

use super::Crc32c;
use super::fold::{Instructions, Vector, vector_path};

pub(super) fn available() -> Option<Crc32c> {
    vector_path!(uint64x2_t, is_aarch64_feature_detected, "aes", "crc")
}

pub(super) struct Crc;

impl Instructions for Crc {
    #[inline]
    #[target_feature(enable = "crc")]
    unsafe fn word(state: u32, word: u64) -> u32 {
        __crc32cd(state, word)
    }

    #[inline]
    #[target_feature(enable = "crc")]
    unsafe fn byte(state: u32, byte: u8) -> u32 {
        __crc32cb(state, byte)
    }
}

impl Vector for uint64x2_t {
    type Scalar = Crc;

    #[inline(always)]
    unsafe fn splat(halves: [u64; 2]) -> Self {
        vld1q_u64(halves.as_ptr())
    }

    #[inline(always)]
    unsafe fn add_state(self, state: u32) -> Self {
        veorq_u64(self, Self::splat([state.into(), 0]))
    }

    #[inline]
    #[target_feature(enable = "aes")]
    unsafe fn fold(self, factors: Self, next: Self) -> Self {
        let low = vmull_p64(vgetq_lane_u64::<0>(self), vgetq_lane_u64::<0>(factors));
        let high = vmull_high_p64(vreinterpretq_p64_u64(self), vreinterpretq_p64_u64(factors));
        veorq_u64(veorq_u64(vreinterpretq_u64_p128(low), next), vreinterpretq_u64_p128(high))
    }
}
