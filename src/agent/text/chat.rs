//! Between the player's tokens and an environment's text. It keeps each episode's rewards, limits
//! and deadline.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::dialogue::Dialogue;
use crate::agent::environment::{self, Environment, Failure, Fault, Problem};
use crate::agent::order::{Example, Order};
use crate::agent::tasks::{Counterpart, Ending, Reply, Turn};
use crate::agent::trajectory::Notes;
use crate::agent::{EnvironmentSettings, Settings};
use crate::error::{Result, ensure};
use crate::files::Message;

/// How often an environment that owes a reply is asked, when there is nothing else to do.
const POLL: Duration = Duration::from_micros(500);

/// Of a longer gap between two looks at the environment, only this counts: the job may have been paused.
const LONGEST_GAP: Duration = Duration::from_secs(1);

struct Episode {
    /// The player's number for it.
    place: usize,
    example: Rc<Example>,
    rewards: BTreeMap<String, f64>,
    turns: usize,
    /// Its length and its last token, once the model has had a turn.
    end: Option<(usize, u32)>,
    /// Set while the environment owes a reply, in the time of [`Chat::clock`].
    deadline: Option<Duration>,
}

pub(super) struct Chat {
    environment: Box<dyn Environment>,
    dialogue: Dialogue,
    settings: EnvironmentSettings,
    max_tokens: usize,
    /// By the environment's number, which unlike the player's is never used again.
    episodes: BTreeMap<u64, Episode>,
    numbers: BTreeMap<usize, u64>,
    next: u64,
    deadlines: BTreeSet<(Duration, u64)>,
    /// The time that has counted so far, and when it was last added to.
    watched: Duration,
    looked: Instant,
    /// Failures that are ours, and wait to be handled as the environment's are.
    failed: VecDeque<(u64, environment::Reply)>,
}

impl Chat {
    pub(super) fn new(
        environment: Box<dyn Environment>,
        dialogue: Dialogue,
        settings: &Settings,
    ) -> Self {
        let (episodes, numbers, next, deadlines, failed) = Default::default();
        let (max_tokens, settings) = (settings.max_tokens(), settings.environment.clone());
        Self {
            environment,
            dialogue,
            settings,
            max_tokens,
            episodes,
            numbers,
            next,
            deadlines,
            watched: Duration::ZERO,
            looked: Instant::now(),
            failed,
        }
    }

    fn clock(&mut self) -> Duration {
        let now = Instant::now();
        self.watched += (now - std::mem::replace(&mut self.looked, now)).min(LONGEST_GAP);
        self.watched
    }

    fn await_reply(&mut self, number: u64) -> &mut Episode {
        let deadline = self.clock() + Duration::from_secs_f64(self.settings.timeout_seconds);
        self.deadlines.insert((deadline, number));
        let episode = self.episodes.get_mut(&number).expect("an open episode");
        episode.deadline = Some(deadline);
        episode
    }

    /// The next reply. Those that have come go first, so a slow model causes no time-out.
    fn take_reply(&mut self) -> Result<Option<(u64, environment::Reply)>> {
        if let Some(reply) = self.environment.poll()? {
            return Ok(Some(reply));
        }
        let now = self.clock();
        let late = self.deadlines.first().filter(|(deadline, _)| *deadline <= now);
        Ok(self.failed.pop_front().or(late.map(|&(_, number)| {
            self.environment.close(number, true);
            let cause = "there was no reply within environment.timeout_seconds";
            (number, environment::Reply::failed(Fault::Timeout, cause))
        })))
    }

    /// The tokens that go to the model next, unless the episode is over.
    fn go_on(&self, episode: &mut Episode, reply: environment::Reply) -> Result<Option<Vec<u32>>> {
        for (name, value) in reply.rewards {
            ensure!(value.abs() <= 1e30, "the reward `{name:.64}` is {value}");
            ensure!(name.len() <= Notes::MAX_NAME_BYTES, "a reward's name is too long: {name:.64}");
            *episode.rewards.entry(name).or_default() += value;
            let most = Notes::MAX_REWARDS;
            ensure!(episode.rewards.len() <= most, "it has more than {most} named rewards");
        }
        let Some((length, last)) = episode.end else {
            ensure!(!reply.is_done, "it was done before the model had a turn");
            let Example { messages, variables, tokens, .. } = &*episode.example;
            if reply.messages.is_none() && reply.observation.is_none() {
                ensure!(!tokens.is_empty(), "the record has no prompt, and `reset` gave none");
                return Ok(Some(tokens.clone()));
            }
            let mut messages = reply.messages.unwrap_or_else(|| messages.clone());
            messages.extend(reply.observation.map(|text| Message::new("user", text)));
            return self.dialogue.prompt(&messages, variables).map(Some);
        };
        if reply.is_done || episode.turns == self.settings.max_turns {
            return Ok(None);
        }
        let mut messages = reply.messages.unwrap_or_default();
        messages.extend(reply.observation.map(|text| self.dialogue.observation(text)));
        ensure!(!messages.is_empty(), "the reply to a turn has no observation, and is not done");
        // No token has this many bytes, and a huge text takes long to tokenise.
        let bytes: usize = messages.iter().map(|it| it.to_json().to_string().len()).sum();
        if bytes > 256 * self.max_tokens {
            return Ok(None);
        }
        let tokens = self.dialogue.after(last, &messages, &episode.example.variables)?;
        Ok((length + tokens.len() < self.max_tokens).then_some(tokens))
    }

