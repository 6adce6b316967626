//! A run's settings. They mirror the TOML file.

mod data;
mod loss;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use self::data::DataSettings;
pub(super) use self::loss::LossMethod;
pub use self::loss::{Advantage, Average, Importance, LossSettings, Preset, Ratio};
use crate::error::{At, Result, ensure};
use crate::model::{AdamW, Lora, Precision, SamplerSettings};
use crate::pack::Buckets;
use crate::run::{
    CheckpointSettings, LocalWorkers, PodSettings, RecipeSettings, RemoteSettings, RunSettings,
    Schedule, check_ranges, choice, section,
};
use crate::spmd::{DeviceSettings, Tenants};

section! {
    /// All that decides a run.
    Settings {
        /// The folder for metrics and checkpoints. Empty saves nothing.
        run_dir: PathBuf = PathBuf::new(),
        /// Seeds the order of the prompts, the sampling, and new weights.
        seed: u64 = 1,
        /// A Hugging Face name or a folder. Without one, tasks on bare tokens start a tiny model.
        model: String = String::new(),
        /// Whether to start from random weights, with only the model's `config.json`.
        from_scratch: bool = false,
        /// The adapter that is trained in place of the whole model.
        lora: Lora = Lora::default(),
        /// Supervised steps before reinforcement learning.
        warm_start: WarmStartSettings = WarmStartSettings::default(),
        /// What the episodes are.
        task: Task = Task::default(),
        /// When the run ends.
        stop: StopSettings = StopSettings::default(),
        /// The files of prompts.
        data: DataSettings = DataSettings::default(),
        /// The user's own tools and rewards.
        environment: EnvironmentSettings = EnvironmentSettings::default(),
        /// The tool of the lookup task.
        lookup: LookupSettings = LookupSettings::default(),
        /// The own task.
        own: OwnSettings = OwnSettings::default(),
        /// How episodes are sampled.
        sampling: SamplingSettings = SamplingSettings::default(),
        /// What one step trains on.
        batch: BatchSettings = BatchSettings::default(),
        /// How far actors may run behind the learner.
        staleness: StalenessSettings = StalenessSettings::default(),
        /// The loss.
        loss: LossSettings = LossSettings::default(),
        /// The optimiser. A `beta2` of zero follows from the loss.
        optimizer: AdamW = AdamW { beta2: 0.0, ..AdamW::default() },
        /// The learner's process.
        learner: LearnerSettings = LearnerSettings::default(),
        /// The actors' processes.
        actors: ActorSettings = ActorSettings::default(),
        /// Actors on other hosts.
        remote: RemoteSettings = RemoteSettings::default(),
        /// A learner on several hosts.
        pod: PodSettings = PodSettings::default(),
        /// Evaluation on prompts that are never trained on.
        held_out: HeldOutSettings = HeldOutSettings::default(),
        /// Checkpoints.
        checkpoint: CheckpointSettings = CheckpointSettings::default(),
        /// What the folder keeps of the episodes.
        log: LogSettings = LogSettings::default(),
    }
}

choice! {
    /// What the episodes are.
    Task {
        /// One reply to each prompt of a file, scored against its answer.
        Answers,
        /// The demo's task: call a slow tool with the prompt's key, then answer with its value.
        Lookup,
        /// An [`Actor`](super::Actor) of your own makes the prompts and answers the turns, on token ids.
        Own,
        /// The user's environment answers the turns in text. `environment.command` implies it.
        Environment,
    }
}

section! {
    /// The run ends at the first of these that it meets, over all its resumes. Zero is no limit.
    StopSettings {
        /// Optimiser steps.
        steps: u64 = 0,
        /// Passes over the prompts. With no limit at all, the run makes one pass.
        epochs: u64 = 0,
        /// Minutes of training.
        minutes: f64 = 0.0,
        /// The mean reward over the last 20 steps' episodes.
        reward: f64 = 0.0,
    }
}

choice! {
    /// How a reply earns its reward of 1.
    Reward {
        /// Its final answer has the value of the file's. If it was cut short, that must be marked.
        Auto,
        /// It is the answer, apart from case, surrounding space and a final full stop.
        Exact,
        /// Its last number is the answer.
        LastNumber,
        /// Its last number is the answer, and any other is the answer or stands in the question.
        OnlyNumber,
    }
}

section! {
    /// The tool of the lookup task, whose delay is log-normal.
    LookupSettings {
        /// The median delay.
        median_ms: f64 = 20.0,
        /// The standard deviation of its logarithm.
        sigma: f64 = 1.0,
    }
}

