//! Tries against plain packing, and episodes of several sequences.

use super::*;
use crate::agent::{Importance, LossSettings, Task};
use crate::random::Random;

/// Every tiny model has these.
const VOCABULARY: usize = 32;
const WITH_VALUE_HEAD: &str = "qwen3";
/// The KL of a new adapter is near 0, and a difference of numbers near 1. Beside this
/// it may be off by 2e-7, which is their rounding.
const LEAST_SCALE: f32 = 1e-3;

/// For an agent whose episodes have up to four sequences, and as many `tokens` in all as one may.
fn agent(loss: LossSettings, buckets: &[usize], tokens: usize) -> Settings {
    let mut settings = small_batches(buckets);
    settings.task = Task::Agent;
    settings.agent.max_calls = 4;
    settings.agent.max_episode_tokens = tokens;
    settings.sampling.max_tokens = tokens;
    settings.sampling.max_new_tokens = 8;
    settings.loss = loss;
    settings
}

fn preset(preset: Preset) -> LossSettings {
    LossSettings { preset, ..LossSettings::default() }
}

fn joined(sequences: &[(&[u32], &[u8])], reward: f32) -> Trajectory {
    let mut joined = Trajectory { reward: Some(reward), ..Trajectory::default() };
    for (tokens, mask) in sequences {
        joined.begin_sequence();
        for (&token, &is_sampled) in tokens.iter().zip(*mask) {
            if is_sampled == 1 { joined.push(token, -3.0, 0) } else { joined.observe(&[token]) }
        }
    }
    joined
}

/// Stale groups whose prompts begin alike. Replies often begin alike too, and some are the same.
/// An episode has a tool's reply, and often a branch that keeps some of what was sampled.
/// No sequence is longer than `11 * scale`.
fn random_groups(seed: u64, scale: usize) -> Vec<ScoredGroup> {
    let random = &mut Random::new(seed);
    let tokens = |random: &mut Random, most: usize, kinds: usize| {
        Vec::from_iter((0..=random.below(most)).map(|_| random.below(kinds) as u32))
    };
    let reply = |random: &mut Random, episode: &mut Trajectory| {
        for token in tokens(random, scale, 3) {
            episode.push(token, -3.0 - random.uniform() as f32, 0);
        }
    };
    let system = tokens(random, 2 * scale, VOCABULARY);
    let mut groups = Vec::new();
    for _ in 0..2 {
        let prompt = [&system[..], &tokens(random, 4 * scale, VOCABULARY), &[7]].concat();
        let mut episodes = Vec::new();
        for _ in 0..3 {
            let mut episode = Trajectory::default();
            episode.observe(&prompt);
            reply(random, &mut episode);
            episode.observe(&tokens(random, scale, VOCABULARY));
            reply(random, &mut episode);
            if random.below(3) > 0 {
                let trunk = &episode.tokens;
                let kept = trunk[..=random.below(trunk.len())].to_vec();
                episode.begin_sequence();
                episode.observe(&kept);
                reply(random, &mut episode);
            }
            episodes.push(episode);
        }
        episodes.push(episodes[0].clone());
        episodes.iter_mut().for_each(|episode| episode.reward = Some(random.uniform() as f32));
        groups.push(ScoredGroup { staleness: 1, episodes });
    }
    groups
}

/// The weights move between a step's updates, so ratios leave 1.
fn assert_sharing_changes_nothing(model: &str, mesh: &str, loss: LossSettings, scale: usize) {
    let tiny = Tiny::open(model, mesh);
    let case = format!("{model} on `{mesh}` with {:?}", loss.preset);
    // A group's trie sometimes fits a row, and is sometimes split.
    let row_length = 22 * scale;
    let mut settings = agent(loss, &[row_length], row_length);
    settings.batch.micro_batch_tokens = 2 * row_length;
    settings.optimizer =
        AdamW { learning_rate: 1e-3, beta1: 0.0, epsilon: 1e-2, ..AdamW::default() };
    let mut trainee = Trainee::new(&tiny, &settings, Goal::Reward);
    let mut clipped = 0.0;
    // Long rows take longer.
    for seed in 0..(24 / scale as u64).max(2) {
        let groups = random_groups(seed, scale);
        let before = trainee.state.clone();
        let [(plain, expected), (shared, found)] = [false, true].map(|share_prefixes| {
            trainee.state = before.clone();
            trainee.objective.settings.batch.share_prefixes = share_prefixes;
            let it = trainee.step(&groups);
            let figures = [it.loss, it.gradient_norm, it.entropy, it.mismatch, it.clip_share];
            clipped += it.clip_share;
            let figures = figures.into_iter().chain(it.value_loss).map(|figure| vec![figure]);
            let kl = it.kl.map(|kl| vec![kl, LEAST_SCALE]);
            let arrays = figures.chain(kl).chain(trainee.gradients());
            (trainee.objective.plan.summary(), Vec::from_iter(arrays))
        });
        assert!(plain.shared_tokens == 0 && shared.shared_tokens > 0, "{case}, seed {seed}");
        assert_eq!(shared.tokens + shared.shared_tokens, plain.tokens);
        for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_close(found, expected, 2e-4, &format!("{case}, seed {seed}, array {at}"));
        }
    }
    assert!(clipped > 0.0 || settings.loss.preset != Preset::Gspo, "{case}: the clip never bound");
}

#[test]
fn tries_give_the_loss_and_gradient_of_plain_packing() {
    assert_sharing_changes_nothing("untied", "", preset(Preset::Gspo), 3);
}

