//! The agent's part in the learner's loop: episodes become groups, and groups become batches.

use super::admission::Interval;
use super::assembly::Purpose;
use super::event::Run;
use super::metrics::{RewardWindow, mean};
use super::objective::Objective;
use super::progress::AgentProgress;
use super::rollouts::Rollouts;
use super::samples::Samples;
use super::signal::Streak;
use super::trajectory::Trajectory;
use super::{Event, Settings, StepMetrics, Stop, Summary};
use crate::error::{Error, ErrorKind, Result};
use crate::random::Random;
use crate::run::sizing::EPISODES_IN_A_LINE;
use crate::run::{
    Best, EndedStep, Learner, News, NextStep, Outcome, Recipe, RecipeFiles, SeriesScore,
};

/// By this step, every reward that `environment.weights` names should have been given.
const WEIGHTS_SEEN_BY: u64 = 3;
/// A publication that is quicker than this may only have been unlucky with the scheduler.
const NOTABLE_SECONDS: f64 = 0.5;

pub(super) struct AgentTrainer {
    settings: Settings,
    objective: Objective,
    rollouts: Rollouts,
    progress: AgentProgress,
    samples: Samples,
    recent: RewardWindow,
    max_staleness: u64,
    /// A misspelt one would silently leave its reward the weight 1.
    unseen_weights: Vec<String>,
    has_warned_of_publishing: bool,
}

/// What is known of a step before it runs.
pub(super) struct QueuedGroups {
    metrics: StepMetrics,
    /// With the rewards of the step's episodes too, and the timings of only a few.
    interval: Interval,
}

impl Recipe for AgentTrainer {
    type Events = Event<'static>;
    type Record = Trajectory;
    type Queued = QueuedGroups;
    type Summary = Summary;

    fn decode(bytes: &[u8]) -> Option<Trajectory> {
        Trajectory::decode(bytes).ok()
    }

    fn take(&mut self, episode: Option<Trajectory>, run: &mut Run<'_>) -> Result<()> {
        let taken = self.rollouts.take(episode, run.workers());
        self.pass_on_news(run);
        taken
    }

    fn settle(&mut self, news: &News, run: &mut Run<'_>) -> Result<()> {
        let settled = self.rollouts.settle_losses(news, run.workers());
        self.pass_on_news(run);
        settled?;
        if let Some(evaluation) = self.rollouts.evaluation.take_if(|it| it.groups_left == 0) {
            let metrics = evaluation.metrics(&self.progress.series);
            run.host.emit(Event::HeldOut(&metrics));
            run.journal.add_metrics("held_out", metrics.clone());
            self.progress.held_out.push(metrics);
        }
        Ok(())
    }

    fn order(&mut self, learner: &Learner, run: &mut Run<'_>) -> Result<()> {
        let published = learner.published();
        if self.is_to_be_evaluated(published) {
            self.rollouts.evaluate(published);
        }
        self.rollouts.order(Some(published), run.workers())
    }

    fn expects_records(&self) -> bool {
        self.rollouts.expects_episodes()
    }

    fn evaluate(&mut self, version: u64, run: &mut Run<'_>) -> Result<bool> {
        if self.progress.lacks_evaluation(version) {
            self.rollouts.evaluate(version);
        }
        let Some(evaluation) = &self.rollouts.evaluation else { return Ok(false) };
        run.host.emit(Event::Evaluating(evaluation.groups_left));
        self.rollouts.order(None, run.workers()).map(|()| true)
    }

