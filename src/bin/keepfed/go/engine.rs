//! `keepfed go gtp` and `keepfed go eval`, and the flags of every command that runs a network.

use std::io;
use std::path::PathBuf;

use keepfed::Result;
use keepfed::go::Game;
use keepfed::model::{Network, Precision};
use keepfed::run::RemoteSettings;
use keepfed::zero::{Engine, EngineSettings, read_network};

use crate::output::{self, Table};

#[derive(clap::Args)]
pub struct NetworkFlags {
    /// A network, a run's folder, a checkpoint, or Leela Zero's weights. Without it, the 9x9 network that ships
    #[arg(long, value_name = "FILE")]
    net: Option<PathBuf>,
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
    pub network: NetworkFlags,
    /// The most simulations for a move [default: as the clock allows, or else 800]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    sims: Option<u32>,
    /// The devices to search on [default: all, or on the CPU one for each core]
    #[arg(long)]
    devices: Option<usize>,
    /// The leaves that are evaluated at once [default: 8 on the CPU, or else 32]
    #[arg(long)]
    batch: Option<usize>,
    /// Resign below this value; -1 never does
    #[arg(long, allow_negative_numbers = true, default_value_t = EngineSettings::default().resign_threshold)]
    resign: f32,
    /// The memory of the tree
    #[arg(long, default_value_t = EngineSettings::default().memory_bytes >> 20, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=32_768))]
    memory_mib: usize,
    /// With one device, a seed and --sims always give the same moves
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl NetworkFlags {
    pub fn read(&self) -> Result<Network> {
        self.net.as_ref().map_or_else(|| Ok(Network::shipped()), read_network)
    }

    fn settings(&self) -> EngineSettings {
        let mut settings = EngineSettings::default();
        settings.plugin = self.plugin.clone().unwrap_or_default();
        settings.precision = if self.bfloat16 { Precision::Bfloat16 } else { Precision::Float32 };
        settings
    }
}

impl SearchFlags {
    pub fn settings(&self) -> EngineSettings {
        let mut settings = self.network.settings();
        settings.simulations = self.sims.unwrap_or(0);
        settings.devices = self.devices.unwrap_or(0);
        settings.batch = self.batch.unwrap_or(0);
        settings.resign_threshold = self.resign;
        settings.seed = self.seed;
        settings.memory_bytes = self.memory_mib << 20;
        settings
    }
}

/// Play through the Go Text Protocol, as for Sabaki, Lizzie or a game server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo 'genmove b' | keepfed go gtp --sims 800")]
pub struct Gtp {
    #[command(flatten)]
    search: SearchFlags,
    /// Search on the opponent's time too
    #[arg(long)]
    ponder: bool,
    /// The time that each move may lose on its way to the clock; give a server 1 or 2
    #[arg(long, default_value_t = EngineSettings::default().lag_seconds)]
    lag_seconds: f64,
    /// Let hosts that run `keepfed actor --join URL` evaluate positions too
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
}

/// Show what a network says of one position, with no search
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed go eval --moves 'E5 C3 pass'")]
pub struct Eval {
    #[command(flatten)]
    network: NetworkFlags,
    /// The moves from the empty board, Black's first
    #[arg(long, default_value = "")]
    moves: String,
    /// What White adds to its area
    #[arg(long, allow_negative_numbers = true, default_value_t = 7.5)]
    komi: f32,
}

pub fn gtp(Gtp { search, ponder, lag_seconds, remote: url }: Gtp) -> Result<()> {
    let mut settings = search.settings();
    settings.ponders = ponder;
    settings.lag_seconds = lag_seconds;
    let network = search.network.read()?;
    let mut remote = RemoteSettings::default();
    remote.url = url.unwrap_or_default().into();
    let mut engine = match remote.url.is_empty() {
        true => Engine::new(&network, &settings)?,
        false => Engine::with_helpers(&network, &settings, &remote, |text| output::note(text))?,
    };
    engine.serve_gtp(io::stdin(), io::stdout())
}

pub fn eval(Eval { network: flags, moves, komi }: Eval, json: bool) -> Result<()> {
    let network = flags.read()?;
    let mut settings = flags.settings();
    let mut game = Game::new(network.shape().size, komi)?;
    for (number, word) in (1..).zip(moves.replace(',', " ").split_whitespace()) {
        let played = game.position().parse_move(word).and_then(|action| game.play(action));
        played.map_err(|error| error.at(format_args!("move {number}")))?;
    }
    settings.devices = 1;
    settings.batch = 1;
    let found = Engine::new(&network, &settings)?.evaluate(&game)?;
    let mut ranked = Vec::from_iter(0..found.policy.len());
    ranked.sort_by(|&one, &other| found.policy[other].total_cmp(&found.policy[one]));
    let mut table = Table::default();
    table.add(format!("value for {:?}", game.to_move()), format!("{:+.3}", found.value));
    for &action in ranked.iter().take(10) {
        let percent = 100.0 * found.policy[action];
        table.add(game.position().move_name(action), format!("{percent:.1}%"));
    }
    output::result(json, &found, table)
}
