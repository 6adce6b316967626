//! Loss, gradients and optimiser steps against `scripts/reference_training.py`.

use serde::Deserialize;

use super::*;
use crate::model::Precision;
use crate::model::tensor_file::TensorFiles;

const MODELS: [&str; 7] = ["untied", "tied", "qwen2", "qwen3", "adapter", "gemma3", "mistral"];

#[derive(Deserialize)]
struct Run {
    settings: Settings,
    groups: Vec<Vec<Episode>>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Episode {
    tokens: Vec<u32>,
    mask: Vec<u8>,
    sampled: Vec<f32>,
    reward: f32,
}

#[derive(Deserialize)]
struct Step {
    loss: f32,
    gradient_norm: f32,
}

impl Run {
    fn read(tiny: &Tiny) -> Self {
        let mut run: Self = crate::files::read_json(tiny.folder.join("run.json")).unwrap();
        (run.settings.batch.buckets, run.settings.batch.micro_batch_tokens) = (vec![24], 48);
        run
    }

    fn groups(&self) -> Vec<ScoredGroup> {
        let member = |it: &Episode| Trajectory {
            log_probabilities: it.sampled.clone(),
            ..episode(&it.tokens, &it.mask, it.reward, 0)
        };
        let stale = |group: &Vec<_>| ScoredGroup {
            staleness: 1,
            episodes: group.iter().map(member).collect(),
        };
        self.groups.iter().map(stale).collect()
    }

    fn check_gradients(&self, tiny: &Tiny, tolerance: f32) {
        let mut trainee = Trainee::frozen(tiny, &self.settings);
        let loss = trainee.step(&self.groups()).loss;
        assert!((loss - self.steps[0].loss).abs() < tolerance, "{loss}");
        compare(tiny, &trainee.gradients(), "gradient.", tolerance);
    }

