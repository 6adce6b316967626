//! Episodes in a form that people can read: now and then a step's best and worst, or every one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::assembly::Purpose;
use super::order::PreparedPrompt;
use super::text::Dialogue;
use super::trajectory::{Failure, Trajectory};
use crate::run::{Journal, SAMPLES, SampleLine};

pub(super) const EPISODES: &str = "episodes.jsonl";
/// A warning shows this much of a reply's end.
const SHOWN_CHARACTERS: usize = 300;

pub(super) struct Samples {
    /// Makes text of tokens, also on the journal's thread.
    dialogue: Option<Arc<Dialogue>>,
    /// From when the first was written to when the last was.
    written: Option<std::ops::Range<Instant>>,
}

/// A line of `episodes.jsonl`.
#[derive(Serialize)]
struct EpisodeLine {
    restart: u32,
    held_out: bool,
    prompt: u64,
    group: u64,
    member: u32,
    version: Option<u64>,
    reward: Option<f32>,
    rewards: BTreeMap<String, f32>,
    cut_short: bool,
    failure: Option<Failure>,
    answer: String,
    parts: Vec<String>,
    tokens: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sequence_starts: Vec<u32>,
    spans: Vec<[u32; 2]>,
}

impl Samples {
    pub(super) fn new(dialogue: Option<Dialogue>) -> Self {
        Self { dialogue: dialogue.map(Arc::new), written: None }
    }

    /// Writes from the `episodes` of `step`, if it is time. The pauses grow with the run's age.
    pub(super) fn offer<'e>(
        &mut self,
        journal: &Journal,
        step: u64,
        episodes: impl Iterator<Item = &'e Trajectory> + Clone,
    ) {
        let now = Instant::now();
        let pause = |first: Instant| ((now - first) / 100).max(Duration::from_millis(500));
        let is_early = self.written.as_ref().is_some_and(|span| now - span.end < pause(span.start));
        if is_early || !journal.is_on() {
            return;
        }
        self.written.get_or_insert(now..now).end = now;
        let by_reward = |a: &&Trajectory, b: &&Trajectory| {
            a.reward.unwrap_or(0.0).total_cmp(&b.reward.unwrap_or(0.0))
        };
        let best = episodes.clone().max_by(by_reward);
        let differs = |worst: &&Trajectory| best.is_some_and(|best| best.reward != worst.reward);
        for episode in best.into_iter().chain(episodes.min_by(by_reward).filter(differs)).cloned() {
            let dialogue = self.dialogue.clone();
            journal.add_line(SAMPLES, move || SampleLine {
                step,
                restart: episode.restart,
                reward: episode.reward,
                parts: parts(dialogue.as_deref(), &episode),
                rewards: episode.notes.rewards,
            });
        }
    }

    /// Writes `episode`, whose prompt has this `answer`, to the file of all episodes.
    pub(super) fn transcribe(
        &self,
        journal: &Journal,
        purpose: Purpose,
        answer: String,
        episode: Trajectory,
    ) {
        let dialogue = self.dialogue.clone();
        journal.add_line(EPISODES, move || EpisodeLine {
            restart: episode.restart,
            held_out: matches!(purpose, Purpose::HeldOut(_)),
            prompt: match purpose {
                Purpose::Train(prompt) => prompt,
                Purpose::HeldOut(group) => group.prompt as u64,
            },
            group: episode.group,
            member: episode.member,
            version: episode.oldest_version(),
            parts: parts(dialogue.as_deref(), &episode),
            reward: episode.reward,
            rewards: episode.notes.rewards,
            cut_short: episode.is_cut_short,
            failure: episode.notes.failure,
            answer,
            spans: episode.spans.iter().map(|span| [span.start, span.length]).collect(),
            tokens: episode.tokens,
            sequence_starts: episode.sequence_starts,
        });
    }

    /// The model's last turn in `episode`, the answer to its prompt, and the verdict.
    pub(super) fn judgement(&self, example: &PreparedPrompt, episode: &Trajectory) -> String {
        let (_, turn) = episode.last_turn();
        let reply = spell(self.dialogue.as_deref(), turn);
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
}

/// What the model was given and what it wrote, in turns.
fn parts(dialogue: Option<&Dialogue>, episode: &Trajectory) -> Vec<String> {
    episode.parts().into_iter().map(|tokens| spell(dialogue, tokens)).collect()
}

/// Without a tokenizer it gives their numbers.
fn spell(dialogue: Option<&Dialogue>, tokens: &[u32]) -> String {
    let text = dialogue.and_then(|it| it.spell(tokens).ok());
    text.unwrap_or_else(|| tokens.iter().map(|token| format!("{token} ")).collect())
}

/// The last `characters` of `text`, quoted on one line.
pub fn ending(text: &str, characters: usize) -> String {
    match text.char_indices().rev().nth(characters) {
        Some((at, last_hidden)) => format!("...{:?}", &text[at + last_hidden.len_utf8()..]),
        None => format!("{text:?}"),
    }
}
