//! One HTTP connection. `ureq-proto` knows the protocol, and the socket stays ours, so that a client
//! that gives up is noticed.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use ureq_proto::http::{Request, Response, StatusCode, header};
use ureq_proto::server::state::{ProvideResponse, RecvBody, SendBody};
use ureq_proto::server::{RecvRequestResult, Reply, SendResponseResult};

use super::Refusal;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 16 << 20;
/// How long a client may send nothing, or take nothing.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long a client may go on sending after its last response.
const LINGER: Duration = Duration::from_secs(10);
/// Room for a response's head, or for what frames one chunk.
const FRAME_BYTES: usize = 1024;

pub(super) struct Connection {
    stream: TcpStream,
    /// What has been received, and not read yet.
    input: Vec<u8>,
    /// What is sent at the next flush.
    output: Vec<u8>,
}

/// A request's head, and its body that has not been read.
pub(super) struct Arrival {
    pub(super) head: Result<Request<()>, Refusal>,
    pub(super) unread: Unread,
}

pub(super) struct Unread(RecvRequestResult);

/// The right to respond to a request.
pub(super) struct Responder {
    reply: Reply<ProvideResponse>,
    is_last: bool,
}

/// A response whose head has been written.
pub(super) struct Body {
    /// A response to `HEAD` has none.
    reply: Option<Reply<SendBody>>,
    is_last: bool,
}

