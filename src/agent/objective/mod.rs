//! Every loss of the recipe, on packed rows.
//!
//! Each token has one weight, worked out over the whole step. So loss and gradient are the same
//! under every packing, and any number of micro-batches or devices.

mod credit;
mod program;
mod terms;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use self::program::program;
use self::terms::SUMS;
use super::admission::ScoredGroup;
use super::settings::LossMethod;
use super::trajectory::Trajectory;
use super::{Advantage, Settings, StepMetrics};
use crate::error::Result;
use crate::model::feed::{Feed, StepProgram};
use crate::model::{Architecture, Weights, packed};
use crate::pack::{Buckets, Layout, MicroBatch, Packer, Plan, Values};
use crate::pjrt::as_bytes;
use crate::spmd::{Devices, ShardMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// The policy gradient that the loss's settings describe.
    Reward,
    /// The likelihood of the sampled tokens.
    Imitation,
}

/// A step's input.
pub(super) struct PackedStep {
    pub(super) feed: Feed,
    pub(super) tokens: u64,
    /// The share of the computed positions that hold a token.
    pub(super) fill: f64,
}

/// Packs groups into steps. It compiles one program for each bucket when it is made.
pub(super) struct Objective {
    settings: Settings,
    goal: Goal,
    packer: Packer,
    plan: Plan,
    layout: Layout,
    /// By row length.
    steps: BTreeMap<usize, BucketStep>,
}

struct BucketStep {
    /// Of each column: micro-batches, rows and tokens.
    dims: [usize; 3],
    program: Arc<StepProgram>,
}

impl Objective {
    /// `reference` is what `loss.kl` measures the distance from.
    pub(super) fn new(
        devices: &Devices,
        architecture: &Architecture,
        settings: &Settings,
        goal: Goal,
        reference: Option<Weights>,
    ) -> Result<Self> {
        assert_eq!(reference.is_some(), settings.loss.kl > 0.0, "a reference goes with loss.kl");
        let batch = &settings.batch;
        let buckets = Buckets::new(batch.buckets.iter().copied())?;
        let mut options = packed::options(buckets, architecture.shape(), devices.mesh());
        options.micro_batch = MicroBatch::Tokens(batch.micro_batch_tokens);
        let mut steps = BTreeMap::new();
        for &length in options.buckets.lengths() {
            let rows = options.micro_batch_rows(length);
            // Room for the worst case, in which each episode takes a row.
            let dims = [(batch.groups * batch.group_size).div_ceil(rows), rows, length];
            let program =
                program(&ShardMap::for_devices(devices), architecture, settings, goal, dims)?;
            let method = settings.loss.method();
            let inputs = (method.updates, &program::columns(&method, &dims)[..]);
            let program = StepProgram::new(devices, &program, inputs, reference.as_ref())?;
            steps.insert(length, BucketStep { dims, program });
        }
        Ok(Self {
            settings: settings.clone(),
            goal,
            packer: Packer::new(options)?,
            plan: Plan::default(),
            layout: Layout::default(),
            steps,
        })
    }

    pub(super) fn programs(&self) -> Vec<Arc<StepProgram>> {
        self.steps.values().map(|step| Arc::clone(&step.program)).collect()
    }

    /// `metrics` with what the `sums` of a step say of the tokens that it trained on.
    pub(super) fn measure(&self, sums: &[f32], metrics: StepMetrics) -> StepMetrics {
        let settings = &self.settings.loss;
        let [loss, weight, rest @ ..]: [f32; SUMS] = sums.try_into().expect("the step's sums");
        let [entropy, mismatch, capped_share, clip_share, kl, value_loss] =
            rest.map(|it| it / weight);
        let kl = (settings.kl > 0.0).then_some(kl);
        let value_loss = settings.method().has_value_head().then_some(value_loss);
        StepMetrics { loss, entropy, mismatch, capped_share, clip_share, kl, value_loss, ..metrics }
    }

    /// Whether a step on `groups` would move weights that no step has moved yet.
    pub(super) fn has_gradient(&self, groups: &[ScoredGroup]) -> bool {
        let advantage = self.settings.loss.method().advantage;
        self.settings.loss.moves_untrained_weights()
            || groups.iter().any(|group| has_signal(advantage, &group.episodes))
    }