section! {
    /// The own task. Its prompts are the records of `data.train`, or else bare numbers.
    OwnSettings {
        /// How many numbers there are to train on.
        prompts: usize = 0,
        /// How many more are held out.
        held_out_prompts: usize = 0,
        /// The tokens that end a turn. With none, a turn has `sampling.max_new_tokens`.
        stop_tokens: Vec<u32> = Vec::new(),
    }
}

section! {
    /// How episodes are sampled.
    SamplingSettings {
        /// The learner takes its log-probabilities at this temperature too.
        temperature: f64 = 1.0,
        /// The most tokens in one turn of the model. Zero is 512, or 64 in a task on bare tokens.
        max_new_tokens: usize = 0,
        /// The most tokens in an episode, prompt included. Zero is the largest bucket, or without
        /// any, what the longest prompt and the replies take.
        max_tokens: usize = 0,
    }
}

section! {
    /// What one step trains on.
    BatchSettings {
        /// Prompts in a step.
        groups: usize = 8,
        /// Episodes for each prompt.
        group_size: usize = 8,
        /// The row lengths. Each costs one compile; a step takes the cheapest for its episodes.
        /// With none, they follow from the longest episode.
        buckets: Vec<usize> = Vec::new(),
        /// Tokens that go through the model at once, over all devices. Gradients accumulate.
        micro_batch_tokens: usize = 512,
    }
}

section! {
    /// A group's staleness is the learner's version minus the oldest that sampled any of it.
    StalenessSettings {
        /// The most that is trained on. Zero is the synchronous loop.
        bound: u64 = 2,
        /// What happens to a group that would pass the bound.
        late: Late = Late::default(),
        /// How much of the room below the bound is used.
        admit: Admit = Admit::default(),
    }
}

choice! {
    /// How many prompts are under way.
    Admit {
        /// As few as keep the learner busy.
        Needed,
        /// All that the bound allows, to study the effect of staleness.
        All,
    }
}

choice! {
    /// What happens to a group that would pass the staleness bound.
    Late {
        /// It is dropped whole. Its prompt is played again, and in the end the learner waits for it.
        Drop,
        /// The learner waits for it.
        Wait,
    }
}

section! {
    /// The user's own tools and rewards.
    EnvironmentSettings {
        /// A program that speaks the protocol, and its arguments. No shell runs it.
        command: Vec<String> = Vec::new(),
        /// The folder that it runs in. Empty is the current one.
        folder: PathBuf = PathBuf::new(),
        /// Texts that end the model's turn, as its own end token does.
        stop: Vec<String> = Vec::new(),
        /// Whose message an observation is.
        role: String = "tool".into(),
        /// Whether an observation after one of `stop` goes into the model's own message, as it is.
        inline: bool = false,
        /// The most turns of the model in an episode.
        max_turns: usize = 16,
        /// The factor of each named reward in their sum. One that is not listed has 1.
        weights: BTreeMap<String, f64> = BTreeMap::new(),
        /// How long one reply may take.
        timeout_seconds: f64 = 60.0,
        /// How long the program may take to start.
        start_seconds: f64 = 300.0,
        /// How often it is restarted without completing an episode in between.
        restarts: u32 = 5,
    }
}

section! {
    /// Supervised steps before reinforcement learning.
    WarmStartSettings {
        /// The file of demonstrations, if there is to be a warm start.
        data: PathBuf = PathBuf::new(),
        /// Zero is one pass over it.
        steps: u64 = 0,
        /// Demonstrations in a step.
        batch: usize = 16,
        /// `None` is the optimiser's.
        learning_rate: Option<f64> = None,
    }
}

section! {
    /// What a run's folder keeps of its episodes.
    LogSettings {
        /// How much is kept of the log that a resumed run takes played groups from. Zero writes none.
        megabytes: usize = 256,
        /// Whether every episode is written to `episodes.jsonl`.
        episodes: bool = false,
    }
}

section! {
    /// The learner's process.
    LearnerSettings {
        /// Its plugin and devices.
        device: DeviceSettings = DeviceSettings::default(),
        /// The type of activations and products.
        precision: Precision = Precision::Auto,
        /// Whether the backward pass computes each layer again, to save memory.
        recompute: bool = false,
        /// Attention by the Mosaic kernel, on a TPU. It is used only if it agrees with its twin at start-up.
        mosaic: bool = false,
    }
}

