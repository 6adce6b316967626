//! Files that version 1 of each format wrote still read. Those that are mapped have 4 KiB pages.

use std::fs;
use std::path::{Path, PathBuf};

use keepfed::ring::{Log, LogOptions, Replay, ReplayOptions, Ring, Sampling, WeightSlots};

use crate::support::*;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/ring").join(name)
}

/// A copy, since reading changes a ring.
fn copy_of(name: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, fs::read(sample(name)).unwrap()).unwrap();
    file
}

#[test]
fn a_stored_ring_reads() {
    let file = copy_of("v1.ring");
    let ring = Ring::open(&file).unwrap();
    let status = lane_status(&ring, 0);
    assert_eq!((status.committed, status.acknowledged, status.refused), (3, 1, 1));
    let wanted = [&[b'w'; 100][..], b"second lane", b""];
    assert_eq!(drain(&mut ring.reader().unwrap()), wanted);
}

#[test]
fn stored_weight_slots_read() {
    let file = copy_of("v1.slots");
    let mut buffer = [0; 5];
    let version = WeightSlots::open(&file).unwrap().read_newer(None, &mut buffer, PATIENCE);
    assert_eq!((version.unwrap().unwrap().number, &buffer), (9, b"newer"));
}

#[test]
fn a_stored_log_reads() {
    let wanted = vec![b"first".to_vec(), Vec::new(), b"third".to_vec()];
    assert_eq!(crate::log::read_log(sample("v1.log"), 0), (wanted, 0));
}

#[test]
fn a_stored_log_opens_whole_with_or_without_a_stored_retention() {
    const SEGMENT: &str = "0000000000000000000.kflog";
    let folder = tempfile::tempdir().unwrap();
    let retention = || Log::open(&folder, &LogOptions::new()).unwrap().retain_bytes();
    fs::copy(sample("v1.log").join(SEGMENT), folder.path().join(SEGMENT)).unwrap();
    assert_eq!([retention(), retention()], [None; 2]);
    fs::copy(sample("v1.retention"), folder.path().join("log.retention")).unwrap();
    assert_eq!(retention(), Some(100 << 30));
    assert_eq!(crate::log::read_log(&folder, 0), crate::log::read_log(sample("v1.log"), 0));
}

#[test]
fn a_stored_replay_window_reads() {
    let options = ReplayOptions::new(2, 64).sampling(Sampling::Prioritised { exponent: 1.0 });
    let mut replay = Replay::restore(sample("v1.replay"), &options).unwrap();
    assert_eq!((replay.len(), replay.inserted(), replay.sampled()), (2, 3, 1));
    let sample = replay.sample().unwrap();
    assert_eq!((sample.key, sample.bytes, sample.probability), (2, &b"likely"[..], 0.75));
}
