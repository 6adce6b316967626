//! What the learner asks of an actor.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::files::Message;

/// A prompt, ready to be played.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Example {
    pub(crate) tokens: Vec<u32>,
    /// What those tokens say, in a task in text.
    pub(crate) messages: Vec<Message>,
    pub(crate) answer: String,
    /// For the user's own program: the prompt's place among all, and its record as JSON.
    pub(crate) number: usize,
    pub(crate) data: String,
}

/// Play `size` episodes of one prompt. It carries the prompt, so an actor needs no data file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Order<E = Example> {
    pub(crate) group: u64,
    pub(crate) size: usize,
    pub(crate) seed: u64,
    pub(crate) is_held_out: bool,
    pub(crate) example: E,
    /// When this process got or made it.
    #[serde(skip, default = "Instant::now")]
    pub(crate) received: Instant,
}
