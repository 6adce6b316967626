use std::path::PathBuf;

use keepfed::files::{JsonRecord, JsonRecords};
use keepfed::games::{ConnectFour, Trainable};
use keepfed::mcts::{Game, play_checked};
use keepfed::zero::{Choice, Engine, Player, Settings, read_network};
use keepfed::{Error, Result, ensure, go};
use serde::Deserialize;

use super::flags::SearchFlags;
use crate::output;
use crate::status::StatusLine;

/// Find the best move in each of a file's positions
#[derive(clap::Args)]
#[command(after_help = "\
    Each line has `moves`, the actions from the game's start. In Connect Four an action is a column,\n\
    0 to 6. In Go it is size * row + column, and size * size is the pass.\n\n\
    Example:\n  echo '{\"moves\": [3, 3, 4]}' | keepfed zero move --net runs/connect_four -")]
pub struct Arguments {
    /// JSON Lines, or - for standard input
    file: PathBuf,
    /// A run's folder, a checkpoint or a network
    #[arg(long, value_name = "RUN_DIR")]
    net: PathBuf,
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(Arguments { file, net, search }: Arguments, json: bool) -> Result<()> {
    let network = read_network(&net)?;
    let start = ConnectFour::default();
    let game = network.shape().game();
    ensure!(
        game == "go" || game == start.name(),
        "{}: the network plays {game}, whose rules are not built in: load it in the program that has them",
        net.display()
    );
    // The devices come first, since a plugin's variables can be set only while there is one thread.
    if game == "go" {
        let mut engine = Engine::new(&network, &search.settings())?;
        let komi = Settings::recorded(&net)?.unwrap_or_default().komi;
        let start = go::Game::new(network.shape().size, komi as f32)?;
        answer(JsonRecords::open(file)?, &start, json, |game| engine.choose(game))
    } else {
        let player = Player::new(&start, &network, &search.settings())?;
        answer(JsonRecords::open(file)?, &start, json, |game| player.choose(game))
    }
}

fn answer<G: Game>(
    mut records: JsonRecords,
    start: &G,
    json: bool,
    mut choose: impl FnMut(&G) -> Result<Choice>,
) -> Result<()> {
    let mut status = StatusLine::new();
    let mut positions = 0;
    while let Some(record) = records.next().transpose()? {
        let choice = replay(&record, start).and_then(|game| choose(&game));
        let choice = choice.map_err(|error| error.at(records.place(record.line)))?;
        let Choice { action, value, .. } = choice;
        let heading = if positions == 0 { "  line  action   value\n" } else { "" };
        let row = format_args!("{heading}{:>6}  {action:>6}  {value:>+6.3}", record.line);
        status.suspend(|| output::result(json, &choice, row))?;
        positions += 1;
        status.show(|| format!("{positions} positions"));
    }
    let advice = r#"there are no positions; write one a line, like {"moves": [3, 3]}"#;
    ensure!(positions > 0, "{}: {advice}", records.name());
    Ok(())
}

fn replay<G: Game>(record: &JsonRecord, start: &G) -> Result<G> {
    let moves = record.get("moves").ok_or_else(|| record.missing("`moves`"))?;
    let moves = Vec::<usize>::deserialize(&*moves)
        .map_err(|error| Error::invalid(format!("`moves` is no list of actions: {error}")))?;
    let mut game = start.clone();
    for (number, action) in (1..).zip(moves) {
        play_checked(&mut game, action).map_err(|error| error.at(format_args!("move {number}")))?;
    }
    Ok(game)
}
