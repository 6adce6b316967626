//! A player's clock, and how much of it a move gets.

use std::time::{Duration, Instant};

use crate::go::Position;
use crate::mcts::Edge;

/// Kept back from any limit, beside the lag.
const SPARE_SHARE: f64 = 0.08;
/// An unsettled search may go on for this multiple of its share.
const EXTENSION: f64 = 2.5;

/// Main time, and then periods in each of which `stones` must be played.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TimeControl {
    pub(crate) main_seconds: f64,
    /// Zero if there is no overtime.
    pub(crate) period_seconds: f64,
    /// The moves in a period: in Japanese byo-yomi, 1.
    pub(crate) stones: u32,
    /// Whether the number in `time_left` counts periods, as in Japanese byo-yomi, and not stones.
    pub(crate) counts_periods: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Clock {
    control: TimeControl,
    /// What is left of the main time, or else of this period.
    seconds: f64,
    /// In overtime, the moves that this period still needs. In the main time, zero.
    stones: u32,
}

/// The time for one move.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    started: Instant,
    share_seconds: f64,
    most_seconds: f64,
    /// What it is worth to end the game, and so be spared the lag of the moves that would follow.
    ending_seconds: f64,
    /// Time that is not used is lost, so there is no point in stopping early.
    is_fixed: bool,
}

impl Clock {
    pub(crate) fn new(control: TimeControl) -> Self {
        let mut clock = Self { control, seconds: control.main_seconds, stones: 0 };
        clock.spend(0.0, 0);
        clock
    }

    /// What `time_left` says.
    pub(crate) fn set(&mut self, seconds: f64, count: u32) {
        self.seconds = seconds;
        self.stones = if self.control.counts_periods { count.min(1) } else { count };
        self.spend(0.0, 0);
    }

    /// Keeps time between two `time_left`, or for a controller that sends none.
    pub(crate) fn spend(&mut self, seconds: f64, stones: u32) {
        let TimeControl { period_seconds, stones: period_stones, .. } = self.control;
        self.seconds -= seconds;
        if self.stones == 0 {
            if self.seconds > 0.0 || period_seconds == 0.0 {
                return;
            }
            self.seconds += period_seconds;
            self.stones = period_stones;
        }
        self.stones -= stones;
        if self.stones == 0 {
            self.seconds = period_seconds;
            self.stones = period_stones;
        }
    }

    pub(crate) fn budget(&self, position: &Position, started: Instant, lag_seconds: f64) -> Budget {
        let safe = |seconds: f64| {
            (seconds * (1.0 - SPARE_SHARE) - lag_seconds).max(seconds / 4.0).max(0.0)
        };
        if self.stones > 0 {
            let each = safe(self.seconds / f64::from(self.stones));
            let is_fixed = self.stones == 1;
            return Budget {
                started,
                share_seconds: each,
                most_seconds: each,
                ending_seconds: each,
                is_fixed,
            };
        }
        let points = position.pass() as f64;
        let filled = position.stone_count() as f64 / points;
        // Games may go on until the board is full, and captures empty it again.
        let moves_left = points * (0.5 * (1.0 - filled)).max(0.25) + 4.0;
        // The opening is played from the policy, and the game is decided when a third is filled.
        let weight = 0.3 + 1.3 * (-((filled - 0.33) / 0.2).powi(2)).exp();
        let overtime = safe(self.control.period_seconds / f64::from(self.control.stones.max(1)));
        let main = (self.seconds - lag_seconds * moves_left).max(0.0);
        let share_seconds = weight * (main / moves_left + overtime / 1.6);
        let most_seconds = (EXTENSION * share_seconds).min(main / 4.0 + overtime);
        let ending_seconds = lag_seconds.min(self.seconds / 10.0).max(0.0);
        Budget { started, share_seconds, most_seconds, ending_seconds, is_fixed: false }
    }
}

impl Budget {
    /// For a move that may end the game. It has time even if all that is left is kept for lag.
    pub(crate) fn for_ending(self) -> Self {
        Self {
            share_seconds: self.share_seconds.max(self.ending_seconds),
            most_seconds: self.most_seconds.max(self.ending_seconds),
            ..self
        }
    }

    pub(crate) fn affords(&self, time: Duration) -> bool {
        time.as_secs_f64() <= self.share_seconds
    }

    /// When this `share` of the move's time will be over.
    pub(crate) fn end_of(&self, share: f64) -> Instant {
        self.started + Duration::from_secs_f64(share * self.share_seconds.min(self.most_seconds))
    }

    /// Whether a search goes on that has found `edges`, makes `rate` simulations a second, may
    /// make `left` more, and takes `delay` to stop.
    pub(crate) fn allows(&self, edges: &[Edge], rate: f64, left: u32, delay: Duration) -> bool {
        self.allows_at((self.started.elapsed() + delay).as_secs_f64(), edges, rate, left)
    }

    fn allows_at(&self, seconds: f64, edges: &[Edge], rate: f64, left: u32) -> bool {
        let [best, second, ..] = edges else { return false };
        if seconds >= self.most_seconds || self.is_fixed {
            return seconds < self.most_seconds;
        }
        let is_unsettled =
            second.visits > best.visits - best.visits / 3 || second.value > best.value;
        let total: u32 = edges.iter().map(|edge| edge.visits).sum();
        let is_forced = total >= 100 && f64::from(best.visits) > 0.9 * f64::from(total);
        let end = match (is_forced, is_unsettled) {
            (true, _) => self.share_seconds / 4.0,
            (_, true) => self.most_seconds,
            _ => self.share_seconds,
        };
        let possible = (rate * (end - seconds)).min(left.into());
        // The first batches say little about the rate.
        seconds < end
            && (seconds < end / 10.0 || f64::from(best.visits - second.visits) <= possible)
    }
}

#[cfg(test)]
mod tests;