section! {
    /// The actors' processes.
    ActorSettings {
        /// How many there are on the learner's host. With `remote.url` there may be none.
        count: usize = 1,
        /// Your own actor and its arguments. No shell runs it.
        command: Vec<String> = Vec::new(),
        /// How often each is restarted in a row, after it dies.
        restarts: u32 = 3,
        /// A group that is still open after this long is trained on as it is, or played again.
        group_timeout_seconds: f64 = 600.0,
        /// Each one's plugin and devices. `ids` for several actors are shared out in order.
        device: DeviceSettings = DeviceSettings::default(),
        /// Each one's sampler.
        sampler: SamplerSettings = SamplerSettings::default(),
    }
}

section! {
    /// Evaluation runs before the first step and after the last, with the same seeds.
    HeldOutSettings {
        /// Episodes for each prompt.
        samples: usize = 4,
        /// The steps between two further evaluations. Zero is as often as adds a tenth to the episodes,
        /// and at most every 100 steps.
        every_steps: u64 = 0,
    }
}

impl EnvironmentSettings {
    fn check(&self) -> Result<()> {
        check_ranges(&[("environment.max_turns", self.max_turns, 1, 1 << 24)])?;
        check_ranges(&[
            ("environment.timeout_seconds", self.timeout_seconds, 1e-3, 1e8),
            ("environment.start_seconds", self.start_seconds, 1e-3, 1e8),
        ])?;
        for (name, &weight) in &self.weights {
            check_ranges(&[(&format!("environment.weights.{name}"), weight, -1e6, 1e6)])?;
        }
        ensure!(!self.stop.contains(&String::new()), "environment.stop has an empty text");
        ensure!(!self.inline || !self.stop.is_empty(), "environment.inline needs environment.stop");
        ensure!(!self.role.is_empty(), "environment.role is empty: use `tool` or `user`");
        Ok(())
    }
}

impl Settings {
    pub(super) fn task(&self) -> Task {
        let is_implied = self.task == Task::Answers && !self.environment.command.is_empty();
        if is_implied { Task::Environment } else { self.task }
    }

    pub(super) fn saves(&self) -> bool {
        !self.run_dir.as_os_str().is_empty()
    }

    /// The longest episode.
    pub(super) fn max_tokens(&self) -> usize {
        match self.sampling.max_tokens {
            0 => self.batch.buckets.iter().copied().max().unwrap_or(0),
            tokens => tokens,
        }
    }

    /// The longest row of a step.
    pub(super) fn longest_row(&self) -> usize {
        self.batch.buckets.iter().copied().max().unwrap_or(self.max_tokens()).max(1)
    }

    /// On the devices of the `tenants`, where each precision of `auto` has its value for the learner.
    /// That publishes in the sampler's.
    pub(super) fn on(&self, tenants: &Tenants) -> Self {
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
    pub(super) fn settle_sampler(&mut self) {
        let ActorSettings { device, sampler, .. } = &mut self.actors;
        sampler.precision = sampler.precision.settled(device.is_accelerator());
    }

    /// The optimiser, with a value for `beta2`.
    pub(super) fn optimizer(&self) -> AdamW {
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
    pub(super) fn for_sampling(&self) -> Result<Self> {
        let mut own = self.clone();
        own.warm_start = WarmStartSettings::default();
        own.optimizer = AdamW::default();
        own.pod = PodSettings::default();
        // Where they cut no reply, a run's small buckets would only leave prompts out.
        let reply = own.sampling.max_new_tokens;
        let most = reply.saturating_add(super::lengths::MOST_PROMPT_TOKENS);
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
    pub(super) fn prompts_in_all_epochs(&self, prompts: usize) -> Option<u64> {
        let StopSettings { steps, epochs, minutes, reward } = self.stop;
        let has_no_limit = steps == 0 && epochs == 0 && minutes == 0.0 && reward == 0.0;
        let epochs = if has_no_limit { 1 } else { epochs };
        (epochs > 0).then(|| epochs.saturating_mul(prompts as u64))
    }

    /// Gives `held_out.every_steps` its value, if that follows from the held-out `prompts`.
    pub(super) fn settle_evaluations(&mut self, prompts: usize) {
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
        ensure!(
            !self.pod.is_on() || self.warm_start.data.as_os_str().is_empty(),
            "a pod makes no warm start: make it on one host, and name its checkpoint as the model"
        );
        ensure!(
            !self.pod.is_on() || !batch.buckets.is_empty(),
            "a pod needs batch.buckets, since all its hosts compile for them and only one reads the prompts"
        );
        let is_users = matches!(self.task(), Task::Own | Task::Environment);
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
        let episodes = (batch.groups * batch.group_size).max(self.warm_start.batch);
        ensure!(
            episodes.saturating_mul(largest) <= 1 << 30,
            "{episodes} episodes in rows of {largest} pass the limit of 2^30 tokens in a step"
        );
        Ok(())
    }
}
