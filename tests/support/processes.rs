//! Watching, signalling and talking to other processes.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(Instant::now() < deadline, "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn signal(name: &str, process: u32) {
    let mut kill = Command::new("sh");
    assert!(kill.arg("-c").arg(format!("kill -{name} {process}")).status().unwrap().success());
}

/// The parent of a process that has not ended.
pub fn parent(process: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and(fields.next()?.parse().ok())
}

/// A process that ends with the test.
pub struct Running(pub Child);

impl Running {
    /// Those that run a program of their own. Stopping one before that would block its parent.
    pub fn children(&self) -> Vec<u32> {
        let own = self.0.id();
        let command = |process: u32| fs::read(format!("/proc/{process}/cmdline")).ok();
        let all = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        all.filter(|&process| parent(process) == Some(own) && command(process) != command(own))
            .collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Debian puts games where root's PATH does not look.
pub fn games_path() -> String {
    format!("{}:/usr/games", std::env::var("PATH").unwrap_or_default())
}

pub fn game(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.env("PATH", games_path()).args(words);
    command
}

/// An engine that speaks GTP.
pub struct Gtp {
    pub input: ChildStdin,
    output: BufReader<ChildStdout>,
    process: Running,
}

impl Gtp {
    pub fn start(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = Running(spawned.unwrap_or_else(|error| panic!("{command:?}: {error}")));
        let (input, output) = (process.0.stdin.take().unwrap(), process.0.stdout.take().unwrap());
        Self { input, output: BufReader::new(output), process }
    }

    pub fn line(&mut self) -> String {
        (&mut self.output).lines().next().expect("an engine that is alive").unwrap()
    }

    /// The answer's words, or `None` if it refuses.
    pub fn ask(&mut self, command: &str) -> Option<Vec<String>> {
        writeln!(self.input, "{command}").unwrap();
        let lines = std::iter::repeat_with(|| self.line()).take_while(|line| !line.is_empty());
        let answer = lines.collect::<Vec<_>>().join(" ");
        Some(answer.strip_prefix('=')?.split_whitespace().map(String::from).collect())
    }
}
