use serde_json::Value;

use crate::support::{assert_fails, json_lines, keepfed};
use crate::{Project, number};

fn held_out_gain(summary: &Value) -> f64 {
    let [before, after] = [0, 1].map(|at| number(&summary["held_out"][at]["held_out_reward"]));
    after - before
}

#[test]
fn a_users_prompts_raise_the_held_out_reward_and_nothing_compiles_after_warm_up() {
    let project = Project::new();
    let summary = project
        .train("stop.steps=60 actors.count=2 batch.buckets=12,24 held_out.samples=50")
        .unwrap();
    assert!(held_out_gain(&summary) > 0.7, "{summary}");
    assert_eq!(summary["held_out"][1]["episodes"], 100);
    assert_eq!((&summary["compiles"], &summary["compiles_after_warm_up"]), (&2.into(), &0.into()));
    assert_eq!(summary["trained_groups"], 120);

    let steps = project.steps();
    assert!(steps.iter().map(|it| number(&it["step"])).eq((1..=60).map(f64::from)));
    assert!(steps.iter().all(|it| it["compiles"] == 2 && number(&it["max_staleness"]) <= 2.0));
    assert!(steps.iter().any(|it| number(&it["staleness"]) > 0.0), "the actors never ran ahead");

    // The checkpoint is a model folder, and holds what was learnt.
    project.write(
        "line.jsonl",
        r#"{"text": "<|im_start|>user\n4+3<|im_end|>\n<|im_start|>assistant\n7"}"#,
    );
    let mut logprobs = keepfed();
    logprobs.args(["logprobs", "--model"]).arg(project.path("run/checkpoints/step-00000060"));
    let line = json_lines(logprobs.arg(project.path("line.jsonl"))).unwrap().remove(0);
    assert!(number(line["logprobs"].as_array().unwrap().last().unwrap()) > -0.5, "{line}");
}

#[test]
fn an_epoch_trains_on_each_prompt_once_with_a_short_last_batch() {
    let project = Project::new();
    let summary =
        project.train("stop.steps=0 staleness.late=wait sampling.temperature=0.5").unwrap();
    assert_eq!(summary["trained_groups"], 5);
    let steps = project.steps();
    assert_eq!(
        steps.iter().map(|it| number(&it["episodes"])).collect::<Vec<_>>(),
        [32.0, 32.0, 16.0]
    );
}

#[test]
fn in_the_synchronous_loop_sampler_and_learner_agree_on_any_meshes() {
    let project = Project::new();
    let meshes = "learner.device.mesh=fsdp=2,tp=2 actors.device.mesh=tp=4";
    let sampling = "sampling.temperature=0.5 sampling.max_new_tokens=4 loss.entropy_bonus=0.1";
    project.train(&format!("staleness.bound=0 {meshes} {sampling}")).unwrap();
    assert_eq!(project.steps().len(), 4);
    for step in project.steps() {
        assert!(step["max_staleness"] == 0 && number(&step["mismatch"]) < 1e-4, "{step}");
    }
}

#[test]
fn the_planner_chooses_meshes_for_both_sides() {
    let project = Project::new();
    let auto = |side| format!("{side}.device.mesh=auto {side}.device.options.cpu_device_count=4");
    let both =
        format!("staleness.bound=0 loss.entropy_bonus=0.1 {} {}", auto("learner"), auto("actors"));
    // The state and the snapshot take 250 kB on one device.
    let chip = |gb| {
        format!("{both} learner.device.chip=tflops=1,memory_gbps=10,link_gbps=1,memory_gb={gb}")
    };
    assert_fails(project.train(&chip("1e-5")), &["learner.device", "does not fit", "too few"]);
    let output = project.command(&chip("3e-4")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("planned mesh"), "{said}");
    assert!(!said.contains("data=4"), "four whole copies cannot fit: {said}");
    assert_eq!(project.steps().len(), 4);
    assert!(project.steps().iter().all(|step| number(&step["mismatch"]) < 1e-4));
}

fn demo(arguments: &[&str]) -> Value {
    json_lines(keepfed().args(["demo", "--json"]).args(arguments)).unwrap().remove(0)
}

fn assert_both_learn(runs: &Value) {
    for run in [&runs["sync"], &runs["decoupled"]] {
        assert!(
            number(&run["final_reward"]) >= 0.9 && number(&run["seconds_to_reward"]) > 0.0,
            "{run}"
        );
        assert!(run["compiles"] == 1 && run["compiles_after_warm_up"] == 0, "{run}");
    }
    assert!(runs["sync"]["max_staleness"] == 0 && runs["sync"]["dropped_share"] == 0.0);
    assert!((1.0..=32.0).contains(&number(&runs["decoupled"]["max_staleness"])));
}

#[test]
fn the_demo_learns_with_a_quick_tool() {
    assert_both_learn(&demo(&["--set", "lookup.median_ms=0.2"]));
}

#[test]
#[ignore = "takes minutes"]
fn long_the_demo_learns_on_four_devices() {
    assert_both_learn(&demo(&["--set", "learner.device.mesh=fsdp=2,tp=2"]));
}

#[test]
#[ignore = "downloads a model, and takes minutes"]
fn long_smollm2_learns_sums() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = keepfed();
    command.args([
        "train",
        "examples/sums/train.toml",
        "--json",
        "--set",
        "stop.steps=12",
        "--set",
    ]);
    let summary =
        json_lines(command.arg(format!("run_dir={}", folder.path().display()))).unwrap().remove(0);
    assert!(held_out_gain(&summary) >= 0.2, "{summary}");
}
