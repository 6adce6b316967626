//! The settings of the papers: AlphaGo Zero (Silver et al., 2017) and AlphaZero (2018).

use super::{Method, Preset, Settings, StopSettings};
use crate::model::TowerShape;

impl Settings {
    /// The settings of `preset`.
    pub fn of(preset: Preset) -> Self {
        let mut settings = Self { preset, ..Self::default() };
        if preset != Preset::Laptop {
            settings.follow_the_paper();
        }
        match preset {
            Preset::Laptop | Preset::Paper => {}
            Preset::Paper40 => (settings.network.blocks, settings.stop.steps) = (40, 3_100_000),
            Preset::Alphazero => {
                settings.search.simulations = 800;
                settings.rating.simulations = 800;
                settings.rating.gate = 0.0;
                settings.learner.batch = 4096;
            }
        }
        settings
    }

    fn follow_the_paper(&mut self) {
        let Self {
            network,
            stop,
            search,
            resign,
            replay,
            loss,
            optimizer,
            learner,
            workers,
            rating,
            ..
        } = self;
        *network = TowerShape {
            size: 19,
            blocks: 20,
            filters: 256,
            pooling: false,
            ownership: false,
            ..TowerShape::default()
        };
        *stop = StopSettings { steps: 700_000, games: 0, minutes: 0.0 };
        search.simulations = 1600;
        search.full_share = 1.0;
        search.gumbel_moves = 0;
        search.temperature_moves = 30;
        search.score_weight = 0.0;
        search.first_play = 0.0;
        search.first_play_is_relative = false;
        resign.threshold = -0.9;
        resign.played_out_share = 0.1;
        // The paper's window is 500,000 games, which takes over 200 GB.
        replay.examples = 2_000_000;
        replay.warm_up = 20_000;
        replay.recent_share = 1.0;
        replay.samples_per_example = 2.0;
        loss.search_value_share = 0.0;
        loss.l2 = 1e-4;
        optimizer.method = Method::Sgd;
        optimizer.learning_rate = 1e-2;
        optimizer.drops = vec![400_000, 600_000];
        optimizer.decay_share = 0.0;
        optimizer.warmup_steps = 0;
        optimizer.max_gradient_norm = 0.0;
        learner.batch = 2048;
        learner.device.mesh = "data=4".into();
        workers.games = 32;
        workers.leaves = 8;
        workers.refresh_seconds = 60.0;
        rating.every_steps = 1000;
        rating.games = 400;
        rating.simulations = 1600;
        rating.gate = 0.55;
        self.checkpoint = Default::default();
    }
}
