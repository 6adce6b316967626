//! The ways in which configs spell windows and rotary tables, against transformers.

use std::fs;
use std::path::Path;

use keepfed::model::{Architecture, Sampler, Scorer, Weights};
use keepfed::shard::{ModelFamily, SlidingWindow, TransformerShape};
use safetensors::SafeTensors;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::sampler::{drain, sizes};
use crate::support::{assert_fails, assert_near, copy_folder};
use crate::{devices, load};

const REFERENCE: &str = "tests/data/reference";

/// A stored model under another config, as `scripts/reference_training.py` scored it.
#[derive(Deserialize)]
struct Variant {
    model: String,
    drop: Vec<String>,
    set: Map<String, Value>,
    tokens: Vec<u32>,
    logprobs: Vec<f32>,
}

impl Variant {
    fn all() -> Vec<Self> {
        let text = fs::read_to_string(Path::new(REFERENCE).join("variants.jsonl")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn folder(&self) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        copy_folder(Path::new(REFERENCE).join(&self.model), folder.path());
        let path = folder.path().join("config.json");
        let mut config: Map<String, Value> = keepfed::files::read_json(&path).unwrap();
        config.retain(|key, _| !self.drop.contains(key));
        config.extend(self.set.clone());
        fs::write(path, Value::from(config).to_string()).unwrap();
        folder
    }
}

#[test]
fn every_variant_matches_transformers_beside_another_sequence() {
    let variants = Variant::all();
    assert_eq!(variants.len(), 6);
    for variant @ Variant { tokens, logprobs, .. } in &variants {
        let (devices, architecture, weights) = load(variant.folder(), "").unwrap();
        let short = tokens.len() / 4 + 8;
        let mut scorer = Scorer::new(&devices, &architecture, weights);
        let scores = scorer.score(&[tokens, &tokens[..short]], true).unwrap();
        assert_near(&scores[0], logprobs, 5e-5);
        assert_near(&scores[1], &logprobs[..short - 1], 5e-5);
    }
}

#[test]
fn the_text_model_is_taken_out_of_a_gemma_that_sees_images() {
    let variant = &Variant::all()[1];
    for prefix in ["language_model.model.", "model.language_model."] {
        let folder = variant.folder();
        let [config, weights] =
            ["config.json", "model.safetensors"].map(|it| folder.path().join(it));
        let text: Value = keepfed::files::read_json(&config).unwrap();
        fs::write(config, json!({ "model_type": "gemma3", "text_config": text }).to_string())
            .unwrap();
        let bytes = fs::read(&weights).unwrap();
        let stored = SafeTensors::deserialize(&bytes).unwrap();
        let write_with = |others: &[&str]| {
            let own = stored.iter().map(|(name, it)| (name.replacen("model.", prefix, 1), it));
            let any = stored.tensor("model.norm.weight").unwrap();
            let all = own.chain(others.iter().map(|&name| (name.to_owned(), any.clone())));
            fs::write(&weights, safetensors::serialize(all, None).unwrap()).unwrap();
        };
        write_with(&["vision_tower.post_layernorm.bias", "model.multi_modal_projector.weight"]);
        let (devices, architecture, weights) = load(&folder, "").unwrap();
        let scores = Scorer::new(&devices, &architecture, weights).score(&[&variant.tokens], false);
        assert_near(&scores.unwrap()[0], &variant.logprobs, 5e-5);
        write_with(&["audio_tower.weight"]);
        assert_fails(load(&folder, ""), &["holds audio_tower.weight"]);
    }
}

/// The sampler draws what it likes, so only the draws that hit the stored token can be compared.
#[test]
fn the_sampler_matches_transformers_far_past_the_window() {
    let variant @ Variant { tokens, logprobs, .. } = &Variant::all()[0];
    let (devices, architecture, weights) = load(variant.folder(), "").unwrap();
    let window = architecture.shape().sliding_window.as_ref().unwrap().tokens;
    let mut sampler = Sampler::new(&devices, &architecture, &sizes(8, 8, 16), 400, 1.0).unwrap();
    sampler.start(&tokens[..window], &Vec::from_iter(0..8)).unwrap();
    let mut hits = 0;
    for (&next, &expected) in tokens[window..].iter().zip(&logprobs[window - 1..]) {
        for drawn in drain(&mut sampler, &weights) {
            if drawn.token == next {
                assert_near(&[drawn.log_probability], &[expected], 5e-5);
                hits += 1;
            }
            sampler.feed(drawn.slot, &[next]).unwrap();
        }
    }
    assert!(hits > 30, "{hits}");
}

#[test]
fn a_shape_of_any_family_becomes_the_config_that_describes_it() {
    let mut shape = TransformerShape::default();
    for &family in ModelFamily::ALL {
        shape.family = family;
        shape.sliding_window = None;
        assert_eq!(Architecture::new(&shape).unwrap().shape(), &shape);
        shape.sliding_window = Some(SlidingWindow { tokens: 3, layers: vec![false, true] });
        match Architecture::new(&shape) {
            refused if family == ModelFamily::LLAMA => assert_fails(refused, &["sliding_window"]),
            made => assert_eq!(made.unwrap().shape(), &shape),
        }
    }
}

/// Both models keep their scales at 1, whatever is stored for that, and so find all tokens about as
/// likely. With Llama's ones Gemma's last scale would be 2, and its logits twice as far apart.
#[test]
fn a_new_gemma_starts_with_the_spread_of_logits_that_a_new_llama_has() {
    let [llama, gemma] = [ModelFamily::LLAMA, ModelFamily::GEMMA3].map(|family| {
        let mut shape = TransformerShape::default();
        shape.family = family;
        shape.vocabulary = 256;
        let devices = devices("data=1,fsdp=1,tp=1");
        let architecture = Architecture::new(&shape).unwrap();
        let weights = Weights::random(&devices, &architecture, 1).unwrap();
        let tokens = Vec::from_iter(0..256);
        let scores = Scorer::new(&devices, &architecture, weights).score(&[&tokens], false);
        scores.unwrap()[0].iter().map(|it| (it + 256f32.ln()).abs()).sum::<f32>()
    });
    assert!((0.7..1.4).contains(&(gemma / llama)), "{gemma} and {llama}");
}
