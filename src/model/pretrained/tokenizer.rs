//! Text to token ids and back.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use serde_json::{Map, Value};

use super::CONFIG;
use super::template::ChatTemplate;
use crate::error::{At, ensure};
use crate::files::{Message, read_json, read_text};
use crate::{Error, ErrorKind, Result};

/// Stands for the text of a message, to find what a template puts around it.
const MARK: &str = "keepfed0text0goes0here";

type Fields = Map<String, Value>;

/// A model's tokenizer, with its chat template and the tokens that end its turn.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<ChatTemplate>,
    stop_tokens: Vec<u32>,
    /// The spellings of the special tokens.
    special: Vec<String>,
    /// A twin that takes those spellings for plain text.
    literal: OnceLock<tokenizers::Tokenizer>,
}

impl Tokenizer {
    /// Reads `tokenizer.json` in `folder`, and the files beside it that transformers would read.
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

        let settings = optional_fields(folder, "tokenizer_config.json")?;
        let older_settings = optional_fields(folder, "special_tokens_map.json")?;
        let special_tokens: BTreeMap<_, _> = (older_settings.iter().chain(&settings))
            .filter(|(name, _)| name.ends_with("_token"))
            .filter_map(|(name, token)| {
                let text = token.as_str().or_else(|| token["content"].as_str())?;
                Some((name.clone(), text.to_owned()))
            })
            .collect();

        let mut stop_tokens = end_token_ids(folder, "generation_config.json")?;
        stop_tokens.extend(end_token_ids(folder, CONFIG)?);
        stop_tokens.extend(special_tokens.get("eos_token").and_then(|end| inner.token_to_id(end)));
        stop_tokens.sort_unstable();
        stop_tokens.dedup();

        let template = template_source(folder, &settings)?
            .map(|source| ChatTemplate::new(&source, &special_tokens).at(folder.display()));
        let added = inner.get_added_tokens_decoder().into_values();
        let special = added.filter(|token| token.special).map(|token| token.content).collect();
        Ok(Self {
            inner,
            template: template.transpose()?,
            stop_tokens,
            special,
            literal: OnceLock::new(),
        })
    }

    /// The tokens of `text`, with no special token added.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.token_ids(text, false)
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
        ensure!(!messages.is_empty(), "a chat needs at least one message");
        match &self.template {
            Some(template) => self.encode(&template.render(messages)?),
            None => {
                let texts: Vec<_> = messages.iter().map(|message| &*message.content).collect();
                self.token_ids(&texts.join("\n"), true)
            }
        }
    }

    /// The tokens that end the model's turn, in rising order.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    /// Gives the chat template a variable, such as `enable_thinking`.
    pub(crate) fn set_variable(&mut self, name: &str, value: &Value) {
        self.template.iter_mut().for_each(|template| template.set(name, value));
    }

    /// The text of `tokens`, special ones included.
    pub(crate) fn spell(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, false).map_err(from_tokenizers)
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
    pub(crate) fn between_turns(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let Some(template) = &self.template else {
            let lines = messages.iter().map(|message| format!("{}\n", message.content));
            return self.encode_literally(&format!("\n{}", lines.collect::<String>()));
        };
        let render = |messages: &[Message]| {
            let before = [Message::new("user", "?"), Message::new("assistant", MARK)];
            let text = template.render(&[&before, messages].concat())?;
            Result::<_>::Ok(text.split_once(MARK).unwrap_or_default().1.to_owned())
        };
        let marked: Vec<_> = messages.iter().map(|it| Message::new(&it.role, MARK)).collect();
        let frame = render(&marked)?;
        ensure!(
            frame.matches(MARK).count() == messages.len(),
            "the model's chat template leaves out a message from {}",
            messages.iter().map(|it| &*it.role).collect::<Vec<_>>().join(" or ")
        );
        if !messages.iter().any(|message| self.spells_special(&message.content)) {
            return self.encode(&render(messages)?);
        }
        let (mut tokens, texts) = (Vec::new(), messages.iter().map(|it| &*it.content).chain([""]));
        for (piece, text) in frame.split(MARK).zip(texts) {
            tokens.extend([self.encode(piece)?, self.encode_literally(text)?].concat());
        }
        Ok(tokens)
    }

    fn spells_special(&self, text: &str) -> bool {
        self.special.iter().any(|spelling| text.contains(spelling))
    }

    fn token_ids(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, add_special_tokens).map_err(from_tokenizers)?;
        Ok(encoding.get_ids().to_vec())
    }
}

fn optional_fields(folder: &Path, file: &str) -> Result<Fields> {
    let path = folder.join(file);
    if path.exists() { read_json(path) } else { Ok(Fields::new()) }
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

fn template_source(folder: &Path, settings: &Fields) -> Result<Option<String>> {
    let path = folder.join("chat_template.jinja");
    if path.exists() {
        return read_text(path).map(Some);
    }
    let source = match settings.get("chat_template") {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Array(named)) => {
            named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"])
        }
        single => single,
    };
    let source = source.and_then(Value::as_str).ok_or_else(|| {
        Error::invalid("`chat_template` is neither text nor a list with one named `default`")
            .at(folder.join("tokenizer_config.json").display())
    })?;
    // Jinja reads every line end in a template as LF.
    Ok(Some(source.replace("\r\n", "\n")))
}

fn from_tokenizers(error: tokenizers::Error) -> Error {
    Error::invalid(format!("tokenizer: {error}"))
}
