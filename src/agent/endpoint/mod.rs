//! OpenAI's chat completions API, over a sampler.
//!
//! Each connection has a thread, which checks its requests and hands them to the one thread that has
//! the model, as [`Call`]s.

mod access;
mod completer;
mod connection;
mod reading;
mod refusal;
mod request;
mod response;
mod routes;
mod server;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(super) use self::access::{Access, EpisodeKeys};
pub(super) use self::completer::{Completer, Completion, Ended, Ending, Token};
use self::reading::Said;
pub(super) use self::refusal::Refusal;
pub(super) use self::request::ChatRequest;
use self::routes::Routes;
pub use self::server::{ServeOptions, Server};
use crate::error::{At, Result};
use crate::run::JoinedThread;

/// Connections beyond four for each of the sampler's slots, before one is turned away.
const SPARE_CONNECTIONS: usize = 1024;
/// After a failure to accept, as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A request for one reply of the model.
pub(super) struct Call {
    /// That of its key.
    pub(super) episode: Option<u64>,
    pub(super) request: Result<Arc<ChatRequest>, Refusal>,
    pub(super) caller: Caller,
}

/// The way back to a call's connection.
pub(super) struct Caller {
    /// Which of the request's `n` replies it is.
    pub(super) choice: usize,
    news: Sender<(usize, CallNews)>,
    pub(super) departure: Departure,
}

/// Whether a client has hung up without reading all of its reply, once that is known.
#[derive(Clone, Default)]
pub(super) struct Departure(Arc<OnceLock<bool>>);

enum CallNews {
    Refused(Refusal),
    Accepted,
    /// More of a streamed reply.
    Piece(Said),
    Answered(response::Choice),
}

/// Listens until it is dropped.
pub(super) struct Endpoint {
    address: SocketAddr,
    pub(super) calls: Receiver<Call>,
    is_closed: Arc<AtomicBool>,
    _acceptor: JoinedThread,
}

impl Caller {
    /// The request's other replies would reach nobody.
    pub(super) fn refuse(self, refusal: Refusal) {
        self.departure.happen();
        self.tell(CallNews::Refused(refusal));
    }

    fn tell(&self, news: CallNews) {
        // A connection that is gone has said so through its departure.
        let _ = self.news.send((self.choice, news));
    }
}

impl Departure {
    pub(super) fn has_happened(&self) -> bool {
        self.0.get() == Some(&true)
    }

    pub(super) fn is_ruled_out(&self) -> bool {
        self.0.get() == Some(&false)
    }

    pub(super) fn happen(&self) {
        let _ = self.0.set(true);
    }

    /// The client has gone on to another request on the same connection.
    pub(super) fn rule_out(&self) {
        let _ = self.0.set(false);
    }
}

impl Endpoint {
    /// `model` is the name that it lists.
    pub(super) fn open(
        address: SocketAddr,
        access: Access,
        model: &str,
        slots: usize,
    ) -> Result<Self> {
        let listener = TcpListener::bind(address).at(format_args!("listening on {address}"))?;
        let address = listener.local_addr()?;
        let (sender, calls) = channel();
        let routes = Arc::new(Routes::new(access, model, sender));
        let is_closed = Arc::new(AtomicBool::new(false));
        let is_told_to_end = Arc::clone(&is_closed);
        let accept = move || {
            for stream in listener.incoming() {
                match stream {
                    _ if is_told_to_end.load(Ordering::Relaxed) => return,
                    Err(_) => std::thread::sleep(ACCEPT_PAUSE),
                    // Each connection's thread holds the routes. Clients take a closed connection
                    // for a reason to try again.
                    Ok(_) if Arc::strong_count(&routes) > SPARE_CONNECTIONS + 4 * slots => {}
                    Ok(stream) => {
                        let routes = Arc::clone(&routes);
                        let thread = std::thread::Builder::new().name("connection".into());
                        let _ = thread.spawn(move || routes.serve(stream));
                    }
                }
            }
        };
        Ok(Self { address, calls, is_closed, _acceptor: JoinedThread::spawn("endpoint", accept)? })
    }

    /// What clients take as their base URL.
    pub(super) fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Relaxed);
        // Only a connection wakes the thread that waits for one.
        let _ = TcpStream::connect(self.address);
    }
}
