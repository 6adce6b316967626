//! Weight slots.

use std::time::Duration;

use keepfed::ring::{Error, SlotOptions, WeightSlots};

use crate::process::{Child, Role, pause};
use crate::support::*;

fn create(options: SlotOptions) -> WeightSlots {
    WeightSlots::create_unnamed("/dev/shm", &options).unwrap()
}

fn newest(slots: &WeightSlots) -> (u64, Vec<u8>) {
    let mut buffer = vec![0; slots.slot_bytes()];
    let version = slots.read_newer(None, &mut buffer, PATIENCE).unwrap().unwrap();
    (version.number, buffer[..version.len].to_vec())
}

#[test]
fn only_committed_and_newer_versions_are_seen() {
    let slots = create(SlotOptions::new(100).slots(2));
    let mut publisher = slots.publisher().unwrap();
    assert!(matches!(slots.publisher(), Err(Error::Taken { .. })));
    assert_eq!(slots.newest().unwrap(), None);
    assert_eq!(slots.wait_newer(None, Duration::from_millis(1)).unwrap(), None);

    publisher.publish(0, b"zero").unwrap();
    for _ in 0..3 {
        let mut abandoned = publisher.reserve(1, 4).unwrap();
        assert_eq!(abandoned.as_ptr().addr() % 4096, 0);
        abandoned.fill(9);
    }
    assert_eq!(newest(&slots), (0, b"zero".to_vec()));
    assert_eq!(slots.read_newer(Some(0), &mut [0; 4], Duration::ZERO).unwrap(), None);

    assert!(matches!(publisher.publish(0, b"again"), Err(Error::Invalid(_))));
    assert!(matches!(publisher.reserve(1, slots.slot_bytes() + 1), Err(Error::TooLarge { .. })));
    let short = slots.read_newer(None, &mut [0; 3], PATIENCE);
    assert!(matches!(short, Err(Error::TooLarge { bytes: 4, limit: 3, .. })));

    publisher.publish(u64::MAX, b"").unwrap();
    assert_eq!(slots.wait_newer(Some(0), Duration::ZERO).unwrap(), Some(u64::MAX));
    assert_eq!(newest(&slots), (u64::MAX, Vec::new()));
}

#[test]
fn a_draft_can_be_taken_up_until_it_is_committed_or_replaced() {
    let slots = create(SlotOptions::new(100));
    let mut publisher = slots.publisher().unwrap();
    assert!(publisher.draft().is_none());
    publisher.reserve(1, 3).unwrap().copy_from_slice(b"one");
    publisher.draft().unwrap().commit();
    assert_eq!(newest(&slots), (1, b"one".to_vec()));
    assert!(publisher.draft().is_none());

    publisher.reserve(2, 3).unwrap().copy_from_slice(b"two");
    assert!(publisher.reserve(1, 3).is_err());
    assert!(publisher.draft().is_none());
}

#[test]
fn a_publisher_killed_halfway_leaves_the_last_whole_version() {
    let role = Role::new("publisher", |path, _| {
        let mut publisher = WeightSlots::open(path).unwrap().publisher().unwrap();
        (1..=3).for_each(|version| publisher.publish(version, &pattern(version, 99)).unwrap());
        let mut draft = publisher.reserve(4, 99).unwrap();
        draft[..50].fill(0);
        pause("halfway");
    });
    let slots = create(SlotOptions::new(99).slots(2));
    let mut child = role.spawn(slots.path(), 0);
    child.expect("halfway");
    assert!(slots.publisher_alive().unwrap());
    child.kill();
    assert!(!slots.publisher_alive().unwrap());
    assert_eq!(newest(&slots), (3, pattern(3, 99)));
    slots.publisher().unwrap().publish(4, b"successor").unwrap();
    assert_eq!(newest(&slots), (4, b"successor".to_vec()));
}

#[test]
fn stopped_and_killed_subscribers_neither_stall_the_publisher_nor_see_a_mixture() {
    fn len(version: u64) -> usize {
        400_000 - version as usize % 1000
    }
    let role = Role::new("subscriber", |path, _| {
        let slots = WeightSlots::open(path).unwrap();
        let mut buffer = vec![0; slots.slot_bytes()];
        eprintln!("ready");
        // It copies without a break, so that a stop is likely to fall within a copy.
        while let Some(got) = slots.read_newer(None, &mut buffer, PATIENCE).unwrap() {
            if got.number == u64::MAX {
                return eprintln!("done");
            }
            assert!(buffer[..got.len] == vec![got.number as u8; len(got.number)]);
        }
    });
    for count in [2, 3] {
        let slots = create(SlotOptions::new(400_000).slots(count));
        let mut publisher = slots.publisher().unwrap();
        let mut children: Vec<Child> = (0..3).map(|_| role.spawn(slots.path(), 0)).collect();
        children.iter_mut().for_each(|child| child.expect("ready"));
        let mut versions = 0..;
        let mut publish_some = || {
            for version in versions.by_ref().take(10) {
                let mut draft = publisher.reserve(version, len(version)).unwrap();
                draft.fill(version as u8);
                draft.commit();
            }
        };
        for _ in 0..30 {
            publish_some();
            children.iter().for_each(Child::stop);
            publish_some();
            children.iter().for_each(Child::resume);
        }
        children.pop().unwrap().kill();
        publish_some();
        publisher.publish(u64::MAX, b"").unwrap();
        children.iter_mut().for_each(|child| child.expect("done"));
    }
}

#[test]
fn a_sleeping_subscriber_gets_a_version_of_many_megabytes() {
    const LEN: usize = (9 << 20) + 1;
    let role = Role::new("subscriber", |path, _| {
        let slots = WeightSlots::open(path).unwrap();
        eprintln!("ready");
        assert!(newest(&slots) == (5, pattern(5, LEN)));
    });
    let slots = create(SlotOptions::new(LEN).slots(2));
    let mut child = role.spawn(slots.path(), 0);
    child.expect("ready");
    slots.publisher().unwrap().publish(5, &pattern(5, LEN)).unwrap();
    child.finish();
}

#[test]
fn a_damaged_table_is_an_error() {
    // The newest ticket, then the length in the first slot.
    for at in [129, 167] {
        let slots = create(SlotOptions::new(1));
        slots.publisher().unwrap().publish(1, b"x").unwrap();
        overwrite(slots.path(), at, &[7]);
        assert!(matches!(slots.wait_newer(None, PATIENCE), Err(Error::Damaged { .. })));
    }
}
