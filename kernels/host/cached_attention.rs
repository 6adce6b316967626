//! Attention over the sampler's cache, for XLA to call. It reads the pages where they lie, and only
//! those that each sequence sees.
//!
//! A few queries of one head go through the pages together, so that a key or a value is loaded
//! once for all of them. The softmax is online, a span of pages at a time.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::ops::Range;

use super::call::Shared;
use super::path::{BLOCK, join_lanes, larger};
use super::softmax::{LEAST_EXPONENT, exp};
use super::vector::{Vector, prefetch, unrolled, with_vector};
use super::{Operand, Path, Threads};

/// `(queries, keys, values, starts, counts, tables, layer, window)`. Queries are
/// `[rows, tokens, kv_heads, group, size]`, like the result, and the caches
/// `[pages, layers, kv_heads, PAGE_TOKENS, size]`. Each row has a first position, a count of tokens
/// and a page table. The tokens past that count get zeros. A token sees the last `window` places,
/// its own included.
pub(crate) const NAME: &str = "keepfed_cached_attention";

/// A head's size must be a multiple of this.
pub(crate) const SIZE_STEP: usize = BLOCK;
pub(crate) const PAGE_TOKENS: usize = BLOCK;

/// Spans begin at multiples of this, so a query's result does not depend on those beside it.
const SPAN_PAGES: usize = 8;
const SPAN_TOKENS: usize = SPAN_PAGES * PAGE_TOKENS;
/// Each query keeps so many sums in registers: one for each of as many keys, or parts of a value.
const SUMS: usize = 4;

/// One query's scores for a span, and then their odds.
type Span = [[f32; PAGE_TOKENS]; SPAN_PAGES];

pub(crate) fn run(path: Path, operands: &[Operand<'_>], result: &mut [f32], threads: Threads<'_>) {
    let [queries, keys, values, starts, counts, tables, layer, window] = operands else {
        panic!("eight operands")
    };
    let [rows, tokens, heads, group, size] = queries.sizes();
    let [_, layers, ..] = keys.sizes::<5>();
    let [_, table_pages] = tables.sizes();
    assert!(size.is_multiple_of(SIZE_STEP) && result.len() == queries.values.len());
    assert_eq!(keys.sizes::<5>()[2..], [heads, PAGE_TOKENS, size]);
    result.fill(0.0);
    let result = Shared(result.as_mut_ptr());
    (threads.run)(rows * heads, &|number| {
        let [row, head] = [number / heads, number % heads];
        let first_query = (row * tokens * heads + head) * group * size;
        let task = Task {
            queries: queries.values,
            result: &result,
            first_query,
            token_stride: heads * group * size,
            keys: keys.values,
            values: values.values,
            table: &tables.values[row * table_pages..][..table_pages],
            first_key: (layer.integer(0) * heads + head) * PAGE_TOKENS * size,
            page_stride: layers * heads * PAGE_TOKENS * size,
            start: starts.integer(row),
            tokens: counts.integer(row).min(tokens),
            window: window.integer(0),
            group,
            size,
        };
        // SAFETY: the path runs here, the result is as long as the queries, and no other task has
        // this row and head.
        unsafe { with_vector!(path, attend_all(&task)) }
    });
}

/// One key-value head of one row.
struct Task<'a> {
    queries: &'a [f32],
    result: &'a Shared,
    first_query: usize,
    token_stride: usize,
    keys: &'a [f32],
    values: &'a [f32],
    table: &'a [f32],
    /// Within a page.
    first_key: usize,
    page_stride: usize,
    start: usize,
    tokens: usize,
    window: usize,
    group: usize,
    size: usize,
}

/// One query, and its softmax so far.
struct Query {
    /// Both reach a head's size.
    query: *const f32,
    sum: *mut f32,
    seen: Range<usize>,
    highest: f32,
    /// Of the odds, which are relative to `highest`. So is `sum`.
    total: f32,
}

impl Task<'_> {
    #[inline(always)]
    fn query(&self, number: usize) -> Query {
        let token = number / self.group;
        let at = self.first_query + token * self.token_stride + number % self.group * self.size;
        let end = self.start + token + 1;
        Query {
            query: self.queries[at..at + self.size].as_ptr(),
            sum: self.result.0.wrapping_add(at),
            seen: end.saturating_sub(self.window)..end,
            highest: f32::MIN,
            total: 0.0,
        }
    }

    /// `[PAGE_TOKENS, size]` of `cache`, for that place in the page table.
    #[inline(always)]
    fn page(&self, cache: &[f32], number: usize) -> *const f32 {
        let first = self.table[number].to_bits() as usize * self.page_stride + self.first_key;
        cache[first..first + PAGE_TOKENS * self.size].as_ptr()
    }
}

