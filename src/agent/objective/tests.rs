//! The whole step, on the real plugin: against worked cases here, and PyTorch in `reference`.

mod reference;
mod sharing;

use super::credit::{advantages, weigher};
use super::*;
use crate::DType;
use crate::agent::testing::{Tiny, assert_close, episode};
use crate::agent::{Advantage, Average, Preset};
use crate::device_kernels::{Distribution, sample};
use crate::model::step::State;
use crate::model::{AdamW, Scorer};
use crate::shard::Spec;
use crate::spmd::{Array, ShardMap};

struct Trainee {
    objective: Objective,
    state: State,
}

impl Trainee {
    fn new(tiny: &Tiny, settings: &Settings, goal: Goal) -> Self {
        let Tiny { devices, architecture, weights, .. } = tiny;
        let parameters = architecture.parameters(devices.mesh()).unwrap().trained;
        let reference = (settings.loss.kl > 0.0).then(|| weights.clone());
        Self {
            objective: Objective::new(devices, architecture, settings, goal, reference).unwrap(),
            state: State::new(devices, &parameters, weights.clone()).unwrap(),
        }
    }

    /// One whose [`Trainee::gradients`] can be read, since its mean is the last gradient.
    fn frozen(tiny: &Tiny, settings: &Settings) -> Self {
        let optimizer =
            AdamW { learning_rate: 0.0, beta1: 0.0, max_gradient_norm: 0.0, ..AdamW::default() };
        Self::new(tiny, &Settings { optimizer, ..settings.clone() }, Goal::Reward)
    }

    fn step(&mut self, groups: &[ScoredGroup]) -> StepMetrics {
        let rate = self.objective.settings.optimizer.rate(self.state.version, 0.0);
        let batch = self.objective.pack(groups, self.state.version, rate).unwrap();
        let sums =
            self.state.advance(&batch.feed.upload().unwrap()).unwrap().sums.to_vec().unwrap();
        let metrics = StepMetrics { gradient_norm: sums[1], ..StepMetrics::default() };
        self.objective.measure(&sums[2..], metrics)
    }

    fn gradients(&self) -> Vec<Vec<f32>> {
        download(&self.state.moments[..self.state.weights.trained.len()])
    }
}

fn download(arrays: &[Array]) -> Vec<Vec<f32>> {
    arrays.iter().map(|array| array.to_vec().unwrap()).collect()
}

fn scored(episodes: Vec<Trajectory>) -> ScoredGroup {
    ScoredGroup { staleness: 0, episodes }
}

fn small_batches(buckets: &[usize]) -> Settings {
    let mut settings = Settings::default();
    settings.batch.groups = 2;
    settings.batch.group_size = 4;
    settings.batch.buckets = buckets.into();
    settings.batch.micro_batch_tokens = 16;
    settings
}

/// Makes each sampling log-probability the model's own minus `drift`.
fn sampled_by(tiny: &Tiny, mut episode: Trajectory, drift: impl Fn(usize) -> f32) -> Trajectory {
    let mut scorer = Scorer::new(&tiny.devices, &tiny.architecture, tiny.weights.clone());
    for (at, score) in (1..).zip(scorer.score(&[&episode.tokens], false).unwrap().remove(0)) {
        episode.log_probabilities[at] = score - drift(at);
    }
    episode
}

/// For each token of the vocabulary, whether its embedding got a gradient.
fn tokens_with_gradient(trainee: &Trainee) -> Vec<usize> {
    let gradients = trainee.gradients();
    let rows = gradients[gradients.len() - 2].chunks(16).enumerate();
    rows.filter(|(_, row)| row.iter().any(|&it| it != 0.0)).map(|(token, _)| token).collect()
}

#[test]
fn advantages_follow_the_formula() {
    for (preset, size) in
        [(Preset::Grpo, 0.866024), (Preset::DrGrpo, 0.5), (Preset::Rloo, 2.0 / 3.0)]
    {
        let kind = crate::agent::LossSettings { preset, ..Default::default() }.method().advantage;
        let found = advantages(kind, &[1.0, 0.0, 0.0, 1.0]);
        assert_close(&found, &[size, -size, -size, size], 1e-6, "advantages");
    }
}

