//! Some consecutive queries of one key-value head, with the keys that they see.
//!
//! Scores are `[keys, QUERIES]`, so a softmax goes down the lanes of a few registers.

use std::array::from_fn;

use crate::host_kernels::call::Shared;
use crate::host_kernels::path::larger;
use crate::host_kernels::product::Side::{Plain, Transposed};
use crate::host_kernels::product::on_this_thread as multiply;
use crate::host_kernels::softmax::{LEAST_EXPONENT, exp};
use crate::host_kernels::{Operand, Path};

/// The product's widest panel.
pub(super) const QUERIES: usize = 48;

type Lanes<T = f32> = [T; QUERIES];

/// All tokens. The last three are integers.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub(super) heads: usize,
    pub(super) group: usize,
    pub(super) size: usize,
    pub(super) queries: &'a [f32],
    pub(super) keys: &'a [f32],
    values: &'a [f32],
    pub(super) lasts: &'a [f32],
    floors: &'a [f32],
    positions: &'a [f32],
}

impl<'a> Line<'a> {
    pub(super) fn new(operands: &[Operand<'a>]) -> Self {
        let [tokens, heads, group, size] = operands[0].sizes();
        let [queries, keys, values, lasts, floors, positions] = from_fn(|at| operands[at].values);
        assert_eq!(lasts.len(), tokens);
        Self { heads, group, size, queries, keys, values, lasts, floors, positions }
    }
}

pub(super) struct Block<'a> {
    path: Path,
    line: Line<'a>,
    head: usize,
    /// The queries that there are. The lanes past them repeat the last.
    count: usize,
    /// For each lane its token, that token's floor, and its row among the queries of all heads.
    tokens: Lanes<u32>,
    floors: Lanes<u32>,
    rows: Lanes<usize>,
    /// The tokens that any lane sees.
    seen: Vec<usize>,
    /// `[QUERIES, size]`, like the next two.
    queries: Vec<f32>,
    cotangents: Vec<f32>,
    /// The result, or the queries' gradient.
    pub(super) of_queries: Vec<f32>,
    /// `[seen, size]`, like `values`.
    keys: Vec<f32>,
    values: Vec<f32>,
    /// By key, the scores and then their softmax.
    shares: Vec<Lanes>,
    slopes: Vec<Lanes>,
}

impl<'a> Block<'a> {
    pub(super) fn new(path: Path, line: Line<'a>, head: usize) -> Self {
        Self {
            path,
            line,
            head,
            count: 0,
            tokens: [0; QUERIES],
            floors: [0; QUERIES],
            rows: [0; QUERIES],
            seen: Vec::new(),
            queries: Vec::new(),
            cotangents: Vec::new(),
            of_queries: vec![0.0; QUERIES * line.size],
            keys: Vec::new(),
            values: Vec::new(),
            shares: Vec::new(),
            slopes: Vec::new(),
        }
    }

    /// Becomes the head's block of this `number`, with its scores. Hidden keys score minus infinity.
    pub(super) fn move_to(&mut self, number: usize) {
        let Line { heads, group, size, lasts, floors, positions, .. } = self.line;
        let first = number * QUERIES;
        self.count = QUERIES.min(lasts.len() * group - first);
        for lane in 0..QUERIES {
            let query = first + lane.min(self.count - 1);
            let token = query / group;
            self.tokens[lane] = token as u32;
            self.floors[lane] = floors[token].to_bits();
            self.rows[lane] = (token * heads + self.head) * group + query % group;
        }
        let lowest_floor = self.floors.into_iter().fold(u32::MAX, u32::min);
        let is_seen = |&key: &usize| {
            lasts[key].to_bits() >= self.tokens[0] && positions[key].to_bits() >= lowest_floor
        };
        self.seen.clear();
        self.seen.extend((0..self.tokens[QUERIES - 1] as usize + 1).filter(is_seen));

        let key_rows = self.seen.iter().map(|token| token * heads + self.head);
        gather(self.line.keys, size, key_rows.clone(), &mut self.keys);
        gather(self.line.values, size, key_rows, &mut self.values);
        gather(self.line.queries, size, self.rows, &mut self.queries);
        self.shares.resize(self.seen.len(), [0.0; QUERIES]);
        multiply(
            self.path,
            [Plain(&self.keys), Plain(&self.queries)],
            size,
            self.shares.as_flattened_mut(),
        );
        let scale = self.scale();
        self.path.compiled(
            #[inline(always)]
            || {
                for (scores, &key) in self.shares.iter_mut().zip(&self.seen) {
                    let last = lasts[key].to_bits();
                    let position = positions[key].to_bits();
                    for ((score, token), floor) in
                        scores.iter_mut().zip(self.tokens).zip(self.floors)
                    {
                        let is_visible =
                            (key as u32 <= token) & (token <= last) & (floor <= position);
                        *score = if is_visible { *score * scale } else { f32::NEG_INFINITY };
                    }
                }
            },
        );
    }

