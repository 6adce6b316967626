//! Every loss of the recipe, on packed rows.
//!
//! Each token has one weight, worked out over the whole step. So loss and gradient are the same
//! under every packing, and any number of micro-batches or devices.

mod capacity;
mod credit;
mod program;
mod terms;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use self::capacity::most_rows;
use self::credit::{Credit, CreditedSequence};
pub(super) use self::program::program;
use self::terms::SUMS;
use super::admission::ScoredGroup;
use super::settings::LossMethod;
use super::trajectory::Trajectory;
use super::{Advantage, Settings, StepMetrics};
use crate::error::{Error, Result};
use crate::model::feed::{Feed, StepProgram};
use crate::model::{Architecture, Weights, packed};
use crate::pack::{Buckets, Layout, MicroBatch, Packer, Plan, Summary, Values};
use crate::pjrt::as_bytes;
use crate::spmd::{Devices, ShardMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// The policy gradient that the loss's settings describe.
    Reward,
    /// The likelihood of the sampled tokens.
    Imitation,
    /// The same with no backward pass, to tell the time of that from the rest.
    #[cfg(feature = "unstable-bench")]
    ForwardOnly,
}

/// A step's input.
pub(super) struct PackedStep {
    pub(super) feed: Feed,
    /// Those that go through the model.
    pub(super) tokens: u64,
    /// Those that need not, because another sequence begins with them too.
    pub(super) shared_tokens: u64,
    /// The share of the computed positions that hold a token.
    pub(super) fill: f64,
}

/// Packs groups into steps. It compiles all its programs when it is made.
pub(super) struct Objective {
    settings: Settings,
    goal: Goal,
    /// A step takes the first that has room for it.
    tiers: Vec<Tier>,
    plan: Plan,
    layout: Layout,
}

/// Some buckets, each with its program.
struct Tier {
    packer: Packer,
    /// By row length.
    steps: BTreeMap<usize, BucketStep>,
}