    fn ending(&self, rewards: BTreeMap<String, f64>, is_cut_short: bool) -> Ending {
        let weight = |name| self.settings.weights.get(name).copied().unwrap_or(1.0);
        let terms = rewards.iter().map(|(name, value)| weight(name) * value);
        let reward = terms.reduce(|sum, term| sum + term).map(|sum| sum as f32);
        // Were it left out, a model that never finishes would never do worse than one that does.
        let reward = reward.or(is_cut_short.then_some(0.0));
        let named = rewards.into_iter().filter(|(name, _)| !name.is_empty());
        let rewards = named.map(|(name, value)| (name, value as f32)).collect();
        Ending { reward, is_cut_short, notes: Notes { rewards, ..Notes::default() } }
    }
}

impl Counterpart for Chat {
    fn is_ready(&self) -> bool {
        self.environment.is_ready()
    }

    fn open(&mut self, place: usize, order: &Order<Rc<Example>>, member: u32) -> bool {
        let (number, example) = (self.next, Rc::clone(&order.example));
        self.next += 1;
        let Example { messages, answer, data, .. } = &*example;
        let (seed, is_held_out) = (order.seed as u32, order.is_held_out);
        self.environment
            .reset(number, Problem { messages, answer, data, seed, member, is_held_out });
        let (rewards, turns, end, deadline) = Default::default();
        self.episodes.insert(number, Episode { place, example, rewards, turns, end, deadline });
        self.numbers.insert(place, number);
        self.await_reply(number);
        true
    }

    fn ends_turn(&self, turn: &[u32]) -> bool {
        self.dialogue.ends_turn(turn)
    }

    fn submit(&mut self, Turn { episode, tokens, start, .. }: Turn<'_>) {
        let (number, turn) = (self.numbers[&episode], &tokens[start..]);
        let episode = self.await_reply(number);
        (episode.turns, episode.end) =
            (episode.turns + 1, Some((tokens.len(), turn[turn.len() - 1])));
        let is_last =
            episode.turns == self.settings.max_turns || tokens.len() + 1 >= self.max_tokens;
        let is_cut_short = !self.ends_turn(turn);
        match &self.dialogue.text(&tokens[..start], turn) {
            Ok(text) => {
                self.environment.step(number, environment::Turn { text, is_cut_short, is_last })
            }
            Err(error) => {
                self.environment.close(number, false);
                self.failed.push_back((number, environment::Reply::error(error.to_string())));
            }
        }
    }

    fn poll(&mut self) -> Result<Option<(usize, Reply)>> {
        while let Some((number, mut reply)) = self.take_reply()? {
            // One that comes after its time-out has no episode left.
            let Some(deadline) = self.episodes.get(&number).and_then(|it| it.deadline) else {
                continue;
            };
            self.deadlines.remove(&(deadline, number));
            let mut episode = self.episodes.remove(&number).expect("found above");
            let (place, is_done) = (episode.place, reply.is_done);
            if let Some(failure) = reply.failure.take() {
                return Ok(Some((place, Reply::Done(failure.into()))));
            }
            let ending = match self.go_on(&mut episode, reply) {
                Ok(Some(tokens)) => {
                    self.episodes.insert(number, Episode { deadline: None, ..episode });
                    return Ok(Some((place, Reply::Observation(tokens))));
                }
                Ok(None) => self.ending(episode.rewards, !is_done),
                Err(error) => Failure::new(Fault::Error, &error.to_string()).into(),
            };
            if !is_done {
                self.environment.close(number, false);
            }
            return Ok(Some((place, Reply::Done(ending))));
        }
        Ok(None)
    }

    fn next_reply(&self) -> Option<Instant> {
        (!self.deadlines.is_empty()).then(|| Instant::now() + POLL)
    }
}
