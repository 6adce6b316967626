//! The agent recipe: actors play episodes with a language model, and a learner trains it on them.
//!
//! [`train`] is the learner. It starts the actors as processes that call [`act`], or that bring an
//! [`environment`] of their own to an [`Actor`].

mod actor;
mod admission;
#[cfg(feature = "serve")]
mod agents;
mod assembly;
mod base_model;
#[cfg(feature = "unstable-bench")]
mod bench;
mod calls;
mod collapse;
mod dataset;
#[cfg(feature = "serve")]
mod endpoint;
pub mod environment;
#[cfg(feature = "text")]
mod eval;
mod event;
mod group_log;
mod held_out;
mod inputs;
mod job;
mod learner_model;
mod ledger;
mod lengths;
mod memory;
mod metrics;
mod objective;
mod order;
mod planning;
mod play;
mod player;
mod progress;
mod record;
mod retries;
mod rollouts;
mod samples;
mod settings;
mod setup;
mod signal;
mod stopwatch;
mod tasks;
#[cfg(test)]
mod testing;
#[cfg_attr(not(feature = "text"), path = "no_text.rs")]
mod text;
mod trainer;
mod trajectory;
mod warm_start;

pub use crate::run::{Best, Stop};
pub use actor::{Actor, Request, act};
#[cfg(feature = "unstable-bench")]
#[doc(hidden)]
pub use bench::StepBench;
pub use collapse::{Collapse, Level};
#[cfg(feature = "serve")]
pub use endpoint::{ServeOptions, Server};
#[cfg(feature = "text")]
pub use eval::{Attempt, PromptScore, Score, evaluate};
pub use event::{Event, Host};
pub use job::role;
pub use metrics::{HeldOutMetrics, StepMetrics, Summary, WarmStartMetrics};
pub use planning::Outline;
#[doc(hidden)]
pub use samples::ending;
pub use settings::*;
pub use setup::{follow, train};
#[cfg(feature = "text")]
pub use text::{Conversation, Utterance, Verdict, prompts};
