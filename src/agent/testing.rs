//! What the recipe's unit tests share.

use std::path::PathBuf;

use super::trajectory::Trajectory;
use crate::model::pretrained::Source;
use crate::model::{Architecture, Weights};
use crate::spmd::{DeviceSettings, Devices};

/// A tiny model that `scripts/reference_training.py` made, on the CPU plugin.
pub(super) struct Tiny {
    pub(super) devices: Devices,
    pub(super) architecture: Architecture,
    pub(super) weights: Weights,
    pub(super) folder: PathBuf,
}

impl Tiny {
    pub(super) fn open(name: &str, mesh: &str) -> Self {
        Self::from_folder(PathBuf::from("tests/data/reference").join(name), mesh)
    }

    pub(super) fn from_folder(folder: PathBuf, mesh: &str) -> Self {
        let devices = DeviceSettings { mesh: mesh.into(), ..Default::default() }.open().unwrap();
        let source = Source::open(folder.to_str().unwrap(), |_| Ok(()), |_| {}).unwrap();
        let mut architecture = source.architecture().clone();
        architecture.has_value_head = folder.join("value_head.safetensors").exists();
        let base = Weights::load(&devices, &architecture, &source.base).unwrap();
        let weights = base.extended(&devices, &architecture, Some(&folder), 0).unwrap();
        Self { devices, architecture, weights, folder }
    }
}

/// An episode in which `version` sampled the tokens that `mask` marks with 1.
pub(super) fn episode(tokens: &[u32], mask: &[u8], reward: f32, version: u64) -> Trajectory {
    let mut episode = Trajectory { reward: Some(reward), ..Trajectory::default() };
    for (&token, &sampled) in tokens.iter().zip(mask) {
        match sampled {
            1 => episode.push(token, -3.0, version),
            _ => episode.observe(&[token]),
        }
    }
    episode
}

/// No element is further from its twin than `tolerance` times the largest expected one.
#[track_caller]
pub(super) fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    let allowed = tolerance * expected.iter().fold(0f32, |most, it| most.max(it.abs()));
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= allowed, "{what}[{at}] is {found}, not {expected}");
    }
}

/// A tokenizer with a token for each byte, the `special` ones after those, and this chat `template`.
#[cfg(feature = "serve")]
pub(super) fn byte_tokenizer(
    template: &str,
    special: &[&str],
) -> crate::model::pretrained::Tokenizer {
    use tokenizers::pre_tokenizers::byte_level::ByteLevel;

    let mut letters = Vec::from_iter(ByteLevel::alphabet());
    letters.sort_unstable();
    let ids = serde_json::Map::from_iter((0..).zip(letters).map(|(id, it)| (it.into(), id.into())));
    let bytes =
        serde_json::json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let added = (256..).zip(special).map(|(id, content)| {
        serde_json::json!({"id": id, "content": content, "special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false})
    });
    let model = serde_json::json!({"type": "BPE", "vocab": ids, "merges": []});
    let whole = serde_json::json!({"model": model, "pre_tokenizer": bytes, "decoder": bytes, "added_tokens": Vec::from_iter(added)});
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), whole.to_string()).unwrap();
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    crate::model::pretrained::Tokenizer::open(folder.path()).unwrap()
}
