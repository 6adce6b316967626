pub mod flags;
mod moves;
mod play;
pub mod train;

use keepfed::Result;

/// AlphaZero for Connect Four and Go: self-play training, and play
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  keepfed zero train --set game=connect_four")]
pub enum Command {
    /// Learn a game by self-play: go, or with --set game=connect_four that one
    #[command(
        after_help = "Example:\n  keepfed zero train --set game=connect_four --set stop.minutes=5"
    )]
    Train(train::Arguments),
    Move(moves::Arguments),
    Play(play::Arguments),
}

pub fn run(command: Command, json: bool) -> Result<()> {
    match command {
        Command::Train(arguments) => train::run(arguments, json),
        Command::Move(arguments) => moves::run(arguments, json),
        Command::Play(arguments) => play::run(arguments),
    }
}
