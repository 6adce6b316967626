//! The learner's dealings with its actors: orders go out, and episodes come back as groups.

use std::time::{Duration, Instant};

use super::Settings;
use super::admission::Admission;
use super::assembly::{Assembly, Group, Purpose};
use super::dataset::Dataset;
use super::failing_hosts::FailingActors;
use super::group_log::GroupLog;
use super::held_out::{self, HeldOutGroup, HeldOutRound};
use super::ledger::Reason;
use super::order::{GroupOrder, PreparedPrompt};
use super::retries::{Blame, Retries};
use super::signal::SignalWatch;
use super::trajectory::{Fault, Trajectory};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Architecture;
use crate::random::Random;
use crate::run::{News, PausableClock, Supervisor};

/// After this many lost groups in a row, the user hears of an actor.
const FAILING_NOTED_AT: u32 = 3;

/// What lost a group, and how.
struct Culprit {
    name: &'static str,
    cause: String,
}

pub(super) struct Rollouts {
    settings: Settings,
    architecture: Architecture,
    dataset: Dataset,
    assembly: Assembly,
    pub(super) admission: Admission,
    pub(super) evaluation: Option<HeldOutRound>,
    restart: u32,
    pub(super) discarded_records: u64,
    /// Groups in a row that could not be trained on,
    useless_groups: usize,
    /// and those of them that a failure lost.
    failed_groups: usize,
    partial_groups: u64,
    failing: FailingActors,
    retries: Retries,
    clock: PausableClock,
    group_log: Option<GroupLog>,
    pub(super) signal: SignalWatch,
    /// Under `log.episodes`, those that have not been written yet.
    pub(super) arrivals: Vec<(Purpose, Trajectory)>,
    /// What the user should hear of.
    pub(super) notes: Vec<String>,
}

