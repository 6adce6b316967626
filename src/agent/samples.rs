//! Episodes in a form that people can read: now and then a step's best and worst, or every one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::assembly::Purpose;
use super::trajectory::{Failure, Finish, Trajectory};
use crate::error::Result;
use crate::run::{RunFolder, Sample};

const EPISODES: &str = "episodes.jsonl";

/// The text of tokens.
pub(super) type Speller = Box<dyn Fn(&[u32]) -> Option<String>>;

pub(super) struct Samples {
    speller: Option<Speller>,
    /// When the first was written, and the last.
    written: Option<(Instant, Instant)>,
}

/// A line of `episodes.jsonl`.
#[derive(Serialize)]
struct Line<'a> {
    restart: u32,
    held_out: bool,
    prompt: u64,
    group: u64,
    member: u32,
    version: Option<u64>,
    reward: Option<f32>,
    rewards: &'a BTreeMap<String, f32>,
    cut_short: bool,
    failure: Option<&'a Failure>,
    answer: &'a str,
    parts: Vec<String>,
    tokens: &'a [u32],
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

    /// Writes `episode`, whose prompt has this `answer`, to the file of all episodes.
    pub(super) fn transcribe(
        &self,
        folder: &RunFolder,
        purpose: Purpose,
        answer: &str,
        episode: &Trajectory,
    ) -> Result<()> {
        let (held_out, prompt) = match purpose {
            Purpose::Train(prompt) => (false, prompt),
            Purpose::HeldOut(prompt, _) => (true, prompt as u64),
        };
        let line = Line {
            restart: episode.restart,
            held_out,
            prompt,
            group: episode.group,
            member: episode.member,
            version: episode.oldest_version(),
            reward: episode.reward,
            rewards: &episode.notes.rewards,
            cut_short: episode.finish == Finish::Length,
            failure: episode.notes.failure.as_ref(),
            answer,
            parts: self.parts(episode),
            tokens: &episode.tokens,
        };
        folder.add_line(EPISODES, &line)
    }

    /// What the model was given and what it wrote, in turns.
    pub(super) fn parts(&self, episode: &Trajectory) -> Vec<String> {
        let text = |tokens: &[u32]| {
            let text = self.speller.as_ref().and_then(|spell| spell(tokens));
            text.unwrap_or_else(|| tokens.iter().map(|token| format!("{token} ")).collect())
        };
        episode.parts().into_iter().map(text).collect()
    }

    fn sample(&self, step: u64, episode: &Trajectory) -> Sample {
        Sample {
            step,
            restart: episode.restart,
            reward: episode.reward,
            rewards: episode.notes.rewards.clone(),
            parts: self.parts(episode),
        }
    }
}
