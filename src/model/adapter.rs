//! LoRA: a pair of thin matrices beside each chosen matrix of a frozen model, in PEFT's layout.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;
use crate::settings::{check_range, section};
use crate::shard::{Adapter, ModelFamily};

pub(crate) const CONFIG: &str = "adapter_config.json";

section! {
    /// A low-rank adapter. A matrix `W` acts as `W + alpha / rank × B A`, and only `A` and `B` are trained.
    Lora {
        /// Zero is no adapter.
        rank: usize = 0,
        /// The scale, times the rank.
        alpha: f64 = 32.0,
        /// The matrices of each layer that get one.
        targets: Vec<String> = ModelFamily::LLAMA.matrices().map(|(_, name)| name.into()).collect(),
    }
}

impl Lora {
    /// The same adapter with its targets in one order, if it is sound.
    pub(crate) fn checked(&self) -> Result<Self> {
        let Self { rank, alpha, targets } = self;
        check_range("lora.rank", *rank, 0..=Adapter::MAX_RANK)?;
        ensure!(*alpha > 0.0 && *alpha < 1e9, "lora.alpha is {alpha}: it must be above 0");
        let mut all = Self::default().targets;
        let choices = all.join(", ");
        ensure!(!targets.is_empty(), "lora.targets is empty: choose from {choices}");
        for target in targets {
            ensure!(all.contains(target), "lora.targets has `{target}`: use {choices}");
        }
        all.retain(|it| targets.contains(it));
        Ok(Self { targets: all, ..*self })
    }

    pub(crate) fn scale(&self) -> f64 {
        self.alpha / self.rank as f64
    }

    pub(crate) fn sizes(&self) -> Adapter {
        Adapter::new(self.rank, &self.targets)
    }

    /// The adapter of PEFT's settings at `path`, and the name of its model.
    pub(super) fn read(path: &Path) -> Result<(Self, String)> {
        Self::from_config(&files::read_json(path)?).at(path.display())
    }

    /// The text of PEFT's settings, for this adapter on the model `base`.
    pub(crate) fn config(&self, base: &str, is_multimodal: bool) -> String {
        let is_folder = Path::new(base).is_absolute();
        let (name, revision) = base.split_once('@').filter(|_| !is_folder).unzip();
        // PEFT declares an integer, and takes any number.
        let alpha =
            if self.alpha.fract() == 0.0 { json!(self.alpha as u64) } else { json!(self.alpha) };
        let mut config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": name.unwrap_or(base),
            "revision": revision,
            "r": self.rank,
            "lora_alpha": alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": self.targets,
            "inference_mode": true,
        });
        if is_multimodal {
            // Its vision tower has matrices of the same names.
            config["exclude_modules"] = ".*vision_tower.*".into();
        }
        format!("{config:#}\n")
    }

    fn from_config(config: &Value) -> Result<(Self, String)> {
        let refuse = |key: &str| {
            let message = format!("its {key} is {}, and keepfed runs plain LoRA", config[key]);
            Err(Error::new(ErrorKind::Unsupported, format!("unsupported adapter: {message}")))
        };
        if config["peft_type"] != "LORA" {
            return refuse("peft_type");
        }
        let unset = [Value::Null, json!(false), json!({}), json!([]), json!("none")];
        for key in "use_dora fan_in_fan_out bias lora_bias rank_pattern alpha_pattern \
            layers_to_transform layer_replication modules_to_save alora_invocation_tokens"
            .split(' ')
        {
            if !unset.contains(&config[key]) {
                return refuse(key);
            }
        }
        let listed = &config["target_modules"];
        let targets = match Vec::<&str>::deserialize(listed) {
            // PEFT may name each layer's. One that lacks its tensors is refused on loading.
            Ok(all) => all.iter().flat_map(|it| it.rsplit('.').next()).map(Into::into).collect(),
            Err(_) if listed == "all-linear" => Self::default().targets,
            Err(_) => return refuse("target_modules"),
        };
        let (Some(rank @ 1..), Some(mut alpha), Some(name)) = (
            config["r"].as_u64(),
            config["lora_alpha"].as_f64(),
            config["base_model_name_or_path"].as_str(),
        ) else {
            return Err(Error::invalid("it needs r, lora_alpha and base_model_name_or_path"));
        };
        if config["use_rslora"] == true {
            alpha *= (rank as f64).sqrt();
        }
        let base = match config["revision"].as_str() {
            Some(revision) if !Path::new(name).is_dir() => format!("{name}@{revision}"),
            _ => name.to_owned(),
        };
        Ok((Self { rank: rank as usize, alpha, targets }.checked()?, base))
    }
}
