//! Evaluators on other hosts. They are workers like any, whose orders are batches of leaves.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use super::EngineSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Network;
use crate::model::evaluator::BoardNetwork;
use crate::run::{self, IDLE_POLL, Journal, RecipeJob, RemoteSettings, Service, Supervisor, Team};
use crate::zero::Settings;
use crate::zero::job::WorkerJob;

/// The batches that each evaluator has at once, so that it computes while the next one travels.
const IN_FLIGHT: usize = 3;
const MOST_THREADS: usize = 256;
/// Requests and answers come on different channels, so neither is waited for longer than this.
const BUSY_POLL: Duration = Duration::from_micros(300);
/// A batch is given up after this multiple of the usual wait, within the two bounds below.
const TIMEOUT_FACTOR: u32 = 8;
const MIN_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

/// A search thread's batch, and where its evaluations go.
struct LeafRequest {
    leaves: Vec<u8>,
    answer: Sender<Vec<u8>>,
}

/// A batch that an evaluator has been sent.
struct SentBatch {
    worker: usize,
    sent: Instant,
    answer: Sender<Vec<u8>>,
}

#[derive(Default)]
struct Gauges {
    ready: AtomicUsize,
    /// A running mean of the wait for an answer.
    latency_micros: AtomicU64,
}

pub(in crate::zero) struct RemoteEvaluators {
    dispatcher: Service<LeafRequest>,
    gauges: Arc<Gauges>,
}

impl RemoteEvaluators {
    pub(in crate::zero) fn invite(
        network: &Network,
        engine: &EngineSettings,
        remote: &RemoteSettings,
        mut note: impl FnMut(&str) + Send + 'static,
    ) -> Result<Self> {
        remote.check()?;
        let mut settings = Settings { precision: engine.precision, ..Settings::default() };
        settings.network = network.shape().clone();
        settings.remote = remote.clone();
        settings.workers.games = engine.batch;
        settings.workers.leaves = 1;
        let record_bytes = 256
            + 4 * engine.batch
                * network.shape().widths().outputs().max(network.shape().points() + 1);
        let offer = WorkerJob::work(&settings, true, record_bytes)?.offer(remote, None)?;
        let folder = std::env::temp_dir();
        let weights = run::slots(&folder, network.bytes().len())?;
        weights.publisher()?.publish(0, network.bytes())?;
        let (opened, opening) = channel();
        let gauges = Arc::<Gauges>::default();
        let shown = Arc::clone(&gauges);
        let dispatcher = Service::spawn("evaluators", move |asked| {
            let team = Team {
                role: WorkerJob::ROLE,
                restarts: 0,
                start_seconds: None,
                silence_seconds: None,
                // With no jobs, nothing is started here.
                command: Box::new(|| Command::new("")),
                jobs: Vec::new(),
                weights,
                folder,
                record_bytes,
                journal: Journal::default(),
                offer: Some(offer),
            };
            let started = Supervisor::start(team);
            let _ = opened.send(started.as_ref().map(drop).map_err(Error::clone));
            if let Ok(supervisor) = started
                && let Err(error) = dispatch(supervisor, &asked, &shown, &mut note)
            {
                note(&format!("warning: {error}; searching on this host alone"));
            }
            shown.ready.store(0, Relaxed);
        })?;
        opening.recv().expect("the thread says how its start went")?;
        Ok(Self { dispatcher, gauges })
    }

    /// How many of a search's threads the evaluators can keep at work.
    pub(super) fn threads(&self) -> usize {
        (IN_FLIGHT * self.gauges.ready.load(Relaxed)).min(MOST_THREADS)
    }

    /// Fails if no evaluator is free, if no answer comes in time, or as soon as `stop` is set.
    pub(super) fn ask(&self, leaves: Vec<u8>, stop: &AtomicBool) -> Result<Vec<u8>> {
        let (sender, answer) = channel();
        let asked = Instant::now();
        self.dispatcher.send(LeafRequest { leaves, answer: sender });
        let usual = Duration::from_micros(self.gauges.latency_micros.load(Relaxed));
        let timeout = (TIMEOUT_FACTOR * usual).clamp(MIN_TIMEOUT, MAX_TIMEOUT);
        while asked.elapsed() < timeout && !stop.load(Relaxed) {
            match answer.recv_timeout(super::threads::CHECK_INTERVAL) {
                Ok(answer) => return Ok(answer),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Err(Error::new(ErrorKind::Io, "no other host answered"))
    }
}

fn dispatch(
    mut supervisor: Supervisor<'_>,
    asked: &Receiver<LeafRequest>,
    gauges: &Gauges,
    note: &mut impl FnMut(&str),
) -> Result<()> {
    // A worker that has fallen silent keeps its open batches, and so gets no more.
    let mut open = BTreeMap::<u64, SentBatch>::new();
    let mut numbers = run::unique() >> 1..;
    loop {
        let wait = if open.is_empty() { IDLE_POLL } else { Duration::ZERO };
        let first = match asked.recv_timeout(wait) {
            // The hosts stay, for the engine's next start.
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            first => first.ok(),
        };
        for (request, number) in first.into_iter().chain(asked.try_iter()).zip(&mut numbers) {
            let LeafRequest { leaves, answer } = request;
            let order = || [&number.to_le_bytes()[..], &leaves].concat();
            let load = |worker| (open.values().filter(|it| it.worker == worker).count(), worker);
            if let Some((0..IN_FLIGHT, worker)) = supervisor.ready().map(load).min()
                && supervisor.order_bytes(worker, &order(), &[])?
            {
                open.insert(number, SentBatch { worker, sent: Instant::now(), answer });
            }
        }
        let news = supervisor.poll()?;
        let read = |record: &[u8]| {
            let (number, answer) = record.split_first_chunk()?;
            Some((u64::from_le_bytes(*number), answer.to_vec()))
        };
        for (number, answer) in supervisor.receive(BUSY_POLL, read)?.into_iter().flatten() {
            if let Some(batch) = open.remove(&number) {
                let took = batch.sent.elapsed().as_micros() as u64;
                gauges.latency_micros.update(Relaxed, Relaxed, |usual| (7 * usual + took) / 8);
                let _ = batch.answer.send(answer);
            }
        }
        let is_gone = |worker| {
            news.suspects.contains(&worker) || news.deaths.iter().any(|it| it.worker == worker)
        };
        open.retain(|_, batch| !is_gone(batch.worker));
        news.notes.iter().for_each(|text| note(text));
        let ready = supervisor.ready().count();
        if gauges.ready.swap(ready, Relaxed) != ready {
            note(&format!("evaluators on other hosts: {ready}"));
        }
    }
}
