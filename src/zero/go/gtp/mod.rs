//! The Go Text Protocol, version 2, with the extensions of KGS, Leela Zero and KataGo.

mod analysis;
mod board;
mod request;
pub(super) mod rules;

use std::io::{BufReader, Read, Write};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::time::Instant;

use self::analysis::Analysis;
use self::board::GtpBoard;
use self::request::{GtpRequest, color};
use super::engine::{Decision, Engine, Manner, Turn};
use crate::error::{Error, Result};
use crate::go::{Color, Game};

/// In the order of `list_commands`.
const COMMANDS: &str = "boardsize clear_board final_score final_status_list fixed_handicap genmove \
    kata-analyze kata-genmove_analyze kata-get-rules kata-set-rules kgs-genmove_cleanup kgs-rules \
    kgs-time_settings known_command komi list_commands loadsgf lz-analyze \
    lz-genmove_analyze name place_free_handicap play protocol_version quit set_free_handicap \
    showboard time_left time_settings undo version";

/// The lines that have come, and are not yet answered.
struct Inbox {
    lines: Receiver<GtpRequest>,
    next: Option<GtpRequest>,
}

impl Inbox {
    fn wait(&mut self) -> Option<GtpRequest> {
        self.next.take().or_else(|| self.lines.recv().ok())
    }

    /// Whether nothing has come, not even the end.
    fn is_quiet(&mut self) -> bool {
        self.next.is_none()
            && self.lines.try_recv().map(|line| self.next = Some(line)) == Err(TryRecvError::Empty)
    }
}

struct Session<'a, W> {
    engine: &'a mut Engine,
    board: GtpBoard,
    inbox: Inbox,
    output: W,
}

impl Engine {
    /// Answers GTP until `quit` or the end of `input`.
    ///
    /// ```no_run
    /// # use keepfed::{model::Network, zero::{Engine, EngineSettings}};
    /// let mut engine = Engine::new(&Network::shipped(), &EngineSettings::default())?;
    /// engine.serve_gtp(std::io::stdin(), std::io::stdout())?;
    /// # Ok::<(), keepfed::Error>(())
    /// ```
    pub fn serve_gtp(
        &mut self,
        input: impl Read + Send + 'static,
        output: impl Write,
    ) -> Result<()> {
        let (sender, lines) = sync_channel(64);
        std::thread::Builder::new().name("gtp".into()).spawn(move || {
            let mut input = BufReader::new(input);
            while let Ok(Some(request)) = GtpRequest::read(&mut input)
                && sender.send(request).is_ok()
            {}
        })?;
        let board = GtpBoard::new(self.shape().size, self.settings().rules)?;
        let inbox = Inbox { lines, next: None };
        Session { engine: self, board, inbox, output }.run()
    }
}