    fn next_batch(
        &mut self,
        version: u64,
        learning_rate: f64,
        run: &Run<'_>,
    ) -> Result<Option<NextStep<QueuedGroups>>> {
        // The learner stands still until its weights are published and evaluated, so that one version is.
        if self.is_to_be_evaluated(version) {
            return Ok(None);
        }
        let admission = &mut self.rollouts.admission;
        let Some(groups) = admission.take_batch() else { return Ok(None) };
        // Adam would blow the anchor's rounding errors up into steps of full size.
        let is_inert =
            self.progress.inert_steps == version && !self.objective.has_gradient(&groups);
        self.progress.inert_steps += u64::from(is_inert);
        let packed =
            self.objective.pack(if is_inert { &[] } else { &groups }, version, learning_rate)?;

        let episodes = groups.iter().flat_map(|group| &group.episodes);
        self.samples.offer(&run.journal, version + 1, episodes.clone());
        let mut interval = std::mem::take(&mut admission.interval);
        interval.rewards.extend(episodes.clone());
        let staleness = groups.iter().map(|group| group.staleness);
        let metrics = StepMetrics {
            reward: interval.rewards.total.value(),
            rewards: interval.rewards.named_means(),
            prompts: std::mem::take(&mut admission.ledger.unlisted),
            waiting_groups: admission.waiting_groups(),
            sampled_tokens: mean(episodes.clone().map(|it| it.sampled_tokens() as f64)),
            cut_short_share: mean(episodes.clone().map(|it| f64::from(it.is_cut_short))),
            sequences: episodes.clone().map(|it| it.sequences().count()).sum(),
            episodes: episodes.count(),
            tokens: packed.tokens,
            shared_tokens: packed.shared_tokens,
            fill: packed.fill,
            staleness: mean(staleness.clone().map(|steps| steps as f64)),
            max_staleness: staleness.max().unwrap_or(0),
            ..StepMetrics::default()
        };
        // One share for every step, or a step with many drops would have its slow ones thinned out.
        let share = EPISODES_IN_A_LINE as f64 / self.settings.batch.groups as f64;
        let mut random = Random::new(version);
        interval.timings.retain(|_| random.uniform() < share);
        Ok(Some(NextStep { feed: packed.feed, queued: QueuedGroups { metrics, interval } }))
    }

    fn report(&mut self, mut ended: EndedStep<'_>, queued: QueuedGroups, run: &mut Run<'_>) {
        let QueuedGroups { metrics, interval } = queued;
        let version = ended.step.version;
        self.rollouts.admission.step_ended();
        self.recent.add(interval.rewards.total);
        self.max_staleness = self.max_staleness.max(metrics.max_staleness);
        ended.timing.used = metrics.episodes as f32;
        ended.timing.useless = (interval.useless_groups * self.settings.batch.group_size) as f32;
        ended.timing.episodes = interval.timings;

        let ledger = &self.rollouts.admission.ledger;
        let metrics = StepMetrics {
            planned_steps: self.rollouts.admission.planned_steps(),
            recent_reward: self.recent.reward(),
            replayed: ledger.replayed.clone(),
            dropped: ledger.dropped.clone(),
            failed_episodes: ledger.failed_episodes.clone(),
            calls: ledger.calls.outcomes.clone(),
            ..self.objective.measure(&ended.step.sums, metrics)
        };
        self.watch_collapse(version, run);
        self.watch_publishing(&ended, run);
        self.watch_weights(version, &metrics, run);
        run.journal.add_step_timing(ended.timing);
        let metrics = metrics.over(ended.metrics);
        run.host.emit(Event::Step(&metrics));
        run.journal.add_metrics("train", metrics);
    }

    fn done(&self, version: u64) -> f64 {
        match self.rollouts.admission.planned_steps() {
            None => 0.0,
            Some(0) => 1.0,
            Some(planned) => version as f64 / planned as f64,
        }
    }

    fn has_reached_goal(&self) -> bool {
        self.settings.stop.reward > 0.0 && self.recent.has_reached(self.settings.stop.reward)
    }

    fn files(&mut self, version: u64, is_repeat: bool) -> Result<Option<RecipeFiles>> {
        // A batch that was taken and never reached the device would pass for trained.
        if is_repeat || version != self.rollouts.admission.version {
            return Ok(None);
        }
        self.progress.ledger = self.rollouts.admission.ledger.clone();
        self.progress.log_position = self.rollouts.log_position();
        Ok(Some(RecipeFiles::new(&self.progress)))
    }

    fn score(&self, version: u64) -> Option<SeriesScore> {
        self.progress.record_score(version)
    }

    fn finish(mut self, outcome: Outcome, _: &Learner, run: &mut Run<'_>) -> Result<Summary> {
        let unused = self.rollouts.unused_records();
        self.rollouts.admission.ledger.count_records("unused", unused);
        if outcome.stop == Stop::Limit {
            self.check_learning(outcome.steps)?;
        }
        let ledger = self.rollouts.admission.ledger;
        let summary = Summary {
            seconds_to_reward: (outcome.stop == Stop::Reward).then_some(outcome.seconds),
            final_reward: self.recent.reward(),
            dropped_share: ledger.dropped_share(),
            max_staleness: self.max_staleness,
            trained_groups: ledger.trained,
            dropped: ledger.dropped,
            failed_episodes: ledger.failed_episodes,
            calls: ledger.calls.outcomes,
            overridden: ledger.calls.overridden,
            replayed: ledger.replayed,
            records: ledger.records,
            stale_by_length: ledger.stale_by_length,
            discarded_records: self.rollouts.discarded_records,
            collapse: self.progress.watch.collapse,
            best: run.path().and_then(Best::of).filter(|best| best.series == self.progress.series),
            held_out: self.progress.held_out,
            ..Summary::default()
        };
        Ok(summary.over(outcome))
    }
}

