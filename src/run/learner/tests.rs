use std::collections::BTreeMap;

use super::*;
use crate::DType;
use crate::model::feed::StepProgram;
use crate::model::step::Builder;
use crate::model::weights::Transit;
use crate::model::{AdamW, Architecture, Optimizer, Precision};
use crate::pjrt::{as_bytes, as_bytes_mut};
use crate::shard::{Parameter, TransformerShape};
use crate::spmd::{DeviceSettings, ShardMap};

const PATIENCE: Duration = Duration::from_secs(120);

/// A tiny model whose steps shrink its weights, by the factor in their batch.
struct Shrinking {
    program: Arc<StepProgram>,
    parameters: Vec<Parameter>,
    state: State,
}

impl Shrinking {
    fn new(mesh: &str) -> Self {
        let devices = DeviceSettings { mesh: mesh.into(), ..Default::default() }.open().unwrap();
        let architecture = Architecture::new(&TransformerShape::default()).unwrap();
        let parameters = architecture.parameters(devices.mesh()).unwrap();
        let batch = [Layout::replicated(DType::F32, &[1, 1])];
        let map = &ShardMap::new(devices.mesh());
        let step = Builder::new(map, &parameters, Precision::Float32, 1, &batch).unwrap();
        let program = step.finish(&Optimizer::AdamW(AdamW::default()), |weights, batch| {
            let squares = weights.iter().map(|&it| (it * it).total() * batch[0].total());
            ([squares.reduce(|sum, it| sum + it).unwrap()], BTreeMap::new())
        });
        let weights = Weights::random(&devices, &architecture, 1).unwrap();
        Self {
            program: StepProgram::new(&devices, &program, (1, &batch), None).unwrap(),
            state: State::new(&devices, &parameters.trained, weights).unwrap(),
            parameters: parameters.trained,
        }
    }

    fn step(&self, learner: &mut Learner, factor: f32) -> Result<u64> {
        let feed = self.program.feed(&[[1e-3, 1.0, 1.0]], 1, vec![as_bytes(&[factor]).to_vec()]);
        learner.submit(&feed, false)?;
        loop {
            if let Some(step) = learner.finished(PATIENCE)? {
                return Ok(step.version);
            }
        }
    }
}

fn await_publication(learner: &mut Learner, version: u64) {
    while learner.published() < version {
        assert!(learner.finished(PATIENCE).unwrap().is_none());
    }
}

#[test]
fn steps_go_on_while_a_publication_hangs_and_then_the_newest_version_wins() {
    let model = Shrinking::new("");
    let (taken, takings) = channel();
    let (permit, permits) = channel();
    // It tells of each version that it takes, and publishes that once it is let.
    let gate = move |version: WeightSet, _: &Newest| {
        taken.send(version.number).unwrap();
        let publication = Publication { version: version.number, took: Duration::ZERO };
        Ok(permits.recv().ok().map(|()| publication))
    };
    let mut learner = Learner::start(model.state.clone(), Some(Box::new(gate))).unwrap();
    // Bound after the learner, so that a failed assertion opens the gate before that is joined.
    let permit = permit;

    model.step(&mut learner, 1.0).unwrap();
    assert_eq!(takings.recv_timeout(PATIENCE), Ok(1));
    for version in 2..=20 {
        assert_eq!(model.step(&mut learner, 1.0).unwrap(), version);
    }
    assert_eq!((learner.completed(), learner.published()), (20, 0));

    learner.newest.wait_newer(19).unwrap();
    permit.send(()).unwrap();
    await_publication(&mut learner, 1);
    assert_eq!((takings.recv_timeout(PATIENCE), learner.published()), (Ok(20), 1));
    permit.send(()).unwrap();
    await_publication(&mut learner, 20);

    assert_eq!(model.step(&mut learner, f32::NAN).unwrap_err().kind(), ErrorKind::NotFinite);
    drop(learner);
    assert!(takings.recv().is_err(), "a step that was not finite was offered");
}