    fn check_steps(&self, tiny: &Tiny) {
        let mut trainee = Trainee::new(tiny, &self.settings, Goal::Reward);
        assert_eq!(self.steps.len(), 10);
        // A value head feeds its rounding back: two builds of PyTorch drift apart twentyfold too.
        let has_head = self.settings.loss.method().has_value_head();
        let growth = |step: usize| if has_head && step > 3 { 10.0 } else { 1.0 };
        for (number, expected) in self.steps.iter().enumerate() {
            let StepMetrics { loss, gradient_norm: norm, .. } = trainee.step(&self.groups());
            let (expected, tolerance) = ([expected.loss, expected.gradient_norm], 1e-4);
            assert_close(&[loss, norm], &expected, tolerance * growth(number), "step");
            if number == 0 && self.settings.loss.method().updates == 1 {
                // The first mean is the clipped gradient times 1 - beta1. That saves a compile.
                let AdamW { beta1, max_gradient_norm, .. } = self.settings.optimizer;
                let scale = (norm / max_gradient_norm as f32).max(1.0) / (1.0 - beta1) as f32;
                let mut gradients = trainee.gradients();
                gradients.iter_mut().flatten().for_each(|mean| *mean *= scale);
                compare(tiny, &gradients, "gradient.", 1e-4);
            }
        }
        compare(tiny, &download(&trainee.state.weights.trained), "trained.", 2e-5 * growth(10));
    }
}

fn compare(tiny: &Tiny, found: &[Vec<f32>], prefix: &str, tolerance: f32) {
    let mesh = tiny.devices.mesh();
    let parameters = tiny.architecture.parameters(mesh).unwrap().trained;
    let file = TensorFiles::open(&tiny.folder.join("expected.safetensors")).unwrap();
    let expected = download(&file.load(&tiny.devices, &parameters, prefix).unwrap());
    assert_eq!(found.len(), expected.len());
    for ((found, expected), parameter) in found.iter().zip(&expected).zip(&parameters) {
        assert_close(found, expected, tolerance, &format!("{mesh}: {prefix}{}", parameter.name));
    }
}

fn matches_pytorch(tiny: &Tiny) {
    Run::read(tiny).check_steps(tiny);
}

#[test]
fn gradients_and_ten_steps_match_pytorch() {
    matches_on(&[("untied", ""), ("tied", ""), ("qwen3", "")]);
}

#[test]
fn gemma_and_mistral_match_pytorch() {
    matches_on(&[("gemma3", ""), ("mistral", ""), ("gemma3", "fsdp=2,tp=4")]);
}

#[test]
fn gemmas_gradients_hold_in_tiles_when_recomputed_and_in_bfloat16() {
    let tiny = Tiny::open("gemma3", "");
    let mut run = Run::read(&tiny);
    run.settings.batch.buckets = vec![300];
    run.settings.batch.micro_batch_tokens = 300;
    run.settings.learner.recompute = true;
    run.check_gradients(&tiny, 1e-4);
    run.settings.learner.precision = Precision::Bfloat16;
    run.check_gradients(&tiny, 0.1);
}

#[test]
fn loss_and_gradients_are_the_same_under_every_packing() {
    let tiny = Tiny::open("untied", "");
    // A row at a time; everything in one row; filler rows; an odd length, computed twice; blocks.
    for (length, tokens, recompute) in
        [(14, 14, false), (256, 256, false), (16, 512, false), (19, 57, true), (514, 514, false)]
    {
        let mut run = Run::read(&tiny);
        (run.settings.batch.buckets, run.settings.batch.micro_batch_tokens) =
            (vec![length], tokens);
        run.settings.learner.recompute = recompute;
        run.check_gradients(&tiny, 1e-4);
    }
}

/// Ten steps on each mesh; the tied model has two key-value heads, so `tp` above 2 copies them.
fn matches_on(meshes: &[(&str, &str)]) {
    meshes.iter().for_each(|(name, mesh)| matches_pytorch(&Tiny::open(name, mesh)));
}

#[test]
fn two_devices_match_pytorch() {
    matches_on(&[("untied", "data=2"), ("tied", "fsdp=2"), ("untied", "tp=2")]);
}

#[test]
fn an_adapter_matches_peft_on_a_mesh() {
    matches_on(&[("adapter", "fsdp=2,tp=4")]);
}

#[test]
#[ignore = "compiles for a minute"]
fn long_qwen_and_the_other_losses_match_pytorch_on_meshes() {
    for mesh in ["data=2,fsdp=2,tp=2", "tp=4"] {
        matches_on(&[("qwen2", mesh), ("qwen3", mesh), ("adapter", mesh)]);
    }
}

#[test]
#[ignore = "compiles for a minute"]
fn long_four_devices_match_pytorch() {
    matches_on(&[("tied", "data=4"), ("untied", "fsdp=4"), ("tied", "tp=4")]);
    matches_on(&[("untied", "data=2,fsdp=2"), ("tied", "data=2,tp=2"), ("untied", "fsdp=2,tp=2")]);
}

#[test]
#[ignore = "compiles for a minute"]
fn long_eight_devices_match_pytorch() {
    matches_on(&[("untied", "data=8"), ("tied", "fsdp=8"), ("untied", "tp=8")]);
    matches_on(&[("untied", "data=2,fsdp=2,tp=2"), ("tied", "fsdp=2,tp=4")]);
}

#[test]
fn bfloat16_stays_near_float32() {
    for mesh in ["", "fsdp=2,tp=2"] {
        let tiny = Tiny::open("untied", mesh);
        let mut run = Run::read(&tiny);
        (run.settings.learner.precision, run.settings.learner.recompute) =
            (Precision::Bfloat16, true);
        run.check_gradients(&tiny, 0.1);
    }
}

#[test]
#[ignore = "needs KEEPFED_PYTHON"]
fn long_the_script_still_makes_values_that_match() {
    let folder = tempfile::tempdir().unwrap();
    let mut python = std::process::Command::new(std::env::var_os("KEEPFED_PYTHON").unwrap());
    let status = python.arg("scripts/reference_training.py").arg(folder.path()).status().unwrap();
    assert!(status.success());
    for name in MODELS {
        matches_pytorch(&Tiny::from_folder(folder.path().join(name), ""));
    }
}
