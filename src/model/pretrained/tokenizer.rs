//! Text to token ids and back.

use std::path::Path;
use std::sync::OnceLock;

use serde::Serialize;
use serde_json::{Map, Value};

use super::declared::{Declared, optional_fields};
use super::template::{ChatTemplates, MARK, Variables};
use super::{CONFIG, config_folder};
use crate::error::{At, ensure};
use crate::files::{Message, read_text};
use crate::{Error, ErrorKind, Result};

/// A chat as the model sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rendered {
    /// Its text, special tokens included.
    pub text: String,
    /// The tokens of that text.
    pub tokens: Vec<u32>,
}

/// A model's tokenizer, with its chat template and the tokens that end its turn.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    templates: ChatTemplates,
    stop_tokens: Vec<u32>,
    /// The spellings of the special tokens.
    special: Vec<String>,
    /// A twin that takes those spellings for plain text.
    literal: OnceLock<tokenizers::Tokenizer>,
}

impl Tokenizer {
    /// Reads `tokenizer.json` in `folder`, and the files beside it that transformers would read.
    /// For an adapter, `config.json` is that of the model under it.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let path = folder.join("tokenizer.json");
        if !path.is_file() {
            let message = "there is no tokenizer.json; write one with transformers' \
                           `AutoTokenizer.from_pretrained(...).save_pretrained(...)`";
            return Err(Error::new(ErrorKind::Unsupported, message).at(folder.display()));
        }
        let mut inner: tokenizers::Tokenizer =
            read_text(&path)?.parse().map_err(from_tokenizers).at(path.display())?;
        // Some files are saved with these on, which would silently cut or pad every text.
        inner.with_padding(None).with_truncation(None).map_err(from_tokenizers)?;

        let model = config_folder(folder)?;
        let mut declared = Declared::read(folder, &optional_fields(&model, CONFIG)?)?;
        declared.apply(&mut inner).map_err(from_tokenizers).at(folder.display())?;
        let mut templates = ChatTemplates::open(folder, &declared.settings)?;
        let mut stop_tokens = end_token_ids(folder, "generation_config.json")?;
        stop_tokens.extend(end_token_ids(&model, CONFIG)?);
        for (name, token) in declared.named_tokens() {
            if name == "eos_token" {
                stop_tokens.extend(inner.token_to_id(&token.content));
            }
            templates.set(name, token.content.into());
        }
        stop_tokens.sort_unstable();
        stop_tokens.dedup();

