//! The commands that ask for no move: the board, its history, its count and the clocks.

use super::request::{color, number, seconds, syntax_error, vertex};
use super::rules;
use crate::error::{Error, Result, ensure};
use crate::go::sgf::{self, Outcome};
use crate::go::{Game, Position, Rules, handicap};
use crate::zero::go::engine::{Clock, Engine, TimeControl};

pub(super) struct GtpBoard {
    pub(super) game: Game,
    /// Those of each new game. A record's own apply to its game alone.
    rules: Rules,
    control: Option<TimeControl>,
    /// Whether the controller has said that there is no limit.
    is_untimed: bool,
    /// Black's, then White's.
    pub(super) clocks: [Option<Clock>; 2],
}

impl GtpBoard {
    pub(super) fn new(size: usize, rules: Rules) -> Result<Self> {
        let mut game = Game::new(size, 7.5)?;
        game.set_rules(rules);
        Ok(Self { game, rules, control: None, is_untimed: false, clocks: [None; 2] })
    }

    /// Any other command is a syntax error. After an error nothing has changed.
    pub(super) fn execute(
        &mut self,
        name: &str,
        arguments: &[&str],
        engine: &mut Engine,
    ) -> Result<String> {
        let position = *self.game.position();
        let komi = self.game.komi();
        let size = position.size();
        match (name, arguments) {
            ("boardsize", [wanted]) => {
                let wanted = number(wanted)?;
                let game =
                    Game::new(wanted, komi).and_then(|it| engine.set_size(wanted).map(|()| it));
                self.begin(game.map_err(|error| error.at("unacceptable size"))?);
            }
            ("clear_board", []) => self.begin(Game::new(size, komi)?),
            ("komi", [komi]) => {
                let komi = Some(number::<f32>(komi)?).filter(|it| it.abs() <= 1000.0);
                self.game.set_komi(komi.ok_or_else(syntax_error)?)?;
            }
            ("play", [player, action]) if action.eq_ignore_ascii_case("resign") => {
                color(player).map(drop)?
            }
            ("play", [player, action]) => {
                let player = color(player)?;
                let action = vertex(action, &position, "illegal move")?;
                self.game.play_as(player, action).map_err(|_| Error::invalid("illegal move"))?;
            }
            ("undo", []) => {
                ensure!(self.game.undo(), "cannot undo");
            }
            ("fixed_handicap" | "place_free_handicap", [count]) => {
                let count = number(count)?;
                self.ensure_empty()?;
                let place =
                    if name == "fixed_handicap" { Game::with_handicap } else { free_handicap };
                self.set(
                    place(size, komi, count)
                        .map_err(|_| Error::invalid("invalid number of stones"))?,
                );
                return Ok(stones(self.game.position(), |_| true).join(" "));
            }
            ("set_free_handicap", words) => {
                let points = words.iter().map(|word| vertex(word, &position, "bad vertex list"));
                let points = points.collect::<Result<Vec<_>>>()?;
                self.ensure_empty()?;
                let game = Game::with_free_handicap(size, komi, &points);
                self.set(game.map_err(|_| Error::invalid("bad vertex list"))?);
            }
            ("loadsgf", [_, ..]) => {
                let loaded = load(arguments, komi, engine);
                let (game, rules) = loaded.map_err(|error| error.at("cannot load file"))?;
                self.begin(game);
                self.game.set_rules(rules.unwrap_or(self.rules));
            }
            ("kgs-rules" | "kata-set-rules", [_, ..]) => {
                self.rules = rules::parse(arguments)?;
                self.game.set_rules(self.rules);
            }
            ("kata-get-rules", []) => return Ok(rules::describe(self.game.rules())),
            ("final_score", []) => {
                return Ok(Outcome::Score(engine.count(&self.game)?.score).to_string());
            }
            ("final_status_list", [status]) => {
                let status = status.to_ascii_lowercase();
                ensure!(["alive", "dead", "seki"].contains(&&*status), "syntax error");
                let count = engine.count(&self.game)?;
                let status_of =
                    |point| match (count.dead.contains(&point), count.seki.contains(&point)) {
                        (true, _) => "dead",
                        (_, true) => "seki",
                        _ => "alive",
                    };
                return Ok(stones(&position, |point| status_of(point) == status).join("\n"));
            }
            ("showboard", []) => return Ok(format!("\n{position}")),
            ("time_settings", &[main, period, stones]) => {
                self.set_control([main, period, stones], false)?
            }
            ("kgs-time_settings", [system, rest @ ..]) => {
                let system = system.to_ascii_lowercase();
                let times = match (&*system, rest) {
                    ("none", []) => ["0", "1", "0"],
                    ("absolute", &[main]) => [main, "0", "0"],
                    ("canadian" | "byoyomi", &[main, period, count]) => [main, period, count],
                    _ => return Err(syntax_error()),
                };
                self.set_control(times, system == "byoyomi")?
            }
            ("time_left", [player, left, count]) => {
                let player = color(player)?;
                let magnitude = seconds(left.trim_start_matches('-'))?;
                let count = number(count)?;
                if self.is_untimed {
                    return Ok(String::new());
                }
                // Some servers count on below zero.
                let left = if left.starts_with('-') { 0.0 } else { magnitude };
                // Without any settings, the time that is left is all that can be counted on.
                let absolute = TimeControl { main_seconds: left, ..TimeControl::default() };
                self.clocks[player as usize].get_or_insert(Clock::new(absolute)).set(left, count);
            }
            _ => return Err(syntax_error()),
        }
        Ok(String::new())
    }

