//! Messages between the learner and each host: in order, once, and with back-pressure.
//!
//! A message's number is its id in a stream, so sending it twice adds it once. The receiver deletes
//! only what it has taken, and tells the sender so in a beat. Until then the sender keeps a copy,
//! and sends it again if the receiver finds that the server has lost it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lock;
use super::server::{Command, RETRY, Reply, Server, command, seal, unseal};
use crate::error::{Error, Result};

/// The most that one sender has in the server, give or take a message.
pub(super) const WINDOW_BYTES: usize = 16 << 20;
/// The most in one round trip, so that beats are not held up.
const ROUND_BYTES: usize = 1 << 20;
/// The time between beats when nothing is under way, and when something is.
const BEATS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(15)];
const READ_COUNT: usize = 256;
const READ_WAIT_MS: u64 = 50;
/// How long a sender has to send again before it is asked once more.
const REPAIR_WAIT: Duration = Duration::from_secs(1);

/// A hash of how far each forgotten host had been read, for the learner's next start.
pub(super) const FORGOTTEN: &str = "forgotten";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Learner,
    Host(u64),
}

/// What each end says of itself.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Beat {
    pulse: u64,
    /// Of its own messages, it has let go of those up to this one, and sent those up to the next.
    released: u64,
    sent: u64,
    /// Of the other's messages.
    taken: u64,
    /// Counts the times that it found some of those missing.
    repairs: u64,
}

/// One host's two streams, as this end sees them.
#[derive(Default)]
struct Route {
    own: Beat,
    other: Beat,
    /// The sealed messages after `own.released`.
    kept: VecDeque<Vec<u8>>,
    kept_bytes: usize,
    /// The last message that was delivered.
    read: u64,
    heard: Option<Instant>,
    repaired: Option<Instant>,
    must_clear: bool,
    is_unreported: bool,
}

#[derive(Default)]
struct State {
    routes: BTreeMap<u64, Route>,
    /// How far each host had been read when it was forgotten, should it come back.
    forgotten: BTreeMap<u64, u64>,
    to_erase: Vec<u64>,
    connected_since: Option<Instant>,
    failure: Option<Error>,
    is_closing: bool,
}

struct Shared {
    side: Side,
    state: Mutex<State>,
    wake: Condvar,
}

pub(super) struct Exchange {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Side {
    /// The names of what this side writes, and of what it reads.
    fn directions(self) -> [&'static str; 2] {
        if self == Self::Learner { ["down", "up"] } else { ["up", "down"] }
    }
}

/// The commands that remove all traces of `host`.
pub(super) fn erase(server: &Server, host: impl std::fmt::Display) -> Vec<Command> {
    let both = |way| {
        [
            command!["UNLINK", server.key(format!("{way}:{host}"))],
            command!["HDEL", server.key(way), host],
        ]
    };
    let reading = command!["HDEL", server.key(super::parcel::READING), host];
    ["up", "down"].into_iter().flat_map(both).chain([reading]).collect()
}

impl Exchange {
    /// `deliver` gets each host, number and message, which is `None` if it is damaged. When it
    /// returns false, it gets the same one again.
    pub(super) fn start(
        server: &Server,
        side: Side,
        deliver: impl FnMut(u64, u64, Option<&[u8]>) -> bool + Send + 'static,
    ) -> Result<Self> {
        let mut state = State::default();
        if let Side::Host(host) = side {
            state.routes.insert(host, Route::default());
        } else {
            let earlier = server.clone().ask(command!["HGETALL", server.key(FORGOTTEN)])?.pairs();
            state.forgotten =
                earlier.filter_map(|(host, read)| host.json().zip(read.json())).collect();
        }
        let shared = Arc::new(Shared { side, state: state.into(), wake: Condvar::new() });
        let mut exchange = Self { shared, threads: Vec::new() };
        let [sender, receiver] = [(); 2].map(|()| (Arc::clone(&exchange.shared), server.clone()));
        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        exchange.threads.push(thread("link-send").spawn(move || sender.0.send(sender.1))?);
        exchange
            .threads
            .push(thread("link-receive").spawn(move || receiver.0.receive(receiver.1, deliver))?);
        Ok(exchange)
    }

    /// Whether a message for `host` would leave now.
    pub(super) fn has_room(&self, host: u64) -> bool {
        let state = lock(&self.shared.state);
        let route = state.routes.get(&host).filter(|_| state.connected_since.is_some());
        route.is_some_and(|route| route.kept_bytes < WINDOW_BYTES)
    }

