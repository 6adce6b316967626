//! One episode.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::episode_record::{EpisodeRecord, Span};
use crate::error::{Error, ErrorKind, Result};
use crate::pjrt::as_bytes;
use crate::run::one_line;
use crate::run::sizing::EpisodeTiming;

/// Why an environment lost an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fault {
    /// It said so, or its reply could not be used.
    Error,
    Timeout,
    Crashed,
    /// It printed something that is no reply.
    Garbled,
    /// An agent ended well, and its last line is no reward.
    NoReward,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) reason: Fault,
    pub(super) cause: String,
}

/// What an environment says of an episode beside its reward.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct EpisodeNotes {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) rewards: BTreeMap<String, f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) failure: Option<Failure>,
    #[serde(skip_serializing_if = "CallCounts::is_empty")]
    pub(super) calls: CallCounts,
    /// Only a group's first episode is timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) timing: Option<EpisodeTiming>,
    /// When a timed one reached the learner.
    #[serde(skip)]
    pub(super) arrived: Option<Instant>,
}

/// An agent's calls of the endpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CallCounts {
    /// By what became of them.
    pub(super) outcomes: BTreeMap<String, u64>,
    /// By each parameter that they asked for, and that was not applied.
    pub(super) overridden: BTreeMap<String, u64>,
}

impl CallCounts {
    pub(super) fn is_empty(&self) -> bool {
        self.outcomes.is_empty() && self.overridden.is_empty()
    }
}

impl Fault {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Timeout => "timeout",
            Self::Crashed => "crashed",
            Self::Garbled => "garbled",
            Self::NoReward => "no_reward",
        }
    }
}

impl Failure {
    /// The cause ends up on a terminal, so it is kept short and free of control characters.
    pub(super) fn new(reason: Fault, cause: &str) -> Self {
        Self { reason, cause: one_line(cause) }
    }
}

impl EpisodeNotes {
    pub(super) const MAX_REWARDS: usize = 32;
    pub(super) const MAX_NAME_BYTES: usize = 64;
    /// At worst JSON spends 6 bytes on one. The rest is for a failure, the calls and the timing.
    const MAX_BYTES: usize = Self::MAX_REWARDS * (6 * Self::MAX_NAME_BYTES + 32) + 4096;
}

/// The tokens are kept as they were sampled. An agent that edits its history begins another
/// sequence, which follows the others in the same arrays.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Trajectory {
    /// How often the run had been resumed, since a resumed run uses version numbers again.
    pub(super) restart: u32,
    pub(super) group: u64,
    pub(super) member: u32,
    /// It ran into a limit of length.
    pub(super) is_cut_short: bool,
    /// `None` when it could not be scored, which is not a reward of zero.
    pub(super) reward: Option<f32>,
    pub(super) tokens: Vec<u32>,
    pub(super) spans: Vec<Span>,
    /// The sampler's, for each token; zero outside the spans.
    pub(super) log_probabilities: Vec<f32>,
    /// Where each sequence but the first begins.
    pub(super) sequence_starts: Vec<u32>,
    pub(super) notes: EpisodeNotes,
}

impl Trajectory {
    /// What is observed next has nothing before it.
    #[cfg(any(feature = "serve", test))]
    pub(super) fn begin_sequence(&mut self) {
        self.sequence_starts.extend(Some(self.tokens.len() as u32).filter(|&start| start > 0));
    }

    /// The places of each sequence's tokens.
    pub(super) fn sequences(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        let inner = self.sequence_starts.iter().map(|&start| start as usize);
        let ends = inner.clone().chain([self.tokens.len()]);
        [0].into_iter().chain(inner).zip(ends).map(|(start, end)| start..end)
    }

    pub(super) fn longest_sequence(&self) -> usize {
        self.sequences().map(|places| places.len()).max().unwrap_or(0)
    }

    /// Appends a prompt or a tool's reply.
    pub(super) fn observe(&mut self, tokens: &[u32]) {
        self.tokens.extend(tokens);
        self.log_probabilities.resize(self.tokens.len(), 0.0);
    }

