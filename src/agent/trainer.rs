//! The agent's part in the learner's loop: admit, collect and pack; and report each step.

use std::path::Path;
use std::time::{Duration, Instant};

use super::assembly::Purpose;
use super::metrics::Tally;
use super::objective::{Objective, Statistics};
use super::progress::Progress;
use super::rollouts::Rollouts;
use super::samples::Samples;
use super::silence::Streak;
use super::trajectory::{Finish, Trajectory};
use super::{Event, Host, Settings, StepMetrics, Stop, Summary};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::model::feed::Feed;
use crate::random::Random;
use crate::run::sizing::{EPISODES_IN_A_LINE, EpisodeTiming, Line, StepTiming};
use crate::run::{Busy, DOZE, Learner, Recipe, RecipeFiles, RunFolder, Score, Step, Training};

const WEIGHTS_SEEN_BY: u64 = 3;
/// A publication that is quicker than this may only have been unlucky with the scheduler.
const NOTABLE_SECONDS: f64 = 0.5;

pub(super) struct Trainer<'a> {
    settings: &'a Settings,
    host: Host<'a>,
    objective: Objective,
    rollouts: Rollouts<'a>,
    progress: Progress,
    folder: Option<RunFolder>,
    samples: Samples,
    tally: Tally,
    /// When warm-up ended.
    origin: Instant,
    seconds_to_reward: Option<f64>,
    /// A misspelt one would silently leave its reward the weight 1.
    unseen_weights: Vec<&'a str>,
    has_warned_of_publishing: bool,
}

pub(super) fn run(mut training: Training<Trainer<'_>>, started: Instant) -> Result<Summary> {
    let trainer = &mut training.recipe;
    while !trainer.rollouts.supervisor.has_started() && !trainer.is_interrupted() {
        trainer.collect(DOZE)?;
        // A program that never attaches would be waited for without end.
        let actors = &trainer.settings.actors;
        ensure!(
            actors.command.is_empty()
                || trainer.origin.elapsed().as_secs_f64() < actors.group_timeout_seconds,
            "actors.command did not ask for work within actors.group_timeout_seconds"
        );
    }
    trainer.folder.iter_mut().for_each(RunFolder::confirm_start);
    let warm_compiles = trainer.objective.compiles();
    trainer.origin = Instant::now();
    trainer.evaluate(training.learner.published())?;
    let stop = training.run()?;
    let steps = training.learner.completed();
    training.recipe.evaluate(steps)?;
    training.keep_best()?;
    let checkpoint = training.prune()?;
    let trainer = &mut training.recipe;
    let stop = if trainer.is_interrupted() { Stop::Interrupted } else { stop };
    if stop != Stop::Interrupted {
        trainer.rollouts.supervisor.conclude();
    }
    let unused = trainer.rollouts.unused_records();
    trainer.rollouts.admission.count_records("unused", unused);

    if stop == Stop::Limit {
        trainer.check_learning(steps)?;
    }

    let Training { recipe: trainer, busy, .. } = &training;
    let Trainer { rollouts, tally, .. } = trainer;
    let (ledger, compiles) = (rollouts.admission.ledger(), trainer.objective.compiles());
    Ok(Summary {
        stop,
        learner_busy: busy.share(),
        seconds_to_reward: trainer.seconds_to_reward,
        final_reward: tally.recent_reward(),
        steps,
        step_seconds: busy.step_seconds(),
        dropped_share: ledger.dropped_share(),
        max_staleness: tally.max_staleness,
        compiles,
        compiles_after_warm_up: compiles - warm_compiles + rollouts.supervisor.late_compiles(),
        warm_up_seconds: (trainer.origin - started).as_secs_f64(),
        trained_groups: ledger.trained,
        dropped: ledger.dropped.clone(),
        failed_episodes: ledger.failed_episodes.clone(),
        replayed: ledger.replayed.clone(),
        records: ledger.records.clone(),
        stale_by_length: ledger.stale_by_length.clone(),
        discarded_records: rollouts.discarded_records,
        held_out: trainer.progress.held_out.clone(),
        collapse: trainer.progress.watch.collapse,
        best: training.best().filter(|best| best.series == trainer.progress.series),
        checkpoint,
    })
}

