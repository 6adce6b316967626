//! The bridge on a host, for one start of the learner: its workers see only rings and weight slots.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::depot::RECENT_FILES;
use super::fetcher::{FetchEvent, Follower};
use super::join::{ArrivedOrder, Guest};
use super::messages::{self, Down, HostStatus, Invitation, Lease, Up};
use super::server::RETRY;
use super::{JoinSettings, unique};
use crate::error::{Error, Result};
use crate::ring::WeightSlots;
use crate::run::{Journal, Supervisor, Team, WorkerRole, shared};

/// Orders and results come on different channels, so neither is waited for longer than this.
const BUSY_POLL: Duration = Duration::from_millis(1);
/// The status is repeated, for a learner that had given up on this host.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// An order whose files have not come after this long is reported as damaged.
const FILE_WAIT: Duration = Duration::from_secs(60);

struct Relay<'r, 'g, 's> {
    guest: &'r mut Guest<'g>,
    supervisor: Supervisor<'s>,
    slots: WeightSlots,
    follower: Follower,
    fetched: VecDeque<String>,
    /// What the learner calls the process that is now in each place.
    numbers: Vec<u64>,
    status: HostStatus,
    told: Instant,
    /// The oldest order, and since when it has waited.
    order: Option<(ArrivedOrder, Instant)>,
}