    /// Packs the step that starts from `version`.
    pub(super) fn pack(
        &mut self,
        groups: &[ScoredGroup],
        version: u64,
        rate: f64,
    ) -> Result<PackedStep> {
        let credited = self.credit(groups);
        let method = self.settings.loss.method();
        self.packer.plan(credited.iter().map(|it| it.episode.tokens.len()), &mut self.plan)?;
        self.layout.arrange(&self.plan);
        let BucketStep { dims, program } = &self.steps[&self.plan.row_length()];
        let rows = self.layout.rows();
        let episode = |at: usize| credited[at].episode;
        let mut columns =
            packed::token_columns(&rows, dims, |at| &episode(at).tokens, |ids| Ok(ids.to_vec()))?;
        let mut values = vec![0f32; dims.iter().product()];
        let weight = |at: usize, token| {
            if episode(at).is_sampled(token) { credited[at].weight } else { 0.0 }
        };
        let is_last = |at: usize, token| f32::from(token + 1 == episode(at).sampled_end());
        let write_standings = |out: &mut [f32]| {
            // Under GAE every episode is credited, with its reward.
            let paid = Vec::from_iter(credited.iter().map(|it| it.advantage));
            let standings = credit::advantages(Advantage::Centered, &paid);
            rows.write_column(out, |at| Values::Constant(standings[at]))
        };
        type Writer<'w> = &'w dyn Fn(&mut [f32]) -> Result<()>;
        let writers: [Writer<'_>; 5] = [
            &|out| rows.write_column_with(out, weight),
            &|out| rows.write_column(out, |at| Values::Constant(credited[at].advantage)),
            &|out| rows.write_column(out, |at| Values::PerToken(&episode(at).log_probabilities)),
            &|out| rows.write_column_with(out, is_last),
            &write_standings,
        ];
        for write in &writers[..loss_columns(&method)] {
            write(&mut values[..rows.elements()])?;
            columns.push(as_bytes(&values).to_vec());
        }
        let tokens = self.plan.summary().tokens;
        let fill = tokens as f64 / rows.elements().max(1) as f64;
        let schedule = self.settings.optimizer().schedule(version, rate, method.updates);
        let feed = program.feed(&schedule, self.layout.shape()[0], columns);
        Ok(PackedStep { feed, tokens, fill })
    }

    /// The episodes that have a gradient.
    fn credit<'e>(&self, groups: &'e [ScoredGroup]) -> Vec<Credited<'e>> {
        let Settings { loss, sampling, .. } = &self.settings;
        let longest_turn = sampling.max_new_tokens.min(self.settings.max_tokens());
        let length = Some(loss.fixed_length).filter(|&it| it > 0).unwrap_or(longest_turn);
        let method = loss.method();
        let weigh = credit::weigher(method.average, length, groups);
        let mut credited = Vec::new();
        for group in groups {
            let advantages = match self.goal {
                Goal::Reward => credit::advantages(method.advantage, &rewards(&group.episodes)),
                Goal::Imitation => vec![1.0; group.episodes.len()],
            };
            let has_other_terms = loss.acts_without_advantage(group.staleness);
            for (episode, advantage) in group.episodes.iter().zip(advantages) {
                // One with no advantage and no other term adds nothing but its share of the weights.
                if advantage != 0.0 || has_other_terms {
                    credited.push(Credited { episode, advantage, weight: weigh(episode) });
                }
            }
        }
        credited
    }
}

struct Credited<'e> {
    episode: &'e Trajectory,
    advantage: f32,
    /// Of each sampled token.
    weight: f32,
}

/// Whether the rewards of a group's `episodes` give any of them an advantage.
pub(super) fn has_signal(kind: Advantage, episodes: &[Trajectory]) -> bool {
    credit::advantages(kind, &rewards(episodes)).iter().any(|it| it.abs() > 0.0)
}

fn rewards(episodes: &[Trajectory]) -> Vec<f32> {
    episodes.iter().filter_map(|episode| episode.reward).collect()
}

fn loss_columns(method: &LossMethod) -> usize {
    if method.has_value_head() { 5 } else { 3 }
}

#[cfg(test)]
mod tests;
