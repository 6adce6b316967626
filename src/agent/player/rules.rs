//! The rules of a task: where a turn ends, what a reply means for its episode, and the limits.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::episode::Episode;
use crate::agent::environment::{Problem, Reply, Turn};
use crate::agent::text::Dialogue;
use crate::agent::{Settings, Task};
use crate::error::{Error, Result, ensure};
use crate::model::Architecture;

/// What the model's tokens are, and so where its turn ends.
enum Language {
    Text(Box<Dialogue>),
    UntilOneOf(Vec<u32>),
    FixedLength(usize),
}

pub(in crate::agent) struct Rules {
    architecture: Architecture,
    language: Language,
    max_tokens: usize,
    max_new_tokens: usize,
    max_turns: usize,
    /// For one reply.
    pub(super) timeout: Option<Duration>,
    weights: BTreeMap<String, f64>,
}

impl Rules {
    /// `model` is the folder with the tokenizer.
    pub(super) fn new(
        settings: &Settings,
        architecture: &Architecture,
        model: Option<&Path>,
    ) -> Result<Self> {
        let Settings { environment, own, sampling, .. } = settings;
        let language = match settings.task() {
            Task::Agent => return Err(Error::invalid("keepfed's own actors serve an agent")),
            Task::Answers | Task::Environment => {
                Language::Text(Dialogue::open(settings, architecture, model)?.into())
            }
            Task::Lookup => Language::FixedLength(1),
            Task::Own if own.stop_tokens.is_empty() => {
                Language::FixedLength(sampling.max_new_tokens)
            }
            Task::Own => Language::UntilOneOf(own.stop_tokens.clone()),
        };
        // On bare tokens an episode is limited only by its length and by its group's time-out.
        let is_text = matches!(language, Language::Text(_));
        Ok(Self {
            architecture: architecture.clone(),
            language,
            max_tokens: settings.max_tokens(),
            max_new_tokens: sampling.max_new_tokens,
            max_turns: if is_text { environment.max_turns } else { usize::MAX },
            timeout: is_text.then(|| Duration::from_secs_f64(environment.timeout_seconds)),
            weights: environment.weights.clone(),
        })
    }

    /// Whether the model's turn has ended with its newest token.
    pub(super) fn ends_turn(&self, episode: &Episode) -> bool {
        self.is_full(episode) || self.is_complete(episode.drawn())
    }

    /// Whether a limit of length has ended it.
    pub(super) fn is_cut_short(&self, episode: &Episode) -> bool {
        self.is_full(episode) && !self.is_complete(episode.drawn())
    }

    fn is_full(&self, episode: &Episode) -> bool {
        episode.drawn().len() >= self.max_new_tokens
            || episode.trajectory.tokens.len() >= self.max_tokens
    }

    fn is_complete(&self, drawn: &[u32]) -> bool {
        match &self.language {
            Language::Text(dialogue) => dialogue.ends_turn(drawn),
            Language::UntilOneOf(stops) => drawn.last().is_some_and(|last| stops.contains(last)),
            Language::FixedLength(length) => drawn.len() >= *length,
        }
    }

