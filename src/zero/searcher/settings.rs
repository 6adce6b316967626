//! The settings of a search for play.

use crate::error::Result;
use crate::go::Rules;
use crate::model::Precision;
use crate::settings::{check_ranges, section};

/// For a move with neither a clock nor `simulations`.
const DEFAULT_SIMULATIONS: u32 = 800;

section! {
    /// How an [`Engine`](crate::zero::Engine) or a [`Player`](crate::zero::Player) searches.
    EngineSettings {
        /// The most for each move. Zero leaves that to the clock, or without a clock is 800.
        simulations: u32 = 0,
        /// The leaves that a thread evaluates at once. Zero is 8 on the CPU, and else 32.
        batch: usize = 0,
        /// The devices to use. Zero is all of them, or on the CPU one for each core, as far as half
        /// of the memory holds their copies of the network.
        devices: usize = 0,
        /// A plugin's path or name. Empty looks at the environment, then in the cache.
        plugin: String = String::new(),
        /// The type that convolutions are computed in.
        precision: Precision = Precision::Float32,
        /// The weight of the priors in PUCT. Zero is what suits the kind of network.
        c_puct: f32 = 0.0,
        /// The memory of the tree.
        memory_bytes: usize = 800 << 20,
        /// Picks the symmetries that positions are evaluated in.
        seed: u64 = 1,
        /// In Go, the first board's size. Zero is the network's own, or for KataGo's 19.
        size: usize = 0,
        /// In Go, the rules under GTP, until a command or a record names others.
        rules: Rules = Rules::Chinese,
        /// In Go, the engine resigns when its best move's value is below this. -1 never does.
        resign_threshold: f32 = -0.85,
        /// In Go, whether the engine goes on searching under GTP after its own move.
        ponders: bool = false,
        /// In Go, the time that each move may lose on its way to the clock.
        lag_seconds: f64 = 0.1,
    }
}

impl EngineSettings {
    pub(super) fn check(&self) -> Result<()> {
        check_ranges(&[
            ("the batch", self.batch, 0, 4096),
            ("the number of devices", self.devices, 0, 256),
            ("the number of simulations", self.simulations as usize, 0, 1 << 30),
        ])?;
        check_ranges(&[
            ("the resignation threshold", self.resign_threshold, -1.0, 0.0),
            ("c_puct", self.c_puct, 0.0, 1e3),
        ])?;
        check_ranges(&[("the lag", self.lag_seconds, 0.0, 600.0)])
    }

    pub(in crate::zero) fn simulation_limit(&self, has_clock: bool) -> u32 {
        match self.simulations {
            0 if has_clock => u32::MAX,
            0 => DEFAULT_SIMULATIONS,
            simulations => simulations,
        }
    }

    pub(in crate::zero) fn c_puct_or(&self, default: f32) -> f32 {
        if self.c_puct > 0.0 { self.c_puct } else { default }
    }
}
