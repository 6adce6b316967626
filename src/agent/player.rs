//! Many episodes in flight, between a sampler and an environment.

mod earnings;
mod episode;
mod rules;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

pub(super) use self::earnings::Earnings;
use self::episode::Episode;
pub(super) use self::rules::Rules;
use super::environment::{Environment, Failure, Fault, Problem, Reply, Turn};
use super::order::GroupOrder;
use super::play::Stage;
use super::stopwatch::Stopwatch;
use super::trajectory::Trajectory;
use crate::error::Result;
use crate::model::{Sampled, Sampler, Weights};
use crate::run::PausableClock;

/// A group whose prompts are still coming.
struct Opening {
    awaited: usize,
    /// The slots of the members that have theirs.
    prompted: Vec<usize>,
}

/// A reply that the environment owes.
struct Owed {
    slot: usize,
    deadline: Option<Instant>,
}

pub(super) struct Player {
    sampler: Sampler,
    pub(super) rules: Rules,
    /// By slot.
    episodes: Vec<Option<Episode>>,
    free_slots: Vec<usize>,
    /// For each of the sampler's sequences, the slot of its episode.
    slot_of_sequence: Vec<usize>,
    next_number: u64,
    openings: BTreeMap<u64, Opening>,
    /// Replies that came at once, with their slots.
    answered: VecDeque<(usize, Reply)>,
    /// By the number of their episode.
    owed: BTreeMap<u64, Owed>,
    /// The same, by when they are late.
    deadlines: BTreeSet<(Instant, u64)>,
    clock: PausableClock,
    decode_rows: usize,
    restart: u32,
}

impl Player {
    pub(super) fn new(
        Stage { devices, architecture, model, settings, restart }: Stage<'_>,
    ) -> Result<Self> {
        let sizes = &settings.actors.sampler;
        let max_tokens = settings.max_tokens();
        let temperature = settings.sampling.temperature;
        Ok(Self {
            rules: Rules::new(settings, architecture, model)?,
            sampler: Sampler::new(devices, architecture, sizes, max_tokens, temperature)?,
            episodes: (0..sizes.slots).map(|_| None).collect(),
            free_slots: (0..sizes.slots).rev().collect(),
            slot_of_sequence: vec![0; sizes.slots],
            next_number: 0,
            openings: BTreeMap::new(),
            answered: VecDeque::new(),
            owed: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            clock: PausableClock::new(),
            decode_rows: sizes.decode_rows.min(sizes.slots),
            restart,
        })
    }

    pub(super) fn has_room(&self, episodes: usize, environment: &dyn Environment) -> bool {
        episodes <= self.free_slots.len() && environment.is_ready()
    }

    /// Whether any episode waits for the model.
    pub(super) fn can_step(&self) -> bool {
        !self.sampler.is_idle()
    }

    /// How long until there may be something to do, if anything is under way.
    pub(super) fn spare_time(&self, environment: &dyn Environment) -> Option<Duration> {
        if self.can_step() || !self.answered.is_empty() {
            return Some(Duration::ZERO);
        }
        (!self.owed.is_empty()).then(|| environment.spare_time())
    }

    pub(super) fn start(&mut self, order: GroupOrder, environment: &mut dyn Environment) {
        let order = Rc::new(order);
        self.openings.insert(order.group, Opening { awaited: order.size, prompted: Vec::new() });
        for member in order.members() {
            let slot = self.free_slots.pop().expect("room for the group");
            let number = self.next_number;
            self.next_number += 1;
            self.episodes[slot] = Some(Episode {
                number,
                order: Rc::clone(&order),
                sequence: None,
                member,
                trajectory: order.trajectory(member, self.restart),
                turns: 0,
                turn_start: 0,
                earnings: Earnings::default(),
                stopwatch: Stopwatch::start(&order),
            });
            let reply = environment.reset(number, self.problem(slot));
            self.expect(slot, reply);
        }
    }

    /// Runs the model once, and hands the turns that this ends to the environment.
    pub(super) fn step(
        &mut self,
        version: u64,
        weights: &Weights,
        environment: &mut dyn Environment,
    ) -> Result<()> {
        let started = Instant::now();
        let drawn = self.sampler.step(weights)?;
        // A call takes as long with empty rows as with full ones.
        let share = started.elapsed().as_secs_f32() / drawn.len().max(self.decode_rows) as f32;
        for Sampled { slot: sequence, token, log_probability } in drawn {
            let slot = self.slot_of_sequence[sequence.index()];
            let episode = self.episodes[slot].as_mut().expect("an episode for each sequence");
            episode.stopwatch.add_compute(share);
            episode.trajectory.push(token, log_probability, version);
            match self.rules.ends_turn(episode) {
                true => self.end_turn(slot, environment),
                false => self.sampler.feed(sequence, &[token])?,
            }
        }
        Ok(())
    }

    /// Takes in the environment's replies, up to one that ends its episode.
    pub(super) fn finished(
        &mut self,
        environment: &mut dyn Environment,
    ) -> Result<Option<Trajectory>> {
        while let Some((slot, mut reply)) = self.next_reply(environment)? {
            let episode = self.episodes[slot].as_mut().expect("an episode that is owed a reply");
            let is_done = reply.is_done;
            if let Some(failure) = reply.failure.take() {
                episode.trajectory.notes.failure = Some(failure);
                return self.end(slot).map(Some);
            }
            match self.rules.apply(episode, reply) {
                Ok(Some(tokens)) => {
                    self.observe(slot, &tokens)?;
                    continue;
                }
                Ok(None) => self.rules.score(episode, !is_done),
                Err(error) => {
                    let failure = Failure::new(Fault::Error, &error.to_string());
                    episode.trajectory.notes.failure = Some(failure);
                }
            }
            if !is_done {
                environment.close(episode.number, false);
            }
            return self.end(slot).map(Some);
        }
        Ok(None)
    }

