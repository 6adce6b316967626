//! Records at the edges: the wrap, 2^32, a full lane.

use std::fs;
use std::time::Duration;

use keepfed::ring::{Error, Ring};

use crate::process::Role;
use crate::support::*;

fn move_cursors(ring: &Ring, position: u64) {
    overwrite(ring.path(), head_at(0), &position.to_le_bytes());
    overwrite(ring.path(), head_at(0) + 128, &position.to_le_bytes());
}

#[test]
fn every_size_fits_at_every_offset_around_the_wrap() {
    let ring = small_ring(1);
    let lane_bytes = ring.lane_bytes();
    let data = pattern(1, lane_bytes + 256);
    for before_wrap in (16..=4096).step_by(16) {
        move_cursors(&ring, (1 << 32) - before_wrap as u64);
        let (mut writer, mut reader) = (ring.writer().unwrap(), ring.reader().unwrap());
        for len in 0..=4080 {
            let record = &data[len % 256..][..len];
            writer.try_write(record).unwrap();
            // A second record completes the lap, so that the next starts at the same offset.
            if let Some(rest) = lane_bytes.checked_sub(32 + len.next_multiple_of(16)) {
                writer.try_reserve(rest).unwrap().commit();
            }
            assert_eq!(ring.queued_bytes(), lane_bytes as u64);
            assert!(reader.try_read().unwrap().next().unwrap().unwrap().bytes() == record);
            assert!(reader.try_read().unwrap().all(|filler| filler.is_ok()));
            reader.acknowledge().unwrap();
        }
    }
}

#[test]
fn records_cross_2_to_the_32_between_processes() {
    let writer = Role::new("writer", |path, _| {
        let mut writer = Ring::open(path).unwrap().writer().unwrap();
        (0..=4080).for_each(|len| writer.write(&pattern(len as u64, len), PATIENCE).unwrap());
    });
    let ring = small_ring(1);
    move_cursors(&ring, (1 << 32) - (1 << 20));
    let mut reader = ring.reader().unwrap();
    let child = writer.spawn(ring.path(), 0);
    (0..=4080).for_each(|len| assert_eq!(next_record(&mut reader), pattern(len as u64, len)));
    child.finish();
    ring.writer().unwrap().try_write(b"last").unwrap();
    assert!(reader.try_read().unwrap().next().unwrap().unwrap().position() > 1 << 32);
}

#[test]
fn a_refused_write_changes_nothing_but_its_counters() {
    let ring = small_ring(1);
    let limit = ring.max_record_bytes();
    let mut writer = ring.writer().unwrap();
    writer.try_write(&pattern(1, limit - 64)).unwrap();
    let lane = || fs::read(ring.path()).unwrap().split_off(data_at(&ring, 0) as usize);
    let before = lane();

    assert!(writer.has_room(48) && !writer.has_room(49) && !writer.has_room(usize::MAX));
    assert!(matches!(writer.try_write(&[7; 49]), Err(Error::Full)));
    assert!(matches!(writer.write(&[7; 49], Duration::from_millis(5)), Err(Error::Full)));
    assert!(matches!(writer.try_reserve(49), Err(Error::Full)));
    assert!(matches!(writer.reserve(usize::MAX, PATIENCE), Err(Error::TooLarge { .. })));
    let error = writer.write(&vec![7; limit + 1], PATIENCE).unwrap_err();
    assert!(error.to_string().contains(&format!("the limit is {limit}")), "{error}");

    assert!(lane() == before);
    let status = lane_status(&ring, 0);
    assert_eq!((status.committed, status.refused, status.waited), (1, 5, 1));
    writer.try_write(&[7; 48]).unwrap();
}

#[test]
fn a_batch_is_written_as_far_as_it_fits_and_only_its_first_record_can_fail() {
    let ring = small_ring(1);
    let mut writer = ring.writer().unwrap();
    let records = [1, 2, 3].map(|seed| pattern(seed, ring.lane_bytes() / 3));
    let mut write =
        |records: &[Vec<u8>]| writer.write_batch(records.iter().map(Vec::as_slice), Duration::ZERO);
    assert_eq!(write(&[]).unwrap(), 0);
    assert_eq!(write(&records).unwrap(), 2);
    assert_eq!(lane_status(&ring, 0).refused, 0);
    assert!(matches!(write(&records[2..]), Err(Error::Full)));
    assert_eq!(drain(&mut ring.reader().unwrap()), records[..2]);
}
