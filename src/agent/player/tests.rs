use super::*;
use crate::agent::order::PreparedPrompt;
use crate::agent::testing::{Tiny, assert_close};
use crate::agent::{Settings, Task};
use crate::model::{Precision, Scorer};

const PROMPT: [u32; 3] = [1, 28, 19];
const REPLY: [u32; 2] = [30, 7];

/// Two turns, with a tool's reply between them. It never answers the episode `stuck`.
#[derive(Default)]
struct TwoTurns {
    stuck: Option<u64>,
}

impl Environment for TwoTurns {
    fn step(&mut self, episode: u64, turn: Turn<'_>) -> Option<Reply> {
        let is_first = turn.start == PROMPT.len();
        let reply = if is_first { Reply::new().tokens(REPLY) } else { Reply::scored(1.0) };
        (self.stuck != Some(episode)).then_some(reply)
    }
}

/// Plays `groups` of four in eight slots, with turns of two tokens, and a new version for each call
/// of the model.
fn play(
    tiny: &Tiny,
    mut environment: impl Environment,
    max_tokens: usize,
    groups: u64,
) -> Vec<Trajectory> {
    let environment = &mut environment;
    let mut settings = Settings { task: Task::Own, ..Settings::default() };
    settings.actors.sampler.slots = 8;
    settings.actors.sampler.precision = Precision::Float32;
    settings.sampling.max_tokens = max_tokens;
    settings.sampling.max_new_tokens = 2;
    let Tiny { devices, architecture, .. } = tiny;
    let stage = Stage { devices, architecture, model: None, settings: &settings, restart: 0 };
    let mut player = Player::new(stage).unwrap();
    let order = |group| GroupOrder {
        group,
        size: 4,
        seed: group,
        is_held_out: false,
        prompt: PreparedPrompt { tokens: PROMPT.into(), ..PreparedPrompt::default() },
        received: Instant::now(),
    };
    let mut orders = VecDeque::from_iter((0..groups).map(order));
    let mut played = Vec::new();
    for version in 0.. {
        played.extend(std::iter::from_fn(|| player.finished(environment).unwrap()));
        if let Some(order) = orders.pop_front_if(|order| player.has_room(order.size, environment)) {
            player.start(order, environment);
        } else if player.can_step() {
            player.step(version, &tiny.weights, environment).unwrap();
        } else {
            break;
        }
    }
    played
}

#[test]
fn the_next_turn_and_the_record_keep_the_tokens_as_they_were_sampled() {
    // In the tiny tokenizer 20 is `a`, 21 is `b`, and 26 is `ab`.
    let tiny = Tiny::open("untied", "");
    let a_then_b = [20, 21];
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
    let environment = TwoTurns { stuck: Some(0) };
    assert_eq!(play(&Tiny::open("untied", ""), environment, 16, 10).len(), 39);
}

#[test]
fn an_episode_that_reaches_the_limit_says_so() {
    let tiny = Tiny::open("untied", "");
    // At 8 the second turn is cut and scored; at 7 the tool's reply leaves no room to answer.
    for (limit, length, reward) in [(8, 8, Some(1.0)), (7, 5, Some(0.0))] {
        let played = play(&tiny, TwoTurns::default(), limit, 1);
        let ends: Vec<_> =
            played.iter().map(|it| (it.is_cut_short, it.tokens.len(), it.reward)).collect();
        assert_eq!(ends, [(true, length, reward); 4]);
    }
}

/// Gives these two replies to every reset and every turn.
struct Fixed([Reply; 2]);

impl Environment for Fixed {
    fn reset(&mut self, _: u64, _: Problem<'_>) -> Option<Reply> {
        Some(self.0[0].clone())
    }

    fn step(&mut self, _: u64, _: Turn<'_>) -> Option<Reply> {
        Some(self.0[1].clone())
    }
}

#[test]
fn a_reply_that_cannot_be_used_costs_its_episode_and_says_why() {
    let tiny = Tiny::open("untied", "");
    for (replies, words) in [
        ([Reply::new().tokens([]), Reply::new()], "the prompt has 0 tokens"),
        ([Reply::new().tokens([1; 16]), Reply::new()], "the prompt has 16 tokens"),
        ([Reply::scored(1.0), Reply::new()], "before the model had a turn"),
        ([Reply::new(), Reply::new().tokens([1 << 20])], "1048576"),
        ([Reply::new(), Reply::new().observation("text")], "task = \"environment\""),
        ([Reply::new(), Reply::new().observation("text").tokens([1])], "both text and tokens"),
        ([Reply::new(), Reply::new()], "no observation"),
        ([Reply::new(), Reply::scored(f64::NAN)], "the reward is NaN"),
        ([Reply::new(), Reply::scored(3e38).reward("more", 3e38)], "the reward is 6"),
    ] {
        let played = play(&tiny, Fixed(replies), 16, 3);
        assert_eq!(played.len(), 12, "{words}");
        for episode in played {
            let cause = episode.notes.failure.unwrap().cause;
            assert!(cause.contains(words) && episode.reward.is_none(), "{cause}");
        }
    }
}
