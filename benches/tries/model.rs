//! A model with arbitrary weights, small enough for many rounds: SmolLM2-135M's layers, with 4 of its
//! 30 and as large a share of its vocabulary.

use std::fs;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::Result;

const LAYERS: usize = 4;
const VOCABULARY: usize = 6528;
const HIDDEN: usize = 576;
const INNER: usize = 1536;
const HEADS: usize = 9;
const KV_HEADS: usize = 3;
const KEYS: usize = HIDDEN / HEADS * KV_HEADS;

pub fn write(folder: &Path) -> Result<()> {
    let config = serde_json::json!({
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "hidden_act": "silu",
        "num_hidden_layers": LAYERS, "vocab_size": VOCABULARY, "hidden_size": HIDDEN,
        "intermediate_size": INNER, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS,
        "tie_word_embeddings": true, "rms_norm_eps": 1e-5, "max_position_embeddings": 8192,
    });
    fs::write(folder.join("config.json"), config.to_string())?;

    let mut shapes = vec![
        ("model.embed_tokens.weight".to_owned(), vec![VOCABULARY, HIDDEN]),
        ("model.norm.weight".to_owned(), vec![HIDDEN]),
    ];
    for layer in 0..LAYERS {
        let named = |(name, dims)| (format!("model.layers.{layer}.{name}.weight"), dims);
        let parts = [
            ("input_layernorm", vec![HIDDEN]),
            ("self_attn.q_proj", vec![HIDDEN, HIDDEN]),
            ("self_attn.k_proj", vec![KEYS, HIDDEN]),
            ("self_attn.v_proj", vec![KEYS, HIDDEN]),
            ("self_attn.o_proj", vec![HIDDEN, HIDDEN]),
            ("post_attention_layernorm", vec![HIDDEN]),
            ("mlp.gate_proj", vec![INNER, HIDDEN]),
            ("mlp.up_proj", vec![INNER, HIDDEN]),
            ("mlp.down_proj", vec![HIDDEN, INNER]),
        ];
        shapes.extend(parts.map(named));
    }
    // Every tensor is a start of the largest.
    let value = |at: usize| ((at * at % 1009) as f32 / 1009.0 - 0.5) * 0.1;
    let bytes = Vec::from_iter((0..VOCABULARY * HIDDEN).flat_map(|at| value(at).to_le_bytes()));
    let mut tensors = Vec::new();
    for (name, dims) in shapes {
        let size = dims.iter().product::<usize>() * size_of::<f32>();
        tensors.push((name, TensorView::new(Dtype::F32, dims, &bytes[..size])?));
    }
    Ok(safetensors::serialize_to_file(tensors, None, &folder.join("model.safetensors"))?)
}
