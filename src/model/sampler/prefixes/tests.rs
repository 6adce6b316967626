use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::model::{Draw, Precision, Scorer};
use crate::random::Random;
use crate::spmd::DeviceSettings;

const MAX_TOKENS: usize = 48;
const FOLDER: &str = "tests/data/reference/tied";

struct Bench {
    sampler: PrefixSampler,
    scorer: Scorer,
    weights: Weights,
    /// The same numbers, which the sampler must take for another version.
    newer_weights: Weights,
}

impl Bench {
    fn new(devices: &Devices, sizes: SamplerSettings, temperature: Option<f64>) -> Self {
        let architecture = Architecture::read(FOLDER.as_ref()).unwrap();
        let [weights, newer_weights] =
            [(); 2].map(|()| Weights::load(devices, &architecture, FOLDER.as_ref()).unwrap());
        let precision = Precision::Float32;
        let sizes = SamplerSettings { prefill_rows: 2, prefill_tokens: 5, precision, ..sizes };
        Self {
            sampler: PrefixSampler::new(devices, &architecture, &sizes, MAX_TOKENS, temperature)
                .unwrap(),
            scorer: Scorer::new(devices, &architecture, weights.clone()),
            weights,
            newer_weights,
        }
    }

    /// Draws one token after each prompt, all at once, and returns how many of its tokens were cached.
    fn cached(&mut self, prompts: &[(u64, &[u32])]) -> Vec<usize> {
        for (number, &(owner, tokens)) in (0..).zip(prompts) {
            self.sampler.start(continuation(number, Some(owner), tokens)).unwrap();
        }
        let mut cached = BTreeMap::new();
        while !self.sampler.is_idle() {
            for drawn in self.sampler.step(&self.weights).unwrap() {
                cached.insert(drawn.number, drawn.reused_tokens);
                self.sampler.end(drawn.number);
            }
        }
        cached.into_values().collect()
    }

    /// The log-probability of the last token of each sequence.
    fn score(&mut self, sequences: &[Vec<u32>]) -> Vec<f32> {
        let scores =
            self.scorer.score(&Vec::from_iter(sequences.iter().map(Vec::as_slice)), true).unwrap();
        scores.iter().map(|all| *all.last().unwrap()).collect()
    }
}

fn devices(mesh: &str) -> Devices {
    DeviceSettings { mesh: mesh.into(), ..Default::default() }.open().unwrap()
}

fn continuation(number: u64, owner: Option<u64>, tokens: &[u32]) -> Continuation {
    Continuation { number, owner, tokens: tokens.into(), seed: number, draw: Draw::default() }
}

#[test]
fn whatever_is_reused_copied_or_cut_off_each_token_has_its_own_log_probability() {
    let sizes = SamplerSettings { slots: 4, cache_tokens: 2 * MAX_TOKENS, ..Default::default() };
    let mut bench = Bench::new(&devices("").without_host_kernels(), sizes, Some(1.0));
    let mut random = Random::new(1);
    let mut sequences = vec![Vec::from_iter((0..30).map(|_| random.below(32) as u32))];
    let mut open = BTreeSet::new();
    let mut found = Vec::new();
    let mut reused = 0;
    for _ in 0..800 {
        while open.len() < 6 && random.below(2) == 0 {
            let earlier = &sequences[sequences.len() - 1 - random.below(sequences.len().min(6))];
            let kept = earlier.len().min(40).saturating_sub(random.below(3) * random.below(6));
            let mut tokens = earlier[..kept].to_vec();
            tokens.extend(
                (0..random.below(4) + usize::from(kept == 0)).map(|_| random.below(32) as u32),
            );
            let number = sequences.len() as u64;
            bench
                .sampler
                .start(continuation(number, Some(random.below(3) as u64), &tokens))
                .unwrap();
            sequences.push(tokens);
            open.insert(number);
        }
        if random.below(8) == 0 {
            open.pop_last().into_iter().for_each(|number| bench.sampler.end(number));
            bench.sampler.disown(random.below(3) as u64);
        }
        for drawn in bench.sampler.step(&bench.weights).unwrap() {
            let sequence = &mut sequences[drawn.number as usize];
            sequence.push(drawn.token);
            found.push((sequence.clone(), drawn.log_probability));
            if sequence.len() < MAX_TOKENS && random.below(3) > 0 {
                bench.sampler.go_on(&drawn).unwrap();
            } else {
                bench.sampler.end(drawn.number);
                open.remove(&drawn.number);
                reused += drawn.reused_tokens;
            }
        }
    }
    assert!(found.len() > 300 && reused > 1000, "{} draws, {reused} tokens reused", found.len());
    let (sequences, found): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    for (found, expected) in found.into_iter().zip(bench.score(&sequences)) {
        assert!((found - expected).abs() < 1e-4, "{found}, not {expected}");
    }
}

