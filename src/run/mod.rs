//! The whole life of a run, whatever its recipe: folder, settings, resume, supervised workers here
//! and on other hosts, reading the ring, the learner's loop, publishing, metrics and checkpoints.
//! Beside that, the compilers and the doctor, which check a plan and a machine before the run.
//!
//! A run is started by [`agent::train`](crate::agent::train) or [`zero::train`](crate::zero::train).

mod best;
mod checkpoint;
mod child;
mod clock;
mod compiler;
mod doctor;
mod events;
mod export;
mod folder;
mod handover;
mod host;
mod job;
mod journal;
mod json_lines;
mod learner;
mod life;
mod link;
mod memory;
mod metrics;
mod pinned;
mod pod;
mod process;
mod publisher;
mod recipe;
mod record;
mod report;
#[cfg(feature = "toml")]
mod request;
mod secrets;
mod settings;
mod shared;
pub mod sizing;
mod start;
mod stopped;
mod supervisor;
mod terminal;
mod thread;
mod timeline;
mod training;
mod worker;

pub(crate) use crate::model::manifest::SeriesScore;
pub use best::Best;
pub use checkpoint::CheckpointSettings;
pub(crate) use checkpoint::{Checkpoint, Checkpoints, RecipeFiles};
pub(crate) use clock::PausableClock;
pub use compiler::Compiler;
pub use doctor::{Doctor, Finding};
pub use export::{ExportOptions, Exported, export};
pub(crate) use folder::{GAMES, RunFolder, SAMPLES, SampleLine, WARM_START};
#[doc(hidden)]
pub use handover::{Handover, SharedFiles};
pub use host::{Events, Host};
pub use job::WorkerRole;
pub(crate) use job::{RecipeJob, Work};
pub(crate) use journal::Journal;
pub(crate) use learner::{Learner, Step};
pub(crate) use life::{follow, train};
#[doc(hidden)]
pub use link::hide_passwords;
pub use link::{Contribution, JoinHost, JoinSettings, RemoteSettings, ServerUrl, join};
pub(crate) use link::{decode, encode, unique};
pub(crate) use memory::{Need, check_memory};
pub(crate) use metrics::{CommonMetrics, Outcome, extended, step_metrics, summary};
pub use metrics::{Flow, Stop};
pub(crate) use pinned::Pinned;
pub(crate) use pod::Pod;
pub use pod::PodSettings;
pub(crate) use process::command_of;
pub(crate) use recipe::{EndedStep, Loaded, NextStep, Recipe, Setup};
pub(crate) use record::RunRecord;
pub use record::Written;
pub use report::report;
#[cfg(feature = "toml")]
pub(crate) use request::{SettingOrigin, SettingsRequest};
#[cfg(feature = "serve")]
pub(crate) use secrets::KEY_PREFIX;
#[doc(hidden)]
pub use secrets::hide_command_line;
pub(crate) use secrets::hide_keys;
pub(crate) use settings::{
    LocalWorkers, RecipeSettings, RunSettings, Schedule, recorded, share_of,
};
pub(crate) use shared::slots;
pub(crate) use start::Run;
pub(crate) use supervisor::{News, Supervisor, Team, back_off};
#[doc(hidden)]
pub use terminal::printable;
pub(crate) use terminal::{Echo, one_line};
pub(crate) use thread::{JoinedThread, Service};
pub(crate) use training::{IDLE_POLL, Training};
pub(crate) use worker::Worker;
