//! Attention over packed rows and its gradient, for XLA to call.
//!
//! A tile of XLA's loops computes every pair in it, and in a trie of short replies few of those are
//! visible. Here a block of queries gathers just the keys that any of them sees.

mod block;
#[cfg(test)]
mod tests;

use std::sync::Mutex;

use super::call::Shared;
use super::{Operand, Path, Threads};
use block::{Block, Line, QUERIES};

/// `(queries, keys, values, lasts, floors, positions)` give the result, and each query's normaliser.
/// Queries are `[tokens, kv_heads, group, size]`, and keys and values `[tokens, kv_heads, size]`.
/// Token `i` sees `j` when `j <= i <= lasts[j]` and `floors[i] <= positions[j]`, as each does itself.
pub(crate) const FORWARD: &str = "keepfed_attend";
/// The same operands, then the result's cotangent, the normalisers and the baselines, give the
/// gradients of queries, keys and values.
pub(crate) const BACKWARD: &str = "keepfed_attend_back";

/// Each part of a head has sums of its own for all keys, so that their order never varies.
const MOST_PARTS: usize = 8;

pub(crate) fn forward(
    path: Path,
    operands: &[Operand<'_>],
    results: &mut [&mut [f32]],
    threads: Threads<'_>,
) {
    let line = Line::new(operands);
    let [attended, normalizers] = results else { panic!("two results") };
    assert!(
        attended.len() == line.queries.len() && normalizers.len() * line.size == attended.len()
    );
    let results = [attended, normalizers].map(|it| Shared(it.as_mut_ptr()));
    let parts = line.blocks().min(2 * threads.count);
    (threads.run)(line.heads * parts, &|task| {
        let mut block = Block::new(path, line, task / parts);
        for number in (task % parts..line.blocks()).step_by(parts) {
            block.move_to(number);
            let normalizers = block.attend();
            // SAFETY: the results' sizes were checked, and only this task has this block.
            unsafe {
                block.scatter_queries(&block.of_queries, line.size, &results[0]);
                block.scatter_queries(&normalizers, 1, &results[1]);
            }
        }
    });
}

pub(crate) fn backward(
    path: Path,
    operands: &[Operand<'_>],
    results: &mut [&mut [f32]],
    threads: Threads<'_>,
) {
    let line = Line::new(operands);
    let given = [6, 7, 8].map(|at| operands[at].values);
    let [of_queries, of_keys, of_values] = results else { panic!("three results") };
    assert_eq!(of_queries.len(), line.queries.len());
    let of_queries = Shared(of_queries.as_mut_ptr());
    let parts = (2 * threads.count).div_ceil(line.heads).min(MOST_PARTS).min(line.blocks());
    let sums =
        Vec::from_iter((0..line.heads * parts).map(|_| Mutex::new([Vec::new(), Vec::new()])));
    (threads.run)(sums.len(), &|task| {
        let mut block = Block::new(path, line, task / parts);
        let mut own = sums[task].lock().expect("this task's alone");
        own.iter_mut().for_each(|sums| sums.resize(line.keys.len() / line.heads, 0.0));
        for number in (task % parts..line.blocks()).step_by(parts) {
            block.move_to(number);
            block.pull_back(given, &mut own);
            // SAFETY: the result's size was checked, and only this task has this block.
            unsafe { block.scatter_queries(&block.of_queries, line.size, &of_queries) };
        }
    });
    of_keys.fill(0.0);
    of_values.fill(0.0);
    for (task, own) in sums.into_iter().enumerate() {
        let own = own.into_inner().expect("a task that has ended");
        for (result, terms) in [&mut **of_keys, &mut **of_values].into_iter().zip(own) {
            let rows = result.chunks_mut(line.size).skip(task / parts).step_by(line.heads);
            rows.zip(terms.chunks(line.size)).for_each(|(row, terms)| block::add(row, terms));
        }
    }
}

impl Line<'_> {
    fn blocks(&self) -> usize {
        (self.lasts.len() * self.group).div_ceil(QUERIES)
    }
}
