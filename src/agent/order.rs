//! What the learner asks of an actor.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::environment::Problem;
use super::trajectory::Trajectory;
use crate::files::{JsonRecord, Message};
use crate::host_kernels::crc32c;
use crate::random::Random;

/// A prompt, ready to be played.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PreparedPrompt {
    pub(super) tokens: Vec<u32>,
    /// What those tokens say, in a task in text.
    pub(super) messages: Vec<Message>,
    /// The record's own for the chat template, such as `tools`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub(super) variables: Map<String, Value>,
    pub(super) answer: String,
    /// For the user's own program: the prompt's place among all, and its record as JSON.
    pub(super) number: usize,
    pub(super) data: String,
    /// Of that record with its keys sorted, so that their order is no reason to refuse a resume.
    #[serde(skip)]
    pub(super) record_crc32c: Option<u32>,
    /// Its file and line, which only the learner knows.
    #[serde(skip)]
    pub(super) place: String,
}

impl PreparedPrompt {
    /// With the `record` that the user's program gets.
    pub(super) fn with_record(self, record: JsonRecord) -> Self {
        let data = record.to_line();
        let mut record = Value::Object(record.fields);
        record.sort_all_objects();
        Self { data, record_crc32c: Some(crc32c(record.to_string().as_bytes())), ..self }
    }
}

/// Play `size` episodes of one prompt. It carries the prompt, so an actor needs no data file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct GroupOrder<P = PreparedPrompt> {
    pub(super) group: u64,
    pub(super) size: usize,
    pub(super) seed: u64,
    pub(super) is_held_out: bool,
    pub(super) prompt: P,
    /// When this process got or made it.
    #[serde(skip, default = "Instant::now")]
    pub(super) received: Instant,
}

/// An episode's place in its group.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) number: u32,
    pub(super) sampler_seed: u64,
    environment_seed: u64,
}

impl GroupOrder {
    pub(super) fn members(&self) -> Vec<Member> {
        let mut random = Random::new(self.seed);
        let sampler_seeds = Vec::from_iter((0..self.size).map(|_| random.next_u64()));
        let member = |(number, sampler_seed)| Member {
            number,
            sampler_seed,
            environment_seed: random.next_u64(),
        };
        (0..).zip(sampler_seeds).map(member).collect()
    }

    /// The record of `member` before it has played, in a run that has had `restart` restarts.
    pub(super) fn trajectory(&self, member: Member, restart: u32) -> Trajectory {
        Trajectory { restart, group: self.group, member: member.number, ..Trajectory::default() }
    }

    /// What the episode of `member` is about, but for its slot and its room.
    pub(super) fn problem(&self, member: Member) -> Problem<'_> {
        Problem {
            number: self.prompt.number,
            data: &self.prompt.data,
            messages: &self.prompt.messages,
            answer: &self.prompt.answer,
            seed: self.seed,
            episode_seed: member.environment_seed,
            member: member.number,
            is_held_out: self.is_held_out,
            ..Problem::default()
        }
    }
}
