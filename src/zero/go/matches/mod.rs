//! Games against another engine, by Tromp and Taylor's rules and our own count.

mod games_file;
mod opponent;

pub use games_file::GamesFile;
pub use opponent::Opponent;
use opponent::letter;
use serde::Serialize;

use super::gtp::rules;
use super::self_play::max_moves;
use super::{Decision, Engine};
use crate::error::Result;
use crate::go::sgf::{Outcome, Record};
use crate::go::{Color, Game};
use crate::random::Random;
use crate::zero::Elo;

/// A match so far, from the engine's side.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// Finished games.
    pub games: usize,
    /// The games that the engine won.
    pub wins: usize,
    /// The games that nobody won.
    pub draws: usize,
    /// Of the wins, those in which the opponent made an illegal move.
    pub forfeits: usize,
    /// How far the engine is ahead, once there is a game.
    pub elo: Option<Elo>,
}

/// An engine and its opponent, who take Black in turns. The engine has Black first.
///
/// ```no_run
/// # use keepfed::{model::Network, zero::{Engine, EngineSettings, Match, Opponent}};
/// let engine = Engine::new(&Network::shipped(), &EngineSettings::default())?;
/// let mut contest = Match::new(engine, Opponent::random(1), 7.5)?;
/// let sgf = contest.play(|_| {})?;
/// println!("{sgf}\n{} won", contest.score().wins);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub struct Match {
    engine: Engine,
    opponent: Opponent,
    start: Game,
    score: Score,
}

impl Match {
    /// On the board of the engine's network.
    pub fn new(engine: Engine, opponent: Opponent, komi: f32) -> Result<Self> {
        let start = Game::new(engine.shape().size, komi)?;
        Ok(Self { engine, opponent, start, score: Score::default() })
    }

    /// The games so far.
    pub fn score(&self) -> &Score {
        &self.score
    }

    /// Plays the next game. It is counted as it stands, with no stone taken for dead, after two
    /// passes or twice as many moves as there are points. `observe` gets each move's number.
    pub fn play(&mut self, mut observe: impl FnMut(usize)) -> Result<Record> {
        let Self { engine, opponent, start, score } = self;
        let mut game = start.clone();
        let mut moves = Vec::new();
        let size = start.position().size();
        opponent.tell(&format!("boardsize {size}"))?;
        opponent.tell("clear_board")?;
        opponent.tell(&format!("komi {}", game.komi()))?;
        // These would leave dead stones on the board, unless they are told.
        if ["keepfed", "KataGo"].iter().any(|name| opponent.name().starts_with(name)) {
            opponent.offer(&format!("kata-set-rules {}", rules::describe(game.rules())))?;
        }
        engine.reseed(Random::new(score.games as u64).next_u64());
        let own = [Color::Black, Color::White][score.games % 2];
        let outcome = loop {
            let mover = game.to_move();
            if game.is_over() || moves.len() >= max_moves(size) {
                break Outcome::of(&game);
            }
            let action = if mover == own {
                let Decision::Play(action) = engine.decide(&game)? else {
                    break Outcome::Resignation(own.opponent());
                };
                let vertex = game.position().move_name(action);
                opponent.tell(&format!("play {} {vertex}", letter(own)))?;
                action
            } else {
                let answer = opponent.generate(&game)?;
                if answer.eq_ignore_ascii_case("resign") {
                    break Outcome::Resignation(own);
                }
                game.position().parse_move(&answer).map_err(|it| it.at(opponent.name()))?
            };
            if game.play(action).is_err() {
                score.forfeits += 1;
                break Outcome::Forfeit(own);
            }
            moves.push((mover, action));
            observe(moves.len());
        };

        score.games += 1;
        score.wins += usize::from(outcome.result(own) > 0.0);
        score.draws += usize::from(outcome.result(own) == 0.0);
        score.elo = Some(Elo::of(score.wins as f64 + score.draws as f64 / 2.0, score.games));
        let mut record = Record::new(&game, moves);
        record.outcome = Some(outcome);
        record.players = [Color::Black, Color::White]
            .map(|it| if it == own { "keepfed" } else { opponent.name() }.to_owned());
        Ok(record)
    }
}
