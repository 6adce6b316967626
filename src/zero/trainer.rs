//! Self-play's part in the learner's loop: orders go out, games come in, and batches are drawn.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::messages::{Order, Played, Report};
use super::objective::Objective;
use super::setup::Progress;
use super::window::{self, Window};
use super::{Event, Games, Host, Settings, StepMetrics, Stop, Summary, archive};
use crate::error::{ErrorKind, Result};
use crate::model::Network;
use crate::model::feed::Feed;
use crate::random::Random;
use crate::run::sizing::{EPISODES_IN_A_LINE, EpisodeTiming, Line, StepTiming};
use crate::run::{Busy, DOZE, Learner, Recipe, RecipeFiles, RunFolder, Step, Supervisor, Training};

/// Sets the seeds of batches apart from those of orders.
const BATCH_STREAMS: u64 = 1 << 62;

/// What a run is made of, as it was opened.
pub(super) struct Parts<'a> {
    pub(super) settings: Rc<Settings>,
    pub(super) host: Host<'a>,
    pub(super) folder: RunFolder,
    pub(super) supervisor: Supervisor<'a>,
    pub(super) objective: Objective,
    pub(super) window: Window,
    /// Until the supervised start is over.
    pub(super) supervised: Option<Window>,
    pub(super) progress: Progress,
}

pub(super) struct Trainer<'a> {
    parts: Parts<'a>,
    /// What each worker has been told to play with.
    told: BTreeMap<usize, Order>,
    /// The worker that plays the match.
    referee: Option<usize>,
    orders: Random,
    /// When training began, and the seconds that earlier restarts had trained.
    origin: (Instant, f64),
    /// The games in the last checkpoint.
    saved_games: u64,
    /// And in the one that is being written, which may yet fail.
    saving_games: u64,
    saving_step: u64,
    /// The step of the last checkpoint, while the run's network is older than that.
    owed_network: Option<u64>,
    staleness: u64,
    published: u64,
    /// Of the games since the last step, and when each came.
    timings: Vec<(EpisodeTiming, Instant)>,
}

pub(super) fn run(mut training: Training<Trainer<'_>>) -> Result<Summary> {
    let trainer = &mut training.recipe;
    while !trainer.parts.supervisor.has_started() && !trainer.is_interrupted() {
        trainer.collect(DOZE)?;
    }
    trainer.parts.folder.confirm_start();
    trainer.origin.0 = Instant::now();
    let stop = training.run()?;
    if stop != Stop::Interrupted {
        training.recipe.parts.supervisor.conclude();
    }
    let (checkpoint, trainer) = (training.prune()?, &training.recipe);
    let steps = trainer.archive_newest(&training.learner)?;
    trainer.save_network(&training.learner)?;
    let Parts { settings, progress, .. } = &trainer.parts;
    Ok(Summary {
        stop,
        steps,
        seconds: trainer.seconds(),
        learner_busy: training.busy.share(),
        step_seconds: training.busy.step_seconds(),
        games: progress.games.clone(),
        ratings: progress.ladder.ratings.clone(),
        network: settings.run_dir.join(Network::FILE),
        network_step: trainer.gated().unwrap_or(steps),
        checkpoint,
    })
}

impl<'a> Trainer<'a> {
    pub(super) fn new(parts: Parts<'a>) -> Self {
        let Parts { settings, progress, .. } = &parts;
        Self {
            told: BTreeMap::new(),
            referee: None,
            orders: Random::stream(settings.seed, progress.restart.into()),
            origin: (Instant::now(), progress.seconds),
            saved_games: progress.games.games,
            saving_games: progress.games.games,
            saving_step: 0,
            owed_network: None,
            staleness: 0,
            published: 0,
            timings: Vec::new(),
            parts,
        }
    }

    fn seconds(&self) -> f64 {
        self.origin.1 + self.origin.0.elapsed().as_secs_f64()
    }

    /// The share of the run that is over, by its nearest limit.
    fn done(&self, version: u64) -> f64 {
        let (stop, games) = (&self.parts.settings.stop, self.parts.progress.games.games);
        let limits = [
            (version as f64, stop.steps as f64),
            (games as f64, stop.games as f64),
            (self.seconds(), 60.0 * stop.minutes),
        ];
        limits.iter().filter(|it| it.1 > 0.0).map(|(done, limit)| done / limit).fold(0.0, f64::max)
    }

    /// The published network, and its step.
    fn newest(&self, learner: &Learner) -> Result<(u64, Network)> {
        let mut step = 0;
        let read = |bytes: &mut [u8]| learner.read_published(bytes).map(|found| step = found);
        Network::filled(&self.parts.settings.network, read).map(|network| (step, network))
    }

