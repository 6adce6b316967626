//! Kalah, with six pits a side. A player whose last seed falls into the store moves again.

use keepfed::games::Trainable;
use keepfed::mcts::Game;

pub const PITS: usize = 6;
/// A side's store comes after its pits.
const STORE: usize = PITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kalah {
    /// Each player's pits and store, in the order of sowing.
    pub sides: [[u8; PITS + 1]; 2],
    pub mover: usize,
}

impl Default for Kalah {
    fn default() -> Self {
        Self { sides: [[4, 4, 4, 4, 4, 4, 0]; 2], mover: 0 }
    }
}

impl Game for Kalah {
    fn actions(&self) -> usize {
        PITS
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        actions.extend((0..PITS).filter(|&pit| self.sides[self.mover][pit] > 0));
    }

    fn play(&mut self, pit: usize) {
        let mover = self.mover;
        let seeds = std::mem::take(&mut self.sides[mover][pit]);
        // The other player's store is left out.
        let own = (0..=STORE).map(|place| (mover, place));
        let round = own.chain((0..PITS).map(|place| (1 - mover, place)));
        let mut last = (mover, pit);
        for (side, place) in round.cycle().skip(pit + 1).take(seeds.into()) {
            self.sides[side][place] += 1;
            last = (side, place);
        }
        let (side, place) = last;
        if place == STORE {
            return;
        }
        let opposite = PITS - 1 - place;
        if side == mover && self.sides[mover][place] == 1 && self.sides[1 - mover][opposite] > 0 {
            self.sides[mover][place] = 0;
            self.sides[mover][STORE] += 1 + std::mem::take(&mut self.sides[1 - mover][opposite]);
        }
        self.mover = 1 - mover;
    }

    fn player(&self) -> Option<usize> {
        Some(self.mover)
    }

    fn outcome(&self) -> Option<f32> {
        let is_over = self.sides.iter().any(|side| side[..PITS] == [0; PITS]);
        let seeds = |player: usize| self.sides[player].iter().sum::<u8>();
        is_over.then(|| seeds(self.mover).cmp(&seeds(1 - self.mover)) as i8 as f32)
    }
}

impl Trainable for Kalah {
    fn name(&self) -> String {
        "kalah".into()
    }

    /// The seeds, the pits that end in the store, and the lead. The mover's row is the first.
    fn shape(&self) -> [usize; 3] {
        [3, 2, PITS]
    }

    fn write_planes(&self, planes: &mut [f32]) {
        let rows = [self.sides[self.mover], self.sides[1 - self.mover]];
        let lead = f32::from(rows[0][STORE]) - f32::from(rows[1][STORE]);
        for (row, side) in rows.iter().enumerate() {
            for (pit, &seeds) in side[..PITS].iter().enumerate() {
                // Pits that face each other share a column.
                let point = row * PITS + if row == 0 { pit } else { PITS - 1 - pit };
                planes[point] = f32::from(seeds) / 4.0;
                planes[2 * PITS + point] = f32::from(pit + usize::from(seeds) == STORE);
                planes[4 * PITS + point] = lead / 4.0;
            }
        }
    }
}
