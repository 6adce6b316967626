//! The learner's dealings with its actors: orders go out, and episodes come back as groups.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Settings;
use super::admission::Admission;
use super::ailing::Ailing;
use super::assembly::{Assembly, Group, Purpose};
use super::backlog::Backlog;
use super::dataset::Dataset;
use super::held_out::{self, Evaluation};
use super::ledger::Reason;
use super::order::{Example, Order};
use super::retries::{Blame, Retries};
use super::silence::Silence;
use super::trajectory::{Fault, Trajectory};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Architecture;
use crate::random::Random;
use crate::run::Supervisor;

/// After so many lost groups in a row, the user hears of an actor.
const AILING_NOTED_AT: u32 = 3;
/// A learner that has not looked for episodes in this long was paused, and its actors perhaps too.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Rollouts<'a> {
    settings: &'a Settings,
    architecture: Architecture,
    dataset: Dataset,
    pub(super) supervisor: Supervisor<'a>,
    assembly: Assembly,
    pub(super) admission: Admission,
    pub(super) evaluation: Option<Evaluation>,
    restart: u32,
    pub(super) discarded_records: u64,
    /// The records that have come, over all of this process's attempts at the run.
    seen: &'a Cell<u64>,
    /// Groups in a row that could not be trained on, and how many of those a failure lost.
    useless: (usize, usize),
    partial_groups: u64,
    ailing: Ailing,
    retries: Retries,
    /// When the deadlines were last looked at.
    checked: Instant,
    backlog: Option<Backlog>,
    pub(super) silence: Silence,
    /// Under `log.episodes`, those that have not been written yet.
    pub(super) arrivals: Vec<(Purpose, Trajectory)>,
    /// What the user should hear of.
    pub(super) notes: Vec<String>,
}

