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
    pub(crate) activation: Activation,
    /// Whether a normalisation multiplies by one more than its weight.
    pub(crate) norms_add_one: bool,
    /// Whether embeddings are multiplied by the root of their width.
    pub(crate) scales_embeddings: bool,
    pub(crate) sliding_layers: SlidingLayers,
    /// The `model_type` of a model that also sees images, and has this one as its `text_config`.
    pub(crate) multimodal_type: Option<&'static str>,
    /// As JSON, what transformers assumes of the keys that its config leaves out. Only a family
    /// with a default for `query_pre_attn_scalar` or `rope_local_base_freq` has that key.
    pub(crate) defaults: &'static str,
}

/// What the feed-forward layer's gate goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Silu,
    /// GELU in its approximation by `tanh`.
    GeluTanh,
}

/// Which layers have the sliding window, where the config has no `layer_types`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlidingLayers {
    /// None, and a config that asks for any is refused.
    Never,
    /// All, unless `sliding_window` is null.
    All,
    /// With `use_sliding_window`, those after the first `max_window_layers`.
    Upper,
    /// All but the last of every `sliding_window_pattern`.
    Interleaved,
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
/// Gemma normalises before and after each half of a layer, so one of Llama's names means another.
const SANDWICH_NORMS: &[Declaration] = &[
    (AfterAttentionNorm, Scale, "post_attention_layernorm"),
    (FeedForwardNorm, Scale, "pre_feedforward_layernorm"),
    (AfterFeedForwardNorm, Scale, "post_feedforward_layernorm"),
];

impl ModelFamily {
    /// Llama 2 and 3, and the models that keep their layout, such as SmolLM2.
    pub const LLAMA: &Self = &Self {
        model_type: "llama",
        class: "LlamaForCausalLM",
        block: &[ATTENTION, MIDDLE_NORM, FEED_FORWARD],
        activation: Activation::Silu,
        norms_add_one: false,
        scales_embeddings: false,
        sliding_layers: SlidingLayers::Never,
        multimodal_type: None,
        defaults: "{}",
    };
    /// Qwen 2 and 2.5, whose queries, keys and values have biases.
    pub const QWEN2: &Self = &Self {
        model_type: "qwen2",
        class: "Qwen2ForCausalLM",
        block: &[ATTENTION, MIDDLE_NORM, FEED_FORWARD, HEAD_BIASES],
        sliding_layers: SlidingLayers::Upper,
        defaults: r#"{"sliding_window": 4096, "max_window_layers": 28}"#,
        ..*Self::LLAMA
    };
    /// Qwen 3, which normalises each head of the queries and keys.
    pub const QWEN3: &Self = &Self {
        model_type: "qwen3",
        class: "Qwen3ForCausalLM",
        block: &[ATTENTION, MIDDLE_NORM, FEED_FORWARD, HEAD_NORMS],
        defaults: r#"{"head_dim": 128, "sliding_window": 4096, "max_window_layers": 28}"#,
        ..*Self::QWEN2
    };
    /// Mistral: Llama with a sliding window.
    pub const MISTRAL: &Self = &Self {
        model_type: "mistral",
        class: "MistralForCausalLM",
        sliding_layers: SlidingLayers::All,
        defaults: r#"{"num_key_value_heads": 8, "sliding_window": 4096}"#,
        ..*Self::LLAMA
    };
    /// Gemma 3, for text.
    pub const GEMMA3: &Self = &Self {
        model_type: "gemma3_text",
        class: "Gemma3ForCausalLM",
        block: &[ATTENTION, HEAD_NORMS, FEED_FORWARD, SANDWICH_NORMS],
        activation: Activation::GeluTanh,
        norms_add_one: true,
        scales_embeddings: true,
        sliding_layers: SlidingLayers::Interleaved,
        multimodal_type: Some("gemma3"),
        defaults: r#"{
            "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
            "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
            "head_dim": 256, "query_pre_attn_scalar": 256, "tie_word_embeddings": true,
            "sliding_window": 4096, "sliding_window_pattern": 6, "max_position_embeddings": 131072,
            "rope_theta": 1000000, "rope_local_base_freq": 10000
        }"#,
    };
    /// All that keepfed runs.
    pub const ALL: &[&Self] = &[Self::LLAMA, Self::QWEN2, Self::QWEN3, Self::MISTRAL, Self::GEMMA3];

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
