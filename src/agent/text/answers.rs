//! One reply to each prompt, scored against its answer.

use crate::agent::Reward;
use crate::agent::environment::{Environment, Reply, Turn};

pub(super) struct Answers(pub(super) Reward);

impl Environment for Answers {
    fn step(
        &mut self,
        _: u64,
        Turn { problem, text, is_cut_short, .. }: Turn<'_>,
    ) -> Option<Reply> {
        let question = super::question(problem.messages);
        Some(Reply::scored(self.0.judge(question, problem.answer, text, is_cut_short).reward))
    }
}
