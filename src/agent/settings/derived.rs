//! What follows from the settings, and which values are refused.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::*;
use crate::error::{At, Result, ensure};
use crate::files::Columns;
use crate::pack::Buckets;
use crate::run::{LocalWorkers, RecipeSettings, RunSettings, Schedule};
use crate::settings::check_ranges;
use crate::spmd::Tenants;

/// By default an agent's sequences together may have this many times `sampling.max_tokens`.
const FULL_SEQUENCES: usize = 16;

impl DataSettings {
    pub(in crate::agent) fn columns(&self) -> Columns<'_> {
        Columns { prompt: &self.prompt_column, answer: &self.answer_column }
    }
}

impl EnvironmentSettings {
    fn check(&self) -> Result<()> {
        check_ranges(&[("environment.max_turns", self.max_turns, 1, 1 << 24)])?;
        ensure!(!self.stop.contains(&String::new()), "environment.stop has an empty text");
        ensure!(!self.inline || !self.stop.is_empty(), "environment.inline needs environment.stop");
        ensure!(!self.role.is_empty(), "environment.role is empty: use `tool` or `user`");
        Ok(())
    }
}

/// The settings that an environment's program and an agent both have.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "text"), allow(dead_code, reason = "no program can be started"))]
pub(in crate::agent) struct ProgramSettings {
    /// The name of the section that they are from.
    pub(in crate::agent) section: &'static str,
    pub(in crate::agent) command: Vec<String>,
    /// Whether it answers the model's turns. An agent replies only to end an episode.
    pub(in crate::agent) has_turns: bool,
    pub(in crate::agent) folder: PathBuf,
    pub(in crate::agent) weights: BTreeMap<String, f64>,
    pub(in crate::agent) timeout_seconds: f64,
    pub(in crate::agent) start_seconds: f64,
    pub(in crate::agent) restarts: u32,
}

impl ProgramSettings {
    /// What starts the program in its folder.
    #[cfg(feature = "text")]
    pub(in crate::agent) fn command(&self) -> std::process::Command {
        let mut command = crate::run::command_of(&self.command);
        if !self.folder.as_os_str().is_empty() {
            command.current_dir(&self.folder);
        }
        command
    }

    fn check(&self) -> Result<()> {
        let section = self.section;
        check_ranges(&[
            (&format!("{section}.timeout_seconds"), self.timeout_seconds, 1e-3, 1e8),
            (&format!("{section}.start_seconds"), self.start_seconds, 1e-3, 1e8),
        ])?;
        for (name, &weight) in &self.weights {
            check_ranges(&[(&format!("{section}.weights.{name}"), weight, -1e6, 1e6)])?;
        }
        Ok(())
    }
}

impl Settings {
    pub(in crate::agent) fn task(&self) -> Task {
        match self.task {
            Task::Answers if !self.agent.command.is_empty() => Task::Agent,
            Task::Answers if !self.environment.command.is_empty() => Task::Environment,
            given => given,
        }
    }

