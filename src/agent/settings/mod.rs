//! A run's settings. They mirror the TOML file.

mod derived;
mod loss;

use std::collections::BTreeMap;
use std::path::PathBuf;

#[cfg(feature = "text")]
pub(super) use self::derived::ProgramSettings;
pub(super) use self::loss::LossMethod;
pub use self::loss::{Advantage, Average, Importance, LossSettings, Preset, Ratio};
use crate::model::{AdamW, Lora, Precision, SamplerSettings};
use crate::run::{CheckpointSettings, PodSettings, RemoteSettings};
use crate::settings::{choice, section};
use crate::spmd::DeviceSettings;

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
        /// The user's agent, which calls the model as it would call OpenAI's.
        agent: AgentSettings = AgentSettings::default(),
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
        /// The user's agent calls an OpenAI-compatible endpoint. `agent.command` implies it.
        Agent,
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

section! {
    /// The files of prompts.
    DataSettings {
        /// What to train on: a file, a folder of shards, or a name with `*` in it.
        train: PathBuf = PathBuf::new(),
        /// What to evaluate on, if anything.
        held_out: PathBuf = PathBuf::new(),
        /// The dotted path of the prompt. `prompt` also stands for `question` and `problem`.
        prompt_column: String = "prompt".into(),
        /// That of the answer. `answer` also stands for the other usual names.
        answer_column: String = "answer".into(),
        /// Makes the prompt from fields, as in `{question} Put the answer in \boxed{}.`
        prompt_template: String = String::new(),
        /// Variables for the model's chat template, such as `enable_thinking` or `tools`.
        template: BTreeMap<String, serde_json::Value> = BTreeMap::new(),
        /// A system message for the prompts that have none.
        system: String = String::new(),
        /// How a reply is compared with the answer.
        reward: Reward = Reward::default(),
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
        /// Whether the tokens that sequences begin with in common go through the model only once.
        share_prefixes: bool = true,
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
        /// Whose message an observation is. Where the chat template takes none from `tool`, it is the user's.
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
    /// The user's agent, which calls the model as it would call OpenAI's.
    AgentSettings {
        /// The program that plays an episode, and its arguments. No shell runs it.
        command: Vec<String> = Vec::new(),
        /// The folder that it runs in. Empty is the current one.
        folder: PathBuf = PathBuf::new(),
        /// Whether one process plays all of an actor's episodes, as `keepfed.serve_agent` does.
        persistent: bool = false,
        /// The most replies of the model in an episode.
        max_calls: usize = 128,
        /// The most tokens in all sequences of an episode. Zero is 16 times `sampling.max_tokens`.
        max_episode_tokens: usize = 0,
        /// The factor of each named reward in their sum. One that is not listed has 1.
        weights: BTreeMap<String, f64> = BTreeMap::new(),
        /// How long an episode may go on with no call under way.
        timeout_seconds: f64 = 300.0,
        /// How long a persistent program may take to start.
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
