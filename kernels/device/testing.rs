//! What the kernels' tests share.

use crate::pjrt::as_bytes;
use crate::random::Random;
use crate::spmd::{Array, Devices, Layout, ShardMap};

/// Runs `map` on random floats. The second half of its results are the twins of the first.
pub(super) fn assert_twins_agree(devices: &Devices, map: &ShardMap, inputs: &[Layout], case: &str) {
    let mut random = Random::new(1);
    let arrays = Vec::from_iter(inputs.iter().map(|layout| {
        let values = Vec::from_iter((0..layout.shape().elements()).map(|_| random.normal() as f32));
        devices.scatter(layout, as_bytes(&values)).unwrap()
    }));
    let program = devices.compile(&map.program()).unwrap();
    let results = program.run(arrays.iter().map(|it| it.lend()).collect()).unwrap().0;
    assert_near(&results[..results.len() / 2], &results[results.len() / 2..], 2e-5, case);
}

/// No element is further from its twin than `share` of the largest expected one.
pub(crate) fn assert_near(found: &[Array], expected: &[Array], share: f32, case: &str) {
    for (at, pair) in found.iter().zip(expected).enumerate() {
        let [found, expected] = [pair.0, pair.1].map(|it| it.to_vec::<f32>().unwrap());
        let limit = share * expected.iter().fold(0f32, |most, it| most.max(it.abs()));
        let is_near = found.iter().zip(&expected).all(|(one, other)| (one - other).abs() < limit);
        assert!(is_near, "result {at} of {case}");
    }
}
