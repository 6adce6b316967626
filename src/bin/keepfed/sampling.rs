//! What `keepfed eval` and `keepfed chat` share: a model, and how it is sampled.

use keepfed::Result;
use keepfed::agent::Settings;
use keepfed::files::read_settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Hugging Face name, a folder with a model or a LoRA adapter, or a run's folder
    #[arg(long, value_name = "NAME_OR_DIR")]
    model: String,
    /// 0 takes the likeliest token
    #[arg(long)]
    pub temperature: Option<f64>,
    /// The most tokens in one turn of the model
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// Change a setting of `keepfed train`, such as data.system or actors.device.mesh
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Arguments {
    /// `defaults` are overrides that the user's own go over.
    pub fn settings(&self, defaults: &[String]) -> Result<Settings> {
        let mut settings: Settings = read_settings(None, &[defaults, &self.overrides].concat())?;
        settings.model.clone_from(&self.model);
        let sampling = &mut settings.sampling;
        sampling.temperature = self.temperature.unwrap_or(sampling.temperature);
        sampling.max_new_tokens = self.max_new_tokens.unwrap_or(sampling.max_new_tokens);
        Ok(settings)
    }
}
