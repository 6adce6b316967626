//! The tower's sizes, and the parameters that follow from them.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::go::PLANES;
use crate::model::weights;
use crate::settings::check_range;
use crate::shard::{Module, Parameter, Role};
use crate::spmd::Layout;

/// Leela Zero has a plane for each colour to move.
pub(super) const LEELA_PLANES: usize = PLANES + 1;
/// The value head's hidden layer: the paper's, and that of the pooled head.
const VALUE_WIDTH: usize = 256;
const POOLED_WIDTH: usize = 64;
const MAX_PARAMETERS: usize = 1 << 28;

/// The sizes of a Go network. The default suits 9x9 on a laptop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TowerShape {
    /// The board's size.
    pub size: usize,
    /// Residual blocks, of two convolutions each.
    pub blocks: usize,
    /// Channels. The CPU is fastest with a multiple of 16.
    pub filters: usize,
    /// Input planes: 17, or 18 with Leela Zero's plane for White to move.
    pub planes: usize,
    /// Whether every second block and the heads see the mean over the board, as in KataGo. Without
    /// it, the heads are AlphaGo Zero's.
    pub pooling: bool,
    /// Whether it also predicts who will own each point.
    pub ownership: bool,
    /// Whether its value head speaks for Black, as in version 2 of Leela Zero's weights.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) value_is_blacks: bool,
}

impl Default for TowerShape {
    fn default() -> Self {
        Self {
            size: 9,
            blocks: 4,
            filters: 32,
            planes: PLANES,
            pooling: true,
            ownership: true,
            value_is_blacks: false,
        }
    }
}

impl TowerShape {
    /// How its parameters are trained and published: in float32, which the workers fold and round.
    pub(crate) fn layouts(&self) -> Vec<Layout> {
        weights::layouts(&self.parameters())
    }

    /// The number of stored values.
    pub fn parameter_count(&self) -> usize {
        self.parameters().iter().map(Parameter::elements).sum()
    }

    pub(crate) fn points(&self) -> usize {
        self.size * self.size
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_range("size", self.size, 2..=19)?;
        check_range("blocks", self.blocks, 0..=256)?;
        check_range("filters", self.filters, 1..=1024)?;
        check_range("planes", self.planes, PLANES..=LEELA_PLANES)?;
        let count = self.parameter_count();
        ensure!(count <= MAX_PARAMETERS, "{count} parameters pass the limit of 2^28");
        Ok(())
    }

    /// The 3x3 units, each a convolution and its normalisation.
    pub(super) fn units(&self) -> impl Iterator<Item = String> {
        let block = |number| ["first", "second"].map(|unit| format!("blocks.{number}.{unit}"));
        ["stem".to_owned()].into_iter().chain((0..self.blocks).flat_map(block))
    }

    pub(super) fn pools_in(&self, block: usize) -> bool {
        self.pooling && block % 2 == 1
    }

    /// Every device holds all of them. Filters are `[rows, columns, inputs, outputs]`, and
    /// matrices `[outputs, inputs]`.
    pub(crate) fn parameters(&self) -> Vec<Parameter> {
        const NORM: &[(Role, &str)] = &[
            (Role::Scale, "scale"),
            (Role::Shift, "shift"),
            (Role::RunningMean, "running_mean"),
            (Role::RunningVariance, "running_var"),
        ];
        const BIAS: &[(Role, &str)] = &[(Role::Bias, "bias")];
        let filters = self.filters;
        let points = self.points();
        let mut all = Vec::new();
        let mut add = |layer: &str, weight: &[usize], vectors: &[(Role, &str)]| {
            let outputs = weight[if weight.len() == 4 { 3 } else { 0 }];
            for &(role, part) in [(Role::Weight, "weight")].iter().chain(vectors) {
                let dims = if role == Role::Weight { weight } else { &[outputs] };
                all.push(Parameter::whole(Module::Tower, role, &format!("{layer}.{part}"), dims));
            }
        };
        for (number, unit) in self.units().enumerate() {
            add(&unit, &[3, 3, if number == 0 { self.planes } else { filters }, filters], NORM);
        }
        for block in (0..self.blocks).filter(|&block| self.pools_in(block)) {
            add(&format!("blocks.{block}.pooled"), &[filters, filters], &[]);
        }
        if self.pooling {
            add("policy.points", &[1, filters], &[]);
            add("value.hidden", &[POOLED_WIDTH, filters + 1], BIAS);
            add("policy.output", &[1, POOLED_WIDTH], BIAS);
            add("value.output", &[1, POOLED_WIDTH], BIAS);
        } else {
            add("policy.unit", &[2, filters], NORM);
            add("policy.output", &[points + 1, 2 * points], BIAS);
            add("value.unit", &[1, filters], NORM);
            add("value.hidden", &[VALUE_WIDTH, points], BIAS);
            add("value.output", &[1, VALUE_WIDTH], BIAS);
        }
        if self.ownership {
            add("ownership.points", &[1, filters], BIAS);
        }
        all
    }
}
