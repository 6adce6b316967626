//! Memory through 20 minutes in which workers, a host and the server's connections die at random.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::support::{self, Server, Watched, signal};

const KILLS: usize = 120;
const BETWEEN: Duration = Duration::from_secs(10);

/// In MB. Mapped files are left out: they have a fixed size, and the kernel can evict them.
fn memory(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let lines =
        status.lines().filter(|it| it.starts_with("RssAnon:") || it.starts_with("RssShmem:"));
    lines.map(|it| Some(it.split_whitespace().nth(1)?.parse::<f64>().ok()? * 1024e-6)).sum()
}

pub fn run() {
    let (server, folder) = (Server::start("--appendonly yes"), tempfile::tempdir().unwrap());
    let settings = format!(
        "stop.reward=0 stop.steps=100000000 actors.count=0 checkpoint.every_seconds=30 remote.url={}",
        server.url()
    );
    let mut learner = Watched::start(&mut crate::train(folder.path(), &settings));
    let host = || {
        Watched::start(support::actor(&server.url(), folder.path()).args(["--restarts", "1000"]))
    };
    // The first host and its worker live throughout, so that a leak in them would show.
    let (steady, restarting, mut killed) = (host(), host(), host());
    let (mut samples, mut random) = (BTreeMap::<_, Vec<f64>>::new(), DefaultHasher::new());
    for round in 0..KILLS {
        std::thread::sleep(BETWEEN);
        let id = |watched: &Watched| watched.process.0.id();
        let processes = [
            ("learner", id(&learner)),
            ("server", server.process.as_ref().unwrap().0.id()),
            ("host", id(&steady)),
            ("worker", steady.process.children()[0]),
            ("host whose worker dies", id(&restarting)),
        ];
        for (name, process) in processes {
            samples.entry(name).or_default().push(memory(process).expect(name));
        }
        round.hash(&mut random);
        match random.finish() % 3 {
            0 => {
                restarting.process.children().into_iter().for_each(|worker| signal("KILL", worker))
            }
            1 => killed = host(),
            _ => drop(server.ask("CLIENT KILL TYPE normal")),
        }
        eprintln!(
            "kill {} of {KILLS}: {:.0?}",
            round + 1,
            processes.map(|it| samples[it.0][round])
        );
    }
    drop(killed);
    learner.signal("TERM");
    let summary = learner.ends_with(130);
    println!(
        "{} steps, {}\n| Median MB | Minutes 0 to 5 | 5 to 10 | 10 to 15 | 15 to 20 |\n|---|---|---|---|---|",
        summary["steps"], summary["records"]
    );
    for (name, mut all) in samples {
        let median = |quarter: &mut [f64]| {
            format!("{:.1}", quarter.select_nth_unstable_by(quarter.len() / 2, f64::total_cmp).1)
        };
        println!(
            "| {name} | {} |",
            all.chunks_mut(KILLS / 4).map(median).collect::<Vec<_>>().join(" | ")
        );
    }
}
