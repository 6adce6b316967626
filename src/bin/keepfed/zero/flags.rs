//! The flags of every command that runs a game's network.

use keepfed::model::Precision;
use keepfed::zero::EngineSettings;

#[derive(clap::Args)]
pub struct DeviceFlags {
    /// A PJRT plugin's path or name
    #[arg(long)]
    plugin: Option<String>,
    /// Compute convolutions in bfloat16, which is for accelerators
    #[arg(long)]
    bfloat16: bool,
}

#[derive(clap::Args)]
pub struct SearchFlags {
    #[command(flatten)]
    device: DeviceFlags,
    /// The most simulations for a move [default: as a clock allows, or else 800]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    sims: Option<u32>,
    /// The devices to search on [default: all, or on the CPU one for each core]
    #[arg(long)]
    devices: Option<usize>,
    /// The leaves that are evaluated at once [default: 8 on the CPU, or else 32]
    #[arg(long)]
    batch: Option<usize>,
    /// The weight of the priors in the search [default: what suits the kind of network]
    #[arg(long)]
    c_puct: Option<f32>,
    /// The memory of the tree
    #[arg(long, default_value_t = EngineSettings::default().memory_bytes >> 20, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=32_768))]
    memory_mib: usize,
    /// With one device, a seed and --sims always give the same moves
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl DeviceFlags {
    pub fn settings(&self) -> EngineSettings {
        let mut settings = EngineSettings::default();
        settings.plugin = self.plugin.clone().unwrap_or_default();
        settings.precision = if self.bfloat16 { Precision::Bfloat16 } else { Precision::Float32 };
        settings
    }
}

impl SearchFlags {
    pub fn settings(&self) -> EngineSettings {
        let mut settings = self.device.settings();
        settings.simulations = self.sims.unwrap_or(0);
        settings.devices = self.devices.unwrap_or(0);
        settings.batch = self.batch.unwrap_or(0);
        settings.c_puct = self.c_puct.unwrap_or(0.0);
        settings.seed = self.seed;
        settings.memory_bytes = self.memory_mib << 20;
        settings
    }
}
