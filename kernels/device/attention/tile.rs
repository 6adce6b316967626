//! Attention between one tile of queries and one of keys, forward and backward, as in
//! FlashAttention. It is written once, and printed as StableHLO or as Mosaic.

use std::ops::{Add, BitAnd, Div, Mul, Sub};

use super::Window;
use crate::DType;
use crate::device_kernels::mosaic::Value;
use crate::hlo::Tensor;

/// A matrix in a program. Columns, rows and scalars broadcast against it.
pub(super) trait Tile:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
{
    /// In float32, summed over one dimension of each.
    fn product(self, other: Self, summed: [usize; 2]) -> Self;
    fn dtype(self) -> DType;
    fn convert(self, dtype: DType) -> Self;
    fn constant(self, value: f64) -> Self;
    fn exp(self) -> Self;
    fn log(self) -> Self;
    fn row_max(self) -> Self;
    fn row_sum(self) -> Self;
    fn maximum(self, other: Self) -> Self;
    fn at_most(self, other: Self) -> Self;
    fn select(self, if_true: Self, if_false: Self) -> Self;
}

/// Both forms have these under the same names.
macro_rules! own_methods {
    () => {
        own_methods!(dtype() -> DType, convert(dtype: DType) -> Self, constant(value: f64) -> Self,
            exp() -> Self, log() -> Self, row_max() -> Self, row_sum() -> Self,
            maximum(other: Self) -> Self, at_most(other: Self) -> Self,
            select(if_true: Self, if_false: Self) -> Self);
    };
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty),+) => {$(
        fn $name(self, $($argument: $type),*) -> $result {
            Self::$name(self, $($argument),*)
        }
    )+};
}

/// With a first dimension of heads.
impl Tile for Tensor<'_> {
    fn product(self, other: Self, summed: [usize; 2]) -> Self {
        let (left, right) = (["hsa", "has"][summed[0]], ["hsb", "hbs"][summed[1]]);
        self.dot_as([self.dtype(), DType::F32], other, &format!("{left},{right}->hab"))
    }

    own_methods!();
}

impl Tile for Value<'_> {
    fn product(self, other: Self, summed: [usize; 2]) -> Self {
        self.matmul(other, summed)
    }

    own_methods!();
}

/// What [`Pair::attend`] starts from: for each query its highest score, its sum of odds relative to
/// that, and its sum of values by those odds.
pub(super) const EMPTY: [f64; 3] = [f64::NEG_INFINITY, 0.0, 0.0];

/// A tile of queries and a tile of keys.
#[derive(Clone, Copy)]
pub(super) struct Pair<T> {
    /// `[queries, size]`
    pub(super) queries: T,
    /// `[keys, size]`, like `values`.
    pub(super) keys: T,
    pub(super) values: T,
    /// A column: each query's place.
    pub(super) places: T,
    /// Rows: for each key, the places of the first and the last query that see it.
    pub(super) seen_by: [T; 2],
    /// Its floors are a column, and its positions a row.
    pub(super) window: Option<Window<T>>,
    pub(super) size: usize,
}

/// The gradient at one pair.
pub(super) struct Slopes<T> {
    pair: Pair<T>,
    cotangent: T,
    shares: T,
    of_products: T,
}

impl<T: Tile> Pair<T> {
    fn scale(self, scores: T) -> T {
        scores * scores.constant((self.size as f64).powf(-0.5))
    }

    fn scores(self) -> T {
        let [first, last] = self.seen_by;
        let mut visible = first.at_most(self.places) & self.places.at_most(last);
        if let Some(Window { floors, positions }) = self.window {
            visible = visible & floors.at_most(positions);
        }
        let scores = self.scale(self.queries.product(self.keys, [1, 1]));
        visible.select(scores, scores.constant(f64::NEG_INFINITY))
    }

    /// Adds these keys to the sums. The queries' own tile comes first, so `highest` is finite after it.
    pub(super) fn attend(self, [before, total, sum]: [T; 3]) -> [T; 3] {
        let scores = self.scores();
        let highest = before.maximum(scores.row_max());
        let (odds, decay) = ((scores - highest).exp(), (before - highest).exp());
        let added = odds.convert(self.values.dtype()).product(self.values, [1, 0]);
        [highest, total * decay + odds.row_sum(), sum * decay + added]
    }

    /// A query's `baseline` is the product of its result and that result's `cotangent`.
    pub(super) fn slopes(self, [cotangent, normalizers, baselines]: [T; 3]) -> Slopes<T> {
        let (shares, dtype) = ((self.scores() - normalizers).exp(), self.queries.dtype());
        let of_scores = shares * (cotangent.product(self.values, [1, 1]) - baselines);
        let of_products = self.scale(of_scores).convert(dtype);
        Slopes { pair: self, cotangent, shares: shares.convert(dtype), of_products }
    }
}

/// Each query's result as `dtype`, and the logarithm of its softmax's divisor.
pub(super) fn finish<T: Tile>([highest, total, sum]: [T; 3], dtype: DType) -> [T; 2] {
    [(sum / total).convert(dtype), highest + total.log()]
}

impl<T: Tile> Slopes<T> {
    pub(super) fn of_queries(&self) -> T {
        self.of_products.product(self.pair.keys, [1, 0])
    }

    pub(super) fn of_keys_and_values(&self) -> [T; 2] {
        [
            self.of_products.product(self.pair.queries, [0, 0]),
            self.shares.product(self.cotangent, [0, 0]),
        ]
    }
}
