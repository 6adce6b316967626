//! `keepfed ring read` acknowledges only what was taken from its output.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use crate::command::Folder;
use crate::support::*;

/// Their lines are more than a pipe holds.
const RECORDS: usize = 2000;

fn lines(from: usize) -> String {
    (from..RECORDS).map(|number| format!("{number:047}\n")).collect()
}

fn filled() -> Folder {
    let folder = Folder::with_lanes("--lanes 1 --lane-bytes 256KiB");
    folder.succeed("write r", lines(0).as_bytes());
    folder
}

fn acknowledged(folder: &Folder) -> usize {
    lane_status(&folder.ring(), 0).acknowledged as usize
}

/// Drains the ring in a shell, with `redirection` after the command. Returns what the command
/// said, and its status as the last line.
fn drain_into(folder: &Folder, redirection: &str) -> String {
    let script =
        format!("drain() {{ \"$0\" ring read r --drain; echo $? >&2; }}; drain {redirection}");
    let mut shell = Command::new("sh");
    shell.current_dir(&folder.0).args(["-c", &script, env!("CARGO_BIN_EXE_keepfed")]);
    String::from_utf8(shell.output().unwrap().stderr).unwrap()
}

#[test]
fn an_output_that_takes_nothing_is_an_error_and_costs_no_record() {
    let folder = filled();
    for (redirection, cause) in [
        (">&-", "it is closed"),
        ("1</dev/null", "Bad file descriptor"),
        (">/dev/full", "No space left"),
        ("| true", "its reader has left"),
        ("| sleep 0.2", "its reader has left"),
    ] {
        let said = drain_into(&folder, redirection);
        assert!(said.contains(cause) && said.ends_with("\n1\n"), "{redirection}: {said}");
        assert_eq!(acknowledged(&folder), 0, "{redirection}");
    }
    assert!(folder.succeed("read r --drain", b"") == lines(0).as_bytes());
}

#[test]
fn head_takes_only_the_records_that_it_shows() {
    let folder = filled();
    drain_into(&folder, "| head -1 > shown");
    drain_into(&folder, "| head >> shown");
    assert_eq!(acknowledged(&folder), 11);
    drain_into(&folder, "| cat >> shown");
    assert!(fs::read_to_string(folder.0.path().join("shown")).unwrap() == lines(0));
}

#[test]
fn a_reader_that_leaves_a_pipe_or_a_socket_halfway_misses_nothing() {
    let (pipe_reader, pipe_writer) = std::io::pipe().unwrap();
    let (socket_reader, socket_writer) = UnixStream::pair().unwrap();
    let ends: [(OwnedFd, OwnedFd); 2] =
        [(pipe_reader.into(), pipe_writer.into()), (socket_reader.into(), socket_writer.into())];
    for (reading_end, writing_end) in ends {
        let folder = filled();
        let mut command = folder.command("read r --drain");
        let mut child = command.stdout(writing_end).stderr(Stdio::null()).spawn().unwrap();
        let mut thousand_and_a_half = vec![0; 1000 * 48 + 24];
        File::from(reading_end).read_exact(&mut thousand_and_a_half).unwrap();
        assert!(!child.wait().unwrap().success());

        let acknowledged = acknowledged(&folder);
        assert!((900..=1000).contains(&acknowledged), "{acknowledged}");
        assert!(folder.succeed("read r --drain", b"") == lines(acknowledged).as_bytes());
    }
}

#[test]
fn a_file_a_pipe_and_dev_null_drain_the_ring() {
    for redirection in ["> all", "| cat > all", ">/dev/null", "1<>/dev/null"] {
        let folder = filled();
        assert_eq!(drain_into(&folder, redirection), "0\n");
        assert_eq!(acknowledged(&folder), RECORDS, "{redirection}");
        if redirection.ends_with("all") {
            assert!(fs::read_to_string(folder.0.path().join("all")).unwrap() == lines(0));
        }
    }
}

#[test]
fn a_terminal_drains_the_ring() {
    let folder = filled();
    let (screen, terminal) = crate::process::terminal();
    let mut child = folder.command("read r --drain").stdout(terminal).spawn().unwrap();
    let shown = BufReader::new(&screen).lines().take(RECORDS).map(Result::unwrap);
    assert!(shown.eq(lines(0).lines()));
    assert!(child.wait().unwrap().success());
    assert_eq!(acknowledged(&folder), RECORDS);
}
