//! The tower's sizes, and the parameters that follow from them.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::mcts::MAX_ACTIONS;
use crate::settings::check_range;
use crate::shard::{Module, Parameter, Role};

/// AlphaGo Zero's, the last of which is for Black to move.
pub(super) const PLANES: usize = 17;
/// Leela Zero has a plane for each colour to move.
pub(super) const LEELA_PLANES: usize = PLANES + 1;
/// The value head's hidden layer: the paper's, and that of the pooled head.
const VALUE_WIDTH: usize = 256;
const POOLED_WIDTH: usize = 64;
const MAX_PARAMETERS: usize = 1 << 28;

/// The sizes of a network for a board game. The default suits 9x9 Go on a laptop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TowerShape {
    /// The board's height, which in Go is its width too.
    pub size: usize,
    /// Residual blocks, of two convolutions each.
    pub blocks: usize,
    /// Channels. The CPU is fastest with a multiple of 16.
    pub filters: usize,
    /// Input planes. Go has 17, or 18 with Leela Zero's plane for White to move.
    pub planes: usize,
    /// Whether every second block and the heads see the mean over the board, as in KataGo. Without
    /// it, the heads are AlphaGo Zero's.
    pub pooling: bool,
    /// Whether it also predicts who will own each point.
    pub ownership: bool,
    /// Whether its value head speaks for Black, as in version 2 of Leela Zero's weights.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) value_is_blacks: bool,
    /// Its game, unless that is Go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) game: Option<OtherGame>,
}

/// What Go's size alone would tell. The planes of such a game are floats, not bits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OtherGame {
    pub(crate) name: String,
    pub(crate) width: usize,
    pub(crate) actions: usize,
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
            game: None,
        }
    }
}

impl TowerShape {
    /// The name of the game that it plays.
    pub fn game(&self) -> &str {
        self.game.as_ref().map_or("go", |game| &game.name)
    }

    /// The number of stored values.
    pub fn parameter_count(&self) -> usize {
        self.parameters().iter().map(Parameter::elements).sum()
    }

    /// Refuses a network of any game but the one of this `name`.
    pub(crate) fn check_game(&self, name: &str) -> Result<()> {
        ensure!(self.game() == name, "the network plays {}, not {name}", self.game());
        Ok(())
    }

    /// Its height and width.
    pub(crate) fn board(&self) -> [usize; 2] {
        [self.size, self.game.as_ref().map_or(self.size, |game| game.width)]
    }

    pub(crate) fn points(&self) -> usize {
        self.board().iter().product()
    }

    pub(crate) fn actions(&self) -> usize {
        self.game.as_ref().map_or(self.points() + 1, |game| game.actions)
    }

    /// Whether there is an action for each point, and at most one more.
    pub(super) fn plays_on_points(&self) -> bool {
        (self.points()..=self.points() + 1).contains(&self.actions())
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(game) = &self.game {
            check_range("size", self.size, 1..=64)?;
            check_range("the width", game.width, 1..=64)?;
            check_range("planes", self.planes, 1..=4096)?;
            check_range("the number of actions", game.actions, 1..=MAX_ACTIONS)?;
            ensure!(!self.ownership, "only Go has ownership");
        } else {
            check_range("size", self.size, 2..=19)?;
            check_range("planes", self.planes, PLANES..=LEELA_PLANES)?;
        }
        check_range("blocks", self.blocks, 0..=256)?;
        check_range("filters", self.filters, 1..=1024)?;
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
        if self.game.is_some() {
            // Enough features for a small board, in a multiple that the kernels take.
            let channels = VALUE_WIDTH.div_ceil(points).next_multiple_of(16).min(2 * filters);
            add("head.unit", &[channels, filters], NORM);
            add("policy.output", &[self.actions(), channels * points], BIAS);
            add("value.hidden", &[POOLED_WIDTH, channels * points], BIAS);
            add("value.output", &[1, POOLED_WIDTH], BIAS);
            if self.plays_on_points() {
                add("policy.points", &[1, filters], &[]);
            }
        } else if self.pooling {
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
