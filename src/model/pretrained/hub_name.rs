//! A model's name on the hub, and the folders that it stands for.

use std::path::PathBuf;
use std::{env, fs};

use crate::Result;
use crate::error::ensure;
use crate::files::{cache_dir, expand_home, path_variable, user_cache};

/// `owner/model@revision`, checked so that it is safe in a path.
pub(super) struct HubName<'a> {
    /// The owner and the model, or only the model.
    pub(super) repository: Vec<&'a str>,
    pub(super) revision: &'a str,
}

impl<'a> HubName<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let (repository, revision) = text.split_once('@').unwrap_or((text, "main"));
        let repository: Vec<_> = repository.split('/').collect();
        let valid = |part: &str| {
            (1..=96).contains(&part.len())
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
                && !part.starts_with(['.', '-'])
                && !part.contains("--")
        };
        ensure!(
            repository.len() <= 2
                && repository.iter().copied().chain(revision.split('/')).all(valid),
            "`{text}` is neither a folder nor a model's name, such as \
             HuggingFaceTB/SmolLM2-135M-Instruct"
        );
        Ok(Self { repository, revision })
    }

    /// The model's place in keepfed's cache.
    pub(super) fn cache(&self) -> Result<PathBuf> {
        Ok(cache_dir()?.join("models").join(self.repository.join("--")))
    }

    /// The revision as one folder's name. It may be `refs/pr/1`, and no part of it has `--`.
    pub(super) fn revision_folder(&self) -> String {
        self.revision.replace('/', "--")
    }

    /// The model's place in the cache of `huggingface_hub`, which is only ever read.
    pub(super) fn python_cache(&self) -> Option<PathBuf> {
        let cache = path_variable("HF_HUB_CACHE")
            .or_else(|| path_variable("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(python_home()?.join("hub")))?;
        Some(expand_home(cache).join(format!("models--{}", self.repository.join("--"))))
    }

    /// The folder in which `huggingface_hub` keeps whatever files it has of this revision.
    pub(super) fn python_snapshot(&self) -> Option<PathBuf> {
        let cache = self.python_cache()?;
        let commit = fs::read_to_string(cache.join("refs").join(self.revision));
        Some(cache.join("snapshots").join(commit.as_deref().unwrap_or(self.revision).trim()))
    }
}

/// The user's token for the hub, from where `huggingface_hub` would take it.
pub(super) fn token() -> Option<String> {
    let saved = || {
        let path = path_variable("HF_TOKEN_PATH").map(expand_home);
        fs::read_to_string(path.or_else(|| Some(python_home()?.join("token")))?).ok()
    };
    let places = [env::var("HF_TOKEN").ok(), env::var("HUGGING_FACE_HUB_TOKEN").ok(), saved()];
    places.into_iter().flatten().map(|token| token.trim().to_owned()).find(|it| !it.is_empty())
}

/// The folder of `huggingface_hub`.
fn python_home() -> Option<PathBuf> {
    path_variable("HF_HOME").map(expand_home).or_else(|| Some(user_cache()?.join("huggingface")))
}