#[test]
fn a_failed_publication_leaves_the_steps_to_be_saved() {
    let model = Shrinking::new("");
    let failing = |_, _: &Newest| Err(Error::invalid("the disk is full"));
    let mut learner = Learner::start(model.state.clone(), Some(Box::new(failing))).unwrap();
    model.step(&mut learner, 1.0).unwrap();
    while learner.check_publishing().is_ok() {
        learner.finished(PATIENCE).unwrap();
    }
    assert_eq!(model.step(&mut learner, 1.0).unwrap(), 2);
    assert_eq!(learner.snapshot().version, 2);
    assert!(learner.check_publishing().unwrap_err().to_string().contains("the disk is full"));
}

/// The expected values are the device's own rounding, on another mesh.
#[test]
fn a_sampler_in_bfloat16_is_sent_half_the_bytes_rounded_as_its_device_would() {
    let folder = tempfile::tempdir().unwrap();
    let model = Shrinking::new("fsdp=2,tp=2");
    let layouts = Precision::Bfloat16.layouts(&model.parameters);
    let mut learner =
        Learner::new(model.state.clone(), layouts.clone(), folder.path(), None).unwrap();
    model.step(&mut learner, 1.0).unwrap();
    await_publication(&mut learner, 1);
    let mut published = vec![0; total_bytes(&layouts)];
    let version = learner.slots().read_newer(None, &mut published, Duration::ZERO).unwrap();
    assert_eq!(version.unwrap().number, 1);

    let alone = DeviceSettings::default().open().unwrap();
    let mut expected = Vec::new();
    let mut wide_bytes = 0;
    for (array, layout) in learner.snapshot().weights.arrays().zip(&layouts) {
        let mut values = array.to_vec::<f32>().unwrap();
        let wide = Layout::replicated(DType::F32, &[values.len()]);
        let map = ShardMap::new(alone.mesh());
        let dtype = layout.shape().dtype();
        map.output(map.input(&wide).unwrap().as_factor(dtype), Default::default());
        let input = alone.scatter(&wide, as_bytes_mut(&mut values)).unwrap();
        let (rounded, _) = alone.compile(&map.program()).unwrap().run(vec![input.lend()]).unwrap();
        let mut bytes = vec![0; layout.shape().bytes()];
        rounded[0].gather(&mut bytes).unwrap();
        expected.extend(bytes);
        wide_bytes += array.shape().bytes();
    }
    assert!(published == expected);
    assert!(published.len() < wide_bytes * 51 / 100);
}

#[test]
fn a_worker_holds_weights_in_its_own_precision_whichever_they_are_published_in() {
    let model = Shrinking::new("fsdp=2");
    let devices = DeviceSettings { mesh: "tp=2".into(), ..Default::default() }.open().unwrap();
    let parameters = TransformerShape::default().parameters(devices.mesh()).unwrap();
    let gathered = |weights: &Weights, precision: Precision| {
        let layouts = precision.layouts(&parameters);
        let mut bytes = vec![0; total_bytes(&layouts)];
        weights.gather(&layouts, &mut bytes).map(|()| bytes).unwrap()
    };
    let [wide, narrow] = [Precision::Float32, Precision::Bfloat16];
    for (published, held) in [(wide, narrow), (narrow, wide)] {
        let bytes = gathered(&model.state.weights, published);
        let read = |offset: usize, run: &mut [u8]| {
            run.copy_from_slice(&bytes[offset..][..run.len()]);
            Ok(())
        };
        let transit = Transit::new(&parameters, published, held);
        let taken = Weights::scatter(&devices, &transit, bytes.len(), read).unwrap();
        assert_eq!(taken.arrays().last().unwrap().shape().dtype(), held.dtype());
        assert!(gathered(&taken, narrow) == gathered(&model.state.weights, narrow));
    }
}