impl Connection {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, input: Vec::new(), output: Vec::new() })
    }

    /// Waits for the next request.
    pub(super) fn arrival(&mut self) -> io::Result<Arrival> {
        let mut reply = Reply::new().map_err(io::Error::other)?;
        let refusal = loop {
            match reply.try_request(&self.input) {
                Ok((used, Some(head))) => {
                    self.input.drain(..used);
                    let unread = Unread(reply.proceed().expect("a whole head"));
                    return Ok(Arrival { head: Ok(head), unread });
                }
                Ok(_) if self.input.len() <= MAX_HEAD_BYTES => self.receive()?,
                Ok(_) => {
                    break too_large(
                        StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                        "head",
                        MAX_HEAD_BYTES,
                    );
                }
                Err(error) => break malformed(error),
            }
        };
        // The protocol responds only to a request that it has understood.
        let mut stand_in = Reply::new().map_err(io::Error::other)?;
        stand_in
            .try_request(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n")
            .map_err(io::Error::other)?;
        Ok(Arrival {
            head: Err(refusal),
            unread: Unread(stand_in.proceed().expect("a whole head")),
        })
    }

    pub(super) fn read_body(
        &mut self,
        unread: Unread,
    ) -> io::Result<(Result<Vec<u8>, Refusal>, Responder)> {
        let mut reply = match unread.0 {
            RecvRequestResult::ProvideResponse(_) => return Ok((Ok(Vec::new()), unread.skip())),
            RecvRequestResult::RecvBody(reply) => reply,
            RecvRequestResult::Send100(reply) => {
                let mut line = [0; FRAME_BYTES];
                let (length, reply) = reply.accept(&mut line).map_err(io::Error::other)?;
                self.stream.write_all(&line[..length])?;
                reply
            }
        };
        let body = self.read_to_end(&mut reply)?;
        Ok((body, Unread(RecvRequestResult::RecvBody(reply)).skip()))
    }

    fn read_to_end(&mut self, reply: &mut Reply<RecvBody>) -> io::Result<Result<Vec<u8>, Refusal>> {
        let mut body = Vec::new();
        loop {
            let announced = reply.remaining().unwrap_or(0).saturating_add(body.len() as u64);
            if announced > MAX_BODY_BYTES as u64 || self.input.len() > MAX_BODY_BYTES {
                return Ok(Err(too_large(StatusCode::PAYLOAD_TOO_LARGE, "body", MAX_BODY_BYTES)));
            } else if reply.is_ended() {
                return Ok(Ok(body));
            }
            let length = body.len();
            body.resize(length + self.input.len(), 0);
            let (used, written) = match reply.read(&self.input, &mut body[length..]) {
                Ok(counts) => counts,
                Err(error) => return Ok(Err(malformed(error))),
            };
            body.truncate(length + written);
            self.input.drain(..used);
            if used == 0 && !reply.is_ended() {
                self.receive()?;
            }
        }
    }

    /// Sends a whole response, and returns whether the connection takes another request.
    pub(super) fn respond(
        &mut self,
        responder: Responder,
        status: StatusCode,
        json: &str,
    ) -> io::Result<bool> {
        let head =
            Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
        let mut body = self.begin(responder, head.header(header::CONTENT_LENGTH, json.len()))?;
        self.write(&mut body, json)?;
        self.end(body)
    }

    /// Begins a response of server-sent events.
    pub(super) fn begin_events(&mut self, responder: Responder) -> io::Result<Body> {
        let head = Response::builder().header(header::CONTENT_TYPE, "text/event-stream");
        self.begin(responder, head.header(header::CACHE_CONTROL, "no-cache"))
    }

    fn begin(
        &mut self,
        responder: Responder,
        mut head: ureq_proto::http::response::Builder,
    ) -> io::Result<Body> {
        if responder.is_last {
            head = head.header(header::CONNECTION, "close");
        }
        let head = head.body(()).map_err(io::Error::other)?;
        let mut reply = responder.reply.provide(head).map_err(io::Error::other)?;
        while !reply.is_finished() {
            self.append(0, |room| reply.write(room))?;
        }
        Ok(match reply.proceed() {
            SendResponseResult::SendBody(reply) => Body { reply: Some(reply), is_last: false },
            SendResponseResult::Cleanup(done) => {
                Body { reply: None, is_last: done.must_close_connection() }
            }
        })
    }

    pub(super) fn write(&mut self, body: &mut Body, text: &str) -> io::Result<()> {
        let mut rest = text.as_bytes();
        while let Some(reply) = body.reply.as_mut().filter(|_| !rest.is_empty()) {
            self.append(rest.len(), |room| {
                let (used, written) = reply.write(rest, room)?;
                rest = &rest[used..];
                Ok(written)
            })?;
        }
        Ok(())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all(&std::mem::take(&mut self.output))
    }

    /// Sends the rest of a response, and returns whether the connection takes another request.
    pub(super) fn end(&mut self, body: Body) -> io::Result<bool> {
        let mut is_last = body.is_last;
        if let Some(mut reply) = body.reply {
            while !reply.is_finished() {
                self.append(0, |room| Ok(reply.write(&[], room)?.1))?;
            }
            is_last = reply.proceed().must_close_connection();
        }
        self.flush().map(|()| !is_last)
    }

    /// Fails if the client has hung up.
    pub(super) fn check_client(&mut self) -> io::Result<()> {
        self.stream.set_nonblocking(true)?;
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_nonblocking(false)?;
        match peeked {
            Ok(0) => Err(ErrorKind::ConnectionAborted.into()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits for the client to hang up. Closing first would lose the response of a client that is
    /// still sending.
    pub(super) fn close(&mut self) -> io::Result<()> {
        self.stream.shutdown(Shutdown::Write)?;
        self.stream.set_read_timeout(Some(LINGER))?;
        let started = Instant::now();
        while started.elapsed() < LINGER {
            self.input.clear();
            self.receive()?;
        }
        Ok(())
    }

    /// Has `write` put some `bytes` and their frame into the output.
    fn append(
        &mut self,
        bytes: usize,
        write: impl FnOnce(&mut [u8]) -> Result<usize, ureq_proto::Error>,
    ) -> io::Result<()> {
        let length = self.output.len();
        self.output.resize(length + bytes + FRAME_BYTES, 0);
        let written = write(&mut self.output[length..]).map_err(io::Error::other)?;
        self.output.truncate(length + written);
        Ok(())
    }

    fn receive(&mut self) -> io::Result<()> {
        let mut buffer = [0; 16 << 10];
        match self.stream.read(&mut buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => self.input.extend(&buffer[..length]),
            // A socket with a time-out says so when the process has been stopped and goes on.
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Unread {
    /// With any of the body left, the response is the connection's last.
    pub(super) fn skip(self) -> Responder {
        match self.0 {
            RecvRequestResult::ProvideResponse(reply) => Responder { reply, is_last: false },
            RecvRequestResult::RecvBody(reply) => {
                Responder { is_last: !reply.is_ended(), reply: reply.abandon() }
            }
            RecvRequestResult::Send100(reply) => Responder { reply: reply.reject(), is_last: true },
        }
    }
}

fn malformed(error: ureq_proto::Error) -> Refusal {
    Refusal::bad_request("invalid_http", format!("the request is not valid HTTP/1.1: {error}"))
}

fn too_large(status: StatusCode, part: &str, limit: usize) -> Refusal {
    Refusal::new(
        status,
        "request_too_large",
        format!("the request's {part} has more than {limit} bytes"),
    )
}
