//! `keepfed ring`.

use std::fs;
use std::io::{BufRead, BufReader, Seek, Write};
use std::process::{Command, Output, Stdio};

use keepfed::ring::Ring;
use serde_json::{Value, json};

use crate::process::Child;
use crate::support::*;

/// A folder to run commands in, with a ring called `r`.
pub struct Folder(pub tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self::with_lanes("--lanes 2 --lane-bytes 64KiB")
    }

    pub fn with_lanes(flags: &str) -> Self {
        let folder = Self(tempfile::tempdir_in("/dev/shm").unwrap());
        folder.succeed(&format!("create r {flags}"), b"");
        folder
    }

    pub fn ring(&self) -> Ring {
        Ring::open(self.0.path().join("r")).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_keepfed"));
        command.current_dir(&self.0).arg("ring").args(arguments.split(' '));
        command
    }

    fn run(&self, arguments: &str, input: &[u8]) -> Output {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input).and_then(|()| file.rewind()).unwrap();
        self.command(arguments).stdin(file).output().unwrap()
    }

    pub fn succeed(&self, arguments: &str, input: &[u8]) -> Vec<u8> {
        let output = self.run(arguments, input);
        assert!(output.status.success(), "{output:?}");
        output.stdout
    }

    /// What a command that succeeds says on standard error.
    fn warnings(&self, arguments: &str, input: &[u8]) -> String {
        let output = self.run(arguments, input);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    fn fail(&self, arguments: &str, input: &[u8], wanted: &str) {
        let output = self.run(arguments, input);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(wanted), "{message}");
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_slice(&self.succeed(&format!("{arguments} --json"), b"")).unwrap()
    }
}

#[test]
fn lines_come_out_byte_for_byte_and_once() {
    let folder = Folder::new();
    folder.succeed("write r", b"one\n\n\xff\0two\r\nno newline");
    folder.succeed("create r --lanes 2 --lane-bytes 65536", b"");
    assert_eq!(folder.succeed("read r --count 2", b""), b"one\n\n");
    assert_eq!(folder.succeed("read r --drain", b""), b"\xff\0two\r\nno newline\n");
    assert_eq!(folder.succeed("read r --drain", b""), b"");

    folder.succeed("write r --lane 1", b"a \"b\"\n\xff\n");
    assert_eq!(
        folder.json("read r --count 1"),
        json!({"lane": 1, "position": 0, "text": "a \"b\""})
    );
    assert_eq!(folder.json("read r --count 1")["bytes"], json!([255]));
    let report = folder.json("inspect r");
    assert_eq!(
        [&report["lanes"], &report["committed"], &report["by_lane"][1]["committed"]],
        [2, 6, 2]
    );
    let table = String::from_utf8(folder.succeed("inspect r", b"")).unwrap();
    assert!(table.lines().last().unwrap().split_whitespace().eq("all 0 6 6 0 0 0".split(' ')));
}

#[test]
fn lines_arrive_at_once_and_a_full_lane_waits_for_the_reader() {
    let folder = Folder::new();
    let mut writer = Child::spawn(&mut folder.command("write r"));
    let long = "x".repeat(40_000);
    writer.send(&long);
    writer.send(&long);
    writer.expect("lane 0 is full; waiting for `keepfed ring read`");

    let mut reader = Child::spawn(folder.command("read r").stdout(Stdio::piped()));
    let mut lines = BufReader::new(reader.process.stdout.take().unwrap()).lines();
    assert!(lines.by_ref().take(2).all(|line| line.unwrap() == long));
    writer.send("live");
    assert_eq!(lines.next().unwrap().unwrap(), "live");
    writer.finish();
}

#[test]
fn what_could_not_be_printed_stays_in_the_ring() {
    let folder = Folder::new();
    folder.succeed("write r", b"kept\n");
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output = folder.command("read r --drain --log l").stdout(full).output().unwrap();
    assert!(output.stderr.starts_with(b"keepfed: standard output: "), "{output:?}");
    assert_eq!(folder.succeed("read r --drain --log l", b""), b"kept\n");
    assert_eq!(folder.succeed("log l", b""), b"kept\n");
}

#[test]
fn two_writers_get_two_lanes_and_two_readers_cannot_share_a_log() {
    let folder = Folder::new();
    folder.succeed("create other --lanes 1", b"");
    let mut reader = Child::spawn(folder.command("read r --log l --json").stdout(Stdio::piped()));
    let mut lines = BufReader::new(reader.process.stdout.take().unwrap()).lines();
    let mut writers = Vec::new();
    for lane in 0..2 {
        let mut writer = Child::spawn(&mut folder.command("write r"));
        writer.send("line");
        let record: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert_eq!(record["lane"], lane);
        writers.push(writer);
    }
    folder.fail("read other --drain --log l", b"", "the place of the log's writer is taken");
}