/// # Safety
/// The processor has `V`. The task's part of the result is its own, and holds zeros. That goes for
/// the functions below too.
#[inline(always)]
unsafe fn attend_all<V: PairSums>(task: &Task<'_>) {
    // Narrower paths have the registers for only three queries' sums.
    let most = if V::LANES == BLOCK { 4 } else { 3 };
    let count = task.tokens * task.group;
    for first in (0..count).step_by(most) {
        // SAFETY: as the caller's.
        unsafe {
            match most.min(count - first) {
                1 => attend::<V, 1>(task, first),
                2 => attend::<V, 2>(task, first),
                3 => attend::<V, 3>(task, first),
                _ => attend::<V, 4>(task, first),
            }
        }
    }
}

/// For `N` of the task's queries, from `first` on.
#[inline(always)]
unsafe fn attend<V: PairSums, const N: usize>(task: &Task<'_>, first: usize) {
    let size = task.size;
    let mut queries: [Query; N] = std::array::from_fn(|at| task.query(first + at));
    let seen = queries[0].seen.start..queries[N - 1].seen.end;
    let mut spans: [Span; N] = [[[0.0; PAGE_TOKENS]; SPAN_PAGES]; N];
    for span in seen.start / SPAN_TOKENS..seen.end.div_ceil(SPAN_TOKENS) {
        let places = seen.start.max(span * SPAN_TOKENS)..seen.end.min((span + 1) * SPAN_TOKENS);
        let pages = places.start / PAGE_TOKENS..places.end.div_ceil(PAGE_TOKENS);
        for page in pages.clone() {
            // The processor cannot foresee where a page lies. Later queries find them in its cache.
            let next = (page + 1).min((seen.end - 1) / PAGE_TOKENS);
            let coming =
                (first == 0).then(|| [task.page(task.values, page), task.page(task.keys, next)]);
            // SAFETY: as the caller's.
            unsafe { score::<V, N>(task, &queries, page, coming, &mut spans) };
        }
        let mut decays = [0.0; N];
        for ((query, span), decay) in queries.iter_mut().zip(&mut spans).zip(&mut decays) {
            let scores = &mut span[pages.start % SPAN_PAGES..][..pages.len()];
            *decay = query.weigh(scores, pages.start * PAGE_TOKENS, size);
        }
        let wide = size - size % (SUMS * V::LANES);
        // SAFETY: as the caller's, and the columns lie within a head.
        unsafe {
            for column in (0..wide).step_by(SUMS * V::LANES) {
                add_values::<V, N, SUMS>(task, &queries, &spans, decays, &places, column);
            }
            for column in (wide..size).step_by(V::LANES) {
                add_values::<V, N, 1>(task, &queries, &spans, decays, &places, column);
            }
        }
    }
    for Query { sum, total, .. } in queries {
        for column in (0..size).step_by(V::LANES) {
            // SAFETY: as the caller's, and the columns lie within a head.
            unsafe {
                let sum = sum.add(column);
                V::splat(0.0).plus(V::load(sum), V::splat(total.recip())).store(sum);
            }
        }
    }
}

