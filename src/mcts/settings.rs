//! How a search behaves.

use crate::error::{Result, ensure};

/// The value of an edge that has no visits, for the player who would take it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum FirstPlay {
    /// This value. AlphaGo Zero has 0.
    Value(f32),
    /// The mean value of its parent, minus this.
    Reduction(f32),
    /// The same, times the root of the priors of the moves that have been tried, as in KataGo.
    GrowingReduction(f32),
}

/// What makes the root try moves that the policy would not.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Exploration {
    /// Nothing, as for a match.
    None,
    /// Dirichlet noise in the priors.
    Noise {
        /// Its concentration for each move. AlphaGo Zero has 0.03.
        alpha: f32,
        /// Its share of each prior. AlphaGo Zero has 0.25.
        share: f32,
    },
    /// Gumbel sampling with sequential halving (Danihelka et al., 2022). It improves on the policy
    /// even with few simulations, and takes the place of a temperature.
    Gumbel {
        /// The moves that are sampled at first.
        moves: usize,
        /// The simulations that are shared out among them.
        simulations: u32,
    },
}

/// A search's settings. Start from the default.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The `c` in an edge's score, `(Q·N − v·n)/(N + n) + c·P·sqrt(N(s))/(1 + N + n)`.
    pub c_puct: f32,
    /// The `v`, for each of the `n` simulations in flight. `None` ignores them altogether, which
    /// makes a batch select the same leaf again and again.
    pub virtual_loss: Option<f32>,
    /// The `Q` of an edge with no visits.
    pub first_play: FirstPlay,
    /// The exploration at the root.
    pub exploration: Exploration,
    /// [`Tree::choose`](super::Tree::choose) draws in proportion to `visits^(1/temperature)`. At 0
    /// it takes the most visited move.
    pub temperature: f32,
    /// The moves that are drawn by temperature. Later ones are the most visited.
    pub temperature_moves: usize,
    /// The most memory that the tree takes, as it needs it. Half is kept free for reuse.
    pub memory_bytes: usize,
    /// With one thread, a seed always gives the same search.
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            c_puct: 1.25,
            virtual_loss: Some(1.0),
            first_play: FirstPlay::Value(0.0),
            exploration: Exploration::None,
            temperature: 1.0,
            temperature_moves: 0,
            memory_bytes: 900 << 20,
            seed: 0,
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        let (FirstPlay::Value(first_play)
        | FirstPlay::Reduction(first_play)
        | FirstPlay::GrowingReduction(first_play)) = self.first_play;
        for (name, value, least, most) in [
            ("c_puct", self.c_puct, 0.0, 1e3),
            ("virtual_loss", self.virtual_loss.unwrap_or(0.0), 0.0, 1e3),
            ("first_play", first_play, -1e3, 1e3),
            ("temperature", self.temperature, 0.0, 1e3),
        ] {
            let is_in_range = (least..=most).contains(&value);
            ensure!(is_in_range, "{name} is {value}: it must be {least} to {most}");
        }
        let bytes = self.memory_bytes;
        let is_in_range = (1 << 20..=1 << 35).contains(&bytes);
        ensure!(is_in_range, "memory_bytes is {bytes}: it must be 1 MiB to 32 GiB");
        self.exploration.check()
    }
}

impl Exploration {
    pub(super) fn check(self) -> Result<()> {
        let is_sound = match self {
            Self::None => true,
            Self::Noise { alpha, share } => {
                (1e-6..1e6).contains(&alpha) && (0.0..=1.0).contains(&share)
            }
            Self::Gumbel { moves, simulations } => moves > 0 && simulations > 0,
        };
        ensure!(
            is_sound,
            "{self:?} is out of range: alpha, moves and simulations are above 0, and a share is 0 to 1"
        );
        Ok(())
    }
}
