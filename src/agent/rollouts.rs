//! The learner's dealings with its actors: orders go out, and episodes come back as groups.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::admission::Admission;
use super::assembly::{Assembly, Group, Purpose};
use super::dataset::{Dataset, Shuffle};
use super::group_log::GroupLog;
use super::held_out::HeldOutRound;
use super::ledger::{LOST_CAUSE, Reason};
use super::order::{GroupOrder, PreparedPrompt};
use super::retries::{Blame, Retries};
use super::signal::SignalWatch;
use super::trajectory::{Fault, Trajectory};
use super::{Settings, Task, calls};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Architecture;
use crate::random::Random;
use crate::run::{News, PausableClock, Supervisor, back_off};

/// After this many lost groups in a row, the user hears of an actor.
const FAILING_NOTED_AT: u32 = 3;

/// What lost a group, and how.
struct Culprit {
    name: &'static str,
    cause: String,
}

/// An actor on another host whose environment has lost its last group. A host with a broken tool
/// answers fastest, so it would get most prompts, and lose them.
struct Failing {
    /// The groups that it has lost in a row.
    losses: u32,
    until: Instant,
}

pub(super) struct Rollouts {
    settings: Settings,
    architecture: Architecture,
    dataset: Dataset,
    shuffle: Shuffle,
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
    failing: BTreeMap<usize, Failing>,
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
            shuffle: Shuffle::new(dataset.train.len(), settings.seed),
            dataset,
            assembly: Assembly::new(Duration::from_secs_f64(settings.actors.group_timeout_seconds)),
            admission,
            evaluation: None,
            restart,
            discarded_records: 0,
            useless_groups: 0,
            failed_groups: 0,
            partial_groups: 0,
            failing: BTreeMap::new(),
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
            self.admission.ledger.records.values().sum::<u64>() + self.unused_records() as u64;
        self.admission.ledger.count_records("rolled_back", seen.saturating_sub(known) as usize);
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
        let version = self.admission.version;
        let pending = &self.admission.ledger.pending;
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
        self.group_log.as_ref().map(|group_log| group_log.position(&self.admission.ledger))
    }

    pub(super) fn prompt(&mut self, purpose: Purpose) -> &PreparedPrompt {
        match purpose {
            Purpose::Train(number) => &self.dataset.train[self.shuffle.index(number)],
            Purpose::HeldOut(group) => &self.dataset.held_out[group.prompt],
        }
    }

    /// Whether any episode is on its way.
    pub(super) fn expects_episodes(&self) -> bool {
        !self.assembly.is_empty()
    }

    /// Starts an evaluation of version `step`, unless one is under way or there is nothing to do.
    pub(super) fn evaluate(&mut self, step: u64) {
        let prompts = self.dataset.held_out.len();
        if prompts > 0 && self.evaluation.is_none() {
            self.evaluation = Some(HeldOutRound::new(step, prompts, &self.settings));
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
            let newest = newest_on(actor, actors);
            let Some(purpose) = self.next_work(published, newest) else { break };
            let size = match purpose {
                Purpose::Train(_) => self.settings.batch.group_size,
                Purpose::HeldOut(group) => group.size,
            };
            let load = self.assembly.load(actor);
            if load + size > capacity || !self.retries.may_play(purpose, actor, load) {
                break;
            }
            let order = GroupOrder {
                group: self.assembly.next_group(),
                size,
                seed: match purpose {
                    Purpose::Train(number) => Random::stream(self.settings.seed, number).next_u64(),
                    Purpose::HeldOut(group) => group.seed(self.settings.seed),
                },
                is_held_out: matches!(purpose, Purpose::HeldOut(_)),
                prompt: self.prompt(purpose),
                received: Instant::now(),
            };
            if !actors.order(actor, &order, &[])? {
                break;
            }
            self.assembly.open(purpose, actor, size, self.clock.now());
            self.retries.ordered(purpose, actor);
            let version = published.map(|published| published.min(newest));
            match (purpose, version) {
                (Purpose::Train(number), Some(version)) => self.admission.admit(number, version),
                _ => drop(self.round().unordered.pop()),
            }
        }
        Ok(())
    }

    fn round(&mut self) -> &mut HeldOutRound {
        self.evaluation.as_mut().expect("an evaluation outlives its groups")
    }

    /// The next group for an actor that can have no version after `newest`.
    fn next_work(&self, published: Option<u64>, newest: u64) -> Option<Purpose> {
        if let Some(round) = &self.evaluation
            && let Some(&group) = round.unordered.last()
        {
            return (newest >= round.step).then_some(Purpose::HeldOut(group));
        }
        self.admission.next_prompt(published?.min(newest)).map(Purpose::Train)
    }

    /// The least loaded actor that there is work for.
    fn next_actor(&self, published: Option<u64>, actors: &Supervisor<'_>) -> Option<usize> {
        let has_choice = self.has_sound_actor(actors);
        // A failing actor gets one group at a time, with back-off, until one succeeds.
        let may_play = |&actor: &usize| match self.failing.get(&actor).filter(|_| has_choice) {
            Some(failing) => self.assembly.load(actor) == 0 && failing.until <= Instant::now(),
            None => true,
        };
        let has_work =
            |&actor: &usize| self.next_work(published, newest_on(actor, actors)).is_some();
        actors.ready().filter(may_play).filter(has_work).min_by_key(|&it| self.assembly.load(it))
    }

    fn has_sound_actor(&self, actors: &Supervisor<'_>) -> bool {
        actors.ready().any(|actor| !self.failing.contains_key(&actor))
    }

    /// Adds an episode to its group, and settles that once it is whole. A damaged one is `None`.
    pub(super) fn take(
        &mut self,
        episode: Option<Trajectory>,
        actors: &Supervisor<'_>,
    ) -> Result<()> {
        let intact = episode.filter(|it| self.architecture.check_tokens(&it.tokens).is_ok());
        let verdict = match intact {
            None => "corrupt",
            Some(episode) if episode.restart != self.restart => "rolled_back",
            Some(episode) => match self.assembly.purpose(&episode) {
                None => "late",
                Some(purpose) => {
                    if self.settings.log.episodes {
                        self.arrivals.push((purpose, episode.clone()));
                    }
                    let totals = &mut self.admission.ledger.calls;
                    let temperature = self.settings.sampling.temperature;
                    self.notes.extend(calls::count(totals, &episode.notes.calls, temperature));
                    let completed = self.assembly.add(episode, self.clock.now());
                    return completed.map_or(Ok(()), |group| self.settle(group, actors));
                }
            },
        };
        self.admission.ledger.count_records(verdict, 1);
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
            self.failing.remove(&death.worker);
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

    fn replay(&mut self, Group { purpose, episodes, .. }: Group, reason: Reason) {
        match purpose {
            Purpose::Train(prompt) => self.admission.replay(prompt, reason, episodes.len()),
            Purpose::HeldOut(group) => {
                self.round().unordered.push(group);
                self.admission.ledger.count_records(reason.name(), episodes.len());
            }
        }
    }

    /// Counts the episodes that the environment has lost, and returns the last one's cause.
    fn count_failures(&mut self, group: &Group, host: Option<&str>) -> Option<String> {
        let mut last_failure = None;
        for failure in group.episodes.iter().filter_map(|episode| episode.notes.failure.as_ref()) {
            let reason = failure.reason.name();
            let count = self.admission.ledger.failed_episodes.entry(reason.into()).or_default();
            *count += 1;
            if is_power_of_ten(*count) {
                let cause = &failure.cause;
                let place = host.map(|name| format!(" on {name}")).unwrap_or_default();
                let section = self.settings.program_section();
                self.notes.push(format!(
                    "warning: the {section}{place} lost an episode ({reason}, {count} so far): {cause}"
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
            self.failing.remove(&group.actor);
            return false;
        };
        let losses = self.failing.get(&group.actor).map_or(1, |it| it.losses.saturating_add(1));
        let until = Instant::now() + back_off(losses);
        self.failing.insert(group.actor, Failing { losses, until });
        let has_choice = self.has_sound_actor(actors);
        if has_choice && losses == FAILING_NOTED_AT {
            let section = self.settings.program_section();
            self.notes.push(format!(
                "warning: the {section} on {host} loses every group, so others get its work: {cause}"
            ));
        }
        has_choice && losses > 1
    }

    /// How `group` was lost, if a failure makes it worth another try.
    fn loss(&self, group: &Group) -> Option<(Reason, Blame)> {
        let least = match group.purpose {
            Purpose::Train(_) => self.settings.loss.method().least_episodes(),
            Purpose::HeldOut(_) => group.size,
        };
        let faults =
            || group.episodes.iter().filter_map(|it| Some(it.notes.failure.as_ref()?.reason));
        let shares_process = self.settings.task() != Task::Agent || self.settings.agent.persistent;
        // A death or a time-out leaves a group its quickest episodes, which are no fair sample.
        if group.is_abandoned || group.episodes.len() < least {
            Some((Reason::Lost, Blame::Shared))
        } else if shares_process
            && faults().any(|fault| matches!(fault, Fault::Crashed | Fault::Garbled))
        {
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
            (None, Purpose::HeldOut(_)) => {
                self.admission.ledger.count_records("held_out", group.episodes.len());
                self.round().settle(&group.episodes);
                false
            }
        };
        let culprit = match (purpose, loss) {
            (Purpose::HeldOut(_), _) => return Ok(()),
            // A death loses many groups at once, so only a prompt's last try counts.
            (_, Some((Reason::Lost, _))) if retry.is_some() => return Ok(()),
            (_, Some((Reason::Lost, _))) => {
                Some(Culprit { name: "actors", cause: LOST_CAUSE.into() })
            }
            _ => last_failure.map(|cause| Culprit { name: self.settings.program_section(), cause }),
        };
        self.count_useless(is_useful, culprit, actors.ready().count())
    }

    /// Counts a prompt whose last try has left only some episodes to train on.
    fn count_partial(&mut self, prompt: u64, arrived: usize) {
        self.partial_groups += 1;
        let count = self.partial_groups;
        if is_power_of_ten(count) {
            let size = self.settings.batch.group_size;
            self.notes.push(format!(
                "warning: prompt {prompt} is trained on with only the quickest {arrived} of its \
                 {size} episodes ({count} so far): {LOST_CAUSE}"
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
                self.admission.ledger.dropped
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Training, message))
    }

    /// Logs a group and hands it to the admission. It returns whether it can be trained on.
    fn offer(&mut self, prompt: u64, episodes: Vec<Trajectory>) -> bool {
        if let Some(group_log) = &self.group_log {
            group_log.add(prompt, &episodes, &self.admission.ledger);
        }
        self.signal.observe(prompt, &episodes);
        let Some(reason) = self.admission.settle(prompt, episodes) else { return true };
        let name = reason.name();
        let count = self.admission.ledger.dropped[name];
        if let Some(cause) = reason.cause().filter(|_| is_power_of_ten(count)) {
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
