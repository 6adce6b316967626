//! What a `config.json` means to transformers. What changes the mathematics is read or refused.

use std::f64::consts::TAU;

use serde_json::{Value, json};

use crate::error::{Error, ErrorKind, Result, ensure};
use crate::shard::{Activation, ModelFamily, SlidingLayers, SlidingWindow};

/// Keys of a config that change the computation when they are true.
const SWITCHES: &str = "attention_bias mlp_bias use_bidirectional_attention \
    alibi rope_interleaved rope_traditional qk_layernorm use_qk_norm parallel_attn \
    use_parallel_residual";
/// Those that count experts.
const EXPERTS: &str = "num_experts num_local_experts n_routed_experts moe_num_experts";
/// Those that scale activations.
const FACTORS: &str =
    "embedding_multiplier residual_multiplier logits_scaling logit_scale scale_emb";
/// Those that change it with any value.
const EXTRAS: &str = "attn_logit_softcapping final_logit_softcapping clip_qkv attention_multiplier \
    scale_depth no_rope_layers kv_lora_rank";

/// Those in which a multimodal model's config overrules that of its text model.
const OUTER_KEYS: &str =
    "tie_word_embeddings quantization_config bos_token_id eos_token_id pad_token_id";

/// The two values in `layer_types`.
pub(super) const FULL: &str = "full_attention";
pub(super) const SLIDING: &str = "sliding_attention";

pub(super) fn family(config: &Value) -> Result<&'static ModelFamily> {
    let given = &config["model_type"];
    ensure!(given.is_string(), "there is no model_type");
    let types =
        |family: &&ModelFamily| [family.model_type].into_iter().chain(family.multimodal_type);
    let known = Vec::from_iter(ModelFamily::ALL.iter().flat_map(types)).join(", ");
    let found = ModelFamily::ALL.iter().find(|family| types(family).any(|it| given == it));
    let family = *found.ok_or_else(|| unsupported("model_type", given, &known))?;
    if given != family.model_type {
        let text = &config["text_config"];
        ensure!(text.is_object(), "there is no text_config");
        if let Some(inner) = text.get("model_type").filter(|&it| it != family.model_type) {
            return Err(unsupported("text_config.model_type", inner, family.model_type));
        }
    }
    Ok(family)
}

/// The config of the text model alone.
pub(super) fn of_text_model(config: &Value, family: &ModelFamily) -> Value {
    if config["model_type"] == family.model_type {
        return config.clone();
    }
    let mut text = config["text_config"].clone();
    for key in OUTER_KEYS.split(' ').filter(|&key| !config[key].is_null()) {
        text[key] = config[key].clone();
    }
    text["model_type"] = family.model_type.into();
    text["architectures"] = json!([family.class]);
    text
}

pub(super) fn defaults(family: &ModelFamily) -> Value {
    serde_json::from_str(family.defaults).expect("a family's JSON")
}

/// The entries of `top`, and those of `base` that it lacks.
pub(super) fn overlaid(mut base: Value, top: &Value) -> Value {
    for (key, value) in top.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}

/// Models that derive from Llama often keep its `model_type`, and say by one more key how they differ.
pub(super) fn refuse_other_mathematics(
    config: &Value,
    family: &ModelFamily,
    max_positions: Option<usize>,
) -> Result<()> {
    let is_number = |value: &Value, number: f64| value.as_f64() == Some(number);
    let check = |keys: &str, supported: &str, is_plain: &dyn Fn(&Value) -> bool| {
        let other = keys.split(' ').find(|&key| !config[key].is_null() && !is_plain(&config[key]));
        other.map_or(Ok(()), |key| Err(unsupported(key, &config[key], supported)))
    };
    if !config["quantization_config"].is_null() {
        let method = &config["quantization_config"]["quant_method"];
        return Err(unsupported("quantization", method, "weights that are not quantised"));
    }
    let names: &[&str] = match family.activation {
        Activation::Silu => &["silu", "swish"],
        Activation::GeluTanh => &["gelu_pytorch_tanh", "gelu_new"],
    };
    let is_its_own = |given: &Value| names.iter().any(|name| given == name);
    check("hidden_act hidden_activation", &format!("{:?}", names[0]), &is_its_own)?;
    check("is_causal", "causal attention", &|it| it == true)?;
    check(SWITCHES, "false", &|it| it == false)?;
    check(EXPERTS, "models without experts", &|it| is_number(it, 0.0) || is_number(it, 1.0))?;
    check(FACTORS, "1", &|it| is_number(it, 1.0))?;
    check(EXTRAS, "models without it", &|_| false)?;
    if defaults(family)["query_pre_attn_scalar"].is_null() {
        check("query_pre_attn_scalar", "this family without it", &|_| false)?;
    }
    // A window that holds every position changes nothing.
    let is_wide = |window: &Value| {
        max_positions.is_some_and(|all| window.as_u64().is_some_and(|it| it >= all as u64))
    };
    check("attention_chunk_size", "full attention", &is_wide)?;
    if family.sliding_layers != SlidingLayers::Never {
        return Ok(());
    }
    let is_off = config["use_sliding_window"] == false;
    check("use_sliding_window", "false", &|_| is_off)?;
    check("sliding_window", "this family with full attention", &|it| is_off || is_wide(it))
}

