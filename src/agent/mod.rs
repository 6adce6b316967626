//! The agent recipe: actors play episodes with a language model, and a learner trains it on them.
//!
//! [`train`] is the learner. It starts the actors as processes that call [`act`].

mod actor;
mod admission;
mod ailing;
mod assembly;
mod backlog;
mod base_model;
#[cfg(feature = "unstable-bench")]
mod bench;
mod collapse;
mod dataset;
#[cfg(feature = "text")]
pub mod environment;
#[cfg(feature = "text")]
mod eval;
mod held_out;
mod job;
mod ledger;
mod lengths;
mod material;
mod memory;
mod metrics;
mod objective;
mod order;
mod parts;
mod planning;
mod player;
mod progress;
mod record;
mod retries;
mod rollouts;
mod samples;
mod settings;
mod setup;
mod silence;
mod tasks;
#[cfg(test)]
mod testing;
#[cfg_attr(not(feature = "text"), path = "no_text.rs")]
mod text;
mod trainer;
mod trajectory;
mod warm_start;

pub use crate::run::{Best, Stop};
pub use actor::act;
#[cfg(feature = "text")]
pub use actor::act_in;
pub(crate) use actor::{Actor, Request};
#[cfg(feature = "unstable-bench")]
#[doc(hidden)]
pub use bench::StepBench;
pub use collapse::{Collapse, Level};
#[cfg(feature = "text")]
pub use eval::{Attempt, PromptScore, Score, evaluate};
pub use job::role;
pub use metrics::{Event, HeldOutMetrics, StepMetrics, Summary, WarmStartMetrics};
pub use planning::Outline;
pub use samples::ending;
pub use settings::*;
pub use setup::{Host, follow, train};
pub(crate) use tasks::Reply;
#[cfg(feature = "text")]
pub use text::{Conversation, Utterance, Verdict, prompts};
