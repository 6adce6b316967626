//! Sets of points, a bit each.

use std::ops::{BitAnd, BitOr, BitXor, Sub};

pub(super) const MAX_SIZE: usize = 19;
/// Each row has a spare bit, so a shift never carries a point into the next row's edge.
const STRIDE: usize = MAX_SIZE + 1;
const WORDS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Points([u64; WORDS]);

/// The whole board of each size.
static BOARDS: [Points; MAX_SIZE + 1] = {
    let (mut boards, mut size) = ([Points([0; WORDS]); MAX_SIZE + 1], 1);
    while size <= MAX_SIZE {
        let mut point = 0;
        while point < size * size {
            let bit = point / size * STRIDE + point % size;
            boards[size].0[bit / 64] |= 1 << (bit % 64);
            point += 1;
        }
        size += 1;
    }
    boards
};

impl Points {
    pub(super) fn board(size: usize) -> Self {
        BOARDS[size]
    }

    pub(super) fn one(point: usize, size: usize) -> Self {
        let bit = point / size * STRIDE + point % size;
        Self(std::array::from_fn(|word| u64::from(word == bit / 64) << (bit % 64)))
    }

    pub(super) fn of(points: impl Iterator<Item = usize>, size: usize) -> Self {
        Self::union(points.map(|point| Self::one(point, size)))
    }

    pub(super) fn union(sets: impl Iterator<Item = Self>) -> Self {
        sets.fold(Self::default(), |all, set| all | set)
    }

    /// Each connected part.
    pub(super) fn parts(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let part = self.first()?.spread(self);
            self = self - part;
            Some(part)
        })
    }

    /// Each point alone.
    pub(super) fn each(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || self.first().inspect(|&point| self = self - point))
    }

    /// Each point's number, in rising order.
    pub(super) fn numbers(self, size: usize) -> Vec<usize> {
        let mut numbers = Vec::new();
        self.append_to(size, &mut numbers);
        numbers
    }

    pub(super) fn is_empty(self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    pub(super) fn count(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The lowest point alone, if there is one.
    pub(super) fn first(self) -> Option<Self> {
        let (at, mut first) = (self.0.iter().position(|&word| word != 0)?, Self::default());
        first.0[at] = self.0[at] & self.0[at].wrapping_neg();
        Some(first)
    }

    /// Calls `visit` with each point's number, in rising order.
    pub(super) fn for_each(self, size: usize, mut visit: impl FnMut(usize)) {
        for (at, mut word) in self.0.into_iter().enumerate() {
            while word != 0 {
                let bit = 64 * at + word.trailing_zeros() as usize;
                visit(bit / STRIDE * size + bit % STRIDE);
                word &= word - 1;
            }
        }
    }

    /// Appends each point's number, in rising order. It is quick for long runs of them.
    pub(super) fn append_to(self, size: usize, numbers: &mut Vec<usize>) {
        for (at, mut word) in self.0.into_iter().enumerate() {
            while word != 0 {
                let start = word.trailing_zeros();
                let bit = 64 * at + start as usize;
                // The spare bit ends a run with its row.
                let (first, length) =
                    (bit / STRIDE * size + bit % STRIDE, (word >> start).trailing_ones());
                numbers.extend(first..first + length as usize);
                word &= word.wrapping_add(1 << start);
            }
        }
    }

    /// The points beside any of these. Some lie off the board, so intersect the result.
    pub(super) fn neighbours(self) -> Self {
        Self(std::array::from_fn(|at| {
            let (word, below) = (self.0[at], if at > 0 { self.0[at - 1] } else { 0 });
            let above = if at + 1 < WORDS { self.0[at + 1] } else { 0 };
            let along = word << 1 | below >> 63 | word >> 1 | above << 63;
            // One chain, in this order: grouped by direction, it makes scoring a quarter slower.
            along
                | word << STRIDE
                | below >> (64 - STRIDE)
                | word >> STRIDE
                | above << (64 - STRIDE)
        }))
    }

    /// These points, and all of `within` that is connected to them.
    pub(super) fn spread(self, within: Self) -> Self {
        self.enclosed(within, Self::default()).expect("there is no way out")
    }

    /// As [`Points::spread`], but `None` as soon as it touches `exits`.
    pub(super) fn enclosed(mut self, within: Self, exits: Self) -> Option<Self> {
        loop {
            let around = self.neighbours();
            if !(around & exits).is_empty() {
                return None;
            }
            let added = (around & within) - self;
            if added.is_empty() {
                return Some(self);
            }
            self = self | added;
        }
    }

    pub(super) fn hash(self, seed: u64) -> u64 {
        self.0.iter().fold(seed, |hash, word| {
            let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        })
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, |$left:ident, $right:ident| $word:expr) => {
        impl $trait for Points {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(std::array::from_fn(|at| {
                    let ($left, $right) = (self.0[at], other.0[at]);
                    $word
                }))
            }
        }
    };
}

operator!(BitAnd, bitand, |left, right| left & right);
operator!(BitOr, bitor, |left, right| left | right);
operator!(BitXor, bitxor, |left, right| left ^ right);
operator!(Sub, sub, |left, right| left & !right);
