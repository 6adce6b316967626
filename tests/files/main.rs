//! Users' files, downloads, tokenizers and settings.

#[cfg(feature = "cli")]
mod chats;
#[cfg(feature = "pjrt")]
mod configs;
#[cfg(feature = "cli")]
mod data_sets;
#[cfg(feature = "download")]
mod hub;
#[cfg(feature = "cli")]
mod plugins;
#[cfg(feature = "pjrt")]
mod prompts;
#[cfg(feature = "download")]
mod server;
#[cfg(feature = "toml")]
mod settings;
mod setup;
#[path = "../support/mod.rs"]
mod support;
mod text;
#[cfg(feature = "text")]
mod tokenizer;

use std::fs;
use std::path::{Path, PathBuf};

use support::assert_fails;

/// A folder that goes away with the test.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }
}
