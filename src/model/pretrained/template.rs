//! A model's chat templates: which one applies, and what it is given.

use std::collections::BTreeMap;
use std::path::Path;

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Map, Value, json};

use super::{NAMED_TEMPLATES, jinja, named_templates};
use crate::error::{At, ensure};
use crate::files::{Message, read_text};
use crate::{Error, ErrorKind, Result};

/// Stands for the text of a message, to find what a template puts around it.
pub(super) const MARK: &str = "keepfed0text0goes0here";
const DEFAULT: &str = "default";

/// What a template is given beside the messages, such as `tools` or `enable_thinking`.
pub(super) type Variables = Map<String, Value>;

pub(super) struct ChatTemplates {
    /// Holds each template under its name.
    jinja: Environment<'static>,
    /// The templates that cannot be read, which matters only once one is needed.
    broken: BTreeMap<String, Error>,
    /// For every chat.
    variables: Variables,
}

impl ChatTemplates {
    /// The templates in `folder`, or else those in its `tokenizer_config.json`, which is `settings`.
    pub(super) fn open(folder: &Path, settings: &Variables) -> Result<Self> {
        let mut jinja = jinja::environment();
        let mut broken = BTreeMap::new();
        for (name, source) in sources(folder, settings)? {
            if let Err(error) = jinja.add_template_owned(name.clone(), jinja::prepare(&source)) {
                let message = format!("the chat template cannot be read: {error}");
                broken
                    .insert(name, Error::new(ErrorKind::Unsupported, message).at(folder.display()));
            }
        }
        Ok(Self { jinja, broken, variables: Variables::new() })
    }

    pub(super) fn set(&mut self, name: &str, value: Value) {
        self.variables.insert(name.to_owned(), value);
    }

    /// Whether there is a template for a chat with these variables. A base model has none.
    pub(super) fn applies(&self, own: &Variables) -> bool {
        self.jinja.templates().next().is_some()
            || !self.broken.is_empty()
            || self.variable(own, "chat_template").is_some()
    }

    /// The chat as text. With `is_open` it ends where the assistant starts to speak.
    pub(super) fn render(
        &self,
        messages: &[Message],
        own: &Variables,
        is_open: bool,
    ) -> Result<String> {
        for (name, usual) in [("add_generation_prompt", true), ("continue_final_message", false)] {
            ensure!(
                self.variable(own, name).is_none_or(|value| *value == usual),
                "`{name}` must be {usual}, since the model always writes a turn of its own"
            );
        }
        let mut written: Vec<_> = messages.iter().map(Message::to_json).collect();
        if written.iter().any(|it| it["content"].is_array()) && !self.reads_parts(own) {
            for (written, message) in written.iter_mut().zip(messages) {
                if written["content"].is_array() {
                    written["content"] = message.content.as_str().into();
                }
            }
        }
        self.run(written.into(), own, is_open)
    }

    /// A template that expects text would fail on a list of parts, skip it, or print it as a list.
    fn reads_parts(&self, own: &Variables) -> bool {
        let parts = json!([{ "type": "text", "text": MARK }]);
        let printed = minijinja::Value::from(Serde(&parts)).to_string();
        let text = self.run(json!([{ "role": "user", "content": parts }]), own, true);
        text.is_ok_and(|text| text.contains(MARK) && !text.contains(&printed))
    }

    fn run(&self, messages: Value, own: &Variables, is_open: bool) -> Result<String> {
        let chat = [("messages", &messages), ("add_generation_prompt", &Value::Bool(is_open))];
        let given = self.variables.iter().chain(own).map(|(name, value)| (name.as_str(), value));
        let context: BTreeMap<_, _> = given.chain(chat).collect();
        let context = minijinja::Value::from(Serde(context));

        let has = |name| self.jinja.get_template(name).is_ok() || self.broken.contains_key(name);
        let name = match self.variable(own, "chat_template") {
            Some(chosen) => chosen.as_str().unwrap_or_default(),
            None if self.variable(own, "tools").is_some() && has("tool_use") => "tool_use",
            None => DEFAULT,
        };
        let text = match (self.jinja.get_template(name), self.broken.get(name)) {
            (Ok(template), _) => template.render(context),
            (_, Some(error)) => return Err(error.clone()),
            _ if name.contains('{') => self.jinja.render_str(&jinja::prepare(name), context),
            _ => {
                let names: Vec<_> = self.jinja.templates().map(|(name, _)| name).collect();
                return Err(Error::invalid(format!(
                    "the model has no chat template named `{name:.40}`; set \
                     data.template.chat_template to one of {names:?}, or to a template's text"
                )));
            }
        };
        text.map_err(|error| {
            let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
            Error::invalid(format!("the model's chat template refuses these messages: {cause}"))
        })
    }

    /// A chat's own goes before that for every chat. Null is none.
    fn variable<'a>(&'a self, own: &'a Variables, name: &str) -> Option<&'a Value> {
        own.get(name).or(self.variables.get(name)).filter(|value| !value.is_null())
    }
}

/// The text of each template, by its name.
fn sources(folder: &Path, settings: &Variables) -> Result<BTreeMap<String, String>> {
    let mut sources = BTreeMap::new();
    let default = folder.join("chat_template.jinja");
    if default.exists() {
        sources.insert(DEFAULT.to_owned(), read_text(default)?);
    }
    for name in named_templates(folder) {
        let source = read_text(folder.join(NAMED_TEMPLATES).join(format!("{name}.jinja")))?;
        sources.insert(name, source);
    }
    if !sources.is_empty() {
        return Ok(sources);
    }
    let entry = |name: Option<&str>, source: &Value| Some((name?.into(), source.as_str()?.into()));
    let sources = match settings.get("chat_template").unwrap_or(&Value::Null) {
        Value::Null => Some(sources),
        Value::Array(named) => {
            named.iter().map(|it| entry(it["name"].as_str(), &it["template"])).collect()
        }
        Value::Object(named) => named.iter().map(|(name, it)| entry(Some(name), it)).collect(),
        single => entry(Some(DEFAULT), single).map(|entry| [entry].into()),
    };
    let fault = || Error::invalid("`chat_template` is neither text nor a list of named templates");
    sources.ok_or_else(fault).at(folder.join("tokenizer_config.json").display())
}
