//! Processes that are stopped, killed, forked or short of cores.

use std::time::{Duration, Instant};

use keepfed::ring::{Error, Ring};

use crate::process::{self, Child, Role, pause};
use crate::support::*;

/// Commits one record, and pauses halfway through a second.
fn halfway_writer() -> Role {
    Role::new("halfway", |path, _| {
        let mut writer = Ring::open(path).unwrap().writer_on(0).unwrap();
        writer.try_write(b"first").unwrap();
        let mut record = writer.try_reserve(8).unwrap();
        record[..4].copy_from_slice(b"half");
        pause("halfway");
        record[4..].copy_from_slice(b"more");
        record.commit();
    })
}

#[test]
fn a_stopped_writer_keeps_its_lane_and_its_record() {
    let role = halfway_writer();
    let ring = small_ring(2);
    let mut reader = ring.reader().unwrap();
    let mut child = role.spawn(ring.path(), 0);
    child.expect("halfway");
    child.stop();
    assert_eq!(drain(&mut reader), [b"first"]);

    let mut other = ring.writer().unwrap();
    for lap in 0..1000 {
        let record = pattern(lap, ring.max_record_bytes());
        other.try_write(&record).unwrap();
        assert_eq!(drain(&mut reader), [record]);
    }
    assert!(ring.writer_alive(0).unwrap());
    assert!(matches!(ring.writer(), Err(Error::Taken { .. })));

    child.resume();
    child.finish();
    assert_eq!(drain(&mut reader), [b"halfmore"]);
}

#[test]
fn one_of_sixteen_takes_over_a_dead_writers_lane() {
    let halfway = halfway_writer();
    let racer = Role::new("racer", |path, number| {
        let ring = Ring::open(path).unwrap();
        pause("ready");
        match ring.writer() {
            Ok(mut writer) => {
                writer.try_write(format!("from {number}").as_bytes()).unwrap();
                pause("won");
            }
            Err(Error::Taken { .. }) => pause("lost"),
            Err(error) => panic!("{error}"),
        }
    });
    let ring = small_ring(1);
    let mut racers: Vec<Child> = (0..16).map(|number| racer.spawn(ring.path(), number)).collect();
    racers.iter_mut().for_each(|racer| racer.expect("ready"));
    let mut victim = halfway.spawn(ring.path(), 0);
    victim.expect("halfway");
    victim.kill();
    assert!(!ring.writer_alive(0).unwrap());

    racers.iter_mut().for_each(|racer| racer.send("go"));
    let results: Vec<String> = racers.iter_mut().map(Child::report).collect();
    assert_eq!(results.iter().filter(|&result| result == "lost").count(), 15, "{results:?}");
    let winner = format!("from {}", results.iter().position(|result| result == "won").unwrap());
    assert_eq!(drain(&mut ring.reader().unwrap()), [b"first", winner.as_bytes()]);
}

#[test]
fn a_forked_child_neither_releases_nor_keeps_its_parents_roles() {
    let role = Role::new("parent", |path, _| {
        let ring = Ring::open(path).unwrap();
        let (mut writer, mut reader) = (ring.writer().unwrap(), ring.reader().unwrap());
        let mut untouched = Some(ring.writer().unwrap());
        process::fork(|| {
            assert!(matches!(untouched.as_mut().unwrap().try_write(b"x"), Err(Error::Forked)));
            assert!(matches!(reader.acknowledge(), Err(Error::Forked)));
            let mut own = ring.writer().unwrap();
            drop(untouched.take());
            pause("forked");
            assert!(matches!(writer.try_write(b"x"), Err(Error::Forked)));
            own.try_write(b"still here").unwrap();
            pause("wrote");
        });
        std::thread::sleep(PATIENCE);
    });
    let ring = small_ring(3);
    let alive = || [0, 1, 2].map(|lane| ring.writer_alive(lane).unwrap());
    let mut parent = role.spawn(ring.path(), 0);
    parent.expect("forked");
    assert_eq!((alive(), ring.reader_alive().unwrap()), ([true; 3], true));

    parent.kill();
    assert_eq!((alive(), ring.reader_alive().unwrap()), ([false, false, true], false));
    parent.send("go");
    parent.expect("wrote");
    assert_eq!(drain(&mut ring.reader().unwrap()), [b"still here"]);
}