impl<'a> Trainer<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        host: Host<'a>,
        objective: Objective,
        rollouts: Rollouts<'a>,
        progress: Progress,
        folder: Option<RunFolder>,
        samples: Samples,
    ) -> Self {
        let (tally, origin) = (Tally::default(), Instant::now());
        Self {
            settings,
            host,
            objective,
            rollouts,
            progress,
            folder,
            samples,
            tally,
            origin,
            seconds_to_reward: None,
            has_warned_of_publishing: false,
            unseen_weights: settings.environment.weights.keys().map(String::as_str).collect(),
        }
    }

    /// A run that has come to its end after so many `steps` fails unless one had a gradient.
    fn check_learning(&mut self, steps: u64) -> Result<()> {
        if self.progress.inert_steps < steps {
            return Ok(());
        }
        let ledger = self.rollouts.admission.ledger();
        let mut message = match ledger.trained {
            0 => format!("no group could be trained on; dropped: {:?}", ledger.dropped),
            _ => "no step had a gradient, so nothing was learnt".to_owned(),
        };
        if let Some(streak) = self.rollouts.silence.streak.take() {
            message = format!("{message}: {}", self.describe(&streak));
        }
        Err(Error::new(ErrorKind::Training, message))
    }

    /// With a reply, so that the user can see whether the model or the reward is at fault.
    fn describe(&mut self, streak: &Streak) -> String {
        let Streak { groups, episodes, cut_short, prompt, episode } = streak;
        let mut text = format!("in {groups} groups in a row, no episode earned more than another.");
        if *cut_short > 0 {
            let limit = "sampling.max_new_tokens or another limit";
            text += &format!(" {cut_short} of {episodes} were cut off by {limit}.");
        }
        text + &self.samples.judgement(self.rollouts.example(Purpose::Train(*prompt)), episode)
    }

    fn is_to_be_evaluated(&self, version: u64) -> bool {
        version.is_multiple_of(self.settings.held_out.every_steps)
            && self.progress.lacks_evaluation(version)
    }

    /// An actor's weights are one to two publications old, and the bound must leave room for that.
    fn watch_publishing(&mut self, seconds: f64, busy: &Busy) {
        let bound = self.settings.staleness.bound;
        let steps = seconds / busy.step_seconds();
        let needed = 2 * steps.ceil() as u64 + 2;
        let holds_back = seconds >= NOTABLE_SECONDS && steps > 1.0 && (1..needed).contains(&bound);
        if holds_back && !std::mem::replace(&mut self.has_warned_of_publishing, true) {
            self.host.note(&format!(
                "warning: publishing the weights takes {steps:.1} steps' time, so the learner waits \
                 at staleness.bound = {bound}; it needs {needed} or more to stay busy"
            ));
        }
    }

    /// Evaluates the published version `step` while nothing trains, unless that has been done.
    fn evaluate(&mut self, step: u64) -> Result<()> {
        while !self.is_interrupted() && self.progress.lacks_evaluation(step) {
            self.rollouts.evaluate(step);
            let Some(evaluation) = &self.rollouts.evaluation else { break };
            (self.host.observe)(Event::Evaluating(evaluation.groups_left()));
            self.rollouts.order(None)?;
            self.collect(DOZE)?;
        }
        Ok(())
    }
}