#[test]
fn a_killed_producers_half_line_is_named_or_refused() {
    let folder = Folder::new();
    let after_a_kill = |arguments| {
        let mut producer = Command::new("sh");
        producer.args(["-c", "printf 'whole\\nhal'; kill -KILL $$"]).stdout(Stdio::piped());
        let mut producer = producer.spawn().unwrap();
        let output = folder.command(arguments).stdin(producer.stdout.take().unwrap()).output();
        producer.wait().unwrap();
        let output = output.unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let (succeeded, said) = after_a_kill("write r");
    assert!(succeeded && said.contains("line 2 has no line feed"), "{said}");
    assert_eq!(folder.succeed("read r --drain", b""), b"whole\nhal\n");

    let (succeeded, said) = after_a_kill("write r --whole-lines");
    assert!(!succeeded && said.contains("after 3 bytes without a line feed"), "{said}");
    assert_eq!(folder.succeed("read r --drain", b""), b"whole\n");

    assert!(folder.warnings("write r", b"a\nb").contains("line 2 has no line feed"));
    assert_eq!(folder.warnings("write r --whole-lines", b"c\n"), "");
    assert_eq!(folder.succeed("read r --drain", b""), b"a\nb\nc\n");
}

#[test]
fn a_record_that_would_read_as_two_is_a_warning() {
    let folder = Folder::new();
    folder.ring().writer().unwrap().try_write(b"one\nrecord").unwrap();
    assert!(folder.warnings("read r --drain", b"").contains("use --json"));
}

#[test]
fn a_log_keeps_its_retention_and_tells_damage_from_an_unfinished_write() {
    let folder = Folder::new();
    let path = |name: &str| folder.0.path().join("l").join(name);
    folder.succeed("write r", b"first\nlast\n");
    assert_eq!(folder.warnings("read r --drain --log l --retain-bytes 100GiB", b""), "");
    assert_eq!(folder.warnings("read r --drain --log l", b""), "");
    assert_eq!(
        fs::read(path("log.retention")).unwrap(),
        include_bytes!("../data/ring/v1.retention")
    );

    let segment = path("0000000000000000000.kflog");
    let whole = fs::read(&segment).unwrap();
    flip_bit(&segment, whole.len() as u64 - 16, 0);
    assert!(
        folder.warnings("read r --drain --log l", b"").contains("48 bytes of records are corrupt")
    );
    assert!(folder.warnings("log l", b"").contains("corrupt record at position 48"));

    fs::write(&segment, &whole[..whole.len() - 16]).unwrap();
    assert_eq!(folder.warnings("log l", b""), "l: it ends with 32 bytes of an unfinished record\n");
    assert!(folder.warnings("read r --drain --log l", b"").contains("cut off 32 bytes"));

    fs::remove_file(path("log.retention")).unwrap();
    assert!(folder.warnings("read r --drain --log l", b"").contains("so it keeps all"));
    folder.succeed("write r", "x\n".repeat(200).as_bytes());
    folder.succeed("read r --drain --log l --retain-bytes 4096", b"");
    assert!(folder.warnings("log l", b"").contains("are not retained"));
}

#[test]
fn a_corrupt_record_is_a_warning() {
    let folder = Folder::new();
    folder.succeed("write r", b"bad\ngood\n");
    flip_bit(folder.ring().path(), data_at(&folder.ring(), 0) + 16, 0);
    let output = folder.run("read r --drain", b"");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"good\n"[..]));
    assert_eq!(output.stderr, b"r: lane 0: corrupt record at position 0; discarded 32 bytes\n");
    assert_eq!(folder.json("inspect r")["corrupt"], 1);
}

#[test]
fn failures_name_their_cause() {
    let folder = Folder::new();
    folder.fail("read missing", b"", "make it with `keepfed ring create`");
    folder.fail("create r --lanes 3", b"", "r: exists with 2 lanes of 65536 bytes");
    folder.fail("create s --lane-bytes lots", b"", "such as 65536, 64KiB or 2MiB");
    folder.fail("log .", b"", ".: not a keepfed log");
    let largest = [vec![b'x'; 65_520], vec![b'\n']].concat();
    let input = [&largest[..], b"y", &largest].concat();
    folder.fail("write r", &input, "line 2 (earlier lines are committed): too long for r");
    folder.fail(
        "write r --timeout 0",
        b"more\n",
        "line 1 (earlier lines are committed): lane 0 is full",
    );
    assert_eq!(folder.succeed("read r --drain", b""), largest);
    assert_eq!(folder.json("inspect r")["refused"], 2);
}
