//! `keepfed go gtp` and `keepfed go eval`, and the flags of every command that runs a Go network.

use std::io;
use std::path::PathBuf;

use keepfed::Result;
use keepfed::go::{Game, Rules};
use keepfed::model::Network;
use keepfed::run::RemoteSettings;
use keepfed::zero::{Engine, EngineSettings, GoNetwork, read_network};

use crate::output::{self, Table};
use crate::zero::flags::{DeviceFlags, SearchFlags};

#[derive(clap::Args)]
pub struct NetworkFlags {
    /// A network of keepfed's, Leela Zero's or KataGo's, a run's folder, or a checkpoint. Without it, the 9x9 network that ships
    #[arg(long, value_name = "FILE")]
    net: Option<PathBuf>,
    /// The board's size. Only KataGo's networks play several [default: the network's, or 19]
    #[arg(long, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(2..=19))]
    size: Option<usize>,
}

#[derive(clap::Args)]
pub struct EngineFlags {
    #[command(flatten)]
    pub network: NetworkFlags,
    #[command(flatten)]
    pub search: SearchFlags,
    /// Resign below this value; -1 never does
    #[arg(long, allow_negative_numbers = true, default_value_t = EngineSettings::default().resign_threshold)]
    resign: f32,
}

impl NetworkFlags {
    pub fn read(&self) -> Result<GoNetwork> {
        self.net.as_ref().map_or_else(|| Ok(Network::shipped().into()), GoNetwork::read)
    }
}

impl EngineFlags {
    pub fn settings(&self) -> EngineSettings {
        let mut settings = self.search.settings();
        settings.size = self.network.size.unwrap_or(0);
        settings.resign_threshold = self.resign;
        settings
    }
}

/// Play through the Go Text Protocol, as for Sabaki, Lizzie or a game server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo 'genmove b' | keepfed go gtp --sims 800")]
pub struct Gtp {
    #[command(flatten)]
    engine: EngineFlags,
    /// chinese, japanese or tromp-taylor, until a command or a record names others
    #[arg(long, default_value = "chinese")]
    rules: Rules,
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
    #[command(flatten)]
    device: DeviceFlags,
    /// The moves from the empty board, Black's first
    #[arg(long, default_value = "")]
    moves: String,
    /// What White adds to its area
    #[arg(long, allow_negative_numbers = true, default_value_t = 7.5)]
    komi: f32,
}

pub fn gtp(Gtp { engine: flags, rules, ponder, lag_seconds, remote: url }: Gtp) -> Result<()> {
    let mut settings = flags.settings();
    settings.rules = rules;
    settings.ponders = ponder;
    settings.lag_seconds = lag_seconds;
    let mut remote = RemoteSettings::default();
    remote.url = url.unwrap_or_default().into();
    let mut engine = match remote.url.is_empty() {
        true => Engine::with(flags.network.read()?, &settings)?,
        false => {
            let network = flags.network.net.map_or_else(|| Ok(Network::shipped()), read_network)?;
            Engine::with_helpers(&network, &settings, &remote, |text| output::note(text))?
        }
    };
    engine.serve_gtp(io::stdin(), io::stdout())
}

pub fn eval(Eval { network: flags, device, moves, komi }: Eval, json: bool) -> Result<()> {
    let mut settings = device.settings();
    settings.size = flags.size.unwrap_or(0);
    settings.devices = 1;
    settings.batch = 1;
    let engine = Engine::with(flags.read()?, &settings)?;
    let mut game = Game::new(engine.shape().size, komi)?;
    for (number, word) in (1..).zip(moves.replace(',', " ").split_whitespace()) {
        let played = game.position().parse_move(word).and_then(|action| game.play(action));
        played.map_err(|error| error.at(format_args!("move {number}")))?;
    }
    let found = engine.evaluate(&game)?;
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
