//! Sums and recurrences along packed rows `[rows, tokens]` that stop at each segment's end.
//! They take a logarithmic number of steps and no loop.

use crate::DType;
use crate::hlo::Tensor;

/// At each position, the sum of `values` over its segment. Each of `segments` is one run of its row.
pub(crate) fn segment_sums<'g>(values: Tensor<'g>, segments: Tensor<'g>) -> Tensor<'g> {
    let [rows, tokens] = values.sizes();
    let [row, place] = [0, 1].map(|dim| values.graph().iota(DType::U32, &[rows, tokens], dim));
    let next = ahead(segments, 1);
    let goes_on = next.equals(segments);
    // By row and segment. A row's first segment keeps the zero, and no number is past `tokens`.
    let starts = place.constant(0.0).broadcast(&[rows, tokens + 1]);
    let begun = goes_on.select(next.constant((tokens + 1) as f64), next);
    let starts = starts.put(Tensor::stack([row, begun]), place + 1.0);
    let start = starts.take(Tensor::stack([row, segments]));
    from_the_end(values, goes_on.convert(values.dtype())).take(Tensor::stack([row, start]))
}

/// At each position, the sum of `values` from there to the row's end.
pub(super) fn sums_to_the_end(values: Tensor<'_>) -> Tensor<'_> {
    distances(values).fold(values, |sums, distance| sums + ahead(sums, distance))
}

/// Generalised advantage estimates at the positions where `mask` is 1. The others, such as a tool's
/// reply, take no time. A sequence gets its reward at the one position where `is_last` is 1.
pub(crate) fn advantage_estimates<'g>(
    [values, rewards, mask, is_last]: [Tensor<'g>; 4],
    gamma: f64,
    lambda: f64,
) -> Tensor<'g> {
    let (skipped, goes_on) = (-mask + 1.0, -is_last + 1.0);
    let next_values = ahead(from_the_end(values * mask, skipped), 1) * goes_on;
    let errors = (rewards * is_last + next_values * gamma - values) * mask;
    from_the_end(errors, (mask * (gamma * lambda) + skipped) * goes_on) * mask
}

/// Solves `x[t] = terms[t] + factors[t] × x[t + 1]`, by doubling the distance that is covered.
fn from_the_end<'g>(mut terms: Tensor<'g>, mut factors: Tensor<'g>) -> Tensor<'g> {
    for distance in distances(terms) {
        terms = terms + factors * ahead(terms, distance);
        factors = factors * ahead(factors, distance);
    }
    terms
}

/// The powers of two below the length of a row.
fn distances(values: Tensor<'_>) -> impl Iterator<Item = usize> + use<> {
    let [_, tokens] = values.sizes();
    (0..).map(|power| 1 << power).take_while(move |&distance| distance < tokens)
}

/// The value `distance` places on, and zero past the row's end.
fn ahead(values: Tensor<'_>, distance: usize) -> Tensor<'_> {
    let [rows, tokens] = values.sizes();
    let zeros = values.constant(0.0).broadcast(&[rows, distance]);
    Tensor::concatenate(&[values, zeros], 1).slice(1, distance..distance + tokens)
}
