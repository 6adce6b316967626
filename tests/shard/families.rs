//! Gemma 3 and Mistral at their real sizes, with the keys that their configs have.

use keepfed::model::Architecture;
use keepfed::shard::{TransformerShape, Workload};
use serde_json::{Value, json};

use crate::plan_with;
use crate::support::keepfed;

fn gemma_1b() -> Value {
    json!({
        "model_type": "gemma3_text", "vocab_size": 262_144, "hidden_size": 1152,
        "intermediate_size": 6912, "num_hidden_layers": 26, "num_attention_heads": 4,
        "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512,
    })
}

/// It sees images too, and its `text_config` leaves out all that is a default.
fn gemma_4b() -> Value {
    json!({ "model_type": "gemma3", "text_config": {
        "model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10_240,
        "num_hidden_layers": 34, "sliding_window": 1024,
        "rope_scaling": { "factor": 8.0, "rope_type": "linear" },
    }})
}

fn gemma_27b() -> Value {
    json!({ "model_type": "gemma3", "text_config": {
        "model_type": "gemma3_text", "hidden_size": 5376, "intermediate_size": 21_504,
        "num_hidden_layers": 62, "num_attention_heads": 32, "num_key_value_heads": 16,
        "head_dim": 128, "query_pre_attn_scalar": 168, "sliding_window": 1024,
        "rope_scaling": { "factor": 8.0, "rope_type": "linear" },
    }})
}

fn mistral_7b() -> Value {
    json!({
        "model_type": "mistral", "vocab_size": 32_000, "hidden_size": 4096,
        "intermediate_size": 14_336, "num_hidden_layers": 32, "num_attention_heads": 32,
        "num_key_value_heads": 8, "sliding_window": 4096,
    })
}

fn shape(config: &Value) -> TransformerShape {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    Architecture::read(file.path()).unwrap().shape().clone()
}

#[test]
fn parameters_and_sliding_layers_are_counted_as_transformers_counts_them() {
    for (config, parameters, sliding) in [
        (gemma_1b(), 999_885_952, 22),
        (gemma_4b(), 3_880_263_168, 29),
        (gemma_27b(), 27_009_346_304, 52),
        (mistral_7b(), 7_241_732_096, 32),
    ] {
        let shape = shape(&config);
        assert_eq!(shape.parameter_count(), parameters);
        let layers = shape.sliding_window.unwrap().layers;
        assert_eq!(layers.iter().filter(|&&slides| slides).count(), sliding);
    }
}

#[test]
fn a_window_shortens_the_step_on_long_rows_alone() {
    let gain = |length| {
        let mut workload = Workload::new(shape(&mistral_7b()), length, 8);
        let seconds =
            |it: &Workload| it.plan(&"h100:1x8".parse().unwrap()).unwrap()[0].time.seconds;
        let windowed = seconds(&workload);
        workload.shape.sliding_window = None;
        seconds(&workload) / windowed
    };
    assert_eq!(gain(4096), 1.0);
    assert!(gain(32_768) > 1.3, "{}", gain(32_768));
}

#[test]
#[ignore = "needs the GPU compiler, and takes minutes"]
fn long_predictions_for_gemma_and_mistral_are_within_a_tenth_of_the_gpu_compiler() {
    let mut misses = Vec::new();
    for (name, config, flags) in [
        ("Gemma 1B", gemma_1b(), "h100:1x1 --seq-len 2048 --batch 8"),
        ("Gemma 4B", gemma_4b(), "h100:1x8 --seq-len 4096 --batch 64"),
        ("Gemma 4B", gemma_4b(), "h100:1x1 --seq-len 4096 --batch 8 --set lora.rank=16"),
        ("Gemma 27B", gemma_27b(), "h100:2x8 --seq-len 8192 --batch 16 --mesh fsdp=4,tp=4"),
        ("Gemma 27B", gemma_27b(), "h100:1x4 --seq-len 4096 --batch 32 --sampler"),
        ("Mistral 7B", mistral_7b(), "h100:1x8 --seq-len 8192 --batch 16"),
    ] {
        let found =
            plan_with(keepfed(), &config, &format!("--compile --topology {flags}")).unwrap();
        let [predicted, compiled] =
            ["predicted_bytes", "compiled_bytes"].map(|key| found[key].as_f64().unwrap() / 1e9);
        let error = 100.0 * (predicted / compiled - 1.0);
        let [mesh, rows, recompute] = ["mesh", "rows_per_device", "recompute"].map(|it| &found[it]);
        let line = format!(
            "| {name} | {flags} | {mesh} | {rows} | {recompute} | {predicted:.1} | {compiled:.1} | {error:+.1}% |"
        );
        println!("{line}");
        misses.extend((error.abs() > 10.0).then_some(line));
    }
    assert!(misses.is_empty(), "{misses:#?}");
}
