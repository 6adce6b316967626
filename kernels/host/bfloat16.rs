//! From float32 to bfloat16.
//!
//! AVX-512's own instruction for this flushes subnormal numbers, so the rounding is done in integers.

use super::Path;

/// 2^16 over the golden ratio. Its multiples spread evenly, however few of them are taken.
pub(crate) const DITHER_FACTOR: u16 = 40503;

/// Which of its two neighbours in bfloat16 a number becomes. One that bfloat16 has stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// The nearer, and the even one at a tie.
    Nearest,
    /// For weights. A pretrained model's are bfloat16 to begin with, and training moves most of them
    /// by less than half a gap, which `Nearest` would take back. So each gap is divided at a point of
    /// its own, and the share of weights that cross is the share of a gap that they have moved.
    Dithered,
}

pub(crate) fn to_bfloat16(path: Path, rounding: Rounding, values: &[f32], narrow: &mut [u16]) {
    assert_eq!(values.len(), narrow.len());
    path.compiled(
        #[inline(always)]
        || {
            for (narrow, value) in narrow.iter_mut().zip(values) {
                let bits = value.to_bits();
                let added = match rounding {
                    Rounding::Nearest => 0x7fff + (bits >> 16 & 1),
                    Rounding::Dithered => ((bits >> 16) * u32::from(DITHER_FACTOR)) & 0xffff,
                };
                let rounded = bits.wrapping_add(added) >> 16;
                *narrow = (if value.is_nan() { 0x7fc0 } else { rounded }) as u16;
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    #[test]
    fn every_path_rounds_to_the_nearest_even() {
        const EDGES: [(u32, u16); 7] = [
            (0x3f80_8000, 0x3f80),
            (0x3f81_8000, 0x3f82),
            (0x3f80_8001, 0x3f81),
            (0xbf80_7fff, 0xbf80),
            (0x0001_8000, 0x0002),
            (0x7f7f_ffff, 0x7f80),
            (0xffff_ffff, 0x7fc0),
        ];
        for_every_path(|path, length, random| {
            let cases = (0..length).map(|_| {
                let (high, low) = (random.below(0x7f00) as u32, random.below(0x7fff) as u32 + 1);
                let near = [
                    ((high << 16) + low, high as u16),
                    ((high << 16) + 0x8000 + low, high as u16 + 1),
                ];
                if random.below(2) == 0 { EDGES[random.below(7)] } else { near[random.below(2)] }
            });
            let (values, expected): (Vec<_>, Vec<_>) =
                cases.map(|it| (f32::from_bits(it.0), it.1)).unzip();
            let mut narrow = vec![7; length];
            to_bfloat16(path, Rounding::Nearest, &values, &mut narrow);
            assert_eq!(narrow, expected, "{path:?}");
        });
    }

    /// Weights of SmolLM2's size, and updates of one step to those of a hundred.
    #[test]
    fn dithering_keeps_small_updates_and_changes_no_weight_that_has_had_none() {
        const COUNT: usize = 40_000;
        for path in Path::available() {
            let round = |rounding, values: &[f32]| {
                let mut narrow = vec![0; values.len()];
                to_bfloat16(path, rounding, values, &mut narrow);
                Vec::from_iter(narrow.into_iter().map(|it| f32::from_bits(u32::from(it) << 16)))
            };
            let mut random = crate::random::Random::new(1);
            let drawn = Vec::from_iter((0..COUNT).map(|_| 0.2 * random.normal() as f32));
            let first = round(Rounding::Nearest, &drawn);
            assert_eq!(round(Rounding::Dithered, &first), first);
            for size in [1e-5, 1e-4, 1e-3] {
                let signs = Vec::from_iter((0..COUNT).map(|_| [-1.0, 1.0][random.below(2)]));
                let moved =
                    Vec::from_iter(first.iter().zip(&signs).map(|(it, sign)| it + sign * size));
                let kept_share = |rounding| {
                    let changes =
                        round(rounding, &moved).into_iter().zip(&first).map(|(now, was)| now - was);
                    changes.zip(&signs).map(|(change, sign)| change * sign).sum::<f32>()
                        / size
                        / COUNT as f32
                };
                assert!((kept_share(Rounding::Dithered) - 1.0).abs() < 0.2, "{path:?}, {size}");
                assert!(size > 1e-4 || kept_share(Rounding::Nearest) < 0.25);
            }
        }
    }
}