#[test]
fn a_program_that_a_writer_started_does_not_keep_its_lane() {
    let role = Role::new("parent", |path, _| {
        let _writer = Ring::open(path).unwrap().writer().unwrap();
        let script = "echo started >&2; read line; echo outlived >&2";
        std::process::Command::new("sh").args(["-c", script]).status().unwrap();
    });
    let ring = small_ring(1);
    let mut parent = role.spawn(ring.path(), 0);
    parent.expect("started");
    assert!(ring.writer_alive(0).unwrap());
    parent.kill();
    assert!(!ring.writer_alive(0).unwrap());
    parent.send("go");
    parent.expect("outlived");
}

#[test]
fn a_restarted_reader_goes_on_from_its_last_acknowledgement() {
    let role = Role::new("reader", |path, _| {
        let mut reader = Ring::open(path).unwrap().reader().unwrap();
        assert_eq!(next_record(&mut reader), b"a");
        assert_eq!(reader.try_read().unwrap().count(), 2);
        pause("read all");
    });
    let ring = small_ring(1);
    let mut writer = ring.writer().unwrap();
    [b"a", b"b", b"c"].iter().for_each(|&record| writer.try_write(record).unwrap());
    let mut child = role.spawn(ring.path(), 0);
    child.expect("read all");
    assert!(ring.reader().unwrap_err().to_string().contains("the reader's place is taken"));
    child.kill();
    assert_eq!(drain(&mut ring.reader().unwrap()), [b"b", b"c"]);
    assert_eq!(lane_status(&ring, 0).acknowledged, 3);
}

#[test]
fn everything_on_one_core_makes_progress() {
    const RECORDS: u64 = 20_000;
    let role = Role::new("writer", |path, lane| {
        let mut writer = Ring::open(path).unwrap().writer_on(lane).unwrap();
        (0..RECORDS).for_each(|number| writer.write(&number.to_le_bytes(), PATIENCE).unwrap());
    });
    process::use_one_core();
    let ring = small_ring(4);
    let mut reader = ring.reader().unwrap();
    let children: Vec<Child> = (0..4).map(|lane| role.spawn(ring.path(), lane)).collect();
    let mut next = [0u64; 4];
    while next != [RECORDS; 4] {
        let batch = reader.read(PATIENCE).unwrap();
        assert!(!batch.is_empty(), "stuck at {next:?}");
        for record in batch.map(Result::unwrap) {
            assert_eq!(record.bytes(), next[record.lane()].to_le_bytes());
            next[record.lane()] += 1;
        }
        reader.acknowledge().unwrap();
    }
    children.into_iter().for_each(Child::finish);
}

#[test]
fn waiting_ends_at_its_deadline_and_uses_almost_no_processor_time() {
    fn check_idle(wait: impl FnOnce(Duration)) {
        let timeout = Duration::from_millis(500);
        let (start, used) = (Instant::now(), process::processor_time());
        wait(timeout);
        assert!(start.elapsed() >= timeout);
        assert!(process::processor_time() - used < timeout / 20);
    }
    let role = Role::new("writer", |path, _| {
        let mut writer = Ring::open(path).unwrap().writer().unwrap();
        while writer.try_write(b"").is_ok() {}
        check_idle(|timeout| assert!(matches!(writer.write(b"", timeout), Err(Error::Full))));
    });
    let (full, empty) = (small_ring(1), small_ring(16));
    let child = role.spawn(full.path(), 0);
    let mut reader = empty.reader().unwrap();
    check_idle(|timeout| assert!(reader.read(timeout).unwrap().is_empty()));
    child.finish();
}
