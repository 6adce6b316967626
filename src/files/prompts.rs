//! Files of prompts with their answers: which field of a record is which.

use std::borrow::Cow;
use std::path::Path;

use serde_json::{Map, Value};

use super::json::wrong_type;
use super::{JsonRecord, Message, answer, data_set};
use crate::error::{At, ensure};
use crate::{Error, Result};

/// Many templates silently leave out a message with a role that they do not know.
const ROLES: [&str; 7] =
    ["system", "developer", "user", "assistant", "tool", "function", "ipython"];
/// What published data sets call the prompt, where they have no `prompt` or `messages`.
const OTHER_PROMPTS: [&str; 2] = ["question", "problem"];
/// verl's name for the answer. It goes before the others, which may be worked solutions.
const VERL_ANSWER: &str = "reward_model.ground_truth";
const OTHER_ANSWERS: [&str; 3] = ["ground_truth", "solution", "target"];
pub(super) const TOOLS: &str = "tools";
pub(super) const TEMPLATE_ARGUMENTS: &str = "chat_template_kwargs";

/// A task for the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// The line of the file that it starts on, or its row in Parquet.
    pub line: usize,
    /// The chat so far, never empty. A plain prompt is one message from `user`.
    pub messages: Vec<Message>,
    /// For the chat template: the record's `tools`, and the entries of its `chat_template_kwargs`.
    pub variables: Map<String, Value>,
    /// The right answer, without spaces around it. Several are a JSON list of texts.
    pub answer: String,
}

/// Reads prompts from JSON Lines or one JSON array, with the feature `text` from CSV, and with
/// `parquet` from Parquet. A folder, or a name with `*` in it, stands for several such files.
///
/// Each record has `prompt` (text, or chat messages), `messages`, `question` or `problem`; and
/// `answer` (text, a number, or a list of them), `reward_model.ground_truth`, `ground_truth`,
/// `solution` or `target`.
///
/// ```
/// for prompt in keepfed::files::read_prompts("examples/sums/train.jsonl")? {
///     println!("{} {}", prompt.messages[0].content, prompt.answer);
/// }
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn read_prompts(path: impl AsRef<Path>) -> Result<Vec<Prompt>> {
    let columns = Columns { prompt: "prompt", answer: "answer" };
    columns.read(path.as_ref(), |record, _| {
        Ok(Prompt {
            line: record.line,
            messages: columns.prompt(&record)?,
            variables: template_variables(&record)?,
            answer: columns.answer(&record)?,
        })
    })
}

/// The paths of the fields that keepfed itself reads. `prompt` and `answer` also stand for the
/// other usual names.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a> {
    pub(crate) prompt: &'a str,
    pub(crate) answer: &'a str,
}

impl<'a> Columns<'a> {
    /// What `take` makes of each record of a data set. It is told the record's file and line, and
    /// its errors get them too.
    pub(crate) fn read<T>(
        self,
        path: &Path,
        mut take: impl FnMut(JsonRecord, &str) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut known = vec![self.prompt, self.answer, "messages", "completion"];
        known.extend([TOOLS, TEMPLATE_ARGUMENTS]);
        known.extend(self.other_prompts().iter().chain(self.other_answers()));
        let mut taken = Vec::new();
        data_set::visit(path, &known, |record, place| {
            taken.push(take(record, place).at(place)?);
            Ok(())
        })?;
        ensure!(
            !taken.is_empty(),
            r#"{}: there are no prompts; write one a line, like {{"prompt": "2+3?", "answer": "5"}}"#,
            data_set::name(path)
        );
        Ok(taken)
    }

    /// A chat that the model is to go on with.
    pub(crate) fn prompt(self, record: &JsonRecord) -> Result<Vec<Message>> {
        open_chat(self.chat(record)?)
    }

