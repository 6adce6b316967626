//! What the files beside `tokenizer.json` say of it, and transformers applies on loading.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

use crate::error::At;
use crate::files::read_json;
use crate::{Error, Result};

pub(super) type Fields = Map<String, Value>;

/// In the order in which they get their ids, if they are new.
const USUAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
/// The names, in transformers 5 and 4, of the special tokens that have no name of their own.
const EXTRA_TOKENS: [&str; 2] = ["extra_special_tokens", "additional_special_tokens"];
const SPACE: &str = "\u{2581}";

pub(super) struct Declared {
    /// `tokenizer_config.json`, with what older files add to it.
    pub(super) settings: Fields,
    /// By the id that the files claim, which decides only their order.
    added: BTreeMap<u64, AddedToken>,
    /// Whether those come from `added_tokens.json`, which `tokenizer.json` overrules.
    is_old_layout: bool,
}

impl Declared {
    pub(super) fn read(folder: &Path, config: &Fields) -> Result<Self> {
        let mut settings = optional_fields(folder, "tokenizer_config.json")?;
        // For this family, transformers takes `tokenizer.json` as it is, whatever class is named.
        if config.get("model_type").is_some_and(|it| it == "mistral") {
            settings.remove("tokenizer_class");
        }
        let mut added = BTreeMap::new();
        let listed = settings.get("added_tokens_decoder").and_then(Value::as_object);
        let is_old_layout = listed.is_none();
        for (id, token) in listed.into_iter().flatten() {
            let entry = id.parse().ok().zip(added_token(token, false));
            let fault = || format!("`added_tokens_decoder` cannot hold {id}: {token}");
            let entry = entry.ok_or_else(|| Error::invalid(fault()));
            added.extend([entry.at(folder.join("tokenizer_config.json").display())?]);
        }
        if is_old_layout {
            for (name, value) in optional_fields(folder, "special_tokens_map.json")? {
                match (settings.get_mut(&name), value) {
                    (Some(Value::Array(tokens)), Value::Array(more)) => tokens.extend(more),
                    (_, value) => drop(settings.insert(name, value)),
                }
            }
            for (text, id) in optional_fields(folder, "added_tokens.json")? {
                let fault =
                    || Error::invalid(format!("{text:?} has {id}, which is not a token id"));
                let id =
                    id.as_u64().ok_or_else(fault).at(folder.join("added_tokens.json").display())?;
                added.insert(id, AddedToken::from(text, false));
            }
        }
        Ok(Self { settings, added, is_old_layout })
    }

    /// Makes `tokenizer` what transformers would make of it.
    pub(super) fn apply(&mut self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        self.apply_class(tokenizer)?;
        let special: Vec<_> = self.named_tokens().into_iter().map(|(_, token)| token).collect();
        let extra = EXTRA_TOKENS.iter().filter_map(|name| self.settings.get(*name)?.as_array());
        let extra = extra.flatten().filter_map(|token| added_token(token, true));
        let special: Vec<_> = special.into_iter().chain(extra).collect();

        let own = tokenizer.get_added_tokens_decoder();
        let is_own = |token: &AddedToken| own.values().any(|it| it.content == token.content);
        let mut tokens = Vec::new();
        for token in self.added.values().filter(|it| !(self.is_old_layout && is_own(it))) {
            let is_special = special.iter().any(|it| it.content == token.content);
            tokens.push(match is_special && self.is_old_layout {
                true => AddedToken::from(token.content.clone(), true),
                false => token.clone().special(token.special || is_special),
            });
        }
        for token in special {
            if !is_own(&token) && tokens.iter().all(|it| it.content != token.content) {
                tokens.push(token);
            }
        }
        tokenizer.add_tokens(tokens)?;
        tokenizer.set_encode_special_tokens(self.setting("split_special_tokens") == true);
        Ok(())
    }

    /// The special tokens that a template knows by name, such as `eos_token`.
    pub(super) fn named_tokens(&self) -> Vec<(&str, AddedToken)> {
        let is_other = |name: &&str| name.ends_with("_token") && !USUAL_TOKENS.contains(name);
        let names = USUAL_TOKENS
            .into_iter()
            .chain(self.settings.keys().map(String::as_str).filter(is_other));
        let extra = self.setting(EXTRA_TOKENS[0]).as_object().into_iter().flatten();
        let entries = names.map(|name| (name, self.setting(name)));
        let entries = entries.chain(extra.map(|(name, token)| (name.as_str(), token)));
        entries.filter_map(|(name, token)| Some((name, added_token(token, true)?))).collect()
    }

    /// Two classes have special tokens of their own, and Llama's cuts text in its own way whatever
    /// the file says. Some byte-level tokenizers name that class by mistake, and are left alone.
    fn apply_class(&mut self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        let class = self.setting("tokenizer_class").as_str().unwrap_or_default();
        let defaults = match class.trim_end_matches("Fast") {
            "LlamaTokenizer" if tokenizer.token_to_id(SPACE).is_some() => {
                self.mark_spaces(tokenizer)?;
                [("unk_token", "<unk>"), ("bos_token", "<s>"), ("eos_token", "</s>")]
            }
            "Qwen2Tokenizer" => {
                ["unk_token", "eos_token", "pad_token"].map(|it| (it, "<|endoftext|>"))
            }
            _ => return Ok(()),
        };
        for (name, text) in defaults.into_iter().filter(|it| tokenizer.token_to_id(it.1).is_some())
        {
            self.settings.entry(name).or_insert(text.into());
        }
        Ok(())
    }

    /// SentencePiece puts a space before the text. With `legacy`, it also puts one after each
    /// special token, which is what older files do by themselves.
    fn mark_spaces(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        fn part<T: DeserializeOwned>(description: Value) -> serde_json::Result<Option<T>> {
            serde_json::from_value(description).map(Some)
        }
        let has_prefix = self.setting("add_prefix_space") != false;
        let scheme = match (has_prefix, self.setting("legacy") == true) {
            (false, _) => "never",
            (true, true) => "always",
            (true, false) => "first",
        };
        tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
        tokenizer.with_pre_tokenizer(part::<PreTokenizerWrapper>(json!({
            "type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": false,
        }))?);
        tokenizer.with_decoder(part::<DecoderWrapper>(json!({ "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": SPACE }, "content": " " },
            { "type": "ByteFallback" },
            { "type": "Fuse" },
            { "type": "Strip", "content": " ", "start": usize::from(has_prefix), "stop": 0 },
        ]}))?);
        Ok(())
    }

    fn setting(&self, name: &str) -> &Value {
        self.settings.get(name).unwrap_or(&Value::Null)
    }
}

/// A token is written as its text, or as an object that also says how it is matched.
fn added_token(written: &Value, is_special: bool) -> Option<AddedToken> {
    let text = written.as_str().or(written["content"].as_str())?;
    let is_special = is_special || written["special"] == true;
    let token = AddedToken::from(text, is_special)
        .single_word(written["single_word"] == true)
        .lstrip(written["lstrip"] == true)
        .rstrip(written["rstrip"] == true);
    Some(token.normalized(written["normalized"].as_bool().unwrap_or(!is_special)))
}

pub(super) fn optional_fields(folder: &Path, file: &str) -> Result<Fields> {
    let path = folder.join(file);
    if path.exists() { read_json(path) } else { Ok(Fields::new()) }
}
