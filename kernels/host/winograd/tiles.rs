//! The walk over a batch's tiles, a chunk at a time, so that what is transformed stays in the cache.

use std::arch::x86_64::{
    _mm256_add_ps, _mm256_loadu_ps, _mm256_max_ps, _mm256_setzero_ps, _mm256_storeu_ps,
};
use std::cell::RefCell;
use std::ops::Range;

use super::avx2::{LANES, ROWS, Strided, from_inputs, from_outputs, multiply, to_outputs};
use super::{Operand, PANEL, tile_side};
use crate::host_kernels::vector::unrolled;

const CHUNK_TILES: usize = 3 * ROWS;

thread_local! {
    static SCRATCH: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// `[boards, height, width, channels]`.
#[derive(Clone, Copy)]
struct Boards {
    count: usize,
    height: usize,
    width: usize,
    channels: usize,
}

impl Boards {
    fn of(operand: &Operand<'_>) -> Self {
        let [count, height, width, channels] = operand.sizes();
        assert!(channels.is_multiple_of(LANES), "whole vectors");
        Self { count, height, width, channels }
    }

    fn tile_side(self) -> usize {
        tile_side([self.height, self.width])
    }

    fn elements(self) -> usize {
        self.count * self.height * self.width * self.channels
    }

    fn chunks(self, side: usize) -> impl Iterator<Item = Range<usize>> {
        let tiles = self.count * self.height.div_ceil(side - 2) * self.width.div_ceil(side - 2);
        (0..tiles).step_by(CHUNK_TILES).map(move |start| start..tiles.min(start + CHUNK_TILES))
    }

    /// The floats between a chunk's transformed points. The spare line spreads them over the cache.
    fn plane(self) -> usize {
        CHUNK_TILES * self.channels + PANEL
    }

    /// Gives the offset of the point at a row and a column of `tile` with `margin` around it,
    /// unless that is off the board.
    #[inline]
    fn locate(
        self,
        side: usize,
        tile: usize,
        margin: usize,
    ) -> impl Fn(usize, usize) -> Option<usize> {
        let [down, across] = [self.height, self.width].map(|lines| lines.div_ceil(side - 2));
        let (board, top, left) = (tile / across / down, tile / across % down, tile % across);
        move |row, column| {
            let row = (top * (side - 2) + row).wrapping_sub(margin);
            let column = (left * (side - 2) + column).wrapping_sub(margin);
            (row < self.height && column < self.width)
                .then(|| ((board * self.height + row) * self.width + column) * self.channels)
        }
    }
}

/// Room for a chunk's transformed inputs and outputs, and a point of zeros.
fn with_scratch(side: usize, [inputs, outputs]: [Boards; 2], work: impl FnOnce([&mut [f32]; 3])) {
    assert!(outputs.channels.is_multiple_of(PANEL), "whole panels of outputs");
    SCRATCH.with_borrow_mut(|scratch| {
        let [first, second] = [inputs, outputs].map(|boards| side * side * boards.plane());
        let widest = inputs.channels.max(outputs.channels);
        scratch.resize(scratch.len().max(first + second + widest + PANEL), 0.0);
        let skipped = scratch.as_ptr().addr().wrapping_neg() % (4 * PANEL) / 4;
        let (inputs, rest) = scratch[skipped..].split_at_mut(first);
        let (outputs, rest) = rest.split_at_mut(second);
        rest[..widest].fill(0.0);
        work([inputs, outputs, &mut rest[..widest]]);
    });
}

#[target_feature(enable = "avx2,fma")]
pub(super) fn convolve(operands: &[Operand<'_>], result: &mut [f32]) {
    match Boards::of(&operands[0]).tile_side() {
        5 => convolve_tiles::<5>(operands, result),
        _ => convolve_tiles::<6>(operands, result),
    }
}

#[target_feature(enable = "avx2,fma")]
pub(super) fn correlate(operands: &[Operand<'_>], result: &mut [f32]) {
    match Boards::of(&operands[0]).tile_side() {
        5 => correlate_tiles::<5>(operands, result),
        _ => correlate_tiles::<6>(operands, result),
    }
}

#[target_feature(enable = "avx2,fma")]
pub(super) fn sum_rows(operands: &[Operand<'_>], result: &mut [f32]) {
    let [groups, rows, channels] = operands[0].sizes();
    assert!(result.len() == groups * channels && channels.is_multiple_of(PANEL));
    let mut totals = vec![[0f64; PANEL]; channels / PANEL];
    for (group, result) in
        operands[0].values.chunks(rows * channels).zip(result.chunks_mut(channels))
    {
        totals.fill([0.0; PANEL]);
        // Short runs in single precision, so that the error does not grow with the batch.
        for run in group.as_chunks::<PANEL>().0.chunks(128 * totals.len()) {
            for (panel, total) in totals.iter_mut().enumerate() {
                let mut sums = [0f32; PANEL];
                for row in run[panel..].iter().step_by(channels / PANEL) {
                    sums.iter_mut().zip(row).for_each(|(sum, term)| *sum += term);
                }
                total.iter_mut().zip(sums).for_each(|(total, sum)| *total += f64::from(sum));
            }
        }
        result.iter_mut().zip(totals.as_flattened()).for_each(|(to, &from)| *to = from as f32);
    }
}

#[target_feature(enable = "avx2,fma")]
fn convolve_tiles<const SIDE: usize>(operands: &[Operand<'_>], result: &mut [f32]) {
    let (inputs, filters) = (Boards::of(&operands[0]), &operands[1]);
    let (depth, panels) = (inputs.channels, filters.sizes::<4>()[1]);
    assert_eq!(filters.sizes(), [SIDE * SIDE, panels, depth, PANEL]);
    let outputs = Boards { channels: panels * PANEL, ..inputs };
    let [bias, skip] = [2, 3].map(|at| operands.get(at).map(|operand| operand.values));
    with_scratch(SIDE, [inputs, outputs], |[points, products, zeros]| {
        for chunk in inputs.chunks(SIDE) {
            transform::<SIDE, true>(inputs, operands[0].values, chunk.clone(), zeros, points);
            for (point, filters) in filters.values.chunks(panels * depth * PANEL).enumerate() {
                let left = points[point * inputs.plane()..].as_ptr();
                let target = products[point * outputs.plane()..].as_mut_ptr();
                // SAFETY: each plane has room for a whole chunk.
                unsafe { multiply_chunk(left, filters, target, chunk.len(), depth, panels) };
            }
            write::<SIDE>(outputs, products, chunk, bias, skip, result);
        }
    });
}

/// One transformed point of so many `tiles`. Rows past them hold leftovers, and get leftovers.
///
/// # Safety
/// `left` and `target` have [`CHUNK_TILES`] rows, of `depth` floats and of `panels`.
#[target_feature(enable = "avx2,fma")]
unsafe fn multiply_chunk(
    left: *const f32,
    filters: &[f32],
    target: *mut f32,
    tiles: usize,
    depth: usize,
    panels: usize,
) {
    for panel in 0..panels {
        let right = (filters[panel * depth * PANEL..][..depth * PANEL].as_ptr(), PANEL);
        for block in 0..tiles.div_ceil(ROWS) {
            // SAFETY: the caller's promise, and a chunk is whole blocks of rows.
            unsafe {
                let left = Strided(left.add(block * ROWS * depth), depth, 1);
                let target = target.add((block * ROWS * panels + panel) * PANEL);
                multiply::<ROWS, 4, false>(left, right, (target, panels * PANEL), depth);
            }
        }
    }
}

#[target_feature(enable = "avx2,fma")]
fn correlate_tiles<const SIDE: usize>(operands: &[Operand<'_>], result: &mut [f32]) {
    let [inputs, outputs] = [0, 1].map(|at| Boards::of(&operands[at]));
    let (height, panels) = (inputs.channels, outputs.channels / PANEL);
    assert_eq!(operands[0].dims[..3], operands[1].dims[..3]);
    assert_eq!(result.len(), SIDE * SIDE * height * outputs.channels);
    result.fill(0.0);
    with_scratch(SIDE, [inputs, outputs], |[points, cotangents, zeros]| {
        for chunk in inputs.chunks(SIDE) {
            transform::<SIDE, true>(inputs, operands[0].values, chunk.clone(), zeros, points);
            transform::<SIDE, false>(outputs, operands[1].values, chunk.clone(), zeros, cotangents);
            for (number, filter) in result.chunks_mut(height * PANEL).enumerate() {
                let (point, panel) = (number / panels, number % panels);
                let right = &cotangents[point * outputs.plane() + panel * PANEL..];
                let right = (right.as_ptr(), outputs.channels);
                for (block, rows) in filter.chunks_mut(ROWS * PANEL).enumerate() {
                    let left = &points[point * inputs.plane() + block * ROWS..];
                    let (left, count) = (Strided(left.as_ptr(), 1, height), rows.len() / PANEL);
                    let target = (rows.as_mut_ptr(), PANEL);
                    // SAFETY: both planes hold the chunk's tiles, and the target has so many rows,
                    // which is an even number since the channels are.
                    unsafe {
                        match count {
                            ROWS => multiply::<ROWS, 1, true>(left, right, target, chunk.len()),
                            4 => multiply::<4, 1, true>(left, right, target, chunk.len()),
                            _ => multiply::<2, 1, true>(left, right, target, chunk.len()),
                        }
                    }
                }
            }
        }
    });
}

/// Transforms the chunk's tiles of inputs, or else of the outputs' cotangents, into `points`.
#[target_feature(enable = "avx2,fma")]
fn transform<const SIDE: usize, const INPUTS: bool>(
    boards: Boards,
    values: &[f32],
    chunk: Range<usize>,
    zeros: &[f32],
    points: &mut [f32],
) {
    let (plane, channels) = (boards.plane(), boards.channels);
    assert!(points.len() >= SIDE * SIDE * plane && chunk.len() <= CHUNK_TILES);
    assert!(values.len() == boards.elements());
    let span = if INPUTS { SIDE } else { SIDE - 2 };
    let apply = |line| if INPUTS { from_inputs::<SIDE>(line) } else { from_outputs::<SIDE>(line) };
    let mut sources = [[zeros[..channels].as_ptr(); 6]; 6];
    for (number, tile) in chunk.enumerate() {
        let locate = boards.locate(SIDE, tile, usize::from(INPUTS));
        unrolled!(row < span => {
            unrolled!(column < span => {
                let source = locate(row, column).map(|offset| values.as_ptr().wrapping_add(offset));
                sources[row][column] = source.unwrap_or(zeros.as_ptr());
            });
        });
        for channel in (0..channels).step_by(LANES) {
            let mut rows = [[_mm256_setzero_ps(); 6]; 6];
            unrolled!(column < span => {
                let mut line = [_mm256_setzero_ps(); 6];
                unrolled!(row < span => {
                    // SAFETY: each source is a point of the boards or the zeros, with all channels.
                    line[row] = unsafe { _mm256_loadu_ps(sources[row][column].add(channel)) };
                });
                let line = apply(line);
                unrolled!(row < SIDE => { rows[row][column] = line[row]; });
            });
            let mut target = points.as_mut_ptr().wrapping_add(number * channels + channel);
            unrolled!(row < SIDE => {
                let line = apply(rows[row]);
                for &vector in &line[..SIDE] {
                    // SAFETY: the planes and the chunk's length were checked above.
                    unsafe { _mm256_storeu_ps(target, vector) };
                    target = target.wrapping_add(plane);
                }
            });
        }
    }
}

/// Transforms the chunk's `products` back onto the boards.
#[target_feature(enable = "avx2,fma")]
fn write<const SIDE: usize>(
    boards: Boards,
    products: &[f32],
    chunk: Range<usize>,
    bias: Option<&[f32]>,
    skip: Option<&[f32]>,
    result: &mut [f32],
) {
    let (plane, channels, zero) = (boards.plane(), boards.channels, _mm256_setzero_ps());
    assert!(products.len() >= SIDE * SIDE * plane && chunk.len() <= CHUNK_TILES);
    assert!(result.len() == boards.elements() && skip.is_none_or(|it| it.len() == result.len()));
    assert!(bias.is_none_or(|bias| bias.len() == channels));
    for (number, tile) in chunk.enumerate() {
        let locate = boards.locate(SIDE, tile, 0);
        let mut offsets = [[None; 6]; 6];
        unrolled!(row < SIDE - 2 => {
            unrolled!(column < SIDE - 2 => { offsets[row][column] = locate(row, column); });
        });
        for channel in (0..channels).step_by(LANES) {
            let mut columns = [[zero; 6]; 6];
            let mut source = products.as_ptr().wrapping_add(number * channels + channel);
            unrolled!(row < SIDE => {
                let mut line = [zero; 6];
                for vector in &mut line[..SIDE] {
                    // SAFETY: the planes and the chunk's length were checked above.
                    *vector = unsafe { _mm256_loadu_ps(source) };
                    source = source.wrapping_add(plane);
                }
                let line = to_outputs::<SIDE>(line);
                unrolled!(column < SIDE - 2 => { columns[column][row] = line[column]; });
            });
            // SAFETY: the bias has all channels.
            let bias = bias.map(|bias| unsafe { _mm256_loadu_ps(bias.as_ptr().add(channel)) });
            let mut store = |offset: usize, mut sum| {
                // SAFETY: the point is on the boards, whose lengths were checked above.
                unsafe {
                    if let Some(skip) = skip {
                        sum = _mm256_add_ps(sum, _mm256_loadu_ps(skip.as_ptr().add(offset)));
                    }
                    if let Some(bias) = bias {
                        // In this order a NaN stays one.
                        sum = _mm256_max_ps(zero, _mm256_add_ps(sum, bias));
                    }
                    _mm256_storeu_ps(result.as_mut_ptr().add(offset), sum);
                }
            };
            unrolled!(column < SIDE - 2 => {
                let line = to_outputs::<SIDE>(columns[column]);
                unrolled!(row < SIDE - 2 => {
                    if let Some(offset) = offsets[row][column] {
                        store(offset + channel, line[row]);
                    }
                });
            });
        }
    }
}