/// Puts each query's products with the keys of `page` in its span, and asks for the `coming` pages.
#[inline(always)]
unsafe fn score<V: PairSums, const N: usize>(
    task: &Task<'_>,
    queries: &[Query; N],
    page: usize,
    coming: Option<[*const f32; 2]>,
    spans: &mut [Span; N],
) {
    let size = task.size;
    let keys = task.page(task.keys, page);
    // SAFETY: each vector lies within a query, the page, or the page's scores.
    unsafe {
        let mut products = [[V::splat(0.0); PAGE_TOKENS]; N];
        for first in (0..PAGE_TOKENS).step_by(SUMS) {
            if let Some([values, keys]) = coming {
                for line in (first * size..(first + SUMS) * size).step_by(BLOCK) {
                    prefetch(values.add(line));
                    prefetch(keys.add(line));
                }
            }
            let mut sums = [[V::splat(0.0); SUMS]; N];
            for column in (0..size).step_by(V::LANES) {
                unrolled!(key < SUMS => {
                    let part = V::load(keys.add((first + key) * size + column));
                    unrolled!(at < N => {
                        let query = V::load(queries[at].query.add(column));
                        sums[at][key] = sums[at][key].plus(query, part);
                    });
                });
            }
            unrolled!(at < N => {
                unrolled!(key < SUMS => { products[at][first + key] = sums[at][key] });
            });
        }
        for (products, span) in products.iter_mut().zip(spans) {
            // Adding neighbours until a lane is left of each key costs one step a key, not four.
            let mut count = PAGE_TOKENS;
            while count * V::LANES > PAGE_TOKENS {
                count /= 2;
                for at in 0..count {
                    products[at] = products[2 * at].pair_sums(products[2 * at + 1]);
                }
            }
            for (at, scores) in products[..count].iter().enumerate() {
                scores.store(span[page % SPAN_PAGES].as_mut_ptr().add(at * V::LANES));
            }
        }
    }
}

impl Query {
    /// Turns the `scores` of the places from `first` on into odds, which are zero for those that it
    /// does not see. It returns the factor for its sum so far.
    #[inline(always)]
    fn weigh(&mut self, scores: &mut [[f32; BLOCK]], first: usize, size: usize) -> f32 {
        let all = scores.as_flattened_mut();
        let [start, end] =
            [self.seen.start, self.seen.end].map(|it| it.saturating_sub(first).min(all.len()));
        all[..start].fill(f32::NEG_INFINITY);
        all[end..].fill(f32::NEG_INFINITY);
        let mut highest = [self.highest; BLOCK];
        for block in &*scores {
            (0..BLOCK).for_each(|lane| highest[lane] = larger(highest[lane], block[lane]));
        }
        let highest = join_lanes(highest, larger);
        let scale = (size as f32).sqrt().recip();
        for score in scores.as_flattened_mut() {
            *score = odds((*score - highest) * scale);
        }
        let mut totals = [0.0; BLOCK];
        for block in &*scores {
            (0..BLOCK).for_each(|lane| totals[lane] += block[lane]);
        }
        let decay = odds((self.highest - highest) * scale);
        self.total = self.total * decay + join_lanes(totals, |one, other| one + other);
        self.highest = highest;
        decay
    }
}

#[inline(always)]
fn odds(power: f32) -> f32 {
    let odds = exp(larger(LEAST_EXPONENT, power));
    if power < LEAST_EXPONENT { 0.0 } else { odds }
}

/// Adds `WIDTH` vectors of the values at `places`, from `column` on, to each query's sum.
#[inline(always)]
unsafe fn add_values<V: Vector, const N: usize, const WIDTH: usize>(
    task: &Task<'_>,
    queries: &[Query; N],
    spans: &[Span; N],
    decays: [f32; N],
    places: &Range<usize>,
    column: usize,
) {
    // SAFETY: each vector lies within a value or a sum.
    unsafe {
        let mut sums = [[V::splat(0.0); WIDTH]; N];
        unrolled!(at < N => {
            unrolled!(part < WIDTH => {
                let before = V::load(queries[at].sum.add(column + part * V::LANES));
                sums[at][part] = sums[at][part].plus(before, V::splat(decays[at]));
            });
        });
        for page in places.start / PAGE_TOKENS..places.end.div_ceil(PAGE_TOKENS) {
            let values = task.page(task.values, page).add(column);
            let first = page * PAGE_TOKENS;
            #[allow(clippy::needless_range_loop, reason = "it indexes each query's span")]
            for token in places.start.saturating_sub(first)..PAGE_TOKENS.min(places.end - first) {
                unrolled!(part < WIDTH => {
                    let value = V::load(values.add(token * task.size + part * V::LANES));
                    unrolled!(at < N => {
                        let odds = V::splat(spans[at][page % SPAN_PAGES][token]);
                        sums[at][part] = sums[at][part].plus(odds, value);
                    });
                });
            }
        }
        unrolled!(at < N => {
            unrolled!(part < WIDTH => {
                sums[at][part].store(queries[at].sum.add(column + part * V::LANES));
            });
        });
    }
}

