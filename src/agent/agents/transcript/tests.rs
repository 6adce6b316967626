use serde_json::json;

use super::*;

/// A transcript in which each message is one token: its text is that token's number.
#[derive(Default)]
struct Play(Transcript);

/// How a call differs from a plain one.
#[derive(Clone, Copy, Default)]
struct Mishap {
    is_streamed: bool,
    is_retry: bool,
    has_left: bool,
    has_stayed: bool,
    is_abandoned: bool,
}

/// Tokens from 100 on are the model's.
fn message(token: u32) -> Message {
    Message::new(if token >= 100 { "assistant" } else { "user" }, token.to_string())
}

impl Play {
    fn call(self, history: &[u32], reply: u32) -> Self {
        self.call_with(history, reply, Mishap::default())
    }

    fn call_with(mut self, history: &[u32], reply: u32, mishap: Mishap) -> Self {
        let Mishap { is_streamed, is_retry, has_left, has_stayed, is_abandoned } = mishap;
        let mut request = ChatRequest::default();
        request.messages = history.iter().copied().map(message).collect();
        let histories = History::of(&request);
        let parent = self.0.parent(&histories);
        let departure = Departure::default();
        if has_left {
            departure.happen();
        } else if has_stayed {
            departure.rule_out();
        }
        let number = self.0.calls() as u64;
        let asked = Asked {
            history: histories[history.len()],
            choice: 0,
            parent: parent.map(|it| it.call),
            given: history[parent.map_or(0, |it| it.messages)..].into(),
            reserved: 1,
            limit: 1,
            is_streamed,
            is_retry,
            departure,
        };
        self.0.ask(number, asked);
        self.0.answer(Ended {
            number,
            episode: None,
            tokens: vec![Token { id: reply, log_probability: -1.0, version: 0 }],
            message: message(reply),
            ending: if is_abandoned { Ending::Abandoned } else { Ending::Complete },
        });
        self
    }

    /// Its sequences, with what carries loss in brackets.
    fn sequences(&self) -> String {
        let mut episode = Trajectory::default();
        self.0.write_into(&mut episode);
        assert_eq!(Trajectory::decode(&episode.encode()).unwrap(), episode);
        let spell = |at: usize| match episode.is_sampled(at) {
            true => format!("[{}]", episode.tokens[at]),
            false => episode.tokens[at].to_string(),
        };
        let sequences =
            episode.sequences().map(|places| Vec::from_iter(places.map(spell)).join(" "));
        Vec::from_iter(sequences).join(" | ")
    }
}

fn first_call() -> Play {
    Play::default().call(&[1], 100)
}

#[test]
fn each_sampled_token_is_trained_once_in_the_context_that_it_had() {
    let appended = || first_call().call(&[1, 100, 2], 101);
    assert_eq!(appended().sequences(), "1 [100] 2 [101]");
    let trimmed = appended().call(&[1, 101, 3], 102).call(&[1, 101, 3, 102, 4], 103);
    assert_eq!(trimmed.sequences(), "1 [100] 2 [101] | 1 101 3 [102] 4 [103]");
    let rewritten = appended().call(&[1, 100, 9, 101, 3], 102);
    assert_eq!(rewritten.sequences(), "1 [100] 2 [101] | 1 100 9 101 3 [102]");
    let branched = appended().call(&[1, 100, 3], 102).call(&[1, 100, 2, 101, 4], 103);
    assert_eq!(branched.sequences(), "1 [100] 3 [102] | 1 100 2 [101] 4 [103]");
}

#[test]
fn only_a_reply_that_was_given_up_on_is_left_out() {
    let left = Mishap { has_left: true, ..Mishap::default() };
    let retry = Mishap { is_retry: true, ..Mishap::default() };
    let abandoned = Mishap { is_abandoned: true, ..left };
    let half_read = Mishap { is_streamed: true, ..abandoned };
    let after = |mishap| Play::default().call_with(&[1], 100, mishap);
    for (play, expected) in [
        // An agent may well ask twice, and choose.
        (first_call().call(&[1], 101), "1 [100] | 1 [101]"),
        (first_call().call_with(&[1], 101, retry), "1 [101]"),
        (
            after(Mishap { has_stayed: true, ..Mishap::default() }).call_with(&[1], 101, retry),
            "1 [100] | 1 [101]",
        ),
        (after(left).call(&[1], 101), "1 [101]"),
        (after(abandoned).call(&[2], 101), "2 [101]"),
        (after(half_read).call(&[1], 101), "1 [101]"),
        (after(half_read).call(&[2], 101), "1 [100] | 2 [101]"),
        // Of two calls that are alike, the retry stands for the one that failed.
        (after(abandoned).call(&[1], 101).call_with(&[1], 102, retry), "1 [101] | 1 [102]"),
        (
            first_call().call_with(&[1], 101, retry).call(&[1, 100, 2], 102),
            "1 [101] | 1 [100] 2 [102]",
        ),
        (first_call().call_with(&[1, 100, 2], 101, abandoned), "1 [100]"),
        // A retry that draws the same reply is the one that the agent goes on from.
        (first_call().call_with(&[1], 100, retry).call(&[1, 100, 2], 101), "1 [100] 2 [101]"),
    ] {
        assert_eq!(play.sequences(), expected);
    }
}

#[test]
fn a_reply_is_known_again_however_a_client_writes_it_back() {
    let history = |reply: serde_json::Value, tools: &str| {
        let mut request = ChatRequest::default();
        request.messages = vec![message(1), Message::try_from(reply).unwrap()];
        request.variables.insert("tools".into(), tools.into());
        History::of(&request)[2]
    };
    let reply = |content, arguments: &str| {
        let calls = json!([{"id": content, "function": {"name": "add", "arguments": arguments}}]);
        json!({"role": "assistant", "content": content, "tool_calls": calls})
    };
    let original = history(reply(json!("\n"), r#"{"a": 1, "b": 2}"#), "add");
    assert_eq!(history(reply(json!(null), r#"{"b":2,"a":1}"#), "add"), original);
    assert_ne!(history(reply(json!(null), r#"{"b":2,"a":3}"#), "add"), original);
    assert_ne!(history(reply(json!("So."), r#"{"a": 1, "b": 2}"#), "add"), original);
    assert_ne!(history(reply(json!("\n"), r#"{"a": 1, "b": 2}"#), "subtract"), original);
}