    /// The section of the user's program: the agent if the task has one, and else the environment.
    pub(in crate::agent) fn program_section(&self) -> &'static str {
        if self.task() == Task::Agent { "agent" } else { "environment" }
    }

    /// Those in [`Settings::program_section`].
    pub(in crate::agent) fn program(&self) -> ProgramSettings {
        macro_rules! of {
            ($section:ident) => {
                ProgramSettings {
                    section: self.program_section(),
                    command: self.$section.command.clone(),
                    has_turns: self.task() != Task::Agent,
                    folder: self.$section.folder.clone(),
                    weights: self.$section.weights.clone(),
                    timeout_seconds: self.$section.timeout_seconds,
                    start_seconds: self.$section.start_seconds,
                    restarts: self.$section.restarts,
                }
            };
        }
        if self.task() == Task::Agent { of!(agent) } else { of!(environment) }
    }

    /// The most sequences in an episode. Each of an agent's calls may begin one.
    pub(in crate::agent) fn max_sequences(&self) -> usize {
        if self.task() == Task::Agent { self.agent.max_calls } else { 1 }
    }

    /// The most tokens in all of an episode's sequences together.
    pub(in crate::agent) fn max_episode_tokens(&self) -> usize {
        let usual = self.max_tokens() * FULL_SEQUENCES;
        let asked = Some(self.agent.max_episode_tokens).filter(|&it| it > 0).unwrap_or(usual);
        asked.clamp(self.max_tokens(), self.max_tokens() * self.max_sequences())
    }

    pub(in crate::agent) fn saves(&self) -> bool {
        !self.run_dir.as_os_str().is_empty()
    }

    /// The longest sequence.
    pub(in crate::agent) fn max_tokens(&self) -> usize {
        match self.sampling.max_tokens {
            0 => self.batch.buckets.iter().copied().max().unwrap_or(0),
            tokens => tokens,
        }
    }

    /// The longest row of a step.
    pub(in crate::agent) fn longest_row(&self) -> usize {
        self.batch.buckets.iter().copied().max().unwrap_or(self.max_tokens()).max(1)
    }

    /// On the devices of the `tenants`, where each precision of `auto` has its value for the learner.
    /// That publishes in the sampler's.
    pub(in crate::agent) fn on(&self, tenants: &Tenants) -> Self {
        let mut own = self.clone();
        own.learner.device = tenants.learner.clone();
        own.actors.device = tenants.workers.clone();
        let is_accelerator = own.learner.device.is_accelerator();
        own.learner.precision = own.learner.precision.settled(is_accelerator);
        match own.actors.count {
            // The actors are all elsewhere, and finer weights than the learner's own would not help them.
            0 => {
                own.actors.sampler.precision = own.actors.sampler.precision.settled(is_accelerator)
            }
            _ => own.settle_sampler(),
        }
        own
    }

    /// Gives a sampler's `auto` its value on this host.
    pub(in crate::agent) fn settle_sampler(&mut self) {
        let ActorSettings { device, sampler, .. } = &mut self.actors;
        sampler.precision = sampler.precision.settled(device.is_accelerator());
    }

    /// The optimiser, with a value for `beta2`.
    pub(in crate::agent) fn optimizer(&self) -> AdamW {
        let beta2 = match self.optimizer.beta2 {
            // Dynamic sampling leaves a solved task long stretches with no gradient. A mean square
            // that remembers them makes the step after the next failure many times too large.
            0.0 if self.loss.method().dynamic_sampling => 0.95,
            0.0 => AdamW::default().beta2,
            given => given,
        };
        AdamW { beta2, ..self.optimizer.clone() }
    }

    /// Checks and applies what decides how a model is sampled outside a run, where it may be greedy.
    #[cfg(feature = "text")]
    pub(in crate::agent) fn for_sampling(&self) -> Result<Self> {
        let mut own = self.clone();
        own.warm_start = WarmStartSettings::default();
        own.optimizer = AdamW::default();
        own.pod = PodSettings::default();
        // Where they cut no reply, a run's small buckets would only leave prompts out.
        let reply = own.sampling.max_new_tokens;
        let most = reply.saturating_add(crate::agent::lengths::MOST_PROMPT_TOKENS);
        if own.task() == Task::Answers
            && reply > 0
            && own.batch.buckets.iter().all(|&it| it <= most)
        {
            own.batch.buckets.clear();
        }
        own.loss = LossSettings::default();
        own.batch.group_size = own.batch.group_size.max(2);
        let mut sampled = own.clone();
        if sampled.sampling.temperature == 0.0 {
            sampled.sampling.temperature = 1.0;
        }
        sampled.check()?;
        own.actors.device.apply_environment().at("actors.device")?;
        own.settle_sampler();
        Ok(own)
    }

    /// How many prompts the run admits when an epoch has `prompts`, if that has a limit.
    pub(in crate::agent) fn prompts_in_all_epochs(&self, prompts: usize) -> Option<u64> {
        let StopSettings { steps, epochs, minutes, reward } = self.stop;
        let has_no_limit = steps == 0 && epochs == 0 && minutes == 0.0 && reward == 0.0;
        let epochs = if has_no_limit { 1 } else { epochs };
        (epochs > 0).then(|| epochs.saturating_mul(prompts as u64))
    }

    /// Gives `held_out.every_steps` its value, if that follows from the held-out `prompts`.
    pub(in crate::agent) fn settle_evaluations(&mut self, prompts: usize) {
        if self.held_out.every_steps == 0 {
            let episodes_per_step = self.batch.groups * self.batch.group_size;
            let steps = (10 * prompts * self.held_out.samples).div_ceil(episodes_per_step);
            self.held_out.every_steps = steps.max(1).next_multiple_of(100) as u64;
        }
    }
}

impl RecipeSettings for Settings {
    const RECIPE: &str = "agent";

    fn common(&self) -> RunSettings {
        RunSettings {
            run_dir: self.run_dir.clone(),
            schedule: Schedule {
                steps: self.stop.steps,
                minutes: self.stop.minutes,
                has_other_limit: self.prompts_in_all_epochs(1).is_some(),
                optimizer: self.optimizer.clone(),
            },
            learner: self.learner.device.clone(),
            workers: LocalWorkers {
                section: "actors",
                count: self.actors.count,
                restarts: self.actors.restarts,
                command: self.actors.command.clone(),
                device: self.actors.device.clone(),
            },
            remote: self.remote.clone(),
            pod: self.pod.clone(),
            checkpoint: self.checkpoint.clone(),
        }
    }

