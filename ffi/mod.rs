//! The C API, a file for each object. `scripts/header.sh` makes `include/keepfed.h` of it, so the
//! doc comments here are for C programmers. `conventions.txt` is the safety contract of all.
//! It uses only what a Rust user can: `tests/layers.rs` compiles it outside the crate.
#![allow(non_camel_case_types, reason = "these are the names that C sees")]
#![allow(unsafe_op_in_unsafe_fn, reason = "every function has the same contract for its pointers")]
#![allow(clippy::field_reassign_with_default, reason = "a user has no other way to make settings")]

// The header has them in this order.
#[macro_use]
mod pointers;

mod boundary;

mod ring;
mod writer;

mod reader;
mod replay;
mod slots;
mod trajectory;

mod packer;
mod stream;

mod layout;
mod planner;

mod game;
mod go;
mod tree;

mod batch;

#[cfg(feature = "pjrt")]
mod client;

#[cfg(feature = "pjrt")]
mod buffer;
#[cfg(feature = "pjrt")]
mod executable;
#[cfg(feature = "pjrt")]
mod sampler;

#[cfg(feature = "pjrt")]
mod actor;
#[cfg(feature = "pjrt")]
mod engine;
#[cfg(feature = "pjrt")]
mod learner;
#[cfg(feature = "pjrt")]
mod self_play;
