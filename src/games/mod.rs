//! What self-play needs of a game beside its rules, and Connect Four as an example.
//!
//! `zero::train_game` trains any [`Trainable`] game. [`check`] needs no device:
//!
//! ```
//! use keepfed::games::{self, ConnectFour};
//!
//! games::check(&ConnectFour::default())?;
//! # Ok::<(), keepfed::Error>(())
//! ```

mod connect_four;
mod contract;

pub use connect_four::ConnectFour;
pub use contract::check;
#[cfg(feature = "pjrt")]
pub(crate) use contract::{broken, check_outcome, observe};

use crate::error::Result;
use crate::mcts;

/// That of a game that does not name its [`Trainable::max_moves`].
pub const DEFAULT_MAX_MOVES: usize = 1000;
/// The most [`Trainable::symmetries`] that a game may have.
pub const MAX_SYMMETRIES: usize = 1024;

/// A game of perfect information and no chance that a network can learn.
pub trait Trainable: mcts::Game + Send + Sync {
    /// What runs and networks know it by: at most 64 letters, digits, `_` and `-`, and not `go`.
    fn name(&self) -> String;

    /// The observation's `[planes, height, width]`. A game with no board has a height and width of 1.
    fn shape(&self) -> [usize; 3];

    /// Writes the observation into `planes`, which come as zeros. It must show all that the value
    /// for the player to move depends on, so it either takes that player's side or says who it is.
    fn write_planes(&self, planes: &mut [f32]);

    /// The rearrangements of the board that change nothing in the game. The identity is implied.
    fn symmetries(&self) -> Vec<Symmetry> {
        Vec::new()
    }

    /// Random play must end within so many moves. A longer game of self-play counts as a draw.
    fn max_moves(&self) -> usize {
        DEFAULT_MAX_MOVES
    }

    /// Rules that can fail, such as those of another language, report that here, and the run ends.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// A rotation or a reflection of a game's board.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symmetry {
    /// Where each point of a plane goes. A point is `width × row + column`.
    pub points: Vec<usize>,
    /// What each action becomes.
    pub actions: Vec<usize>,
}
