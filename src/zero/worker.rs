//! A worker process: it plays many games at once, and now and then a match between two networks.

use std::mem::take;
use std::time::{Duration, Instant};

use super::game::SelfPlayGame;
use super::job::WorkerJob;
use super::messages::{SeededOrder, WorkerOrder, WorkerReport};
use super::observed::{GameDescription, Observed};
use super::presets::built_in;
use super::search_batcher::SearchBatcher;
use super::self_play::SelfPlay;
use super::{Settings, archive, go, rating_match};
use crate::error::{At, Error, Result};
use crate::games::Trainable;
use crate::model::Network;
use crate::model::evaluator::{Evaluator, PositionBatch, Prepared};
use crate::model::weights::Transit;
use crate::random::Random;
use crate::run::{self, Worker};
use crate::spmd::Devices;

/// An idle worker wakes this often. An order wakes it at once.
const IDLE_POLL: Duration = Duration::from_secs(1);

/// The weights that self-play uses.
struct SelfPlayWeights {
    version: u64,
    prepared: Prepared,
    /// When the weights were taken, if they follow the learner's.
    taken: Option<Instant>,
}

struct SelfPlayWorker<G: SelfPlayGame> {
    worker: Worker,
    settings: Settings,
    devices: Devices,
    batcher: SearchBatcher,
    start: G,
    games: Vec<SelfPlay<G>>,
}

/// Runs this process as a worker of the learner that started it. It returns only with an error,
/// which the learner has been told. When the learner is gone, it calls `orphaned` to end the process.
/// That should be `_exit` or `abort`: `exit` runs the plugin's destructors under threads that use it.
/// [`train`](super::train) has an example.
pub fn work(orphaned: fn() -> !) -> Result<()> {
    Worker::serve(Some(orphaned), |worker, job: WorkerJob| {
        let advice = "name a program that has its rules, with `keepfed actor --command`";
        match built_in(&job.settings.game)
            .map_err(|it| Error::invalid(format!("{it}; {advice}")))?
        {
            Some(start) => play(&start, worker, job),
            None => SelfPlayWorker::serve(go::first_state(&job.settings)?, worker, job),
        }
    })
}

/// As [`work`], for the game that begins at `start`. [`train_game`](super::train_game) has an example.
///
/// Without `orphaned`, it returns an error of the kind `Interrupted` when the learner is gone, and
/// the plugin's variables are left as they are. That suits a process that has other threads.
pub fn work_on(start: &impl Trainable, orphaned: Option<fn() -> !>) -> Result<()> {
    Worker::serve(orphaned, |worker, job| play(start, worker, job))
}

fn play(start: &impl Trainable, worker: Worker, job: WorkerJob) -> Result<()> {
    let description = GameDescription::of(start)?;
    description.check(&job.settings.network).at("this worker's game is not the run's")?;
    SelfPlayWorker::serve(Observed { game: start.clone(), description }, worker, job)
}

impl<G: SelfPlayGame> SelfPlayWorker<G> {
    fn serve(start: G, worker: Worker, WorkerJob { settings, evaluates }: WorkerJob) -> Result<()> {
        let devices = settings.workers.device.open().at("workers.device")?;
        let games = settings.workers.games;
        let leaves = settings.workers.leaves;
        let halvings = 2 * u32::from(evaluates);
        let Settings { network, precision, .. } = &settings;
        let evaluator = Evaluator::new(&devices, network, *precision, games * leaves, halvings)?;
        let batcher = SearchBatcher::new(evaluator, leaves);
        let player = Self { worker, settings, devices, batcher, start, games: Vec::new() };
        if evaluates { player.evaluate() } else { player.run() }
    }

    fn run(mut self) -> Result<()> {
        let mut weights = None;
        loop {
            self.worker.report(&self.devices);
            self.worker.beat();
            let wait = if weights.is_some() { Duration::ZERO } else { IDLE_POLL };
            for SeededOrder { order, seed } in self.worker.orders(wait)? {
                self.batcher.random = Random::new(seed);
                match order {
                    WorkerOrder::Play(None) => weights = Some(self.newest()?),
                    WorkerOrder::Play(Some(version)) => {
                        let prepared = self.load(version)?;
                        weights = Some(SelfPlayWeights { version, prepared, taken: None });
                    }
                    WorkerOrder::Match { candidate, reference } => {
                        let networks = [self.load(candidate)?, self.load(reference)?];
                        // A match does not count as self-play's effort.
                        let effort = take(&mut self.batcher.effort);
                        let beat = || self.worker.beat();
                        let points = rating_match::play(
                            &self.start,
                            &mut self.batcher,
                            &self.settings,
                            &networks,
                            beat,
                        )?;
                        self.batcher.effort = effort;
                        self.worker
                            .send(&run::encode(&WorkerReport::Match { candidate, points }, &[]))?;
                    }
                }
            }
            let Some(weights) = &mut weights else { continue };
            let refresh = self.settings.workers.refresh_seconds;
            if weights.taken.is_some_and(|taken| taken.elapsed().as_secs_f64() >= refresh) {
                *weights = self.newest()?;
            }
            self.play_round(weights)?;
        }
    }

    /// Answers an engine's batches of leaves. Each begins with a number, which its answer repeats.
    fn evaluate(mut self) -> Result<()> {
        let prepared = self.newest()?.prepared;
        let mut found = PositionBatch::default();
        loop {
            self.worker.report(&self.devices);
            self.worker.beat();
            for order in self.worker.orders_with(IDLE_POLL, |order| Some(order.to_vec()))? {
                let (number, question) = order.split_at(order.len().min(8));
                let answer = self.batcher.evaluator.answer(&prepared, question, &mut found)?;
                self.worker.send(&[number, answer].concat())?;
            }
        }
    }

    fn newest(&mut self) -> Result<SelfPlayWeights> {
        let transit = Transit::in_float32(&self.settings.network.parameters());
        let published = self.worker.weights(&self.devices, &transit)?;
        let prepared = self.batcher.evaluator.prepare(&published.weights)?;
        Ok(SelfPlayWeights { version: published.number, prepared, taken: Some(Instant::now()) })
    }

    fn load(&self, step: u64) -> Result<Prepared> {
        let network = Network::read(archive::network_path(&self.settings.run_dir, step))?;
        self.batcher.evaluator.prepare(&network.upload(&self.devices)?)
    }

    fn play_round(&mut self, weights: &SelfPlayWeights) -> Result<()> {
        let settings = &self.settings;
        let started = Instant::now();
        while self.games.len() < settings.workers.games {
            self.worker.beat();
            let seed = self.batcher.random.next_u64();
            self.games.push(SelfPlay::new(&self.start, settings, weights.version, seed)?);
        }
        let searches = self.games.iter_mut().map(|game| &mut game.search);
        self.batcher.round(&weights.prepared, searches.collect())?;
        let mut finished = Vec::new();
        for at in (0..self.games.len()).rev() {
            while self.games.get(at).is_some_and(|game| game.search.is_done()) {
                if self.games[at].play(settings)? {
                    finished.push(self.games.swap_remove(at).finish());
                }
            }
        }
        self.batcher.effort.seconds += started.elapsed().as_secs_f64();
        for (played, examples) in finished {
            let effort = take(&mut self.batcher.effort);
            self.worker.send(&run::encode(&WorkerReport::Game(played, effort), &examples))?;
        }
        Ok(())
    }
}
