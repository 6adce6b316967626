//! The instruction sets that kernels are compiled for.

use std::sync::LazyLock;

/// The floats in the widest register. Plain code on blocks of this many becomes vector
/// instructions on every path, and gives the same bits on each.
pub(super) const BLOCK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// The twins.
    Scalar,
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path(Set);

impl Path {
    #[inline]
    pub(crate) fn fastest() -> Self {
        static FASTEST: LazyLock<Path> = LazyLock::new(|| Path::available()[0]);
        *FASTEST
    }

    /// Fastest first, and the twins last.
    pub(crate) fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let sets = {
            let fuses = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
            let is_wide = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vl");
            [(fuses && is_wide).then_some(Set::Avx512), fuses.then_some(Set::Avx2)]
        };
        #[cfg(target_arch = "aarch64")]
        let sets = [Some(Set::Neon)];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let sets = [None];
        sets.into_iter().flatten().chain([Set::Scalar]).map(Self).collect()
    }

    pub(crate) fn is_scalar(self) -> bool {
        self.0 == Set::Scalar
    }

    /// Whether its registers are as long as a cache line.
    pub(super) fn is_wide(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => true,
            _ => false,
        }
    }

    /// Whether it multiplies bfloat16 without widening that first.
    #[cfg(all(feature = "pjrt", target_arch = "x86_64"))]
    pub(super) fn has_bfloat16(self) -> bool {
        self.is_wide() && is_x86_feature_detected!("avx512bf16")
    }

    /// Whether its products are known to be faster in bfloat16 than in float32. They have been
    /// measured only on AMD's processors, which alone have SSE4a.
    #[cfg(feature = "pjrt")]
    pub(crate) fn favours_bfloat16(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self.has_bfloat16() && is_x86_feature_detected!("sse4a");
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    #[cfg(feature = "pjrt")]
    pub(super) fn set(self) -> Set {
        self.0
    }

    /// Runs `body` compiled for this path. It, and all that it calls, must be `#[inline(always)]`.
    #[inline(always)]
    pub(super) fn compiled<T>(self, body: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
        fn avx512<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        fn avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        match self.0 {
            // SAFETY: only `available` makes a path, and it has found these features.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { avx512(body) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { avx2(body) },
            _ => body(),
        }
    }
}

/// Joins a block's lanes by halves, which takes four steps and not fifteen.
#[inline(always)]
pub(super) fn join_lanes(lanes: [f32; BLOCK], join: impl Fn(f32, f32) -> f32) -> f32 {
    let eight: [f32; 8] = std::array::from_fn(|lane| join(lanes[lane], lanes[lane + 8]));
    let four: [f32; 4] = std::array::from_fn(|lane| join(eight[lane], eight[lane + 4]));
    join(join(four[0], four[2]), join(four[1], four[3]))
}

/// One instruction, since unlike `f32::max` it makes no exception for NaN.
#[inline(always)]
pub(super) fn larger(one: f32, other: f32) -> f32 {
    if one > other { one } else { other }
}

/// The property suite: `check` is called for every path, with each length that leaves a different
/// tail, and with some long ones.
#[cfg(test)]
pub(super) fn for_every_path(mut check: impl FnMut(Path, usize, &mut crate::random::Random)) {
    let lengths =
        if cfg!(miri) { vec![1, 17, 35] } else { (1..=70).chain([81, 362, 1001]).collect() };
    for path in Path::available() {
        let mut random = crate::random::Random::new(1);
        lengths.iter().for_each(|&length| check(path, length, &mut random));
    }
}
