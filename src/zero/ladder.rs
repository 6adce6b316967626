//! Which network plays which, how they rate, and which one self-play uses.

use serde::{Deserialize, Serialize};

use super::messages::WorkerOrder;
use super::{Elo, Rating, RatingSettings};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ladder {
    /// The step of the last network that was accepted.
    pub(super) best: u64,
    pub(super) ratings: Vec<Rating>,
    /// The step of the network whose match is to come.
    candidate: Option<u64>,
}

impl Ladder {
    /// Whether the network of `step` should be the next candidate.
    pub(super) fn wants(&self, step: u64, settings: &RatingSettings) -> bool {
        let last = self.ratings.last().map_or(0, |rating| rating.step).max(self.best);
        let turn = |step: u64| step.checked_div(settings.every_steps);
        self.candidate.is_none() && turn(step) > turn(last)
    }

    pub(super) fn propose(&mut self, step: u64) {
        self.candidate = Some(step);
    }

    pub(super) fn next_match(&self) -> Option<WorkerOrder> {
        self.candidate.map(|candidate| WorkerOrder::Match { candidate, reference: self.best })
    }

    pub(super) fn self_play(&self, settings: &RatingSettings) -> WorkerOrder {
        WorkerOrder::Play((settings.gate > 0.0).then_some(self.best))
    }

    /// Takes the result of a match, unless that match has been settled before.
    pub(super) fn settle(
        &mut self,
        step: u64,
        points: f64,
        settings: &RatingSettings,
    ) -> Option<&Rating> {
        self.candidate.take_if(|candidate| *candidate == step)?;
        let score = points / settings.games as f64;
        let gain = Elo::of(points, settings.games);
        let base = self.ratings.iter().rfind(|rating| rating.accepted).map_or(0.0, |it| it.elo);
        let accepted = settings.gate == 0.0 || score > settings.gate;
        let elo = base + gain.difference;
        self.ratings.push(Rating { step, reference: self.best, score, gain, elo, accepted });
        if accepted {
            self.best = step;
        }
        self.ratings.last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_network_that_passes_the_gate_is_played_and_built_on() {
        let settings =
            RatingSettings { every_steps: 10, games: 100, gate: 0.55, ..Default::default() };
        let mut ladder = Ladder::default();
        for (step, points, reference, best, elo) in
            [(10, 75.0, 0, 10, 191), (21, 55.0, 10, 10, 226), (30, 60.0, 10, 30, 261)]
        {
            assert!(!ladder.wants(step / 10 * 10 - 1, &settings) && ladder.wants(step, &settings));
            ladder.propose(step);
            assert!(!ladder.wants(step + 100, &settings), "one match at a time");
            assert_eq!(
                ladder.next_match(),
                Some(WorkerOrder::Match { candidate: step, reference })
            );
            assert_eq!(ladder.settle(step, points, &settings).unwrap().elo.round() as i32, elo);
            assert!(ladder.settle(step, points, &settings).is_none(), "a result counts once");
            assert_eq!(ladder.self_play(&settings), WorkerOrder::Play(Some(best)));
        }
    }
}