#[test]
fn tries_give_the_same_in_tiles_through_a_window_on_a_mesh() {
    let loss = LossSettings { kl: 0.1, entropy_bonus: 0.01, ..preset(Preset::Grpo) };
    assert_sharing_changes_nothing("gemma3", "fsdp=2,tp=2", loss, 25);
}

#[test]
fn tries_give_the_same_advantage_estimates() {
    let loss = LossSettings { gamma: 0.9, ..preset(Preset::Ppo) };
    assert_sharing_changes_nothing(WITH_VALUE_HEAD, "data=2", loss, 3);
}

#[test]
#[ignore = "compiles for minutes"]
fn long_tries_give_the_same_under_every_preset() {
    use Preset::*;
    for method in [Grpo, DrGrpo, Rloo, Dapo, Gspo, Ppo] {
        let [plain, sliding] =
            if method == Ppo { [WITH_VALUE_HEAD; 2] } else { ["adapter", "mistral"] };
        let loss = LossSettings { kl: 0.1, ..preset(method) };
        assert_sharing_changes_nothing(sliding, "", loss.clone(), 40);
        assert_sharing_changes_nothing(plain, "data=2,fsdp=2,tp=2", loss, 3);
    }
}

#[test]
fn advantages_and_averages_count_episodes_and_not_sequences() {
    let tiny = Tiny::open("untied", "");
    let branched = [(&[1, 2, 3][..], &[0, 1, 1][..]), (&[1, 2, 4], &[0, 0, 1]), (&[9], &[0])];
    let groups = [scored(vec![joined(&branched, 1.0), joined(&[(&[1, 5], &[0, 1])], 0.0)])];
    let loss =
        LossSettings { importance: Importance::None, anchor: Some(0.0), ..preset(Preset::DrGrpo) };
    let mut trainee = Trainee::frozen(&tiny, &agent(loss, &[8], 8));
    // Three tokens have the advantage 0.5, and one has -0.5.
    for (average, expected) in [
        (Average::Tokens, -1.0 / 4.0),
        (Average::Sequences, 0.0),
        (Average::Fixed, -1.0 / (2.0 * 8.0)),
    ] {
        trainee.objective.settings.loss.average = Some(average);
        let loss = trainee.step(&groups).loss;
        assert!((loss - expected).abs() < 1e-6, "{average:?} gives {loss}");
    }
    let packed = trainee.objective.pack(&groups, 0, 0.0).unwrap();
    assert_eq!((packed.tokens, packed.shared_tokens), (7, 1), "9 is left out, and 1 is shared");
}

/// With a value head of zeros and `lambda` 1, a token's target is the discounted reward.
#[test]
fn each_sequence_ends_in_its_episodes_reward() {
    let tiny = Tiny::open(WITH_VALUE_HEAD, "");
    let loss = LossSettings { gamma: 0.5, lambda: 1.0, updates: Some(1), ..preset(Preset::Ppo) };
    let mut trainee = Trainee::frozen(&tiny, &agent(loss, &[8], 8));
    let fresh = Weights::random(&tiny.devices, &tiny.architecture, 1).unwrap();
    trainee.state.weights = fresh.extended(&tiny.devices, &tiny.architecture, None, 1).unwrap();
    let branched = [(&[1, 2, 3][..], &[0, 1, 1][..]), (&[1, 2, 4], &[0, 0, 1])];
    let value_loss = trainee.step(&[scored(vec![joined(&branched, 2.0)])]).value_loss.unwrap();
    assert_close(&[value_loss], &[(1.0 + 4.0 + 4.0) / 2.0 / 3.0], 1e-6, "targets 1, 2 and 2");
}

#[test]
fn a_step_of_the_longest_episodes_takes_a_program_with_more_room_and_loses_nothing() {
    let tiny = Tiny::open("untied", "");
    let mut settings = agent(LossSettings::default(), &[8], 8);
    settings.agent.max_calls = 128;
    settings.agent.max_episode_tokens = 0;
    let mut trainee = Trainee::frozen(&tiny, &settings);
    let rows = |tier: &Tier| tier.steps[&8].dims[0] * tier.steps[&8].dims[1];
    assert_eq!(Vec::from_iter(trainee.objective.tiers.iter().map(rows)), [16, 256]);
    let programs = trainee.objective.programs();
    // No two of these fit a row, and they share nothing.
    let sequence = (&[1, 2, 3, 4, 5][..], &[0, 1, 1, 1, 1][..]);
    let groups = |sequences: usize| {
        let member = |number: u8| joined(&vec![sequence; sequences], number.into());
        [(); 2].map(|()| scored((0..4).map(member).collect()))
    };
    let [few, many] = [(2, &programs[0]), (25, &programs[1])].map(|(sequences, program)| {
        let packed = trainee.objective.pack(&groups(sequences), 0, 0.0).unwrap();
        assert!(Arc::ptr_eq(&packed.feed.program, program));
        assert_eq!(packed.tokens, 8 * 5 * sequences as u64);
        let sums = trainee.state.advance(&packed.feed.upload().unwrap()).unwrap().sums;
        // The summed weight, and the entropy by those weights.
        sums.to_vec::<f32>().unwrap()[3..5].to_vec()
    });
    assert_close(&few[..1], &[1.0], 1e-5, "the weights' sum");
    assert_close(&many, &few, 1e-5, "sums");
    let error = trainee.objective.pack(&groups(33), 0, 0.0).err().unwrap();
    assert!(error.to_string().contains("longer than the settings allow"), "{error}");
}
