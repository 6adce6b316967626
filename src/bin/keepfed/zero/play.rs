use std::io;
use std::path::PathBuf;

use keepfed::games::ConnectFour;
use keepfed::mcts::{Game, play_checked};
use keepfed::zero::{Player, read_network};
use keepfed::{Error, Result};

use super::flags::SearchFlags;
use crate::output;

const INVITATION: &str = "your column, 0 to 6 (or undo, or quit): ";

/// Play Connect Four against a network, in the terminal
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed zero play --net runs/connect_four --second")]
pub struct Arguments {
    /// A run's folder, a checkpoint or a network
    #[arg(long, value_name = "RUN_DIR", default_value = "runs/connect_four")]
    net: PathBuf,
    /// Let the network begin
    #[arg(long)]
    second: bool,
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(Arguments { net, second, search }: Arguments) -> Result<()> {
    let mut game = ConnectFour::default();
    let player = Player::new(&game, &read_network(net)?, &search.settings())?;
    output::line(format_args!("You are {}.", if second { 'O' } else { 'X' }))?;
    // The states in which it was the user's turn.
    let mut earlier = Vec::new();
    let mut is_users_turn = !second;
    while game.outcome().is_none() {
        if is_users_turn {
            let Some(next) = ask(game, &mut earlier)? else { return Ok(()) };
            game = next;
        } else {
            let choice = player.choose(&game)?;
            output::line(format_args!(
                "keepfed plays {}, and expects {:+.2}",
                choice.action, choice.value
            ))?;
            game.play(choice.action);
        }
        is_users_turn = !is_users_turn;
    }
    let verdict = match game.outcome() {
        Some(0.0) => "A draw.",
        _ if is_users_turn => "keepfed wins.",
        _ => "You win.",
    };
    output::line(format_args!("\n{game}\n\n{verdict}"))
}

/// The state after the user's move, unless the user leaves.
fn ask(mut game: ConnectFour, earlier: &mut Vec<ConnectFour>) -> Result<Option<ConnectFour>> {
    output::line(format_args!("\n{game}\n"))?;
    output::invitation(INVITATION);
    for line in io::stdin().lines() {
        let line = line.map_err(|error| Error::from(error).at("standard input"))?;
        match line.trim_start_matches('\u{feff}').trim() {
            "quit" | "q" => break,
            "undo" | "u" => {
                game = earlier.pop().unwrap_or(game);
                output::line(format_args!("\n{game}\n"))?;
            }
            word => {
                let before = game;
                match word.parse().map(|column| play_checked(&mut game, column)) {
                    Ok(Ok(())) => {
                        earlier.push(before);
                        return Ok(Some(game));
                    }
                    _ => output::note(format_args!("{word:?} is no column with room in it")),
                }
            }
        }
        output::invitation(INVITATION);
    }
    Ok(None)
}
