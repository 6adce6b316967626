//! From a word for each point to a plane of floats for each bit.

use super::Path;

/// Sets `planes` `[bits, words]` to 0 and 1, the lowest bit first.
pub(crate) fn bits_to_planes(path: Path, words: &[u32], planes: &mut [f32]) {
    path.compiled(
        #[inline(always)]
        || {
            for (bit, plane) in planes.chunks_mut(words.len()).enumerate() {
                for (value, word) in plane.iter_mut().zip(words) {
                    *value = if word & 1 << bit == 0 { 0.0 } else { 1.0 };
                }
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    #[test]
    fn every_path_writes_each_bit() {
        for_every_path(|path, length, random| {
            let words = Vec::from_iter((0..length).map(|_| random.next_u64() as u32));
            let mut planes = vec![7.0; 32 * length];
            bits_to_planes(path, &words, &mut planes);
            for (at, value) in planes.into_iter().enumerate() {
                assert_eq!(value, (words[at % length] >> (at / length) & 1) as f32, "{path:?}");
            }
        });
    }
}
