//! A worker process: it plays many games at once, and now and then a match between two networks.

use std::mem::take;
use std::time::{Duration, Instant};

use super::job::Job;
use super::messages::{Effort, Order, Report};
use super::self_play::SelfPlay;
use super::table::Table;
use super::{Settings, archive, rating_match};
use crate::error::{At, Result};
use crate::model::Network;
use crate::model::tower::{Evaluations, Evaluator, Prepared};
use crate::model::weights::Transit;
use crate::random::Random;
use crate::run::Worker;
use crate::spmd::Devices;

/// An idle worker wakes this often. An order wakes it at once.
const IDLE_WAIT: Duration = Duration::from_secs(1);

/// The weights that self-play uses.
struct Playing {
    version: u64,
    prepared: Prepared,
    /// When they were taken, if they follow the learner's.
    taken: Option<Instant>,
}

struct Player {
    worker: Worker,
    settings: Settings,
    devices: Devices,
    table: Table,
    games: Vec<SelfPlay>,
    spent: Duration,
}

/// Runs this process as a worker of the learner that started it. It returns only with an error,
/// which the learner has been told. When the learner is gone, it calls `orphaned` to end the process.
/// That should be `_exit` or `abort`: `exit` runs the plugin's destructors under threads that use it.
pub fn work(orphaned: fn() -> !) -> Result<()> {
    Worker::serve(|worker, Job { mut settings, evaluates }| {
        settings.workers.device.apply_environment()?;
        Worker::watch_parent(orphaned)?;
        worker.avoid_failures(&mut settings.workers.device)?;
        let devices = settings.workers.device.open().at("workers.device")?;
        let (games, leaves) = (settings.workers.games, settings.workers.leaves);
        let evaluator = Evaluator::new(
            &devices,
            &settings.network,
            settings.precision,
            games * leaves,
            2 * u32::from(evaluates),
        )?;
        let table = Table::new(evaluator, leaves, 0);
        let player =
            Player { worker, settings, devices, table, games: Vec::new(), spent: Duration::ZERO };
        if evaluates { player.evaluate() } else { player.run() }
    })
}

impl Player {
    fn run(mut self) -> Result<()> {
        let mut playing = None;
        loop {
            self.worker.report(&self.devices);
            self.worker.beat();
            let wait = if playing.is_some() { Duration::ZERO } else { IDLE_WAIT };
            for (order, seed) in self.worker.orders::<(Order, u64)>(wait)? {
                self.table.random = Random::new(seed);
                match order {
                    Order::Play(None) => playing = Some(self.newest()?),
                    Order::Play(Some(version)) => {
                        playing =
                            Some(Playing { version, prepared: self.load(version)?, taken: None });
                    }
                    Order::Match { candidate, reference } => {
                        let networks = [self.load(candidate)?, self.load(reference)?];
                        let effort = (self.table.evaluations, self.table.found.device_time);
                        let beat = || self.worker.beat();
                        let points =
                            rating_match::play(&mut self.table, &self.settings, &networks, beat)?;
                        (self.table.evaluations, self.table.found.device_time) = effort;
                        self.worker.send(&Report::Match { candidate, points }.encode(&[]))?;
                    }
                }
            }
            let Some(playing) = &mut playing else { continue };
            let refresh = self.settings.workers.refresh_seconds;
            if playing.taken.is_some_and(|taken| taken.elapsed().as_secs_f64() >= refresh) {
                *playing = self.newest()?;
            }
            self.play_round(playing)?;
        }
    }

    /// Answers an engine's batches of leaves. Each begins with a number, which its answer repeats.
    fn evaluate(mut self) -> Result<()> {
        let (prepared, mut found) = (self.newest()?.prepared, Evaluations::default());
        loop {
            self.worker.report(&self.devices);
            self.worker.beat();
            for order in self.worker.orders_with(IDLE_WAIT, |order| Some(order.to_vec()))? {
                let (number, question) = order.split_at(order.len().min(8));
                let answer = self.table.evaluator.answer(&prepared, question, &mut found)?;
                self.worker.send(&[number, answer].concat())?;
            }
        }
    }

    fn newest(&mut self) -> Result<Playing> {
        let (version, weights) = self
            .worker
            .weights(&self.devices, &Transit::in_float32(&self.settings.network.parameters()))?;
        let prepared = self.table.evaluator.prepare(weights)?;
        Ok(Playing { version: *version, prepared, taken: Some(Instant::now()) })
    }

    fn load(&self, step: u64) -> Result<Prepared> {
        let network = Network::read(archive::network_path(&self.settings.run_dir, step))?;
        self.table.evaluator.prepare(&network.upload(&self.devices)?)
    }

    fn play_round(&mut self, playing: &Playing) -> Result<()> {
        let (settings, started) = (&self.settings, Instant::now());
        while self.games.len() < settings.workers.games {
            self.games.push(SelfPlay::new(
                settings,
                playing.version,
                self.table.random.next_u64(),
            )?);
        }
        self.table
            .round(&playing.prepared, self.games.iter_mut().map(|it| &mut it.search).collect())?;
        let mut finished = Vec::new();
        for at in (0..self.games.len()).rev() {
            while self.games.get(at).is_some_and(|game| game.search.is_done()) {
                if let Some(outcome) = self.games[at].play(settings)? {
                    finished.push(self.games.swap_remove(at).finish(outcome));
                }
            }
        }
        self.spent += started.elapsed();
        for (played, examples) in finished {
            let effort = Effort {
                evaluations: take(&mut self.table.evaluations),
                seconds: take(&mut self.spent).as_secs_f64(),
                device_seconds: take(&mut self.table.found.device_time).as_secs_f64(),
            };
            self.worker.send(&Report::Game(played, effort).encode(&examples))?;
        }
        Ok(())
    }
}
