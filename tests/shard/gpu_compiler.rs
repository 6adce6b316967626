//! Every program against XLA's GPU compiler, and the planner against its figures. No GPU is needed.

use std::process::Command;

use keepfed::DType;
use keepfed::agent::{Outline, Settings};
use keepfed::model::Architecture;
use keepfed::shard::{Topology, TransformerShape};
use keepfed::spmd::{Layout, ShardMap};
use keepfed::zero;
use serde_json::{Value, json};

use crate::compiler::holding;
use crate::support::{assert_fails, compiler, json_lines};
use crate::{Case, arguments, check_predictions, plan, plan_with};

const TOLERANCE: f64 = 0.1;
const ONE_AND_SEVERAL: [(&str, &str); 2] =
    [("h100:1x1", "data=1"), ("h100:2x4", "data=2,fsdp=2,tp=2")];

const STEPS: &[Case] = &[
    (1, "h100:1x1", 2048, 8, ""),
    (1, "h100:1x1", 4096, 4, "--rows-per-device 1"),
    (1, "h100:1x8", 1024, 64, "--mesh data=8"),
    (1, "a100-40gb:1x4", 512, 32, "--mesh fsdp=2,tp=2"),
    (1, "h100:1x4", 2048, 16, "--mesh data=4 --float32"),
    (8, "h100:1x8", 4096, 64, ""),
    (8, "h100:1x8", 4096, 64, "--recompute true"),
    (8, "h100:1x8", 8192, 8, "--mesh fsdp=2,tp=4 --rows-per-device 1"),
    (8, "h100:1x8", 8192, 8, "--mesh tp=8"),
    (70, "h100:8x8", 4096, 16, "--mesh fsdp=16,tp=4 --recompute true"),
    (70, "h100:8x8", 4096, 128, ""),
    (70, "h100:16x8", 32_768, 32, ""),
    (70, "b200:2x8", 4096, 64, ""),
    (70, "h200:4x8", 2048, 128, "--mesh fsdp=2,tp=16"),
    (405, "h100:32x8", 4096, 512, ""),
    (405, "b200:16x8", 8192, 256, ""),
];
const STEPS_WITH_ADDITIONS: &[Case] = &[
    (1, "h100:1x1", 2048, 16, "--set lora.rank=16"),
    (8, "h100:1x8", 4096, 64, "--set loss.kl=0.01"),
    (8, "h100:1x8", 4096, 64, "--set loss.preset=ppo"),
    (8, "h100:1x1", 4096, 8, "--set lora.rank=16"),
    (8, "h100:1x8", 4096, 32, "--set lora.rank=64 --set loss.kl=0.01"),
    (70, "h100:1x8", 4096, 32, "--set lora.rank=16"),
];
const SAMPLERS: &[Case] = &[
    (1, "h100:1x1", 1024, 64, "--sampler"),
    (8, "h100:1x1", 4096, 64, "--sampler"),
    (8, "h100:1x8", 4096, 64, "--sampler --mesh tp=8"),
    (8, "a100:1x4", 2048, 256, "--sampler --mesh fsdp=2,tp=2"),
    (8, "h100:1x2", 2048, 32, "--sampler --float32"),
    (70, "h100:1x8", 4096, 32, "--sampler --set lora.rank=16"),
    (405, "b200:1x8", 8192, 64, "--sampler"),
    (8, "h100:1x1", 32_768, 256, "--sampler --set actors.sampler.cache_tokens=262144"),
];

/// The command in a namespace that has no network.
fn offline() -> Command {
    let mut command = Command::new("unshare");
    command.args(["-Urn", env!("CARGO_BIN_EXE_keepfed")]).env_remove("XLA_FLAGS");
    command
}

/// Compiles so many programs of a small model of `family`, whose rows are long enough for tiles.
fn compile_small(family: &str, flags: &str, programs: usize) {
    let config = json!({
        "model_type": family, "vocab_size": 8192, "hidden_size": 256, "intermediate_size": 512,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
        "tie_word_embeddings": family != "llama",
    });
    for (topology, mesh) in ONE_AND_SEVERAL {
        let all = format!("--compile --topology {topology} --mesh {mesh} --batch 8 {flags}");
        let found = plan_with(offline(), &config, &all).unwrap_or_else(|it| panic!("{all}: {it}"));
        assert_compiled(found["programs"].as_array().unwrap(), programs);
    }
}

