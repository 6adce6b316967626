//! Meshes, specs, the planner, and the compilers' verdicts on its plans.

#[cfg(feature = "cli")]
mod command;
#[cfg(feature = "cli")]
mod compiler;
#[cfg(feature = "cli")]
mod families;
#[cfg(feature = "cli")]
mod gpu_compiler;
#[cfg(feature = "cli")]
mod long_rows;
mod planner;
#[path = "../support/mod.rs"]
mod support;
mod topology;

use keepfed::shard::TransformerShape;

/// Llama 3 with 8, 70 or 405 billion parameters, or Llama 3.2 with 1.
fn llama(billions: u32) -> TransformerShape {
    let mut shape = TransformerShape::default();
    (shape.layers, shape.hidden, shape.intermediate, shape.heads) = match billions {
        1 => (16, 2048, 8192, 32),
        8 => (32, 4096, 14_336, 32),
        70 => (80, 8192, 28_672, 64),
        405 => (126, 16_384, 53_248, 128),
        _ => panic!("no Llama of {billions}B"),
    };
    (shape.vocabulary, shape.kv_heads) = (128_256, 8);
    (shape.head_size, shape.tied) = (shape.hidden / shape.heads, billions == 1);
    shape
}

/// `keepfed plan --json` for that model, with the other `arguments`.
#[cfg(feature = "cli")]
fn plan(billions: u32, arguments: &str) -> Result<serde_json::Value, String> {
    plan_with(support::keepfed(), &llama_config(billions), arguments)
}

#[cfg(feature = "cli")]
fn llama_config(billions: u32) -> serde_json::Value {
    let shape = llama(billions);
    serde_json::json!({
        "model_type": "llama",
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.intermediate,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "tie_word_embeddings": shape.tied,
    })
}

#[cfg(feature = "cli")]
fn plan_with(
    mut command: std::process::Command,
    config: &serde_json::Value,
    arguments: &str,
) -> Result<serde_json::Value, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    command.args(["plan", "--json", "--model"]).arg(file.path()).args(arguments.split(' '));
    Ok(support::json_lines(&mut command)?.remove(0))
}

/// Billions of parameters, the topology, a row's length, the batch, and more flags.
#[cfg(feature = "cli")]
type Case<'a> = (u32, &'a str, usize, usize, &'a str);

#[cfg(feature = "cli")]
fn arguments((_, topology, length, batch, more): &Case<'_>) -> String {
    let all = format!("--compile --topology {topology} --seq-len {length} --batch {batch} {more}");
    all.trim_end().into()
}

/// Prints a line of a Markdown table for each case. A plan that overflows its chip fails to compile.
#[cfg(feature = "cli")]
fn check_predictions(cases: &[Case<'_>], tolerance: f64) {
    let mut misses = Vec::new();
    for case @ &(billions, topology, length, batch, more) in cases {
        let found = plan(billions, &arguments(case)).unwrap();
        let [predicted, compiled] =
            ["predicted_bytes", "compiled_bytes"].map(|key| found[key].as_f64().unwrap() / 1e9);
        let (error, [data, fsdp, tp]) =
            (predicted / compiled - 1.0, ["data", "fsdp", "tp"].map(|axis| &found["mesh"][axis]));
        let line = format!(
            "| {billions}B | {topology} | {batch} × {length} | {more} | {data}, {fsdp}, {tp} | {} | {} | {predicted:.1} | {compiled:.1} | {:+.1}% |",
            found["rows_per_device"],
            found["recompute"],
            100.0 * error
        );
        println!("{line}");
        misses.extend((error.abs() > tolerance).then_some(line));
    }
    assert!(misses.is_empty(), "{misses:#?}");
}
