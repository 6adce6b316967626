//! Worked values of each formula, on the real plugin.

use super::*;
use crate::DType;
use crate::agent::Preset;
use crate::agent::testing::assert_close;
use crate::device_kernels::advantage_estimates;
use crate::shard::Spec;
use crate::spmd::{DeviceSettings, ShardMap};

/// One row. The first four are probabilities.
struct Row<'a> {
    now: &'a [f64],
    old: &'a [f64],
    sampled: &'a [f64],
    reference: Option<&'a [f64]>,
    mask: &'a [f64],
    segments: &'a [f64],
    standing: f64,
}

impl<'a> Row<'a> {
    fn on_policy(now: &'a [f64], old: &'a [f64]) -> Self {
        let ones = &[1.0; 8][..now.len()];
        Self { now, old, sampled: old, reference: None, mask: ones, segments: ones, standing: 0.0 }
    }

    /// With an advantage of 1: the [`SUMS`] terms of each token, and then the gradient.
    fn terms(&self, loss: &LossSettings) -> Vec<Vec<f32>> {
        compute(|map| {
            let row = |dtype, values: &[f64]| map.graph().vector(dtype, values).unsqueeze(0);
            let [now, old, sampled] =
                [self.now, self.old, self.sampled].map(|it| row(DType::F32, it).log());
            let mask = row(DType::F32, self.mask);
            let tokens = LossInputs {
                now,
                old,
                sampled,
                reference: self.reference.map(|it| row(DType::F32, it).log()),
                entropy: now.full_like(0.0),
                advantage: now.full_like(1.0),
                standing: now.full_like(self.standing),
                value_error: None,
                mask,
                segments: row(DType::U32, self.segments),
            };
            let terms = tokens.terms(loss).map(|term| term * mask);
            terms.into_iter().chain(terms[0].total().gradients(&[now])).collect()
        })
    }
}

fn compute(build: impl FnOnce(&ShardMap) -> Vec<Tensor<'_>>) -> Vec<Vec<f32>> {
    let devices = DeviceSettings::default().open().unwrap();
    let map = ShardMap::new(devices.mesh());
    build(&map).into_iter().for_each(|output| map.output(output, Spec::default()));
    let outputs = devices.compile(&map.program()).unwrap().run(Vec::new()).unwrap().0;
    outputs.iter().map(|array| array.to_vec().unwrap()).collect()
}

fn preset(preset: Preset) -> LossSettings {
    LossSettings { preset, ..LossSettings::default() }
}

const CAPPED: usize = 4;
const CLIPPED: usize = 5;
const KL: usize = 6;
const GRADIENT: usize = SUMS;

#[test]
fn a_ratio_of_five_quarters_is_clipped_by_grpo_and_not_by_dapo() {
    for (method, loss, gradient, clipped) in
        [(Preset::Grpo, -1.2, 0.0, 1.0), (Preset::Dapo, -1.25, -1.25, 0.0)]
    {
        // A ratio that falls is never clipped while the advantage is positive.
        let found = Row::on_policy(&[0.5, 0.2], &[0.4, 0.4]).terms(&preset(method));
        assert_close(&found[0], &[loss, -0.5], 1e-6, "loss");
        assert_close(&found[GRADIENT], &[gradient, -0.5], 1e-6, "gradient");
        assert_eq!(found[CLIPPED], [clipped, 0.0]);
    }
}

#[test]
fn the_importance_weight_scales_the_clipped_loss_and_carries_no_gradient() {
    let row =
        Row { sampled: &[0.2, 0.2, 0.1, 0.9], ..Row::on_policy(&[0.45, 0.3, 0.3, 0.3], &[0.3; 4]) };
    for (importance, loss, capped) in [
        (Importance::Truncated, [-1.8, -1.5, -2.0, -1.0 / 3.0], [0.0, 0.0, 1.0, 0.0]),
        (Importance::Masked, [-1.8, -1.5, 0.0, 0.0], [0.0, 0.0, 1.0, 1.0]),
        (Importance::None, [-1.2, -1.0, -1.0, -1.0], [0.0; 4]),
    ] {
        let found =
            row.terms(&LossSettings { importance, anchor: Some(0.0), ..LossSettings::default() });
        assert_close(&found[0], &loss, 1e-6, "loss");
        assert_close(&found[GRADIENT], &[0.0, loss[1], loss[2], loss[3]], 1e-6, "gradient");
        assert_eq!(found[CAPPED], capped);
    }
}

