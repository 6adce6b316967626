//! Keeps an accelerator fed during reinforcement learning.
//!
//! | Module | Job | Feature |
//! |---|---|---|
//! | [`ring`] | records between processes through shared memory; a log, replay and weight slots | |
//! | [`pack`] | episodes of mixed length into rows of fixed shapes | |
//! | [`shard`] | meshes, partition specs and the planner | |
//! | [`mcts`], [`go`] | tree search with batched evaluation; the rules of Go, and SGF | |
//! | [`games`] | what self-play needs of a game of your own; Connect Four | |
//! | `pjrt`, `hlo`, `spmd` | devices; programs with gradients; one program on a mesh | `pjrt` |
//! | `model` | the transformer with its sampler, networks for board games, optimisers | `pjrt` |
//! | `run`, `agent`, `zero` | the learner and its workers; the agent recipe; AlphaZero | `pjrt` |
//! | [`episode_record`] | an episode as the bytes that an actor sends | |
//! | [`files`] | users' files | |
//!
//! The feature `capi` adds the C API, which is built on these modules' public items.

#[cfg(feature = "pjrt")]
mod array;
#[cfg(feature = "pjrt")]
#[path = "../kernels/device/mod.rs"]
mod device_kernels;
mod error;
#[cfg(feature = "capi")]
#[path = "../ffi/mod.rs"]
#[allow(unsafe_code)]
mod ffi;
#[path = "../kernels/host/mod.rs"]
#[allow(unsafe_code)]
mod host_kernels;
#[allow(unsafe_code)]
mod os;
mod random;
mod settings;

#[cfg(feature = "pjrt")]
pub mod agent;
pub mod episode_record;
pub mod files;
pub mod games;
pub mod go;
pub mod mcts;
pub mod pack;
#[allow(unsafe_code)]
pub mod ring;
#[cfg(feature = "pjrt")]
pub mod run;
pub mod shard;

#[cfg(feature = "pjrt")]
pub mod hlo;
#[cfg(feature = "pjrt")]
pub mod model;
#[cfg(feature = "pjrt")]
#[allow(unsafe_code)]
pub mod pjrt;
#[cfg(feature = "pjrt")]
pub mod spmd;
#[cfg(feature = "pjrt")]
pub mod zero;

#[cfg(feature = "pjrt")]
pub use array::{DType, Shape};
pub use error::{Error, ErrorKind, Result};