trait PairSums: Vector {
    /// The sums of neighbouring lanes: those of `self`, then those of `other`.
    ///
    /// # Safety
    /// The processor has the register.
    unsafe fn pair_sums(self, other: Self) -> Self;
}

#[cfg(target_arch = "x86_64")]
impl PairSums for __m512 {
    #[inline(always)]
    unsafe fn pair_sums(self, other: Self) -> Self {
        // SAFETY: as the caller's.
        unsafe {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
            let firsts = _mm512_permutex2var_ps(self, even, other);
            _mm512_add_ps(firsts, _mm512_permutex2var_ps(self, odd, other))
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl PairSums for __m256 {
    #[inline(always)]
    unsafe fn pair_sums(self, other: Self) -> Self {
        // SAFETY: as the caller's.
        unsafe {
            // The instruction works within each half, so the middle quarters change places.
            let quarters = _mm256_castps_pd(_mm256_hadd_ps(self, other));
            _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(quarters))
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl PairSums for float32x4_t {
    #[inline(always)]
    unsafe fn pair_sums(self, other: Self) -> Self {
        // SAFETY: as the caller's.
        unsafe { vpaddq_f32(self, other) }
    }
}

impl PairSums for f32 {
    #[inline(always)]
    unsafe fn pair_sums(self, other: Self) -> Self {
        self + other
    }
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    #[test]
    fn every_path_agrees_with_the_definition() {
        const TOKENS: usize = 3;
        for_every_path(|path, length, random| {
            let size = SIZE_STEP * [1, 2, 5][length % 3];
            let group = 1 + random.below(5);
            let count = length.min(1 + random.below(TOKENS));
            let start = length - count;
            let window = 1 + random.below(2 * length);
            let pages = length.div_ceil(PAGE_TOKENS);
            let table = Vec::from_iter((0..pages).rev());
            let own = [2, TOKENS, 1, group, size].map(|it| it as i64);
            let cached = [pages, 2, 1, PAGE_TOKENS, size].map(|it| it as i64);
            let queries = Vec::from_iter((0..own.iter().product()).map(|_| random.normal() as f32));
            // The second row and the second layer are in use. All else in the cache is not a number.
            let place = |position: usize| {
                let first = (2 * table[position / PAGE_TOKENS] + 1) * PAGE_TOKENS;
                let at = (first + position % PAGE_TOKENS) * size;
                at..at + size
            };
            let [keys, values] = [(); 2].map(|()| {
                let mut cache = vec![f32::NAN; cached.iter().product::<i64>() as usize];
                (0..length).for_each(|at| cache[place(at)].fill_with(|| random.normal() as f32));
                cache
            });
            let [starts, counts, tables, layer, reach] =
                [&[0, start][..], &[0, count], &table.repeat(2), &[1], &[window]]
                    .map(|words| Vec::from_iter(words.iter().map(|&it| f32::from_bits(it as u32))));
            let table_dims = [2, pages as i64];
            let operands = [
                (&own[..], &queries),
                (&cached, &keys),
                (&cached, &values),
                (&[2, 1], &starts),
                (&[2, 1], &counts),
                (&table_dims, &tables),
                (&[], &layer),
                (&[], &reach),
            ]
            .map(|(dims, values)| Operand { dims, values });
            let mut result = vec![f32::NAN; queries.len()];
            run(path, &operands, &mut result, Threads::ONE);

            for (at, (query, found)) in queries.chunks(size).zip(result.chunks(size)).enumerate() {
                let token = (at / group).checked_sub(TOKENS).filter(|&token| token < count);
                let end = token.map_or(0, |token| start + token + 1);
                let seen = (end.saturating_sub(window)..end).map(place);
                let score =
                    |key: &[f32]| key.iter().zip(query).map(|(a, b)| f64::from(a * b)).sum::<f64>();
                let scores = seen.clone().map(|at| score(&keys[at]));
                let odds = Vec::from_iter(scores.map(|it| (it / (size as f64).sqrt()).exp()));
                let total: f64 = odds.iter().sum();
                for (lane, &found) in found.iter().enumerate() {
                    let lanes = seen.clone().map(|at| f64::from(values[at][lane]));
                    let expected: f64 = lanes.zip(&odds).map(|(it, odds)| it * odds / total).sum();
                    assert!((expected - f64::from(found)).abs() < 1e-5, "{path:?}, {length}");
                }
            }
        });
    }
}
