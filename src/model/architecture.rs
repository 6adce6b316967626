//! A model's `config.json`.

use std::f64::consts::TAU;
use std::path::Path;

use serde_json::{Value, json};

use super::Lora;
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;
use crate::shard::{Mesh, ModelFamily, Parameters, TransformerShape};

/// Keys of a config that change the computation when they are true.
const SWITCHES: &str = "use_sliding_window attention_bias mlp_bias use_bidirectional_attention \
    alibi rope_interleaved rope_traditional qk_layernorm use_qk_norm parallel_attn \
    use_parallel_residual";
/// Those that count experts.
const EXPERTS: &str = "num_experts num_local_experts n_routed_experts moe_num_experts";
/// Those that scale activations.
const FACTORS: &str =
    "embedding_multiplier residual_multiplier logits_scaling logit_scale scale_emb";
/// Those that change it with any value.
const EXTRAS: &str = "attn_logit_softcapping final_logit_softcapping clip_qkv attention_multiplier \
    query_pre_attn_scalar scale_depth no_rope_layers kv_lora_rank";

/// What a transformer computes, apart from its weights.
///
/// ```no_run
/// let architecture = keepfed::model::Architecture::read("model/config.json".as_ref())?;
/// println!("{} parameters", architecture.shape().parameter_count());
/// # Ok::<(), keepfed::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Architecture {
    shape: TransformerShape,
    pub(super) norm_epsilon: f64,
    /// Radians per position, for each pair of a head's elements.
    pub(super) frequencies: Vec<f64>,
    max_positions: Option<usize>,
    config: Value,
    pub(crate) lora: Option<Lora>,
    /// Whether it also estimates the reward that is to come.
    pub(crate) has_value_head: bool,
}

impl Architecture {
    /// A model of `shape`, with rotary base 10,000.
    pub fn new(shape: &TransformerShape) -> Result<Self> {
        Self::from_config(json!({
            "architectures": [shape.family.class],
            "model_type": shape.family.model_type,
            "vocab_size": shape.vocabulary,
            "hidden_size": shape.hidden,
            "intermediate_size": shape.intermediate,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.kv_heads,
            "head_dim": shape.head_size,
            "tie_word_embeddings": shape.tied,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10_000.0,
        }))
    }

    /// Reads a Hugging Face `config.json`, or the one in a folder. It refuses, by name, whatever
    /// would make the model compute something that keepfed does not.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join("config.json") } else { path.to_owned() };
        Self::from_config(files::read_json(&path)?).at(path.display())
    }

    /// The sizes.
    pub fn shape(&self) -> &TransformerShape {
        &self.shape
    }

    /// The longest sequence that the model was made for, if its config says.
    pub fn max_positions(&self) -> Option<usize> {
        self.max_positions
    }

    /// Refuses a sequence of more tokens than that. The model would go on, and give nonsense.
    pub fn check_length(&self, tokens: usize) -> Result<()> {
        let limit = self.max_positions.unwrap_or(usize::MAX);
        ensure!(
            tokens <= limit,
            "{tokens} tokens are more than the model's {limit} positions \
             (max_position_embeddings in its config.json)"
        );
        Ok(())
    }

    /// Refuses a token that the model has no embedding for; a device would read another's.
    pub fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.shape.vocabulary;
        let outside = tokens.iter().find(|&&token| token as usize >= vocabulary);
        outside.map_or(Ok(()), |token| {
            Err(Error::invalid(format!("token {token} is outside the vocabulary of {vocabulary}")))
        })
    }

    pub(crate) fn parameters(&self, mesh: &Mesh) -> Result<Parameters> {
        let plain = self.shape.parameters(mesh)?;
        let adapter = self.lora.as_ref().map(Lora::sizes);
        Ok(Parameters::new(&self.shape, plain, adapter.as_ref(), self.has_value_head))
    }

    pub(crate) fn config(&self) -> &Value {
        &self.config
    }

    pub(crate) fn from_config(given: Value) -> Result<Self> {
        let family = family(&given["model_type"])?;
        let mut config: Value = serde_json::from_str(family.defaults).expect("a family's JSON");
        for (key, value) in given.as_object().into_iter().flatten() {
            config[key] = value.clone();
        }
        let max_positions = match config["max_position_embeddings"] {
            Value::Null => None,
            _ => Some(positive(&config, "max_position_embeddings", None)? as usize),
        };
        refuse_other_mathematics(&config, max_positions)?;
        let size = |key: &str, default: Option<usize>| {
            field(&config, key, default, |value| usize::try_from(value.as_u64()?).ok())
        };
        let hidden = size("hidden_size", None)?;
        let heads = size("num_attention_heads", None)?;
        let shape = TransformerShape {
            family,
            vocabulary: size("vocab_size", None)?,
            hidden,
            intermediate: size("intermediate_size", None)?,
            layers: size("num_hidden_layers", None)?,
            heads,
            kv_heads: size("num_key_value_heads", Some(heads))?,
            head_size: size("head_dim", Some(hidden / heads.max(1)))?,
            tied: field(&config, "tie_word_embeddings", Some(false), Value::as_bool)?,
        };
        shape.parameters(&Mesh::default())?;
        // Padding is zero, and its gradient goes through this to the power -1.5, in float32.
        let norm_epsilon = positive(&config, "rms_norm_eps", Some(1e-6))?;
        ensure!(norm_epsilon >= 1e-20, "rms_norm_eps is {norm_epsilon:e}; give at least 1e-20");
        Ok(Self {
            norm_epsilon,
            frequencies: frequencies(&config, shape.head_size)?,
            shape,
            max_positions,
            config: given,
            lora: None,
            has_value_head: false,
        })
    }
}