impl<W: Write> Session<'_, W> {
    fn run(&mut self) -> Result<()> {
        let mut has_moved = false;
        let mut answered = Instant::now();
        while let Some(request) = self.inbox.wait() {
            if !request.is_blank() {
                let GtpRequest { id, name, arrived, .. } = &request;
                // A command that waited behind another has not been on the clock.
                let answer = self.execute(&request, answered.max(*arrived));
                match &answer {
                    Ok(Some(text)) => write!(self.output, "={id} {text}\n\n")?,
                    Ok(None) => writeln!(self.output)?,
                    Err(error) => {
                        // The message may quote a file.
                        let message = crate::run::printable(&error.to_string()).replace('\n', " ");
                        write!(self.output, "?{id} {message}\n\n")?
                    }
                }
                self.output.flush()?;
                answered = Instant::now();
                if name == "quit" && answer.is_ok() {
                    break;
                }
                has_moved =
                    name.contains("genmove") && answer.is_ok() || has_moved && name == "time_left";
            }
            if self.engine.settings().ponders && has_moved && self.inbox.is_quiet() {
                self.engine.ponder(&self.board.game, None, |_| self.inbox.is_quiet())?;
            }
        }
        Ok(())
    }

    /// The answer, or `None` if it has been written but for its blank line.
    fn execute(&mut self, request: &GtpRequest, started: Instant) -> Result<Option<String>> {
        let GtpRequest { id, name, arguments: Some(arguments), .. } = request else {
            return Err(Error::invalid("the line is longer than 64 KiB"));
        };
        let name = name.as_str();
        let arguments = &Vec::from_iter(arguments.iter().map(String::as_str))[..];
        let is_known = |name: &str| COMMANDS.split(' ').any(|known| known == name);
        Ok(Some(match (name, arguments) {
            ("protocol_version", []) => "2".into(),
            ("name", []) => "keepfed".into(),
            // Lizzie reads the first word as the version of Leela Zero whose analysis it gets.
            ("version", []) => format!("0.17 compatible, keepfed {}", env!("CARGO_PKG_VERSION")),
            ("known_command", [name]) => is_known(&name.to_lowercase()).to_string(),
            ("list_commands", []) => COMMANDS.replace(' ', "\n"),
            ("quit", []) => String::new(),
            ("genmove", [player]) => self.generate(color(player)?, Manner::Usual, started, None)?,
            ("kgs-genmove_cleanup", [player]) => {
                self.generate(color(player)?, Manner::CleanUp, started, None)?
            }
            ("lz-genmove_analyze" | "lz-analyze" | "kata-genmove_analyze" | "kata-analyze", _) => {
                let to_move = self.board.game.to_move();
                let mut analysis = Analysis::parse(name, arguments, to_move, self.engine)?;
                if analysis.tally.is_some() {
                    // A tree that is kept has leaves that the tally has not seen.
                    self.engine.forget_tree();
                }
                writeln!(self.output, "={id}")?;
                self.output.flush()?;
                if name.ends_with("-analyze") {
                    self.analyze(&mut analysis)?;
                } else {
                    let action =
                        self.generate(analysis.color, Manner::Usual, started, Some(&mut analysis))?;
                    writeln!(self.output, "play {action}")?;
                }
                return Ok(None);
            }
            _ if is_known(name) => self.board.execute(name, arguments, self.engine)?,
            _ => return Err(Error::invalid("unknown command")),
        }))
    }

    fn generate(
        &mut self,
        color: Color,
        manner: Manner,
        started: Instant,
        mut analysis: Option<&mut Analysis>,
    ) -> Result<String> {
        let game = with_turn(&self.board.game, color);
        let clock = &mut self.board.clocks[color as usize];
        let lag_seconds = self.engine.settings().lag_seconds;
        let budget = clock.map(|clock| clock.budget(game.position(), started, lag_seconds));
        let tally = analysis.as_ref().and_then(|analysis| analysis.tally.clone());
        let turn = Turn { budget, manner, tally: tally.as_deref() };
        let choice = self.engine.think(&game, turn, |tree, has_ended| {
            // An output that has closed shows with the answer.
            analysis.as_mut().map(|analysis| match has_ended {
                true => analysis.report(tree, &mut self.output),
                false => analysis.report_if_due(tree, &mut self.output),
            });
        })?;
        clock.iter_mut().for_each(|clock| clock.spend(started.elapsed().as_secs_f64(), 1));
        let Decision::Play(action) = self.engine.decision(&game, choice) else {
            return Ok("resign".into());
        };
        self.board.game.play_as(color, action)?;
        Ok(game.position().move_name(action))
    }

    /// Searches and reports until another line comes.
    fn analyze(&mut self, analysis: &mut Analysis) -> Result<()> {
        let game = with_turn(&self.board.game, analysis.color);
        let Self { engine, inbox, output, .. } = &mut *self;
        let tally = analysis.tally.clone();
        let tree = engine.ponder(&game, tally.as_deref(), |tree| {
            analysis.report_if_due(tree, output) && inbox.is_quiet()
        })?;
        // With a full tree, or at once, there is a last report.
        if inbox.is_quiet() || !analysis.has_reported {
            analysis.report(tree, output);
        }
        inbox.next = inbox.wait();
        Ok(())
    }
}

/// `game` with `color` to move. After two passes the game goes on, as to remove dead stones.
fn with_turn(game: &Game, color: Color) -> Game {
    let mut game = game.clone();
    game.set_to_move(color);
    game
}
