//! The link alone, between a real learner and a real host whose worker only writes or waits.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use keepfed::run::Handover;
use serde_json::json;

use crate::support::{self, Server, Watched};

pub const WORKER: &str = "worker";
const RECORD_BYTES: usize = 10_240;
/// Far more than all buffers on the way hold, so the writer goes at the learner's pace.
const RECORDS: u32 = 100_000;
const ROUNDS: usize = 5;

pub fn measure() {
    let folder = tempfile::tempdir().unwrap();
    let config = json!({
        "model_type": "llama", "vocab_size": 24_000, "hidden_size": 1024, "intermediate_size": 256,
        "num_hidden_layers": 1, "num_attention_heads": 8, "num_key_value_heads": 1, "tie_word_embeddings": false,
    });
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let large = format!("from_scratch=true model={}", folder.path().display());
    for (mode, arguments, settings) in
        [("records", "", ""), ("records", "--appendonly yes", ""), ("weights", "", &large)]
    {
        let (server, folder) = (Server::start(arguments), tempfile::tempdir().unwrap());
        let worker = format!("{} {WORKER} {mode}", std::env::current_exe().unwrap().display());
        let mut host = Watched::start(
            support::actor(&server.url(), folder.path()).args(["--command", &worker]),
        );
        let _learner = Watched::start(&mut crate::train(
            folder.path(),
            &format!("{settings} actors.count=0 remote.url={}", server.url()),
        ));
        host.until_said("found: ", 1);
        println!(
            "{} {arguments}",
            host.said().split("found: ").nth(1).unwrap().lines().next().unwrap()
        );
    }
}

/// The host starts this as soon as the learner has begun to send its first weights.
pub fn work(mode: &str) {
    let started = Instant::now();
    let link = std::io::stdin().as_fd().try_clone_to_owned().unwrap().into();
    let shared = Handover::receive(&link).unwrap().open().unwrap();
    let patience = Duration::from_secs(60);
    let found = if mode == "weights" {
        let slots = shared.weights;
        let bytes = slots
            .read_newer(None, &mut vec![0; slots.slot_bytes()], patience)
            .unwrap()
            .unwrap()
            .len;
        format!(
            "{:.0} MB of weights in {:.2} s",
            bytes as f64 / 1e6,
            started.elapsed().as_secs_f64()
        )
    } else {
        let mut lane = shared.results.writer_on(0).unwrap();
        let mut round = || {
            let started = Instant::now();
            (0..RECORDS).for_each(|_| lane.write(&[7; RECORD_BYTES], patience).unwrap());
            f64::from(RECORDS) / started.elapsed().as_secs_f64()
        };
        // The first fills the buffers, and waits for the learner's compiler.
        round();
        let mut rates = [(); ROUNDS].map(|()| round());
        rates.sort_by(f64::total_cmp);
        format!(
            "{:.0} records of 10 KiB a second ({:.0} to {:.0})",
            rates[ROUNDS / 2],
            rates[0],
            rates[ROUNDS - 1]
        )
    };
    eprintln!("found: {found}");
    std::io::stdin().lines().count();
}
