//! The sampler and its cache, against the forward pass that training uses.

use keepfed::model::{Architecture, Precision, Sampled, Sampler, SamplerSettings, Scorer, Weights};
use keepfed::shard::{ModelFamily, SlidingWindow, TransformerShape};
use keepfed::spmd::Devices;

use crate::support::{assert_fails, assert_near, copy_folder};
use crate::{GEMMA, MISTRAL, TIED, UNTIED, load};

pub(crate) fn sizes(slots: usize, decode_rows: usize, prefill_tokens: usize) -> SamplerSettings {
    let mut settings = SamplerSettings::default();
    (settings.slots, settings.decode_rows) = (slots, decode_rows);
    (settings.prefill_rows, settings.prefill_tokens) = (2, prefill_tokens);
    settings.precision = Precision::Float32;
    settings
}

fn with_cache(cache_tokens: usize, mut settings: SamplerSettings) -> SamplerSettings {
    settings.cache_tokens = cache_tokens;
    settings
}

pub(crate) fn drain(sampler: &mut Sampler, weights: &Weights) -> Vec<Sampled> {
    let step = || (!sampler.is_idle()).then(|| sampler.step(weights).unwrap());
    std::iter::from_fn(step).flatten().collect()
}

/// Plays three groups, twice over the same slots, with a tool's reply after every third token. Two
/// of the prompts begin alike, for more than a page. Each drawn token must have the scorer's log-probability.
fn play(model: (Devices, Architecture, Weights), settings: &SamplerSettings) -> Vec<Vec<u32>> {
    let (devices, architecture, weights) = model;
    let mut sampler = Sampler::new(&devices, &architecture, settings, 48, 1.0).unwrap();
    let (mut scorer, mut played) =
        (Scorer::new(&devices, &architecture, weights.clone()), Vec::new());
    for round in 0..2 {
        let mut open = Vec::new();
        let [long, short] = [&[1, 9, 4, 4, 0, 7, 30][..], &[5, 6]]
            .map(|own| Vec::from_iter((2..21).chain(own.iter().copied())));
        for (prompt, size) in [(&[3][..], 2), (&long, 3), (&short, 1)] {
            let seeds: Vec<_> = (0..size).map(|member| 10 * round + member).collect();
            let slots = sampler.start(prompt, &seeds).unwrap();
            open.extend(slots.into_iter().map(|slot| (slot, prompt.to_vec())));
        }
        for turn in 1..=7 {
            let drawn = drain(&mut sampler, &weights);
            assert_eq!(drawn.len(), open.len());
            for Sampled { slot, token, log_probability, .. } in drawn {
                let tokens = &mut open.iter_mut().find(|it| it.0 == slot).unwrap().1;
                let known = tokens.len();
                tokens.push(token);
                let expected = scorer.score(&[tokens], false).unwrap()[0][known - 1];
                assert_near(&[log_probability], &[expected], 5e-5);
                tokens.extend(if turn % 3 == 0 { &[30, 0, 8, 2][..] } else { &[] });
                match turn {
                    7 => sampler.release(slot).unwrap(),
                    _ => sampler.feed(slot, &tokens[known..]).unwrap(),
                }
            }
        }
        played.extend(open.into_iter().map(|it| it.1));
    }
    played
}

#[test]
fn sizes_and_meshes_change_neither_the_tokens_nor_their_log_probabilities() {
    let play = |mesh, settings| play(load(TIED, mesh).unwrap(), &settings);
    let plain = play("", sizes(6, 6, 8));
    assert_ne!(plain[0], plain[1], "members of a group draw on their own");
    assert_eq!(play("", sizes(9, 2, 3)), plain);
    assert_eq!(play("", with_cache(48, sizes(6, 6, 8))), plain);
    assert_eq!(play("fsdp=2,tp=2", with_cache(96, sizes(6, 4, 4))), plain);
    assert_eq!(play("data=2,tp=4", sizes(8, 8, 4)), plain);
}

#[test]
fn windows_slide_over_the_cache_as_they_do_over_a_row() {
    let plain = play(load(GEMMA, "").unwrap(), &sizes(6, 6, 8));
    let cramped = with_cache(64, sizes(6, 4, 3));
    assert_eq!(play(load(GEMMA, "fsdp=2,tp=2").unwrap(), &cramped), plain);
    play(load(MISTRAL, "").unwrap(), &sizes(6, 6, 8));
}

/// The second is rounded by the host as it loads, and the first by the device.
#[test]
fn a_sampler_in_bfloat16_takes_float32_weights_and_follows_when_they_change() {
    let (devices, architecture, wide) = load(TIED, "tp=2").unwrap();
    let narrow =
        Weights::load_as(Precision::Bfloat16, &devices, &architecture, TIED.as_ref()).unwrap();
    let other = Weights::random(&devices, &architecture, 1).unwrap();
    let mut settings = sizes(1, 1, 4);
    settings.precision = Precision::Bfloat16;
    let mut sampler = Sampler::new(&devices, &architecture, &settings, 8, 1.0).unwrap();
    let drawn = [&wide, &narrow, &other, &wide].map(|weights| {
        sampler.start(&[1, 9, 4], &[7]).unwrap();
        let drawn = drain(&mut sampler, weights)[0];
        sampler.release(drawn.slot).unwrap();
        drawn
    });
    assert!(drawn[0] == drawn[1] && drawn[0] != drawn[2] && drawn[0] == drawn[3], "{drawn:?}");

    let mut sampler = Sampler::new(&devices, &architecture, &sizes(1, 1, 4), 8, 1.0).unwrap();
    sampler.start(&[1], &[7]).unwrap();
    assert_fails(sampler.step(&narrow), &["another precision"]);
}

