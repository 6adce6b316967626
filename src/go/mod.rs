//! The game of Go on boards of 2 to 19: positional superko, no suicide, and three ways to count.
//!
//! ```
//! use keepfed::go::Game;
//!
//! let mut game = Game::new(9, 7.5)?;
//! for vertex in ["E5", "pass", "pass"] {
//!     game.play(game.position().parse_move(vertex)?)?;
//! }
//! assert_eq!((game.is_over(), game.score()), (true, 73.5));
//! # Ok::<(), keepfed::Error>(())
//! ```

mod count;
mod features;
mod game;
pub(crate) mod handicap;
#[cfg(feature = "pjrt")]
mod katago;
#[cfg(feature = "pjrt")]
mod ladder;
#[cfg(feature = "pjrt")]
mod life;
mod points;
mod position;
mod rules;
pub mod sgf;
mod symmetry;

pub use count::Count;
pub use features::PLANES;
#[cfg(feature = "pjrt")]
pub(crate) use features::View;
pub use game::Game;
pub use position::{Color, Position};
pub use rules::Rules;
pub use symmetry::Symmetry;
