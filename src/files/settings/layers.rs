//! Settings from several places, each laid over the one before.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::node::Node;
use crate::Result;
use crate::files::read_text;

#[derive(Clone)]
pub(crate) struct Layers {
    base: Node,
    file: Node,
    overrides: Node,
}

impl Layers {
    /// The TOML file at `path`, if any, under `overrides` of the form `a.b=VALUE`.
    pub(crate) fn read(path: Option<&Path>, overrides: &[String]) -> Result<Self> {
        let empty = Node::from_file("", Path::new("the settings"))?;
        let mut layers = Self { base: empty.clone(), file: empty.clone(), overrides: empty };
        if let Some(path) = path {
            layers.file = Node::from_file(&read_text(path)?, path)?;
        }
        for text in overrides {
            layers.overrides.merge(Node::from_override(text)?);
        }
        Ok(layers)
    }

    /// What the file says.
    pub(crate) fn file(&self) -> Value {
        self.file.to_value()
    }

    /// What the overrides say.
    pub(crate) fn overrides(&self) -> Value {
        self.overrides.to_value()
    }

    /// Leaves only those of the file's settings whose full name `keep` accepts.
    pub(crate) fn retain_in_file(&mut self, keep: impl Fn(&str) -> bool) {
        self.file.retain(&keep);
    }

    /// Puts those of `settings` whose full name `keep` accepts below all others. An error in one
    /// of them names `place`.
    pub(crate) fn underlay(&mut self, settings: &Value, place: &str, keep: impl Fn(&str) -> bool) {
        let mut lowest = Node::from_value(String::new(), settings, place);
        lowest.retain(&keep);
        let above = std::mem::replace(&mut self.base, lowest);
        self.base.merge(above);
    }

    pub(crate) fn settings<T: DeserializeOwned + Serialize + Default>(self) -> Result<T> {
        let mut root = self.base;
        root.merge(self.file);
        root.merge(self.overrides);
        T::deserialize(&root)
            .map_err(|fault| fault.explain(&serde_json::to_value(T::default()).unwrap_or_default()))
    }
}
