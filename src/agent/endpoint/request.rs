//! The body of a request for a chat completion.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Refusal;
use crate::agent::text::calls_in;
use crate::files::Message;

const MAX_CHOICES: usize = 128;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];
/// Ways to bend the distribution that the sampler lacks, each with the value that leaves it alone.
const PENALTIES: [(&str, f64); 4] = [
    ("frequency_penalty", 0.0),
    ("presence_penalty", 0.0),
    ("repetition_penalty", 1.0),
    ("min_p", 0.0),
];
/// A reply that went without them would not be what was asked for.
const UNSUPPORTED: [&str; 4] = ["functions", "function_call", "audio", "web_search_options"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::agent) enum ToolChoice {
    /// There are no tools, or none is to be called.
    #[default]
    None,
    Auto,
    /// The tool with this name, or any.
    Required(Option<String>),
}

#[derive(Debug, Default)]
pub(in crate::agent) struct ChatRequest {
    pub(super) model: Option<String>,
    pub(in crate::agent) messages: Vec<Message>,
    /// For the chat template: `tools`, and those of `chat_template_kwargs`.
    pub(in crate::agent) variables: Map<String, Value>,
    /// The size of the whole request, which is nearly all for the prompt.
    pub(super) prompt_bytes: usize,
    /// What `response_format` asks for, in words for the model.
    pub(in crate::agent) instruction: Option<String>,
    pub(super) tool_choice: ToolChoice,
    pub(super) has_parallel_calls: bool,
    pub(super) stops: Vec<String>,
    pub(in crate::agent) max_tokens: Option<usize>,
    pub(super) choices: usize,
    pub(in crate::agent) is_streamed: bool,
    pub(super) streams_usage: bool,
    pub(in crate::agent) temperature: Option<f64>,
    pub(super) top_p: f64,
    pub(super) top_k: u32,
    pub(super) seed: Option<u64>,
    /// The parameters that it sets, and that the sampler lacks.
    pub(super) lacking: Vec<&'static str>,
    /// Its client says that an earlier try has failed.
    pub(in crate::agent) is_retry: bool,
}

/// A request's fields. Null stands for one that is left out.
struct Fields(Map<String, Value>);

impl ChatRequest {
    pub(super) fn parse(body: &str) -> Result<Self, Refusal> {
        let malformed = |error| {
            Refusal::bad_request("invalid_json", format!("the body is not a JSON object: {error}"))
        };
        let mut fields = Fields(serde_json::from_str(body).map_err(malformed)?);
        fields.0.retain(|_, value| !value.is_null());
        if let Some(name) = UNSUPPORTED.iter().find(|&&name| fields.0.contains_key(name)) {
            return Err(Refusal::unsupported(name));
        }
        let tools = fields.tools()?;
        let tool_choice = fields.tool_choice(&tools)?;
        let mut variables = fields.template_variables()?;
        variables.extend((!tools.is_empty()).then(|| ("tools".to_owned(), tools.into())));
        let lengths = 1..=usize::MAX;
        let older_limit = fields.within("max_tokens", lengths.clone())?;
        let stream_options =
            fields.take::<Map<String, Value>>("stream_options")?.unwrap_or_default();
        Ok(Self {
            model: fields.take("model")?,
            messages: fields.messages()?,
            variables,
            prompt_bytes: body.len(),
            instruction: fields.instruction()?,
            tool_choice,
            has_parallel_calls: fields.take("parallel_tool_calls")?.unwrap_or(true),
            stops: fields.stops()?,
            max_tokens: fields.within("max_completion_tokens", lengths)?.or(older_limit),
            choices: fields.within("n", 1..=MAX_CHOICES)?.unwrap_or(1),
            is_streamed: fields.take("stream")?.unwrap_or(false),
            streams_usage: stream_options.get("include_usage").is_some_and(|it| it == true),
            temperature: fields.within("temperature", 0.0..=2.0)?,
            top_p: fields.within("top_p", 0.0..=1.0)?.unwrap_or(1.0),
            // Other servers take -1 for all.
            top_k: fields.within("top_k", -1..=i32::MAX)?.map_or(0, |count| count.max(0) as u32),
            seed: fields.take::<i128>("seed")?.map(|seed| seed as u64),
            lacking: fields.lacking()?,
            is_retry: false,
        })
    }

    /// The parameters that it sets, and that sampling at this `temperature` from the whole
    /// distribution does not follow.
    pub(in crate::agent) fn overridden_at(&self, temperature: f64) -> Vec<&'static str> {
        let own = [
            ("temperature", self.temperature.is_some_and(|asked| asked != temperature)),
            ("top_p", self.top_p < 1.0),
            ("top_k", self.top_k > 0),
            ("seed", self.seed.is_some()),
            ("response_format", self.instruction.is_some()),
        ];
        let set = own.into_iter().filter_map(|(name, is_set)| is_set.then_some(name));
        set.chain(self.lacking.iter().copied()).collect()
    }
}