    pub(super) fn send(&self, host: u64, message: Vec<u8>) {
        if let Some(route) = lock(&self.shared.state).routes.get_mut(&host) {
            let sealed = seal(route.last() + 1, message);
            route.kept_bytes += sealed.len();
            route.kept.push_back(sealed);
        }
        self.shared.wake.notify_one();
    }

    /// The messages for `host` that it has not taken.
    pub(super) fn untaken(&self, host: u64) -> usize {
        lock(&self.shared.state).routes.get(&host).map_or(0, |route| route.kept.len())
    }

    /// Lets the sender and the server forget the messages up to `number`.
    pub(super) fn take(&self, host: u64, number: u64) {
        if let Some(route) = lock(&self.shared.state).routes.get_mut(&host) {
            route.own.taken = route.own.taken.max(number);
            route.is_unreported = true;
        }
    }

    /// For how long each host has been silent while this side could have heard it.
    pub(super) fn silences(&self) -> Vec<(u64, Option<Duration>)> {
        let state = lock(&self.shared.state);
        let silence = |route: &Route| Some(state.connected_since?.max(route.heard?).elapsed());
        state.routes.iter().map(|(&host, route)| (host, silence(route))).collect()
    }

    /// Why the server is out of reach, if it is.
    pub(super) fn failure(&self) -> Option<Error> {
        lock(&self.shared.state).failure.clone()
    }

