//! Now and then, a step's best and worst episode in a form that people can read.

use std::time::{Duration, Instant};

use super::trajectory::Trajectory;
use crate::error::Result;
use crate::run::{RunFolder, Sample};

/// The text of tokens.
pub(super) type Speller = Box<dyn Fn(&[u32]) -> Option<String>>;

pub(super) struct Samples {
    speller: Option<Speller>,
    /// When the first was written, and the last.
    written: Option<(Instant, Instant)>,
}

impl Samples {
    pub(super) fn new(speller: Option<Speller>) -> Self {
        Self { speller, written: None }
    }

    /// Writes from the `episodes` of `step`, if it is time. The pauses grow with the run's age.
    pub(super) fn offer<'e>(
        &mut self,
        folder: &RunFolder,
        step: u64,
        episodes: impl Iterator<Item = &'e Trajectory> + Clone,
    ) -> Result<()> {
        let now = Instant::now();
        let pause = |first: Instant| ((now - first) / 100).max(Duration::from_millis(500));
        if self.written.is_some_and(|(first, last)| now - last < pause(first)) {
            return Ok(());
        }
        self.written = Some((self.written.map_or(now, |it| it.0), now));
        let order = |a: &&Trajectory, b: &&Trajectory| {
            a.reward.unwrap_or(0.0).total_cmp(&b.reward.unwrap_or(0.0))
        };
        let (best, worst) = (episodes.clone().max_by(order), episodes.min_by(order));
        let worst = worst.filter(|worst| best.is_some_and(|best| best.reward != worst.reward));
        best.into_iter().chain(worst).try_for_each(|it| folder.add_sample(&self.sample(step, it)))
    }

    fn sample(&self, step: u64, episode: &Trajectory) -> Sample {
        let places = Vec::from_iter(0..episode.tokens.len());
        let runs = places.chunk_by(|&a, &b| episode.is_sampled(a) == episode.is_sampled(b));
        let parts = runs.map(|run| {
            let tokens = &episode.tokens[run[0]..run[0] + run.len()];
            let text = self.speller.as_ref().and_then(|spell| spell(tokens));
            text.unwrap_or_else(|| tokens.iter().map(|token| format!("{token} ")).collect())
        });
        let Trajectory { restart, reward, notes, .. } = episode;
        Sample {
            step,
            restart: *restart,
            reward: *reward,
            rewards: notes.rewards.clone(),
            parts: parts.collect(),
        }
    }
}
