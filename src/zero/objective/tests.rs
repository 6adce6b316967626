use safetensors::SafeTensors;

use super::*;
use crate::go::{Color, PLANES, Symmetry, View};
use crate::model::Network;
use crate::model::step::State;
use crate::pjrt::as_bytes_mut;
use crate::spmd::DeviceSettings;

/// Three steps of SGD must give the losses and the weights that PyTorch's did.
fn check_against_pytorch(kind: &str, mesh: &str, kernels: Option<BoardKernels>) {
    let bytes = std::fs::read(format!("tests/data/reference/tower-{kind}.safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let tensor = |name: &str| -> Vec<f32> {
        let (words, _) = file.tensor(name).unwrap().data().as_chunks();
        words.iter().map(|&it| f32::from_le_bytes(it)).collect()
    };
    let mut settings = Settings::default();
    let pooling = kind == "pooled";
    settings.network = TowerShape {
        size: 4,
        blocks: 2,
        filters: 16,
        pooling,
        ownership: pooling,
        ..Default::default()
    };
    settings.learner.batch = 6;
    settings.loss.l2 = 1e-3;
    settings.optimizer = OptimizerSettings {
        method: Method::Sgd,
        learning_rate: 0.05,
        warmup_steps: 0,
        max_gradient_norm: 2.0,
        ..Default::default()
    };
    let parameters = settings.network.parameters();
    let weights = |when: &str| -> Vec<f32> {
        parameters.iter().flat_map(|it| tensor(&format!("{when}.{}", it.name))).collect()
    };

    let mut batch = ExampleBatch::new(&settings.network, 0.0);
    for (at, planes) in tensor("planes").chunks(PLANES * 16).enumerate() {
        let mover = if planes[16 * 16] == 1.0 { Color::Black } else { Color::White };
        let targets =
            ValueTargets { result: tensor("result")[at], search_value: 0.0, is_counted: true };
        let row = batch.add(targets, tensor("komi")[at]);
        View::of_planes(4, mover, &planes[..16 * 16]).write_words(Symmetry::default(), row.words);
        row.policy.copy_from_slice(&tensor("policy")[17 * at..][..17]);
        row.owners.copy_from_slice(&tensor("owners")[16 * at..][..row.owners.len()]);
    }

    let devices = DeviceSettings { mesh: mesh.into(), ..Default::default() }.open().unwrap();
    let kernels = kernels.unwrap_or_else(|| settings.network.kernels(&devices, settings.precision));
    let objective = Objective::with(&devices, &settings, kernels).unwrap();
    let first = Network::filled(&settings.network, |bytes| {
        bytes.copy_from_slice(as_bytes(&weights("before")));
        Ok(())
    });
    let mut state =
        State::new(&devices, &parameters, first.unwrap().upload(&devices).unwrap()).unwrap();
    for expected in tensor("losses") {
        let rate = objective.optimizer.rate(state.version, 0.0);
        let input = objective.pack(&batch, state.version, rate).upload().unwrap();
        let loss = state.advance(&input).unwrap().sums.to_vec::<f32>().unwrap()[2];
        assert!((loss - expected).abs() < 1e-4, "{loss}, not {expected}");
    }
    let mut found = weights("before");
    state.weights.gather(&settings.network.layouts(), as_bytes_mut(&mut found)).unwrap();
    let errors =
        found.iter().zip(weights("after")).map(|(found, expected)| (found - expected).abs());
    assert!(errors.clone().all(|error| error < 1e-5), "{}", errors.fold(0.0, f32::max));
}

#[test]
fn the_papers_tower_trains_as_in_pytorch_across_devices() {
    check_against_pytorch("paper", "data=3", Some(BoardKernels::Compiler(DType::F32)));
}

#[test]
fn the_pooled_tower_trains_as_in_pytorch_with_the_fastest_kernels() {
    check_against_pytorch("pooled", "data=2", None);
}

#[test]
fn the_rate_warms_up_drops_and_decays() {
    let settings = OptimizerSettings {
        learning_rate: 1.0,
        warmup_steps: 4,
        drops: vec![10, 20],
        decay_share: 0.5,
        ..Default::default()
    };
    for (version, done, rate) in [
        (0, 0.0, 0.25),
        (9, 0.5, 1.0),
        (10, 0.5, 0.1),
        (20, 0.0, 0.01),
        (5, 0.75, 0.525),
        (5, 1.0, 0.05),
    ] {
        assert!((settings.adamw().rate(version, done) - rate).abs() < 1e-12, "{version} {done}");
    }
}
