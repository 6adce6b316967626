//! From float32 to bfloat16.
//!
//! AVX-512's own instruction for this flushes subnormal numbers, so the rounding is done in integers.

use super::Path;

/// 2^16 over the golden ratio. Its multiples spread evenly, however few of them are taken.
pub(crate) const DITHER_FACTOR: u16 = 40503;

/// Which of its two neighbours in bfloat16 a number becomes. One that bfloat16 has stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rounding {
    /// The nearer, and the even one at a tie.
    Nearest,
    /// For weights. A pretrained model's are bfloat16 to begin with, and training moves most of them
    /// by less than half a gap, which `Nearest` would take back. So each gap is divided at a point of
    /// its own, and the share of weights that cross is the share of a gap that they have moved.
    Dithered,
}

impl Rounding {
    /// The bits of `value` in bfloat16.
    #[inline(always)]
    pub(super) fn apply(self, value: f32) -> u16 {
        let bits = value.to_bits();
        let added = match self {
            Self::Nearest => 0x7fff + (bits >> 16 & 1),
            Self::Dithered => ((bits >> 16) * u32::from(DITHER_FACTOR)) & 0xffff,
        };
        (if value.is_nan() { 0x7fc0 } else { bits.wrapping_add(added) >> 16 }) as u16
    }
}

#[inline(always)]
pub(super) fn widen(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Rounds the bytes of float32 weights to those of bfloat16, as a program does.
pub(crate) fn to_bfloat16(path: Path, wide: &[u8], narrow: &mut [u8]) {
    assert_eq!(wide.len(), 2 * narrow.len());
    path.compiled(
        #[inline(always)]
        || {
            for (narrow, &wide) in narrow.as_chunks_mut().0.iter_mut().zip(wide.as_chunks().0) {
                *narrow = Rounding::Dithered.apply(f32::from_le_bytes(wide)).to_le_bytes();
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    #[test]
    fn the_nearest_is_the_even_one_at_a_tie() {
        for (bits, expected) in [
            (0x3f80_8000, 0x3f80),
            (0x3f81_8000, 0x3f82),
            (0x3f80_8001, 0x3f81),
            (0xbf80_7fff, 0xbf80),
            (0x0001_8000, 0x0002),
            (0x7f7f_ffff, 0x7f80),
            (0xffff_ffff, 0x7fc0),
        ] {
            assert_eq!(Rounding::Nearest.apply(f32::from_bits(bits)), expected, "{bits:x}");
        }
    }

    #[test]
    fn every_path_dithers_to_a_neighbour() {
        for_every_path(|path, length, random| {
            let values = Vec::from_iter((0..length).map(|_| random.normal() as f32));
            let wide = Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes()));
            let mut narrow = vec![7; 2 * length];
            to_bfloat16(path, &wide, &mut narrow);
            for (&found, value) in narrow.as_chunks().0.iter().zip(values) {
                let found = u16::from_le_bytes(found);
                assert_eq!(found, Rounding::Dithered.apply(value), "{path:?}");
                assert!(found - (value.to_bits() >> 16) as u16 <= 1, "{value}");
            }
        });
    }

    /// Weights of SmolLM2's size, and updates of one step to those of a hundred.
    #[test]
    fn dithering_keeps_small_updates_and_changes_no_weight_that_has_had_none() {
        const COUNT: usize = 40_000;
        let mut random = crate::random::Random::new(1);
        let weights = Vec::from_iter(
            (0..COUNT).map(|_| widen(Rounding::Nearest.apply(0.2 * random.normal() as f32))),
        );
        assert!(weights.iter().all(|&it| widen(Rounding::Dithered.apply(it)) == it));
        for size in [1e-5, 1e-4, 1e-3] {
            let mut kept_share = |rounding: Rounding| {
                let kept = weights.iter().map(|weight| {
                    let update = [-size, size][random.below(2)];
                    (widen(rounding.apply(weight + update)) - weight) / update
                });
                kept.sum::<f32>() / COUNT as f32
            };
            assert!((kept_share(Rounding::Dithered) - 1.0).abs() < 0.2, "{size}");
            assert!(size > 1e-4 || kept_share(Rounding::Nearest) < 0.25);
        }
    }
}
