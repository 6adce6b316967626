//! The AlphaGo Zero recipe: workers play Go against themselves, and a learner trains on their games.
//!
//! [`train`] is the learner. It starts the workers as processes that call [`work`]. An [`Engine`]
//! plays with the network that comes of it.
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
mod engine;
mod example;
pub mod examples;
mod gtp;
mod job;
mod ladder;
mod matches;
mod memory;
mod messages;
mod metrics;
mod objective;
mod presets;
mod progress;
mod rating_match;
mod record;
mod saved_network;
mod scored;
mod search_batcher;
mod self_play;
mod settings;
mod setup;
mod trainer;
mod window;
mod worker;

pub use crate::run::Stop;
pub use elo::Elo;
pub use engine::{Decision, Engine, EngineSettings, Evaluation};
pub use job::role;
#[doc(hidden)]
pub use matches::GamesFile;
pub use matches::{Match, Opponent, Score};
pub use metrics::{Event, Games, Host, Rating, StepMetrics, Summary};
pub use saved_network::read_network;
pub use settings::*;
#[doc(hidden)]
pub use setup::planned_programs;
pub use setup::{follow, train};
pub use worker::work;
