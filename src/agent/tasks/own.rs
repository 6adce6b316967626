//! The task of an actor that the user wrote. Its program makes the prompts and answers the turns.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use super::{Counterpart, Reply, Turn};
use crate::agent::Settings;
use crate::agent::order::Example;
use crate::error::{Result, ensure};

/// Turns on their way to the user's program, and its replies.
#[derive(Default)]
pub(in crate::agent) struct Mail {
    pub(in crate::agent) turns: VecDeque<usize>,
    pub(in crate::agent) replies: VecDeque<(usize, Reply)>,
}

pub(super) struct Own {
    stop_tokens: Vec<u32>,
    max_new_tokens: usize,
    mail: Rc<RefCell<Mail>>,
}

impl Own {
    pub(super) fn new(settings: &Settings, mail: &Rc<RefCell<Mail>>) -> Self {
        let (stop_tokens, mail) = (settings.own.stop_tokens.clone(), Rc::clone(mail));
        Self { stop_tokens, max_new_tokens: settings.sampling.max_new_tokens, mail }
    }

    /// Each prompt is a record of a file, or else only its number.
    pub(super) fn examples(Settings { data, own, .. }: &Settings) -> Result<[Vec<Example>; 2]> {
        let read = |path: &Path, count: usize, first: usize, names: &str| -> Result<Vec<_>> {
            let example = |number: usize, data| Example { number, data, ..Example::default() };
            if path.as_os_str().is_empty() {
                return Ok((first..first + count).map(|it| example(it, it.to_string())).collect());
            }
            ensure!(count == 0, "set only one of {names}");
            let records =
                data.columns().read(path, |it| Ok(Example::default().with_record(it.fields)))?;
            Ok((first..).zip(records).map(|(number, it)| Example { number, ..it }).collect())
        };
        let train = read(&data.train, own.prompts, 0, "data.train and own.prompts")?;
        ensure!(!train.is_empty(), "there are no prompts: set data.train or own.prompts");
        let names = "data.held_out and own.held_out_prompts";
        let held_out = read(&data.held_out, own.held_out_prompts, train.len(), names)?;
        Ok([train, held_out])
    }
}

impl Counterpart for Own {
    fn ends_turn(&self, turn: &[u32]) -> bool {
        match &self.stop_tokens[..] {
            [] => turn.len() >= self.max_new_tokens,
            stop_tokens => turn.last().is_some_and(|token| stop_tokens.contains(token)),
        }
    }

    fn submit(&mut self, turn: Turn<'_>) {
        self.mail.borrow_mut().turns.push_back(turn.episode);
    }

    fn poll(&mut self) -> Result<Option<(usize, Reply)>> {
        Ok(self.mail.borrow_mut().replies.pop_front())
    }

    fn next_reply(&self) -> Option<Instant> {
        self.mail.borrow().replies.front().map(|_| Instant::now())
    }
}