fn assert_compiled<'a>(figures: impl IntoIterator<Item = &'a Value>, programs: usize) {
    let peaks = Vec::from_iter(figures.into_iter().map(|it| it["peak_bytes"].as_u64().unwrap()));
    assert!(peaks.len() == programs && !peaks.contains(&0), "{peaks:?}");
}

fn compile_steps(presets: &[&str]) {
    for preset in presets {
        compile_small("llama", &format!("--seq-len 512 --set loss.preset={preset}"), 1);
    }
}

#[test]
#[ignore = "needs the GPU compiler, and leave to make user namespaces"]
fn outside_each_kind_of_step_compiles_for_one_h100_and_for_several() {
    compile_steps(&["grpo", "gspo", "ppo"]);
}

#[test]
#[ignore = "needs the GPU compiler, and leave to make user namespaces"]
fn long_the_other_losses_compile_for_one_h100_and_for_several() {
    compile_steps(&["dr_grpo", "rloo", "dapo"]);
}

#[test]
#[ignore = "needs the GPU compiler, and leave to make user namespaces"]
fn outside_an_adapter_a_reference_and_a_warm_start_compile_for_one_h100_and_for_several() {
    let all = "--set lora.rank=4 --set loss.kl=0.1 --set warm_start.data=unread.jsonl";
    compile_small("qwen2", &format!("--seq-len 512 --recompute true {all}"), 3);
    compile_small("qwen3", "--seq-len 128 --float32 --set loss.importance=masked", 1);
}

#[test]
#[ignore = "needs the GPU compiler, and leave to make user namespaces"]
fn outside_the_sampler_compiles_for_one_h100_and_for_several() {
    compile_small("qwen3", "--seq-len 512 --sampler --set lora.rank=4", 5);
    // On the CPU plugin this one would call the host's kernels.
    compile_small("llama", "--seq-len 512 --sampler --float32", 5);
}

#[test]
#[ignore = "needs the GPU compiler, and leave to make user namespaces"]
fn outside_gemmas_step_and_sampler_compile_for_one_h100_and_for_several() {
    compile_small("gemma3_text", "--seq-len 512", 1);
    compile_small("gemma3_text", "--seq-len 512 --sampler", 5);
}

#[test]
#[ignore = "needs the GPU compiler, and leave to make user namespaces"]
fn outside_the_tower_compiles_for_one_h100_and_for_several() {
    for (topology, setting) in [
        ("h100:1x1", "precision=float32"),
        ("h100:1x2", "game=connect_four"),
        ("h100:2x4", "precision=bfloat16"),
    ] {
        let mut command = offline();
        command.args(["go", "plan", "--json", "--topology", topology, "--set", setting]);
        let found = json_lines(&mut command).unwrap().remove(0);
        assert_compiled(found["programs"].as_object().unwrap().values(), 3);
    }
}

#[test]
fn no_program_for_an_accelerator_calls_the_host() {
    // Wide enough that on the CPU plugin each would.
    let mut shape = TransformerShape::default();
    (shape.hidden, shape.head_size, shape.vocabulary) = (256, 64, 512);
    let outline = Outline::new(&Settings::default(), Architecture::new(&shape).unwrap()).unwrap();
    for workload in [outline.training(Some(512), Some(8)), outline.sampling(Some(512), Some(8))] {
        let mut workload = workload.unwrap();
        workload.bfloat16 = false;
        let plans = workload.plan(&"h100:1x2".parse().unwrap()).unwrap();
        let programs = outline.programs(&workload, &plans[0]).unwrap();
        assert!(
            !programs.is_empty() && programs.iter().all(|it| !it.text().contains("custom_call"))
        );
    }
}

