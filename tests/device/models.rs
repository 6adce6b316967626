//! Model folders and their log-probabilities, against transformers.

use std::fs;
use std::path::Path;

use keepfed::model::{Architecture, Scorer};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::support::{assert_fails, assert_near, copy_folder};
use crate::{GEMMA, MISTRAL, TIED, UNTIED, load};

const QWENS: [&str; 2] = ["tests/data/reference/qwen2", "tests/data/reference/qwen3"];

/// Each episode's tokens, and their log-probabilities by transformers.
fn reference(folder: &str) -> Vec<(Vec<u32>, Vec<f32>)> {
    let run: Value = keepfed::files::read_json(Path::new(folder).join("run.json")).unwrap();
    let episodes = run["groups"].as_array().unwrap().iter().flat_map(|it| it.as_array().unwrap());
    episodes
        .map(|it| serde_json::from_value(json!([it["tokens"], it["logprobs"]])).unwrap())
        .collect()
}

fn check(folder: &Path, like: &str, mesh: &str, packed: bool, tolerance: f32) {
    let ((devices, architecture, weights), expected) =
        (load(folder, mesh).unwrap(), reference(like));
    let sequences: Vec<_> = expected.iter().map(|it| &it.0[..]).collect();
    let scores = Scorer::new(&devices, &architecture, weights).score(&sequences, packed).unwrap();
    assert_eq!(scores.len(), expected.len());
    for (found, (_, expected)) in scores.iter().zip(&expected) {
        assert_near(found, expected, tolerance);
    }
}

#[test]
fn log_probabilities_match_transformers_packed_or_not() {
    for (folder, mesh) in [(UNTIED, ""), (TIED, ""), (UNTIED, "data=2,fsdp=2,tp=2"), (TIED, "tp=4")]
    {
        for packed in [false, true] {
            check(folder.as_ref(), folder, mesh, packed, 5e-5);
        }
    }
}

#[test]
fn qwen_gemma_and_mistral_match_transformers() {
    for folder in [QWENS[0], QWENS[1], GEMMA, MISTRAL] {
        for mesh in ["", "fsdp=2,tp=4"] {
            check(folder.as_ref(), folder, mesh, true, 5e-5);
        }
    }
}

#[test]
fn a_packed_sequence_does_not_depend_on_its_neighbour() {
    let (devices, architecture, weights) = load(UNTIED, "").unwrap();
    let mut scorer = Scorer::new(&devices, &architecture, weights);
    let alone = scorer.score(&[&[7, 9]], false).unwrap();
    for first in [[1, 2, 3], [0, 0, 0], [31, 7, 9]] {
        assert_near(&scorer.score(&[&first, &[7, 9]], true).unwrap()[1], &alone[0], 1e-6);
    }
    assert_eq!(scorer.score(&[&[], &[4]], true).unwrap(), [[0f32; 0]; 2]);
    assert_fails(scorer.score(&[&[1, 32]], true), &["token 32", "vocabulary of 32"]);
}

#[test]
fn split_bfloat16_files_load_with_a_tied_matrix_stored_twice() {
    [TIED, QWENS[0], QWENS[1]].into_iter().for_each(check_split_bfloat16);
}

