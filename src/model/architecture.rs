//! A model's `config.json`.

use std::f64::consts::TAU;
use std::path::Path;

use serde_json::{Value, json};

use super::Lora;
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;
use crate::shard::{Mesh, Parameter, Spec, TransformerShape};

/// What a transformer computes, apart from its weights.
#[derive(Clone, Debug)]
pub struct Architecture {
    shape: TransformerShape,
    pub(super) norm_epsilon: f64,
    /// Radians per position, for each pair of a head's elements.
    pub(super) frequencies: Vec<f64>,
    config: Value,
    pub(crate) lora: Option<Lora>,
    /// Whether it also estimates the reward that is to come.
    pub(crate) has_value_head: bool,
}

/// An architecture's parameters on a mesh. Programs take the frozen ones first.
pub(crate) struct Parameters {
    pub(crate) frozen: Vec<Parameter>,
    pub(crate) trained: Vec<Parameter>,
}

impl Parameters {
    pub(crate) fn all(self) -> Vec<Parameter> {
        [self.frozen, self.trained].concat()
    }
}

impl Architecture {
    /// A model of `shape`, with rotary base 10,000.
    pub fn new(shape: &TransformerShape) -> Result<Self> {
        let family = match (shape.head_biases, shape.head_norms) {
            (false, false) => "Llama",
            (true, false) => "Qwen2",
            (false, true) => "Qwen3",
            (true, true) => return Err(Error::invalid("no family has head biases and head norms")),
        };
        Self::from_config(json!({
            "architectures": [format!("{family}ForCausalLM")],
            "model_type": family.to_lowercase(),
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

    /// Refuses a token that the model has no embedding for; a device would read another's.
    pub fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.shape.vocabulary;
        let outside = tokens.iter().find(|&&token| token as usize >= vocabulary);
        outside.map_or(Ok(()), |token| {
            Err(Error::invalid(format!("token {token} is outside the vocabulary of {vocabulary}")))
        })
    }

    pub(crate) fn parameters(&self, mesh: &Mesh) -> Result<Parameters> {
        let (mut frozen, mut trained) = (Vec::new(), self.shape.parameters(mesh)?);
        if let Some(lora) = &self.lora {
            let pairs = trained.iter().filter_map(|it| lora.pair(it)).flatten().collect();
            frozen = std::mem::replace(&mut trained, pairs);
        }
        if self.has_value_head {
            let head = [("value_head.weight", self.shape.hidden), ("value_head.bias", 1)];
            trained.extend(head.map(|(name, size)| Parameter {
                name: name.into(),
                dims: vec![size],
                spec: Spec::default(),
            }));
        }
        Ok(Parameters { frozen, trained })
    }

    pub(crate) fn config(&self) -> &Value {
        &self.config
    }

    pub(crate) fn from_config(config: Value) -> Result<Self> {
        let family = config["model_type"].as_str();
        let family = family.ok_or_else(|| Error::invalid("there is no model_type"))?;
        if !["llama", "qwen2", "qwen3"].contains(&family) {
            return Err(unsupported("model_type", &config["model_type"], "llama, qwen2 and qwen3"));
        }
        let mut layer_types = config["layer_types"].as_array().into_iter().flatten();
        if let Some(kind) = layer_types.find(|&kind| kind != "full_attention") {
            return Err(unsupported("layer type", kind, "full attention"));
        }
        for (key, supported) in [
            ("use_sliding_window", json!(false)),
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
        ] {
            if !config[key].is_null() && config[key] != supported {
                return Err(unsupported(key, &config[key], &supported.to_string()));
            }
        }
        if !config["quantization_config"].is_null() {
            let method = &config["quantization_config"]["quant_method"];
            return Err(unsupported("quantization", method, "weights that are not quantised"));
        }
        let size = |key: &str, default: Option<usize>| {
            field(&config, key, default, |value| usize::try_from(value.as_u64()?).ok())
        };
        let (hidden, heads) = (size("hidden_size", None)?, size("num_attention_heads", None)?);
        let usual_head_size = if family == "qwen3" { 128 } else { hidden / heads.max(1) };
        let shape = TransformerShape {
            vocabulary: size("vocab_size", None)?,
            hidden,
            intermediate: size("intermediate_size", None)?,
            layers: size("num_hidden_layers", None)?,
            heads,
            kv_heads: size("num_key_value_heads", Some(heads))?,
            head_size: size("head_dim", Some(usual_head_size))?,
            tied: field(&config, "tie_word_embeddings", Some(false), Value::as_bool)?,
            head_biases: family == "qwen2",
            head_norms: family == "qwen3",
        };
        shape.parameters(&Mesh::default())?;
        // Padding is zero, and its gradient goes through this to the power -1.5, in float32.
        let norm_epsilon = positive(&config, "rms_norm_eps", Some(1e-6))?;
        ensure!(norm_epsilon >= 1e-20, "rms_norm_eps is {norm_epsilon:e}; give at least 1e-20");
        Ok(Self {
            norm_epsilon,
            frequencies: frequencies(&config, shape.head_size)?,
            shape,
            config,
            lora: None,
            has_value_head: false,
        })
    }
}

/// transformers 5 keeps the rotary settings in `rope_parameters`; 4 has `rope_scaling`.
fn frequencies(config: &Value, head_size: usize) -> Result<Vec<f64>> {
    let rope = if config["rope_scaling"].is_null() {
        &config["rope_parameters"]
    } else {
        &config["rope_scaling"]
    };
    ensure!(rope.is_null() || rope.is_object(), "rope_scaling cannot be {rope}");
    for share in [&config["partial_rotary_factor"], &rope["partial_rotary_factor"]] {
        if !share.is_null() && share.as_f64() != Some(1.0) {
            return Err(unsupported("partial_rotary_factor", share, "1"));
        }
    }
    let base = positive(rope, "rope_theta", Some(positive(config, "rope_theta", Some(10_000.0))?))?;
    let plain = (0..head_size / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_size as f64));
    let kind = if rope["rope_type"].is_null() { &rope["type"] } else { &rope["rope_type"] };
    match kind.as_str() {
        None | Some("default") => Ok(plain.collect()),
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
        Some(_) => Err(unsupported("rope_type", kind, "\"default\" and \"llama3\"")),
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
