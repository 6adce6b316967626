//! Registers of floats, for the kernels whose loops the compiler cannot be left to shape.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// Every method needs the processor to have the register, and a pointer must reach `LANES` floats.
pub(super) trait Vector: Copy {
    const LANES: usize;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(source: *const f32) -> Self;
    unsafe fn store(self, target: *mut f32);
    /// `self + one × other`
    unsafe fn plus(self, one: Self, other: Self) -> Self;
}

/// What kernels do with a register besides products, under the same condition.
pub(super) trait Arithmetic: Vector {
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// The larger of each lane and 0. A NaN stays one.
    unsafe fn relu(self) -> Self;
}

macro_rules! vector {
    ($type:ty, $splat:expr, $load:expr, $store:expr, $plus:expr) => {
        // Each method is one intrinsic, under the condition that the trait states.
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Vector for $type {
            const LANES: usize = size_of::<Self>() / 4;

            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn load(source: *const f32) -> Self {
                $load(source)
            }

            #[inline(always)]
            unsafe fn store(self, target: *mut f32) {
                $store(target, self)
            }

            #[inline(always)]
            unsafe fn plus(self, one: Self, other: Self) -> Self {
                $plus(one, other, self)
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
vector!(__m512, _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_fmadd_ps);
#[cfg(target_arch = "x86_64")]
vector!(__m256, _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_fmadd_ps);
#[cfg(target_arch = "aarch64")]
vector!(float32x4_t, vdupq_n_f32, vld1q_f32, vst1q_f32, |one, other, sum| vfmaq_f32(
    sum, one, other
));
vector!(f32, f32::from, std::ptr::read, std::ptr::write, |one: f32, other: f32, sum: f32| sum
    + one * other);

macro_rules! arithmetic {
    ($type:ty, $add:expr, $sub:expr, $mul:expr, $larger_or_second:expr) => {
        // Each method is one intrinsic, under the condition that the trait states.
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Arithmetic for $type {
            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                $add(self, other)
            }

            #[inline(always)]
            unsafe fn sub(self, other: Self) -> Self {
                $sub(self, other)
            }

            #[inline(always)]
            unsafe fn mul(self, other: Self) -> Self {
                $mul(self, other)
            }

            #[inline(always)]
            unsafe fn relu(self) -> Self {
                $larger_or_second(Self::splat(0.0), self)
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
arithmetic!(__m512, _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps, _mm512_max_ps);
#[cfg(target_arch = "x86_64")]
arithmetic!(__m256, _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps, _mm256_max_ps);
#[cfg(target_arch = "aarch64")]
arithmetic!(float32x4_t, vaddq_f32, vsubq_f32, vmulq_f32, vmaxq_f32);
arithmetic!(f32, std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul, super::path::larger);

/// Calls the `#[inline(always)]` function `$kernel::<V>` for the register `V` of `$path`.
macro_rules! with_vector {
    ($path:expr, $kernel:ident($($argument:expr),*)) => {{
        use $crate::host_kernels::path::Set;
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::{__m256, __m512};
        match $path.set() {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => $path.compiled(#[inline(always)] || $kernel::<__m512>($($argument),*)),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => $path.compiled(#[inline(always)] || $kernel::<__m256>($($argument),*)),
            #[cfg(target_arch = "aarch64")]
            Set::Neon => $kernel::<std::arch::aarch64::float32x4_t>($($argument),*),
            Set::Scalar => $kernel::<f32>($($argument),*),
        }
    }};
}
pub(super) use with_vector;

/// A `for` up to a constant of at most 6, written out. The compiler leaves these loops rolled, and
/// then their arrays in memory.
macro_rules! unrolled {
    ($index:ident < $end:expr => $body:block) => {
        unrolled!($index < $end => $body, 0 1 2 3 4 5)
    };
    ($index:ident < $end:expr => $body:block, $($number:literal)*) => {$(
        let $index: usize = $number;
        if $index < $end $body
    )*};
}
pub(super) use unrolled;

/// Asks for the cache line at `address`, which may be anywhere.
#[inline(always)]
pub(super) fn prefetch(address: *const f32) {
    // SAFETY: every x86-64 processor has the instruction, and it reads nothing.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    let _ = address;
}