#[test]
fn each_average_weighs_tokens_as_it_says() {
    let groups = [scored(vec![
        episode(&[0; 2], &[0, 1], 0.0, 0),
        episode(&[0; 5], &[0, 1, 0, 1, 1], 0.0, 0),
    ])];
    for (average, expected) in
        [(Average::Tokens, 1.75), (Average::Sequences, 2.5), (Average::Fixed, 0.4375)]
    {
        let weight = weigher(average, 8, &groups);
        let episodes = &groups[0].episodes;
        // The tokens' losses are [4] and [1, 1, 1].
        assert_eq!(4.0 * weight(&episodes[0]) + 3.0 * weight(&episodes[1]), expected);
    }
}

#[test]
fn imitation_is_the_mean_cross_entropy_of_the_sampled_tokens() {
    let tiny = Tiny::open("qwen2", "");
    let mut settings = small_batches(&[8]);
    settings.loss.average = Some(Average::Tokens);
    let mut trainee = Trainee::new(&tiny, &settings, Goal::Imitation);
    let episodes = [(&[1, 2, 3, 4][..], &[0, 1, 0, 1][..]), (&[5, 6], &[0, 1])]
        .map(|(tokens, mask)| sampled_by(&tiny, episode(tokens, mask, 0.0, 0), |_| 0.0));
    let [first, second] = episodes.each_ref().map(|it| &it.log_probabilities);
    let expected = -(first[1] + first[3] + second[1]) / 3.0;
    let groups = [scored(episodes.into())];
    let [before, after] = [(); 2].map(|()| trainee.step(&groups).loss);
    assert_close(&[before], &[expected], 1e-5, "loss");
    assert!(after < before);
}

#[test]
fn equal_rewards_give_exactly_no_advantage() {
    let kinds = [Advantage::Normalized, Advantage::Centered, Advantage::LeaveOneOut];
    for (count, kind) in (2..70).flat_map(|count| kinds.map(|kind| (count, kind))) {
        for reward in [0.7, 0.1, 1e-3, 12_345.678] {
            assert_eq!(advantages(kind, &vec![reward; count]), vec![0.0; count]);
        }
    }
}

#[test]
fn the_samplers_distribution_takes_the_temperature() {
    let devices = Tiny::open("untied", "").devices;
    let map = ShardMap::new(devices.mesh());
    let constant = |dtype, values: &[f64]| map.graph().vector(dtype, values).unsqueeze(0);
    let distribution = Distribution::new(&map, constant(DType::F32, &[2.0, 0.0]), 0.5);
    let drawn = sample(&distribution, constant(DType::U32, &[1.0, 2.0]));
    for token in [drawn, drawn.full_like(0.0)] {
        map.output(distribution.log_probability(token), Spec::default());
    }
    let outputs = devices.compile(&map.program()).unwrap().run(Vec::new()).unwrap().0;
    assert_close(&download(&outputs).concat(), &[-0.01815; 2], 1e-4, "log-probability");
}

#[test]
fn a_tools_tokens_and_a_final_zero_stay_and_only_sampled_ones_carry_loss() {
    let tiny = Tiny::open("untied", "");
    let tokens = [5, 10, 11, 20, 21, 22, 12, 0];
    let mask = [0, 1, 1, 0, 0, 0, 1, 1];
    // Each position has a drift of its own, so their mean tells which ones carried loss.
    let drift = |at: usize| -0.01 * (1 << at) as f32;
    let member = |reward| sampled_by(&tiny, episode(&tokens, &mask, reward, 0), drift);
    let mut settings = small_batches(&[16]);
    settings.loss.entropy_bonus = 0.1;
    let mut trainee = Trainee::frozen(&tiny, &settings);
    let groups = [scored(vec![member(1.0), member(0.0)])];
    assert_eq!(trainee.objective.pack(&groups, 0, 0.0).unwrap().tokens, 16);
    let mismatch = trainee.step(&groups).mismatch;
    assert_close(&[mismatch], &[0.01 * (2.0 + 4.0 + 64.0 + 128.0) / 4.0], 1e-4, "mismatch");
    assert_eq!(tokens_with_gradient(&trainee), [5, 10, 11, 12, 20, 21, 22]);
}

