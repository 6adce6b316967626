//! Every path against the definitions, in double precision.

use super::*;
use crate::host_kernels::Operand;
use crate::host_kernels::path::for_every_path;
use crate::random::Random;

struct Array {
    dims: Vec<i64>,
    values: Vec<f32>,
}

impl Array {
    fn from_fn(dims: &[usize], value: impl FnMut(usize) -> f32) -> Self {
        let values = (0..dims.iter().product()).map(value).collect();
        Self { dims: dims.iter().map(|&size| size as i64).collect(), values }
    }

    fn random(dims: &[usize], random: &mut Random) -> Self {
        Self::from_fn(dims, |_| random.normal() as f32)
    }

    fn operand(&self) -> Operand<'_> {
        Operand { dims: &self.dims, values: &self.values }
    }
}

/// The sizes of a convolution.
#[derive(Clone, Copy, Debug)]
struct Case {
    count: usize,
    height: usize,
    width: usize,
    inputs: usize,
    outputs: usize,
}

impl Case {
    /// Both tile sides, whole and cut tiles, several chunks, and each shape of a block.
    fn draw(length: usize, random: &mut Random) -> Self {
        let most_panels = if cfg!(miri) { 1 } else { 9 };
        Self {
            count: 1 + random.below(3),
            height: 1 + length % if cfg!(miri) { 5 } else { 19 },
            width: 1 + random.below(if cfg!(miri) { 4 } else { 11 }),
            inputs: PANEL / 2 * (1 + random.below(4)),
            outputs: PANEL * (1 + length % most_panels),
        }
    }

    fn boards(self, channels: usize, random: &mut Random) -> Array {
        Array::random(&[self.count, self.height, self.width, channels], random)
    }

    fn points(self) -> usize {
        self.count * self.height * self.width
    }

    /// Calls `visit` with each point, each tap of a filter of this `side`, and the point under it.
    fn for_each_tap(self, side: usize, mut visit: impl FnMut(usize, usize, usize)) {
        for point in 0..self.points() {
            let board = point / self.width / self.height;
            for tap in 0..side * side {
                let y = (point / self.width % self.height + tap / side).wrapping_sub(side / 2);
                let x = (point % self.width + tap % side).wrapping_sub(side / 2);
                if y < self.height && x < self.width {
                    visit(point, tap, (board * self.height + y) * self.width + x);
                }
            }
        }
    }

    /// `filters` are `[side, side, inputs, outputs]`.
    fn convolution(self, boards: &[f32], filters: &Array) -> Vec<f64> {
        let Self { inputs, outputs, .. } = self;
        let mut sums = vec![0.0; self.points() * outputs];
        self.for_each_tap(filters.dims[0] as usize, |point, tap, under| {
            for input in 0..inputs {
                let factor = f64::from(boards[under * inputs + input]);
                let row = &filters.values[(tap * inputs + input) * outputs..][..outputs];
                for (sum, &weight) in sums[point * outputs..].iter_mut().zip(row) {
                    *sum += factor * f64::from(weight);
                }
            }
        });
        sums
    }

    fn transformed(self, filters: &Array) -> Array {
        let Self { inputs, outputs, .. } = self;
        let line = filter_transform(tile_side([self.height, self.width]));
        let side = line.len();
        Array::from_fn(&[side * side, outputs / PANEL, inputs, PANEL], |at| {
            let point = at / inputs / outputs;
            let input = at / PANEL % inputs;
            let output = at / PANEL / inputs * PANEL % outputs + at % PANEL;
            let term = |tap: usize| {
                let weight = filters.values[(tap * inputs + input) * outputs + output];
                line[point / side][tap / 3] * line[point % side][tap % 3] * f64::from(weight)
            };
            (0..9).map(term).sum::<f64>() as f32
        })
    }
}

fn dot(one: &[f32], other: impl IntoIterator<Item = f64>) -> f64 {
    one.iter().zip(other).map(|(&one, other)| f64::from(one) * other).sum()
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[f64], path: Path, case: Case) {
    let limit = 2e-5 * expected.iter().fold(1f64, |most, it| most.max(it.abs()));
    for (&found, expected) in found.iter().zip(expected) {
        assert!((f64::from(found) - expected).abs() < limit, "{path:?}, {case:?}");
    }
}

#[test]
fn every_path_convolves_by_the_definition() {
    for_every_path(|path, length, random| {
        let case = Case::draw(length, random);
        let boards = case.boards(case.inputs, random);
        let filters = Array::random(&[3, 3, case.inputs, case.outputs], random);
        let transformed = case.transformed(&filters);
        let bias = (random.below(2) == 0).then(|| Array::random(&[case.outputs], random));
        let skip =
            (bias.is_some() && random.below(2) == 0).then(|| case.boards(case.outputs, random));
        let operands = [&boards, &transformed].into_iter().chain(&bias).chain(&skip);
        let mut found = vec![f32::NAN; case.points() * case.outputs];
        convolve(path, &Vec::from_iter(operands.map(Array::operand)), &mut found);

        let mut expected = case.convolution(&boards.values, &filters);
        for (at, sum) in expected.iter_mut().enumerate() {
            *sum += skip.as_ref().map_or(0.0, |skip| f64::from(skip.values[at]));
            if let Some(bias) = &bias {
                *sum = (*sum + f64::from(bias.values[at % case.outputs])).max(0.0);
            }
        }
        assert_near(&found, &expected, path, case);
    });
}