    /// Sets `of_queries` to the result, and returns the logarithms of the softmax's divisors.
    pub(super) fn attend(&mut self) -> Lanes {
        let mut highest = [f32::MIN; QUERIES];
        let mut totals = [0.0; QUERIES];
        self.path.compiled(
            #[inline(always)]
            || {
                for scores in &self.shares {
                    (0..QUERIES)
                        .for_each(|lane| highest[lane] = larger(highest[lane], scores[lane]));
                }
                for scores in &mut self.shares {
                    exponentiate(scores, &highest);
                    add(&mut totals, scores);
                }
                let inverses = totals.map(f32::recip);
                for odds in &mut self.shares {
                    (0..QUERIES).for_each(|lane| odds[lane] *= inverses[lane]);
                }
            },
        );
        let sides = [Transposed(self.shares.as_flattened()), Transposed(&self.values)];
        multiply(self.path, sides, self.seen.len(), &mut self.of_queries);
        from_fn(|lane| highest[lane] + totals[lane].ln())
    }

    /// Sets `of_queries` to their gradient, and adds those of keys and values to this head's `sums`.
    pub(super) fn pull_back(
        &mut self,
        [cotangents, normalizers, baselines]: [&[f32]; 3],
        sums: &mut [Vec<f32>; 2],
    ) {
        let size = self.line.size;
        let scale = self.scale();
        gather(cotangents, size, self.rows, &mut self.cotangents);
        let normalizers = self.rows.map(|row| normalizers[row]);
        let mut baselines = self.rows.map(|row| baselines[row]);
        // The lanes that repeat a query must add nothing to the keys.
        self.cotangents[self.count * size..].fill(0.0);
        baselines[self.count..].fill(0.0);

        self.slopes.resize(self.seen.len(), [0.0; QUERIES]);
        multiply(
            self.path,
            [Plain(&self.values), Plain(&self.cotangents)],
            size,
            self.slopes.as_flattened_mut(),
        );
        self.path.compiled(
            #[inline(always)]
            || {
                for (shares, slopes) in self.shares.iter_mut().zip(&mut self.slopes) {
                    exponentiate(shares, &normalizers);
                    for lane in 0..QUERIES {
                        slopes[lane] = shares[lane] * (slopes[lane] - baselines[lane]) * scale;
                    }
                }
            },
        );
        let slopes = self.slopes.as_flattened();
        let shares = self.shares.as_flattened();
        multiply(
            self.path,
            [Transposed(slopes), Transposed(&self.keys)],
            self.seen.len(),
            &mut self.of_queries,
        );
        // The gathered keys and values are done with, and take their own gradients.
        multiply(self.path, [Plain(slopes), Transposed(&self.queries)], QUERIES, &mut self.keys);
        multiply(
            self.path,
            [Plain(shares), Transposed(&self.cotangents)],
            QUERIES,
            &mut self.values,
        );
        self.path.compiled(
            #[inline(always)]
            || {
                for (sums, terms) in sums.iter_mut().zip([&self.keys, &self.values]) {
                    for (token, terms) in self.seen.iter().zip(terms.chunks(size)) {
                        add(&mut sums[token * size..][..size], terms);
                    }
                }
            },
        );
    }

    /// Writes each query's `width` of `values` to its row of `result`.
    ///
    /// # Safety
    /// `result` has such a row for every query of the line, and no other thread uses this block's.
    pub(super) unsafe fn scatter_queries(&self, values: &[f32], width: usize, result: &Shared) {
        for (row, values) in self.rows[..self.count].iter().zip(values.chunks_exact(width)) {
            // SAFETY: the caller's promise.
            unsafe { result.0.add(row * width).copy_from_nonoverlapping(values.as_ptr(), width) };
        }
    }

    fn scale(&self) -> f32 {
        (self.line.size as f32).sqrt().recip()
    }
}

fn gather(
    matrix: &[f32],
    width: usize,
    rows: impl IntoIterator<Item = usize>,
    copy: &mut Vec<f32>,
) {
    copy.clear();
    rows.into_iter().for_each(|row| copy.extend_from_slice(&matrix[row * width..][..width]));
}

/// A hidden key gets exactly zero, so that nothing of another episode leaks in.
#[inline(always)]
fn exponentiate(scores: &mut Lanes, baselines: &Lanes) {
    for (score, baseline) in scores.iter_mut().zip(baselines) {
        let power = *score - baseline;
        let odds = exp(larger(LEAST_EXPONENT, power));
        *score = if power < LEAST_EXPONENT { 0.0 } else { odds };
    }
}

#[inline(always)]
pub(super) fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}
