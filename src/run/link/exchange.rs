//! Messages between the learner and each host: in order, once, and with back-pressure.
//!
//! A message's number is its id in a stream, so sending it twice adds it once. The receiver deletes
//! only what it has taken, and tells the sender so in a beat. Until then the sender keeps a copy,
//! and sends it again if the receiver finds that the server has lost it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::parcel::READING;
use super::server::{RETRY, RespCommand, RespValue, Server, StreamEntry, command, seal, unseal};
use crate::error::{Error, Result};
use crate::os::lock;
use crate::run::JoinedThread;

/// The most that one sender has in the server, give or take a message.
pub(super) const WINDOW_BYTES: usize = 16 << 20;
/// The most in one round trip, so that beats are not held up.
const ROUND_BYTES: usize = 1 << 20;
/// The time between beats when nothing is under way, and when something is.
const IDLE_BEAT: Duration = Duration::from_millis(200);
const BUSY_BEAT: Duration = Duration::from_millis(15);
const READ_COUNT: usize = 256;
const READ_WAIT_MS: u64 = 50;
/// How long a sender has to send again before it is asked once more.
const REPAIR_WAIT: Duration = Duration::from_secs(1);

/// A hash of how far each forgotten host had been read, for the learner's next start.
pub(super) const FORGOTTEN: &str = "forgotten";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LinkEnd {
    Learner,
    Host(u64),
}

/// What each end says of itself.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Beat {
    pulse: u64,
    /// The last of its own messages that it has let go of, and the last that it has sent.
    released: u64,
    sent: u64,
    /// The last of the other end's messages that it has taken.
    taken: u64,
    /// Counts the times that it found some of the other end's messages missing.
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
struct Routes {
    routes: BTreeMap<u64, Route>,
    /// How far each host had been read when it was forgotten, should it come back.
    forgotten: BTreeMap<u64, u64>,
    to_erase: Vec<u64>,
    connected_since: Option<Instant>,
    failure: Option<Error>,
    is_closing: bool,
}

struct Endpoint {
    side: LinkEnd,
    state: Mutex<Routes>,
    wake: Condvar,
}

pub(super) struct Exchange {
    endpoint: Arc<Endpoint>,
    threads: Vec<JoinedThread>,
}

/// How far one host's stream has been read, and how far its sender says that it goes.
struct ReadCursor {
    host: u64,
    read: u64,
    sent: u64,
}

impl LinkEnd {
    /// The name of the streams and beats that this side writes.
    fn outward(self) -> &'static str {
        if self == Self::Learner { "down" } else { "up" }
    }

    fn inward(self) -> &'static str {
        if self == Self::Learner { "up" } else { "down" }
    }
}

/// The commands that remove all traces of `host`.
pub(super) fn erase(server: &Server, host: impl std::fmt::Display) -> Vec<RespCommand> {
    let streams = ["up", "down"].map(|way| command!["UNLINK", server.key(format!("{way}:{host}"))]);
    let fields = ["up", "down", READING].map(|hash| command!["HDEL", server.key(hash), host]);
    streams.into_iter().chain(fields).collect()
}

/// The values of a hash that has a field for each host.
fn by_host<T: serde::de::DeserializeOwned>(hash: RespValue) -> BTreeMap<u64, T> {
    hash.pairs().filter_map(|(host, value)| host.json().zip(value.json())).collect()
}

impl Exchange {
    /// `deliver` gets each host, number and message, which is `None` if it is damaged. When
    /// `deliver` returns false, it gets the same message again.
    pub(super) fn start(
        server: &Server,
        side: LinkEnd,
        deliver: impl FnMut(u64, u64, Option<&[u8]>) -> bool + Send + 'static,
    ) -> Result<Self> {
        let mut state = Routes::default();
        if let LinkEnd::Host(host) = side {
            state.routes.insert(host, Route::default());
        } else {
            state.forgotten =
                by_host(server.clone().ask(command!["HGETALL", server.key(FORGOTTEN)])?);
        }
        let endpoint = Arc::new(Endpoint { side, state: state.into(), wake: Condvar::new() });
        let mut exchange = Self { endpoint: Arc::clone(&endpoint), threads: Vec::new() };
        let sender = Arc::clone(&endpoint);
        let [sending, receiving] = [server; 2].map(Server::clone);
        exchange.threads.push(JoinedThread::spawn("link-send", move || sender.send(sending))?);
        let receive = move || endpoint.receive(receiving, deliver);
        exchange.threads.push(JoinedThread::spawn("link-receive", receive)?);
        Ok(exchange)
    }

