use super::super::path::for_every_path;
use super::*;

const HEADS: usize = 2;

/// On random tries, with a window and without.
#[test]
fn every_path_agrees_with_the_definition() {
    let three = Threads { count: 3, ..Threads::ONE };
    for_every_path(|path, length, random| {
        let tokens = length.min(130);
        let group = 1 + length % 3;
        let size = 1 + random.below(20);
        let window = 1 + random.below(2 * tokens.min(9));
        let mut ancestors = Vec::new();
        let mut lasts = vec![0; tokens];
        let mut visible = Vec::new();
        let mut positions = Vec::new();
        for token in 0..tokens {
            if random.below(4) == 0 {
                ancestors.truncate(random.below(ancestors.len() + 1));
            }
            positions.push(ancestors.len());
            ancestors.push(token);
            ancestors.iter().for_each(|&ancestor| lasts[ancestor] = token);
            visible.push(ancestors[ancestors.len().saturating_sub(window)..].to_vec());
        }
        let floors = Vec::from_iter(positions.iter().map(|it| (it + 1).saturating_sub(window)));
        let words = [lasts, floors, positions]
            .map(|it| Vec::from_iter(it.into_iter().map(|it| f32::from_bits(it as u32))));
        let [queries, keys, values, cotangents] = [group, 1, 1, group].map(|group| {
            Vec::from_iter((0..tokens * HEADS * group * size).map(|_| random.normal() as f32))
        });

        let dims = [tokens, HEADS, group, size].map(|it| it as i64);
        let operand = |values| Operand { dims: &dims, values };
        let line =
            [&queries, &keys, &values, &words[0], &words[1], &words[2]].map(|it| operand(it));
        let mut attended = vec![f32::NAN; queries.len()];
        let mut normalizers = vec![f32::NAN; queries.len() / size];
        forward(path, &line, &mut [&mut attended, &mut normalizers], three);
        let dot =
            |one: &[f32], other: &[f32]| -> f32 { one.iter().zip(other).map(|(a, b)| a * b).sum() };
        let baselines = Vec::from_iter(
            attended.chunks(size).zip(cotangents.chunks(size)).map(|(a, b)| dot(a, b)),
        );
        let given = [&cotangents, &normalizers, &baselines].map(|it| operand(it));
        let mut gradients = [&queries, &keys, &values].map(|it| vec![f32::NAN; it.len()]);
        backward(
            path,
            &[&line[..], &given].concat(),
            &mut gradients.each_mut().map(|it| &mut it[..]),
            three,
        );

        let mut expected = [&queries, &queries, &keys, &values].map(|it| vec![0.0; it.len()]);
        let scale = (size as f32).sqrt().recip();
        for (row, (query, cotangent)) in
            queries.chunks(size).zip(cotangents.chunks(size)).enumerate()
        {
            let starts = visible[row / group / HEADS]
                .iter()
                .map(|key| (key * HEADS + row / group % HEADS) * size);
            let odds = |start: usize| (dot(query, &keys[start..]) * scale).exp();
            let total: f32 = starts.clone().map(odds).sum();
            let gain = |start: usize| dot(cotangent, &values[start..]);
            let mean_gain: f32 =
                starts.clone().map(|start| gain(start) * odds(start) / total).sum();
            for start in starts {
                let share = odds(start) / total;
                let slope = share * (gain(start) - mean_gain) * scale;
                for at in 0..size {
                    expected[0][row * size + at] += share * values[start + at];
                    expected[1][row * size + at] += slope * keys[start + at];
                    expected[2][start + at] += slope * query[at];
                    expected[3][start + at] += share * cotangent[at];
                }
            }
        }
        for (found, expected) in [&attended].into_iter().chain(&gradients).zip(&expected) {
            let is_near =
                found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-4);
            assert!(is_near, "{path:?}, {length}");
        }
    });
}
