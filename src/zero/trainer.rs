//! Self-play's part in the learner's loop: orders go out, games come in, and batches are drawn.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use super::archive::{self, PublishedNetwork};
use super::messages::{Played, SeededOrder, WorkerOrder, WorkerReport};
use super::metrics::Run;
use super::objective::Objective;
use super::progress::SelfPlayProgress;
use super::window::{self, ExampleWindow};
use super::{Event, Games, Settings, StepMetrics, Summary};
use crate::error::{ErrorKind, Result};
use crate::model::Network;
use crate::random::Random;
use crate::run::sizing::{EPISODES_IN_A_LINE, EpisodeTiming};
use crate::run::{EndedStep, Learner, News, NextStep, Outcome, Recipe, RecipeFiles, share_of};

/// Sets the seeds of batches apart from those of orders.
const BATCH_STREAMS: u64 = 1 << 62;

pub(super) struct SelfPlayTrainer {
    settings: Settings,
    objective: Objective,
    window: ExampleWindow,
    /// Until the supervised start is over.
    supervised: Option<ExampleWindow>,
    progress: SelfPlayProgress,
    /// What each worker has been told to play with.
    told: BTreeMap<usize, WorkerOrder>,
    /// The worker that plays the match.
    referee: Option<usize>,
    order_seeds: Random,
    /// Tells the step of a network, once the journal has put that among the run's.
    archiving: Option<Receiver<u64>>,
    /// The games in the last checkpoint,
    saved_games: u64,
    /// and in the one that is being written, which may yet fail.
    saving_games: u64,
    /// The step of the last checkpoint, while the run's network is older than that.
    owed_network: Option<u64>,
    staleness: u64,
    published: u64,
    /// Some of the games since the last step.
    timed_games: Vec<TimedGame>,
}

struct TimedGame {
    timing: EpisodeTiming,
    arrived: Instant,
}

impl Recipe for SelfPlayTrainer {
    type Events = Event<'static>;
    /// With the examples, as they are stored.
    type Record = (WorkerReport, Vec<u8>);
    type Queued = StepMetrics;
    type Summary = Summary;

    const READS_LAST_VERSION: bool = true;

    fn decode(bytes: &[u8]) -> Option<Self::Record> {
        crate::run::decode(bytes).map(|(report, examples)| (report, examples.to_vec()))
    }

    fn take(&mut self, record: Option<Self::Record>, run: &mut Run<'_>) -> Result<()> {
        let Self { settings, progress, .. } = self;
        match record {
            Some((WorkerReport::Game(played, effort), examples)) => {
                let number = progress.games.games;
                progress.games.add(&played, &effort, self.window.add(&examples, settings)?);
                if self.timed_games.len() < EPISODES_IN_A_LINE {
                    let timing = timing(&played, &progress.games);
                    self.timed_games.push(TimedGame { timing, arrived: Instant::now() });
                }
                self.staleness = self.published.saturating_sub(played.version);
                let path = archive::games_path(
                    &settings.run_dir,
                    run.restart,
                    number,
                    self.window.format.extension(),
                );
                run.journal
                    .write(move || archive::add_game(&path, &played.record).map(|()| Vec::new()));
            }
            Some((WorkerReport::Match { candidate, points }, _)) => {
                if let Some(rating) = progress.ladder.settle(candidate, points, &settings.rating) {
                    self.referee = None;
                    run.host.emit(Event::Rated(rating));
                    run.journal.add_metrics("rating", rating.clone());
                }
            }
            None => progress.games.discarded_records += 1,
        }
        Ok(())
    }

    fn settle(&mut self, news: &News, _: &mut Run<'_>) -> Result<()> {
        // What was damaged may have been an order, or the match's result.
        for worker in news.deaths.iter().map(|death| &death.worker).chain(&news.suspects) {
            self.told.remove(worker);
            self.referee.take_if(|referee| referee == worker);
        }
        Ok(())
    }

    fn order(&mut self, learner: &Learner, run: &mut Run<'_>) -> Result<()> {
        self.published = learner.published();
        self.renew_result(learner, run);
        self.archive_networks(learner, run);
        if self.supervised.is_some() {
            return Ok(());
        }
        let play = self.progress.ladder.self_play(&self.settings.rating);
        let next_match = self.progress.ladder.next_match();
        for worker in run.workers().ready().collect::<Vec<_>>() {
            if self.told.get(&worker) != Some(&play) && self.send(run, worker, play)? {
                self.told.insert(worker, play);
            }
            if let Some(order) = next_match.filter(|_| self.referee.is_none()) {
                self.referee = self.send(run, worker, order)?.then_some(worker);
            }
        }
        if learner.is_idle() {
            run.host.emit(Event::Waiting(&self.progress.games));
        }
        Ok(())
    }

    fn expects_records(&self) -> bool {
        self.supervised.is_none()
    }

    fn next_batch(
        &mut self,
        version: u64,
        learning_rate: f64,
        _: &Run<'_>,
    ) -> Result<Option<NextStep<StepMetrics>>> {
        let supervised = self.supervised.is_some();
        if supervised && version >= self.settings.start.steps {
            return Ok(None);
        }
        let window = self.supervised.as_mut().unwrap_or(&mut self.window);
        let random = &mut Random::stream(self.settings.seed, BATCH_STREAMS + version);
        let Some(examples) = window.draw(&self.settings, random)? else { return Ok(None) };
        let feed = self.objective.pack(&examples, version, learning_rate);
        let queued = StepMetrics { supervised, window: window.replay.len(), ..Default::default() };
        Ok(Some(NextStep { feed, queued }))
    }

