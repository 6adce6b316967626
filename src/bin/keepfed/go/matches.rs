use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use keepfed::files::expand_home;
use keepfed::zero::{Engine, GamesFile, Match, Opponent, Score};
use keepfed::{Error, Result};

use super::engine::EngineFlags;
use crate::output::{self, Table};
use crate::status::StatusLine;

/// Play games against any GTP engine, with each colour in turn
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  keepfed go match --games 100 --opponent \\\n    'gnugo --mode gtp --level 1 --chinese-rules --positional-superko --capture-all-dead'"
)]
pub struct Arguments {
    /// The engine's command line, or `random`. It must capture dead stones before it passes
    #[arg(long, value_name = "COMMAND")]
    opponent: String,
    /// The games to play
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    games: u32,
    /// What White adds to its area
    #[arg(long, allow_negative_numbers = true, default_value_t = 7.5)]
    komi: f32,
    /// The file that the games are added to [default: a new runs/match-N.sgf]
    #[arg(long, value_name = "FILE")]
    sgf: Option<PathBuf>,
    /// The longest wait for one answer of the opponent's
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    timeout_seconds: u32,
    #[command(flatten)]
    engine: EngineFlags,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let Arguments { opponent, games, komi, sgf, timeout_seconds, engine: flags } = arguments;
    // The engine comes first, since a plugin's variables can be set only while there is one thread.
    let engine = Engine::with(flags.network.read()?, &flags.settings())?;
    let opponent =
        start(&opponent, flags.search.seed, timeout_seconds).map_err(|it| it.at("--opponent"))?;
    let mut contest = Match::new(engine, opponent, komi)?;
    let mut file = sgf.map_or_else(|| GamesFile::create_in(Path::new("runs")), GamesFile::open)?;
    let mut status = StatusLine::new();
    for number in 1..=games {
        let wins = contest.score().wins;
        let show =
            |moves| status.show(|| format!("game {number} of {games}, move {moves}; {wins} won"));
        let record = contest
            .play(show)
            .map_err(|error| error.at(format_args!("game {number}, with {wins} won before it")))?;
        file.add(record)?;
    }
    drop(status);
    let score = contest.score();
    let sgf = file.path().display().to_string();
    if score.forfeits > 0 {
        output::warn(format_args!(
            "{} wins came from illegal moves; the opponent needs positional superko",
            score.forfeits
        ));
    }
    let mut summary = serde_json::json!(score);
    summary["sgf"] = sgf.as_str().into();
    output::result(json, &summary, table(score, &sgf))
}

fn start(line: &str, seed: u64, timeout_seconds: u32) -> Result<Opponent> {
    let words = shlex::split(line).ok_or_else(|| Error::invalid("a quote is not closed"))?;
    let mut command = match &words[..] {
        [] => return Err(Error::invalid("it is empty")),
        [only] if only == "random" => return Ok(Opponent::random(seed)),
        [program, ..] => Command::new(expand_home(program)),
    };
    command.args(&words[1..]);
    Opponent::program(command, Duration::from_secs(timeout_seconds.into()))
}

fn table(score: &Score, sgf: &str) -> Table {
    let elo = score.elo.expect("at least one game");
    let end = |end: Option<f64>, open: &str| end.map_or(open.to_owned(), |it| format!("{it:+.0}"));
    let mut table = Table::default();
    table.add("games", score.games);
    table.add("wins", score.wins);
    table.add("draws", score.draws);
    table.add("Elo difference", format!("{:+.0}", elo.difference));
    table.add("95% interval", format!("{} to {}", end(elo.low, "-inf"), end(elo.high, "+inf")));
    table.add("SGF", sgf);
    table
}
