//! What a run does differently for accelerators, as far as the CPU plugin can show it.

use serde_json::Value;

use crate::support::{assert_fails, json_lines, said_by};
use crate::{Project, number};

const NARROW: &str = "learner.precision=bfloat16 actors.sampler.precision=bfloat16";

fn slowly_published(project: &Project, seconds: &str, words: &str) -> Value {
    json_lines(project.command(words).env("KEEPFED_PUBLISH_DELAY", seconds)).unwrap().remove(0)
}

#[test]
fn a_run_learns_from_weights_that_are_published_in_bfloat16() {
    let project = Project::new();
    let meshes = "learner.device.mesh=fsdp=2 actors.device.mesh=tp=2";
    let words = format!("{NARROW} {meshes} stop.steps=60 held_out.samples=50 loss.kl=0.001");
    let summary = project.train(&words).unwrap();
    assert!(number(&summary["held_out"][1]["held_out_reward"]) > 0.7, "{summary}");

    let mut timings = project.read("run/timings.jsonl");
    timings.truncate(timings.find('\n').unwrap());
    let published = timings.split_once("\"weights_bytes\":").unwrap().1.trim_end_matches('}');
    let stored = std::fs::metadata(project.path("run/checkpoints/step-00000060/model.safetensors"));
    let share = published.parse::<f64>().unwrap() / stored.unwrap().len() as f64;
    assert!((0.4..0.55).contains(&share), "{share}");
}

/// The reference is the policy itself at first, so any other rounding of it would show as a divergence.
#[test]
fn a_frozen_model_and_a_reference_in_bfloat16_compute_what_the_trained_weights_do() {
    for adapter in ["lora.rank=0", "lora.rank=4"] {
        let project = Project::new();
        let words = "staleness.bound=0 loss.kl=0.1 loss.entropy_bonus=0.1 data.held_out=";
        project.train(&format!("{NARROW} {words} {adapter}")).unwrap();
        let steps = project.steps();
        assert!(number(&steps[0]["kl"]) < 1e-7 && number(&steps[3]["kl"]) > 1e-5, "{steps:?}");
        assert!(steps.iter().all(|step| number(&step["mismatch"]) < 0.05), "{steps:?}");
    }
}

#[test]
fn slow_publishing_changes_nothing_that_the_synchronous_loop_samples_or_scores() {
    let words =
        "staleness.bound=0 loss.entropy_bonus=0.1 held_out.every_steps=2 held_out.samples=50";
    let [quick, slow] = ["0", "0.2"].map(|seconds| {
        let project = Project::new();
        let summary = slowly_published(&project, seconds, words);
        for step in project.steps() {
            assert!(step["max_staleness"] == 0 && number(&step["mismatch"]) < 1e-4, "{step}");
        }
        let scores = summary["held_out"].as_array().unwrap().iter();
        Vec::from_iter(scores.map(|it| (it["step"].clone(), it["held_out_reward"].clone())))
    });
    assert!(quick == slow && slow.len() == 3, "{quick:?} {slow:?}");
}

/// Only a step whose groups are counted as fresh has the sampler's own log-probabilities.
#[test]
fn under_slow_publishing_staleness_counts_from_the_version_that_sampled() {
    let project = Project::new();
    let words = "stop.steps=12 staleness.bound=3 loss.entropy_bonus=0.1 data.held_out=";
    let said = said_by(project.command(words).env("KEEPFED_PUBLISH_DELAY", "0.6"));
    assert!(said.contains("publishing the weights takes") && said.contains("bound = 3"), "{said}");
    let steps = project.steps();
    assert_eq!(steps.iter().map(|step| step["max_staleness"].as_u64().unwrap()).max(), Some(3));
    for step in steps {
        assert_eq!(step["max_staleness"] == 0, number(&step["mismatch"]) < 1e-4, "{step}");
    }
}

/// The file is no library, and nothing loads it: the learner is refused first.
#[test]
fn actors_on_a_tpu_host_keep_off_the_learners_chips() {
    let project = Project::new();
    project.write("libtpu.so", "not a library");
    let train = |words| {
        let mut command = project.command(words);
        command.env("KEEPFED_PLUGIN", "tpu").env("TPU_LIBRARY_PATH", project.path("libtpu.so"));
        json_lines(command.env("TPU_SKIP_MDS_QUERY", "0"))
    };
    assert_fails(train(""), &["the actors use the CPU plugin", "learner.device", "has no TPU"]);
    assert_fails(train("actors.device.plugin=tpu"), &["would open the learner's TPU chips"]);
}

#[test]
fn a_gpus_options_can_be_written_as_its_documents_show_them() {
    let project = Project::new();
    let options = "learner.device.options = { visible_devices = [0], memory_fraction = 1 }\n";
    project.write("train.toml", project.read("train.toml") + options);
    // The CPU plugin takes them too, and ignores them.
    project
        .train("stop.steps=1 loss.entropy_bonus=0.1 actors.device.options.visible_devices=[0,1]")
        .unwrap();
    let resumed = project.train("--resume stop.steps=2").unwrap();
    assert_eq!(resumed["steps"], 2);
    let refused = project.train("run_dir=other learner.device.options.memory_fraction=half");
    assert_fails(refused, &["learner.device", "options.memory_fraction must be a number"]);
}

#[test]
fn the_planner_takes_a_runs_own_file() {
    let project = Project::new();
    let plan = |more: &str| {
        project
            .keepfed(format!("plan train.toml --topology h100:1x1 {more}").trim())
            .unwrap()
            .remove(0)
    };
    let plain = plan("");
    assert_eq!(number(&plain["rows_per_device"]) * number(&plain["micro_batches"]), 32.0);
    let memory = |plan: &Value, kind: &str| number(&plan["memory"][kind]);
    assert!(memory(&plan("--set lora.rank=1"), "optimizer") < memory(&plain, "optimizer") / 4.0);
    assert!(memory(&plan("--set loss.kl=0.1"), "weights") > memory(&plain, "weights") * 1.15);
    assert!(memory(&plan("--set loss.preset=ppo"), "optimizer") > memory(&plain, "optimizer"));
    let [narrow, wide] = ["auto", "float32"]
        .map(|it| plan(&format!("--sampler --set actors.sampler.precision={it}")));
    assert_eq!(2.0 * memory(&narrow, "activations"), memory(&wide, "activations"));
    project.write("bare.toml", "model = 'model'");
    assert_fails(
        project.keepfed("plan bare.toml --topology h100"),
        &["--seq-len", "batch.buckets"],
    );
}