#[derive(Clone)]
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
        let tier = |lengths: &[usize], capacity: &dyn Fn(usize) -> usize| -> Result<Tier> {
            let buckets = Buckets::new(lengths.iter().copied())?;
            let mut options = packed::options(buckets, architecture.shape(), devices.mesh());
            options.micro_batch = MicroBatch::Tokens(settings.batch.micro_batch_tokens);
            let mut steps = BTreeMap::new();
            for &length in options.buckets.lengths() {
                let rows = options.micro_batch_rows(length);
                let dims = [capacity(length).div_ceil(rows), rows, length];
                let program =
                    program(&ShardMap::for_devices(devices), architecture, settings, goal, dims)?;
                let method = settings.loss.method();
                let inputs = (method.updates, &program::columns(&method, &dims)[..]);
                let program = StepProgram::new(devices, &program, inputs, reference.as_ref())?;
                steps.insert(length, BucketStep { dims, program });
            }
            Ok(Tier { packer: Packer::new(options)?, steps })
        };
        let usual_rows = |length| capacity::usual_rows(settings, length);
        let mut tiers = vec![tier(&settings.batch.buckets, &usual_rows)?];
        // A demonstration is one sequence.
        if goal == Goal::Reward && settings.max_episode_tokens() > settings.max_tokens() {
            tiers.push(tier(&[settings.longest_row()], &|_| most_rows(settings))?);
        }
        let settings = settings.clone();
        Ok(Self { settings, goal, tiers, plan: Plan::default(), layout: Layout::default() })
    }

    pub(super) fn programs(&self) -> Vec<Arc<StepProgram>> {
        let steps = self.tiers.iter().flat_map(|tier| tier.steps.values());
        steps.map(|step| Arc::clone(&step.program)).collect()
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
        let sequences = self.credit(groups);
        let BucketStep { dims, program } = self.arrange(&sequences)?;
        let method = self.settings.loss.method();
        let rows = self.layout.rows();
        let whole_column = |used: &[u8]| {
            // A large array of zeros takes neither time nor memory until it is written to.
            let mut column = vec![0; dims.iter().product::<usize>() * size_of::<f32>()];
            column[..used.len()].copy_from_slice(used);
            Ok(column)
        };
        let mut columns = packed::token_columns(&rows, |at| sequences[at].tokens(), whole_column)?;
        let credit = |at: usize| sequences[at].credit;
        let sampled = |at: usize| Values::PerToken(sequences[at].log_probabilities());
        let is_last = |at: usize, token| f32::from(token + 1 == sequences[at].sampled.end);
        type Writer<'w> = &'w dyn Fn(&mut [f32]) -> Result<()>;
        let writers: [Writer<'_>; 5] = [
            &|out| rows.write_column_with(out, |at, token| sequences[at].weight(token)),
            &|out| rows.write_column(out, |at| Values::Constant(credit(at).advantage)),
            &|out| rows.write_column(out, sampled),
            &|out| rows.write_column_with(out, is_last),
            &|out| rows.write_column(out, |at| Values::Constant(credit(at).standing)),
        ];
        let mut values = vec![0f32; rows.elements()];
        for write in &writers[..loss_columns(&method)] {
            write(&mut values)?;
            columns.push(whole_column(as_bytes(&values))?);
        }
        let Summary { tokens, shared_tokens, .. } = self.plan.summary();
        let fill = tokens as f64 / rows.elements().max(1) as f64;
        let schedule = self.settings.optimizer().schedule(version, rate, method.updates);
        let feed = program.feed(&schedule, self.layout.shape()[0], columns);
        Ok(PackedStep { feed, tokens, shared_tokens, fill })
    }

    /// Lays out `sequences`, and returns the program that takes them.
    fn arrange(&mut self, sequences: &[CreditedSequence<'_>]) -> Result<BucketStep> {
        let sequences = Vec::from_iter(sequences.iter().map(CreditedSequence::to_pack));
        for Tier { packer, steps } in &mut self.tiers {
            if self.settings.batch.share_prefixes {
                packer.plan_tries(&sequences, &mut self.plan)?;
            } else {
                packer.plan(sequences.iter().map(|it| it.tokens.len()), &mut self.plan)?;
            }
            self.layout.arrange(&self.plan);
            let step = &steps[&self.plan.row_length()];
            if self.layout.shape()[0] <= step.dims[0] {
                return Ok(step.clone());
            }
        }
        Err(Error::invalid(format!(
            "a step's {} tokens do not fit its rows: an episode is longer than the settings allow",
            self.plan.summary().tokens
        )))
    }

    /// The sequences that have a gradient.
    fn credit<'e>(&self, groups: &'e [ScoredGroup]) -> Vec<CreditedSequence<'e>> {
        let Settings { loss, sampling, .. } = &self.settings;
        let longest_turn = sampling.max_new_tokens.min(self.settings.max_tokens());
        let length = Some(loss.fixed_length).filter(|&it| it > 0).unwrap_or(longest_turn);
        let method = loss.method();
        let weigh = credit::weigher(method.average, length, groups);
        let paid = Vec::from_iter(groups.iter().flat_map(|group| rewards(&group.episodes)));
        let mut standings = credit::advantages(Advantage::Centered, &paid).into_iter();
        let mut credited = Vec::new();
        for group in groups {
            let advantages = match self.goal == Goal::Reward {
                true => credit::advantages(method.advantage, &rewards(&group.episodes)),
                false => vec![1.0; group.episodes.len()],
            };
            let has_other_terms = loss.acts_without_advantage(group.staleness);
            for (episode, advantage) in group.episodes.iter().zip(advantages) {
                // A demonstration has no reward.
                let standing = standings.next().unwrap_or(0.0);
                // One with no advantage and no other term adds nothing but its share of the weights.
                if advantage != 0.0 || has_other_terms {
                    let credit = Credit { advantage, standing, weight: weigh(episode) };
                    credited.extend(credit.for_sequences(episode));
                }
            }
        }
        credited
    }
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
