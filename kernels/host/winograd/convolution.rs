//! A convolution and its filters' gradient: transform a chunk, multiply each point, and go on.

use std::cell::RefCell;

use super::PANEL;
use super::product::{Panels, Product, Strided, add, set};
use super::source::{Norm, Role, Source};
use super::target::Target;
use super::tiles::Boards;
use crate::host_kernels::vector::with_vector;
use crate::host_kernels::{Operand, Path};

pub(crate) fn convolve(path: Path, operands: &[Operand<'_>], result: &mut [f32]) {
    let [bias, skip] = [2, 3].map(|at| operands.get(at).map(|operand| operand.values));
    run(path, operands, Role::Inputs, bias, skip, result);
}

pub(crate) fn normalize_and_convolve(path: Path, operands: &[Operand<'_>], result: &mut [f32]) {
    let norm = Norm { scale: operands[2].values, shift: operands[3].values };
    let skip = operands.get(4).map(|operand| operand.values);
    run(path, operands, Role::BeforeNorm(norm), None, skip, result);
}

fn run(
    path: Path,
    operands: &[Operand<'_>],
    role: Role<'_>,
    bias: Option<&[f32]>,
    skip: Option<&[f32]>,
    result: &mut [f32],
) {
    let [boards, filters, ..] = operands else { panic!("boards and filters") };
    let depth = Boards::of(boards).channels;
    let panels = filters.sizes::<4>()[1];
    let outputs = Boards::of(boards).with_channels(panels * PANEL);
    let points = outputs.tile_side().pow(2);
    assert_eq!(filters.sizes(), [points, panels, depth, PANEL]);
    assert_eq!(filters.values.len(), points * depth * outputs.channels);
    let mut target = Target { boards: outputs, values: result, skip, bias };
    with_scratch(boards, outputs, |inputs, room| {
        let inputs = Source { role, ..inputs };
        let channels = inputs.boards.channels;
        let plane = inputs.boards.plane();
        // Each point's products overwrite the inputs of earlier points, which are still in the
        // cache. The inputs begin so far ahead that the products never catch up.
        let lead = outputs.plane() + (points - 1) * outputs.plane().saturating_sub(plane);
        for chunk in outputs.chunks() {
            inputs.transform(path, chunk.clone(), &mut room[lead..]);
            let rows = chunk.len().next_multiple_of(2);
            if rows > chunk.len() {
                // Leftovers that are multiplied again and again could become slow subnormals.
                for tiles in room[lead..].chunks_mut(plane).take(points) {
                    tiles[chunk.len() * channels..rows * channels].fill(0.0);
                }
            }
            let start = room.as_mut_ptr();
            // SAFETY: the path runs here, each plane has room for a whole chunk, and the filters,
            // whose size was checked above, are only read.
            unsafe {
                with_vector!(
                    path,
                    set(
                        points,
                        #[inline(always)]
                        |point| Product {
                            left: Strided {
                                start: start.wrapping_add(lead + point * plane),
                                row_step: channels,
                                column_step: 1,
                            },
                            right: by_input(
                                filters.values.as_ptr().cast_mut(),
                                depth,
                                outputs,
                                point
                            ),
                            target: by_tile(start, outputs, point),
                            rows,
                            depth,
                            columns: outputs.channels,
                        }
                    )
                );
            }
            target.write(path, chunk, room);
        }
    });
}

pub(crate) fn correlate(path: Path, operands: &[Operand<'_>], result: &mut [f32]) {
    let [boards, cotangent] = operands else { panic!("boards and a cotangent") };
    let outputs = Boards::of(cotangent);
    let rows = Boards::of(boards).channels;
    assert_eq!(boards.dims[..3], cotangent.dims[..3]);
    let points = outputs.tile_side().pow(2);
    assert_eq!(result.len(), points * rows * outputs.channels);
    result.fill(0.0);
    with_scratch(boards, outputs, |inputs, room| {
        let (transformed, cotangents) = room.split_at_mut(inputs.boards.chunk_elements());
        let cotangent =
            Source { boards: outputs, values: cotangent.values, role: Role::Cotangent, ..inputs };
        for chunk in outputs.chunks() {
            inputs.transform(path, chunk.clone(), transformed);
            cotangent.transform(path, chunk.clone(), cotangents);
            // SAFETY: the path runs here, both planes hold the chunk, and the result's size was
            // checked above.
            unsafe {
                with_vector!(
                    path,
                    add(
                        points,
                        #[inline(always)]
                        |point| Product {
                            left: Strided {
                                start: transformed[point * inputs.boards.plane()..].as_ptr(),
                                row_step: 1,
                                column_step: inputs.boards.channels,
                            },
                            right: by_tile(cotangents.as_mut_ptr(), outputs, point),
                            target: by_input(result.as_mut_ptr(), rows, outputs, point),
                            rows,
                            depth: chunk.len(),
                            columns: outputs.channels,
                        }
                    )
                );
            }
        }
    });
}

/// One `point` of a transformed chunk of `boards`, as `[tiles, channels]`.
#[inline(always)]
fn by_tile(transformed: *mut f32, boards: Boards, point: usize) -> Panels {
    let start = transformed.wrapping_add(point * boards.plane());
    Panels { start, row_step: boards.channels, panel_step: PANEL }
}

/// One `point` of transformed `filters`, as `[inputs, outputs]`.
#[inline(always)]
fn by_input(filters: *mut f32, inputs: usize, outputs: Boards, point: usize) -> Panels {
    let start = filters.wrapping_add(point * inputs * outputs.channels);
    Panels { start, row_step: PANEL, panel_step: inputs * PANEL }
}

/// Calls `work` with the inputs in whole panels, and with room for a transformed chunk of them and
/// one of the `outputs`.
fn with_scratch(operand: &Operand<'_>, outputs: Boards, work: impl FnOnce(Source<'_>, &mut [f32])) {
    thread_local! {
        static SCRATCH: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
    }
    let channels = Boards::of(operand).channels;
    assert!(channels.is_multiple_of(PANEL / 2) && outputs.channels.is_multiple_of(PANEL));
    let boards = outputs.with_channels(channels.next_multiple_of(PANEL));
    let is_whole = boards.channels == channels;
    let lengths = [
        boards.chunk_elements() + outputs.chunk_elements(),
        boards.channels.max(outputs.channels),
        if is_whole { 0 } else { boards.elements() },
    ];
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(lengths.iter().sum::<usize>() + PANEL), 0.0);
        let unaligned = scratch.as_ptr().addr().wrapping_neg() % (4 * PANEL) / 4;
        let mut rest = &mut scratch[unaligned..];
        let [room, zeros, widened] =
            lengths.map(|length| rest.split_off_mut(..length).expect("room for all"));
        zeros.fill(0.0);
        for (wide, point) in
            widened.chunks_mut(boards.channels).zip(operand.values.chunks(channels))
        {
            wide[..channels].copy_from_slice(point);
            wide[channels..].fill(0.0);
        }
        let values = if is_whole { operand.values } else { widened };
        work(Source { boards, values, role: Role::Inputs, zeros }, room);
    });
}