impl Fields {
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let read =
            |value| serde_json::from_value(value).map_err(|error| Refusal::invalid(name, error));
        self.0.remove(name).map(read).transpose()
    }

    fn within<T: DeserializeOwned + PartialOrd + std::fmt::Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Refusal> {
        match self.take::<T>(name)? {
            Some(value) if value < *range.start() => {
                Err(Refusal::invalid(name, format_args!("{value} is below {}", range.start())))
            }
            Some(value) if value > *range.end() => {
                Err(Refusal::invalid(name, format_args!("{value} is above {}", range.end())))
            }
            value => Ok(value),
        }
    }

    fn messages(&mut self) -> Result<Vec<Message>, Refusal> {
        let written = self.take::<Vec<Value>>("messages")?.unwrap_or_default();
        if written.is_empty() {
            return Err(Refusal::invalid("messages", "there must be at least one"));
        }
        let read = |(at, written)| {
            message(written).map_err(|cause| Refusal::invalid(&format!("messages[{at}]"), cause))
        };
        written.into_iter().enumerate().map(read).collect()
    }

    fn tools(&mut self) -> Result<Vec<Value>, Refusal> {
        let tools = self.take::<Vec<Value>>("tools")?.unwrap_or_default();
        match tools.iter().position(|tool| !tool["function"]["name"].is_string()) {
            Some(at) => Err(Refusal::invalid(
                &format!("tools[{at}]"),
                "it must have a `function` with a `name`",
            )),
            None => Ok(tools),
        }
    }

    fn tool_choice(&mut self, tools: &[Value]) -> Result<ToolChoice, Refusal> {
        let given = self.take("tool_choice")?.unwrap_or(json!("auto"));
        let name = &given["function"]["name"];
        match given.as_str() {
            Some("auto") if !tools.is_empty() => Ok(ToolChoice::Auto),
            Some("auto" | "none") => Ok(ToolChoice::None),
            Some("required") if !tools.is_empty() => Ok(ToolChoice::Required(None)),
            None if tools.iter().any(|tool| tool["function"]["name"] == *name) => {
                Ok(ToolChoice::Required(name.as_str().map(str::to_owned)))
            }
            _ => Err(Refusal::invalid(
                "tool_choice",
                "it must be `none`, `auto`, or with `tools`, `required` or one of them",
            )),
        }
    }

    fn template_variables(&mut self) -> Result<Map<String, Value>, Refusal> {
        let variables = self.take::<Map<_, _>>("chat_template_kwargs")?.unwrap_or_default();
        // A template is a program, and none is taken from the network.
        match ["chat_template", "tools"].iter().find(|&&name| variables.contains_key(name)) {
            Some(name) => Err(Refusal::unsupported(&format!("chat_template_kwargs.{name}"))),
            None => Ok(variables),
        }
    }

    fn instruction(&mut self) -> Result<Option<String>, Refusal> {
        let format = self.take("response_format")?.unwrap_or(json!({"type": "text"}));
        match (format["type"].as_str(), &format["json_schema"]["schema"]) {
            (Some("text"), _) => Ok(None),
            (Some("json_schema"), schema @ Value::Object(_)) => {
                Ok(Some(format!("Answer with nothing but JSON of this schema:\n{schema}")))
            }
            (Some("json_object" | "json_schema"), _) => {
                Ok(Some("Answer with nothing but a JSON object.".into()))
            }
            _ => Err(Refusal::invalid(
                "response_format",
                "its `type` must be `text`, `json_object` or `json_schema`",
            )),
        }
    }

    fn stops(&mut self) -> Result<Vec<String>, Refusal> {
        let mut stops = match self.0.get("stop") {
            Some(Value::String(only)) => vec![only.clone()],
            _ => self.take::<Vec<String>>("stop")?.unwrap_or_default(),
        };
        stops.retain(|stop| !stop.is_empty());
        if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
            let cause = format!("there may be {MAX_STOPS} texts of {MAX_STOP_BYTES} bytes");
            return Err(Refusal::invalid("stop", cause));
        }
        Ok(stops)
    }

    fn lacking(&mut self) -> Result<Vec<&'static str>, Refusal> {
        let mut names = Vec::new();
        for (name, neutral) in PENALTIES {
            names.extend(self.take::<f64>(name)?.filter(|&value| value != neutral).map(|_| name));
        }
        let biases = self.take::<Map<_, _>>("logit_bias")?.unwrap_or_default();
        names.extend((!biases.is_empty()).then_some("logit_bias"));
        names.extend(self.take("logprobs")?.unwrap_or(false).then_some("logprobs"));
        Ok(names)
    }
}

/// With plain text as its content, which every template takes, and no key that is null.
fn message(mut written: Value) -> Result<Message, String> {
    if let Some(fields) = written.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let read = Message::try_from(written).map_err(|error| error.to_string())?;
    let mut message = read.with("content", "");
    if message.role == "developer" {
        message.role = "system".into();
    }
    if !ROLES.contains(&&*message.role) {
        return Err(format!("its `role` must be one of {}", ROLES.join(", ")));
    }
    let are_named = calls_in(&message).iter().all(|call| call["function"]["name"].is_string());
    if !are_named || message.get("tool_calls").is_some_and(|calls| !calls.is_array()) {
        return Err("its `tool_calls` must be a list, each with a `function` with a `name`".into());
    }
    Ok(message)
}
