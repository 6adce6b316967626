//! Many episodes in flight, between a sampler and a task's counterpart.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Settings;
use super::order::{Example, Order};
use super::tasks::{Counterpart, Ending, Reply, Turn};
use super::trajectory::{Finish, Trajectory};
use crate::error::Result;
use crate::model::{Architecture, Sampled, Sampler, Slot, Weights};
use crate::random::Random;
use crate::run::sizing::EpisodeTiming;
use crate::spmd::Devices;

struct Episode {
    /// It has none until its whole group has prompts.
    slot: Option<Slot>,
    example: Rc<Example>,
    /// The sampler's, and the counterpart's.
    seeds: [u64; 2],
    trajectory: Trajectory,
    /// Where the current turn begins.
    turn: usize,
    timing: EpisodeTiming,
    /// When it last passed between the model and the counterpart.
    passed: Instant,
}

/// A group whose prompts are still coming.
#[derive(Default)]
struct Opening {
    awaited: usize,
    prompted: Vec<usize>,
}

pub(super) struct Player {
    sampler: Sampler,
    counterpart: Box<dyn Counterpart>,
    /// As many places as there are slots.
    episodes: Vec<Option<Episode>>,
    free: Vec<usize>,
    /// For each slot, the place of its episode.
    places: Vec<usize>,
    openings: BTreeMap<u64, Opening>,
    pub(super) max_tokens: usize,
    max_new_tokens: usize,
    decode_rows: usize,
    restart: u32,
}

impl Player {
    pub(super) fn new(
        devices: &Devices,
        architecture: &Architecture,
        settings: &Settings,
        counterpart: Box<dyn Counterpart>,
        restart: u32,
    ) -> Result<Self> {
        let (sizes, sampling, max_tokens) =
            (&settings.actors.sampler, &settings.sampling, settings.max_tokens());
        Ok(Self {
            sampler: Sampler::new(devices, architecture, sizes, max_tokens, sampling.temperature)?,
            counterpart,
            episodes: (0..sizes.slots).map(|_| None).collect(),
            free: (0..sizes.slots).rev().collect(),
            places: vec![0; sizes.slots],
            openings: BTreeMap::new(),
            max_tokens,
            max_new_tokens: sampling.max_new_tokens,
            decode_rows: sizes.decode_rows.min(sizes.slots),
            restart,
        })
    }

    pub(super) fn has_room(&self, episodes: usize) -> bool {
        episodes <= self.free.len() && self.counterpart.is_ready()
    }

    /// Whether any episode waits for the model.
    pub(super) fn can_step(&self) -> bool {
        !self.sampler.is_idle()
    }

    /// How long until there is something to do, if anything is under way.
    pub(super) fn spare_time(&self) -> Option<Duration> {
        if self.can_step() {
            return Some(Duration::ZERO);
        }
        self.counterpart.next_reply().map(|due| due.saturating_duration_since(Instant::now()))
    }

    pub(super) fn start(&mut self, order: Order) -> Result<()> {
        let Order { group, size, seed, is_held_out, example, received } = order;
        let order = Order { group, size, seed, is_held_out, example: Rc::new(example), received };
        let passed = Instant::now();
        let timing =
            EpisodeTiming { queue: (passed - received).as_secs_f32(), ..Default::default() };
        let mut random = Random::new(seed);
        let seeds: Vec<_> = (0..size).map(|_| random.next_u64()).collect();
        self.openings.insert(group, Opening { awaited: size, prompted: Vec::new() });
        for (member, seed) in (0..).zip(seeds) {
            let trajectory =
                Trajectory { restart: self.restart, group, member, ..Trajectory::default() };
            let (place, example) = (self.free.pop().expect("room"), Rc::clone(&order.example));
            let seeds = [seed, random.next_u64()];
            self.episodes[place] =
                Some(Episode { slot: None, example, seeds, trajectory, turn: 0, timing, passed });
            if !self.counterpart.open(place, &order, member) {
                self.observe(place, &order.example.tokens)?;
            }
        }
        Ok(())
    }

    /// Runs the model once, and hands the turns that this ends to the counterpart.
    pub(super) fn step(&mut self, version: u64, weights: &Weights) -> Result<()> {
        let (started, drawn) = (Instant::now(), self.sampler.step(weights)?);
        // A call takes as long with empty rows as with full ones.
        let share = started.elapsed().as_secs_f32() / drawn.len().max(self.decode_rows) as f32;
        drawn.into_iter().try_for_each(|sampled| self.take_token(sampled, version, share))
    }