/// The window of a model with this number of `layers`, if any layer has it.
pub(super) fn sliding_window(
    config: &Value,
    family: &ModelFamily,
    layers: usize,
) -> Result<Option<SlidingWindow>> {
    let rule = family.sliding_layers;
    // Qwen's configs name a window, which only `use_sliding_window` turns on.
    let is_on = rule != SlidingLayers::Upper
        || field(config, "use_sliding_window", Some(false), Value::as_bool)?;
    let has_window = is_on && !config["sliding_window"].is_null();
    let count = |key, least| {
        field(config, key, None, |it| it.as_u64().filter(|&it| it >= least).map(|it| it as usize))
    };
    let slides: Vec<bool> = match (&config["layer_types"], rule) {
        (Value::Array(kinds), _) => {
            let known = if rule == SlidingLayers::Never { &[FULL][..] } else { &[FULL, SLIDING] };
            if let Some(kind) = kinds.iter().find(|&kind| known.iter().all(|it| kind != it)) {
                return Err(unsupported("layer type", kind, &known.join(" and ")));
            }
            kinds.iter().map(|kind| kind == SLIDING).collect()
        }
        (Value::Null, SlidingLayers::All) => vec![has_window; layers],
        (Value::Null, SlidingLayers::Upper) if has_window => {
            let first = count("max_window_layers", 0)?;
            (0..layers).map(|layer| layer >= first).collect()
        }
        (Value::Null, SlidingLayers::Interleaved) => {
            let period = count("sliding_window_pattern", 1)?;
            (1..=layers).map(|number| !number.is_multiple_of(period)).collect()
        }
        (Value::Null, _) => Vec::new(),
        (other, _) => return Err(Error::invalid(format!("layer_types cannot be {other}"))),
    };
    if !slides.contains(&true) {
        return Ok(None);
    }
    ensure!(is_on, "layer_types has {SLIDING}, and use_sliding_window is not true");
    ensure!(has_window, "some layers have {SLIDING}, and sliding_window is null");
    ensure!(slides.len() == layers, "layer_types has {} entries for {layers} layers", slides.len());
    Ok(Some(SlidingWindow { tokens: count("sliding_window", 1)?, layers: slides }))
}

/// The rotary frequencies, and those of the sliding layers in a family that gives them their own.
/// transformers 5 keeps the settings in `rope_parameters`; 4 has `rope_scaling` and a key for each base.
pub(super) fn rotary_tables(
    config: &Value,
    family: &ModelFamily,
    head_size: usize,
) -> Result<(Vec<f64>, Option<Vec<f64>>)> {
    let scaling = &config["rope_scaling"];
    let parameters = &config["rope_parameters"];
    let is_unset = scaling.is_null() || *scaling == json!({});
    let key = if is_unset { "rope_parameters" } else { "rope_scaling" };
    let table = |key, rope: &Value, base| frequencies(config, key, rope, base, head_size);
    if defaults(family)["rope_local_base_freq"].is_null() {
        return Ok((table(key, &config[key], "rope_theta")?, None));
    }
    let is_by_layer_type = parameters.as_object().is_some_and(|tables| {
        tables.iter().all(|(kind, rope)| {
            [FULL, SLIDING].contains(&&**kind) && (rope.is_object() || rope.is_null())
        })
    });
    if !parameters.is_null() && !is_by_layer_type {
        return Err(unsupported("rope_parameters", parameters, "an entry for each layer type"));
    }
    ensure!(is_unset || scaling.is_object(), "rope_scaling cannot be {scaling}");
    let global = table(key, &overlaid(parameters[FULL].clone(), scaling), "rope_theta")?;
    Ok((global, Some(table("rope_parameters", &parameters[SLIDING], "rope_local_base_freq")?)))
}

/// `rope` is found under `key`. If it has no base of its own, that is the config's `base_key`.
fn frequencies(
    config: &Value,
    key: &str,
    rope: &Value,
    base_key: &str,
    head_size: usize,
) -> Result<Vec<f64>> {
    ensure!(rope.is_null() || rope.is_object(), "{key} cannot be {rope}");
    if rope.as_object().is_some_and(|entries| entries.values().any(Value::is_object)) {
        return Err(unsupported(key, rope, "the same rotary positions in every layer"));
    }
    for share in [&config["partial_rotary_factor"], &rope["partial_rotary_factor"]] {
        if !share.is_null() && share.as_f64() != Some(1.0) {
            return Err(unsupported("partial_rotary_factor", share, "1"));
        }
    }
    let base = positive(rope, "rope_theta", Some(positive(config, base_key, Some(10_000.0))?))?;
    let plain = (0..head_size / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_size as f64));
    let kind = if rope["rope_type"].is_null() { &rope["type"] } else { &rope["rope_type"] };
    match kind.as_str() {
        None if !rope["factor"].is_null() => Err(Error::invalid(format!(
            "{key} has a factor, and no rope_type that says how to use it"
        ))),
        None if kind.is_null() => Ok(plain.collect()),
        Some("default") => Ok(plain.collect()),
        Some("linear") => {
            let factor = positive(rope, "factor", None)?;
            Ok(plain.map(|frequency| frequency / factor).collect())
        }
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
        _ => Err(unsupported("rope_type", kind, "\"default\", \"linear\" and \"llama3\"")),
    }
}

pub(super) fn positive(config: &Value, key: &str, default: Option<f64>) -> Result<f64> {
    field(config, key, default, |value| value.as_f64().filter(|&number| number > 0.0))
}

pub(super) fn field<T>(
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
