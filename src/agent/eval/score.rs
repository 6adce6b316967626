//! What an evaluation finds, for each prompt and over all.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::agent::metrics::mean;
use crate::agent::order::PreparedPrompt;
use crate::agent::text::question;

/// An episode passes with at least this reward.
const PASS: f32 = 1.0;

/// One episode of a prompt.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// If it could be scored.
    pub reward: Option<f32>,
    /// What the model wrote in its last turn.
    pub reply: String,
    /// Whether it ran into a limit of length.
    pub cut_short: bool,
}

/// One prompt.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PromptScore {
    /// Its file and line.
    pub place: String,
    /// The user's last message in it.
    pub prompt: String,
    /// The file's answer.
    pub answer: String,
    /// The mean over the attempts that could be scored.
    pub reward: Option<f64>,
    /// Its episodes.
    pub attempts: Vec<Attempt>,
}

/// All prompts. Each counts the same.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// The mean of the prompts' rewards.
    pub reward: f64,
    /// Its standard error, over prompts, since the episodes of one are alike. One prompt gives NaN.
    pub standard_error: f64,
    /// The episodes that were scored.
    pub episodes: usize,
    /// The prompts that have such an episode.
    pub prompts: usize,
    /// Episodes that were lost or could not be scored.
    pub missing: usize,
    /// The share of all episodes that ran into a limit of length.
    pub cut_short_share: f64,
    /// By `k`, which is the number of samples and each power of two below it: the chance that one of
    /// `k` episodes earns 1 or more.
    pub pass_at: BTreeMap<usize, f64>,
}

impl PromptScore {
    pub(super) fn new(example: &PreparedPrompt, attempts: Vec<Attempt>) -> Self {
        let PreparedPrompt { place, messages, answer, .. } = example;
        let rewards = Vec::from_iter(attempts.iter().filter_map(|it| it.reward).map(f64::from));
        let reward = (!rewards.is_empty()).then(|| mean(rewards));
        let prompt = question(messages).to_owned();
        Self { place: place.clone(), prompt, answer: answer.clone(), reward, attempts }
    }

    fn scored(&self) -> usize {
        self.attempts.iter().filter(|it| it.reward.is_some()).count()
    }

    /// The unbiased estimate: one minus the share of the sets of `k` attempts in which all fail.
    fn pass_at(&self, k: usize) -> Option<f64> {
        let scored = self.scored();
        let failed =
            self.attempts.iter().filter(|it| it.reward.is_some_and(|it| it < PASS)).count();
        let fails_too =
            |drawn: usize| failed.saturating_sub(drawn) as f64 / (scored - drawn) as f64;
        (k <= scored).then(|| 1.0 - (0..k).map(fails_too).product::<f64>())
    }
}

impl Score {
    pub(super) fn new(prompts: &[PromptScore], samples: usize) -> Self {
        let rewards = Vec::from_iter(prompts.iter().filter_map(|it| it.reward));
        let reward = mean(rewards.iter().copied());
        let squares = rewards.iter().map(|it| (it - reward).powi(2));
        let attempts = || prompts.iter().flat_map(|it| &it.attempts);
        let episodes = prompts.iter().map(PromptScore::scored).sum();
        let pass_at = |k| (k, mean(prompts.iter().filter_map(|it| it.pass_at(k))));
        let powers = (0..samples.ilog2() + 1).map(|exponent| 1 << exponent);
        Self {
            reward,
            standard_error: (mean(squares) / (rewards.len() as f64 - 1.0)).sqrt(),
            episodes,
            prompts: rewards.len(),
            missing: attempts().count() - episodes,
            cut_short_share: mean(attempts().map(|it| f64::from(it.cut_short))),
            pass_at: powers.chain([samples]).map(pass_at).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_over_prompts_and_pass_at_k_counts_sets_of_attempts() {
        let prompt = |passes: usize| {
            let attempt = |at: usize| Attempt {
                reward: (at < 5).then_some(f32::from(at < passes)),
                reply: String::new(),
                cut_short: at == 0,
            };
            PromptScore::new(&PreparedPrompt::default(), (0..6).map(attempt).collect())
        };
        let score = Score::new(&[prompt(0), prompt(2), prompt(5)], 5);
        assert_eq!((score.episodes, score.prompts, score.missing), (15, 3, 3));
        // With 2 of 5 right, 3 of the 10 pairs fail, and no set of four.
        let expected = [1.4 / 3.0, 0.290593, 1.0 / 6.0, 1.4 / 3.0, 1.7 / 3.0, 2.0 / 3.0, 2.0 / 3.0];
        let mut found = vec![score.reward, score.standard_error, score.cut_short_share];
        found.extend(score.pass_at.values());
        assert!(score.pass_at.keys().eq(&[1, 2, 4, 5]));
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{found:?}");
    }
}