    fn relocate(&mut self, run_dir: &Path, map: impl Fn(&str, &Path) -> PathBuf) {
        self.run_dir = run_dir.to_owned();
        for (name, path) in [
            ("data.train", &mut self.data.train),
            ("data.held_out", &mut self.data.held_out),
            ("warm_start.data", &mut self.warm_start.data),
            ("environment.folder", &mut self.environment.folder),
            ("agent.folder", &mut self.agent.folder),
        ] {
            *path = map(name, path);
        }
        self.model = map("model", self.model.as_ref()).to_string_lossy().into_owned();
        // As in a shell, a bare name is looked for in PATH.
        if let Some(program) = self.actors.command.first_mut().filter(|it| it.contains('/')) {
            *program = map("actors.command", program.as_ref()).to_string_lossy().into_owned();
        }
    }

    fn check_own(&self) -> Result<()> {
        let Self { sampling, batch, actors, .. } = self;
        let slots = actors.sampler.slots;
        actors.sampler.check().at("actors")?;
        self.loss.check(batch.group_size)?;
        self.environment.check()?;
        self.program().check()?;
        ensure!(
            !self.pod.is_on() || self.warm_start.data.as_os_str().is_empty(),
            "a pod makes no warm start: make it on one host, and name its checkpoint as the model"
        );
        ensure!(
            !self.pod.is_on() || !batch.buckets.is_empty(),
            "a pod needs batch.buckets, since all its hosts compile for them and only one reads the prompts"
        );
        let is_users = matches!(self.task(), Task::Own | Task::Environment | Task::Agent);
        let largest = match &batch.buckets[..] {
            [] => sampling.max_tokens,
            given => Buckets::new(given.iter().copied()).at("batch.buckets")?.largest(),
        };
        check_ranges(&[
            ("batch.groups", batch.groups, 1, 1 << 16),
            ("warm_start.batch", self.warm_start.batch, 1, 1 << 16),
            ("log.megabytes", self.log.megabytes, 0, 1 << 24),
            ("batch.micro_batch_tokens", batch.micro_batch_tokens, 1, 1 << 28),
            ("sampling.max_new_tokens", sampling.max_new_tokens, 0, 1 << 24),
            ("sampling.max_tokens", sampling.max_tokens, 0, 1 << 24),
            ("staleness.bound", self.staleness.bound as usize, 0, 1 << 16),
            ("agent.max_calls", self.agent.max_calls, 1, 1 << 16),
            ("agent.max_episode_tokens", self.agent.max_episode_tokens, 0, 1 << 24),
            ("own.prompts", self.own.prompts, 0, 1 << 22),
            ("own.held_out_prompts", self.own.held_out_prompts, 0, 1 << 22),
            ("actors.count", actors.count, usize::from(!self.remote.is_on()), 1024),
            ("held_out.samples", self.held_out.samples, 1, 1 << 16),
        ])?;
        check_ranges(&[
            ("sampling.temperature", sampling.temperature, 1e-3, 1e3),
            ("warm_start.learning_rate", self.warm_start.learning_rate.unwrap_or(0.0), 0.0, 1e3),
            ("lookup.median_ms", self.lookup.median_ms, 0.0, 1e6),
            ("lookup.sigma", self.lookup.sigma, 0.0, 2.0),
            ("stop.reward", self.stop.reward, 0.0, if is_users { 1e30 } else { 1.0 }),
            ("actors.group_timeout_seconds", actors.group_timeout_seconds, 1e-3, 1e8),
        ])?;
        ensure!(
            sampling.max_tokens <= largest,
            "sampling.max_tokens is {}, and the largest of batch.buckets only {largest}",
            sampling.max_tokens
        );
        ensure!(
            batch.group_size <= slots,
            "a group of batch.group_size = {} does not fit in actors.sampler.slots = {slots}",
            batch.group_size
        );
        ensure!(
            self.environment.command.is_empty() || self.task() == Task::Environment,
            "environment.command would not be used by this task: remove one of the two"
        );
        ensure!(
            self.agent.command.is_empty() || self.task() == Task::Agent,
            "agent.command would not be used by this task: remove one of the two"
        );
        ensure!(
            self.task() != Task::Agent || actors.command.is_empty(),
            "keepfed's own actors serve an agent: remove actors.command"
        );
        let episodes = (batch.groups * batch.group_size).max(self.warm_start.batch);
        ensure!(
            episodes.saturating_mul(largest) <= 1 << 30,
            "{episodes} episodes in rows of {largest} pass the limit of 2^30 tokens in a step"
        );
        Ok(())
    }
}
