//! How a model is shown tools, and how it writes a call of one.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::prompter::Variables;
use crate::files::Message;
use crate::host_kernels::crc32c;
use crate::model::pretrained::Tokenizer;

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const CALLS: &str = "[TOOL_CALLS]";
const CALL_ID: &str = "[CALL_ID]";
const ARGUMENTS: &str = "[ARGS]";
const PYTHON: &str = "<|python_tag|>";
/// Mistral's templates refuse any other length.
pub(in crate::agent) const ID_LENGTH: usize = 9;

/// A call that the model has written.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::agent) struct ToolCall {
    /// Few models write one.
    pub(in crate::agent) id: Option<String>,
    pub(in crate::agent) name: String,
    /// JSON, as it was written.
    pub(in crate::agent) arguments: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::agent) enum CallFormat {
    /// Qwen's: each call is an object between tags.
    Tagged,
    /// Llama's: the whole reply is one object.
    Bare,
    /// Mistral's: a mark, and a list of objects.
    Listed,
    /// Mistral's later one: for each call a mark, the name, another mark, and the arguments.
    Named,
}

/// A model's way with tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::agent) struct ToolStyle {
    pub(in crate::agent) format: CallFormat,
    /// Whether its chat template shows tools and calls. If not, they are written into the messages.
    is_native: bool,
}

#[derive(Deserialize)]
struct WrittenCall<'a> {
    id: Option<String>,
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'a RawValue>,
}

impl ToolStyle {
    /// The format that reads a call back from what the template makes of it.
    pub(in crate::agent) fn of(tokenizer: &Tokenizer) -> Self {
        let function = json!({"name": "probe", "description": "Probes.", "parameters": {"type": "object", "properties": {}}});
        let mut variables = Variables::new();
        variables.insert("tools".into(), json!([{"type": "function", "function": function}]));
        let call = json!({"id": "a".repeat(ID_LENGTH), "type": "function", "function": {"name": "probe", "arguments": {"depth": 1}}});
        let turn = Message::new("assistant", "").with("tool_calls", json!([call]));
        let prompt = tokenizer.chat_text(&[Message::new("user", "?")], &variables);
        let shows_tools = prompt.is_ok_and(|text| text.contains("Probes."));
        let written = tokenizer.turn_text(&turn, &variables).unwrap_or_default();
        let reads_it = |format: &CallFormat| {
            let calls = format.first_call(&written).and_then(|at| format.read(&written[at..]));
            calls.is_some_and(|(calls, _)| calls[0].name == "probe")
        };
        let formats = [CallFormat::Tagged, CallFormat::Listed, CallFormat::Named, CallFormat::Bare];
        let native = formats.into_iter().find(reads_it).filter(|_| shows_tools);
        Self { format: native.unwrap_or(CallFormat::Tagged), is_native: native.is_some() }
    }

    /// A whole chat and its variables, as the template takes them.
    pub(in crate::agent) fn chat(
        self,
        messages: &[Message],
        variables: &Variables,
    ) -> (Vec<Message>, Variables) {
        let mut shown = self.messages(messages);
        let tools = variables.get("tools").and_then(Value::as_array);
        if let Some(tools) = tools.filter(|tools| !tools.is_empty() && !self.is_native) {
            let mut text = "You can call these tools:\n".to_owned();
            for tool in tools {
                text += &format!("{}\n", tool.get("function").unwrap_or(tool));
            }
            text += &format!("To call one, write:\n{}", tagged("...", "{...}"));
            instruct(&mut shown, &text);
        }
        (shown, with_tools(variables, self.is_native))
    }

    /// The variables for what follows a reply. Mistral's templates would list the tools again before
    /// each message of the user.
    #[cfg(feature = "serve")]
    pub(in crate::agent) fn later_variables(self, variables: &Variables) -> Variables {
        with_tools(variables, self.is_native && !self.is_mistrals())
    }

    fn is_mistrals(self) -> bool {
        matches!(self.format, CallFormat::Listed | CallFormat::Named)
    }

    /// Any part of a chat, as the template takes it.
    pub(in crate::agent) fn messages(self, messages: &[Message]) -> Vec<Message> {
        if self.is_native {
            return messages.iter().map(|message| self.for_template(message)).collect();
        }
        // Results are the user's, and some templates want user and assistant to take turns.
        let answers =
            |a: &Message, b: &Message| a.role == "tool" && matches!(&*b.role, "tool" | "user");
        let merged = |run: &[Message]| {
            let role = if run[0].role == "tool" { "user" } else { &run[0].role };
            match run {
                [only] if only.role == role && only.get("tool_calls").is_none() => only.clone(),
                _ => Message::new(role, Vec::from_iter(run.iter().map(spelt_out)).join("\n")),
            }
        };
        messages.chunk_by(answers).map(merged).collect()
    }

    /// OpenAI's API has a call's arguments as text, and templates have them as an object.
    fn for_template(self, message: &Message) -> Message {
        let mut shown = message.clone();
        let fit = |id: &Value| match id.as_str() {
            Some(id) if self.is_mistrals() && id.len() != ID_LENGTH => {
                format!("{:0ID_LENGTH$x}", crc32c(id.as_bytes())).into()
            }
            _ => id.clone(),
        };
        if let Some(id) = message.get("tool_call_id") {
            shown = shown.with("tool_call_id", fit(id));
        }
        let mut calls = calls_in(message).to_vec();
        for call in calls.iter_mut().filter(|call| call["function"].is_object()) {
            call["function"]["arguments"] = arguments_of(call);
            if let Some(id) = call.get_mut("id") {
                *id = fit(id);
            }
        }
        // Templates take the key for a call, even where it holds none.
        if calls.is_empty() { shown.without("tool_calls") } else { shown.with("tool_calls", calls) }
    }
}