    /// What the episode in `slot` is about.
    pub(super) fn problem(&self, slot: usize) -> Problem<'_> {
        self.rules.problem(self.episode(slot), slot)
    }

    /// The turn of the episode in `slot` that waits for its reply, without its text.
    pub(super) fn turn(&self, slot: usize) -> Turn<'_> {
        self.rules.turn(self.episode(slot), slot)
    }

    fn episode(&self, slot: usize) -> &Episode {
        self.episodes[slot].as_ref().expect("an episode in the slot")
    }

    fn end_turn(&mut self, slot: usize, environment: &mut dyn Environment) {
        let episode = self.episodes[slot].as_mut().expect("an episode that has drawn");
        episode.trajectory.is_cut_short |= self.rules.is_cut_short(episode);
        episode.turns += 1;
        episode.stopwatch.pass_to_environment();
        let number = episode.number;
        let reply = match &self.rules.text(episode) {
            Ok(text) => environment.step(number, Turn { text, ..self.turn(slot) }),
            Err(error) => {
                environment.close(number, false);
                Some(Reply::error(error.to_string()))
            }
        };
        self.expect(slot, reply);
    }

    /// Keeps the `reply` for the episode in `slot`, or else notes that it is owed.
    fn expect(&mut self, slot: usize, reply: Option<Reply>) {
        if let Some(reply) = reply {
            return self.answered.push_back((slot, reply));
        }
        let number = self.episode(slot).number;
        let deadline = self.rules.timeout.map(|timeout| self.clock.now() + timeout);
        self.deadlines.extend(deadline.map(|deadline| (deadline, number)));
        self.owed.insert(number, Owed { slot, deadline });
    }

    /// With its slot. Those that have come go first, so a slow model causes no time-out.
    fn next_reply(&mut self, environment: &mut dyn Environment) -> Result<Option<(usize, Reply)>> {
        if let Some(answered) = self.answered.pop_front() {
            return Ok(Some(answered));
        }
        while let Some((number, reply)) = environment.poll()? {
            // One that comes after its time-out is no longer owed.
            if let Some(slot) = self.settle_owed(number) {
                return Ok(Some((slot, reply)));
            }
        }
        let now = self.clock.now();
        let Some(&(_, number)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)
        else {
            return Ok(None);
        };
        environment.close(number, true);
        let cause = "there was no reply within environment.timeout_seconds";
        Ok(self.settle_owed(number).map(|slot| (slot, Reply::failed(Fault::Timeout, cause))))
    }

    fn settle_owed(&mut self, number: u64) -> Option<usize> {
        let Owed { slot, deadline } = self.owed.remove(&number)?;
        if let Some(deadline) = deadline {
            self.deadlines.remove(&(deadline, number));
        }
        Some(slot)
    }

    /// Gives an episode its prompt, or the reply to its turn.
    fn observe(&mut self, slot: usize, tokens: &[u32]) -> Result<()> {
        let episode = self.episodes[slot].as_mut().expect("an episode that waits for tokens");
        let length = episode.trajectory.tokens.len();
        episode.trajectory.observe(tokens);
        episode.stopwatch.pass_to_model();
        episode.turn_start = length + tokens.len();
        let group = episode.order.group;
        match episode.sequence {
            // The turn's last token has not been through the model yet.
            Some(sequence) => self.sampler.feed(sequence, &episode.trajectory.tokens[length - 1..]),
            None => self.count_opened(group, Some(slot)),
        }
    }

    /// A member of `group` has its prompt, or has failed. After the last, those with the same prompt
    /// start together, so that it goes through the model once.
    fn count_opened(&mut self, group: u64, prompted: Option<usize>) -> Result<()> {
        let opening = self.openings.get_mut(&group).expect("a group that has not started");
        opening.prompted.extend(prompted);
        opening.awaited -= 1;
        if opening.awaited > 0 {
            return Ok(());
        }
        let mut slots_by_prompt = BTreeMap::<_, Vec<_>>::new();
        for slot in self.openings.remove(&group).expect("found above").prompted {
            let prompt = self.episode(slot).trajectory.tokens.clone();
            slots_by_prompt.entry(prompt).or_default().push(slot);
        }
        for (prompt, slots) in slots_by_prompt {
            let seeds =
                Vec::from_iter(slots.iter().map(|&slot| self.episode(slot).member.sampler_seed));
            for (slot, sequence) in slots.into_iter().zip(self.sampler.start(&prompt, &seeds)?) {
                self.slot_of_sequence[sequence.index()] = slot;
                self.episodes[slot].as_mut().expect("a member").sequence = Some(sequence);
            }
        }
        Ok(())
    }

    /// Frees the `slot`, and returns its episode.
    fn end(&mut self, slot: usize) -> Result<Trajectory> {
        let Episode { sequence, mut trajectory, stopwatch, .. } =
            self.episodes[slot].take().expect("an episode in the slot");
        stopwatch.stop(&mut trajectory);
        self.free_slots.push(slot);
        match sequence {
            Some(sequence) => self.sampler.release(sequence)?,
            None => self.count_opened(trajectory.group, None)?,
        }
        Ok(trajectory)
    }
}

#[cfg(test)]
mod tests;