#[test]
fn a_model_large_enough_for_the_hosts_kernels_agrees_with_the_scorer() {
    let mut shape = TransformerShape::default();
    shape.vocabulary = 512;
    (shape.hidden, shape.head_size, shape.heads, shape.kv_heads) = (256, 32, 8, 4);
    let mut gemma = shape.clone();
    gemma.family = ModelFamily::GEMMA3;
    gemma.sliding_window = Some(SlidingWindow { tokens: 5, layers: vec![true, false] });
    for shape in [shape, gemma] {
        let devices = crate::devices("data=1,fsdp=1,tp=2");
        let architecture = Architecture::new(&shape).unwrap();
        let weights = Weights::random(&devices, &architecture, 1).unwrap();
        play((devices, architecture, weights), &with_cache(96, sizes(8, 8, 4)));
    }
}

#[test]
fn a_row_long_enough_for_tiles_agrees_with_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(TIED, folder.path());
    let path = folder.path().join("config.json");
    let mut config: serde_json::Value = keepfed::files::read_json(&path).unwrap();
    config["max_position_embeddings"] = 1024.into();
    std::fs::write(path, config.to_string()).unwrap();
    let (devices, architecture, weights) = load(folder.path(), "").unwrap();
    let mut sampler = Sampler::new(&devices, &architecture, &sizes(1, 1, 64), 1024, 1.0).unwrap();
    let (mut tokens, mut drawn) = (vec![1], Vec::new());
    let slot = sampler.start(&tokens, &[1]).unwrap()[0];
    for _ in 0..700 {
        let Sampled { token, log_probability, .. } = drain(&mut sampler, &weights)[0];
        tokens.push(token);
        drawn.push(log_probability);
        sampler.feed(slot, &[token]).unwrap();
    }
    // The second shares the row, and lies across the border of two blocks.
    let scores = Scorer::new(&devices, &architecture, weights)
        .score(&[&tokens, &tokens[..301]], true)
        .unwrap();
    assert_near(&scores[0], &drawn, 2e-4);
    assert_near(&scores[1], &drawn[..300], 2e-4);
}

#[test]
fn tokens_are_drawn_as_often_as_their_probability_at_the_temperature_says() {
    const DRAWS: usize = 20_000;
    let (devices, architecture, weights) = load(UNTIED, "").unwrap();
    let mut sampler =
        Sampler::new(&devices, &architecture, &sizes(DRAWS, 1024, 2), 2, 0.5).unwrap();
    sampler.start(&[9], &Vec::from_iter(0..DRAWS as u64)).unwrap();
    let drawn = drain(&mut sampler, &weights);

    let pairs: Vec<_> = (0..32).map(|token| [9, token]).collect();
    let pairs: Vec<_> = pairs.iter().map(|pair| &pair[..]).collect();
    let scores = Scorer::new(&devices, &architecture, weights).score(&pairs, true).unwrap();
    let odds: Vec<_> = scores.iter().map(|score| (score[0] / 0.5).exp()).collect();
    for (token, share) in (0..).zip(odds.iter().map(|it| it / odds.iter().sum::<f32>())) {
        let these: Vec<_> = drawn.iter().filter(|it| it.token == token).collect();
        let expected = share * DRAWS as f32;
        assert_near(&[these.len() as f32], &[expected], 4.0 * expected.sqrt() + 1.0);
        these.iter().for_each(|it| assert_near(&[it.log_probability], &[share.ln()], 1e-4));
    }
}

#[test]
fn misuse_is_an_error_and_leaves_the_sampler_usable() {
    let (devices, architecture, weights) = load(UNTIED, "").unwrap();
    let too_small = Sampler::new(&devices, &architecture, &with_cache(3, sizes(2, 2, 2)), 4, 1.0);
    assert_fails(too_small.map(drop), &["sampler.cache_tokens is 3", "one sequence of 4 tokens"]);
    let mut sampler = Sampler::new(&devices, &architecture, &sizes(2, 2, 2), 4, 1.0).unwrap();
    assert_fails(sampler.start(&[], &[1]), &["needs a token"]);
    assert_fails(sampler.start(&[1; 5], &[1]), &["5 tokens", "limit is 4"]);
    assert_fails(sampler.start(&[32], &[1]), &["outside the vocabulary"]);
    assert_fails(sampler.start(&[1], &[1, 2, 3]), &["2 free slots"]);
    let slot = sampler.start(&[1; 3], &[1]).unwrap()[0];
    assert_fails(sampler.release(slot), &["has just drawn"]);
    assert_eq!(drain(&mut sampler, &weights).len(), 1);
    assert_fails(sampler.feed(slot, &[1, 1]), &["limit is 4"]);
    sampler.release(slot).unwrap();
    assert_eq!(sampler.free_slots(), 2);
}
