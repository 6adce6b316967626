//! What every recipe's run is made of: the learner's loop and its queue of steps, supervised worker
//! processes here and on other hosts, checkpoints and metrics; and the compilers and the doctor, which check
//! a plan and a machine before the run.

mod best;
mod checkpoint;
mod compiler;
mod doctor;
mod events;
mod export;
mod folder;
mod handover;
mod host;
mod learner;
mod link;
mod memory;
mod pinned;
mod pod;
mod process;
mod publisher;
mod record;
mod report;
#[cfg(feature = "toml")]
mod request;
mod secrets;
mod settings;
mod shared;
pub mod sizing;
mod stopped;
mod supervisor;
mod terminal;
mod timeline;
mod training;
mod worker;

pub(crate) use crate::model::manifest::Score;
pub use best::Best;
pub use checkpoint::CheckpointSettings;
pub(crate) use checkpoint::{Checkpoint, Checkpoints, RecipeFiles};
pub use compiler::Compiler;
pub use doctor::{Doctor, Finding};
pub use export::{ExportOptions, Exported, export};
pub(crate) use folder::{GAMES, RunFolder, Sample, WARM_START};
#[doc(hidden)]
pub use handover::{Handover, SharedFiles};
pub use host::Host;
pub(crate) use learner::{Learner, Step};
pub use link::{
    Contribution, JoinHost, JoinSettings, RemoteSettings, Role, ServerUrl, hide_passwords, join,
};
pub(crate) use link::{Offer, unique};
pub(crate) use memory::{Need, check_memory};
pub(crate) use pinned::Pinned;
pub(crate) use pod::Pod;
pub use pod::PodSettings;
pub(crate) use process::command_of;
pub(crate) use record::Record;
pub use record::Written;
pub use report::report;
#[cfg(feature = "toml")]
pub(crate) use request::{Origin, Request};
pub use secrets::hide_command_line;
pub(crate) use settings::{check_ranges, choice, section};
pub(crate) use shared::slots;
pub(crate) use supervisor::back_off;
pub(crate) use supervisor::{Assignment, Supervisor, Team};
pub(crate) use terminal::Echo;
pub use terminal::printable;
pub use timeline::Flow;
pub(crate) use timeline::Timeline;
pub use training::Stop;
pub(crate) use training::{Busy, DOZE, Recipe, Training};
pub(crate) use worker::Worker;