    /// Whether the record has a field that is meant as its prompt, be it sound or not.
    #[cfg(feature = "text")]
    pub(crate) fn has_prompt(self, record: &JsonRecord) -> bool {
        // A prompt under `Prompt` gets a message, rather than being taken for data.
        let is_prompt = |key: &String| {
            [self.prompt, "messages"].iter().any(|name| name.eq_ignore_ascii_case(key))
        };
        self.prompt != "prompt"
            || record.fields.keys().any(is_prompt)
            || OTHER_PROMPTS.iter().any(|name| record.fields.contains_key(*name))
    }

    pub(crate) fn chat(self, record: &JsonRecord) -> Result<Vec<Message>> {
        let name = self.prompt_field(record)?;
        messages(&*required(record, name)?).at(format_args!("`{name}`"))
    }

    pub(crate) fn answer(self, record: &JsonRecord) -> Result<String> {
        let text = self.literal_answer(record)?;
        answer::check_present(&text).map(|()| text)
    }

    /// As [`Columns::answer`], but `n/a` and the like are only text.
    pub(crate) fn literal_answer(self, record: &JsonRecord) -> Result<String> {
        let Some(name) = self.answer_field(record)? else {
            let missing = record.missing(format_args!("`{}`", self.answer));
            return Err(Error::invalid(format!("{missing}; name one in data.answer_column")));
        };
        answer::text(&*required(record, name)?).at(format_args!("`{name}`"))
    }

    /// As [`Columns::answer`], but only the first of a list.
    #[cfg(feature = "text")]
    pub(crate) fn first_answer(self, record: &JsonRecord) -> Result<String> {
        let all = self.answer(record)?;
        let value = self.answer_field(record)?.and_then(|path| record.get(path));
        value.as_deref().and_then(|list| list.get(0)).map_or(Ok(all), answer::single)
    }

    /// The path of the record's answer, if it has one.
    pub(crate) fn answer_field(self, record: &JsonRecord) -> Result<Option<&'a str>> {
        if record.get(self.answer).is_some() {
            return Ok(Some(self.answer));
        }
        // `Answer` beside `solution` is the answer misspelt, and the solution is not meant.
        if record.fields.keys().any(|key| key.eq_ignore_ascii_case(self.answer)) {
            return Ok(None);
        }
        if self.answer == "answer" && record.get(VERL_ANSWER).is_some() {
            return Ok(Some(VERL_ANSWER));
        }
        only_one(record, self.other_answers(), "name the answer in data.answer_column")
    }

    fn prompt_field(self, record: &JsonRecord) -> Result<&'a str> {
        let has_value = |name| field(record, name).is_some();
        if self.prompt == "prompt" && has_value("messages") {
            ensure!(!has_value("prompt"), "both `prompt` and `messages` are given; keep one");
            return Ok("messages");
        }
        let own = [self.prompt, "messages"];
        let with_value = own.into_iter().find(|name| has_value(name));
        if let Some(name) = with_value.or(own.into_iter().find(|it| record.get(it).is_some())) {
            return Ok(name);
        }
        let advice = "name one in data.prompt_column, or join several in data.prompt_template";
        let name = only_one(record, self.other_prompts(), advice)?.ok_or_else(|| {
            let missing = record.missing(format_args!("`{}` or `messages`", self.prompt));
            Error::invalid(format!("{missing}; {advice}"))
        })?;
        if let Some(choices) = ["choices", "options"].into_iter().find(|it| has_value(it)) {
            return Err(Error::invalid(format!(
                "the model would see `{name}` without `{choices}`: show both in \
                 data.prompt_template, and give the answer as the model is to write it, not as an \
                 index. If `{name}` has them, name it in data.prompt_column"
            )));
        }
        Ok(name)
    }

    fn other_prompts(self) -> &'static [&'static str] {
        if self.prompt == "prompt" { &OTHER_PROMPTS } else { &[] }
    }

    fn other_answers(self) -> &'static [&'static str] {
        if self.answer == "answer" { &OTHER_ANSWERS } else { &[] }
    }
}

