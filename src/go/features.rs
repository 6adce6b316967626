//! A network's view of a game.

use super::{Color, Game, Symmetry};
use crate::host_kernels::{Path, bits_to_planes};

pub(super) const HISTORY: usize = 8;

/// The input planes of AlphaGo Zero.
pub const PLANES: usize = 2 * HISTORY + 1;

/// The input planes, with a bit for each.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    pub(crate) size: usize,
    pub(crate) mover: Color,
    /// For each point, the planes of stones, with the first one in the lowest bit.
    pub(crate) stones: [u16; 19 * 19],
}

impl Game {
    /// Writes `[PLANES, size, size]` values of 0 or 1, as seen through `symmetry`: the stones of
    /// the side to move and then the opponent's, for this position and the seven before it; and
    /// last a plane of 1 if Black is to move. A pass takes a place in that history.
    ///
    /// # Panics
    /// If `planes` has another length.
    pub fn write_planes(&self, symmetry: Symmetry, planes: &mut [f32]) {
        self.view().write_planes(symmetry, planes);
    }

    pub(crate) fn view(&self) -> View {
        let (size, mover) = (self.position().size(), self.to_move());
        let mut view = View { size, mover, stones: [0; _] };
        for (side, color) in [mover, mover.opponent()].into_iter().enumerate() {
            // Few points change between plies. Each change flips its plane and all older ones.
            let history = self.plies.iter().rev().map(|ply| ply.position.stones(color));
            let mut later = Default::default();
            for (age, stones) in history.chain([Default::default()]).take(HISTORY).enumerate() {
                let planes = 0x5555 << (2 * age + side);
                (stones ^ later).for_each(size, |point| view.stones[point] ^= planes);
                later = stones;
            }
        }
        view
    }
}

impl View {
    /// From the planes of stones, which hold only 0 and 1.
    #[cfg(feature = "pjrt")]
    pub(crate) fn of_planes(size: usize, mover: Color, planes: &[f32]) -> Self {
        let (mut view, points) = (Self { size, mover, stones: [0; _] }, size * size);
        for (at, &value) in planes.iter().enumerate() {
            view.stones[at % points] |= (value as u16) << (at / points);
        }
        view
    }

    /// A word for each point: the stones' planes, then Black to move, then White to move.
    pub(crate) fn write_words(&self, symmetry: Symmetry, words: &mut [u32]) {
        let turn = 1 << (2 * HISTORY + self.mover as usize);
        symmetry
            .for_each(self.size, |point, seen| words[seen] = u32::from(self.stones[point]) | turn);
    }

    pub(crate) fn write_planes(&self, symmetry: Symmetry, planes: &mut [f32]) {
        let (size, mut words) = (self.size, [0; 19 * 19]);
        assert_eq!(planes.len(), PLANES * size * size, "the planes of a {size}x{size} board");
        self.write_words(symmetry, &mut words);
        bits_to_planes(Path::fastest(), &words[..size * size], planes);
    }
}