    /// Drops what waits for `host`. If it lives, it still has all that was not taken from it.
    pub(super) fn forget(&self, host: u64) {
        let state = &mut *lock(&self.shared.state);
        if let Some(route) = state.routes.remove(&host) {
            state.forgotten.insert(host, route.read);
            state.to_erase.push(host);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closing = true;
        self.shared.wake.notify_one();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl Route {
    fn last(&self) -> u64 {
        self.own.released + self.kept.len() as u64
    }

    fn hear(&mut self, beat: Beat) {
        if beat.pulse != self.other.pulse || self.heard.is_none() {
            self.heard = Some(Instant::now());
        }
        self.must_clear |= beat.repairs != self.other.repairs;
        while self.own.released < beat.taken
            && let Some(message) = self.kept.pop_front()
        {
            self.own.released = self.own.released + 1;
            self.kept_bytes = self.kept_bytes - message.len();
        }
        self.own.sent = self.own.sent.max(self.own.released);
        self.read = self.read.max(beat.released);
        self.other = beat;
    }
}

impl Shared {
    fn send(&self, mut server: Server) {
        let mut beaten = Instant::now() - BEATS[0];
        let mut state = lock(&self.state);
        loop {
            let routes = || state.routes.values();
            let is_busy = routes().any(|it| it.is_unreported || it.kept_bytes > ROUND_BYTES);
            let wait = BEATS[usize::from(is_busy)].saturating_sub(beaten.elapsed());
            let is_last = state.is_closing;
            let beats = state.is_closing || wait.is_zero();
            if !beats && routes().all(|it| it.own.sent == it.last()) {
                state = self
                    .wake
                    .wait_timeout(state, wait.min(BEATS[1]))
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
                continue;
            }
            let commands = self.round(&server, &mut state, beats);
            drop(state);
            let replies = server.ask_all(&commands);
            if replies.is_err() && !is_last {
                std::thread::sleep(RETRY);
            }
            state = lock(&self.state);
            state.failure = replies.as_ref().err().cloned();
            match replies {
                _ if is_last => return,
                Ok(mut replies) if beats => {
                    beaten = Instant::now();
                    state.connected_since.get_or_insert(beaten);
                    self.hear(
                        &mut state,
                        replies.pop().unwrap_or_default(),
                        replies.pop().unwrap_or_default(),
                    );
                }
                Ok(_) => {}
                Err(_) => {
                    state.connected_since = None;
                    state.routes.values_mut().for_each(|it| it.own.sent = it.own.released);
                }
            }
        }
    }

    /// With `beats`, the last two replies are this side's beats as they were, and the other's.
    fn round(&self, server: &Server, state: &mut State, beats: bool) -> Vec<Command> {
        let [outward, inward] = self.side.directions();
        let mut commands = Vec::new();
        for host in state.to_erase.drain(..) {
            commands.push(command![
                "HSET",
                server.key(FORGOTTEN),
                host,
                state.forgotten.get(&host).unwrap_or(&0)
            ]);
            commands.extend(erase(server, host));
        }
        for (host, route) in &mut state.routes {
            let stream = server.key(format!("{outward}:{host}"));
            let mut bytes = 0;
            if std::mem::take(&mut route.must_clear) {
                commands.push(command!["DEL", stream]);
                route.own.sent = route.own.released;
            }
            while route.own.sent < route.last() && bytes < ROUND_BYTES {
                let message = &route.kept[(route.own.sent - route.own.released) as usize];
                route.own.sent = route.own.sent + 1;
                bytes = bytes + message.len();
                commands.push(
                    command!["XADD", stream, format!("{}-0", route.own.sent), "m"; &message[..]],
                );
            }
            if beats {
                route.own.pulse = route.own.pulse + 1;
                route.is_unreported = false;
                commands.push(command![
                    "HSET",
                    server.key(outward),
                    host,
                    serde_json::json!(route.own)
                ]);
                commands.push(command![
                    "XTRIM",
                    server.key(format!("{inward}:{host}")),
                    "MINID",
                    route.own.taken + 1
                ]);
            }
        }
        commands.extend([outward, inward].into_iter().filter(|_| beats).map(
            |way| match self.side {
                Side::Learner => command!["HGETALL", server.key(way)],
                Side::Host(host) => command!["HGET", server.key(way), host],
            },
        ));
        commands
    }

    fn hear(&self, state: &mut State, others: Reply, own: Reply) {
        let all = |beats: Reply| -> BTreeMap<u64, Beat> {
            match self.side {
                Side::Learner => {
                    beats.pairs().filter_map(|(host, it)| host.json().zip(it.json())).collect()
                }
                Side::Host(host) => beats.json().map(|beat| (host, beat)).into_iter().collect(),
            }
        };
        let earlier = all(own);
        for (host, beat) in all(others).into_iter().filter(|it| !state.to_erase.contains(&it.0)) {
            let meet = || {
                // An earlier learner's beat says what that one took, and how far its numbers went.
                let before = earlier.get(&host).copied().unwrap_or_default();
                let taken = state.forgotten.remove(&host).unwrap_or(0).max(before.taken);
                let released = before.sent.max(beat.taken) + (1 << 24);
                // A new count of repairs has the host send again all that it still has.
                let own = Beat {
                    released,
                    sent: released,
                    taken,
                    repairs: super::unique() >> 16,
                    pulse: 0,
                };
                Route { own, read: taken, must_clear: true, ..Route::default() }
            };
            state.routes.entry(host).or_insert_with(meet).hear(beat);
        }
    }

    fn receive(
        &self,
        mut server: Server,
        mut deliver: impl FnMut(u64, u64, Option<&[u8]>) -> bool,
    ) {
        let inward = self.side.directions()[1];
        while !lock(&self.state).is_closing {
            let cursor = |(&host, route): (&u64, &Route)| {
                (server.key(format!("{inward}:{host}")), (host, route.read, route.other.sent))
            };
            let cursors: BTreeMap<_, _> = lock(&self.state).routes.iter().map(cursor).collect();
            let mut read = command!["XREAD", "COUNT", READ_COUNT, "BLOCK", READ_WAIT_MS, "STREAMS"];
            read.extend(cursors.keys().map(|key| key.clone().into_bytes()));
            read.extend(cursors.values().map(|it| format!("{}-0", it.1).into_bytes()));
            let Some(Ok(found)) = (!cursors.is_empty()).then(|| server.ask(read)) else {
                std::thread::sleep(if cursors.is_empty() { BEATS[1] } else { RETRY });
                continue;
            };
            let mut found = found.streams().collect::<BTreeMap<_, _>>();
            let mut is_stuck = true;
            let has_waited = found.is_empty();
            for (key, (host, first, sent)) in cursors {
                let mut read = first;
                for (id, value) in found.remove(&key).unwrap_or_default().entries() {
                    if id != format!("{}-0", read + 1) {
                        break;
                    }
                    let message = value.bytes().and_then(|sealed| unseal(read + 1, sealed));
                    while !deliver(host, read + 1, message.as_deref()) {
                        if lock(&self.state).is_closing {
                            return;
                        }
                    }
                    read = read + 1;
                    is_stuck = false;
                }
                lock(&self.state).note_read(host, read, read == first && sent > read);
            }
            if is_stuck && !has_waited {
                std::thread::sleep(BEATS[1]);
            }
        }
    }
}

impl State {
    fn note_read(&mut self, host: u64, read: u64, is_missing: bool) {
        let Some(route) = self.routes.get_mut(&host) else {
            self.forgotten.entry(host).and_modify(|last| *last = read.max(*last));
            return;
        };
        if is_missing
            && read >= route.read
            && route.repaired.is_none_or(|at| at.elapsed() > REPAIR_WAIT)
        {
            route.own.repairs = route.own.repairs + 1;
            route.repaired = Some(Instant::now());
            route.is_unreported = true;
        }
        route.read = route.read.max(read);
    }
}