impl Rollouts {
    pub(super) fn new(
        settings: &Settings,
        architecture: Architecture,
        dataset: Dataset,
        admission: Admission,
        restart: u32,
    ) -> Self {
        Self {
            settings: settings.clone(),
            architecture,
            dataset,
            assembly: Assembly::new(Duration::from_secs_f64(settings.actors.group_timeout_seconds)),
            admission,
            evaluation: None,
            restart,
            discarded_records: 0,
            useless_groups: 0,
            failed_groups: 0,
            partial_groups: 0,
            failing: FailingActors::default(),
            retries: Retries::default(),
            clock: PausableClock::new(),
            group_log: None,
            signal: SignalWatch::new(settings),
            arrivals: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// The records that have come and have no verdict yet.
    pub(super) fn unused_records(&self) -> usize {
        self.assembly.records() + self.admission.waiting_records()
    }

    /// Counts those of the `seen` records, of attempts before this one, that its checkpoint and log
    /// lack. It returns all that are then accounted for.
    pub(super) fn count_rolled_back(&mut self, seen: u64) -> u64 {
        let known =
            self.admission.ledger().records.values().sum::<u64>() + self.unused_records() as u64;
        self.admission.count_records("rolled_back", seen.saturating_sub(known) as usize);
        seen.max(known)
    }

    /// Logs groups from now on. First it takes in those that the restart `saved` logged from
    /// `position` on, unless they came from weights that were rolled back, and returns their number.
    pub(super) fn keep_log(
        &mut self,
        group_log: GroupLog,
        position: Option<u64>,
        saved: u32,
    ) -> Result<usize> {
        let version = self.admission.version();
        let pending = &self.admission.ledger().pending;
        let usable = version.saturating_sub(self.settings.staleness.bound)..=version;
        let is_wanted = |prompt, episodes: &[Trajectory]| {
            let is_usable = |it: &Trajectory| {
                it.restart == saved && it.spans.iter().all(|span| usable.contains(&span.version))
            };
            pending.contains(&prompt) && episodes.iter().all(is_usable)
        };
        let groups =
            position.map(|it| group_log.read(it, is_wanted)).transpose()?.unwrap_or_default();
        let count = groups.len();
        self.group_log = Some(group_log);
        for (prompt, mut episodes) in groups {
            episodes.iter_mut().for_each(|episode| episode.restart = self.restart);
            self.admission.admit(prompt, version);
            self.offer(prompt, episodes);
        }
        Ok(count)
    }

    /// Where a run that resumes with the present ledger must read the log from.
    pub(super) fn log_position(&self) -> Option<u64> {
        self.group_log.as_ref().map(|group_log| group_log.position(self.admission.ledger()))
    }

    pub(super) fn prompt(&mut self, purpose: Purpose) -> &PreparedPrompt {
        match purpose {
            Purpose::Train(number) => self.dataset.prompt(number),
            Purpose::HeldOut { prompt, .. } => &self.dataset.held_out[prompt],
        }
    }

    /// Whether any episode is on its way.
    pub(super) fn expects_episodes(&self) -> bool {
        !self.assembly.is_empty()
    }

    /// Starts an evaluation of version `step`, unless one is under way or there is nothing to do.
    pub(super) fn evaluate(&mut self, step: u64) {
        let prompts = self.dataset.held_out.len();
        let samples = self.settings.held_out.samples;
        if prompts > 0 && self.evaluation.is_none() {
            self.evaluation =
                Some(HeldOutRound::new(step, prompts, samples, self.settings.batch.group_size));
        }
    }

    /// Orders the evaluation's groups and, given the `published` version, those that it admits.
    pub(super) fn order(
        &mut self,
        published: Option<u64>,
        actors: &mut Supervisor<'_>,
    ) -> Result<()> {
        // Enough to refill an actor's slots as they free up. More would only wait there.
        let capacity = 2 * self.settings.actors.sampler.slots;
        while let Some(actor) = self.next_actor(published, actors) {
            let version = published.map(|published| published.min(newest_on(actor, actors)));
            let admitted = version.and_then(|version| self.admission.next_prompt(version));
            let held_out = self.evaluation.as_ref().and_then(HeldOutRound::next_group);
            let purpose = match (held_out, admitted) {
                (Some(HeldOutGroup { prompt, number, .. }), _) => {
                    Purpose::HeldOut { prompt, number }
                }
                (None, Some(number)) => Purpose::Train(number),
                (None, None) => break,
            };
            let size = held_out.map_or(self.settings.batch.group_size, |group| group.size);
            let load = self.assembly.load(actor);
            if load + size > capacity || !self.retries.may_play(purpose, actor, load) {
                break;
            }
            let order = GroupOrder {
                group: self.assembly.next_group(),
                size,
                seed: match purpose {
                    Purpose::Train(number) => Random::stream(self.settings.seed, number).next_u64(),
                    Purpose::HeldOut { number, .. } => held_out::seed(self.settings.seed, number),
                },
                is_held_out: held_out.is_some(),
                prompt: self.prompt(purpose),
                received: Instant::now(),
            };
            if !actors.order(actor, &order, &[])? {
                break;
            }
            self.assembly.open(purpose, actor, size, self.clock.now());
            self.retries.ordered(purpose, actor);
            match (purpose, version) {
                (Purpose::Train(number), Some(version)) => self.admission.admit(number, version),
                _ => self.round().ordered(),
            }
        }
        Ok(())
    }

    fn round(&mut self) -> &mut HeldOutRound {
        self.evaluation.as_mut().expect("an evaluation outlives its groups")
    }

    /// The least loaded actor that there is work for.
    fn next_actor(&self, published: Option<u64>, actors: &Supervisor<'_>) -> Option<usize> {
        let evaluation = self.evaluation.as_ref().filter(|it| it.next_group().is_some());
        let has_work = |&actor: &usize| {
            let newest = newest_on(actor, actors);
            match evaluation {
                Some(evaluation) => newest >= evaluation.step,
                None => {
                    published.is_some_and(|it| self.admission.next_prompt(it.min(newest)).is_some())
                }
            }
        };
        let has_choice = self.has_sound_actor(actors);
        (actors.ready())
            .filter(|&actor| !has_choice || self.failing.may_play(actor, self.assembly.load(actor)))
            .filter(has_work)
            .min_by_key(|&actor| self.assembly.load(actor))
    }

    fn has_sound_actor(&self, actors: &Supervisor<'_>) -> bool {
        actors.ready().any(|actor| !self.failing.has(actor))
    }

    /// Adds an episode to its group, and settles that once it is whole. A damaged one is `None`.
    pub(super) fn take(
        &mut self,
        episode: Option<Trajectory>,
        actors: &Supervisor<'_>,
    ) -> Result<()> {
        let verdict = match episode.filter(|it| self.architecture.check_tokens(&it.tokens).is_ok())
        {
            None => "corrupt",
            Some(episode) if episode.restart != self.restart => "rolled_back",
            Some(episode) => {
                let logged =
                    self.assembly.purpose(episode.group).filter(|_| self.settings.log.episodes);
                let arrival = logged.map(|purpose| (purpose, episode.clone()));
                if let Ok(completed) = self.assembly.add(episode, self.clock.now()) {
                    self.arrivals.extend(arrival);
                    return completed.map_or(Ok(()), |group| self.settle(group, actors));
                }
                "late"
            }
        };
        self.admission.count_records(verdict, 1);
        self.discarded_records += 1;
        Ok(())
    }

    /// Settles the groups that can get no more episodes.
    pub(super) fn settle_losses(&mut self, news: &News, actors: &mut Supervisor<'_>) -> Result<()> {
        for death in &news.deaths {
            for group in self.assembly.abandon(death.worker) {
                match death.cause {
                    None => self.replay(group, Reason::HostLost),
                    Some(_) => self.settle(group, actors)?,
                }
            }
            self.failing.forget(death.worker);
        }
        let now = self.clock.now();
        news.suspects.iter().for_each(|&actor| self.assembly.doubt(actor, now));
        while let Some(group) = self.assembly.incomplete(now) {
            self.replay(group, Reason::Incomplete);
        }
        while let Some((group, is_silent)) = self.assembly.overdue(now) {
            if actors.is_remote(group.actor) && actors.remote_version(group.actor).is_none() {
                self.replay(group, Reason::HostLost);
                continue;
            } else if is_silent {
                actors.kill(group.actor, "it sent nothing for actors.group_timeout_seconds");
            }
            self.settle(group, actors)?;
        }
        Ok(())
    }

    fn replay(&mut self, Group { purpose, size, episodes, .. }: Group, reason: Reason) {
        match purpose {
            Purpose::Train(prompt) => self.admission.replay(prompt, reason, episodes.len()),
            Purpose::HeldOut { prompt, number } => {
                self.round().replay(HeldOutGroup { prompt, size, number });
                self.admission.count_records(reason.name(), episodes.len());
            }
        }
    }

    /// Counts the episodes that the environment has lost, and returns the last one's cause.
    fn count_failures(&mut self, group: &Group, host: Option<&str>) -> Option<String> {
        let mut last_failure = None;
        for failure in group.episodes.iter().filter_map(|episode| episode.notes.failure.as_ref()) {
            let count = self.admission.count_failure(failure.reason);
            let reason = failure.reason.name();
            if is_power_of_ten(count) {
                let cause = &failure.cause;
                let place = host.map(|name| format!(" on {name}")).unwrap_or_default();
                self.notes.push(format!(
                    "warning: the environment{place} lost an episode ({reason}, {count} so far): {cause}"
                ));
            }
            last_failure = Some(failure.cause.clone());
        }
        last_failure
    }

    /// Whether the environment on another host keeps losing whole groups, which says nothing
    /// against this one's prompt.
    fn is_for_another(
        &mut self,
        group: &Group,
        last_failure: Option<&str>,
        actors: &Supervisor<'_>,
    ) -> bool {
        let is_lost = group.episodes.iter().all(|episode| episode.notes.failure.is_some());
        let host = actors.host_name(group.actor);
        let (Some(host), Some(cause), true) = (host, last_failure, is_lost) else {
            self.failing.forget(group.actor);
            return false;
        };
        let losses = self.failing.add_loss(group.actor, Instant::now());
        let has_choice = self.has_sound_actor(actors);
        if has_choice && losses == FAILING_NOTED_AT {
            self.notes.push(format!(
                "warning: the environment on {host} loses every group, so others get its work: {cause}"
            ));
        }
        has_choice && losses > 1
    }

    /// How `group` was lost, if a failure makes it worth another try.
    fn loss(&self, group: &Group) -> Option<(Reason, Blame)> {
        let least = match group.purpose {
            Purpose::Train(_) => self.settings.loss.method().least_episodes(),
            Purpose::HeldOut { .. } => group.size,
        };
        let faults =
            || group.episodes.iter().filter_map(|it| Some(it.notes.failure.as_ref()?.reason));
        // A death or a time-out leaves a group its quickest episodes, which are no fair sample.
        if group.is_abandoned || group.episodes.len() < least {
            Some((Reason::Lost, Blame::Shared))
        } else if faults().any(|fault| matches!(fault, Fault::Crashed | Fault::Garbled)) {
            Some((Reason::Unscored, Blame::Shared))
        } else if group.episodes.len() < group.size {
            Some((Reason::Lost, Blame::Own))
        } else if group.episodes.len() - faults().count() < least {
            Some((Reason::Unscored, Blame::Own))
        } else {
            None
        }
    }

    fn settle(&mut self, group: Group, actors: &Supervisor<'_>) -> Result<()> {
        let last_failure = self.count_failures(&group, actors.host_name(group.actor));
        if self.is_for_another(&group, last_failure.as_deref(), actors) {
            self.replay(group, Reason::Unscored);
            return Ok(());
        }
        let purpose = group.purpose;
        let loss = self.loss(&group);
        let retry = loss.filter(|&(_, blame)| self.retries.grant(purpose, blame));
        if retry.is_none() {
            self.retries.forget(purpose);
        }
        let is_useful = match (retry, purpose) {
            (Some((reason, _)), _) => {
                self.replay(group, reason);
                false
            }
            (None, Purpose::Train(prompt)) => {
                let arrived = group.episodes.len();
                let is_useful = self.offer(prompt, group.episodes);
                if is_useful && arrived < group.size {
                    self.count_partial(prompt, arrived);
                }
                is_useful
            }
            (None, Purpose::HeldOut { .. }) => {
                self.admission.count_records("held_out", group.episodes.len());
                self.round().settle(&group);
                false
            }
        };
        let culprit = match (purpose, loss) {
            (Purpose::HeldOut { .. }, _) => return Ok(()),
            // A death loses many groups at once, so only a prompt's last try counts.
            (_, Some((Reason::Lost, _))) if retry.is_some() => return Ok(()),
            (_, Some((Reason::Lost, _))) => Reason::Lost
                .cause()
                .map(|cause| Culprit { name: "actors", cause: cause.to_owned() }),
            _ => last_failure.map(|cause| Culprit { name: "environment", cause }),
        };
        self.count_useless(is_useful, culprit, actors.ready().count())
    }

    /// Counts a prompt whose last try has left only some episodes to train on.
    fn count_partial(&mut self, prompt: u64, arrived: usize) {
        self.partial_groups += 1;
        let count = self.partial_groups;
        if let Some(cause) = Reason::Lost.cause().filter(|_| is_power_of_ten(count)) {
            let size = self.settings.batch.group_size;
            self.notes.push(format!(
                "warning: prompt {prompt} is trained on with only the quickest {arrived} of its \
                 {size} episodes ({count} so far): {cause}"
            ));
        }
    }

    /// Fails once so many groups in a row have been of no use that none is to be expected.
    fn count_useless(
        &mut self,
        is_useful: bool,
        culprit: Option<Culprit>,
        ready_actors: usize,
    ) -> Result<()> {
        if is_useful {
            self.useless_groups = 0;
            self.failed_groups = 0;
            return Ok(());
        }
        self.useless_groups += 1;
        self.failed_groups += usize::from(culprit.is_some());
        let Self { useless_groups, failed_groups, .. } = *self;
        // One crash can cost all that is in flight.
        let Settings { actors, batch, .. } = &self.settings;
        let in_flight = ready_actors.max(actors.count) * actors.sampler.slots / batch.group_size;
        let message = match culprit {
            Some(Culprit { name, cause }) if failed_groups > 50 + 3 * in_flight => format!(
                "the {name} lost {failed_groups} groups, and none between them could be trained on: {cause}"
            ),
            _ if useless_groups > 1000 + 3 * in_flight => format!(
                "{useless_groups} groups in a row could not be trained on; dropped so far: {:?}",
                self.admission.ledger().dropped
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Training, message))
    }

    /// Logs a group and hands it to the admission. It returns whether it can be trained on.
    fn offer(&mut self, prompt: u64, episodes: Vec<Trajectory>) -> bool {
        if let Some(group_log) = &self.group_log {
            group_log.add(prompt, &episodes, self.admission.ledger());
        }
        self.signal.observe(prompt, &episodes);
        let Some(reason) = self.admission.settle(prompt, episodes) else { return true };
        let count = self.admission.ledger().dropped[reason.name()];
        if let Some(cause) = reason.cause().filter(|_| is_power_of_ten(count)) {
            let name = reason.name();
            self.notes.push(format!(
                "warning: prompt {prompt} is not trained on ({name}, {count} so far): {cause}"
            ));
        }
        false
    }
}

/// The newest version that `actor` can have. Weights take time to reach another host.
fn newest_on(actor: usize, actors: &Supervisor<'_>) -> u64 {
    actors.remote_version(actor).unwrap_or(u64::MAX)
}

/// The 1st, 10th, 100th and so on of each kind of trouble gets a warning.
fn is_power_of_ten(count: u64) -> bool {
    count == 10u64.pow(count.ilog10())
}
