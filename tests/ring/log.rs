//! The log.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use keepfed::ring::{Error, Log, LogOptions, LogReader, SyncPolicy};

use crate::process::{self, Role};
use crate::support::*;

fn open(folder: impl AsRef<Path>) -> Log {
    Log::open(folder, &LogOptions::new().sync(SyncPolicy::Never)).unwrap()
}

/// The good records, and how many reports of damage there were.
pub fn read_log(folder: impl AsRef<Path>, from: u64) -> (Vec<Vec<u8>>, usize) {
    let mut reader = LogReader::open(folder, from).unwrap();
    let (mut records, mut reports) = (Vec::new(), 0);
    loop {
        match reader.read() {
            Ok(Some(entry)) => records.push(entry.bytes.to_vec()),
            Ok(None) => return (records, reports),
            Err(Error::CorruptLog { .. }) => reports += 1,
            Err(error) => panic!("{error}"),
        }
    }
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().unwrap() == "kflog").collect();
    paths.sort();
    paths
}

fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

#[test]
fn a_log_cut_at_any_byte_opens_with_every_whole_record() {
    let folder = folder();
    let records: Vec<Vec<u8>> = [5, 1, 16, 100, 33].map(|len| vec![len as u8; len]).into();
    let mut log = open(&folder);
    // After the preamble come a header, a prefix and the record.
    let end = |record: &Vec<u8>| 64 + log.append(record).unwrap() as usize + 32 + record.len();
    let ends: Vec<usize> = records.iter().map(end).collect();
    drop(log);
    let path = segments(folder.path()).remove(0);
    let whole = fs::read(&path).unwrap();

    for cut in 0..=whole.len() {
        fs::write(&path, &whole[..cut]).unwrap();
        let mut wanted = records[..ends.partition_point(|&end| end <= cut)].to_vec();
        assert_eq!(read_log(&folder, 0), (wanted.clone(), 0), "cut at {cut}");
        let mut log = open(&folder);
        assert_eq!(log.cut_bytes(), (cut as u64).saturating_sub(64 + log.end()));
        log.append(b"afterwards").unwrap();
        log.commit().unwrap();
        wanted.push(b"afterwards".to_vec());
        assert_eq!(read_log(&folder, 0), (wanted, 0), "cut at {cut}");
    }
}

#[test]
fn damage_within_a_log_is_reported_and_costs_one_record() {
    let folder = folder();
    let options = LogOptions::new().retain_bytes(4096);
    let mut log = Log::open(&folder, &options).unwrap();
    let records: Vec<_> = (0..12).map(|seed| pattern(seed, 96)).collect();
    for record in &records {
        log.append(record).unwrap();
    }
    drop(log);
    let paths = segments(folder.path());
    assert_eq!(paths.len(), 3);

    for (index, byte) in (0..12).flat_map(|index| [0, 5, 9, 20, 127].map(|byte| (index, byte))) {
        let flip = || flip_bit(&paths[index / 4], 64 + 128 * (index as u64 % 4) + byte, 0);
        flip();
        assert_eq!(Log::open(&folder, &options).unwrap().end(), 12 * 128);
        let mut wanted = records.clone();
        wanted.remove(index);
        assert_eq!(read_log(&folder, 0), (wanted, 1));
        flip();
    }
    fs::remove_file(&paths[1]).unwrap();
    assert_eq!(read_log(&folder, 0), ([&records[..4], &records[8..]].concat(), 1));
}

#[test]
fn a_damaged_last_record_is_reported_and_its_position_is_not_used_again() {
    // A header, a prefix and the record: all but the padding.
    for (len, bit) in
        [0, 5, 16].into_iter().flat_map(|len| (0..8 * (32 + len)).map(move |bit| (len, bit)))
    {
        let folder = folder();
        let mut log = open(&folder);
        log.append(b"first").unwrap();
        let position = log.append(&pattern(1, len as usize)).unwrap();
        let end = log.end();
        drop(log);
        flip_bit(&segments(folder.path())[0], 64 + position + bit / 8, bit);
        assert_eq!(read_log(&folder, 0), (vec![b"first".to_vec()], 1), "bit {bit} of {len} bytes");

        let mut log = open(&folder);
        assert_eq!((log.damaged_bytes(), log.cut_bytes()), (end - position, 0));
        assert_eq!(log.append(b"next").unwrap(), end);
        drop(log);
        assert_eq!(read_log(&folder, 0), (vec![b"first".to_vec(), b"next".to_vec()], 1));
    }
}