    /// Puts the published network among the run's, and returns its step.
    fn archive_newest(&self, learner: &Learner) -> Result<u64> {
        let (step, network) = self.newest(learner)?;
        archive::add_network(&self.parts.settings.run_dir, step, &network).map(|()| step)
    }

    /// The step of the network to play with, unless that is the newest.
    fn gated(&self) -> Option<u64> {
        let Parts { settings, progress, .. } = &self.parts;
        let has_chosen = settings.rating.gate > 0.0 && !progress.ladder.ratings.is_empty();
        has_chosen.then_some(progress.ladder.best)
    }

    fn save_network(&self, learner: &Learner) -> Result<()> {
        let run = &self.parts.settings.run_dir;
        let network = match self.gated() {
            Some(step) => Network::read(archive::network_path(run, step))?,
            None => self.newest(learner)?.1,
        };
        network.save(run.join(Network::FILE))
    }

    /// Each order has a seed of its own, so that no restarted worker repeats a game.
    fn send(&mut self, worker: usize, order: Order) -> Result<bool> {
        self.parts.supervisor.order(worker, &(order, self.orders.next_u64()), &order.files())
    }

    fn take_in(&mut self, record: &[u8]) -> Result<()> {
        let Parts { settings, host, folder, window, progress, .. } = &mut self.parts;
        match Report::decode(record) {
            Some((Report::Game(played, effort), examples)) => {
                archive::add_game(
                    &settings.run_dir,
                    progress.restart,
                    progress.games.games,
                    &played.sgf,
                )?;
                progress.games.add(&played, &effort, window.add(examples, settings)?);
                if self.timings.len() < EPISODES_IN_A_LINE {
                    self.timings.push((timing(&played, &progress.games), Instant::now()));
                }
                self.staleness = self.published.saturating_sub(played.version);
            }
            Some((Report::Match { candidate, points }, _)) => {
                if let Some(rating) = progress.ladder.settle(candidate, points, &settings.rating) {
                    self.referee = None;
                    (host.observe)(Event::Rated(rating));
                    folder.record("rating", rating)?;
                }
            }
            None => progress.games.discarded_records += 1,
        }
        Ok(())
    }
}

/// A game's time is shared out as self-play's has been, between the network and the rules and trees.
fn timing(played: &Played, games: &Games) -> EpisodeTiming {
    let [begun, ended] = played.span;
    let length = ended.duration_since(begun).unwrap_or_default().as_secs_f32();
    let environment = length * (games.tree_seconds / games.self_play_seconds.max(1e-9)) as f32;
    EpisodeTiming {
        sampling: length - environment,
        environment,
        compute: (games.self_play_seconds / games.games as f64) as f32,
        transit: ended.elapsed().unwrap_or_default().as_secs_f32(),
        ..EpisodeTiming::default()
    }
}

