//! Times records from one process to another over keepfed's ring and over iceoryx2.
//!
//! Each side first tries the same queue sizes and keeps its best. Then they run in turns. The
//! result is a JSON list on standard output; a ratio above 1 means that keepfed is ahead.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use keepfed::ring::{Ring, RingOptions};
use serde_json::{Value, json};

use crate::{Result, flow, iceoryx};

const ROUNDS: usize = 7;
const SMALL: usize = 64;
const LARGE: usize = flow::MAX_RECORD_BYTES;
const OURS: &str = "keepfed";
const PEER: &str = "iceoryx2";

pub fn run(arguments: &[&str]) -> Result<()> {
    if let [side, folder, len, depth, count] = arguments {
        let write = if len.parse() == Ok(SMALL) { write::<SMALL> } else { write::<LARGE> };
        write(side, folder.as_ref(), depth.parse()?, count.parse()?);
        return Ok(());
    }
    let results = [
        compare::<LARGE>("ring-10k", 200_000, &[16, 64, 256, 1024]),
        compare::<SMALL>("ring-64", 2_000_000, &[64, 1024, 16_384, 65_536]),
    ];
    println!("{:#}", json!(results));
    Ok(())
}

/// The writing process. It pauses when it is ready, and again so that nothing unread goes with it.
fn write<const LEN: usize>(side: &str, folder: &Path, depth: usize, count: u64) {
    let pause = || {
        println!();
        std::io::stdin().read_line(&mut String::new()).unwrap();
    };
    if side == OURS {
        let mut writer = Ring::open(folder.join("ring")).unwrap().writer().unwrap();
        pause();
        flow::write(&mut writer, LEN, count);
        pause();
    } else {
        iceoryx::write::<LEN>(folder, depth, count, pause);
    }
}

/// Ends the writer's pause.
pub fn release(writer: &mut Child) {
    writeln!(writer.stdin.as_mut().unwrap()).unwrap();
}

/// Records a second through a queue of about `depth` records, after a fifth of them as warm-up.
fn rate<const LEN: usize>(side: &str, depth: usize, count: u64) -> f64 {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let spawn = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["ring", side])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        command.args([LEN.to_string(), depth.to_string(), count.to_string()]);
        let mut writer = command.spawn().unwrap();
        writer.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        writer
    };
    let warm_up = count / 5;
    let (mut expected, mut start, mut seconds) = (0, Instant::now(), 0.0);
    let mut each = |number| {
        assert_eq!(number, expected);
        expected += 1;
        if expected == warm_up {
            start = Instant::now();
        } else if expected == count {
            seconds = start.elapsed().as_secs_f64();
        }
    };
    let mut writer = if side == OURS {
        let options = RingOptions::new().lanes(1).lane_bytes(depth * LEN);
        let mut reader =
            Ring::create(folder.path().join("ring"), &options).unwrap().reader().unwrap();
        let mut writer = spawn();
        release(&mut writer);
        flow::read(&mut reader, count, |_, number| each(number));
        writer
    } else {
        iceoryx::read::<LEN>(folder.path(), depth, count, spawn, each)
    };
    assert!(writer.wait().unwrap().success());
    (count - warm_up) as f64 / seconds
}

fn compare<const LEN: usize>(name: &str, count: u64, depths: &[usize]) -> Value {
    let [our_depth, peer_depth] = [OURS, PEER].map(|side| {
        let trials = depths.iter().map(|&depth| {
            let best = (0..2).map(|_| rate::<LEN>(side, depth, count / 2)).fold(0.0, f64::max);
            eprintln!("{name}: {side} with a queue of {depth}: {best:.0} records/s");
            (depth, best)
        });
        trials.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0
    });
    let round = |_| (rate::<LEN>(OURS, our_depth, count), rate::<LEN>(PEER, peer_depth, count));
    let rounds: [_; ROUNDS] = std::array::from_fn(round);
    let (ours, ours_range) = spread(rounds.map(|(ours, _)| ours));
    let (peer, peer_range) = spread(rounds.map(|(_, peer)| peer));
    let (ratio, ratio_range) = spread(rounds.map(|(ours, peer)| ours / peer));
    json!({
        "name": name, "ours": ours, "peer": peer, "unit": "records/s", "ratio": ratio,
        "ours_range": ours_range, "peer_range": peer_range, "ratio_range": ratio_range,
        "peer_name": PEER, "ours_queue": our_depth, "peer_queue": peer_depth,
    })
}

/// The median and the range.
fn spread(mut values: [f64; ROUNDS]) -> (f64, [f64; 2]) {
    values.sort_by(f64::total_cmp);
    (values[ROUNDS / 2], [values[0], values[ROUNDS - 1]])
}
