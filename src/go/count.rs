//! Counting a game as people do: the dead stones come off first.

use super::points::Points;
use super::{Color, Game, Position, Rules};

/// A seki has no more shared liberties side by side than this, and no larger eye.
const SEKI_POINTS: usize = 3;

/// A game that has been counted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Count {
    /// Black's lead, after komi.
    pub score: f32,
    /// The stones that were taken off, in rising order.
    pub dead: Vec<usize>,
    /// The stones that live in seki, in rising order. Tromp and Taylor know none.
    pub seki: Vec<usize>,
}

impl Game {
    /// Counts by this game's rules, once the chains with a stone among `dead` are taken off.
    pub fn count(&self, dead: &[usize]) -> Count {
        let position = self.position();
        let size = position.size();
        let named = Points::of(dead.iter().copied().filter(|&it| it < position.pass()), size);
        let [black, white] = Color::BOTH.map(|color| {
            let stones = position.stones(color);
            (named & stones).spread(stones)
        });
        let mut living = *position;
        living.set(black | white, None);
        let seki =
            if self.rules().removes_dead_stones() { living.seki() } else { Default::default() };
        let mut area = living.area();
        if self.rules() == Rules::Japanese {
            let [black_eyes, white_eyes] = seki.map(|it| (it & living.empty()).count() as i32);
            area -= black_eyes - white_eyes;
        }
        Count {
            score: area as f32 - self.komi() - self.bonus(),
            dead: (black | white).numbers(size),
            seki: ((seki[0] | seki[1]) - living.empty()).numbers(size),
        }
    }
}

impl Position {
    /// The stones of `color`, and the empty points that reach no others.
    pub(super) fn area_of(&self, color: Color) -> Points {
        let reach = |color| self.stones(color).spread(self.empty());
        reach(color) - reach(color.opponent())
    }

    /// For each colour, the stones in seki with their eyes: groups without two eyes that share
    /// liberties with another such group. No stone is dead.
    fn seki(&self) -> [Points; 2] {
        let areas = Color::BOTH.map(|color| self.area_of(color));
        let neutral = self.empty() - areas[0] - areas[1];
        let open = Points::union(neutral.parts().filter(|region| region.count() > SEKI_POINTS));
        let weak = areas.map(|area| {
            let is_weak = |group: &Points| {
                let eyes = *group & self.empty();
                let is_enclosed = (group.neighbours() & open).is_empty();
                is_enclosed && eyes.count() <= SEKI_POINTS && eyes.parts().count() < 2
            };
            Points::union(area.parts().filter(is_weak))
        });
        let shared = neutral & weak[0].neighbours() & weak[1].neighbours();
        weak.map(|groups| (shared.neighbours() & groups).spread(groups))
    }
}