impl Recipe for Trainer<'_> {
    type Notes = StepMetrics;

    fn is_interrupted(&self) -> bool {
        (self.parts.host.interrupted)()
    }

    fn stop(&mut self, learner: &Learner) -> Option<Stop> {
        (self.done(learner.submitted()) >= 1.0).then_some(Stop::Limit)
    }

    fn next_step(&mut self, version: u64) -> Result<Option<(Feed, StepMetrics)>> {
        let done = self.done(version);
        let Parts { settings, objective, window, supervised, .. } = &mut self.parts;
        if done >= 1.0 || supervised.is_some() && version >= settings.start.steps {
            return Ok(None);
        }
        let is_supervised = supervised.is_some();
        let window = supervised.as_mut().unwrap_or(window);
        let random = &mut Random::stream(settings.seed, BATCH_STREAMS + version);
        let Some(batch) = window.draw(settings, random)? else { return Ok(None) };
        let (feed, learning_rate) = objective.pack(&batch, version, done);
        let (supervised, window) = (is_supervised, window.0.len());
        Ok(Some((
            feed,
            StepMetrics { supervised, learning_rate, window, ..StepMetrics::default() },
        )))
    }

    fn order(&mut self, learner: &Learner) -> Result<()> {
        let settings = Rc::clone(&self.parts.settings);
        self.published = learner.published();
        if self.owed_network.take_if(|step| *step <= self.published).is_some() {
            match self.save_network(learner) {
                Err(error) if error.kind() == ErrorKind::Io => {
                    self.note(&format!("warning: {error}; trying again at the next checkpoint"));
                }
                saved => saved?,
            }
        }
        if self.parts.supervised.is_some() {
            if self.published < settings.start.steps {
                return Ok(());
            }
            self.parts.progress.ladder.best = self.archive_newest(learner)?;
            (self.parts.supervised, self.parts.progress.has_played) = (None, true);
            (self.parts.host.observe)(Event::Note(
                "the supervised start is over, and self-play begins",
            ));
        }
        if self.parts.progress.ladder.wants(self.published, &settings.rating) {
            let step = self.archive_newest(learner)?;
            self.parts.progress.ladder.propose(step);
        }
        let ladder = &self.parts.progress.ladder;
        let (play, next_match) = (ladder.self_play(&settings.rating), ladder.next_match());
        for worker in self.parts.supervisor.ready().collect::<Vec<_>>() {
            if self.told.get(&worker) != Some(&play) && self.send(worker, play)? {
                self.told.insert(worker, play);
            }
            if let Some(order) = next_match.filter(|_| self.referee.is_none()) {
                self.referee = self.send(worker, order)?.then_some(worker);
            }
        }
        if learner.is_idle() {
            (self.parts.host.observe)(Event::Waiting(&self.parts.progress.games));
        }
        Ok(())
    }

    fn expects_results(&self) -> bool {
        self.parts.supervised.is_none()
    }

    fn collect(&mut self, timeout: Duration) -> Result<()> {
        let news = self.parts.supervisor.poll()?;
        let copy = |bytes: &[u8]| (!bytes.is_empty()).then(|| bytes.to_vec());
        for record in self.parts.supervisor.receive(timeout, copy)? {
            self.take_in(&record.unwrap_or_default())?;
        }
        // What was damaged may have been an order, or the match's result.
        for worker in news.deaths.iter().map(|death| death.worker).chain(news.suspects) {
            self.told.remove(&worker);
            self.referee.take_if(|referee| *referee == worker);
        }
        news.notes.iter().for_each(|text| (self.parts.host.observe)(Event::Note(text)));
        Ok(())
    }

    fn report(&mut self, step: &Step, metrics: StepMetrics, busy: &Busy) -> Result<()> {
        let [loss, policy_loss, value_loss, ownership_loss, entropy] =
            step.sums[..].try_into().expect("the step's sums");
        let Parts { settings, supervisor, folder, progress, .. } = &mut self.parts;
        let (flow, timing) = supervisor.flow(busy);
        if !metrics.supervised {
            let samples = settings.replay.samples_per_example * progress.games.examples as f64;
            let used =
                (settings.learner.batch as f64 * progress.games.games as f64 / samples) as f32;
            let waited = |(timing, came): (EpisodeTiming, Instant)| EpisodeTiming {
                waiting: step.started.saturating_duration_since(came).as_secs_f32(),
                ..timing
            };
            let episodes = self.timings.drain(..).map(waited).collect();
            folder.add_timing(&Line::Step(StepTiming { used, episodes, ..timing }))?;
        }
        let metrics = StepMetrics {
            step: step.version,
            restart: self.parts.progress.restart,
            seconds: self.seconds(),
            done: self.done(step.version).min(1.0),
            loss,
            policy_loss,
            value_loss,
            ownership_loss,
            entropy,
            compiles: self.parts.objective.compiles(),
            flow,
            gradient_norm: step.gradient_norm,
            staleness: self.staleness,
            step_seconds: (step.ended - step.started).as_secs_f64(),
            learner_busy: busy.share(),
            games: self.parts.progress.games.clone(),
            ..metrics
        };
        (self.parts.host.observe)(Event::Step(&metrics));
        self.parts.folder.record("train", &metrics)
    }

    fn files(&mut self, version: u64, is_repeat: bool) -> Result<Option<RecipeFiles>> {
        let games = self.parts.progress.games.games;
        if self.saved_games == games && is_repeat {
            return Ok(None);
        }
        self.saving_games = games;
        self.saving_step = version;
        self.parts.progress.seconds = self.seconds();
        let mut examples = Vec::new();
        self.parts.window.0.write(&mut examples)?;
        Ok(Some(RecipeFiles::new(&self.parts.progress).with(window::FILE, examples)))
    }

    fn note(&mut self, text: &str) {
        (self.parts.host.observe)(Event::Note(text));
    }

    fn saved(&mut self, checkpoint: &Path) -> Result<()> {
        self.saved_games = self.saving_games;
        self.owed_network = Some(self.saving_step);
        (self.parts.host.observe)(Event::Saved(checkpoint));
        Ok(())
    }
}