impl AgentTrainer {
    pub(super) fn new(
        settings: Settings,
        objective: Objective,
        rollouts: Rollouts,
        progress: AgentProgress,
        samples: Samples,
    ) -> Self {
        Self {
            unseen_weights: settings.program().weights.into_keys().collect(),
            settings,
            objective,
            rollouts,
            progress,
            samples,
            recent: RewardWindow::default(),
            max_staleness: 0,
            has_warned_of_publishing: false,
        }
    }

    fn is_to_be_evaluated(&self, version: u64) -> bool {
        version.is_multiple_of(self.settings.held_out.every_steps)
            && self.progress.lacks_evaluation(version)
    }

    /// Hands what the rollouts have found to the user and to the journal.
    fn pass_on_news(&mut self, run: &mut Run<'_>) {
        self.rollouts.notes.drain(..).for_each(|text| run.host.note(&text));
        if let Some(streak) = self.rollouts.signal.take_warning() {
            let streak = self.describe(&streak);
            run.host.note(&format!("warning: there is nothing to learn from: {streak}"));
        }
        for (purpose, episode) in std::mem::take(&mut self.rollouts.arrivals) {
            let answer = self.rollouts.prompt(purpose).answer.clone();
            self.samples.transcribe(&run.journal, purpose, answer, episode);
        }
    }

    /// A run that has come to its end after its `steps` fails unless one had a gradient.
    fn check_learning(&mut self, steps: u64) -> Result<()> {
        if self.progress.inert_steps < steps {
            return Ok(());
        }
        let admission = &self.rollouts.admission;
        let mut message = match &admission.ledger {
            ledger if ledger.trained > 0 => "no step had a gradient, so nothing was learnt".into(),
            _ if !admission.is_done() => "stop.minutes ran out before the first step".into(),
            ledger => format!("no group could be trained on; dropped: {:?}", ledger.dropped),
        };
        if let Some(streak) = self.rollouts.signal.streak.take() {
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
        text + &self.samples.judgement(self.rollouts.prompt(Purpose::Train(*prompt)), episode)
    }

    fn watch_collapse(&mut self, version: u64, run: &mut Run<'_>) {
        let level = self.recent.level(version);
        if let Some(collapse) = level.and_then(|level| self.progress.watch.observe(level)) {
            run.host.note(&format!(
                "warning: the reward has collapsed, {collapse}. Lower optimizer.learning_rate or \
                 staleness.bound. With data.held_out, the best weights stay in run_dir/best"
            ));
        }
    }

    /// An actor's weights are one to two publications old, and the bound must leave room for that.
    fn watch_publishing(&mut self, ended: &EndedStep<'_>, run: &mut Run<'_>) {
        let bound = self.settings.staleness.bound;
        let seconds = f64::from(ended.timing.publishing);
        let steps = seconds / ended.mean_seconds;
        let needed = 2 * steps.ceil() as u64 + 2;
        let holds_back = seconds >= NOTABLE_SECONDS && steps > 1.0 && (1..needed).contains(&bound);
        if holds_back && !std::mem::replace(&mut self.has_warned_of_publishing, true) {
            run.host.note(&format!(
                "warning: publishing the weights takes {steps:.1} steps' time, so the learner waits \
                 at staleness.bound = {bound}; it needs {needed} or more to stay busy"
            ));
        }
    }

    fn watch_weights(&mut self, version: u64, metrics: &StepMetrics, run: &mut Run<'_>) {
        self.unseen_weights.retain(|name| !metrics.rewards.contains_key(name));
        if version >= WEIGHTS_SEEN_BY || Some(version) == metrics.planned_steps {
            for name in self.unseen_weights.drain(..) {
                let section = self.settings.program_section();
                run.host.note(&format!(
                    "warning: {section}.weights has `{name}`, and no episode has had that reward yet"
                ));
            }
        }
    }
}
