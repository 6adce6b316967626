//! From the score of a match to a difference in Elo.

use serde::{Deserialize, Serialize};

/// The normal quantile of a 95% interval.
const Z: f64 = 1.96;

/// A difference in Elo, with its 95% interval. An end that a match cannot bound is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Elo {
    /// The estimate. A clean sweep counts as if half a game had been lost, or a quarter of the only one.
    pub difference: f64,
    /// The interval's lower end, by Wilson's score.
    pub low: Option<f64>,
    /// Its upper end.
    pub high: Option<f64>,
}

impl Elo {
    /// For `points` out of `games`, where a draw is half a point.
    ///
    /// # Panics
    /// If there is no game.
    pub fn of(points: f64, games: usize) -> Self {
        assert!(games > 0, "a match has a game");
        let count = games as f64;
        let share = points / count;
        let elo = |share: f64| 400.0 * (share / (1.0 - share)).log10();
        let margin = Z * (share * (1.0 - share) / count + Z * Z / (4.0 * count * count)).sqrt();
        let end =
            |margin: f64| elo((share + Z * Z / (2.0 * count) + margin) / (1.0 + Z * Z / count));
        let least = (count / 4.0).min(0.5);
        Self {
            difference: elo(points.clamp(least, count - least) / count),
            low: (share > 0.0).then(|| end(-margin)),
            high: (share < 1.0).then(|| end(margin)),
        }
    }
}