fn with_tools(variables: &Variables, are_kept: bool) -> Variables {
    let mut shown = variables.clone();
    shown.retain(|name, _| are_kept || name != "tools");
    shown
}

/// Adds `text` to the system message that a chat begins with.
pub(super) fn instruct(messages: &mut Vec<Message>, text: &str) {
    match messages.first_mut().filter(|first| first.role == "system") {
        Some(system) => system.content = joined(&system.content, "\n\n", text),
        None => messages.insert(0, Message::new("system", text)),
    }
}

/// The `tool_calls` of `message`.
pub(in crate::agent) fn calls_in(message: &Message) -> &[Value] {
    message.get("tool_calls").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Those of one such call, as an object if they are JSON.
pub(in crate::agent) fn arguments_of(call: &Value) -> Value {
    let given = &call["function"]["arguments"];
    given.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| given.clone())
}

/// A message's text, with its calls or its result in tags.
fn spelt_out(message: &Message) -> String {
    if message.role == "tool" {
        return format!("<tool_response>\n{}\n</tool_response>", message.content);
    }
    calls_in(message).iter().fold(message.content.clone(), |text, call| {
        let name = call["function"]["name"].as_str().unwrap_or_default();
        joined(&text, "\n", &tagged(name, &arguments_of(call).to_string()))
    })
}

fn tagged(name: &str, arguments: &str) -> String {
    format!("{OPEN}\n{{\"name\": {}, \"arguments\": {arguments}}}\n{CLOSE}", json!(name))
}

fn joined(first: &str, between: &str, second: &str) -> String {
    if first.is_empty() { second.to_owned() } else { [first, between, second].concat() }
}

impl CallFormat {
    /// Where the first call in `reply` may begin.
    pub(in crate::agent) fn first_call(self, reply: &str) -> Option<usize> {
        match self {
            Self::Bare if reply.trim_start().starts_with('{') => Some(0),
            _ => reply.find(self.marks()[0]),
        }
    }

    /// What it writes around calls, which may be special tokens. The first opens one.
    pub(in crate::agent) fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Tagged => &[OPEN, CLOSE],
            Self::Bare => &[PYTHON],
            Self::Listed => &[CALLS],
            Self::Named => &[CALLS, CALL_ID, ARGUMENTS],
        }
    }

    /// The start of a call of the tool `name`, or of any.
    #[cfg(feature = "serve")]
    pub(in crate::agent) fn opening(self, name: Option<&str>) -> String {
        let object = match name {
            Some(name) => format!("{{\"name\": {},", json!(name)),
            None => "{\"name\":".to_owned(),
        };
        match self {
            Self::Tagged => format!("{OPEN}\n{object}"),
            Self::Bare => object,
            Self::Listed => format!("{CALLS} [{object}"),
            Self::Named => format!("{CALLS}{}", name.unwrap_or_default()),
        }
    }

    /// The calls that `text` begins with, and the text between and after them. If any is malformed,
    /// there are none.
    pub(in crate::agent) fn read(self, mut text: &str) -> Option<(Vec<ToolCall>, String)> {
        let opening = self.marks()[0];
        let mut calls = Vec::new();
        let mut said = String::new();
        loop {
            text = text.strip_prefix(opening).unwrap_or(text);
            match self {
                Self::Tagged => {
                    calls.push(take_json::<WrittenCall>(&mut text)?.into_call()?);
                    text = text.trim_start().strip_prefix(CLOSE).unwrap_or(text);
                }
                Self::Bare => {
                    // An answer in JSON may have a `name` too.
                    let written = take_json::<WrittenCall>(&mut text)?;
                    written.arguments?;
                    calls.push(written.into_call()?);
                }
                Self::Listed => {
                    for written in take_json::<Vec<WrittenCall>>(&mut text)? {
                        calls.push(written.into_call()?);
                    }
                }
                Self::Named => {
                    let head;
                    (head, text) = text.split_once(ARGUMENTS)?;
                    let mut words = head.split(CALL_ID).map(|word| word.trim().to_owned());
                    let name = words.next()?;
                    let arguments = Some(take_json(&mut text)?);
                    calls.push(WrittenCall { id: words.next(), name, arguments }.into_call()?);
                }
            }
            let next = text.find(opening);
            let between = text[..next.unwrap_or(text.len())].trim();
            if !between.is_empty() {
                said = joined(&said, "\n", between);
            }
            match next {
                Some(next) => text = &text[next..],
                None => return (!calls.is_empty()).then_some((calls, said)),
            }
        }
    }
}

impl WrittenCall<'_> {
    fn into_call(self) -> Option<ToolCall> {
        let written = self.arguments.map_or("{}", RawValue::get);
        // Some models quote the object, as OpenAI's API does.
        let arguments = serde_json::from_str(written).unwrap_or_else(|_| written.to_owned());
        let is_object =
            arguments.starts_with('{') && serde_json::from_str::<&RawValue>(&arguments).is_ok();
        let is_whole = !self.name.is_empty() && is_object;
        is_whole.then_some(ToolCall { id: self.id, name: self.name, arguments })
    }
}

/// Takes one value off the start of `text`.
fn take_json<'t, T: Deserialize<'t>>(text: &mut &'t str) -> Option<T> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    *text = &text[values.byte_offset()..];
    Some(value)
}

#[cfg(all(test, feature = "serve"))]
mod tests;