    /// Whether a message for `host` would leave now.
    pub(super) fn has_room(&self, host: u64) -> bool {
        let state = lock(&self.endpoint.state);
        let route = state.routes.get(&host).filter(|_| state.connected_since.is_some());
        route.is_some_and(|route| route.kept_bytes < WINDOW_BYTES)
    }

    pub(super) fn send(&self, host: u64, message: Vec<u8>) {
        if let Some(route) = lock(&self.endpoint.state).routes.get_mut(&host) {
            let sealed = seal(route.last() + 1, message);
            route.kept_bytes += sealed.len();
            route.kept.push_back(sealed);
        }
        self.endpoint.wake.notify_one();
    }

    /// The messages for `host` that it has not taken.
    pub(super) fn untaken(&self, host: u64) -> usize {
        lock(&self.endpoint.state).routes.get(&host).map_or(0, |route| route.kept.len())
    }

    /// Lets the sender and the server forget the messages up to `number`.
    pub(super) fn take(&self, host: u64, number: u64) {
        if let Some(route) = lock(&self.endpoint.state).routes.get_mut(&host) {
            route.own.taken = route.own.taken.max(number);
            route.is_unreported = true;
        }
    }

    /// For how long each host has been silent while this side could have heard it.
    pub(super) fn silences(&self) -> BTreeMap<u64, Option<Duration>> {
        let state = lock(&self.endpoint.state);
        let silence = |route: &Route| Some(state.connected_since?.max(route.heard?).elapsed());
        state.routes.iter().map(|(&host, route)| (host, silence(route))).collect()
    }

    /// Why the server is out of reach, if it is.
    pub(super) fn failure(&self) -> Option<Error> {
        lock(&self.endpoint.state).failure.clone()
    }

    /// Drops what waits for `host`. If it lives, it still has all that was not taken from it.
    pub(super) fn forget(&self, host: u64) {
        let state = &mut *lock(&self.endpoint.state);
        if let Some(route) = state.routes.remove(&host) {
            state.forgotten.insert(host, route.read);
            state.to_erase.push(host);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        lock(&self.endpoint.state).is_closing = true;
        self.endpoint.wake.notify_one();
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
            self.own.released += 1;
            self.kept_bytes -= message.len();
        }
        self.own.sent = self.own.sent.max(self.own.released);
        self.read = self.read.max(beat.released);
        self.other = beat;
    }
}

