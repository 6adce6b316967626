//! The lines between an actor and an environment's program. `docs/environments.md` describes them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::environment::{Problem, Reply, Turn};
use crate::files::Message;

pub(super) const VERSION: u64 = 1;
pub(super) const MAX_LINE_BYTES: u64 = 16 << 20;

/// A line from the program.
pub(super) enum ProgramLine {
    /// It has started, and speaks this version.
    Ready(u64),
    Reply(u64, Reply),
    /// The start of a line that is neither.
    Other(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReplyFields {
    #[serde(rename = "episode")]
    _episode: u64,
    observation: Option<String>,
    messages: Option<Vec<Message>>,
    #[serde(default)]
    reward: Value,
    done: Option<bool>,
    error: Option<String>,
}

/// With `more` fields, by name.
pub(super) fn reset(episode: u64, problem: Problem<'_>, more: &[(&str, &str)]) -> String {
    let Problem { messages, answer, data, seed, member, is_held_out, .. } = problem;
    // Not every language's JSON keeps 64 bits.
    let seed = seed as u32;
    let messages = json!(messages);
    let answer = json!(answer);
    let more = String::from_iter(
        more.iter().map(|(name, value)| format!(r#","{name}":{}"#, json!(value))),
    );
    format!(
        r#"{{"type":"reset","episode":{episode},"seed":{seed},"member":{member},"held_out":{is_held_out},"messages":{messages},"answer":{answer},"data":{data}{more}}}"#
    )
}

pub(super) fn step(episode: u64, Turn { text, is_cut_short, is_last, .. }: Turn<'_>) -> String {
    let text = json!(text);
    format!(
        r#"{{"type":"step","episode":{episode},"cut_short":{is_cut_short},"last":{is_last},"text":{text}}}"#
    )
}

pub(super) fn close(episode: u64) -> String {
    format!(r#"{{"type":"close","episode":{episode}}}"#)
}

pub(super) fn parse(line: &[u8]) -> ProgramLine {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let value: Value = serde_json::from_slice(line).unwrap_or_default();
    match (value["ready"].as_u64(), value["episode"].as_u64()) {
        (Some(version), None) => ProgramLine::Ready(version),
        // It is known whose reply this is, so a mistake in it costs no other episode.
        (_, Some(episode)) => ProgramLine::Reply(
            episode,
            reply(&value).unwrap_or_else(|cause| Reply::error(format!("a bad reply: {cause}"))),
        ),
        (None, None) => ProgramLine::Other(
            String::from_utf8_lossy(&line[..line.len().min(200)]).trim_end().into(),
        ),
    }
}

fn reply(value: &Value) -> Result<Reply, String> {
    let ReplyFields { observation, messages, reward, done, error, .. } =
        ReplyFields::deserialize(value).map_err(|error| error.to_string())?;
    if let Some(cause) = error {
        return Ok(Reply::error(cause));
    }
    Ok(Reply {
        observation,
        messages,
        rewards: rewards_in(reward)?,
        is_done: done == Some(true),
        ..Reply::new()
    })
}

/// Those of a number, or of an object of named numbers.
pub(in crate::agent) fn rewards_in(reward: Value) -> Result<BTreeMap<String, f64>, String> {
    let named = match reward {
        Value::Object(named) => named,
        single => [(String::new(), single)].into_iter().collect(),
    };
    let mut rewards = BTreeMap::new();
    for (name, value) in named.into_iter().filter(|(_, value)| !value.is_null()) {
        let number = value.as_f64().or(value.as_bool().map(f64::from));
        rewards.insert(name, number.ok_or_else(|| format!("a reward cannot be {value}"))?);
    }
    Ok(rewards)
}