    /// Appends a token that `version` of the policy drew.
    pub(super) fn push(&mut self, token: u32, log_probability: f32, version: u64) {
        let start = self.tokens.len() as u32;
        match self.spans.last_mut() {
            Some(span) if span.start + span.length == start && span.version == version => {
                span.length += 1
            }
            _ => self.spans.push(Span { start, length: 1, version }),
        }
        self.tokens.push(token);
        self.log_probabilities.push(log_probability);
    }

    /// The loss mask at `index`.
    pub(super) fn is_sampled(&self, index: usize) -> bool {
        let after = self.spans.partition_point(|span| span.start as usize <= index);
        self.spans[..after].last().is_some_and(|span| index < (span.start + span.length) as usize)
    }

    /// The runs of tokens that the model was given and that it drew, in turns.
    pub(super) fn parts(&self) -> Vec<&[u32]> {
        let places = Vec::from_iter(0..self.tokens.len());
        let runs = places.chunk_by(|&a, &b| self.is_sampled(a) == self.is_sampled(b));
        runs.map(|run| &self.tokens[run[0]..run[0] + run.len()]).collect()
    }

    /// The tokens of its sequence before the model's last turn, and those of that turn.
    pub(super) fn last_turn(&self) -> (&[u32], &[u32]) {
        let end = self.sampled_end();
        let start = (0..end).rfind(|&at| !self.is_sampled(at)).map_or(0, |given| given + 1);
        let first = self.sequences().find(|it| it.contains(&start)).map_or(0, |it| it.start);
        (&self.tokens[first..start], &self.tokens[start..end])
    }

    pub(super) fn sampled_tokens(&self) -> usize {
        self.spans.iter().map(|span| span.length as usize).sum()
    }

    /// The place after the last sampled token.
    pub(super) fn sampled_end(&self) -> usize {
        self.spans.last().map_or(0, |span| (span.start + span.length) as usize)
    }

    pub(super) fn oldest_version(&self) -> Option<u64> {
        self.spans.iter().map(|span| span.version).min()
    }

    /// Its way until now, if it was timed.
    pub(super) fn timing(&self) -> Option<EpisodeTiming> {
        Some(EpisodeTiming {
            waiting: self.notes.arrived?.elapsed().as_secs_f32(),
            ..self.notes.timing?
        })
    }

    /// The most bytes in the record of an episode of `tokens`. A token that is not sampled has no span,
    /// which leaves room for the start of a sequence.
    pub(super) fn max_record_bytes(tokens: usize) -> usize {
        EpisodeRecord::bytes_for(tokens, tokens) + EpisodeNotes::MAX_BYTES
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let Self { restart, group, member, reward, .. } = *self;
        let has_notes = self.notes != EpisodeNotes::default();
        let notes = has_notes.then(|| serde_json::to_vec(&self.notes).expect("text and numbers"));
        let record = EpisodeRecord {
            notes: &notes.unwrap_or_default(),
            restart,
            group,
            member,
            is_cut_short: self.is_cut_short,
            reward,
            spans: &Vec::from_iter(self.spans.iter().map(|span| span.to_bytes())),
            tokens: as_bytes(&self.tokens).as_chunks().0,
            log_probabilities: as_bytes(&self.log_probabilities).as_chunks().0,
            sequence_starts: as_bytes(&self.sequence_starts).as_chunks().0,
        };
        let mut bytes = vec![0; record.bytes()];
        record.write(&mut bytes);
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let record = EpisodeRecord::parse(bytes)?;
        let EpisodeRecord { restart, group, member, reward, .. } = record;
        let EpisodeRecord { log_probabilities, sequence_starts, .. } = record;
        let notes = (!record.notes.is_empty()).then(|| serde_json::from_slice(record.notes));
        let unreadable = |_| Error::new(ErrorKind::Corrupt, "an episode's notes are not readable");
        Ok(Self {
            notes: notes.transpose().map_err(unreadable)?.unwrap_or_default(),
            restart,
            group,
            member,
            is_cut_short: record.is_cut_short,
            reward,
            tokens: record.tokens.iter().copied().map(u32::from_le_bytes).collect(),
            spans: record.spans.iter().copied().map(Span::from_bytes).collect(),
            log_probabilities: log_probabilities.iter().copied().map(f32::from_le_bytes).collect(),
            sequence_starts: sequence_starts.iter().copied().map(u32::from_le_bytes).collect(),
        })
    }
}

#[cfg(test)]
mod tests;
