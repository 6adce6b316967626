//! Episodes that the user's agent plays, by calling this actor's endpoint.

mod commands;
mod episode;
mod programs;
mod transcript;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use self::episode::AgentEpisode;
use self::programs::{AgentProgram, Invitation};
use super::Settings;
use super::endpoint::{Access, Completer, Ended, Endpoint, EpisodeKeys, Refusal};
use super::environment::{Fault, Reply};
use super::order::GroupOrder;
use super::play::{Play, Stage};
use super::text::Dialogue;
use super::trajectory::Trajectory;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::model::{PrefixSampler, Weights};
use crate::run::PausableClock;

/// How often an actor with nothing to draw looks for calls.
const CALL_POLL: Duration = Duration::from_micros(500);
/// An agent that has failed in this many episodes beyond those in flight, and has never called the
/// model, cannot start.
const FALSE_STARTS: usize = 16;

pub(super) struct AgentPlayer {
    settings: Settings,
    restart: u32,
    /// Before the endpoint, so that no agent outlives it.
    program: Box<dyn AgentProgram>,
    endpoint: Endpoint,
    keys: EpisodeKeys,
    completer: Completer,
    episodes: BTreeMap<u64, AgentEpisode>,
    next_number: u64,
    clock: PausableClock,
    /// The episodes that have failed, until the first call comes.
    false_starts: Option<usize>,
}

impl AgentPlayer {
    pub(super) fn new(
        Stage { devices, architecture, model, settings, restart }: Stage<'_>,
    ) -> Result<Self> {
        ensure!(!settings.agent.command.is_empty(), "set agent.command");
        let sizes = &settings.actors.sampler;
        let keys = EpisodeKeys::default();
        let access = Access::Episodes(keys.clone());
        let endpoint =
            Endpoint::open((Ipv4Addr::LOCALHOST, 0).into(), access, "keepfed", sizes.slots)?;
        let program = programs::open(settings, &endpoint.url())?;
        let max_tokens = settings.max_tokens();
        let temperature = Some(settings.sampling.temperature);
        let sampler = PrefixSampler::new(devices, architecture, sizes, max_tokens, temperature)?;
        Ok(Self {
            settings: settings.clone(),
            restart,
            program,
            endpoint,
            keys,
            completer: Completer::new(
                sampler,
                Dialogue::open(settings, architecture, model)?,
                max_tokens,
            ),
            episodes: BTreeMap::new(),
            next_number: 0,
            clock: PausableClock::new(),
            false_starts: Some(0),
        })
    }

    fn take_calls(&mut self) -> Result<()> {
        while let Ok(call) = self.endpoint.calls.try_recv() {
            self.false_starts = None;
            match call.episode.and_then(|number| self.episodes.get_mut(&number)) {
                Some(episode) => episode.take(call, &mut self.completer, &self.settings)?,
                None => call.caller.refuse(Refusal::expired_key()),
            }
        }
        Ok(())
    }

    fn answer(&mut self, replies: Vec<Ended>) {
        let now = self.clock.now();
        for ended in replies {
            let episode = ended.episode.and_then(|number| self.episodes.get_mut(&number));
            episode.expect("an episode for each reply").answer(ended, now);
        }
    }

    /// An episode that is over, and how it ended. Those that have ended by themselves go first.
    fn next_ending(&mut self) -> Result<Option<(u64, Reply)>> {
        while let Some((number, reply)) = self.program.poll()? {
            // One that comes after its time-out is over already.
            if self.episodes.contains_key(&number) {
                return Ok(Some((number, reply)));
            }
        }
        let now = self.clock.now();
        let timeout = Duration::from_secs_f64(self.settings.agent.timeout_seconds);
        let is_late =
            |episode: &AgentEpisode| episode.idle_since.is_some_and(|since| now - since >= timeout);
        let Some((&number, _)) = self.episodes.iter().find(|(_, episode)| is_late(episode)) else {
            return Ok(None);
        };
        self.program.end(number);
        let cause = "it neither called the model nor ended within agent.timeout_seconds";
        Ok(Some((number, Reply::failed(Fault::Timeout, cause))))
    }

    fn count_false_start(&mut self, episode: &Trajectory) -> Result<()> {
        let (Some(count), Some(failure)) = (&mut self.false_starts, &episode.notes.failure) else {
            return Ok(());
        };
        *count += 1;
        if *count < self.settings.actors.sampler.slots + FALSE_STARTS {
            return Ok(());
        }
        let message = format!(
            "the agent failed {count} times, and never called the model; the last time {}",
            failure.cause
        );
        Err(Error::new(ErrorKind::Training, message))
    }
}

impl Play for AgentPlayer {
    fn has_room(&self, episodes: usize) -> bool {
        self.episodes.len() + episodes <= self.settings.actors.sampler.slots
            && self.program.is_ready()
    }

    fn start(&mut self, order: GroupOrder) -> Result<()> {
        let order = Rc::new(order);
        let base_url = &self.endpoint.url();
        for member in order.members() {
            let number = self.next_number;
            self.next_number += 1;
            let key = self.keys.issue(number)?;
            let episode =
                AgentEpisode::new(Rc::clone(&order), member, self.restart, key, self.clock.now());
            self.program.start(
                number,
                Invitation { problem: episode.problem(), base_url, api_key: &episode.key },
            );
            self.episodes.insert(number, episode);
        }
        Ok(())
    }

    fn can_step(&self) -> bool {
        !self.completer.is_idle()
    }

    fn step(&mut self, version: u64, weights: &Weights) -> Result<()> {
        let started = Instant::now();
        let ended = self.completer.step(version, weights)?;
        let served =
            Vec::from_iter(self.episodes.values_mut().filter(|it| it.idle_since.is_none()));
        // A call of the device takes as long with empty rows as with full ones.
        let sizes = &self.settings.actors.sampler;
        let rows = served.len().max(sizes.decode_rows.min(sizes.slots));
        let share = started.elapsed().as_secs_f32() / rows as f32;
        served.into_iter().for_each(|episode| episode.stopwatch.add_compute(share));
        self.answer(ended);
        Ok(())
    }

    fn finished(&mut self) -> Result<Option<Trajectory>> {
        let ending = self.next_ending()?;
        // After the ending, so that every call that came before it counts.
        self.take_calls()?;
        let Some((number, reply)) = ending else { return Ok(None) };
        let abandoned = self.completer.close(number)?;
        self.answer(abandoned);
        let episode = self.episodes.remove(&number).expect("an episode under way");
        self.keys.revoke(&episode.key);
        let trajectory = episode.finish(reply, &self.settings);
        self.count_false_start(&trajectory).map(|()| Some(trajectory))
    }

    fn spare_time(&self) -> Option<Duration> {
        if self.can_step() {
            Some(Duration::ZERO)
        } else {
            (!self.episodes.is_empty()).then_some(CALL_POLL)
        }
    }
}
