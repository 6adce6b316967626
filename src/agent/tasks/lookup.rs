//! The demo's task. The prompt names a key; the model calls a tool with it, then answers with the
//! value that came back, for half a point each. Values change from episode to episode, so the
//! answer cannot be learnt by heart.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Counterpart, Reply, Turn};
use crate::agent::order::Example;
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
/// Ask, key, call, result, value, answer.
const EPISODE_TOKENS: usize = 6;

pub(super) struct Lookup {
    settings: LookupSettings,
    /// A delay is the tool's and not the episode's: the same call takes another time when it is
    /// made again.
    delays: Random,
    /// Replies, by when they arrive.
    replies: BTreeMap<(Instant, usize), Reply>,
}

impl Lookup {
    pub(super) fn new(settings: &LookupSettings, seed: u64) -> Self {
        Self { settings: settings.clone(), delays: Random::new(seed), replies: BTreeMap::new() }
    }

    pub(super) fn examples(
        settings: &Settings,
        architecture: &Architecture,
    ) -> Result<Vec<Example>> {
        ensure!(
            settings.max_tokens() >= EPISODE_TOKENS,
            "the lookup task's episodes have {EPISODE_TOKENS} tokens"
        );
        architecture.check_tokens(&[VALUES.end - 1])?;
        Ok(KEYS.map(|key| Example { tokens: vec![ASK, key], ..Example::default() }).collect())
    }
}

impl Counterpart for Lookup {
    fn ends_turn(&self, _: &[u32]) -> bool {
        true
    }

    fn submit(&mut self, Turn { episode, example, seed, tokens, start }: Turn<'_>) {
        let value_of =
            |key: u32| VALUES.start + Random::stream(seed, key.into()).below(VALUES.len()) as u32;
        let (key, call) = (example.tokens[1], tokens[example.tokens.len()]);
        let (delay_ms, reply) = if start == example.tokens.len() {
            let LookupSettings { median_ms, sigma } = self.settings;
            let found = if KEYS.contains(&call) { value_of(call) } else { NO_SUCH_KEY };
            (
                median_ms * (sigma * self.delays.normal()).exp(),
                Reply::Observation(vec![RESULT, found]),
            )
        } else {
            let answered = KEYS.contains(&call) && tokens[start] == value_of(call);
            (0.0, Reply::done(Some(0.5 * f32::from(call == key) + 0.5 * f32::from(answered))))
        };
        self.replies
            .insert((Instant::now() + Duration::from_secs_f64(delay_ms / 1e3), episode), reply);
    }

    fn poll(&mut self) -> Result<Option<(usize, Reply)>> {
        let first = self.replies.first_entry().filter(|first| first.key().0 <= Instant::now());
        Ok(first.map(|first| (first.key().1, first.remove())))
    }

    fn next_reply(&self) -> Option<Instant> {
        self.replies.first_key_value().map(|((due, _), _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn play(lookup: &mut Lookup, tokens: &[u32]) -> Reply {
        let example = &Example { tokens: tokens[..2].to_vec(), ..Example::default() };
        lookup.submit(Turn { episode: 0, example, seed: 5, tokens, start: tokens.len() - 1 });
        lookup.poll().unwrap().unwrap().1
    }

    #[test]
    fn the_call_and_the_answer_earn_half_a_point_each() {
        let lookup = &mut Lookup::new(&LookupSettings { median_ms: 0.0, sigma: 1.0 }, 1);
        for (call, repeats, reward) in
            [(4, true, 1.0), (4, false, 0.5), (5, true, 0.5), (5, false, 0.0), (20, true, 0.0)]
        {
            let Reply::Observation(seen) = play(lookup, &[ASK, 4, call]) else {
                panic!("no reply")
            };
            let answer = if repeats { seen[1] } else { ASK };
            assert_eq!(
                play(lookup, &[ASK, 4, call, seen[0], seen[1], answer]),
                Reply::done(Some(reward))
            );
        }
    }

    #[test]
    fn delays_are_log_normal() {
        let mut lookup = Lookup::new(&LookupSettings { median_ms: 1e6, sigma: 1.0 }, 1);
        let (example, start) =
            (&Example { tokens: vec![ASK, 4], ..Example::default() }, Instant::now());
        for episode in 0..4000 {
            lookup.submit(Turn {
                episode,
                example,
                seed: episode as u64,
                tokens: &[ASK, 4, 4],
                start: 2,
            });
        }
        let delays: Vec<_> =
            lookup.replies.keys().map(|(due, _)| (*due - start).as_secs_f64()).collect();
        // The median, and one standard deviation above it.
        assert!((delays[2000] / 1e3 - 1.0).abs() < 0.08, "{}", delays[2000]);
        assert!(((delays[3365] / delays[2000]).ln() - 1.0).abs() < 0.08, "{}", delays[3365]);
        assert_eq!(lookup.poll().unwrap(), None);
    }
}
