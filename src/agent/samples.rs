//! Episodes in a form that people can read: now and then a step's best and worst, or every one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::assembly::Purpose;
use super::order::Example;
use super::text::Dialogue;
use super::trajectory::{Failure, Finish, Trajectory};
use crate::error::Result;
use crate::run::{RunFolder, Sample};

pub(super) const EPISODES: &str = "episodes.jsonl";
/// A warning shows this much of a reply's end.
const SHOWN_CHARACTERS: usize = 300;

pub(super) struct Samples {
    dialogue: Option<Dialogue>,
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
    pub(super) fn new(dialogue: Option<Dialogue>) -> Self {
        Self { dialogue, written: None }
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

    /// The model's last turn in `episode`, the answer to its prompt, and the verdict.
    pub(super) fn judgement(&self, example: &Example, episode: &Trajectory) -> String {
        let reply = self.spell(episode.last_turn().1);
        let mut lines = format!("\n  reply:   {}", ending(&reply, SHOWN_CHARACTERS));
        if !example.answer.is_empty() {
            lines += &format!("\n  answer:  {}", ending(&example.answer, SHOWN_CHARACTERS));
        }
        lines += &format!("\n  verdict: reward {}", episode.reward.unwrap_or(f32::NAN));
        match self.dialogue.as_ref().and_then(|it| it.verdict(example, episode)) {
            Some(verdict) => format!("{lines}, since {verdict}"),
            None => lines,
        }
    }

    /// What the model was given and what it wrote, in turns.
    fn parts(&self, episode: &Trajectory) -> Vec<String> {
        episode.parts().into_iter().map(|tokens| self.spell(tokens)).collect()
    }

    fn spell(&self, tokens: &[u32]) -> String {
        let text = self.dialogue.as_ref().and_then(|it| it.spell(tokens).ok());
        text.unwrap_or_else(|| tokens.iter().map(|token| format!("{token} ")).collect())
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

/// The last `characters` of `text`, quoted on one line.
pub fn ending(text: &str, characters: usize) -> String {
    match text.char_indices().rev().nth(characters) {
        Some((at, last_hidden)) => format!("...{:?}", &text[at + last_hidden.len_utf8()..]),
        None => format!("{text:?}"),
    }
}
