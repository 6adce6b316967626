use std::fs;

use serde_json::Value;

use crate::support::{assert_fails, copy_folder};
use crate::{Project, number};

const SYNCHRONOUS: &str = "staleness.bound=0 loss.entropy_bonus=0.1";

fn losses(project: &Project) -> Vec<f64> {
    project.steps().iter().map(|step| number(&step["loss"])).collect()
}

/// `tests/data/agent/v1.run` is the folder of this project after two synchronous steps.
#[test]
fn a_run_of_format_1_goes_on_as_if_it_had_never_stopped_on_another_mesh_too() {
    let (whole, resumed) = (Project::new(), Project::new());
    whole.train(SYNCHRONOUS).unwrap();
    copy_folder("tests/data/agent/v1.run", &resumed.path("run"));
    let summary = resumed.train(&format!("{SYNCHRONOUS} --resume learner.device.mesh=fsdp=2,tp=2"));
    assert_eq!(summary.unwrap()["trained_groups"], 8);
    assert_eq!(losses(&resumed).len(), 4);
    for (found, expected) in losses(&resumed).into_iter().zip(losses(&whole)) {
        assert!((found - expected).abs() < 1e-5, "{found}, not {expected}");
    }
    assert_eq!(resumed.steps()[2]["restart"], 1);
}

#[test]
fn a_resume_needs_the_models_weights_only_for_a_reference() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    fs::remove_file(project.path("model/model.safetensors")).unwrap();
    assert_fails(project.train("--resume loss.kl=0.1"), &["model.safetensors"]);
    assert_eq!(project.train("--resume").unwrap()["trained_groups"], 8);
}

#[test]
fn a_resumed_run_computes_what_its_checkpoint_says() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    let mut config: Value = serde_json::from_str(&project.read("model/config.json")).unwrap();
    config["rms_norm_eps"] = 0.5.into();
    project.write("model/config.json", config.to_string());
    project.train("--resume stop.steps=3").unwrap();
    let [before, after] =
        [2, 3].map(|step| project.read(&format!("run/checkpoints/step-{step:08}/config.json")));
    assert_eq!(before, after);
}

#[test]
fn a_damaged_checkpoint_is_set_aside_and_a_changed_run_is_refused() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    assert_fails(project.train("--resume seed=2"), &["seed was 1"]);
    assert_fails(project.train("--resume data.system=a"), &["the prompts differ"]);
    project.train("--resume stop.steps=3").unwrap();

    let newest = "run/checkpoints/step-00000003/optimizer.safetensors";
    let mut bytes = fs::read(project.path(newest)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    project.write(newest, bytes);
    let exported = project.keepfed("export run exported").unwrap().remove(0);
    assert_eq!(exported["step"], 2);
    assert!(exported["warnings"][0].as_str().unwrap().contains(newest), "{exported}");
    project.train("--resume stop.steps=4").unwrap();
    assert_eq!(
        project.checkpoints(),
        ["step-00000002", "step-00000003.damaged-1", "step-00000004"]
    );

    project.write("run/checkpoints/step-00000004/checkpoint.json", r#"{"format": 99}"#);
    assert_fails(project.train("--resume"), &["format 99"]);
}

#[test]
fn tied_embeddings_are_saved_and_exported_as_one_tensor() {
    let project = Project::new();
    project.train("learner.device.mesh=tp=2 stop.steps=1 loss.entropy_bonus=0.1").unwrap();
    project.keepfed("export run exported").unwrap();
    let folder = project.path("exported");
    let bytes = fs::read(folder.join("model.safetensors")).unwrap();
    let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert!(tensors.tensor("lm_head.weight").is_err());
    assert!(keepfed::model::Architecture::read(&folder).unwrap().shape().tied);
    // AdamW's first step moves a weight by the rate. Two updates of one tensor would double that.
    let before = fs::read(project.path("model/model.safetensors")).unwrap();
    let [before, after] =
        [safetensors::SafeTensors::deserialize(&before).unwrap(), tensors].map(|file| {
            let table = file.tensor("model.embed_tokens.weight").unwrap();
            table
                .data()
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| f32::from_le_bytes(bytes))
                .collect::<Vec<_>>()
        });
    let furthest = before.iter().zip(after).map(|(old, new)| (old - new).abs()).fold(0.0, f32::max);
    assert!((furthest - 0.01).abs() < 1e-5, "{furthest}");
}

#[test]
fn a_loss_that_is_not_finite_is_an_error_and_the_last_checkpoint_stays_whole() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    let reckless =
        "--resume optimizer.learning_rate=1e30 checkpoint.every_seconds=0 checkpoint.keep=1";
    assert_fails(project.train(reckless), &["step 3 is not finite", "optimizer.learning_rate"]);
    assert_eq!(project.checkpoints(), ["step-00000002"]);
    // These weights are finite, and what they compute is not.
    let subtle =
        format!("{SYNCHRONOUS} --resume optimizer.learning_rate=1e12 checkpoint.every_seconds=600");
    assert_fails(project.train(&subtle), &["logits are not finite", "optimizer.learning_rate"]);
    assert_eq!(project.checkpoints(), ["step-00000002"]);
    assert_eq!(project.train("--resume optimizer.learning_rate=0.01").unwrap()["steps"], 4);
    assert_eq!(project.checkpoints(), ["step-00000004"]);
    let restarts: Vec<_> = project.steps().iter().map(|step| number(&step["restart"])).collect();
    assert_eq!(restarts, [0.0, 0.0, 2.0, 3.0, 3.0]);
}

#[test]
fn a_resume_does_not_refuse_an_answer_that_its_run_has_trained_on() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    project.write("train.jsonl", r#"{"prompt": "3+4", "answer": "n/a"}"#);
    assert_fails(project.train("--resume"), &["the prompts differ"]);
    assert_fails(project.train("run_dir=new"), &["stands for a missing value"]);
}
