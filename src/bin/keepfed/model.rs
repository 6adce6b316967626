//! What `keepfed prompts`, `eval`, `chat` and `serve` share: a model, and the settings that go with it.

use std::path::PathBuf;

use keepfed::Result;
use keepfed::agent::{Event, Settings};

use crate::status::download_bar;

#[derive(clap::Args)]
pub struct ModelFlags {
    /// A Hugging Face name, a model's or an adapter's folder, or a run's, which brings its settings
    #[arg(long, value_name = "NAME_OR_DIR")]
    model: String,
    /// Take the settings from this file of `keepfed train`
    #[arg(long, value_name = "TOML")]
    config: Option<PathBuf>,
    /// Change one of them, such as data.system or data.template.enable_thinking
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

#[derive(clap::Args)]
pub struct SamplingFlags {
    /// 0 takes the likeliest token
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// The most tokens in one turn of the model
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
}

impl ModelFlags {
    /// `defaults` are overrides that the user's own go over.
    pub fn settings(&self, defaults: &[String]) -> Result<Settings> {
        let overrides = [defaults, &self.overrides].concat();
        Settings::for_model(&self.model, self.config.as_deref(), &overrides)
    }

    /// Likewise for talking to the model. A run's lengths were chosen for its own prompts.
    pub fn chat_settings(&self, defaults: &[&str]) -> Result<Settings> {
        let lengths = ["sampling.max_new_tokens=0", "sampling.max_tokens=0"];
        self.settings(&Vec::from_iter(lengths.iter().chain(defaults).map(|it| it.to_string())))
    }
}

/// Shows the progress of a model that is fetched.
pub fn show_download() -> impl FnMut(Event<'_>) {
    let mut download = download_bar();
    move |event| {
        if let Event::Download(progress) = event {
            download(progress)
        }
    }
}

impl SamplingFlags {
    pub fn over(&self, mut settings: Settings) -> Settings {
        let sampling = &mut settings.sampling;
        sampling.temperature = self.temperature.unwrap_or(sampling.temperature);
        sampling.max_new_tokens = self.max_new_tokens.unwrap_or(sampling.max_new_tokens);
        settings
    }
}
