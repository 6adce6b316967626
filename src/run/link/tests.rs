//! The exchange, the buffer and parcels, against a real server.

#[path = "../../../tests/support/processes.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod processes;
#[path = "../../../tests/support/server.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
pub(crate) mod server;

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use self::processes::wait_for;
use super::exchange::{Exchange, LinkEnd, WINDOW_BYTES};
use super::messages::{Up, decode};
use super::parcel::Parcel;
use super::spool::Spool;
use super::{RemoteSettings, Server};
use crate::ErrorKind;

const HOST: u64 = 7;
const RECORD_BYTES: usize = 100_000;

fn connect(real: &server::Server) -> Server {
    Server::new(&real.url().into()).unwrap()
}

/// A learner's end, and each message's number with the number in its record.
fn learner(real: &server::Server) -> (Exchange, Receiver<(u64, u64)>) {
    let (sender, records) = channel();
    let exchange = Exchange::start(&connect(real), LinkEnd::Learner, move |_, number, message| {
        let (_, record) = decode::<Up>(message.unwrap()).unwrap();
        sender.send((number, u64::from_le_bytes(*record.first_chunk().unwrap()))).is_ok()
    });
    (exchange.unwrap(), records)
}

#[test]
#[ignore = "needs a server"]
fn outside_records_wait_within_their_bounds_and_then_arrive_once_in_order() {
    let mut real = server::Server::start("");
    let folder = tempfile::tempdir().unwrap();
    let exchange = Exchange::start(&connect(&real), LinkEnd::Host(HOST), |_, _, _| true).unwrap();
    wait_for("the server", || exchange.has_room(HOST).then_some(()));
    let mut spool = Spool::new(exchange, HOST, folder.path(), 4 << 20).unwrap();
    let mut sent = 0u64;
    while !spool.is_full() {
        spool.send(&Up::Record, &sent.to_le_bytes().repeat(RECORD_BYTES / 8)).unwrap();
        sent += 1;
    }
    let window = WINDOW_BYTES.div_ceil(RECORD_BYTES);
    assert_eq!(sent as usize, window + (4 << 20) / RECORD_BYTES + 1);
    let holds = |real: &server::Server, count| {
        (real.ask("XLEN keepfed:default:up:7") == [format!(":{count}")]).then_some(())
    };
    wait_for("a window in the server", || holds(&real, window));

    // A learner that reads and does not take leaves all to the next, which meets an empty server.
    let (first, records) = learner(&real);
    assert!(records.iter().take(window).map(|(_, record)| record).eq(0..window as u64));
    let wait_until_gone = |taken| {
        let left = window - taken;
        wait_for("the host to let go", || (spool.exchange.untaken(HOST) == left).then_some(()));
        wait_for("the server to let go", || holds(&real, left));
    };
    // A host that meets a learner empties its stream and fills it again, on the beat after the
    // one that tells it so. Only the learner trims, so it stays until the host has heard two.
    for taken in [3, 6] {
        first.take(HOST, taken as u64);
        wait_until_gone(taken);
    }
    first.take(HOST, 10);
    drop(first);
    wait_until_gone(10);
    real.restart();
    let (second, records) = learner(&real);
    let mut expected = 10..sent;
    let mut faults = vec![
        (200, "FLUSHALL"),
        (180, "XDEL keepfed:default:up:7 195-0"),
        (50, "CLIENT KILL TYPE normal"),
    ];
    wait_for("all records", || {
        spool.advance().unwrap();
        for (number, record) in records.try_iter().take(8) {
            assert_eq!(Some(record), expected.next());
            second.take(HOST, number);
            faults.pop_if(|(at, _)| *at == record).map(|(_, command)| real.ask(command));
        }
        spool.is_through().then_some(())
    });
    assert!(expected.is_empty() && records.recv_timeout(Duration::from_millis(100)).is_err());
}

#[test]
#[ignore = "needs a server"]
fn outside_a_parcel_is_whole_or_refused_and_stays_while_it_is_read() {
    let real = server::Server::start("");
    let folder = tempfile::tempdir().unwrap();
    let mut server = connect(&real);
    let bytes = Vec::from_iter((0..9_500_000u32).map(|it| (it % 251) as u8));
    for inline_megabytes in [10, 9] {
        let settings = RemoteSettings {
            inline_megabytes,
            shared_folder: folder.path().into(),
            ..Default::default()
        };
        let parcel = Parcel::new(bytes.len(), &settings).unwrap();
        let read = |at, chunk: &mut [u8]| {
            chunk.copy_from_slice(&bytes[at..][..chunk.len()]);
            Ok(())
        };
        parcel.put(&mut server, read).unwrap();
        let get = |server: &mut Server| {
            let mut found = Vec::<u8>::new();
            let is_whole = parcel.get(server, HOST, None, |_, chunk| {
                found.extend(chunk);
                Ok(())
            });
            is_whole.map(|it| it && found == bytes).map_err(|error| error.kind())
        };
        assert_eq!(get(&mut server), Ok(true));
        Parcel::sweep(&mut server, &settings, &[], true).unwrap();
        assert_eq!(get(&mut server), Ok(true));
        match folder.path().read_dir().unwrap().next() {
            Some(file) => std::fs::write(file.unwrap().path(), "cut short").unwrap(),
            None => drop(real.ask(&format!("HSET keepfed:default:parcel:{} 9 other", parcel.id))),
        }
        assert_eq!(
            (get(&mut server), folder.path().read_dir().unwrap().count()),
            (Err(ErrorKind::Corrupt), 10 - inline_megabytes)
        );
        Parcel::sweep(&mut server, &settings, &[], false).unwrap();
        assert_eq!((get(&mut server), real.ask("KEYS *parcel*").len()), (Ok(false), 0));
    }
}