#[test]
fn the_anchor_pulls_a_stale_token_back_and_leaves_a_fresh_one_alone() {
    // Since they were sampled, one has risen by half and one has fallen to a quarter. The third is
    // fresh, in a later update.
    let row =
        Row { sampled: &[0.4, 0.8, 0.3], ..Row::on_policy(&[0.6, 0.2, 0.33], &[0.6, 0.2, 0.3]) };
    for method in
        [Preset::Grpo, Preset::DrGrpo, Preset::Rloo, Preset::Dapo, Preset::Gspo, Preset::Ppo]
    {
        let with = row.terms(&preset(method));
        let without = row.terms(&LossSettings { anchor: Some(0.0), ..preset(method) });
        let weight = preset(method).method().anchor as f32;
        let added = |term: usize| [0, 1, 2].map(|at| (with[term][at] - without[term][at]) / weight);
        assert_close(&added(0), &[0.164402, 1.136294, 0.0], 1e-5, "loss");
        assert_close(&added(GRADIENT), &[0.81093, -1.0, 0.0], 1e-5, "gradient");
    }
}

#[test]
fn the_anchor_lets_go_of_a_failure_as_far_as_it_has_fallen() {
    // The row of the test above: only the token that has fallen to a quarter is held less.
    let stale = Row::on_policy(&[0.6, 0.2, 0.33], &[0.6, 0.2, 0.3]);
    let row = Row { sampled: &[0.4, 0.8, 0.3], standing: -1.0, ..stale };
    let [with, without] = [1.0, 0.0]
        .map(|anchor| row.terms(&LossSettings { anchor: Some(anchor), ..LossSettings::default() }));
    let added = [0, 1, 2].map(|at| with[GRADIENT][at] - without[GRADIENT][at]);
    assert_close(&added, &[0.81093, -0.25, 0.0], 1e-5, "gradient");
}

#[test]
fn gspo_takes_one_ratio_for_each_sequence_and_never_for_a_row() {
    let now = [0.2, 3.0, -0.1, 0.2, -0.3, 0.0, 0.0].map(|log_ratio: f64| 0.01 * log_ratio.exp());
    let mask = &[1.0, 0.0, 1.0, 1.0, 1.0, 0.0, 0.0];
    let segments = &[1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 0.0];
    let row = Row { mask, segments, ..Row::on_policy(&now, &[0.01; 7]) };
    let found = row.terms(&LossSettings { clip_high: Some(1.0), ..preset(Preset::Gspo) });
    let first = -1.105171;
    let second = -0.740818;
    for terms in [&found[0], &found[GRADIENT]] {
        assert_close(terms, &[first, 0.0, first, first, second, 0.0, 0.0], 1e-6, "GSPO");
    }
    let narrow = row.terms(&preset(Preset::Gspo));
    assert_close(&narrow[0][..1], &[-1.0004], 1e-6, "loss");
    assert_close(&narrow[GRADIENT], &[0.0, 0.0, 0.0, 0.0, second, 0.0, 0.0], 1e-6, "gradient");
}

#[test]
fn the_divergence_is_the_k3_estimate() {
    let row = Row { reference: Some(&[0.25]), ..Row::on_policy(&[0.5], &[0.5]) };
    let found = row.terms(&LossSettings { kl: 2.0, ..LossSettings::default() });
    let expected = [0.193147, 2.0 * 0.193147 - 1.0, 2.0 * (1.0 - 0.5) - 1.0];
    assert_close(&[found[KL][0], found[0][0], found[GRADIENT][0]], &expected, 1e-6, "KL");
}

#[test]
fn advantage_estimates_skip_a_tools_tokens_and_stop_at_the_episodes_end() {
    let found = compute(|map| {
        let columns = [
            [0.5, 9.0, 9.0, 0.25, 9.0, 1.0, 9.0],
            [1.0, 1.0, 1.0, 1.0, 0.0, 3.0, 0.0],
            [1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0],
            [0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0],
        ];
        let columns = columns.map(|it| map.graph().vector(DType::F32, &it).unsqueeze(0));
        vec![advantage_estimates(columns, 0.5, 0.8)]
    });
    let first = (0.5 * 0.25 - 0.5) + 0.5 * 0.8 * 0.75;
    assert_close(&found[0], &[first, 0.0, 0.0, 0.75, 0.0, 2.0, 0.0], 1e-6, "advantages");
}
