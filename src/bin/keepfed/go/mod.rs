mod engine;
mod export;
mod matches;
mod plan;

use std::path::PathBuf;

use keepfed::go::{Color, Game, sgf};
use keepfed::{Result, ensure};

use crate::output::{self, Table};
use crate::status::StatusLine;
use crate::zero::train;

/// Go: self-play training, an engine, matches and game records
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  keepfed go train --set stop.minutes=10")]
pub enum Command {
    /// Learn Go by self-play
    #[command(
        after_help = "Example:\n  keepfed go train --set stop.minutes=10\n  keepfed go train --set preset=paper"
    )]
    Train(train::Arguments),
    Plan(plan::Arguments),
    Gtp(engine::Gtp),
    Match(matches::Arguments),
    Eval(engine::Eval),
    Export(export::Arguments),
    /// Replay the main line of each game in a file; broken games are named and skipped
    #[command(after_help = "Example:\n  keepfed go sgf games.sgf --json")]
    Sgf {
        /// One or more games in SGF
        file: PathBuf,
    },
    /// Count the legal sequences of moves from the empty board
    #[command(after_help = "Example:\n  keepfed go perft --size 9 --depth 4")]
    Perft {
        /// The board's size, 2 to 19
        #[arg(long)]
        size: usize,
        /// The moves in a sequence
        #[arg(long, value_parser = clap::value_parser!(u32).range(..=100))]
        depth: u32,
    },
}

#[derive(serde::Serialize)]
struct SgfSummary {
    size: usize,
    moves: usize,
    black: usize,
    white: usize,
    area: i32,
}

pub fn run(command: Command, json: bool) -> Result<()> {
    match command {
        Command::Train(arguments) => train::run(arguments, json),
        Command::Plan(arguments) => plan::run(arguments, json),
        Command::Gtp(arguments) => engine::gtp(arguments),
        Command::Match(arguments) => matches::run(arguments, json),
        Command::Eval(arguments) => engine::eval(arguments, json),
        Command::Export(arguments) => export::run(arguments, json),
        Command::Sgf { file } => summarize(sgf::read(file)?, json),
        Command::Perft { size, depth } => output::line(perft(Game::new(size, 0.0)?, depth)?),
    }
}

fn perft(mut game: Game, depth: u32) -> Result<u64> {
    let Some(rest) = depth.checked_sub(1) else { return Ok(1) };
    let moves = game.legal_moves();
    let mut status = StatusLine::new();
    let mut count = 0;
    for (done, &action) in moves.iter().enumerate() {
        status.show(|| format!("{done} of {} first moves", moves.len()));
        game.play(action)?;
        count += game.perft(rest);
        game.undo();
    }
    Ok(count)
}

fn summarize(games: Vec<Result<sgf::Record>>, json: bool) -> Result<()> {
    let total = games.len();
    let mut skipped = 0;
    let mut table = Table::default();
    table.add_row("game", ["size", "moves", "black", "white", "area"]);
    for (number, game) in (1..).zip(games) {
        let Ok(sgf::Record { moves, end, .. }) =
            game.inspect_err(|error| output::note(format_args!("{error} (game {number})")))
        else {
            skipped += 1;
            continue;
        };
        let [black, white] = [Color::Black, Color::White].map(|color| end.count(color));
        let size = end.size();
        let moves = moves.len();
        let area = end.area();
        if json {
            output::json(&SgfSummary { size, moves, black, white, area })?;
        } else {
            let counts = [size, moves, black, white].map(|count| count.to_string());
            table.add_row(number, counts.into_iter().chain([format!("{area:+}")]));
        }
    }
    ensure!(skipped < total, "no game could be read; skipped {skipped}");
    if skipped > 0 {
        output::note(format_args!("skipped {skipped} of {total} games"));
    }
    if json { Ok(()) } else { output::line(table) }
}
