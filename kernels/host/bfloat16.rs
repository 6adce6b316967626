//! From float32 to bfloat16.
//!
//! AVX-512's own instruction for this flushes subnormal numbers, so the rounding is done in integers.

use super::Path;

/// To the nearest, and to the even one at a tie.
pub(crate) fn to_bfloat16(path: Path, values: &[f32], narrow: &mut [u16]) {
    assert_eq!(values.len(), narrow.len());
    path.compiled(
        #[inline(always)]
        || {
            for (narrow, value) in narrow.iter_mut().zip(values) {
                let bits = value.to_bits();
                let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16;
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
            to_bfloat16(path, &values, &mut narrow);
            assert_eq!(narrow, expected, "{path:?}");
        });
    }
}