    fn report(&mut self, mut ended: EndedStep<'_>, queued: StepMetrics, run: &mut Run<'_>) {
        let games = self.progress.games.clone();
        if !queued.supervised {
            let Settings { learner, replay, .. } = &self.settings;
            let samples = replay.samples_per_example * games.examples as f64;
            let waited = |TimedGame { timing, arrived }| EpisodeTiming {
                waiting: ended.step.started.saturating_duration_since(arrived).as_secs_f32(),
                ..timing
            };
            ended.timing.episodes = self.timed_games.drain(..).map(waited).collect();
            ended.timing.used = (learner.batch as f64 * games.games as f64 / samples) as f32;
            run.journal.add_step_timing(ended.timing);
        }
        let [_, policy_loss, value_loss, ownership_loss, entropy] =
            ended.step.sums[..].try_into().expect("the step's sums");
        let own = StepMetrics { policy_loss, value_loss, ownership_loss, entropy, ..queued };
        let metrics = StepMetrics { staleness: self.staleness, games, ..own }.over(ended.metrics);
        run.host.emit(Event::Step(&metrics));
        run.journal.add_metrics("train", metrics);
    }

    fn done(&self, _: u64) -> f64 {
        share_of(self.progress.games.games as f64, self.settings.stop.games as f64)
    }

    fn files(&mut self, _: u64, is_repeat: bool) -> Result<Option<RecipeFiles>> {
        let games = self.progress.games.games;
        if self.saved_games == games && is_repeat {
            return Ok(None);
        }
        self.saving_games = games;
        let mut examples = Vec::new();
        self.window.replay.write(&mut examples)?;
        Ok(Some(RecipeFiles::new(&self.progress).with(window::FILE, examples)))
    }

    fn saved(&mut self, version: u64) {
        self.saved_games = self.saving_games;
        self.owed_network = Some(version);
    }

    fn finish(self, outcome: Outcome, learner: &Learner, _: &mut Run<'_>) -> Result<Summary> {
        let published = PublishedNetwork::new(&self.settings, learner);
        let last_step = published.archive()?;
        published.save_as_result(self.gated())?;
        let summary = Summary {
            network: self.settings.run_dir.join(Network::FILE),
            network_step: self.gated().unwrap_or(last_step),
            games: self.progress.games,
            ratings: self.progress.ladder.ratings,
            ..Summary::default()
        };
        Ok(summary.over(outcome))
    }
}

impl SelfPlayTrainer {
    pub(super) fn new(
        settings: Settings,
        objective: Objective,
        window: ExampleWindow,
        supervised: Option<ExampleWindow>,
        progress: SelfPlayProgress,
        restart: u32,
    ) -> Self {
        Self {
            told: BTreeMap::new(),
            referee: None,
            order_seeds: Random::stream(settings.seed, restart.into()),
            archiving: None,
            saved_games: progress.games.games,
            saving_games: progress.games.games,
            owed_network: None,
            staleness: 0,
            published: 0,
            timed_games: Vec::new(),
            settings,
            objective,
            window,
            supervised,
            progress,
        }
    }

    /// The step of the network to play with, unless that is the newest.
    fn gated(&self) -> Option<u64> {
        let ladder = &self.progress.ladder;
        (self.settings.rating.gate > 0.0 && !ladder.ratings.is_empty()).then_some(ladder.best)
    }

    /// After a checkpoint, brings the run's network up to it.
    fn renew_result(&mut self, learner: &Learner, run: &Run<'_>) {
        if self.owed_network.take_if(|step| *step <= self.published).is_none() {
            return;
        }
        let published = PublishedNetwork::new(&self.settings, learner);
        let gated = self.gated();
        run.journal.write(move || match published.save_as_result(gated) {
            Err(error) if error.kind() == ErrorKind::Io => {
                Ok(vec![format!("warning: {error}; trying again at the next checkpoint")])
            }
            saved => saved.map(|()| Vec::new()),
        });
    }

    /// Keeps the network that ends the supervised start, and each one that is to play a match. No
    /// order names one before it is on disk.
    fn archive_networks(&mut self, learner: &Learner, run: &mut Run<'_>) {
        let ladder = &mut self.progress.ladder;
        if let Some(archiving) = &self.archiving {
            let Ok(step) = archiving.try_recv() else { return };
            self.archiving = None;
            if self.supervised.take().is_none() {
                return ladder.propose(step);
            }
            ladder.best = step;
            self.progress.has_played = true;
            run.host.note("the supervised start is over, and self-play begins");
        }
        let is_due = match self.supervised {
            Some(_) => self.published >= self.settings.start.steps,
            None => ladder.wants(self.published, &self.settings.rating),
        };
        if is_due {
            let published = PublishedNetwork::new(&self.settings, learner);
            let (teller, archiving) = channel();
            self.archiving = Some(archiving);
            run.journal.write(move || {
                let _ = teller.send(published.archive()?);
                Ok(Vec::new())
            });
        }
    }

    fn send(&mut self, run: &mut Run<'_>, worker: usize, order: WorkerOrder) -> Result<bool> {
        let seeded = SeededOrder { order, seed: self.order_seeds.next_u64() };
        run.workers().order(worker, &seeded, &order.files())
    }
}

/// A game's time is shared out as self-play's has been, between the network and the rules and trees.
fn timing(played: &Played, games: &Games) -> EpisodeTiming {
    let length = played.ended.duration_since(played.begun).unwrap_or_default().as_secs_f32();
    let environment = length * (games.tree_seconds / games.self_play_seconds.max(1e-9)) as f32;
    EpisodeTiming {
        sampling: length - environment,
        environment,
        compute: (games.self_play_seconds / games.games as f64) as f32,
        transit: played.ended.elapsed().unwrap_or_default().as_secs_f32(),
        ..EpisodeTiming::default()
    }
}
