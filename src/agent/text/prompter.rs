//! From a record to what the model sees. Training and `keepfed prompts` both come through here.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value};

use crate::agent::DataSettings;
use crate::error::{At, Result, ensure};
use crate::files::{JsonRecord, Message, PromptTemplate, template_variables};
use crate::model::pretrained::{Rendered, Tokenizer};

/// What a record gives the chat template beside its messages.
pub(super) type Variables = Map<String, Value>;

/// Each prompt of the data set at `path`, as training under `data` would show it to the model.
///
/// `tokenizer` is a folder, as [`locate_tokenizer`](crate::model::pretrained::locate_tokenizer)
/// gives it. Answers are not read, and no prompt is too long. `warn` hears of what the records have
/// and the model's template does not show.
///
/// ```no_run
/// let prompts = keepfed::agent::prompts(&Default::default(), "model".as_ref(), "train.jsonl".as_ref(), |_| {})?;
/// println!("{}", prompts[0].text);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn prompts(
    data: &DataSettings,
    tokenizer: &Path,
    path: &Path,
    warn: impl FnMut(&str),
) -> Result<Vec<Rendered>> {
    let prompter = Prompter::open(data, tokenizer)?;
    let mut hidden_keys = HiddenKeys::new(&prompter, warn);
    data.columns().read(path, |record, place| {
        let messages = prompter.messages(&record)?;
        let variables = template_variables(&record)?;
        hidden_keys.check(&messages, &variables, place);
        prompter.render(&messages, &variables)
    })
}

pub(super) struct Prompter {
    pub(super) tokenizer: Tokenizer,
    pub(super) data: DataSettings,
    template: Option<PromptTemplate>,
}

impl Prompter {
    pub(super) fn open(data: &DataSettings, folder: &Path) -> Result<Self> {
        let text = Some(&data.prompt_template).filter(|text| !text.is_empty());
        let template = text.map(|text| PromptTemplate::parse(text)).transpose();
        let template = template.at("data.prompt_template")?;
        ensure!(
            template.is_none() || data.prompt_column == DataSettings::default().prompt_column,
            "data.prompt_column would not be used: name the field in data.prompt_template"
        );
        let mut tokenizer = Tokenizer::open(folder)?;
        data.template.iter().for_each(|(name, value)| tokenizer.set_variable(name, value));
        Ok(Self { tokenizer, data: data.clone(), template })
    }

    /// Whether the record is meant to have a prompt. An environment may make it itself.
    pub(super) fn has_prompt(&self, record: &JsonRecord) -> bool {
        self.template.is_some() || self.data.columns().has_prompt(record)
    }

    /// The chat that the model is to go on with.
    pub(super) fn messages(&self, record: &JsonRecord) -> Result<Vec<Message>> {
        let columns = self.data.columns();
        let Some(template) = &self.template else { return columns.prompt(record) };
        if let Ok(Some(answer)) = columns.answer_field(record) {
            ensure!(
                template.fields().all(|field| !field.eq_ignore_ascii_case(answer)),
                "data.prompt_template would show the model the answer; for plain braces, write \
                 {{{{{answer}}}}}"
            );
        }
        template.fill(record).at("data.prompt_template")
    }

    /// As [`Prompter::messages`], but a chat in which the assistant has spoken is taken as it is.
    pub(super) fn demonstration(&self, record: &JsonRecord) -> Result<Vec<Message>> {
        let chat = self.data.columns().chat(record);
        let is_whole = chat.as_ref().is_ok_and(|it| it.iter().any(|it| it.role == "assistant"));
        if is_whole || self.template.is_none() { chat } else { self.messages(record) }
    }

    /// With `data.system`, unless they have a system message.
    pub(super) fn with_system(&self, messages: &[Message]) -> Vec<Message> {
        let system = &self.data.system;
        let lacks_system = !system.is_empty() && messages.iter().all(|it| it.role != "system");
        [lacks_system.then(|| Message::new("system", system)).as_slice(), messages].concat()
    }

    pub(super) fn render(&self, messages: &[Message], variables: &Variables) -> Result<Rendered> {
        let rendered = self.tokenizer.render(&self.with_system(messages), variables)?;
        ensure!(!rendered.tokens.is_empty(), "the prompt has no tokens");
        Ok(rendered)
    }
}

/// Warns, once for each, of tools and calls that a template ignores. transformers says nothing.
pub(super) struct HiddenKeys<'a, W> {
    prompter: &'a Prompter,
    warn: W,
    /// The first record that has a key settles it.
    checked: BTreeSet<&'static str>,
}

impl<'a, W: FnMut(&str)> HiddenKeys<'a, W> {
    pub(super) fn new(prompter: &'a Prompter, warn: W) -> Self {
        Self { prompter, warn, checked: BTreeSet::new() }
    }

    pub(super) fn check(&mut self, messages: &[Message], variables: &Variables, place: &str) {
        let text = |messages: &[Message], variables: &Variables| {
            self.prompter.tokenizer.chat_text(messages, variables).ok()
        };
        let mut compare = |key: &str, without: Option<String>| {
            if without.is_some() && without == text(messages, variables) {
                (self.warn)(&format!(
                    "warning: {place}: the model never sees `{key}`, since it has no chat template \
                     that shows them"
                ));
            }
        };
        let tools = variables.get("tools").or(self.prompter.data.template.get("tools"));
        if tools.is_some_and(|tools| tools.get(0).is_some()) && self.checked.insert("tools") {
            let mut others = variables.clone();
            others.insert("tools".into(), Value::Null);
            compare("tools", text(messages, &others));
        }
        let has_calls = messages.iter().any(|it| it.get("tool_calls").is_some());
        if has_calls && self.checked.insert("tool_calls") {
            let silent: Vec<_> = messages.iter().map(|it| it.without("tool_calls")).collect();
            compare("tool_calls", text(&silent, variables));
        }
    }
}
