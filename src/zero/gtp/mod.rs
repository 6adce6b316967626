//! The Go Text Protocol, version 2, with the extensions of KGS and Leela Zero.

mod analysis;
mod board;
mod request;

use std::io::{BufReader, Read, Write};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::time::Instant;

use self::analysis::Analysis;
use self::board::Board;
use self::request::{Request, color, syntax_error};
use super::engine::{Decision, Engine, with_turn};
use crate::error::{Error, Result};
use crate::go::Color;

const COMMANDS: &[&str] = &[
    "genmove",
    "kgs-genmove_cleanup",
    "known_command",
    "list_commands",
    "lz-analyze",
    "lz-genmove_analyze",
    "name",
    "protocol_version",
    "quit",
    "version",
];

/// The lines that have come, each with its time of arrival.
struct Inbox {
    lines: Receiver<(Request, Instant)>,
    next: Option<(Request, Instant)>,
}

impl Inbox {
    fn wait(&mut self) -> Option<(Request, Instant)> {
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
    board: Board,
    inbox: Inbox,
    output: W,
}

impl Engine {
    /// Answers GTP until `quit` or the end of `input`.
    pub fn serve_gtp(
        &mut self,
        input: impl Read + Send + 'static,
        output: impl Write,
    ) -> Result<()> {
        let (sender, lines) = sync_channel(64);
        std::thread::Builder::new().name("gtp".into()).spawn(move || {
            let mut input = BufReader::new(input);
            while let Ok(Some(request)) = Request::read(&mut input)
                && sender.send((request, Instant::now())).is_ok()
            {}
        })?;
        let board = Board::new(self.shape().size)?;
        let inbox = Inbox { lines, next: None };
        Session { engine: self, board, inbox, output }.run()
    }
}

impl<W: Write> Session<'_, W> {
    fn run(&mut self) -> Result<()> {
        let mut has_moved = false;
        let mut answered = Instant::now();
        while let Some((request, arrived)) = self.inbox.wait() {
            if !request.is_blank() {
                let Request { id, name, arguments } = &request;
                let arguments =
                    arguments.as_ref().map(|it| it.iter().map(String::as_str).collect::<Vec<_>>());
                let arguments =
                    arguments.ok_or_else(|| Error::invalid("the line is longer than 64 KiB"));
                // A command that waited behind another has not been on the clock.
                let answer =
                    arguments.and_then(|it| self.execute(id, name, &it, arrived.max(answered)));
                match &answer {
                    Ok(Some(text)) => write!(self.output, "={id} {text}\n\n")?,
                    Ok(None) => writeln!(self.output)?,
                    Err(error) => {
                        // It may quote a file.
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
            if self.engine.settings.ponders && has_moved && self.inbox.is_quiet() {
                self.engine.ponder(&self.board.game, |_| self.inbox.is_quiet())?;
            }
        }
        Ok(())
    }

    /// The answer, or `None` if it has been written but for its blank line.
    fn execute(
        &mut self,
        id: &str,
        name: &str,
        arguments: &[&str],
        started: Instant,
    ) -> Result<Option<String>> {
        let mut known = [COMMANDS, board::COMMANDS].concat();
        known.sort_unstable();
        Ok(Some(match (name, arguments) {
            ("protocol_version", []) => "2".into(),
            ("name", []) => "keepfed".into(),
            // Lizzie reads the first word as the version of Leela Zero whose analysis it gets.
            ("version", []) => format!("0.17 compatible, keepfed {}", env!("CARGO_PKG_VERSION")),
            ("known_command", [name]) => known.contains(&&*name.to_lowercase()).to_string(),
            ("list_commands", []) => known.join("\n"),
            ("quit", []) => String::new(),
            // It never takes a stone for dead, so each of its moves is one of the clean-up too.
            ("genmove" | "kgs-genmove_cleanup", [player]) => {
                self.generate(color(player)?, started, None)?
            }
            ("lz-genmove_analyze" | "lz-analyze", _) => {
                let mut analysis = Analysis::parse(arguments, self.board.game.to_move())?;
                writeln!(self.output, "={id}")?;
                self.output.flush()?;
                if name == "lz-analyze" {
                    self.analyze(&mut analysis)?;
                } else {
                    let action = self.generate(analysis.color, started, Some(&mut analysis))?;
                    writeln!(self.output, "play {action}")?;
                }
                return Ok(None);
            }
            _ if board::COMMANDS.contains(&name) => self.board.execute(name, arguments)?,
            _ if COMMANDS.contains(&name) => return Err(syntax_error()),
            _ => return Err(Error::invalid("unknown command")),
        }))
    }

    fn generate(
        &mut self,
        color: Color,
        started: Instant,
        mut analysis: Option<&mut Analysis>,
    ) -> Result<String> {
        let game = with_turn(&self.board.game, color);
        let clock = &mut self.board.clocks[color as usize];
        let budget = clock
            .map(|clock| clock.budget(game.position(), started, self.engine.settings.lag_seconds));
        let decision = self.engine.think(&game, budget, |tree| {
            // An output that has closed shows with the answer.
            analysis.as_mut().map(|analysis| analysis.report_if_due(tree, &mut self.output));
        })?;
        if let Some(analysis) = analysis {
            analysis.report(self.engine.ponder(&game, |_| false)?, &mut self.output);
        }
        clock.iter_mut().for_each(|clock| clock.spend(started.elapsed().as_secs_f64(), 1));
        let Decision::Play(action) = decision else { return Ok("resign".into()) };
        self.board.game.play_as(color, action)?;
        Ok(game.position().move_name(action))
    }

    /// It goes on until another line comes.
    fn analyze(&mut self, analysis: &mut Analysis) -> Result<()> {
        let game = with_turn(&self.board.game, analysis.color);
        let Self { engine, inbox, output, .. } = &mut *self;
        let tree = engine
            .ponder(&game, |tree| analysis.report_if_due(tree, output) && inbox.is_quiet())?;
        // With a full tree, or at once, there is a last report.
        if inbox.is_quiet() || !analysis.has_reported {
            analysis.report(tree, output);
        }
        inbox.next = inbox.wait();
        Ok(())
    }
}
