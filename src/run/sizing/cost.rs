//! What a run costs.

use serde::Serialize;

use crate::error::Result;
use crate::settings::{check_ranges, section};

section! {
    /// In any one currency.
    Prices {
        /// The units of accelerators that are rented.
        accelerators: f64 = 1.0,
        /// One unit's hour.
        accelerator_hour: f64 = 0.0,
        /// A day of all other hosts.
        hosts_day: f64 = 0.0,
        /// A day of storage.
        storage_day: f64 = 0.0,
    }
}

/// What a run costs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// A day.
    pub per_day: f64,
    /// The whole run.
    pub per_run: f64,
    /// An episode or a game, if their number is known.
    pub per_game: Option<f64>,
}

impl Prices {
    /// The cost of a run that plays this number of `games` in this number of `days`.
    pub fn cost(&self, days: f64, games: Option<f64>) -> Result<Cost> {
        check_ranges(&[
            ("the number of accelerators", self.accelerators, 0.0, 1e9),
            ("an accelerator's hour", self.accelerator_hour, 0.0, 1e12),
            ("the hosts' day", self.hosts_day, 0.0, 1e12),
            ("the storage's day", self.storage_day, 0.0, 1e12),
            ("the number of days", days, 1e-6, 1e6),
            ("the number of games", games.unwrap_or(1.0), 1e-9, 1e30),
        ])?;
        let per_day =
            24.0 * self.accelerators * self.accelerator_hour + self.hosts_day + self.storage_day;
        let per_run = days * per_day;
        Ok(Cost { per_day, per_run, per_game: games.map(|games| per_run / games) })
    }
}
