//! A child process that answers one request in JSON, so that a plugin's crash is only an error.

use std::io::{self, Write};
use std::process::{Child, ChildStdin, Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{At, Error, Result};

/// Starts `command` with its outputs piped, and sends it `request`. The child ends when the
/// returned input closes.
pub(super) fn ask(mut command: Command, request: &impl Serialize) -> Result<(Child, ChildStdin)> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().at(command.get_program().display())?;
    let mut input = child.stdin.take().expect("a piped input");
    // A child that is dead already says more by its exit status.
    let _ = writeln!(input, "{}", serde_json::json!(request));
    Ok((child, input))
}

/// The child's end of [`ask`].
pub(super) fn read_request<T: DeserializeOwned>() -> Result<T> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    serde_json::from_str(&line).map_err(|error| Error::invalid(format!("no request: {error}")))
}

/// After a colon, the line of a crashed plugin's `log` that says why: the fatal one, or else the last.
pub(super) fn crash_cause(log: &str) -> String {
    let fatal = log.lines().find(|line| line.starts_with('F') || line.contains("Check failed"));
    fatal.or(log.lines().last()).map(|line| format!(": {line}")).unwrap_or_default()
}
