//! A game as KataGo's networks see it: 22 planes and 19 numbers, for the player to move.

use super::ladder::KoPosition;
use super::points::Points;
use super::{Color, Game, Rules, Symmetry};

/// The last moves that it sees.
const HISTORY: usize = 5;

// The planes, by their first. Those left out belong to the clean-up phases of territory scoring.
const ON_BOARD: usize = 0;
const STONES: usize = 1;
const LIBERTIES: usize = 3;
const KO: usize = 6;
const LAST_MOVES: usize = 9;
const LADDERS: usize = 14;
const LADDER_MOVES: usize = 17;
const AREA: usize = 18;

// The numbers. The first five say which of the last moves were passes.
const KOMI: usize = 5;
const SUPERKO: usize = 6;
const SUPERKO_IS_POSITIONAL: usize = 7;
const TERRITORY_SCORING: usize = 9;
const SEKI_TAX: usize = 10;
const PASS_ENDS_GAME: usize = 14;
const KOMI_PARITY: usize = 18;

impl Game {
    /// Writes a word for each point, with a bit for each plane, and the `globals`.
    pub(crate) fn write_katago_inputs(
        &self,
        symmetry: Symmetry,
        words: &mut [u32],
        globals: &mut [f32],
    ) {
        let position = self.position();
        let size = position.size();
        let sides = [self.to_move(), self.to_move().opponent()];
        let mut planes = [0; 19 * 19];
        let mut mark = |plane: usize, points: Points| {
            points.for_each(size, |point| planes[point] |= 1 << plane);
        };
        globals.fill(0.0);

        mark(ON_BOARD, Points::board(size));
        for (side, color) in sides.into_iter().enumerate() {
            mark(STONES + side, position.stones(color));
            for chain in position.stones(color).parts() {
                if let liberties @ 1..=3 = position.liberties(chain).count() {
                    mark(LIBERTIES + liberties - 1, chain);
                }
            }
        }
        mark(KO, self.repetitions());

        let seen = self.katago_history();
        for (age, action) in self.last_moves().take(seen).enumerate() {
            match action == position.pass() {
                true => globals[age] = 1.0,
                false => mark(LAST_MOVES + age, Points::one(action, size)),
            }
        }
        let mut ladders = self.ko_position(0).ladders();
        mark(LADDER_MOVES, ladders.ataris[sides[1] as usize]);
        for age in 0..3 {
            if (1..=seen).contains(&age) {
                ladders = self.ko_position(age).ladders();
            }
            mark(LADDERS + age, ladders.stones);
        }

        let most = position.pass() as f32 + 20.0;
        let komi = self.komi_for(sides[0]).clamp(-most, most);
        globals[KOMI] = komi / 20.0;
        globals[SUPERKO] = 1.0;
        globals[SUPERKO_IS_POSITIONAL] = 0.5;
        globals[PASS_ENDS_GAME] = f32::from(self.passes() > 0 && seen > 0);
        if self.rules() == Rules::Japanese {
            globals[TERRITORY_SCORING] = 1.0;
            globals[SEKI_TAX] = 1.0;
        } else {
            let safe = sides.map(|color| position.safe_area(color));
            for side in 0..2 {
                mark(AREA + side, safe[side] | (position.area_of(sides[side]) - safe[1 - side]));
            }
            globals[KOMI_PARITY] = parity_wave(komi, position.pass());
        }
        symmetry.for_each(size, |point, seen| words[seen] = planes[point]);
    }

    /// How many of the last moves it sees.
    fn katago_history(&self) -> usize {
        let most = match self.passes() {
            0 => HISTORY,
            // Seeing a pass, it would expect a count in which no stone is dead.
            _ if self.rules() == Rules::Chinese => 0,
            1 => HISTORY,
            _ => 1,
        };
        self.last_moves().take(most).count()
    }

    /// The newest first, for as long as the colours alternate.
    fn last_moves(&self) -> impl Iterator<Item = usize> {
        let movers = [self.to_move().opponent(), self.to_move()].into_iter().cycle();
        self.plies.iter().rev().zip(movers).map_while(|(ply, mover): (_, Color)| {
            ply.last_move.filter(|it| it.color == mover).map(|it| it.action.into())
        })
    }

    /// The position of `age` plies ago.
    fn ko_position(&self, age: usize) -> KoPosition {
        let plies = &self.plies[..self.plies.len() - age];
        let position = plies[plies.len() - 1].position;
        let is_stone = |action| usize::from(action) < position.pass();
        match (plies, plies[plies.len() - 1].last_move) {
            ([.., before, _], Some(last)) if is_stone(last.action) => {
                let stone = Points::one(last.action.into(), position.size());
                KoPosition::after(&before.position, position, last.color, stone)
            }
            _ => KoPosition { position, ko: Points::default() },
        }
    }
}

/// A triangle wave that rises through each komi at which a board of so many `points` can be drawn.
fn parity_wave(komi: f32, points: usize) -> f32 {
    match (komi - points as f32).rem_euclid(2.0) {
        phase @ ..0.5 => phase,
        phase @ ..1.5 => 1.0 - phase,
        phase => phase - 2.0,
    }
}
