//! The bridge on a host, for one start of the learner: its workers see only rings and weight slots.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::depot::RECENT_FILES;
use super::fetcher::{Follower, Sighting};
use super::join::{Guest, JoinHost};
use super::messages::{self, Down, Invitation, Lease, Status, Up};
use super::server::RETRY;
use super::unique;
use crate::error::{Error, ErrorKind, Result};
use crate::ring::WeightSlots;
use crate::run::{Journal, Supervisor, Team, shared};

/// Orders and results come on different channels, so neither is waited for longer than this.
const BUSY_POLL: Duration = Duration::from_millis(1);
/// The status is repeated, for a learner that had given up on this host.
const REPEAT: Duration = Duration::from_millis(250);
/// An order whose files have not come after this long is reported as damaged.
const FILE_WAIT: Duration = Duration::from_secs(60);

struct Relay<'r, 'g, 's> {
    guest: &'r mut Guest<'g>,
    note: &'r mut dyn FnMut(&str),
    supervisor: Supervisor<'s>,
    slots: WeightSlots,
    follower: Follower,
    files: PathBuf,
    fetched: VecDeque<String>,
    /// What the learner calls the process that is now in each place.
    numbers: Vec<u64>,
    status: Status,
    told: Instant,
    /// The oldest order, with its number and since when it has waited.
    order: Option<(u64, Vec<u8>, Instant)>,
    said: String,
}

/// Returns when the learner has another lease, or the host is interrupted.
pub(super) fn serve(
    guest: &mut Guest<'_>,
    host: &mut JoinHost<'_>,
    lease: Lease,
    invitation: Invitation,
) -> Result<()> {
    let Invitation { release, role, job, record_bytes, weights_bytes, .. } = invitation;
    let settings = guest.settings;
    let files = guest.folder.join("files");
    let unknown =
        || Error::invalid(format!("this program cannot be a {role} for keepfed {release}"));
    let role = host.roles.iter().find(|it| it.name == role).ok_or_else(unknown)?;
    let jobs = (role.jobs)(job, settings, &files)?;
    for name in &invitation.files {
        if !files.join(name).exists() {
            (host.note)(&format!("fetching {}", name.escape_debug()));
        }
        let mut said = String::new();
        while !fetch(guest, name, &mut said, &mut host.note)? {
            if (host.interrupted)()
                || matches!(guest.fetcher.lease(), Ok(Some(now)) if now != lease)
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
    (host.note)(&format!(
        "joined {}, and starting {} of its {}s",
        settings.url, settings.count, role.name
    ));
    let name = match &settings.name[..] {
        "" => {
            std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
        }
        name => name.to_owned(),
    };
    let mut relay = Relay {
        numbers: (0..settings.count).map(|_| unique()).collect(),
        status: Status { start: lease.start, name, ..Status::default() },
        guest,
        note: &mut host.note,
        supervisor,
        slots,
        follower,
        files,
        fetched: VecDeque::new(),
        told: Instant::now(),
        order: None,
        said: String::new(),
    };
    while !(host.interrupted)() && relay.turn()? {}
    // What the workers have committed is still sent, unless there is no room.
    relay.supervisor.dismiss();
    while relay.send_results(Duration::ZERO)? {}
    if let Some((number, ..)) = relay.order {
        relay.guest.spool.exchange.take(relay.guest.fetcher.host, number);
    }
    // After a resume, a name may stand for other weights.
    relay.fetched.iter().for_each(|name| drop(std::fs::remove_file(relay.files.join(name))));
    Ok(())
}

/// Whether the file is there now.
fn fetch(
    guest: &mut Guest<'_>,
    name: &str,
    said: &mut String,
    note: &mut dyn FnMut(&str),
) -> Result<bool> {
    match guest.fetcher.file(name, &guest.folder.join("files")) {
        Err(error) => cope((error, guest.fetcher.parcel), guest, said, note).map(|()| false),
        found => found,
    }
}

/// Fails unless trying again may help.
fn cope(
    (error, parcel): (Error, u64),
    guest: &mut Guest<'_>,
    said: &mut String,
    note: &mut dyn FnMut(&str),
) -> Result<()> {
    match error.kind() {
        ErrorKind::Corrupt => guest.spool.send(&Up::DamagedParcel(parcel), &[])?,
        ErrorKind::Io => {}
        _ => return Err(error),
    }
    if std::mem::replace(said, error.to_string()) != *said {
        note(&format!("warning: {said}; trying again"));
    }
    Ok(())
}

impl Relay<'_, '_, '_> {
    /// Returns whether the lease still stands.
    fn turn(&mut self) -> Result<bool> {
        match self.follower.sightings.try_recv() {
            Ok(Sighting::Lease) => return Ok(false),
            Ok(Sighting::Failure(error, parcel)) => {
                cope((error, parcel), self.guest, &mut self.said, self.note)?
            }
            Err(_) => {}
        }
        self.guest.spool.advance()?;
        let news = self.supervisor.poll()?;
        // What a dead worker committed goes before the word of its death.
        while !news.deaths.is_empty() && self.send_results(Duration::ZERO)? {}
        news.notes.iter().for_each(|text| (self.note)(text));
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
        let results = self
            .supervisor
            .receive(timeout, |record| (!record.is_empty()).then(|| record.to_vec()))?;
        for result in &results {
            self.guest.contribution.records += 1;
            match result {
                Some(record) => self.guest.spool.send(&Up::Record, record)?,
                None => self.guest.spool.send(&Up::Damaged, &[])?,
            }
        }
        Ok(!results.is_empty())
    }

    fn tell_status(&mut self) -> Result<()> {
        let workers: Vec<_> = self.supervisor.ready().map(|worker| self.numbers[worker]).collect();
        let version = self.slots.newest()?;
        let has_changed = workers != self.status.workers;
        let is_due = version != self.status.version || self.told.elapsed() > REPEAT;
        // Routine ones would only fill the buffer of a host that is cut off.
        if has_changed
            || is_due && !self.guest.spool.is_behind()
            || self.told.elapsed() > 40 * REPEAT && !self.guest.spool.is_full()
        {
            let busy = self.supervisor.busy();
            self.status.workers = workers;
            self.status.version = version;
            self.status.busy = busy;
            self.guest.spool.send(&Up::Status(self.status.clone()), &[])?;
            self.told = Instant::now();
        }
        Ok(())
    }

    /// Returns whether an order was dealt with.
    fn pass_order(&mut self) -> Result<bool> {
        let next = || {
            self.guest
                .orders
                .try_recv()
                .ok()
                .map(|(number, it)| (number, it.unwrap_or_default(), Instant::now()))
        };
        let Some((number, message, since)) = self.order.take().or_else(next) else {
            return Ok(false);
        };
        let is_done =
            match messages::decode::<Down>(&message).filter(|_| since.elapsed() < FILE_WAIT) {
                Some((down, order)) => self.carry_out(down, order)?,
                None => self.guest.spool.send(&Up::DamagedOrder, &[]).map(|()| true)?,
            };
        match is_done {
            true => self.guest.spool.exchange.take(self.guest.fetcher.host, number),
            false => self.order = Some((number, message, since)),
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
            if !fetch(self.guest, &name, &mut self.said, self.note)? {
                std::thread::sleep(10 * BUSY_POLL);
                return Ok(false);
            }
            self.fetched.retain(|it| *it != name);
            self.fetched.push_front(name);
            for old in self.fetched.drain(self.fetched.len().min(2 * RECENT_FILES)..) {
                let _ = std::fs::remove_file(self.files.join(old));
            }
        }
        self.supervisor.order_bytes(worker, order, &[])
    }
}
