//! The AlphaZero recipe: workers play a game against themselves, and a learner trains on their games.
//!
//! | | Go and Connect Four | A [`Trainable`](crate::games::Trainable) game of your own |
//! |---|---|---|
//! | The learner | [`train`] | [`train_game`] |
//! | The processes that it starts | [`work`] | [`work_on`] |
//! | Play | [`Engine`] for Go | [`Player`] |
//!
//! ```
//! use keepfed::go::Game;
//! use keepfed::model::Network;
//! use keepfed::zero::{Decision, Engine, EngineSettings};
//!
//! let mut settings = EngineSettings::default();
//! settings.simulations = 50;
//! settings.devices = 1;
//! settings.batch = 1;
//! let mut engine = Engine::new(&Network::shipped(), &settings)?;
//! let mut game = Game::new(9, 7.5)?;
//! if let Decision::Play(action) = engine.decide(&game)? {
//!     game.play(action)?;
//! }
//! assert_eq!(game.score(), 73.5);
//! # Ok::<(), keepfed::Error>(())
//! ```

mod archive;
mod elo;
mod game;
mod go;
mod job;
mod ladder;
mod leaf;
mod memory;
mod messages;
mod metrics;
mod objective;
mod observed;
mod player;
mod presets;
mod progress;
mod rating_match;
mod record;
mod saved_network;
mod search_batcher;
mod searcher;
mod self_play;
mod settings;
mod setup;
mod trainer;
mod window;
mod worker;

pub use crate::run::Stop;
pub use elo::Elo;
#[doc(hidden)]
pub use go::GamesFile;
pub use go::{Decision, Engine, GoNetwork, Match, Opponent, Score, examples};
pub use job::role;
pub use metrics::{Event, Games, Host, Rating, StepMetrics, Summary};
pub use player::{Choice, Player};
pub use saved_network::read_network;
pub use searcher::{EngineSettings, Evaluation};
pub use settings::*;
#[doc(hidden)]
pub use setup::planned_programs;
pub use setup::{follow, follow_game, train, train_game};
pub use worker::{work, work_on};