#[test]
fn no_episode_is_trained_to_predict_its_neighbour() {
    let tiny = Tiny::open("untied", "");
    let member =
        |tokens, mask, reward| sampled_by(&tiny, episode(tokens, mask, reward, 0), |_| 0.0);
    let groups =
        [scored(vec![member(&[1, 2, 3, 4], &[0, 0, 1, 1], 1.0), member(&[5, 6], &[0, 1], 0.0)])];
    let mut settings = small_batches(&[6]);
    settings.loss.average = Some(Average::Tokens);
    settings.batch.micro_batch_tokens = 6;
    let mut trainee = Trainee::frozen(&tiny, &settings);
    assert_eq!(trainee.objective.pack(&groups, 0, 0.0).unwrap().fill, 1.0, "they share a row");
    let metrics = trainee.step(&groups);
    // Two tokens with the advantage and one against it, all predicted as when they were alone.
    assert_close(&[metrics.loss], &[-(0.5f32.sqrt()) / 3.0], 1e-4, "loss");
    assert!(metrics.mismatch < 1e-5);
    assert_eq!(tokens_with_gradient(&trainee), [1, 2, 3, 5], "4 and 6 predict nothing");
}

#[test]
fn episodes_without_advantage_still_count_in_the_average() {
    let tiny = Tiny::open("untied", "");
    let pair = |rewards: [f32; 2]| {
        let member = |token, reward| episode(&[1, token], &[0, 1], reward, 0);
        scored(vec![member(2, rewards[0]), member(3, rewards[1])])
    };
    let mut trainee = Trainee::frozen(&tiny, &small_batches(&[8]));
    let alone = trainee.step(&[pair([1.0, 0.0])]).gradient_norm;
    let diluted = trainee.step(&[pair([1.0, 0.0]), pair([0.7, 0.7])]).gradient_norm;
    assert_close(&[diluted], &[alone / 2.0], 1e-5, "gradient norm");
    assert_eq!(trainee.step(&[pair([0.7, 0.7])]).gradient_norm, 0.0);
}

#[test]
fn a_stale_group_of_equal_rewards_is_still_held_near_its_sampler() {
    let tiny = Tiny::open("untied", "");
    let member = || sampled_by(&tiny, episode(&[1, 2], &[0, 1], 1.0, 0), |_| -2.0);
    let stale = ScoredGroup { staleness: 1, episodes: vec![member(), member()] };
    let metrics = Trainee::frozen(&tiny, &small_batches(&[8])).step(&[stale]);
    assert_close(&[metrics.loss], &[0.3 * (2.0 - 0.25)], 1e-4, "loss");
    assert!(metrics.gradient_norm > 0.0);
}

#[test]
#[ignore = "compiles for a third of a minute"]
fn long_each_bucket_compiles_once_whatever_the_batches() {
    let tiny = Tiny::open("untied", "");
    let mut settings = small_batches(&[128, 256, 512]);
    settings.sampling.max_tokens = 317;
    let mut trainee = Trainee::new(&tiny, &settings, Goal::Reward);
    let mut used = Vec::new();
    for (length, groups) in [(60, 2), (250, 2), (317, 2), (317, 1), (5, 1)] {
        let mask: Vec<_> = (0..length).map(|at| u8::from(at > 0)).collect();
        let member = |reward| episode(&vec![reward as u32; length], &mask, reward, 0);
        let groups: Vec<_> = (0..groups).map(|_| scored(vec![member(0.0), member(1.0)])).collect();
        assert!(trainee.step(&groups).gradient_norm > 0.0);
        used.push(trainee.objective.plan.row_length());
    }
    assert_eq!(used, [128, 256, 512, 512, 128]);
    assert_eq!(tiny.devices.client().compiles(), 3);
}
