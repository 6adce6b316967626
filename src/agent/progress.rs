//! The recipe's part of a checkpoint, and what a resumed run must not have changed.

use serde::{Deserialize, Serialize};

use super::collapse::CollapseWatch;
use super::dataset::{self, Dataset};
use super::ledger::Ledger;
use super::trajectory::Trajectory;
use super::{HeldOutMetrics, Settings, Task, record};
use crate::error::{Result, ensure};
use crate::model::pretrained::Source;
use crate::model::{Architecture, manifest};
use crate::pjrt::as_bytes;
use crate::run::{Checkpoint, Pinned, SeriesScore};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct AgentProgress {
    /// The ledger numbers prompts in an order that these two decide. With a prompt's number, the
    /// seed also gives all the random numbers of its episodes.
    seed: u64,
    prompts_crc32c: u32,
    /// Prompts with more tokens are left out.
    #[serde(default)]
    pub(super) prompt_limit: Option<usize>,
    pub(super) ledger: Ledger,
    pub(super) held_out: Vec<HeldOutMetrics>,
    /// That of this start's evaluations. Without held-out prompts it is empty.
    #[serde(skip)]
    pub(super) series: String,
    #[serde(default = "plain_model")]
    pinned: Pinned,
    /// Where the groups that wait to be trained on begin in the log.
    #[serde(default)]
    pub(super) log_position: Option<u64>,
    /// Of the settings that those were played under.
    #[serde(default)]
    play_crc32c: u32,
    /// The steps that went by before the first gradient.
    #[serde(default)]
    pub(super) inert_steps: u64,
    #[serde(default)]
    pub(super) watch: CollapseWatch,
}

