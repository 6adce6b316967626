//! Ladders, read as KataGo's networks were taught to see them: every ko goes to the defender.

use super::points::Points;
use super::{Color, Position};

/// A ladder that takes more moves than this to read counts as broken.
const MAX_MOVES: usize = 25_000;

/// The chains of a position that a ladder captures.
#[derive(Clone, Copy, Default)]
pub(super) struct Ladders {
    /// Those in atari that cannot escape, and those that a move puts there.
    pub(super) stones: Points,
    /// Such moves, by the colour of their victim.
    pub(super) ataris: [Points; 2],
}

/// A position, and the point on which the simple ko rule forbids the next move.
#[derive(Clone, Copy)]
pub(super) struct KoPosition {
    pub(super) position: Position,
    pub(super) ko: Points,
}

impl KoPosition {
    /// `position`, which the `stone` of `color` has made of `before`.
    pub(super) fn after(
        before: &Position,
        position: Position,
        color: Color,
        stone: Points,
    ) -> Self {
        let captured = before.stones(color.opponent()) - position.stones(color.opponent());
        let is_alone = (stone.neighbours() & position.stones(color)).is_empty();
        let is_ko = is_alone && captured.count() == 1 && position.liberties(stone) == captured;
        Self { position, ko: if is_ko { captured } else { Points::default() } }
    }

    fn play(&self, color: Color, stone: Points) -> Option<Self> {
        let mut next = self.position;
        (stone != self.ko && next.place(color, stone))
            .then(|| Self::after(&self.position, next, color, stone))
    }

    fn without_ko(self) -> Self {
        Self { ko: Points::default(), ..self }
    }

    pub(super) fn ladders(&self) -> Ladders {
        let mut ladders = Ladders::default();
        for defender in Color::BOTH {
            for chain in self.position.stones(defender).parts() {
                let is_caught = |board: Self| {
                    let mut chase = Chase { chain, defender, moves_left: MAX_MOVES };
                    !chase.escapes(board.without_ko(), 0) && chase.moves_left > 0
                };
                let liberties = self.position.liberties(chain);
                let works =
                    |&atari: &Points| self.play(defender.opponent(), atari).is_some_and(is_caught);
                let ataris = match liberties.count() {
                    1 if is_caught(*self) => Points::default(),
                    2 => match Points::union(liberties.each().filter(works)) {
                        ataris if ataris.is_empty() => continue,
                        ataris => ataris,
                    },
                    _ => continue,
                };
                ladders.stones = ladders.stones | chain;
                ladders.ataris[defender as usize] = ladders.ataris[defender as usize] | ataris;
            }
        }
        ladders
    }
}

struct Chase {
    /// As it was at the start.
    chain: Points,
    defender: Color,
    moves_left: usize,
}

impl Chase {
    /// With the defender to move.
    fn escapes(&mut self, board: KoPosition, depth: usize) -> bool {
        let chain = self.chain.spread(board.position.stones(self.defender));
        let liberties = board.position.liberties(chain);
        if liberties.count() >= 2 || !board.ko.is_empty() {
            return true;
        }
        let captures = self.captures(&board.position, chain) - liberties;
        captures.each().chain(liberties.each()).any(|stone| {
            let next = self.play(&board, self.defender, stone, depth);
            next.is_some_and(|next| !self.is_captured(next, depth + 1))
        })
    }

    /// With the attacker to move.
    fn is_captured(&mut self, board: KoPosition, depth: usize) -> bool {
        let position = &board.position;
        let chain = self.chain.spread(position.stones(self.defender));
        let liberties = position.liberties(chain);
        if liberties.count() != 2 {
            return liberties.count() < 2;
        }
        // Either of two kos captures a chain that can neither connect nor capture its way out.
        let is_lost_ko = |mouth: Points| {
            let taken = board.without_ko().play(self.defender.opponent(), mouth);
            let mut filled = *position;
            filled.place(self.defender, mouth);
            let connected = mouth.spread(filled.stones(self.defender));
            taken.is_some_and(|it| !it.ko.is_empty()) && filled.liberties(connected).count() <= 2
        };
        if liberties.each().all(is_lost_ko) && self.captures(position, chain).is_empty() {
            return true;
        }
        liberties.each().any(|stone| {
            let next = self.play(&board, self.defender.opponent(), stone, depth);
            next.is_some_and(|next| !self.escapes(next, depth + 1))
        })
    }

    /// The moves that capture a neighbour of `chain`.
    fn captures(&self, position: &Position, chain: Points) -> Points {
        let attackers = position.stones(self.defender.opponent());
        let neighbours = (chain.neighbours() & attackers).spread(attackers).parts();
        Points::union(neighbours.map(|it| position.liberties(it)).filter(|it| it.count() == 1))
    }

    fn play(
        &mut self,
        board: &KoPosition,
        color: Color,
        stone: Points,
        depth: usize,
    ) -> Option<KoPosition> {
        self.moves_left = self.moves_left.checked_sub(1)?;
        // Only captures that repeat make a chase longer than the board.
        (depth < board.position.pass() * 3 / 2).then(|| board.play(color, stone))?
    }
}