impl<'a> Rollouts<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        architecture: Architecture,
        dataset: Dataset,
        supervisor: Supervisor<'a>,
        admission: Admission,
        restart: u32,
        seen: &'a Cell<u64>,
    ) -> Self {
        let timeout = Duration::from_secs_f64(settings.actors.group_timeout_seconds);
        let assembly = Assembly::new(timeout);
        Self {
            settings,
            architecture,
            dataset,
            supervisor,
            assembly,
            admission,
            evaluation: None,
            restart,
            discarded_records: 0,
            useless: (0, 0),
            partial_groups: 0,
            ailing: Ailing::default(),
            retries: Retries::default(),
            checked: Instant::now(),
            backlog: None,
            silence: Silence::new(settings),
            arrivals: Vec::new(),
            notes: Vec::new(),
            seen,
        }
    }

    /// The records that have come and have no verdict yet.
    pub(super) fn unused_records(&self) -> usize {
        self.assembly.records() + self.admission.waiting_records()
    }

    /// Counts the records that an attempt before this one had, and that its checkpoint and log lack.
    pub(super) fn count_rolled_back(&mut self) {
        let known =
            self.admission.ledger().records.values().sum::<u64>() + self.unused_records() as u64;
        self.admission.count_records("rolled_back", self.seen.get().saturating_sub(known) as usize);
        self.seen.set(self.seen.get().max(known));
    }

    /// Logs groups from now on. First it takes in those that the restart `saved` logged from
    /// `position` on, unless they came from weights that were rolled back, and returns their number.
    pub(super) fn keep_log(
        &mut self,
        backlog: Backlog,
        position: Option<u64>,
        saved: u32,
    ) -> Result<usize> {
        let (version, pending) = (self.admission.version(), &self.admission.ledger().pending);
        let usable = version.saturating_sub(self.settings.staleness.bound)..=version;
        let is_wanted = |prompt, episodes: &[Trajectory]| {
            let is_usable = |it: &Trajectory| {
                it.restart == saved && it.spans.iter().all(|span| usable.contains(&span.version))
            };
            pending.contains(&prompt) && episodes.iter().all(is_usable)
        };
        let groups =
            position.map(|it| backlog.read(it, is_wanted)).transpose()?.unwrap_or_default();
        let count = groups.len();
        self.backlog = Some(backlog);
        for (prompt, mut episodes) in groups {
            episodes.iter_mut().for_each(|episode| episode.restart = self.restart);
            self.admission.admit(prompt, version);
            self.offer(prompt, episodes)?;
        }
        Ok(count)
    }

    /// Where a run that resumes with the present ledger must read the log from.
    pub(super) fn log_position(&mut self) -> Option<u64> {
        self.backlog.as_mut().map(|backlog| backlog.position(self.admission.ledger()))
    }

    pub(super) fn example(&mut self, purpose: Purpose) -> &Example {
        match purpose {
            Purpose::Train(prompt) => self.dataset.example(prompt),
            Purpose::HeldOut(prompt, _) => &self.dataset.held_out[prompt],
        }
    }

    /// Whether any episode is on its way.
    pub(super) fn expects_episodes(&self) -> bool {
        !self.assembly.is_empty()
    }

    /// Starts an evaluation of version `step`, unless one is under way or there is nothing to do.
    pub(super) fn evaluate(&mut self, step: u64) {
        let (prompts, samples) = (self.dataset.held_out.len(), self.settings.held_out.samples);
        if prompts > 0 && self.evaluation.is_none() {
            self.evaluation =
                Some(Evaluation::new(step, prompts, samples, self.settings.batch.group_size));
        }
    }

    /// Orders the evaluation's groups and, given the `published` version, those that it admits.
    pub(super) fn order(&mut self, published: Option<u64>) -> Result<()> {
        // Enough to refill an actor's slots as they free up. More would only wait there.
        let capacity = 2 * self.settings.actors.sampler.slots;
        while let Some((actor, published)) = self.next_actor(published) {
            let next_prompt = published.and_then(|published| self.admission.next_prompt(published));
            let (purpose, example, size, seed) =
                match (next_prompt, self.evaluation.as_ref().and_then(Evaluation::next_group)) {
                    (_, Some((prompt, size, number))) => (
                        Purpose::HeldOut(prompt, number),
                        &self.dataset.held_out[prompt],
                        size,
                        held_out::seed(self.settings.seed, number),
                    ),
                    (Some(prompt), None) => (
                        Purpose::Train(prompt),
                        self.dataset.example(prompt),
                        self.settings.batch.group_size,
                        Random::stream(self.settings.seed, prompt).next_u64(),
                    ),
                    (None, None) => break,
                };
            let (group, is_held_out) =
                (self.assembly.next_group(), matches!(purpose, Purpose::HeldOut(..)));
            let order = Order { group, size, seed, is_held_out, example, received: Instant::now() };
            let load = self.assembly.load(actor);
            if load + size > capacity
                || !self.retries.may_play(purpose, actor, load)
                || !self.supervisor.order(actor, &order, &[])?
            {
                break;
            }
            self.assembly.open(purpose, actor, size, Instant::now());
            self.retries.ordered(purpose, actor);
            match (purpose, published, &mut self.evaluation) {
                (Purpose::Train(prompt), Some(published), _) => {
                    self.admission.admit(prompt, published)
                }
                (.., evaluation) => evaluation.as_mut().expect("an evaluation's group").ordered(),
            }
        }
        Ok(())
    }

    /// The least loaded actor that there is work for, and the newest version that it has.
    fn next_actor(&self, published: Option<u64>) -> Option<(usize, Option<u64>)> {
        let evaluation = self.evaluation.as_ref().filter(|it| it.next_group().is_some());
        let with_work = |actor| {
            // Weights take time to reach another host, and it is admitted on those that have.
            let own = self.supervisor.remote_version(actor).unwrap_or(u64::MAX);
            let version = published.map(|published| published.min(own));
            let has_work = match evaluation {
                Some(evaluation) => own >= evaluation.step,
                None => version.is_some_and(|it| self.admission.next_prompt(it).is_some()),
            };
            has_work.then_some((actor, version))
        };
        let has_choice = self.has_sound_actor();
        (self.supervisor.ready())
            .filter(|&actor| !has_choice || self.ailing.may_play(actor, self.assembly.load(actor)))
            .filter_map(with_work)
            .min_by_key(|it| self.assembly.load(it.0))
    }

    fn has_sound_actor(&self) -> bool {
        self.supervisor.ready().any(|actor| !self.ailing.has(actor))
    }

    /// Takes in the episodes that have come, or that come within `timeout`, and settles the groups
    /// that can get no more.
    pub(super) fn collect(&mut self, timeout: Duration) -> Result<()> {
        // Deaths first: what a dead actor committed is then sure to be read below.
        let news = self.supervisor.poll()?;
        self.notes.extend(news.notes);
        let mut wait = timeout;
        while self.read(std::mem::take(&mut wait))? {}
        for death in news.deaths {
            for group in self.assembly.abandon(death.worker) {
                match death.cause {
                    None => self.replay(group, Reason::HostLost),
                    Some(_) => self.settle(group)?,
                }
            }
            self.ailing.forget(death.worker);
        }
        let now = Instant::now();
        let unwatched = now - std::mem::replace(&mut self.checked, now);
        if unwatched > PAUSE {
            self.assembly.excuse(unwatched);
        }
        news.suspects.into_iter().for_each(|actor| self.assembly.doubt(actor, now));
        while let Some(group) = self.assembly.incomplete(now) {
            self.replay(group, Reason::Incomplete);
        }
        while let Some((group, is_silent)) = self.assembly.overdue(now) {
            if self.supervisor.is_remote(group.actor)
                && self.supervisor.remote_version(group.actor).is_none()
            {
                self.replay(group, Reason::HostLost);
                continue;
            } else if is_silent {
                self.supervisor
                    .kill(group.actor, "it sent nothing for actors.group_timeout_seconds");
            }
            self.settle(group)?;
        }
        Ok(())
    }

    fn replay(&mut self, Group { purpose, size, episodes, .. }: Group, reason: Reason) {
        match (purpose, &mut self.evaluation) {
            (Purpose::Train(prompt), _) => self.admission.replay(prompt, reason, episodes.len()),
            (Purpose::HeldOut(prompt, number), evaluation) => {
                evaluation
                    .as_mut()
                    .expect("an evaluation outlives its groups")
                    .replay((prompt, size, number));
                self.admission.count_records(reason.name(), episodes.len());
            }
        }
    }

    /// Reads one batch of records, and returns whether there was one.
    fn read(&mut self, timeout: Duration) -> Result<bool> {
        let episodes =
            self.supervisor.receive(timeout, |record| Trajectory::decode(record).ok())?;
        let (now, any) = (Instant::now(), !episodes.is_empty());
        self.seen.set(self.seen.get() + episodes.len() as u64);
        for episode in episodes {
            let verdict =
                match episode.filter(|it| self.architecture.check_tokens(&it.tokens).is_ok()) {
                    None => "corrupt",
                    Some(episode) if episode.restart != self.restart => "rolled_back",
                    Some(episode) => match self.take(episode, now)? {
                        true => continue,
                        false => "late",
                    },
                };
            self.admission.count_records(verdict, 1);
            self.discarded_records += 1;
        }
        Ok(any)
    }

    /// Adds `episode` to its group, and returns whether that was waiting for it.
    fn take(&mut self, episode: Trajectory, now: Instant) -> Result<bool> {
        let purpose = self.assembly.purpose(episode.group).filter(|_| self.settings.log.episodes);
        let arrival = purpose.map(|purpose| (purpose, episode.clone()));
        let Ok(completed) = self.assembly.add(episode, now) else { return Ok(false) };
        self.arrivals.extend(arrival);
        completed.map(|group| self.settle(group)).transpose()?;
        Ok(true)
    }

    /// Counts the episodes that the environment has lost, and returns the last one's cause.
    fn count_failures(&mut self, group: &Group) -> Option<String> {
        let mut last_failure = None;
        for failure in group.episodes.iter().filter_map(|episode| episode.notes.failure.as_ref()) {
            let (count, reason) =
                (self.admission.count_failure(failure.reason), failure.reason.name());
            if is_power_of_ten(count) {
                let (cause, host) = (&failure.cause, self.supervisor.host_name(group.actor));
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
    fn is_for_another(&mut self, group: &Group, last_failure: Option<&str>) -> bool {
        let is_lost = group.episodes.iter().all(|episode| episode.notes.failure.is_some());
        let host = self.supervisor.host_name(group.actor);
        let (Some(host), Some(cause), true) = (host, last_failure, is_lost) else {
            self.ailing.forget(group.actor);
            return false;
        };
        let losses = self.ailing.add_loss(group.actor, Instant::now());
        let has_choice = self.has_sound_actor();
        if has_choice && losses == AILING_NOTED_AT {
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
            Purpose::HeldOut(..) => group.size,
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

    fn settle(&mut self, group: Group) -> Result<()> {
        let last_failure = self.count_failures(&group);
        if self.is_for_another(&group, last_failure.as_deref()) {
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
                let is_useful = self.offer(prompt, group.episodes)?;
                if is_useful && arrived < group.size {
                    self.count_partial(prompt, arrived);
                }
                is_useful
            }
            (None, Purpose::HeldOut(..)) => {
                self.admission.count_records("held_out", group.episodes.len());
                self.evaluation.as_mut().expect("an evaluation outlives its groups").settle(&group);
                false
            }
        };
        let failure = match (purpose, loss) {
            (Purpose::HeldOut(..), _) => return Ok(()),
            // A death loses many groups at once, so only a prompt's last try counts.
            (_, Some((Reason::Lost, _))) if retry.is_some() => return Ok(()),
            (_, Some((Reason::Lost, _))) => {
                Reason::Lost.cause().map(|it| ("actors", it.to_owned()))
            }
            _ => last_failure.map(|cause| ("environment", cause)),
        };
        self.count_useless(is_useful, failure)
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
    /// `failure` has what lost this one, and how.
    fn count_useless(&mut self, is_useful: bool, failure: Option<(&str, String)>) -> Result<()> {
        let (all, failed) = self.useless;
        self.useless =
            if is_useful { (0, 0) } else { (all + 1, failed + usize::from(failure.is_some())) };
        // One crash can cost all that is in flight.
        let Settings { actors, batch, .. } = self.settings;
        let in_flight = self.supervisor.ready().count().max(actors.count) * actors.sampler.slots
            / batch.group_size;
        let message = match (self.useless, failure) {
            ((_, failed), Some((culprit, cause))) if failed > 50 + 3 * in_flight => {
                format!(
                    "the {culprit} lost {failed} groups, and none between them could be trained on: {cause}"
                )
            }
            ((all, _), _) if all > 1000 + 3 * in_flight => {
                let dropped = &self.admission.ledger().dropped;
                format!(
                    "{all} groups in a row could not be trained on; dropped so far: {dropped:?}"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Training, message))
    }

    /// Logs a group and hands it to the admission. It returns whether it can be trained on.
    fn offer(&mut self, prompt: u64, episodes: Vec<Trajectory>) -> Result<bool> {
        if let Some(backlog) = &mut self.backlog {
            backlog.add(prompt, &episodes, self.admission.ledger())?;
        }
        self.silence.observe(prompt, &episodes);
        let Some(reason) = self.admission.settle(prompt, episodes) else { return Ok(true) };
        let count = self.admission.ledger().dropped[reason.name()];
        if let Some(cause) = reason.cause().filter(|_| is_power_of_ten(count)) {
            let name = reason.name();
            self.notes.push(format!(
                "warning: prompt {prompt} is not trained on ({name}, {count} so far): {cause}"
            ));
        }
        Ok(false)
    }
}

/// The 1st, 10th, 100th and so on of each kind of trouble gets a warning.
fn is_power_of_ten(count: u64) -> bool {
    count == 10u64.pow(count.ilog10())
}
