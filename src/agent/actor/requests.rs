//! The environment of a program that keeps its own loop, and asks the actor what it needs next.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::agent::environment::{Environment, Problem, Reply, Turn};
use crate::error::{Error, Result};

pub(super) enum Question {
    /// One prompt serves all `episodes` of a group. `slot` is that of the first.
    Prompt {
        slot: usize,
        episodes: Vec<u64>,
    },
    Turn {
        slot: usize,
        episode: u64,
    },
}

#[derive(Default)]
pub(super) struct Requests {
    pub(super) unasked: VecDeque<Question>,
    /// The episodes of the group whose prompt has been asked for.
    pub(super) unprompted: Vec<u64>,
    /// By slot: the episodes whose turn has been handed out, and has had no reply.
    pub(super) unanswered: BTreeMap<usize, u64>,
    replies: VecDeque<(u64, Reply)>,
}

impl Requests {
    pub(super) fn give_prompt(&mut self, tokens: &[u32]) {
        let prompt = |episode| (episode, Reply::new().tokens(tokens));
        self.replies.extend(self.unprompted.drain(..).map(prompt));
    }

    /// The episode in `slot`, if it waits for a reply.
    pub(super) fn waiting(&self, slot: usize) -> Result<u64> {
        self.unanswered.get(&slot).copied().ok_or_else(|| {
            Error::invalid(format!("episode {slot} has no turn that waits for a reply"))
        })
    }

    pub(super) fn answer(&mut self, slot: usize, reply: Reply) -> Result<()> {
        self.replies.push_back((self.waiting(slot)?, reply));
        self.unanswered.remove(&slot);
        Ok(())
    }
}

impl Environment for Requests {
    fn reset(&mut self, episode: u64, Problem { slot, member, .. }: Problem<'_>) -> Option<Reply> {
        // A group's members are reset one after the other.
        match self.unasked.back_mut() {
            Some(Question::Prompt { episodes, .. }) if member > 0 => episodes.push(episode),
            _ => self.unasked.push_back(Question::Prompt { slot, episodes: vec![episode] }),
        }
        None
    }

    fn step(&mut self, episode: u64, turn: Turn<'_>) -> Option<Reply> {
        self.unasked.push_back(Question::Turn { slot: turn.problem.slot, episode });
        None
    }

    fn poll(&mut self) -> Result<Option<(u64, Reply)>> {
        Ok(self.replies.pop_front())
    }

    fn spare_time(&self) -> Duration {
        // A reply can come only between two calls of the actor.
        if self.unasked.is_empty() { Duration::MAX } else { Duration::ZERO }
    }
}