#[test]
fn a_prompt_is_computed_once_and_anew_under_new_weights_for_all_but_the_episode_that_had_it() {
    let mut bench = Bench::new(&devices(""), SamplerSettings::default(), Some(1.0));
    let prompt = &Vec::from_iter(1..22)[..];
    let longer = &Vec::from_iter(1..25)[..];
    assert_eq!(bench.cached(&[(7, prompt), (8, prompt), (9, prompt)]), [0, 20, 20]);
    bench.weights = bench.newer_weights.clone();
    assert_eq!(bench.cached(&[(7, longer), (6, longer)]), [21, 0]);
    assert_eq!(bench.cached(&[(5, longer)]), [23]);
}

#[test]
fn each_continuation_draws_from_its_own_share_of_the_likeliest_tokens() {
    const DRAWS: u64 = 1000;
    let mut bench =
        Bench::new(&devices("tp=2"), SamplerSettings { slots: 16, ..Default::default() }, None);
    let prompt = [3, 1, 4];
    let scores =
        bench.score(&Vec::from_iter((0..32).map(|token| [&prompt[..], &[token]].concat())));
    let mut likeliest = Vec::from_iter(0..32);
    likeliest.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let limits =
        [(0.0, 0, 1.0), (0.5, 0, 1.0), (1.0, 3, 1.0), (2.0, 0, 0.3), (1.0, 8, 0.6), (1.0, 0, 0.0)];
    let draws = limits.map(|(temperature, top_k, top_p)| Draw { temperature, top_k, top_p });
    let mut counts = draws.map(|_| [0.0; 32]);
    for round in 0..DRAWS / 2 {
        // Rows with different limits share each call.
        for number in 12 * round..12 * (round + 1) {
            let draw = draws[number as usize % 6];
            bench
                .sampler
                .start(Continuation { draw, ..continuation(number, None, &prompt) })
                .unwrap();
        }
        while !bench.sampler.is_idle() {
            for drawn in bench.sampler.step(&bench.weights).unwrap() {
                counts[drawn.number as usize % 6][drawn.token as usize] += 1.0;
                bench.sampler.end(drawn.number);
            }
        }
    }
    for (Draw { temperature, top_k, top_p }, counts) in draws.into_iter().zip(counts) {
        let weight =
            |&token: &usize| ((scores[token] - scores[likeliest[0]]) / temperature.max(1e-6)).exp();
        let top = &likeliest[..if top_k == 0 { 32 } else { top_k as usize }];
        let mass = |tokens: &[usize]| tokens.iter().map(weight).sum::<f32>();
        let size = (1..=top.len()).find(|&size| mass(&top[..size]) >= top_p * mass(top)).unwrap();
        for (rank, token) in likeliest.iter().enumerate() {
            let share = if rank < size { weight(token) / mass(&top[..size]) } else { 0.0 };
            let expected = share * DRAWS as f32;
            let allowed =
                4.0 * (expected * (1.0 - share)).sqrt() + f32::from(rank < size && size > 1);
            assert!(
                (counts[*token] - expected).abs() <= allowed,
                "{temperature} {top_k} {top_p}: {counts:?}"
            );
        }
    }
}
