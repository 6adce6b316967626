//! One reply to each prompt, scored against its answer.

use std::collections::{HashMap, VecDeque};

use crate::agent::Reward;
use crate::agent::environment::{Environment, Problem, Reply, Turn};
use crate::error::Result;

pub(super) struct Answers {
    rule: Reward,
    /// The user's last message and the answer, by episode.
    open: HashMap<u64, [String; 2]>,
    replies: VecDeque<(u64, Reply)>,
}

impl Answers {
    pub(super) fn new(rule: Reward) -> Self {
        Self { rule, open: HashMap::new(), replies: VecDeque::new() }
    }
}

impl Environment for Answers {
    fn reset(&mut self, episode: u64, Problem { messages, answer, .. }: Problem<'_>) {
        let question = super::question(messages);
        self.open.insert(episode, [question.into(), answer.into()]);
        self.replies.push_back((episode, Reply::new()));
    }

    fn step(&mut self, episode: u64, turn: Turn<'_>) {
        let [question, answer] = self.open.remove(&episode).expect("an episode that was reset");
        let reward = self.rule.judge(&question, &answer, turn.text, turn.is_cut_short).reward;
        self.replies.push_back((episode, Reply::new().reward("", reward).done()));
    }

    fn poll(&mut self) -> Result<Option<(u64, Reply)>> {
        Ok(self.replies.pop_front())
    }
}