        let added = inner.get_added_tokens_decoder().into_values();
        let special = added.filter(|token| token.special).map(|token| token.content);
        let mut special: Vec<_> = special.collect();
        // So that one spelling inside another is found the same way in every process.
        special.sort_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
        Ok(Self { inner, templates, stop_tokens, special, literal: OnceLock::new() })
    }

    /// The tokens of `text`, with no special token added.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false).map_err(from_tokenizers)?.get_ids().to_vec())
    }

    /// The text of `tokens`. Special tokens, and ids past the vocabulary, are left out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(from_tokenizers)
    }

    /// The tokens of a chat in the model's template, ending where the assistant starts to speak.
    ///
    /// A base model has no template. It gets the messages' text, one after another on lines of
    /// their own, behind its start token if its tokenizer adds one.
    pub fn chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        Ok(self.render(messages, &Variables::new())?.tokens)
    }

    /// As [`Tokenizer::chat`], with its text too. `variables` are what transformers'
    /// `apply_chat_template` takes by name, such as `tools` or `enable_thinking`.
    pub fn render(&self, messages: &[Message], variables: &Map<String, Value>) -> Result<Rendered> {
        ensure!(!messages.is_empty(), "a chat needs at least one message");
        let text = self.chat_text(messages, variables)?;
        if self.templates.applies(variables) {
            return Ok(Rendered { tokens: self.encode(&text)?, text });
        }
        let encoding = self.inner.encode_fast(&*text, true).map_err(from_tokenizers)?;
        let tokens = encoding.get_ids().to_vec();
        let is_added = encoding.get_special_tokens_mask();
        let start = is_added.iter().take_while(|&&added| added == 1).count();
        let end = is_added.iter().rposition(|&added| added == 0).map_or(start, |last| last + 1);
        let text = [self.spell(&tokens[..start])?, text, self.spell(&tokens[end..])?].concat();
        Ok(Rendered { text, tokens })
    }

    /// The text of [`Tokenizer::render`], but for a base model's start token.
    pub(crate) fn chat_text(&self, messages: &[Message], variables: &Variables) -> Result<String> {
        if self.templates.applies(variables) {
            return self.templates.render(messages, variables, true);
        }
        Ok(messages.iter().map(|message| &*message.content).collect::<Vec<_>>().join("\n"))
    }

    /// The tokens that end the model's turn, in rising order.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    /// Gives the chat template a variable, such as `enable_thinking`.
    pub(crate) fn set_variable(&mut self, name: &str, value: &Value) {
        self.templates.set(name, value.clone());
    }

    /// The text of `tokens`, special ones included.
    pub(crate) fn spell(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, false).map_err(from_tokenizers)
    }

    /// The spelling of `token`, if it is a special one.
    pub(crate) fn special(&self, token: u32) -> Option<&str> {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder().get(&token)?;
        added.special.then_some(&added.content)
    }

    /// The tokens of `text`, in which the spelling of a special token is only text.
    pub(crate) fn encode_literally(&self, text: &str) -> Result<Vec<u32>> {
        if !self.spells_special(text) {
            return self.encode(text);
        }
        let literal = self.literal.get_or_init(|| {
            let mut twin = self.inner.clone();
            twin.set_encode_special_tokens(true);
            twin
        });
        Ok(literal.encode_fast(text, false).map_err(from_tokenizers)?.get_ids().to_vec())
    }

    /// The tokens from the end of the assistant's text, through `messages`, to where it speaks
    /// again. The history plays no part, so it is never tokenised a second time.
    pub(crate) fn between_turns(
        &self,
        messages: &[Message],
        variables: &Variables,
    ) -> Result<Vec<u32>> {
        if !self.templates.applies(variables) {
            let lines = messages.iter().map(|message| format!("{}\n", message.content));
            return self.encode_literally(&format!("\n{}", lines.collect::<String>()));
        }
        let render = |messages: &[Message]| {
            let before = [Message::new("user", "?"), Message::new("assistant", MARK)];
            let text = self.templates.render(&[&before, messages].concat(), variables, true)?;
            Result::<_>::Ok(text.split_once(MARK).map_or("", |(_, after)| after).to_owned())
        };
        let mut marked = messages.to_vec();
        marked.iter_mut().for_each(|message| message.content = MARK.into());
        ensure!(
            render(&marked)?.matches(MARK).count() >= messages.len(),
            "the model's chat template leaves out a message from {}",
            messages.iter().map(|it| &*it.role).collect::<Vec<_>>().join(" or ")
        );

        self.encode_disguised(&render(&self.disguised(messages)?)?)
    }

    /// The tokens of [`Tokenizer::render`], where a special token's spelling in a message is only text.
    #[cfg(feature = "serve")]
    pub(crate) fn render_literally(
        &self,
        messages: &[Message],
        variables: &Variables,
    ) -> Result<Vec<u32>> {
        if !self.templates.applies(variables) {
            return Ok(self.render(messages, variables)?.tokens);
        }
        self.encode_disguised(&self.templates.render(
            &self.disguised(messages)?,
            variables,
            true,
        )?)
    }

    /// A special token's spelling, under any key, goes through the template as a numbered mark.
    fn disguised(&self, messages: &[Message]) -> Result<Vec<Message>> {
        let disguise = |message: &Message| {
            let mut written = message.to_json();
            // Parts could each hold half of a spelling.
            if self.spells_special(&message.content) {
                written["content"] = message.content.as_str().into();
            }
            self.disguise_special(&mut written);
            Message::try_from(written)
        };
        messages.iter().map(disguise).collect()
    }

    fn encode_disguised(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for (at, piece) in text.split(MARK).enumerate() {
            let number = piece.parse().ok().filter(|_| at % 2 == 1);
            tokens.extend(match number.and_then(|number: usize| self.special.get(number)) {
                Some(spelling) => self.encode_literally(spelling)?,
                None => self.encode(piece)?,
            });
        }
        Ok(tokens)
    }

    /// The text that the model would write for `turn`, with whatever the template puts after it.
    pub(crate) fn turn_text(&self, turn: &Message, variables: &Variables) -> Result<String> {
        if !self.templates.applies(variables) {
            return Ok(turn.content.clone());
        }
        let chat = [Message::new("user", "?"), turn.clone()];
        let prompt = self.templates.render(&chat[..1], variables, true)?;
        let whole = self.templates.render(&chat, variables, false)?;
        whole.strip_prefix(&prompt).map(str::to_owned).ok_or_else(|| {
            Error::invalid(
                "the model's chat template does not write this turn as the rest of its prompt; \
                 put the whole turn into `content`, as the model would write it",
            )
        })
    }

    fn disguise_special(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                // A mark of the text's own would vanish, and could join two halves of a spelling.
                *text = text.replace(MARK, &MARK.to_uppercase());
                for (number, spelling) in self.special.iter().enumerate() {
                    if text.contains(spelling) {
                        *text = text.replace(spelling, &format!("{MARK}{number}{MARK}"));
                    }
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|it| self.disguise_special(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.disguise_special(it)),
            _ => {}
        }
    }

    fn spells_special(&self, text: &str) -> bool {
        self.special.iter().any(|spelling| text.contains(spelling))
    }
}

fn end_token_ids(folder: &Path, file: &str) -> Result<Vec<u32>> {
    let ids = match optional_fields(folder, file)?.remove("eos_token_id") {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(ids)) => ids,
        Some(id) => vec![id],
    };
    let id = |value: &Value| {
        let id = value.as_u64().and_then(|id| u32::try_from(id).ok());
        id.ok_or_else(|| Error::invalid(format!("`eos_token_id` holds {value}, not a token id")))
    };
    ids.iter().map(id).collect::<Result<_>>().at(folder.join(file).display())
}

fn from_tokenizers(error: tokenizers::Error) -> Error {
    Error::invalid(format!("tokenizer: {error}"))
}