fn family(model_type: &Value) -> Result<&'static ModelFamily> {
    ensure!(model_type.is_string(), "there is no model_type");
    let known = Vec::from_iter(ModelFamily::ALL.iter().map(|family| family.model_type));
    let found = ModelFamily::ALL.iter().find(|family| model_type == family.model_type);
    found.copied().ok_or_else(|| unsupported("model_type", model_type, &known.join(", ")))
}

/// Models that derive from Llama often keep its `model_type`, and say by one more key how they differ.
fn refuse_other_mathematics(config: &Value, max_positions: Option<usize>) -> Result<()> {
    let is_number = |value: &Value, number: f64| value.as_f64() == Some(number);
    let check = |keys: &str, supported: &str, is_plain: &dyn Fn(&Value) -> bool| {
        let other = keys.split(' ').find(|&key| !config[key].is_null() && !is_plain(&config[key]));
        other.map_or(Ok(()), |key| Err(unsupported(key, &config[key], supported)))
    };
    let mut layer_types = config["layer_types"].as_array().into_iter().flatten();
    if let Some(kind) = layer_types.find(|&kind| kind != "full_attention") {
        return Err(unsupported("layer type", kind, "full attention"));
    }
    if !config["quantization_config"].is_null() {
        let method = &config["quantization_config"]["quant_method"];
        return Err(unsupported("quantization", method, "weights that are not quantised"));
    }
    check("hidden_act hidden_activation", "\"silu\"", &|it| it == "silu" || it == "swish")?;
    check("is_causal", "causal attention", &|it| it == true)?;
    check(SWITCHES, "false", &|it| it == false)?;
    check(EXPERTS, "models without experts", &|it| is_number(it, 0.0) || is_number(it, 1.0))?;
    check(FACTORS, "1", &|it| is_number(it, 1.0))?;
    check(EXTRAS, "models without it", &|_| false)?;
    // A window that holds every position changes nothing.
    let is_wide = |window: &Value| {
        max_positions.is_some_and(|all| window.as_u64().is_some_and(|it| it >= all as u64))
    };
    check("attention_chunk_size", "full attention", &is_wide)?;
    // Qwen's configs name a window, which only `use_sliding_window` turns on.
    let is_off = config["model_type"] != "llama" || config["use_sliding_window"] == false;
    check("sliding_window", "full attention", &|window| is_off || is_wide(window))
}

/// transformers 5 keeps the rotary settings in `rope_parameters`; 4 has `rope_scaling`.
fn frequencies(config: &Value, head_size: usize) -> Result<Vec<f64>> {
    let is_unset = config["rope_scaling"].is_null() || config["rope_scaling"] == json!({});
    let key = if is_unset { "rope_parameters" } else { "rope_scaling" };
    let rope = &config[key];
    ensure!(rope.is_null() || rope.is_object(), "{key} cannot be {rope}");
    if rope.as_object().is_some_and(|entries| entries.values().any(Value::is_object)) {
        return Err(unsupported(key, rope, "the same rotary positions in every layer"));
    }
    for share in [&config["partial_rotary_factor"], &rope["partial_rotary_factor"]] {
        if !share.is_null() && share.as_f64() != Some(1.0) {
            return Err(unsupported("partial_rotary_factor", share, "1"));
        }
    }
    let base = positive(rope, "rope_theta", Some(positive(config, "rope_theta", Some(10_000.0))?))?;
    let plain = (0..head_size / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_size as f64));
    let kind = if rope["rope_type"].is_null() { &rope["type"] } else { &rope["rope_type"] };
    match kind.as_str() {
        None if !rope["factor"].is_null() => Err(Error::invalid(format!(
            "{key} has a factor, and no rope_type that says how to use it"
        ))),
        None if kind.is_null() => Ok(plain.collect()),
        Some("default") => Ok(plain.collect()),
        Some("llama3") => {
            let get = |key| positive(rope, key, None);
            let (low, high) = (get("low_freq_factor")?, get("high_freq_factor")?);
            let (factor, context) = (get("factor")?, get("original_max_position_embeddings")?);
            ensure!(low < high, "low_freq_factor must be below high_freq_factor");
            // Waves that fit the old context often stay, slow ones are stretched, the rest blend.
            let stretch = |frequency: f64| {
                let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            };
            Ok(plain.map(stretch).collect())
        }
        _ => Err(unsupported("rope_type", kind, "\"default\" and \"llama3\"")),
    }
}

fn positive(config: &Value, key: &str, default: Option<f64>) -> Result<f64> {
    field(config, key, default, |value| value.as_f64().filter(|&number| number > 0.0))
}

fn field<T>(
    config: &Value,
    key: &str,
    default: Option<T>,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<T> {
    match &config[key] {
        Value::Null => default.ok_or_else(|| Error::invalid(format!("there is no {key}"))),
        value => read(value).ok_or_else(|| Error::invalid(format!("{key} cannot be {value}"))),
    }
}

fn unsupported(key: &str, found: &Value, supported: &str) -> Error {
    let message = format!("unsupported model: its {key} is {found}, and keepfed runs {supported}");
    Error::new(ErrorKind::Unsupported, message)
}
