use super::super::path::for_every_path;
use super::*;
use crate::host_kernels::bfloat16::widen;

/// Small whole numbers, so that every order of summing gives the exact result. A product that
/// rounds is given them with errors that rounding takes away.
#[test]
fn every_path_agrees_with_the_definition() {
    let three = Threads { count: 3, ..Threads::ONE };
    for rounds in [false, true] {
        for_every_path(|path, length, random| {
            let mut sizes =
                [length, 1 + random.below(40), 1 + random.below(if cfg!(miri) { 9 } else { 350 })];
            sizes.rotate_left(length % 3);
            let lines = [sizes[0], sizes[1]];
            let depth = sizes[2] + if length % 23 == 0 { 1300 } else { 0 };
            let batch = 1 + random.below(4) / 3;
            let is_transposed = [random.below(3) == 0, random.below(2) == 0];
            let adds = random.below(2) == 0;
            let result_entry = batch * lines[0] * lines[1];
            let form = Form {
                batch,
                lines,
                depth,
                is_transposed,
                rounds,
                is_weights: [false; 2],
                adds,
                result_entry,
            };
            // Each array has two entries, and a start past them is moved back.
            let starts = [random.below(3), random.below(2), random.below(2) * usize::from(adds)];
            let place = |side: usize, matrix: usize, line: usize, at: usize| {
                let within =
                    if is_transposed[side] { at * lines[side] + line } else { line * depth + at };
                (starts[side].min(1) * batch + matrix) * lines[side] * depth + within
            };
            let mut values = lines.map(|count| {
                Vec::from_iter((0..2 * batch * count * depth).map(|_| random.below(9) as f32 - 4.0))
            });
            let padded_from = random.below(2 * depth);
            for line in 0..lines[0] {
                let is_zero = length % 2 == 0 && random.below(3) == 0;
                let zeros = if is_zero { 0..depth } else { padded_from..depth };
                zeros.for_each(|at| values[0][place(0, 0, line, at)] = 0.0);
            }

            let given = [0, 1].map(|side| {
                let last = if is_transposed[side] { lines[side] } else { depth };
                if rounds && last % 2 == 0 && random.below(2) == 0 {
                    let pair = |[one, other]: &[f32; 2]| one.to_bits() >> 16 | other.to_bits();
                    return values[side]
                        .as_chunks()
                        .0
                        .iter()
                        .map(pair)
                        .map(f32::from_bits)
                        .collect();
                }
                let error = if rounds { 0.999 } else { 1.0 };
                Vec::from_iter(values[side].iter().map(|it| it * error))
            });
            let dims = lines.map(|count| [2, (batch * count * depth) as i64]);
            let word = |it: usize| f32::from_bits(it as u32);
            let form_words = form.words().map(word);
            let start_words = starts.map(|it| [word(it)]);
            let mut operands = Vec::from_iter(
                [0, 1].map(|side| Operand { dims: &dims[side], values: &given[side] }),
            );
            operands.push(Operand { dims: &[11], values: &form_words });
            operands.extend(start_words.iter().map(|values| Operand { dims: &[], values }));
            let mut result =
                if adds { vec![0.5; 2 * result_entry] } else { vec![f32::NAN; result_entry] };
            run(path, &operands, &mut result, three);

            for (at, found) in result.into_iter().enumerate() {
                let matrix = at / lines[1] / lines[0] % batch;
                let own = [at / lines[1] % lines[0], at % lines[1]];
                let factor = |side: usize, at| values[side][place(side, matrix, own[side], at)];
                let terms = if at / result_entry == starts[2] { depth } else { 0 };
                let product: f32 = (0..terms).map(|at| factor(0, at) * factor(1, at)).sum();
                assert_eq!(found, product + if adds { 0.5 } else { 0.0 }, "{path:?}, {form:?}");
            }
        });
    }
}

/// Times the identity, so that the result is the rounded weights, in each way that they are packed.
#[test]
fn every_path_rounds_weights_as_they_are_published() {
    for_every_path(|path, length, random| {
        let depth = 1 + random.below(90);
        let weights = Vec::from_iter((0..length * depth).map(|_| random.normal() as f32));
        let identity =
            Vec::from_iter((0..depth * depth).map(|at| f32::from(at % (depth + 1) == 0)));
        let is_transposed = random.below(2) == 0;
        let form = Form {
            batch: 1,
            lines: [depth, length],
            depth,
            is_transposed: [false, is_transposed],
            rounds: true,
            is_weights: [false, true],
            adds: false,
            result_entry: 0,
        };
        let words = form.words().map(|it| f32::from_bits(it as u32));
        let operands = [&identity[..], &weights, &words, &[0.0], &[0.0], &[0.0]]
            .map(|values| Operand { dims: &[1], values });
        let mut result = vec![f32::NAN; weights.len()];
        let mut broken = weights.clone();
        broken[0] = f32::from_bits(0x7fff_ffff);
        let mut with_nan = operands;
        with_nan[1].values = &broken;
        run(path, &with_nan, &mut result, Threads::ONE);
        assert!(result[0].is_nan(), "{path:?}");
        run(path, &operands, &mut result, Threads::ONE);

        for (at, found) in result.into_iter().enumerate() {
            let source = if is_transposed { at } else { at % length * depth + at / length };
            assert_eq!(
                found,
                widen(Rounding::Dithered.apply(weights[source])),
                "{path:?}, {form:?}"
            );
        }
    });
}