impl Endpoint {
    fn send(&self, mut server: Server) {
        let mut beaten = Instant::now() - IDLE_BEAT;
        let mut state = lock(&self.state);
        loop {
            let routes = || state.routes.values();
            let is_busy = routes().any(|it| it.is_unreported || it.kept_bytes > ROUND_BYTES);
            let wait = if is_busy { BUSY_BEAT } else { IDLE_BEAT }.saturating_sub(beaten.elapsed());
            let is_last = state.is_closing;
            let beats = state.is_closing || wait.is_zero();
            if !beats && routes().all(|it| it.own.sent == it.last()) {
                let waited = self.wake.wait_timeout(state, wait.min(BUSY_BEAT));
                (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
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
                    let others = self.beats(replies.pop().unwrap_or_default());
                    state.hear(others, &self.beats(replies.pop().unwrap_or_default()));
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
    fn round(&self, server: &Server, state: &mut Routes, beats: bool) -> Vec<RespCommand> {
        let outward = self.side.outward();
        let inward = self.side.inward();
        let mut commands = Vec::new();
        for host in state.to_erase.drain(..) {
            let read = state.forgotten.get(&host).unwrap_or(&0);
            commands.push(command!["HSET", server.key(FORGOTTEN), host, read]);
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
                route.own.sent += 1;
                bytes += message.len();
                let id = format!("{}-0", route.own.sent);
                commands.push(command!["XADD", stream, id, "m"; &message[..]]);
            }
            if beats {
                route.own.pulse += 1;
                route.is_unreported = false;
                let incoming = server.key(format!("{inward}:{host}"));
                commands.push(command!["HSET", server.key(outward), host, json!(route.own)]);
                commands.push(command!["XTRIM", incoming, "MINID", route.own.taken + 1]);
            }
        }
        if beats {
            commands.extend([outward, inward].map(|way| match self.side {
                LinkEnd::Learner => command!["HGETALL", server.key(way)],
                LinkEnd::Host(host) => command!["HGET", server.key(way), host],
            }));
        }
        commands
    }

    /// The beat for each host in one of a round's last two replies.
    fn beats(&self, reply: RespValue) -> BTreeMap<u64, Beat> {
        match self.side {
            LinkEnd::Learner => by_host(reply),
            LinkEnd::Host(host) => reply.json().map(|beat| (host, beat)).into_iter().collect(),
        }
    }

    fn receive(
        &self,
        mut server: Server,
        mut deliver: impl FnMut(u64, u64, Option<&[u8]>) -> bool,
    ) {
        let inward = self.side.inward();
        while !lock(&self.state).is_closing {
            let cursor = |(&host, route): (&u64, &Route)| {
                let cursor = ReadCursor { host, read: route.read, sent: route.other.sent };
                (server.key(format!("{inward}:{host}")), cursor)
            };
            let cursors: BTreeMap<_, _> = lock(&self.state).routes.iter().map(cursor).collect();
            let mut read = command!["XREAD", "COUNT", READ_COUNT, "BLOCK", READ_WAIT_MS, "STREAMS"];
            read.extend(cursors.keys().map(|key| key.clone().into_bytes()));
            read.extend(cursors.values().map(|it| format!("{}-0", it.read).into_bytes()));
            let Some(Ok(found)) = (!cursors.is_empty()).then(|| server.ask(read)) else {
                std::thread::sleep(if cursors.is_empty() { BUSY_BEAT } else { RETRY });
                continue;
            };
            let mut found = found.streams().collect::<BTreeMap<_, _>>();
            let mut is_stuck = true;
            let has_waited = found.is_empty();
            for (key, ReadCursor { host, read: first, sent }) in cursors {
                let mut read = first;
                for StreamEntry { id, value } in found.remove(&key).unwrap_or_default().entries() {
                    if id != format!("{}-0", read + 1) {
                        break;
                    }
                    let message = value.bytes().and_then(|sealed| unseal(read + 1, sealed));
                    while !deliver(host, read + 1, message.as_deref()) {
                        if lock(&self.state).is_closing {
                            return;
                        }
                    }
                    read += 1;
                    is_stuck = false;
                }
                lock(&self.state).note_read(host, read, read == first && sent > read);
            }
            if is_stuck && !has_waited {
                std::thread::sleep(BUSY_BEAT);
            }
        }
    }
}

impl Routes {
    /// Takes in the other ends' beats. `own` are this side's, as the server had them.
    fn hear(&mut self, others: BTreeMap<u64, Beat>, own: &BTreeMap<u64, Beat>) {
        for (host, beat) in others.into_iter().filter(|(host, _)| !self.to_erase.contains(host)) {
            let meet = || {
                // An earlier learner's beat says what that one took, and how far its numbers went.
                let before = own.get(&host).copied().unwrap_or_default();
                let taken = self.forgotten.remove(&host).unwrap_or(0).max(before.taken);
                let released = before.sent.max(beat.taken) + (1 << 24);
                // A new count of repairs has the host send again all that it still has.
                let repairs = super::unique() >> 16;
                let own = Beat { released, sent: released, taken, repairs, pulse: 0 };
                Route { own, read: taken, must_clear: true, ..Route::default() }
            };
            self.routes.entry(host).or_insert_with(meet).hear(beat);
        }
    }

    fn note_read(&mut self, host: u64, read: u64, is_missing: bool) {
        let Some(route) = self.routes.get_mut(&host) else {
            self.forgotten.entry(host).and_modify(|last| *last = read.max(*last));
            return;
        };
        let may_ask = route.repaired.is_none_or(|at| at.elapsed() > REPAIR_WAIT);
        if is_missing && read >= route.read && may_ask {
            route.own.repairs += 1;
            route.repaired = Some(Instant::now());
            route.is_unreported = true;
        }
        route.read = route.read.max(read);
    }
}