    fn set(&mut self, mut game: Game) {
        game.set_rules(self.rules);
        self.game = game;
    }

    fn begin(&mut self, game: Game) {
        self.set(game);
        self.clocks = [self.control.map(Clock::new); 2];
    }

    fn ensure_empty(&self) -> Result<()> {
        ensure!(stones(self.game.position(), |_| true).is_empty(), "board not empty");
        Ok(())
    }

    fn set_control(
        &mut self,
        [main, period, count]: [&str; 3],
        counts_periods: bool,
    ) -> Result<()> {
        let main_seconds = seconds(main)?;
        let period = seconds(period)?;
        let count = number::<u32>(count)?;
        let mut control = TimeControl { main_seconds, counts_periods, ..TimeControl::default() };
        if count > 0 && period > 0.0 {
            control.period_seconds = period;
            control.stones = if counts_periods { 1 } else { count };
        }
        // GTP's way to say that there is no limit; and no time at all can only mean the same.
        self.is_untimed = period > 0.0 && count == 0 && !counts_periods
            || main_seconds + control.period_seconds == 0.0;
        self.control = (!self.is_untimed).then_some(control);
        self.clocks = [self.control.map(Clock::new); 2];
        Ok(())
    }
}

fn stones(position: &Position, is_listed: impl Fn(usize) -> bool) -> Vec<String> {
    let points = (0..position.pass()).filter(|&it| position.stone(it).is_some() && is_listed(it));
    points.map(|point| position.move_name(point)).collect()
}

/// The fixed handicap as far as it goes, and then each stone as far from the others and from the
/// edge as it can be.
fn free_handicap(size: usize, komi: f32, count: usize) -> Result<Game> {
    ensure!((2..size * size).contains(&count), "no such handicap");
    let fixed = (2..=count.min(9)).rev().find_map(|count| handicap::points(size, count).ok());
    let mut points = fixed.unwrap_or_default();
    while points.len() < count {
        let room = |&point: &usize| {
            let row = point / size;
            let column = point % size;
            let edge = 1 + row.min(column).min(size - 1 - row.max(column));
            let squared = |other: &usize| {
                row.abs_diff(other / size).pow(2) + column.abs_diff(other % size).pow(2)
            };
            points.iter().map(squared).fold(edge * edge, usize::min)
        };
        points.extend((0..size * size).max_by_key(room));
    }
    Game::with_free_handicap(size, komi, &points)
}

/// The first game of a file, up to the move with the number that may follow its name, and the
/// rules that it names. The `engine` takes its size.
fn load(words: &[&str], komi: f32, engine: &mut Engine) -> Result<(Game, Option<Rules>)> {
    // GTP has no quotes, so a name with spaces comes as several words.
    let (name, moves) = match words {
        [name @ .., last] if !name.is_empty() && last.bytes().all(|it| it.is_ascii_digit()) => {
            (name, last.parse().unwrap_or(usize::MAX).saturating_sub(1))
        }
        _ => (words, usize::MAX),
    };
    let name = name.join(" ");
    let path = crate::files::expand_home(name.trim_matches('"'));
    // A pipe or a terminal would never answer.
    ensure!(path.is_file(), "{} is no file", path.display());
    let record = sgf::read(path)?.swap_remove(0)?;
    let game = record.replay(moves, komi, |_, _| {})?;
    engine.set_size(record.start.size()).map(|()| (game, record.rules))
}
