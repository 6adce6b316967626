//! `make drill`: the four faults, in real processes, while the demo's task trains behind a server.
#![cfg(feature = "cli")]

mod network;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use network::Network;
use serde_json::{Value, json};
use support::{Watched, keepfed, signal, sum_of_values};

/// The run outlasts its faults, and without them no group is late. Device 0 is the learner's alone.
const SETTINGS: &str = "actors.count=0 stop.reward=0 stop.steps=600 optimizer.learning_rate=3e-4 \
    lookup.sigma=0.3 staleness.bound=64 checkpoint.every_seconds=1";
const BOUND: u64 = 64;

struct Drill {
    network: Network,
    folder: tempfile::TempDir,
    learner: Watched,
    host: Watched,
    injected: u32,
    slowest: Duration,
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn last_step(run: &Path) -> Value {
    let text = std::fs::read_to_string(run.join("metrics.jsonl")).unwrap_or_default();
    text.lines().rev().find_map(|line| serde_json::from_str(line).ok()).unwrap_or_default()
}

impl Drill {
    fn start(network: Network, workers: u64) -> Self {
        let (folder, mut train) = (tempfile::tempdir().unwrap(), keepfed());
        train
            .args(["train", "examples/lookup.toml", "--json"])
            .env("KEEPFED_FAILED_DEVICES", folder.path().join("failed"));
        let settings = format!(
            "{SETTINGS} remote.url={} run_dir={}/run",
            network.server.url(),
            folder.path().display()
        );
        train.args(settings.split_whitespace().map(|it| format!("--set={it}")));
        let mut actor = support::actor(&network.far_url(), folder.path());
        actor.args(["--count", &workers.to_string()]);
        let (learner, host) = (
            Watched::start(&mut network.on(0, &train)),
            Watched::start(&mut network.on(1, &actor)),
        );
        let mut drill =
            Self { network, folder, learner, host, injected: 0, slowest: Duration::ZERO };
        drill.until(|step| count(&step["step"]) > BOUND && step["actors"] == workers);
        drill
    }

    fn run(&self) -> PathBuf {
        self.folder.path().join("run")
    }

    fn until(&mut self, holds: impl Fn(&Value) -> bool) {
        let run = self.run();
        self.learner.until("a recovery", || holds(&last_step(&run)).then_some(()));
    }

    /// Counts a fault that has just happened or ended, and times the run until it has `recovered`.
    fn recovers(&mut self, recovered: impl FnOnce(&mut Self)) {
        let started = Instant::now();
        recovered(self);
        (self.injected, self.slowest) = (self.injected + 1, self.slowest.max(started.elapsed()));
    }

    /// Waits for a step that needs groups which have not been ordered yet.
    fn trains_on_new_groups(&mut self) {
        let goal = count(&last_step(&self.run())["step"]) + BOUND + 2;
        self.until(|step| count(&step["step"]) >= goal);
    }

    fn finish(mut self, fault: &str) -> Value {
        let (summary, committed) =
            (self.learner.ends_with(0), count(&self.host.ends_with(0)["records"]));
        let steps = support::surviving_steps(&self.run());
        let trained: u64 = steps.iter().map(|step| count(&step["episodes"])).sum();
        let prompts =
            steps.iter().flat_map(|step| step["prompts"]["trained"].as_array().unwrap()).map(count);
        let twice = prompts.clone().count() - prompts.collect::<BTreeSet<_>>().len();
        let dropped = sum_of_values(&summary["records"]) - count(&summary["records"]["trained"]);
        let seconds = self.slowest.as_secs_f64();
        let outcome = json!({
            "fault": fault,
            "injected": self.injected,
            "records_lost": committed.saturating_sub(trained + dropped),
            "records_dropped": dropped,
            "records_repeated": (trained + dropped).saturating_sub(committed) + 8 * twice as u64,
            "recovery_seconds": seconds,
            "records": summary["records"],
            "final_reward": summary["final_reward"],
        });
        eprintln!("{outcome}");
        outcome
    }
}

fn worker() -> Value {
    let mut drill = Drill::start(Network::with_proxy(), 2);
    signal("KILL", drill.host.process.children()[0]);
    drill.recovers(|drill| {
        drill.until(|step| step["actors"] == 1);
        drill.until(|step| step["actors"] == 2);
    });
    // Training did not pause: steps were made with the one that was left.
    assert!(
        support::metrics(&drill.run(), "loss").iter().filter(|step| step["actors"] == 1).count()
            > 10
    );
    drill.finish("worker")
}

fn network() -> Value {
    let mut drill = Drill::start(Network::with_namespaces(), 1);
    let bound_seconds =
        BOUND as f64 * last_step(&drill.run())["step_seconds"].as_f64().unwrap().min(0.02);
    for seconds in [bound_seconds / 2.0, 5.0] {
        drill.network.set_cut(true);
        sleep(Duration::from_secs_f64(seconds));
        drill.network.set_cut(false);
        drill.recovers(Drill::trains_on_new_groups);
        let step = last_step(&drill.run());
        assert!(
            seconds > bound_seconds
                || step["dropped"] == json!({}) && step["replayed"] == json!({}),
            "{step}"
        );
    }
    drill.network.server.process = None;
    sleep(Duration::from_secs(1));
    drill.network.server.restart();
    drill.recovers(Drill::trains_on_new_groups);
    drill.finish("network")
}

fn device() -> Value {
    let mut drill = Drill::start(Network::with_proxy(), 1);
    drill.learner.until_said("saved", 1);
    let reached = count(&last_step(&drill.run())["step"]);
    std::fs::write(drill.folder.path().join("failed"), "0").unwrap();
    drill.recovers(|drill| {
        drill.until(|step| step["restart"] == 1 && count(&step["step"]) > reached + BOUND)
    });
    assert!(drill.learner.said().contains("going on with [1]"));
    drill.finish("device")
}

fn corruption() -> Value {
    let mut drill = Drill::start(Network::with_proxy(), 1);
    let proxy = drill.network.proxy().unwrap().clone();
    // An episode's record, and an order.
    for (earlier, mark) in (0..).zip([&b"\"Record\"\n"[..], b"\"is_held_out\""]) {
        proxy.damage(mark);
        drill
            .recovers(|drill| drill.until(|step| count(&step["replayed"]["incomplete"]) > earlier));
    }
    // The demo's weights are one chunk of this length, with its checksum.
    proxy.damage(Vec::leak(format!("${}\r\n", drill.weights_bytes() + 4).into()));
    drill.recovers(|drill| {
        drill.learner.until_said("reached a host damaged", 1);
        drill.trains_on_new_groups();
    });
    drill.finish("corruption")
}

impl Drill {
    fn weights_bytes(&self) -> u64 {
        let text = std::fs::read_to_string(self.run().join("timings.jsonl")).unwrap();
        count(
            &serde_json::from_str::<Value>(text.lines().next().unwrap()).unwrap()["start"]["weights_bytes"],
        )
    }
}

#[test]
#[ignore = "needs a server, and takes minutes"]
fn long_no_fault_loses_or_repeats_a_record() {
    let outcomes = [worker, network, device, corruption].map(|drill| drill());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("drill.json");
    std::fs::write(target, format!("{:#}\n", json!(outcomes))).unwrap();
    for it in outcomes {
        let is_whole = it["records_lost"] == 0 && it["records_repeated"] == 0;
        assert!(
            is_whole
                && it["recovery_seconds"].as_f64() < Some(30.0)
                && it["final_reward"].as_f64() >= Some(0.9),
            "{it}"
        );
    }
}
