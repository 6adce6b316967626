//! The settings of each game, and of the papers: AlphaGo Zero (Silver et al., 2017) and AlphaZero (2018).

use std::path::Path;

use super::{Method, Preset, Settings, StopSettings, go};
use crate::error::{Error, Result};
use crate::games::ConnectFour;

/// The first state of the game of this `name` that comes with keepfed. Go has its own way.
pub(super) fn built_in(name: &str) -> Result<Option<ConnectFour>> {
    match name {
        go::NAME => Ok(None),
        ConnectFour::NAME => Ok(Some(ConnectFour::default())),
        _ => Err(Error::invalid(format!(
            "game is {name:?}, and only go and connect_four are built in"
        ))),
    }
}

impl Settings {
    /// The settings of `preset`, for Go.
    pub fn of(preset: Preset) -> Self {
        Self::of_game(go::NAME, preset)
    }

    /// The settings of `preset`, for the game of this `name`. A process that has other threads
    /// cannot limit its plugin's, so there the learner has no limit.
    pub fn of_game(name: &str, preset: Preset) -> Self {
        let run_dir = Path::new("runs").join(name);
        let mut settings = Self { game: name.into(), preset, run_dir, ..Self::default() };
        if !crate::os::has_one_thread() {
            settings.learner.device.threads = 0;
        }
        if preset != Preset::Laptop {
            settings.follow_the_paper();
        } else if name != go::NAME {
            settings.suit_a_short_game();
        }
        match preset {
            Preset::Laptop | Preset::Paper => {}
            Preset::Paper40 => {
                settings.network.blocks = 40;
                settings.stop.steps = 3_100_000;
            }
            Preset::Alphazero => {
                settings.search.simulations = 800;
                settings.rating.simulations = 800;
                settings.rating.gate = 0.0;
                settings.learner.batch = 4096;
            }
        }
        settings
    }

    fn suit_a_short_game(&mut self) {
        self.stop.minutes = 20.0;
        self.search.full_share = 1.0;
        self.search.random_opening = 0.8;
        self.resign.threshold = -1.0;
        self.loss.search_value_share = 0.9;
    }

    fn follow_the_paper(&mut self) {
        self.komi_spread = 0.0;
        self.network.size = 19;
        self.network.blocks = 20;
        self.network.filters = 256;
        self.network.pooling = false;
        self.network.ownership = false;
        self.stop = StopSettings { steps: 700_000, games: 0, minutes: 0.0 };
        self.search.simulations = 1600;
        self.search.full_share = 1.0;
        self.search.gumbel_moves = 0;
        self.search.temperature_moves = 30;
        self.search.score_weight = 0.0;
        self.search.first_play = 0.0;
        self.search.first_play_is_relative = false;
        self.resign.threshold = -0.9;
        self.resign.played_out_share = 0.1;
        // The paper's window is 500,000 games, which takes over 200 GB.
        self.replay.examples = 2_000_000;
        self.replay.warm_up = 20_000;
        self.replay.recent_share = 1.0;
        self.replay.samples_per_example = 2.0;
        self.loss.search_value_share = 0.0;
        self.loss.l2 = 1e-4;
        self.optimizer.method = Method::Sgd;
        self.optimizer.learning_rate = 1e-2;
        self.optimizer.drops = vec![400_000, 600_000];
        self.optimizer.decay_share = 0.0;
        self.optimizer.warmup_steps = 0;
        self.optimizer.max_gradient_norm = 0.0;
        self.learner.batch = 2048;
        self.learner.device.mesh = "data=4".into();
        self.workers.games = 32;
        self.workers.leaves = 8;
        self.workers.refresh_seconds = 60.0;
        self.rating.every_steps = 1000;
        self.rating.games = 400;
        self.rating.simulations = 1600;
        self.rating.gate = 0.55;
        self.checkpoint = Default::default();
    }
}