/// Returns when the learner has another lease, or the host is interrupted.
pub(super) fn serve(
    guest: &mut Guest<'_>,
    roles: &[WorkerRole<'_>],
    lease: Lease,
    invitation: Invitation,
) -> Result<()> {
    let Invitation { release, role, job, record_bytes, weights_bytes, .. } = invitation;
    let settings = guest.settings;
    let files = guest.files();
    let unknown =
        || Error::invalid(format!("this program cannot be a {role} for keepfed {release}"));
    let role = roles.iter().find(|it| it.name == role).ok_or_else(unknown)?;
    let jobs = (role.jobs)(job, settings, &files)?;
    for name in &invitation.files {
        if !files.join(name).exists() {
            guest.note(&format!("fetching {}", name.escape_debug()));
        }
        while !guest.fetch(name)? {
            if guest.is_interrupted()
                || matches!(guest.fetcher.lease(), Ok(Some(it)) if it != lease)
            {
                return Ok(());
            }
            std::thread::sleep(RETRY);
        }
    }
    let slots = shared::slots(&guest.folder, weights_bytes)?;
    let follower = guest.fetcher.clone().follow(lease, slots.publisher()?)?;
    let command = || match &settings.command[..] {
        [] => (role.command)(),
        words => crate::run::command_of(words),
    };
    let supervisor = Supervisor::start(Team {
        role: role.name,
        restarts: settings.restarts,
        start_seconds: None,
        silence_seconds: invitation.silence_seconds,
        command: Box::new(command),
        jobs,
        weights: slots.clone(),
        folder: guest.folder.clone(),
        record_bytes,
        journal: Journal::default(),
        offer: None,
    })?;
    let JoinSettings { url, count, name, .. } = settings;
    guest.note(&format!("joined {url}, and starting {count} of its {}s", role.name));
    let host_name = || std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let name = if name.is_empty() { host_name().trim().into() } else { name.clone() };
    let mut relay = Relay {
        numbers: (0..settings.count).map(|_| unique()).collect(),
        status: HostStatus { start: lease.start, name, ..HostStatus::default() },
        guest,
        supervisor,
        slots,
        follower,
        fetched: VecDeque::new(),
        told: Instant::now(),
        order: None,
    };
    while !relay.guest.is_interrupted() && relay.turn()? {}
    // What the workers have committed is still sent, unless there is no room.
    relay.supervisor.dismiss();
    while relay.send_results(Duration::ZERO)? {}
    if let Some((order, _)) = relay.order {
        relay.guest.spool.exchange.take(relay.guest.fetcher.host, order.number);
    }
    // After a resume, a name may stand for other weights.
    relay.fetched.iter().for_each(|name| drop(std::fs::remove_file(files.join(name))));
    Ok(())
}

impl Relay<'_, '_, '_> {
    /// Returns whether the lease still stands.
    fn turn(&mut self) -> Result<bool> {
        match self.follower.events.try_recv() {
            Ok(FetchEvent::NewLease) => return Ok(false),
            Ok(FetchEvent::Failed { error, parcel }) => self.guest.fetch_failed(error, parcel)?,
            Err(_) => {}
        }
        self.guest.spool.advance()?;
        let news = self.supervisor.poll()?;
        // What a dead worker committed goes before the word of its death.
        while !news.deaths.is_empty() && self.send_results(Duration::ZERO)? {}
        news.notes.iter().for_each(|text| self.guest.note(text));
        for death in news.deaths {
            let worker = std::mem::replace(&mut self.numbers[death.worker], unique());
            let cause = death.cause.unwrap_or_default();
            self.guest.contribution.deaths += 1;
            self.guest.spool.send(&Up::Died { worker, cause }, &[])?;
        }
        self.tell_status()?;
        while self.pass_order()? {}
        if self.guest.spool.is_full() {
            std::thread::sleep(10 * BUSY_POLL);
        } else {
            self.send_results(BUSY_POLL)?;
        }
        Ok(true)
    }

    /// Returns whether there were any.
    fn send_results(&mut self, timeout: Duration) -> Result<bool> {
        let sound = |record: &[u8]| (!record.is_empty()).then(|| record.to_vec());
        let results = self.supervisor.receive(timeout, sound)?;
        for result in &results {
            self.guest.contribution.records += 1;
            let head = if result.is_some() { Up::Record } else { Up::Damaged };
            self.guest.spool.send(&head, result.as_deref().unwrap_or_default())?;
        }
        Ok(!results.is_empty())
    }

    fn tell_status(&mut self) -> Result<()> {
        let workers: Vec<_> = self.supervisor.ready().map(|worker| self.numbers[worker]).collect();
        let version = self.slots.newest()?;
        let has_changed = workers != self.status.workers;
        let is_due = version != self.status.version || self.told.elapsed() > STATUS_INTERVAL;
        // Routine statuses would only fill the buffer of a host that is cut off.
        if has_changed
            || is_due && !self.guest.spool.is_behind()
            || self.told.elapsed() > 40 * STATUS_INTERVAL && !self.guest.spool.is_full()
        {
            self.status.workers = workers;
            self.status.version = version;
            self.status.busy = self.supervisor.busy();
            self.guest.spool.send(&Up::Status(self.status.clone()), &[])?;
            self.told = Instant::now();
        }
        Ok(())
    }

    /// Returns whether an order was dealt with.
    fn pass_order(&mut self) -> Result<bool> {
        let next = || Some((self.guest.orders.try_recv().ok()?, Instant::now()));
        let Some((order, since)) = self.order.take().or_else(next) else { return Ok(false) };
        let is_done = match messages::decode(&order.message) {
            Some((head, body)) if since.elapsed() < FILE_WAIT => self.carry_out(head, body)?,
            _ => self.guest.spool.send(&Up::DamagedOrder, &[]).map(|()| true)?,
        };
        match is_done {
            true => self.guest.spool.exchange.take(self.guest.fetcher.host, order.number),
            false => self.order = Some((order, since)),
        }
        Ok(is_done)
    }

    fn carry_out(&mut self, Down { worker, files, kill }: Down, order: &[u8]) -> Result<bool> {
        // An order for a process that has died is given up, on both sides.
        let Some(worker) = self.numbers.iter().position(|&it| it == worker) else {
            return Ok(true);
        };
        if let Some(cause) = kill {
            self.supervisor.kill(worker, &cause);
            return Ok(true);
        }
        for name in files {
            if !self.guest.fetch(&name)? {
                std::thread::sleep(10 * BUSY_POLL);
                return Ok(false);
            }
            self.fetched.retain(|it| *it != name);
            self.fetched.push_front(name);
            for old in self.fetched.drain(self.fetched.len().min(2 * RECENT_FILES)..) {
                let _ = std::fs::remove_file(self.guest.files().join(old));
            }
        }
        self.supervisor.order_bytes(worker, order, &[])
    }
}
