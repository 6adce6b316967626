//! The game of Go on boards of 2 to 19: area scoring, positional superko, and no suicide.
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

mod features;
mod game;
pub(crate) mod handicap;
mod points;
mod position;
pub mod sgf;
mod symmetry;

pub use features::PLANES;
#[cfg(feature = "pjrt")]
pub(crate) use features::View;
pub use game::Game;
pub use position::{Color, Position};
pub use symmetry::Symmetry;
