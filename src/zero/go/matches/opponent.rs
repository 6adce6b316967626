//! The other side of a match: any GTP engine, or a random player.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::go::{Color, Game};
use crate::random::Random;
use crate::run::Echo;

const MAX_LINE_BYTES: u64 = 1 << 20;

/// Who an [`Engine`](crate::zero::Engine) plays against.
pub struct Opponent {
    kind: OpponentKind,
}

enum OpponentKind {
    Gtp(GtpProcess),
    Random(Random),
}

/// Dropping it ends the process.
struct GtpProcess {
    name: String,
    child: Child,
    lines: Receiver<String>,
    timeout: Duration,
    _echo: Echo,
}

impl Opponent {
    /// A player that picks evenly among the moves that fill none of its own eyes, or else passes.
    pub fn random(seed: u64) -> Self {
        Self { kind: OpponentKind::Random(Random::new(seed)) }
    }

    /// Starts a GTP engine, which has `timeout` for each answer.
    pub fn program(mut command: Command, timeout: Duration) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let (echo, printed) = Echo::start()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(printed);
        let mut child = command.spawn().at(&name)?;
        drop(command);
        let mut output = BufReader::new(child.stdout.take().expect("a piped output"));
        let (sender, lines) = sync_channel(64);
        let mut program = GtpProcess { name, child, lines, timeout, _echo: echo };
        std::thread::Builder::new().name("opponent".into()).spawn(move || {
            let mut line = Vec::new();
            while let Ok(1..) = output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)
                && sender.send(String::from_utf8_lossy(&line).trim().to_owned()).is_ok()
            {
                line.clear();
            }
        })?;
        let said = [program.ask("name")?, program.ask("version")?];
        let said: Vec<_> = said.into_iter().flatten().filter(|it| !it.is_empty()).collect();
        if !said.is_empty() {
            program.name = said.join(" ").chars().take(80).collect();
        }
        Ok(Self { kind: OpponentKind::Gtp(program) })
    }

    /// What the opponent calls itself.
    pub fn name(&self) -> &str {
        match &self.kind {
            OpponentKind::Gtp(program) => &program.name,
            OpponentKind::Random(_) => "random",
        }
    }

    /// Sends a command that the opponent must accept.
    pub(super) fn tell(&mut self, command: &str) -> Result<()> {
        let OpponentKind::Gtp(program) = &mut self.kind else { return Ok(()) };
        program.require(command).map(drop)
    }

    /// Sends a command that the opponent may refuse.
    pub(super) fn offer(&mut self, command: &str) -> Result<()> {
        let OpponentKind::Gtp(program) = &mut self.kind else { return Ok(()) };
        program.ask(command).map(drop)
    }

    /// The opponent's move, as a GTP vertex.
    pub(super) fn generate(&mut self, game: &Game) -> Result<String> {
        let mover = game.to_move();
        match &mut self.kind {
            OpponentKind::Gtp(program) => program.require(&format!("genmove {}", letter(mover))),
            OpponentKind::Random(random) => {
                let position = game.position();
                let mut moves = game.legal_moves();
                moves.retain(|&it| it < position.pass() && !position.is_eye(it, mover));
                let chosen = moves.get(random.below(moves.len())).copied();
                Ok(position.move_name(chosen.unwrap_or(position.pass())))
            }
        }
    }
}

pub(super) fn letter(color: Color) -> char {
    if color == Color::Black { 'B' } else { 'W' }
}

impl GtpProcess {
    fn require(&mut self, command: &str) -> Result<String> {
        self.ask(command)?.map_err(|reason| {
            Error::invalid(format!("{} refused `{command}`: {reason}", self.name))
        })
    }

    /// The first line of the program's answer, or of its refusal.
    fn ask(&mut self, command: &str) -> Result<Result<String, String>> {
        // A program that is dead shows up below.
        let _ = writeln!(self.child.stdin.as_mut().expect("a piped input"), "{command}");
        let started = Instant::now();
        let mut answer = None;
        loop {
            let name = &self.name;
            let left = self.timeout.saturating_sub(started.elapsed());
            let line = self.lines.recv_timeout(left);
            ensure!(
                !left.is_zero() && line != Err(RecvTimeoutError::Timeout),
                "{name} gave no answer to `{command}` in {:?}; does it speak GTP?",
                self.timeout
            );
            let line = line.map_err(|_| {
                Error::new(ErrorKind::Io, format!("{name} ended before it answered `{command}`"))
            })?;
            // Whatever comes before an answer is a banner or a log.
            match (answer.take(), line.split_at_checked(1)) {
                (Some(answer), _) if line.is_empty() => return Ok(answer),
                (None, Some(("=", text))) => answer = Some(Ok(text.trim().to_owned())),
                (None, Some(("?", text))) => answer = Some(Err(text.trim().to_owned())),
                (earlier, _) => answer = earlier,
            }
        }
    }
}

impl Drop for GtpProcess {
    fn drop(&mut self) {
        self.timeout = Duration::from_millis(500);
        let _ = self.ask("quit");
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