impl AgentProgress {
    /// That of `checkpoint` if the run may go on from it, or else that of a new run.
    /// `given` are the `settings` before any was derived from the prompts.
    pub(super) fn open(
        given: &Settings,
        settings: &Settings,
        pinned: &Pinned,
        dataset: &Dataset,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Self> {
        let new = Self {
            seed: settings.seed,
            prompts_crc32c: dataset.fingerprint(),
            series: series(settings, dataset),
            pinned: (pinned.clone().with("task", settings.task()))
                .with("data.system", &settings.data.system),
            play_crc32c: play(given).crc32c(&play(&Settings::default())),
            ..Self::default()
        };
        let Some(checkpoint) = checkpoint else { return Ok(new) };
        let saved: Self = checkpoint.progress()?;
        // Each step trains on a group at least. This finds a wrong step in a manifest of format 1.
        if saved.ledger.trained < checkpoint.step {
            return Err(manifest::damaged(&checkpoint.path, manifest::FILE));
        }
        ensure!(
            saved.seed == new.seed,
            "seed was {} in the run to resume, and decides the order of its prompts",
            saved.seed
        );
        new.pinned.check(&saved.pinned)?;
        ensure!(
            saved.prompts_crc32c == new.prompts_crc32c,
            "the prompts differ from those of the run to resume: restore data.train, the other settings \
             under data, and own.prompts, or start a new run with model = {:?}. After an upgrade, \
             CHANGELOG.md says which prompts get other tokens",
            checkpoint.path
        );
        let pinned = new.pinned.over(saved.pinned);
        if saved.play_crc32c == new.play_crc32c {
            return Ok(Self { pinned, series: new.series, ..saved });
        }
        let Self { ledger, held_out, inert_steps, .. } = saved;
        Ok(Self { ledger, held_out, inert_steps, pinned, ..new })
    }

    /// Whether there are held-out prompts, and the newest `version` has not been evaluated on them.
    pub(super) fn lacks_evaluation(&self, version: u64) -> bool {
        !self.series.is_empty() && self.evaluation(version).is_none()
    }

    /// The held-out reward of the newest `version`, if that beats the first weights'.
    pub(super) fn record_score(&self, version: u64) -> Option<SeriesScore> {
        let reward = self.evaluation(version)?.held_out_reward?;
        let earlier = self.held_out.iter().filter(|it| it.series == self.series && it.step == 0);
        let is_record = earlier.filter_map(|it| it.held_out_reward).all(|other| other < reward);
        is_record.then(|| SeriesScore { series: self.series.clone(), reward })
    }

    fn evaluation(&self, version: u64) -> Option<&HeldOutMetrics> {
        self.held_out.last().filter(|last| last.step == version && last.series == self.series)
    }
}

/// The most tokens in a prompt of the run that `checkpoint` is of. One that has none took them all.
pub(super) fn prompt_limit(checkpoint: Option<&Checkpoint>) -> Result<Option<usize>> {
    let saved = checkpoint.map(Checkpoint::progress::<AgentProgress>).transpose()?;
    Ok(saved.map(|saved| saved.prompt_limit.unwrap_or(usize::MAX)))
}

/// A checksum of all that decides a held-out score, but for the weights.
fn series(settings: &Settings, dataset: &Dataset) -> String {
    if dataset.held_out.is_empty() {
        return String::new();
    }
    let prompts = (dataset.held_out.iter())
        .flat_map(|it| [as_bytes(&it.tokens), it.answer.as_bytes(), it.data.as_bytes()]);
    // Paths and time-outs may change, and the scores still compare.
    let mut environment = settings.environment.clone();
    let defaults = super::EnvironmentSettings::default();
    environment.folder = defaults.folder;
    environment.timeout_seconds = defaults.timeout_seconds;
    environment.start_seconds = defaults.start_seconds;
    environment.restarts = defaults.restarts;
    let mut held_out = settings.held_out.clone();
    held_out.every_steps = 0;
    let mut terms = (Pinned::default().with("prompts", dataset::fingerprint(prompts)))
        .with("sampling", &settings.sampling)
        // Sampling is never cut, and the series of stored runs say so.
        .with("sampling.top_p", 1.0)
        .with("sampling.top_k", 0)
        .with("max_tokens", settings.max_tokens())
        .with("held_out", held_out)
        .with("data.reward", settings.data.reward)
        .with("environment", environment)
        .with("own.stop_tokens", &settings.own.stop_tokens)
        .with("actors.command", settings.actors.command.get(1..))
        .with("programs", record::program_checksums(settings));
    if settings.task() == Task::Agent {
        let super::AgentSettings { command, max_calls, max_episode_tokens, weights, .. } =
            &settings.agent;
        terms = terms.with("agent", (command, max_calls, max_episode_tokens, weights));
    }
    format!("{:08x}", terms.crc32c(&Pinned::default()))
}

/// What decides how a group is played and scored.
fn play(settings: &Settings) -> Pinned {
    // The largest bucket is what zero stands for, and stored runs have their checksum with zero.
    let mut sampling = settings.sampling.clone();
    if settings.batch.buckets.iter().max() == Some(&sampling.max_tokens) {
        sampling.max_tokens = 0;
    }
    (Pinned::default().with("sampling", sampling))
        .with("batch.group_size", settings.batch.group_size)
        .with("batch.buckets", &settings.batch.buckets)
        .with("environment", &settings.environment)
        .with("data.reward", settings.data.reward)
        .with("agent", &settings.agent)
        .with("lookup", &settings.lookup)
        .with("own", &settings.own)
        .with("actors.command", &settings.actors.command)
        .with("programs", record::program_checksums(settings))
}

/// What decides the weights that reinforcement learning starts from, and their shapes.
pub(super) fn pin(
    settings: &Settings,
    architecture: &Architecture,
    model: Option<&Source>,
    checkpoint: Option<&Checkpoint>,
    demonstrations: &[Trajectory],
) -> Result<Pinned> {
    let mut pinned = plain_model().with("from_scratch", settings.from_scratch);
    if let Some(lora) = &architecture.lora {
        pinned = pinned.with("lora", lora);
    }
    if architecture.has_value_head {
        pinned = pinned.with(VALUE_HEAD, true);
    }
    if !demonstrations.is_empty() {
        let crc = dataset::fingerprint(demonstrations.iter().map(|it| as_bytes(&it.tokens)));
        let super::WarmStartSettings { steps, batch, learning_rate, .. } = settings.warm_start;
        pinned = (pinned.with_content("warm_start.data", Some(crc)))
            .with("warm_start.steps", steps)
            .with("warm_start.batch", batch)
            .with("warm_start.learning_rate", learning_rate);
    }
    let model = model.filter(|_| !settings.from_scratch);
    // A checkpoint stands in for weights that are gone, unless LoRA or a reference asks for them.
    if checkpoint.is_some() && model.is_some_and(|it| !it.has_weights()) {
        return Ok(pinned);
    }
    pinned.with_model(model)
}

const VALUE_HEAD: &str = "the use of a value head (loss.preset or loss.advantage)";

/// All that a checkpoint without pinned settings can have been.
fn plain_model() -> Pinned {
    Pinned::default()
        .with("lora.rank", 0)
        .with(VALUE_HEAD, false)
        .with_content("warm_start.data", None)
}
