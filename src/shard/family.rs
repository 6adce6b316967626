//! The families of transformers. To add one, describe it here and list it in [`ModelFamily::ALL`].
//!
//! Its parameters, their names in files, its forward pass and the planner's counts all follow.
#![cfg_attr(not(feature = "pjrt"), allow(dead_code))]

use super::Module::{self, *};
use super::Role::{self, Bias, Scale, Weight};

/// What sets one kind of transformer apart, whatever its sizes.
#[derive(Debug, PartialEq, Eq)]
pub struct ModelFamily {
    /// Its `model_type` in a `config.json`, and its class in transformers.
    pub(crate) model_type: &'static str,
    pub(crate) class: &'static str,
    /// The parameters of each layer, in their order. The forward pass applies those that are there.
    block: &'static [&'static [Declaration]],
    /// As JSON, what transformers assumes of the keys that its config leaves out.
    pub(crate) defaults: &'static str,
}

/// A parameter without its sizes. In files it is `NAME.weight` or `NAME.bias`.
pub(super) type Declaration = (Module, Role, &'static str);

const ATTENTION: &[Declaration] = &[
    (AttentionNorm, Scale, "input_layernorm"),
    (Query, Weight, "self_attn.q_proj"),
    (Key, Weight, "self_attn.k_proj"),
    (Value, Weight, "self_attn.v_proj"),
    (Output, Weight, "self_attn.o_proj"),
];
const MIDDLE_NORM: &[Declaration] = &[(FeedForwardNorm, Scale, "post_attention_layernorm")];
const FEED_FORWARD: &[Declaration] = &[
    (Gate, Weight, "mlp.gate_proj"),
    (Up, Weight, "mlp.up_proj"),
    (Down, Weight, "mlp.down_proj"),
];
const HEAD_BIASES: &[Declaration] = &[
    (Query, Bias, "self_attn.q_proj"),
    (Key, Bias, "self_attn.k_proj"),
    (Value, Bias, "self_attn.v_proj"),
];
const HEAD_NORMS: &[Declaration] =
    &[(QueryNorm, Scale, "self_attn.q_norm"), (KeyNorm, Scale, "self_attn.k_norm")];

impl ModelFamily {
    /// Llama 2 and 3, and the models that keep their layout, such as SmolLM2.
    pub const LLAMA: &Self = &Self {
        model_type: "llama",
        class: "LlamaForCausalLM",
        block: &[ATTENTION, MIDDLE_NORM, FEED_FORWARD],
        defaults: "{}",
    };
    /// Qwen 2 and 2.5, whose queries, keys and values have biases.
    pub const QWEN2: &Self = &Self {
        model_type: "qwen2",
        class: "Qwen2ForCausalLM",
        block: &[ATTENTION, MIDDLE_NORM, FEED_FORWARD, HEAD_BIASES],
        ..*Self::LLAMA
    };
    /// Qwen 3, which normalises each head of the queries and keys.
    pub const QWEN3: &Self = &Self {
        model_type: "qwen3",
        class: "Qwen3ForCausalLM",
        block: &[ATTENTION, MIDDLE_NORM, FEED_FORWARD, HEAD_NORMS],
        defaults: r#"{"head_dim": 128}"#,
    };
    /// All that keepfed runs.
    pub const ALL: &[&Self] = &[Self::LLAMA, Self::QWEN2, Self::QWEN3];

    /// The parameters of each layer.
    pub(super) fn block(&self) -> impl Iterator<Item = Declaration> {
        self.block.iter().copied().flatten().copied()
    }

    /// The matrices of each layer, with the names that an adapter knows them by, such as `q_proj`.
    pub(crate) fn matrices(&self) -> impl Iterator<Item = (Module, &'static str)> {
        let matrices = self.block().filter(|&(_, role, _)| role == Weight);
        matrices.filter_map(|(module, _, name)| Some((module, name.rsplit('.').next()?)))
    }
}