    pub(super) fn problem<'e>(&self, episode: &'e Episode, slot: usize) -> Problem<'e> {
        Problem { slot, room: self.room(episode), ..episode.order.problem(episode.member) }
    }

    /// The turn that has just ended, without its text.
    pub(super) fn turn<'e>(&self, episode: &'e Episode, slot: usize) -> Turn<'e> {
        Turn {
            problem: self.problem(episode, slot),
            tokens: &episode.trajectory.tokens,
            start: episode.turn_start,
            text: "",
            is_cut_short: self.is_cut_short(episode),
            is_last: episode.turns == self.max_turns || self.room(episode) == 0,
        }
    }

    /// What that turn says. On bare tokens it is empty.
    pub(super) fn text(&self, episode: &Episode) -> Result<String> {
        let (before, drawn) = episode.trajectory.tokens.split_at(episode.turn_start);
        match &self.language {
            Language::Text(dialogue) => dialogue.text(before, drawn),
            _ => Ok(String::new()),
        }
    }

    /// Takes the rewards of `reply`, and returns the tokens that go to the model next, unless the
    /// episode is over. After an error it is lost.
    pub(super) fn apply(
        &self,
        episode: &mut Episode,
        mut reply: Reply,
    ) -> Result<Option<Vec<u32>>> {
        episode.earnings.add(std::mem::take(&mut reply.rewards), &self.weights)?;
        let has_text = reply.messages.is_some() || reply.observation.is_some();
        ensure!(!has_text || reply.tokens.is_none(), "a reply has both text and tokens");
        let prompt = &episode.order.prompt;
        let Some(&last) = episode.trajectory.tokens.last() else {
            ensure!(!reply.is_done, "it was done before the model had a turn");
            let tokens = match reply.tokens.take() {
                Some(tokens) => tokens,
                None if has_text => self.dialogue()?.opening(prompt, reply)?,
                None => {
                    ensure!(
                        !prompt.tokens.is_empty(),
                        "the record has no prompt, and `reset` gave none"
                    );
                    prompt.tokens.clone()
                }
            };
            return self.check_prompt(&tokens).map(|()| Some(tokens));
        };
        if reply.is_done || episode.turns == self.max_turns {
            return Ok(None);
        }
        let tokens = match reply.tokens.take() {
            Some(tokens) => self.architecture.check_tokens(&tokens).map(|()| Some(tokens))?,
            None => {
                let has_messages = reply.messages.as_ref().is_some_and(|all| !all.is_empty());
                ensure!(
                    has_messages || reply.observation.is_some(),
                    "the reply to a turn has no observation, and is not done"
                );
                self.dialogue()?.answer(last, prompt, reply)?
            }
        };
        Ok(tokens.filter(|tokens| self.has_room_for(episode.trajectory.tokens.len(), tokens)))
    }

    /// Gives an episode that has ended its reward. `is_cut_short` says that a limit ended it where
    /// the environment would have gone on.
    pub(super) fn score(&self, episode: &mut Episode, is_cut_short: bool) {
        let trajectory = &mut episode.trajectory;
        std::mem::take(&mut episode.earnings).pay(trajectory, &self.weights);
        // Were it left out, a model that never finishes would never do worse than one that does.
        trajectory.reward = trajectory.reward.or(is_cut_short.then_some(0.0));
        trajectory.is_cut_short |= is_cut_short;
    }

    pub(in crate::agent) fn check_prompt(&self, tokens: &[u32]) -> Result<()> {
        ensure!(
            !tokens.is_empty() && self.has_room_for(0, tokens),
            "the prompt has {} tokens: it needs one, and a whole episode has at most {}",
            tokens.len(),
            self.max_tokens
        );
        self.architecture.check_tokens(tokens)
    }

    /// Refuses `tokens` that cannot follow an episode of this `length`.
    pub(in crate::agent) fn check_observation(&self, length: usize, tokens: &[u32]) -> Result<()> {
        ensure!(
            self.has_room_for(length, tokens),
            "the episode would have {} tokens of at most {}, and no room for a turn",
            length + tokens.len(),
            self.max_tokens
        );
        self.architecture.check_tokens(tokens)
    }

    fn has_room_for(&self, length: usize, tokens: &[u32]) -> bool {
        length + tokens.len() < self.max_tokens
    }

    /// The model needs one token of what is left.
    fn room(&self, episode: &Episode) -> usize {
        self.max_tokens.saturating_sub(episode.trajectory.tokens.len() + 1)
    }

    fn dialogue(&self) -> Result<&Dialogue> {
        match &self.language {
            Language::Text(dialogue) => Ok(dialogue),
            _ => Err(Error::invalid("a reply in text needs task = \"environment\"")),
        }
    }
}