#[test]
fn every_path_normalizes_the_board_and_not_the_zeros_around_it() {
    for_every_path(|path, length, random| {
        let case = Case { inputs: PANEL * (1 + random.below(2)), ..Case::draw(length, random) };
        let boards = case.boards(case.inputs, random);
        let filters = Array::random(&[3, 3, case.inputs, case.outputs], random);
        let transformed = case.transformed(&filters);
        let scale = Array::random(&[case.inputs], random);
        let groups = [1, case.count][random.below(2)];
        let shift = Array::random(&[groups, case.inputs], random);
        let skip = (random.below(2) == 0).then(|| case.boards(case.outputs, random));
        let operands = [&boards, &transformed, &scale, &shift].into_iter().chain(&skip);
        let mut found = vec![f32::NAN; case.points() * case.outputs];
        normalize_and_convolve(path, &Vec::from_iter(operands.map(Array::operand)), &mut found);

        let normalized = boards.values.iter().enumerate().map(|(at, value)| {
            let channel = at % case.inputs;
            let group = at * groups / boards.values.len();
            (value * scale.values[channel] + shift.values[group * case.inputs + channel]).max(0.0)
        });
        let mut expected = case.convolution(&Vec::from_iter(normalized), &filters);
        for (sum, &term) in expected.iter_mut().zip(skip.iter().flat_map(|it| &it.values)) {
            *sum += f64::from(term);
        }
        assert_near(&found, &expected, path, case);
    });
}

/// The words have bits above their planes too.
#[test]
fn every_path_convolves_bits_by_the_definition() {
    for_every_path(|path, length, random| {
        let case = Case { inputs: 1 + length % 22, ..Case::draw(length, random) };
        let side = 1 + 2 * random.below(3);
        let filters = Array::random(&[side, side, case.inputs, case.outputs], random);
        let words = Array::from_fn(&[case.count, case.height, case.width], |_| {
            f32::from_bits(random.below(1 << 24) as u32)
        });
        let bias = Array::random(&[case.count, case.outputs], random);
        let mut found = vec![f32::NAN; case.points() * case.outputs];
        convolve_bits(path, &[&filters, &words, &bias].map(Array::operand), &mut found);

        let planes = (0..case.points() * case.inputs)
            .map(|at| (words.values[at / case.inputs].to_bits() >> (at % case.inputs) & 1) as f32);
        let mut expected = case.convolution(&Vec::from_iter(planes), &filters);
        for (at, sum) in expected.iter_mut().enumerate() {
            let board = at * case.count / found.len();
            *sum += f64::from(bias.values[board * case.outputs + at % case.outputs]);
        }
        assert_near(&found, &expected, path, case);
    });
}

/// A convolution is linear in its filters, so along any of them the gradient is the convolution.
#[test]
fn every_path_gives_the_filters_gradient() {
    for_every_path(|path, length, random| {
        let case = Case::draw(length, random);
        let boards = case.boards(case.inputs, random);
        let cotangent = case.boards(case.outputs, random);
        let filters = Array::random(&[3, 3, case.inputs, case.outputs], random);
        let transformed = case.transformed(&filters).values;
        let mut gradient = vec![f32::NAN; transformed.len()];
        correlate(path, &[boards.operand(), cotangent.operand()], &mut gradient);

        let found = dot(&gradient, transformed.into_iter().map(f64::from));
        let convolved = case.convolution(&boards.values, &filters);
        let usual_size = convolved.iter().map(|it| it * it).sum::<f64>().sqrt();
        let expected = dot(&cotangent.values, convolved);
        assert!((found - expected).abs() < 1e-4 * usual_size, "{path:?}, {case:?}");
    });
}

#[test]
fn every_path_keeps_a_nan_through_the_relu() {
    for path in Path::available() {
        let boards = Array::from_fn(&[1, 1, 1, PANEL], |_| f32::NAN);
        let filters = Array::from_fn(&[25, 1, PANEL, PANEL], |_| 1.0);
        let bias = Array::from_fn(&[PANEL], |_| 0.0);
        let mut found = [0.0; PANEL];
        convolve(path, &[&boards, &filters, &bias].map(Array::operand), &mut found);
        assert!(found.iter().all(|it| it.is_nan()), "{path:?}");
    }
}

/// Small whole numbers, so that every order of summing is exact.
#[test]
fn every_path_sums_rows() {
    for_every_path(|path, rows, random| {
        let channels = PANEL * (1 + random.below(3));
        let values = Array::from_fn(&[2, rows, channels], |_| random.below(99) as f32);
        let mut found = vec![f32::NAN; 2 * channels];
        sum_rows(path, &[values.operand()], &mut found);
        for (at, found) in found.into_iter().enumerate() {
            let group = &values.values[at / channels * rows * channels..][..rows * channels];
            let expected: f32 = group[at % channels..].iter().step_by(channels).sum();
            assert_eq!(found, expected, "{path:?}");
        }
    });
}