fn check_split_bfloat16(model: &str) {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(Path::new(model).join("config.json"), folder.path().join("config.json")).unwrap();
    let (whole, mut index) =
        (fs::read(Path::new(model).join("model.safetensors")).unwrap(), json!({}));
    let tensors = SafeTensors::deserialize(&whole).unwrap();
    let twin = ("lm_head.weight", tensors.tensor("model.embed_tokens.weight").unwrap());
    for (name, tensor) in tensors.iter().chain(tensors.tensor(twin.0).is_err().then_some(twin)) {
        let rounded =
            |bytes: &[u8; 4]| (((u32::from_le_bytes(*bytes) + 0x8000) >> 16) as u16).to_le_bytes();
        let bytes: Vec<_> = tensor.data().as_chunks().0.iter().flat_map(rounded).collect();
        let view = TensorView::new(Dtype::BF16, tensor.shape().into(), &bytes).unwrap();
        index["weight_map"][name] = format!("{name}.safetensors").into();
        let file = safetensors::serialize([(name, view)], None).unwrap();
        fs::write(folder.path().join(format!("{name}.safetensors")), file).unwrap();
    }
    fs::write(folder.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    check(folder.path(), model, "fsdp=2,tp=2", true, 0.06);
}

fn edited(key: &str, value: Value) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(TIED, folder.path());
    let mut config: Value = keepfed::files::read_json(folder.path().join("config.json")).unwrap();
    config[key] = value;
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

#[test]
fn a_model_that_would_compute_something_else_is_refused_by_name() {
    for (key, value, said) in [
        ("model_type", json!("gpt2"), "model_type is \"gpt2\""),
        ("use_sliding_window", json!(true), "use_sliding_window"),
        ("layer_types", json!(["full_attention", "sliding_attention"]), "sliding_attention"),
        ("hidden_act", json!("gelu"), "hidden_act"),
        ("rms_norm_eps", json!(1e-30), "rms_norm_eps"),
        ("attention_bias", json!(true), "attention_bias"),
        ("rope_scaling", json!({ "type": "yarn" }), "yarn"),
        ("rope_scaling", json!("linear"), "rope_scaling cannot be"),
        ("rope_parameters", json!({ "partial_rotary_factor": 0.5 }), "partial_rotary_factor"),
        ("quantization_config", json!({ "quant_method": "awq" }), "awq"),
        ("num_key_value_heads", json!(3), "8 heads do not divide among 3"),
        ("num_hidden_layers", json!(1u64 << 40), "number of layers"),
        ("hidden_size", json!("16"), "hidden_size cannot be"),
    ] {
        assert_fails(Architecture::read(edited(key, value).path()), &["config.json", said]);
    }
}

#[test]
fn weights_that_disagree_with_the_config_or_are_cut_short_are_named() {
    assert_fails(
        load(edited("intermediate_size", json!(8)), ""),
        &["gate_proj", "[32, 16]", "[8, 16]"],
    );
    assert_fails(
        load(edited("tie_word_embeddings", json!(false)), ""),
        &["no tensor lm_head.weight"],
    );
    assert_fails(load(edited("num_hidden_layers", json!(1)), ""), &["holds model.layers.1."]);
    let folder = edited("num_key_value_heads", json!(4));
    fs::copy(Path::new(UNTIED).join("model.safetensors"), folder.path().join("model.safetensors"))
        .unwrap();
    assert_fails(load(&folder, ""), &["holds lm_head.weight"]);
    let path = folder.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    for length in [0, 7, 100, whole.len() - 1] {
        fs::write(&path, &whole[..length]).unwrap();
        assert_fails(load(&folder, ""), &["model.safetensors", "not a whole safetensors file"]);
    }
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "downloads a model"]
fn outside_smollm2_matches_transformers() {
    use crate::support::{json_lines, keepfed, parse_lines};

    const LINES: &str = "tests/data/smollm2_logprobs.jsonl";
    let expected = parse_lines(&fs::read_to_string(LINES).unwrap());
    let texts = tempfile::NamedTempFile::new().unwrap();
    let only_text = |line: &Value| format!("{}\n", json!({ "text": line["text"] }));
    fs::write(&texts, expected.iter().map(only_text).collect::<String>()).unwrap();
    for flags in [&[][..], &["--packed"], &["--mesh", "fsdp=2,tp=3"]] {
        let mut command = keepfed();
        command.args(["logprobs", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct"]);
        let found = json_lines(command.arg(texts.path()).args(flags)).unwrap();
        assert_eq!(found.len(), 4);
        for (found, expected) in found.iter().zip(&expected) {
            let numbers =
                |line: &Value| serde_json::from_value::<Vec<f32>>(line["logprobs"].clone());
            assert_eq!(found["tokens"], expected["tokens"]);
            assert_near(&numbers(found).unwrap(), &numbers(expected).unwrap(), 2e-3);
        }
    }
}
