//! The demo's task. The prompt names a key; the model calls a tool with it, then answers with the
//! value that came back, for half a point each. Values change from episode to episode, so the
//! answer cannot be learnt by heart.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::agent::environment::{Environment, Reply, Turn};
use crate::agent::order::PreparedPrompt;
use crate::agent::{LookupSettings, Settings};
use crate::error::{Result, ensure};
use crate::model::Architecture;
use crate::random::Random;

// The vocabulary: three marks, then the keys, then the values.
const ASK: u32 = 0;
const RESULT: u32 = 1;
const NO_SUCH_KEY: u32 = 2;
const KEYS: std::ops::Range<u32> = 4..14;
const VALUES: std::ops::Range<u32> = 14..24;
const PROMPT_TOKENS: usize = 2;
/// Ask, key, call, result, value, answer.
const EPISODE_TOKENS: usize = 6;

pub(super) struct Lookup {
    settings: LookupSettings,
    /// A delay is the tool's and not the episode's: the same call takes another time when it is
    /// made again.
    delays: Random,
    /// Replies, by when they arrive.
    replies: BTreeMap<(Instant, u64), Reply>,
}

impl Lookup {
    pub(super) fn new(settings: &LookupSettings, seed: u64) -> Self {
        Self { settings: settings.clone(), delays: Random::new(seed), replies: BTreeMap::new() }
    }

    pub(super) fn prompts(
        settings: &Settings,
        architecture: &Architecture,
    ) -> Result<Vec<PreparedPrompt>> {
        ensure!(
            settings.max_tokens() >= EPISODE_TOKENS,
            "the lookup task's episodes have {EPISODE_TOKENS} tokens"
        );
        architecture.check_tokens(&[VALUES.end - 1])?;
        Ok(KEYS
            .map(|key| PreparedPrompt { tokens: vec![ASK, key], ..PreparedPrompt::default() })
            .collect())
    }
}

impl Environment for Lookup {
    fn step(&mut self, episode: u64, turn: Turn<'_>) -> Option<Reply> {
        let Turn { problem, tokens, start, .. } = turn;
        let value_of = |key: u32| {
            let mut random = Random::stream(problem.episode_seed, key.into());
            VALUES.start + random.below(VALUES.len()) as u32
        };
        let key = tokens[1];
        let call = tokens[PROMPT_TOKENS];
        if start > PROMPT_TOKENS {
            let answered = KEYS.contains(&call) && tokens[start] == value_of(call);
            return Some(Reply::scored(0.5 * f64::from(call == key) + 0.5 * f64::from(answered)));
        }
        let LookupSettings { median_ms, sigma } = self.settings;
        let delay = Duration::from_secs_f64(median_ms * (sigma * self.delays.normal()).exp() / 1e3);
        let found = if KEYS.contains(&call) { value_of(call) } else { NO_SUCH_KEY };
        self.replies
            .insert((Instant::now() + delay, episode), Reply::new().tokens([RESULT, found]));
        None
    }

    fn poll(&mut self) -> Result<Option<(u64, Reply)>> {
        if !self.spare_time().is_zero() {
            return Ok(None);
        }
        Ok(self.replies.pop_first().map(|((_, episode), reply)| (episode, reply)))
    }

    fn spare_time(&self) -> Duration {
        let first = self.replies.keys().next();
        first.map_or(Duration::MAX, |(due, _)| due.saturating_duration_since(Instant::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn play(lookup: &mut Lookup, tokens: &[u32]) -> Reply {
        let turn = Turn { tokens, start: tokens.len() - 1, ..Turn::default() };
        lookup.step(0, turn).unwrap_or_else(|| lookup.poll().unwrap().unwrap().1)
    }

    #[test]
    fn the_call_and_the_answer_earn_half_a_point_each() {
        let lookup = &mut Lookup::new(&LookupSettings { median_ms: 0.0, sigma: 1.0 }, 1);
        for (call, repeats, reward) in
            [(4, true, 1.0), (4, false, 0.5), (5, true, 0.5), (5, false, 0.0), (20, true, 0.0)]
        {
            let seen = play(lookup, &[ASK, 4, call]).tokens.unwrap();
            let answer = if repeats { seen[1] } else { ASK };
            assert_eq!(
                play(lookup, &[ASK, 4, call, seen[0], seen[1], answer]),
                Reply::scored(reward)
            );
        }
    }

    #[test]
    fn delays_are_log_normal() {
        let mut lookup = Lookup::new(&LookupSettings { median_ms: 1e6, sigma: 1.0 }, 1);
        let start = Instant::now();
        for episode in 0..4000 {
            let turn = Turn { tokens: &[ASK, 4, 4], start: 2, ..Turn::default() };
            assert_eq!(lookup.step(episode, turn), None);
        }
        let delays: Vec<_> =
            lookup.replies.keys().map(|(due, _)| (*due - start).as_secs_f64()).collect();
        // The median, and one standard deviation above it.
        assert!((delays[2000] / 1e3 - 1.0).abs() < 0.08, "{}", delays[2000]);
        assert!(((delays[3365] / delays[2000]).ln() - 1.0).abs() < 0.08, "{}", delays[3365]);
        assert_eq!(lookup.poll().unwrap(), None);
    }
}