#[test]
fn a_log_remembers_its_retention_until_it_is_given_another() {
    let folder = folder();
    let retaining = |bytes| Log::open(&folder, &LogOptions::new().retain_bytes(bytes)).unwrap();
    assert_eq!(open(&folder).retain_bytes(), Some(1 << 30));
    drop(retaining(100 << 30));
    assert_eq!(open(&folder).retain_bytes(), Some(100 << 30));

    drop(retaining(4096));
    let mut log = open(&folder);
    for seed in 0..100 {
        log.append(&pattern(seed, 96)).unwrap();
    }
    assert!((4096..=5120).contains(&(log.end() - log.start())));
    drop(log);

    flip_bit(&folder.path().join("log.retention"), 17, 4);
    let message = Log::open(&folder, &LogOptions::new()).unwrap_err().to_string();
    assert!(
        message.contains("log.retention: the number of bytes to retain is damaged"),
        "{message}"
    );
    drop(retaining(8192));
    assert_eq!(open(&folder).retain_bytes(), Some(8192));
}

#[test]
fn a_log_that_remembers_no_retention_loses_nothing_to_the_default() {
    let folder = folder();
    open(&folder).append(b"old").unwrap();
    fs::remove_file(folder.path().join("log.retention")).unwrap();
    // Segments without records stand for 2 GiB of them.
    for base in [1u64 << 30, 2 << 30] {
        fs::write(folder.path().join(format!("{base:019}.kflog")), []).unwrap();
    }
    let mut log = open(&folder);
    log.append(b"new").unwrap();
    // It fills a segment, which is when old ones go.
    log.append(&vec![0; 64 << 20]).unwrap();
    assert_eq!((log.start(), log.retain_bytes(), segments(folder.path()).len()), (0, None, 4));
    assert_eq!(LogReader::open(&folder, 0).unwrap().read().unwrap().unwrap().bytes, b"old");
}

#[test]
fn retention_keeps_the_newest_bytes_and_positions_stay_valid() {
    let folder = folder();
    let options = LogOptions::new().retain_bytes(8192).sync(SyncPolicy::Every(PATIENCE));
    let mut all = Vec::new();
    for _ in 0..4 {
        let mut log = Log::open(&folder, &options).unwrap();
        assert!(matches!(Log::open(&folder, &options), Err(Error::Taken { .. })));
        for _ in 0..150 {
            let record = pattern(all.len() as u64, all.len() % 300);
            all.push((log.append(&record).unwrap(), record));
            assert!((log.end().min(8192)..=8192 + 2048).contains(&(log.end() - log.start())));
        }
        log.commit().unwrap();
        for from in [0, log.start(), all[all.len() - 9].0, log.end() - 1000, log.end()] {
            let kept = all.iter().filter(|(position, _)| *position >= from.max(log.start()));
            assert_eq!(read_log(&folder, from), (kept.map(|(_, r)| r.clone()).collect(), 0));
        }
    }
    let sizes = segments(folder.path()).into_iter().map(|path| path.metadata().unwrap().len() - 64);
    assert!(sizes.sum::<u64>() <= 8192 + 2048);
}

#[test]
fn records_read_again_after_a_restart_are_logged_once() {
    let folder = folder();
    let mut wanted = Vec::new();
    for ring in [small_ring(2), small_ring(2)] {
        for number in 0..4 {
            wanted.push(pattern(wanted.len() as u64, 8));
            ring.writer_on(number % 2).unwrap().try_write(wanted.last().unwrap()).unwrap();
            let (mut reader, mut log) = (ring.reader().unwrap(), open(&folder));
            let batch = reader.try_read().unwrap();
            assert_eq!(
                batch.filter_map(|got| log.append_record(&got.unwrap()).unwrap()).count(),
                1
            );
        }
    }
    assert_eq!(read_log(&folder, 0), (wanted, 0));
}

#[test]
fn a_killed_writer_loses_no_committed_record() {
    let record = |number: usize| pattern(number as u64, number * 37 % 3000);
    let options = LogOptions::new().sync(SyncPolicy::Never).retain_bytes(16 << 20);
    let role = Role::new("writer", |folder, first| {
        let mut log = Log::open(folder, &options).unwrap();
        for number in first..first + 300 {
            log.append(&record(number)).unwrap();
            log.commit().unwrap();
            eprintln!("{number}");
        }
        std::thread::sleep(PATIENCE);
    });
    let folder = folder();
    let mut count = 0;
    for round in 0..20 {
        let mut child = role.spawn(folder.path(), count);
        (count..=count + round).for_each(|number| child.expect(&number.to_string()));
        std::thread::sleep(Duration::from_micros(10 * round as u64));
        child.kill();
        let (records, reports) = read_log(&folder, 0);
        assert!(records.len() > count + round && reports == 0);
        assert!(records.iter().enumerate().all(|(number, got)| *got == record(number)));
        count = records.len();
    }
}

#[test]
fn a_commit_that_finds_the_disk_full_can_be_repeated() {
    let role = Role::new("writer", |folder, _| {
        let mut log = open(folder);
        log.append(&[1; 1000]).unwrap();
        process::limit_file_size(Some(500));
        assert!(matches!(log.commit(), Err(Error::Io { .. })));
        process::limit_file_size(None);
        log.append(&[2]).unwrap();
        log.commit().unwrap();
    });
    let folder = folder();
    role.spawn(folder.path(), 0).finish();
    assert_eq!(read_log(&folder, 0), (vec![vec![1; 1000], vec![2]], 0));
}
