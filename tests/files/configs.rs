//! A model's files: what changes the mathematics is done, or refused by name.

use std::fs;
use std::path::Path;

use keepfed::files::read_json;
use keepfed::model::{Architecture, Scorer, Weights};
use keepfed::spmd::DeviceSettings;
use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::copy_folder;
use crate::{Scratch, assert_fails};

const TIED: &str = "tests/data/reference/tied";
const GEMMA: &str = "tests/data/reference/gemma3";

fn changed(changes: Value) -> Scratch {
    changed_from(TIED, changes)
}

fn changed_from(model: &str, changes: Value) -> Scratch {
    let folder = Scratch::new();
    copy_folder(model, folder.path());
    let mut config: Value = read_json(folder.path().join("config.json")).unwrap();
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    folder.write("config.json", config.to_string());
    folder
}

fn read(changes: Value) -> keepfed::Result<Architecture> {
    Architecture::read(changed(changes).path())
}

fn log_probabilities(folder: &Path) -> keepfed::Result<Vec<Vec<f32>>> {
    let (devices, architecture) = (DeviceSettings::default().open()?, Architecture::read(folder)?);
    let weights = Weights::load(&devices, &architecture, folder)?;
    Scorer::new(&devices, &architecture, weights).score(&[&[3, 1, 4, 1, 5, 9]], false)
}

#[test]
fn a_llama_that_computes_something_else_is_refused_by_the_key() {
    for (key, value) in [
        ("num_experts", json!(8)),
        ("num_local_experts", json!(2)),
        ("sliding_window", json!(16)),
        ("attention_chunk_size", json!(16)),
        ("query_pre_attn_scalar", json!(16)),
        ("is_causal", json!(false)),
        ("rope_interleaved", json!(true)),
        ("final_logit_softcapping", json!(30.0)),
        ("residual_multiplier", json!(0.22)),
        ("rope_scaling", json!({ "factor": 8.0 })),
        ("rope_parameters", json!({ "full_attention": { "rope_theta": 1e6 } })),
        ("max_position_embeddings", json!("many")),
    ] {
        assert_fails(read(json!({ key: value })), &["config.json", key]);
    }
}

#[test]
fn a_gemma_that_computes_something_else_or_contradicts_itself_is_refused_by_the_key() {
    for (key, value) in [
        ("attn_logit_softcapping", json!(50.0)),
        ("final_logit_softcapping", json!(30.0)),
        ("use_bidirectional_attention", json!(true)),
        ("attention_bias", json!(true)),
        ("hidden_activation", json!("silu")),
        ("query_pre_attn_scalar", json!(0)),
        ("sliding_window", json!(null)),
        ("sliding_window", json!(0)),
        ("layer_types", json!(["sliding_attention"])),
        ("layer_types", json!("sliding_attention")),
        ("rope_parameters", json!({ "rope_theta": 1e6 })),
        ("rope_scaling", json!("linear")),
        ("model_type", json!("gemma2")),
    ] {
        let folder = changed_from(GEMMA, json!({ key: value }));
        assert_fails(Architecture::read(folder.path()), &["config.json", key]);
    }
    let sliding = ["sliding_attention"; 2];
    for (changes, said) in [
        (json!({ "layer_types": ["chunked_attention", sliding[0]] }), "chunked_attention"),
        (json!({ "layer_types": null, "sliding_window_pattern": 0 }), "sliding_window_pattern"),
        (json!({ "model_type": "gemma3" }), "no text_config"),
        (json!({ "model_type": "gemma3", "text_config": { "model_type": "llama" } }), "llama"),
        (
            json!({ "model_type": "gemma3", "text_config": {}, "quantization_config": { "quant_method": "awq" } }),
            "awq",
        ),
    ] {
        assert_fails(Architecture::read(changed_from(GEMMA, changes).path()), &[said]);
    }
    let qwen = json!({ "model_type": "qwen2", "layer_types": sliding });
    assert_fails(read(qwen), &["use_sliding_window"]);
}

#[test]
fn a_key_that_changes_nothing_is_no_reason_to_refuse() {
    for changes in [
        json!({ "sliding_window": 64, "num_experts": 1, "is_causal": true, "logit_scale": 1 }),
        json!({ "sliding_window": null, "rope_interleaved": false, "hidden_act": "swish" }),
        json!({ "model_type": "qwen2", "sliding_window": 16, "use_sliding_window": false }),
    ] {
        assert_eq!(read(changes).unwrap().max_positions(), Some(64));
    }
}

#[test]
fn a_sequence_past_the_models_positions_is_refused() {
    let architecture = read(json!({})).unwrap();
    Scorer::check(&architecture, &[1; 64]).unwrap();
    for length in [65, 16_384] {
        assert_fails(Scorer::check(&architecture, &vec![1; length]), &["64 positions"]);
    }
}

#[test]
fn empty_rope_scaling_and_a_tied_matrix_under_its_other_name_give_the_same_model() {
    let folder = changed(json!({ "rope_scaling": {} }));
    let bytes = fs::read(folder.path().join("model.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let renamed = tensors.map(|(name, it)| (name.replace("model.embed_tokens", "lm_head"), it));
    let renamed = safetensors::serialize(renamed, None).unwrap();
    folder.write("model.safetensors", &renamed);
    assert_eq!(
        log_probabilities(folder.path()).unwrap(),
        log_probabilities(TIED.as_ref()).unwrap()
    );

    let untied = changed(json!({ "tie_word_embeddings": false }));
    untied.write("model.safetensors", renamed);
    assert_fails(log_probabilities(untied.path()), &["no tensor model.embed_tokens.weight"]);
}