#[test]
fn sgd_keeps_half_as_many_arrays_as_adamw() {
    let [sgd, adamw] = [zero::Method::Sgd, zero::Method::Adamw].map(|method| {
        let mut settings = zero::Settings::default();
        settings.optimizer.method = method;
        zero::planned_programs(&settings).unwrap()[0].text().matches("aliasing_output").count()
    });
    assert!(sgd > 0 && adamw == 2 * sgd, "{sgd} and {adamw}");
}

#[test]
#[ignore = "needs the GPU compiler"]
fn outside_a_program_that_is_too_large_or_unsound_is_an_error() {
    let topology: Topology = "h100:1x2".parse().unwrap();
    let compile = |percent| {
        compiler().memory(&holding(topology.device_bytes() * percent / 100, &topology), &topology)
    };
    assert_eq!(compile(99).unwrap().peak_bytes * 100 / topology.device_bytes(), 98);
    assert_fails(compile(101), &["does not fit", "76.4 GB"]);

    let map = ShardMap::new(&"tp=4".parse().unwrap());
    map.output(map.input(&Layout::replicated(DType::F32, &[1])).unwrap(), Default::default());
    assert_fails(
        compiler().memory(&map.program(), &topology),
        &["the GPU compiler failed", "4 devices"],
    );
}

#[test]
#[ignore = "needs the GPU compiler"]
fn outside_a_row_twice_as_long_takes_at_most_twice_the_temporary_memory() {
    let [short, long] = [4096, 8192].map(|length| {
        let choices = "--mesh fsdp=8 --rows-per-device 1 --recompute false";
        let all = format!("--compile --topology h100:1x8 --seq-len {length} --batch 8 {choices}");
        plan(8, &all).unwrap()["programs"][0]["temporary_bytes"].as_f64().unwrap()
    });
    println!("temporary bytes: {short:.3e} and {long:.3e}");
    assert!(short < long && long <= 2.0 * short);
}

#[test]
#[ignore = "needs the GPU compiler"]
fn outside_a_samplers_memory_follows_its_cache_and_not_its_longest_sequence() {
    let [short, long] = [1024, 65_536].map(|length| {
        let cache = "--sampler --set actors.sampler.cache_tokens=65536";
        let found = plan(1, &arguments(&(1, "h100:1x1", length, 64, cache))).unwrap();
        let [predicted, compiled] =
            ["predicted_bytes", "compiled_bytes"].map(|key| found[key].as_f64().unwrap());
        assert!((predicted / compiled - 1.0).abs() < TOLERANCE, "{predicted} and {compiled}");
        let programs = found["programs"].as_array().unwrap();
        programs.iter().map(|it| it["temporary_bytes"].as_u64().unwrap()).max().unwrap()
    });
    println!("temporary bytes: {short} and {long}");
    assert!(long < short + short / 20);
}

#[test]
#[ignore = "needs the GPU compiler"]
fn long_70b_trains_on_rows_of_32768_in_the_cluster_that_the_planner_names() {
    let refusal = plan(70, "--topology h100:1x8 --seq-len 32768 --batch 32").unwrap_err();
    let smallest = refusal.split_once("the smallest topology that works is ").unwrap().1.trim();
    check_predictions(&[(70, smallest, 32_768, 32, "")], TOLERANCE);
}

#[test]
#[ignore = "needs the GPU compiler"]
fn outside_70b_samples_128_sequences_of_4096_on_eight_h100s() {
    check_predictions(&[(70, "h100:1x8", 4096, 128, "--sampler")], TOLERANCE);
}

#[test]
#[ignore = "needs the GPU compiler, and takes minutes"]
fn long_predictions_are_within_a_tenth_of_the_gpu_compiler() {
    check_predictions(&[STEPS, STEPS_WITH_ADDITIONS, SAMPLERS].concat(), TOLERANCE);
}

#[test]
#[ignore = "needs the GPU compiler, and takes minutes"]
fn long_the_papers_tower_compiles_for_eight_h100s() {
    let mut command = offline();
    command.args("go plan --json --topology h100:1x8 --set preset=paper".split(' '));
    assert_compiled(
        json_lines(&mut command).unwrap()[0]["programs"].as_object().unwrap().values(),
        3,
    );
}
