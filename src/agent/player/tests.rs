use std::collections::VecDeque;

use super::*;
use crate::agent::testing::{Tiny, assert_close};
use crate::model::Scorer;

const PROMPT: [u32; 3] = [1, 28, 19];
const REPLY: [u32; 2] = [30, 7];

/// Two turns of two tokens, with a tool's reply between them. It never answers `stuck`.
#[derive(Default)]
struct TwoTurns {
    stuck: Option<usize>,
    replies: VecDeque<(usize, Reply)>,
}

impl Counterpart for TwoTurns {
    fn ends_turn(&self, turn: &[u32]) -> bool {
        turn.len() == 2
    }

    fn submit(&mut self, turn: Turn<'_>) {
        let is_first = turn.start == PROMPT.len();
        let reply =
            if is_first { Reply::Observation(REPLY.into()) } else { Reply::done(Some(1.0)) };
        self.replies.extend((self.stuck != Some(turn.episode)).then_some((turn.episode, reply)));
    }

    fn poll(&mut self) -> Result<Option<(usize, Reply)>> {
        Ok(self.replies.pop_front())
    }

    fn next_reply(&self) -> Option<Instant> {
        self.replies.front().map(|_| Instant::now())
    }
}

/// Plays `groups` of four in eight slots, with a new version for each call of the model.
fn play(tiny: &Tiny, environment: TwoTurns, max_tokens: usize, groups: u64) -> Vec<Trajectory> {
    let mut settings = Settings::default();
    (settings.actors.sampler.slots, settings.sampling.max_tokens) = (8, max_tokens);
    settings.sampling.max_new_tokens = 64;
    let mut player =
        Player::new(&tiny.devices, &tiny.architecture, &settings, Box::new(environment), 0)
            .unwrap();
    let example = Example { tokens: PROMPT.into(), ..Example::default() };
    let order = |group| Order {
        group,
        size: 4,
        seed: group,
        is_held_out: false,
        example: example.clone(),
        received: Instant::now(),
    };
    let (mut orders, mut played) = (VecDeque::from_iter((0..groups).map(order)), Vec::new());
    for version in 0.. {
        played.extend(std::iter::from_fn(|| player.finished().unwrap()));
        while let Some(order) = orders.pop_front_if(|order| player.has_room(order.size)) {
            player.start(order).unwrap();
        }
        if player.spare_time().is_none() {
            break;
        }
        player.step(version, &tiny.weights).unwrap();
    }
    played
}

#[test]
fn the_next_turn_and_the_record_keep_the_tokens_as_they_were_sampled() {
    // In the tiny tokenizer 20 is `a`, 21 is `b`, and 26 is `ab`.
    let (tiny, a_then_b) = (Tiny::open("untied", ""), [20, 21]);
    let played = play(&tiny, TwoTurns::default(), 16, 2000);
    let kept: Vec<_> = played.iter().filter(|it| it.tokens[3..5] == a_then_b).collect();
    assert!(!kept.is_empty(), "no episode began with `a`, `b`");
    let mut scorer = Scorer::new(&tiny.devices, &tiny.architecture, tiny.weights.clone());
    for episode in kept.into_iter().chain(&played[..20]) {
        let record = Trajectory::decode(&episode.encode()).unwrap();
        assert_eq!((&record.tokens[..3], &record.tokens[5..7]), (&PROMPT[..], &REPLY[..]));
        let sampled: Vec<_> = (0..9).filter(|&at| record.is_sampled(at)).collect();
        assert_eq!(sampled, [3, 4, 7, 8]);
        assert!(record.spans.windows(2).all(|pair| pair[0].version < pair[1].version));
        // The second turn was drawn after exactly these tokens, or its numbers would differ.
        let scores = scorer.score(&[&record.tokens], false).unwrap().remove(0);
        let (found, expected): (Vec<_>, Vec<_>) =
            sampled.iter().map(|&at| (record.log_probabilities[at], scores[at - 1])).unzip();
        assert_close(&found, &expected, 1e-5, "log-probabilities");
    }
}

#[test]
fn a_tool_that_never_answers_holds_up_only_its_own_episode() {
    let environment = TwoTurns { stuck: Some(0), ..TwoTurns::default() };
    assert_eq!(play(&Tiny::open("untied", ""), environment, 16, 10).len(), 39);
}

#[test]
fn an_episode_that_reaches_the_limit_says_so() {
    let tiny = Tiny::open("untied", "");
    // At 8 the second turn is cut and scored; at 7 the tool's reply leaves no room to answer.
    for (limit, length, reward) in [(8, 8, Some(1.0)), (7, 5, None)] {
        let played = play(&tiny, TwoTurns::default(), limit, 1);
        let ends: Vec<_> =
            played.iter().map(|it| (it.finish, it.tokens.len(), it.reward)).collect();
        assert_eq!(ends, [(Finish::Length, length, reward); 4]);
    }
}
