//! Creating and opening.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use keepfed::ErrorKind;
use keepfed::ring::{Error, Log, LogOptions, Ring, RingOptions, SlotOptions, WeightSlots};

use crate::process::{self, Role, pause};
use crate::support::*;

fn small() -> RingOptions {
    RingOptions::new().lanes(2).lane_bytes(64 << 10)
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

#[test]
fn a_default_ring_is_private_and_fits_a_container() {
    let folder = tempfile::tempdir().unwrap();
    let create = |name, options| {
        let ring = Ring::create(folder.path().join(name), &options).unwrap();
        let metadata = ring.path().metadata().unwrap();
        (metadata.permissions().mode() & 0o777, metadata.len() < 34 << 20)
    };
    assert_eq!(create("default", RingOptions::new()), (0o600, true));
    assert_eq!(create("wide", RingOptions::new().lanes(64).mode(0o660)), (0o660, true));
}

#[test]
fn creating_never_replaces_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes");
    fs::write(&path, "my notes").unwrap();
    assert!(matches!(Ring::create(&path, &small()), Err(Error::Io { .. })));
    assert!(matches!(Ring::open_or_create(&path, &small()), Err(Error::WrongKind { .. })));
    assert_eq!(fs::read(&path).unwrap(), b"my notes");
}

#[test]
fn racing_creators_all_get_the_same_ring() {
    let role = Role::new("creator", |path, lane| {
        pause("ready");
        let ring = Ring::open_or_create(path, &small().lanes(8)).unwrap();
        ring.writer_on(lane).unwrap().try_write(b"here").unwrap();
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ring");
    let mut children: Vec<_> = (0..8).map(|lane| role.spawn(&path, lane)).collect();
    children.iter_mut().for_each(|child| child.expect("ready"));
    children.iter_mut().for_each(|child| child.send("go"));
    children.into_iter().for_each(process::Child::finish);
    assert_eq!(drain(&mut Ring::open(&path).unwrap().reader().unwrap()).len(), 8);
}

#[test]
fn a_killed_owner_of_unnamed_files_leaves_nothing() {
    let role = Role::new("owner", |folder, _| {
        let ring = Ring::create_unnamed(folder, &small()).unwrap();
        let _slots = WeightSlots::create_unnamed(folder, &SlotOptions::new(1)).unwrap();
        ring.writer().unwrap().try_write(b"hello").unwrap();
        pause(ring.path().to_str().unwrap());
    });
    let folder = tempfile::tempdir().unwrap();
    let mut owner = role.spawn(folder.path(), 0);
    let ring = Ring::open(owner.report()).unwrap();
    owner.kill();
    assert!(is_empty(folder.path()));
    assert_eq!(drain(&mut ring.reader().unwrap()), [b"hello"]);
}

fn check_no_space(folder: &Path, options: &RingOptions) {
    let error = Ring::create(folder.join("ring"), options).unwrap_err();
    assert!(matches!(error, Error::NoSpace { .. }), "{error}");
    assert!(matches!(Ring::create_unnamed(folder, options), Err(Error::NoSpace { .. })));
    assert!(is_empty(folder));
}

#[test]
fn too_little_space_is_an_error_that_leaves_no_file() {
    let role = Role::new("limited", |folder, _| {
        // The first ring exceeds the tmpfs. The second meets this limit halfway through its space.
        process::limit_file_size(Some(5 << 20));
        check_no_space(folder, &RingOptions::new().lanes(4096).lane_bytes(2 << 30));
        check_no_space(folder, &small().lane_bytes(4 << 20));
    });
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    role.spawn(folder.path(), 0).finish();
}

#[test]
#[ignore = "needs unshare and mount, and leave to make user namespaces"]
fn outside_a_tmpfs_that_is_too_small_gives_an_error_and_no_file() {
    let role = Role::new("contained", |folder, _| {
        let mount = ["-t", "tmpfs", "-o", "size=1m", "tmpfs"];
        assert!(Command::new("mount").args(mount).arg(folder).status().unwrap().success());
        check_no_space(folder, &RingOptions::new());
        Ring::create(folder.join("ring"), &small()).unwrap();
    });
    let folder = tempfile::tempdir().unwrap();
    role.spawn_under(&["unshare", "--map-root-user", "--mount"], folder.path(), 0).finish();
}

#[test]
fn a_file_system_whose_locks_do_not_hold_is_refused() {
    let role = Role::new("lockless", |folder, error| {
        let ring = Ring::create_unnamed(folder, &small()).unwrap();
        let slots = WeightSlots::create_unnamed(folder, &SlotOptions::new(1)).unwrap();
        process::disable_locks(error as u32);
        for refusal in [
            Ring::create(folder.join("ring"), &small()).unwrap_err(),
            WeightSlots::create(folder.join("slots"), &SlotOptions::new(1)).unwrap_err(),
            ring.writer().unwrap_err(),
            ring.reader().unwrap_err(),
            slots.publisher().unwrap_err(),
        ] {
            assert!(matches!(refusal, Error::NoLocks { .. }), "{refusal}");
        }
        assert!(is_empty(folder));
        let refusal = Log::open(folder, &LogOptions::new()).unwrap_err().to_string();
        assert!(refusal.contains("locks do not hold on this file system"), "{refusal}");
    });
    for error in [0, libc::ENOLCK, libc::EINVAL] {
        role.spawn(tempfile::tempdir().unwrap().path(), error as usize).finish();
    }
}

#[test]
fn opening_names_what_is_wrong() {
    let role = Role::new("opener", |path, lanes| {
        eprintln!("{}", Ring::open_or_create(path, &small().lanes(lanes)).unwrap_err());
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ring");
    let check = |lanes, wanted: &str| {
        let message = role.spawn(&path, lanes).report();
        assert!(message.starts_with(&format!("{}: {wanted}", path.display())), "{message}");
    };
    Ring::create(&path, &small()).unwrap();
    check(3, "exists with 2 lanes of 65536 bytes, not 3 lanes of 65536 bytes");
    assert!(matches!(WeightSlots::open(&path), Err(Error::WrongKind { .. })));

    let whole = fs::read(&path).unwrap();
    overwrite(&path, 8, &[2]);
    check(2, "format version 2, but this keepfed reads version 1");
    fs::write(&path, &whole).unwrap();
    overwrite(&path, 16, &[1]);
    check(2, "the header is damaged");
    fs::write(&path, &whole).unwrap();
    for len in [whole.len() - 1, 4096, 64, 63, 5, 0] {
        File::options().write(true).open(&path).unwrap().set_len(len as u64).unwrap();
        check(2, &format!("too short: {len} of"));
    }
    assert_eq!(keepfed::Error::from(Ring::open(&path).unwrap_err()).kind(), ErrorKind::Corrupt);
}

#[test]
fn settings_out_of_range_are_named() {
    let message = |options| Ring::create_unnamed("/dev/shm", &options).unwrap_err().to_string();
    assert_eq!(message(small().lanes(0)), "the number of lanes must be from 1 to 4096, not 0");
    assert!(message(RingOptions::new().lanes(usize::MAX)).starts_with("the number of lanes"));
    assert!(message(small().lane_bytes(0)).starts_with("lane bytes must be from 1 to"));
    assert!(message(small().lane_bytes(usize::MAX)).starts_with("lane bytes must be from 1 to"));
    let error = small_ring(2).writer_on(2).unwrap_err();
    assert_eq!(error.to_string(), "the lane must be from 0 to 1, not 2");
}
