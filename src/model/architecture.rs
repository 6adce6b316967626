//! What a transformer computes, from its `config.json` or from a shape.

use std::path::Path;

use serde_json::{Value, json};

use super::Lora;
use super::config::{self, FULL, SLIDING, field, positive};
use crate::error::{At, Error, Result, ensure};
use crate::files;
use crate::shard::{Mesh, Parameters, SlidingLayers, TransformerShape};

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
    /// Those of the layers with a sliding window, where they have their own.
    pub(super) local_frequencies: Option<Vec<f64>>,
    /// What queries are multiplied by, where scores are not divided by the root of a head's size.
    pub(super) query_factor: Option<f64>,
    max_positions: Option<usize>,
    config: Value,
    pub(crate) lora: Option<Lora>,
    /// Whether it also estimates the reward that is to come.
    pub(crate) has_value_head: bool,
}

impl Architecture {
    /// A model of `shape`, with rotary base 10,000.
    pub fn new(shape: &TransformerShape) -> Result<Self> {
        let mut config = json!({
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
        });
        if !config::defaults(shape.family)["query_pre_attn_scalar"].is_null() {
            config["query_pre_attn_scalar"] = shape.head_size.into();
        }
        match (&shape.sliding_window, shape.family.sliding_layers) {
            (Some(window), _) => {
                let kinds = window.layers.iter().map(|&slides| if slides { SLIDING } else { FULL });
                config["layer_types"] = kinds.collect();
                config["sliding_window"] = window.tokens.into();
                config["use_sliding_window"] = true.into();
            }
            (None, SlidingLayers::All) => config["sliding_window"] = Value::Null,
            (None, SlidingLayers::Interleaved) => config["sliding_window_pattern"] = 1.into(),
            (None, SlidingLayers::Never | SlidingLayers::Upper) => {}
        }
        Self::from_config(config)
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
        let mut parameters =
            Parameters::new(&self.shape, plain, adapter.as_ref(), self.has_value_head);
        if adapter.is_some() && self.is_multimodal() {
            // PEFT names a tensor by its path in the whole model.
            for parameter in &mut parameters.trained {
                parameter.name = parameter.name.replace(".layers.", ".language_model.layers.");
            }
        }
        Ok(parameters)
    }

    /// Whether it is the text model within one that also sees images.
    pub(super) fn is_multimodal(&self) -> bool {
        self.config["model_type"] != self.shape.family.model_type
    }

    /// The config of the weights that keepfed writes, which have no vision tower.
    pub(super) fn text_config(&self) -> Value {
        config::of_text_model(&self.config, self.shape.family)
    }

    pub(crate) fn config(&self) -> &Value {
        &self.config
    }

    pub(crate) fn from_config(given: Value) -> Result<Self> {
        let family = config::family(&given)?;
        let defaults = config::defaults(family);
        let config = config::overlaid(defaults, &config::of_text_model(&given, family));
        let max_positions = match config["max_position_embeddings"] {
            Value::Null => None,
            _ => Some(positive(&config, "max_position_embeddings", None)? as usize),
        };
        config::refuse_other_mathematics(&config, family, max_positions)?;
        let size = |key: &str, default: Option<usize>| {
            field(&config, key, default, |value| usize::try_from(value.as_u64()?).ok())
        };
        let hidden = size("hidden_size", None)?;
        let heads = size("num_attention_heads", None)?;
        let mut shape = TransformerShape {
            family,
            vocabulary: size("vocab_size", None)?,
            hidden,
            intermediate: size("intermediate_size", None)?,
            layers: size("num_hidden_layers", None)?,
            heads,
            kv_heads: size("num_key_value_heads", Some(heads))?,
            head_size: size("head_dim", Some(hidden / heads.max(1)))?,
            tied: field(&config, "tie_word_embeddings", Some(false), Value::as_bool)?,
            sliding_window: None,
        };
        shape.parameters(&Mesh::default())?;
        shape.sliding_window = config::sliding_window(&config, family, shape.layers)?;
        // Padding is zero, and its gradient goes through this to the power -1.5, in float32.
        let norm_epsilon = positive(&config, "rms_norm_eps", Some(1e-6))?;
        ensure!(norm_epsilon >= 1e-20, "rms_norm_eps is {norm_epsilon:e}; give at least 1e-20");
        let (frequencies, local_frequencies) =
            config::rotary_tables(&config, family, shape.head_size)?;
        let head_size = shape.head_size as f64;
        let query_scalar = positive(&config, "query_pre_attn_scalar", Some(head_size))?;
        Ok(Self {
            norm_epsilon,
            frequencies,
            local_frequencies,
            query_factor: (query_scalar != head_size).then(|| (head_size / query_scalar).sqrt()),
            shape,
            max_positions,
            config: given,
            lora: None,
            has_value_head: false,
        })
    }
}
