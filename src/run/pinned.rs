//! Settings that a run keeps for life, since what it has saved depends on them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Result, ensure};
use crate::host_kernels::crc32c;
use crate::model::pretrained::Source;

/// Values by the name of their setting.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Pinned {
    values: BTreeMap<String, Value>,
}

impl Pinned {
    /// A value that is a table pins each of its entries.
    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        // A path that is not UTF-8 is refused where the workers' job is written.
        match serde_json::to_value(value).unwrap_or_default() {
            Value::Object(entries) => (entries.into_iter())
                .fold(self, |all, (entry, value)| all.with(&format!("{name}.{entry}"), value)),
            value => {
                self.values.insert(name.to_owned(), value);
                self
            }
        }
    }

    /// Pins what a setting names, and not the name: a file may move.
    pub(crate) fn with_content(self, name: &str, crc32c: Option<u32>) -> Self {
        self.with(name, crc32c.map(|crc| format!("content with checksum {crc:08x}")))
    }

    pub(crate) fn with_model(self, model: Option<&Source>) -> Result<Self> {
        Ok(self.with_content("model", model.map(Source::fingerprint).transpose()?))
    }

    /// With the settings of `saved` that could not be checked this time.
    pub(crate) fn over(self, mut saved: Self) -> Self {
        saved.values.extend(self.values);
        saved
    }

    /// The checksum of the settings that differ from `defaults`, so that a release with more of them gives the same.
    pub(crate) fn crc32c(&self, defaults: &Self) -> u32 {
        let own =
            self.values.iter().filter(|&(name, value)| defaults.values.get(name) != Some(value));
        crc32c(serde_json::json!(Vec::from_iter(own)).to_string().as_bytes())
    }

    /// Refuses the first setting that has another value than it had in `saved`.
    pub(crate) fn check(&self, saved: &Self) -> Result<()> {
        let shown = |value: &Value| match value {
            Value::Null => "not set".to_owned(),
            Value::String(text) if text.starts_with("content with") => text.clone(),
            other => other.to_string(),
        };
        for (name, now) in &self.values {
            let was = saved.values.get(name).unwrap_or(now);
            ensure!(
                now == was,
                "{name} is {}, and was {} in the run to resume: restore it, or start a new run",
                shown(now),
                shown(was)
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_new_setting_changes_the_checksum_only_once_it_is_used() {
        let crc = |own, defaults| {
            Pinned::default().with("a", own).crc32c(&Pinned::default().with("a", defaults))
        };
        let saved = crc(json!({"old": 2}), json!({"old": 1}));
        let with = |own| crc(own, json!({"old": 1, "new": 0}));
        assert_eq!(with(json!({"old": 2, "new": 0})), saved);
        assert_ne!(with(json!({"old": 2, "new": 1})), saved);
        assert_ne!(with(json!({"old": 1, "new": 0})), saved);
    }
}