/// What a record gives the chat template beside its messages.
pub(crate) fn template_variables(record: &JsonRecord) -> Result<Map<String, Value>> {
    // A table whose rows have different tools can hold them only as JSON text.
    let parsed = |name: &str| match field(record, name).as_deref() {
        Some(Value::String(text)) if text.trim().is_empty() => Ok(Value::Null),
        Some(Value::String(text)) => serde_json::from_str(text).map_err(|error| {
            Error::invalid(format!(
                "`{name}` goes to the chat template, and is not JSON ({error}); mend or rename it"
            ))
        }),
        value => Ok(value.cloned().unwrap_or_default()),
    };
    let mut variables = match parsed(TEMPLATE_ARGUMENTS)? {
        Value::Null => Map::new(),
        Value::Object(arguments) => arguments,
        other => return Err(wrong_type("an object", &other).at(format!("`{TEMPLATE_ARGUMENTS}`"))),
    };
    let tools = parsed(TOOLS)?;
    if !tools.is_null() {
        ensure!(
            tools.as_array().is_some_and(|tools| tools.iter().all(Value::is_object)),
            "`{TOOLS}` goes to the chat template, and is not a list of objects, each a tool's \
             JSON schema; mend or rename it"
        );
        let is_new = variables.insert(TOOLS.into(), tools).is_none();
        ensure!(is_new, "`{TOOLS}` is in `{TEMPLATE_ARGUMENTS}` too; keep one");
    }
    Ok(variables)
}

/// Refuses a chat whose next turn is not the model's.
pub(super) fn open_chat(messages: Vec<Message>) -> Result<Vec<Message>> {
    ensure!(
        messages.last().is_some_and(|last| last.role != "assistant"),
        "the last message is the assistant's; remove it, since that turn is the model's to write"
    );
    Ok(messages)
}

/// The one of `names` that the record uses.
fn only_one<'a>(record: &JsonRecord, names: &[&'a str], advice: &str) -> Result<Option<&'a str>> {
    let mut with_values = names.iter().filter(|name| field(record, name).is_some());
    match (with_values.next(), with_values.next()) {
        (Some(first), Some(second)) => {
            Err(Error::invalid(format!("there is both `{first}` and `{second}`; {advice}")))
        }
        (found, _) => Ok(found.or(names.iter().find(|name| record.get(name).is_some())).copied()),
    }
}

/// Tables have null for the columns that a row does not use.
fn field<'a>(record: &'a JsonRecord, path: &str) -> Option<Cow<'a, Value>> {
    record.get(path).filter(|value| !value.is_null())
}

fn required<'a>(record: &'a JsonRecord, path: &str) -> Result<Cow<'a, Value>> {
    field(record, path).ok_or_else(|| {
        Error::invalid(format!("`{path}` is null or empty; give it a value, or drop the record"))
    })
}

pub(super) fn messages(value: &Value) -> Result<Vec<Message>> {
    let messages = match value {
        Value::String(text) => vec![Message::new("user", text)],
        Value::Array(items) => (items.iter().zip(1..))
            .map(|(item, number)| message(item).at(format_args!("message {number}")))
            .collect::<Result<_>>()?,
        other => return Err(wrong_type("text or a list of messages", other)),
    };
    let speaks = |it: &Message| !it.content.trim().is_empty() || it.get("tool_calls").is_some();
    ensure!(messages.iter().any(speaks), "it is empty");
    Ok(messages)
}

fn message(value: &Value) -> Result<Message> {
    let mut message = Message::try_from(value.clone())?;
    let role = message.role.trim().to_lowercase();
    ensure!(ROLES.contains(&&*role), "there is no role `{role:.40}`; use {}", ROLES.join(", "));
    message.role = role;
    Ok(message)
}

/// The variable that fixes the date in a chat template.
pub(crate) const DAY_VARIABLE: &str = "days_since_1970";

pub(crate) fn today() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86_400
}