impl Recipe for Trainer<'_> {
    /// With the sum and the count of the rewards, some episodes' timings, and the useless groups.
    type Notes = (StepMetrics, (f64, usize), Vec<EpisodeTiming>, usize);

    fn is_interrupted(&self) -> bool {
        (self.host.interrupted)()
    }

    fn stop(&mut self, learner: &Learner) -> Option<Stop> {
        if self.settings.stop.reward > 0.0 && self.tally.has_reached(self.settings.stop.reward) {
            self.seconds_to_reward = learner.is_idle().then(|| self.origin.elapsed().as_secs_f64());
            return Some(Stop::Reward);
        }
        self.rollouts.admission.is_done().then_some(Stop::Limit)
    }

    fn next_step(&mut self, version: u64) -> Result<Option<(Feed, Self::Notes)>> {
        // The learner stands still until its weights are published and evaluated, so that one version is.
        if self.is_to_be_evaluated(version) {
            return Ok(None);
        }
        let Some(groups) = self.rollouts.admission.take_batch() else { return Ok(None) };
        // Adam would blow the anchor's rounding errors up into steps of full size.
        let is_inert =
            self.progress.inert_steps == version && !self.objective.has_gradient(&groups);
        self.progress.inert_steps += u64::from(is_inert);
        let batch = self.objective.pack(if is_inert { &[] } else { &groups }, version)?;
        let episodes = || groups.iter().flat_map(|group| &group.episodes);
        let (count, staleness) =
            (episodes().count(), || groups.iter().map(|group| group.staleness));
        let (prompts, mut rewards) = self.rollouts.admission.take_news();
        rewards.extend(episodes());
        if let Some(folder) = &self.folder {
            self.samples.offer(folder, version + 1, episodes())?;
        }
        let metrics = StepMetrics {
            reward: rewards.mean(),
            rewards: rewards.named_means(),
            prompts,
            waiting_groups: self.rollouts.admission.waiting_groups(),
            sampled_tokens: episodes().map(Trajectory::sampled_tokens).sum::<usize>() as f64
                / count as f64,
            learning_rate: self.settings.optimizer.rate(version),
            episodes: count,
            cut_short_share: episodes().filter(|it| it.finish == Finish::Length).count() as f64
                / count as f64,
            tokens: batch.tokens,
            fill: batch.fill,
            staleness: staleness().sum::<u64>() as f64 / groups.len() as f64,
            max_staleness: staleness().max().unwrap_or(0),
            ..StepMetrics::default()
        };
        let ((all, useless), mut random) =
            (self.rollouts.admission.take_timings(), Random::new(version));
        // One share for every step, or a step with many drops would have its slow ones thinned out.
        let share = EPISODES_IN_A_LINE as f64 / self.settings.batch.groups as f64;
        let timings = all.into_iter().filter(|_| random.uniform() < share).collect();
        Ok(Some((batch.feed, (metrics, rewards.total, timings, useless))))
    }

    fn order(&mut self, learner: &Learner) -> Result<()> {
        let published = learner.published();
        if self.is_to_be_evaluated(published) {
            self.rollouts.evaluate(published);
        }
        self.rollouts.order(Some(published))
    }

    fn expects_results(&self) -> bool {
        self.rollouts.expects_episodes()
    }

    fn collect(&mut self, timeout: Duration) -> Result<()> {
        let collected = self.rollouts.collect(timeout);
        self.rollouts.notes.drain(..).for_each(|text| self.host.note(&text));
        if let Some(streak) = self.rollouts.silence.take_warning() {
            let text =
                format!("warning: there is nothing to learn from: {}", self.describe(&streak));
            self.host.note(&text);
        }
        for (purpose, episode) in std::mem::take(&mut self.rollouts.arrivals) {
            let answer = &self.rollouts.example(purpose).answer;
            let write = |folder| self.samples.transcribe(folder, purpose, answer, &episode);
            self.folder.iter().try_for_each(write)?;
        }
        collected?;
        if let Some(evaluation) = self.rollouts.evaluation.take_if(|it| it.groups_left() == 0) {
            let metrics = evaluation.metrics(&self.progress.series);
            (self.host.observe)(Event::HeldOut(&metrics));
            self.folder.iter_mut().try_for_each(|folder| folder.record("held_out", &metrics))?;
            self.progress.held_out.push(metrics);
        }
        Ok(())
    }

    fn report(
        &mut self,
        step: &Step,
        (metrics, rewards, episodes, useless): Self::Notes,
        busy: &Busy,
    ) -> Result<()> {
        self.rollouts.admission.step_ended();
        self.tally.add(rewards, metrics.max_staleness);
        let level = self.tally.level(step.version);
        if let Some(collapse) = level.and_then(|level| self.progress.watch.observe(level)) {
            self.host.note(&format!(
                "warning: the reward has collapsed, {collapse}. Lower optimizer.learning_rate or \
                 staleness.bound. With data.held_out, the best weights stay in run_dir/best"
            ));
        }
        let Statistics { loss, entropy, mismatch, capped_share, clip_share, kl, value_loss } =
            Statistics::new(&step.sums);
        let (flow, timing) = self.rollouts.supervisor.flow(busy);
        self.watch_publishing(timing.publishing.into(), busy);
        let [used, useless] =
            [metrics.episodes, useless * self.settings.batch.group_size].map(|it| it as f32);
        let timing = Line::Step(StepTiming { used, useless, episodes, ..timing });
        self.folder.iter().try_for_each(|folder| folder.add_timing(&timing))?;
        let ledger = self.rollouts.admission.ledger();
        let metrics = StepMetrics {
            step: step.version,
            planned_steps: self.rollouts.admission.planned_steps(),
            restart: self.progress.restart,
            seconds: step.ended.saturating_duration_since(self.origin).as_secs_f64(),
            recent_reward: self.tally.recent_reward(),
            loss,
            gradient_norm: step.gradient_norm,
            entropy,
            mismatch,
            capped_share,
            clip_share,
            kl: (self.settings.loss.kl > 0.0).then_some(kl),
            value_loss: self.settings.loss.method().has_value_head().then_some(value_loss),
            flow,
            replayed: ledger.replayed.clone(),
            step_seconds: (step.ended - step.started).as_secs_f64(),
            learner_busy: busy.share(),
            dropped: ledger.dropped.clone(),
            failed_episodes: ledger.failed_episodes.clone(),
            compiles: self.objective.compiles(),
            ..metrics
        };
        self.unseen_weights.retain(|name| !metrics.rewards.contains_key(*name));
        if step.version >= WEIGHTS_SEEN_BY || Some(step.version) == metrics.planned_steps {
            for name in self.unseen_weights.drain(..) {
                self.host.note(&format!("warning: environment.weights has `{name}`, and no episode has had that reward yet"));
            }
        }
        (self.host.observe)(Event::Step(&metrics));
        self.folder.iter_mut().try_for_each(|folder| folder.record("train", &metrics))
    }

    fn files(&mut self, version: u64, is_repeat: bool) -> Result<Option<RecipeFiles>> {
        // A batch that was taken and never reached the device would pass for trained.
        if is_repeat || version != self.rollouts.admission.version() {
            return Ok(None);
        }
        self.progress.ledger = self.rollouts.admission.ledger().clone();
        self.progress.log_position = self.rollouts.log_position();
        Ok(Some(RecipeFiles::new(&self.progress)))
    }

    fn record_score(&self, version: u64) -> Option<Score> {
        self.progress.record_score(version)
    }

    fn needs_last_version(&self, stop: Stop) -> bool {
        stop != Stop::Interrupted
    }

    fn note(&mut self, text: &str) {
        self.host.note(text);
    }

    fn saved(&mut self, checkpoint: &Path) -> Result<()> {
        (self.host.observe)(Event::Saved(checkpoint));
        Ok(())
    }
}
