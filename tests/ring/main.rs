//! The ring, weight slots, the log and the replay window.

mod allocator;
#[cfg(feature = "cli")]
mod command;
mod corruption;
mod files;
mod formats;
mod log;
#[cfg(loom)]
mod loom_models;
mod model;
#[cfg(feature = "cli")]
mod output;
mod overlay;
mod process;
mod processes;
mod replay;
mod slots;
mod steady_state;
mod stress;
mod support;
mod wrap;

#[allow(dead_code)]
#[path = "../../src/random.rs"]
mod random;