    /// Takes in the counterpart's replies, up to one that ends its episode.
    pub(super) fn finished(&mut self) -> Result<Option<Trajectory>> {
        while let Some((place, reply)) = self.counterpart.poll()? {
            let Ending { reward, is_cut_short, mut notes } = match reply {
                Reply::Observation(tokens)
                    if self.length_with(place, &tokens) < self.max_tokens =>
                {
                    self.observe(place, &tokens)?;
                    continue;
                }
                Reply::Observation(_) => Ending { is_cut_short: true, ..Ending::default() },
                Reply::Done(ending) => ending,
            };
            let mut episode = self.episodes[place].take().expect("an episode");
            episode.timing.environment += episode.pass();
            let Episode { slot, trajectory, timing, .. } = episode;
            notes.timing = (trajectory.member == 0).then_some(timing);
            self.free.push(place);
            match slot {
                Some(slot) => self.sampler.release(slot)?,
                None => self.count_opened(trajectory.group, None)?,
            }
            let finish = if is_cut_short { Finish::Length } else { trajectory.finish };
            return Ok(Some(Trajectory { finish, reward, notes, ..trajectory }));
        }
        Ok(None)
    }

    /// The turn of `episode` that the counterpart has been given.
    pub(super) fn turn(&self, episode: usize) -> Turn<'_> {
        self.episodes[episode].as_ref().expect("an episode that waits for a reply").turn(episode)
    }

    pub(super) fn length_with(&self, episode: usize, tokens: &[u32]) -> usize {
        self.turn(episode).tokens.len() + tokens.len()
    }

    /// Gives an episode its prompt, or the reply to its turn.
    fn observe(&mut self, place: usize, tokens: &[u32]) -> Result<()> {
        let episode = self.episodes[place].as_mut().expect("an episode that waits for tokens");
        let (group, length) = (episode.trajectory.group, episode.trajectory.tokens.len());
        episode.trajectory.observe(tokens);
        episode.timing.environment += episode.pass();
        episode.turn = length + tokens.len();
        match episode.slot {
            // The turn's last token has not been through the model yet.
            Some(slot) => self.sampler.feed(slot, &episode.trajectory.tokens[length - 1..]),
            None => self.count_opened(group, Some(place)),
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
        let mut alike = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for place in self.openings.remove(&group).expect("found above").prompted {
            let episode = self.episodes[place].as_ref().expect("a member");
            alike
                .entry(episode.trajectory.tokens.clone())
                .or_default()
                .extend([(place, episode.seeds[0])]);
        }
        for (prompt, (places, seeds)) in alike {
            for (place, slot) in places.into_iter().zip(self.sampler.start(&prompt, &seeds)?) {
                self.places[slot.index()] = place;
                self.episodes[place].as_mut().expect("a member").slot = Some(slot);
            }
        }
        Ok(())
    }

    fn take_token(&mut self, sampled: Sampled, version: u64, seconds: f32) -> Result<()> {
        let Sampled { slot, token, log_probability } = sampled;
        let place = self.places[slot.index()];
        let episode = self.episodes[place].as_mut().expect("an episode in each slot that draws");
        episode.timing.compute += seconds;
        let Episode { trajectory, turn, .. } = episode;
        trajectory.push(token, log_probability, version);
        let (tokens, start) = (&trajectory.tokens, *turn);
        if !self.counterpart.ends_turn(&tokens[start..]) {
            if tokens.len() - start < self.max_new_tokens && tokens.len() < self.max_tokens {
                return self.sampler.feed(slot, &[token]);
            }
            trajectory.finish = Finish::Length;
        }
        episode.timing.sampling += episode.pass();
        self.counterpart.submit(episode.turn(place));
        Ok(())
    }
}

impl Episode {
    /// The seconds since the last call.
    fn pass(&mut self) -> f32 {
        let now = Instant::now();
        (now - std::mem::replace(&mut self.passed, now)).as_secs_f32()
    }

    fn turn(&self, place: usize) -> Turn<'_> {
        let Self { example, seeds: [_, seed], trajectory, turn, .. } = self;
        Turn { episode: place, example, seed: *seed, tokens: &trajectory.tokens, start: *turn }
    }
}

#[cfg(test)]
mod tests;
