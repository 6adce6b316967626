//! What a connection's thread does with each request.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use serde_json::{Value, json};
use ureq_proto::http::{Method, Request, StatusCode};

use super::connection::{Arrival, Connection, Responder};
use super::response::{self, Choice, Envelope};
use super::{Access, Call, CallNews, Caller, ChatRequest, Departure, Refusal};
use crate::run::hide_keys;

/// How often a client that waits is checked on.
const CLIENT_POLL: Duration = Duration::from_millis(100);
/// OpenAI's clients count their tries in this header.
const RETRY_COUNT: &str = "x-stainless-retry-count";

pub(super) struct Routes {
    access: Access,
    model: String,
    calls: Sender<Call>,
}

enum Route {
    /// What needs no model.
    Fixed(Value),
    Chat {
        episode: Option<u64>,
        is_retry: bool,
    },
}

/// A request that the model is working on.
struct Exchange<'a> {
    connection: &'a mut Connection,
    news: Receiver<(usize, CallNews)>,
    envelope: Envelope,
    request: Arc<ChatRequest>,
    answered: BTreeMap<usize, Choice>,
}

impl Routes {
    pub(super) fn new(access: Access, model: &str, calls: Sender<Call>) -> Self {
        Self { access, model: model.to_owned(), calls }
    }

    /// Answers the requests on `stream` until either side is done.
    pub(super) fn serve(&self, stream: TcpStream) -> io::Result<()> {
        let mut connection = Connection::new(stream)?;
        let mut departure = Departure::default();
        let mut waited = connection.arrival();
        while let Ok(arrival) = waited {
            std::mem::take(&mut departure).rule_out();
            let answered = self.answer(&mut connection, arrival, &departure);
            waited = match answered.inspect_err(|_| departure.happen())? {
                true => connection.arrival(),
                false => connection.close().and(Err(ErrorKind::TimedOut.into())),
            };
        }
        // A socket that is closed with a response unread resets its connection.
        if waited.is_err_and(|it| {
            matches!(it.kind(), ErrorKind::ConnectionReset | ErrorKind::NotConnected)
        }) {
            departure.happen();
        }
        Ok(())
    }

    /// It returns whether the connection takes another request.
    fn answer(
        &self,
        connection: &mut Connection,
        arrival: Arrival,
        departure: &Departure,
    ) -> io::Result<bool> {
        let Arrival { head, unread } = arrival;
        let (episode, is_retry) = match head.and_then(|head| self.route(&head)) {
            Ok(Route::Chat { episode, is_retry }) => (episode, is_retry),
            Ok(Route::Fixed(body)) => {
                return connection.respond(unread.skip(), StatusCode::OK, &body.to_string());
            }
            Err(refusal) => return refuse(connection, unread.skip(), &refusal),
        };
        let (body, responder) = connection.read_body(unread)?;
        let request =
            body.and_then(|body| parse(&body)).map(|it| Arc::new(ChatRequest { is_retry, ..it }));

        let (sender, news) = channel();
        for choice in 0..request.as_ref().map_or(1, |it| it.choices) {
            let caller = Caller { choice, news: sender.clone(), departure: departure.clone() };
            // With the model gone, the news end at once.
            let _ = self.calls.send(Call { episode, request: request.clone(), caller });
        }
        drop(sender);
        let request = match request {
            Ok(request) => request,
            Err(refusal) => return refuse(connection, responder, &refusal),
        };
        let envelope = Envelope::new(request.model.as_ref().unwrap_or(&self.model));
        let exchange = Exchange { connection, news, envelope, request, answered: BTreeMap::new() };
        match exchange.request.is_streamed {
            true => exchange.stream(responder),
            false => exchange.whole(responder),
        }
    }

    fn route(&self, head: &Request<()>) -> Result<Route, Refusal> {
        let episode = self.access.admit(head.headers())?;
        let path = head.uri().path().trim_end_matches('/');
        let is_retry = head.headers().get(RETRY_COUNT).is_some_and(|count| count != "0");
        let not_found = |message| Err(Refusal::new(StatusCode::NOT_FOUND, "unknown_url", message));
        let (method, route) = match path {
            "/v1/chat/completions" => (Method::POST, Route::Chat { episode, is_retry }),
            "/v1/models" => (
                Method::GET,
                Route::Fixed(json!({"object": "list", "data": [response::model(&self.model)]})),
            ),
            // Every name stands for the one model.
            _ if path.starts_with("/v1/models/") => {
                (Method::GET, Route::Fixed(response::model(&self.model)))
            }
            "/v1/responses" => {
                return not_found(
                    "there is no Responses API here: use chat completions. In the OpenAI Agents SDK, \
                 call set_default_openai_api(\"chat_completions\")",
                );
            }
            _ => return not_found("this server has only /v1/chat/completions and /v1/models"),
        };
        if head.method() != method {
            let message = format!("this path takes only {method}");
            return Err(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                message,
            ));
        }
        Ok(route)
    }
}

/// A key in a message, as from a tool that prints its environment, would be stored with the episode.
fn parse(body: &[u8]) -> Result<ChatRequest, Refusal> {
    let not_text =
        |error| Refusal::bad_request("invalid_json", format!("the body is not UTF-8: {error}"));
    let text = str::from_utf8(body).map_err(not_text)?;
    ChatRequest::parse(&hide_keys(text.trim_start_matches('\u{feff}')))
}

fn refuse(
    connection: &mut Connection,
    responder: Responder,
    refusal: &Refusal,
) -> io::Result<bool> {
    connection.respond(responder, refusal.status, &refusal.to_json().to_string())
}

impl Exchange<'_> {
    fn whole(mut self, responder: Responder) -> io::Result<bool> {
        while self.answered.len() < self.request.choices {
            match self.next()? {
                (_, CallNews::Refused(refusal)) => {
                    return refuse(self.connection, responder, &refusal);
                }
                (index, CallNews::Answered(choice)) => drop(self.answered.insert(index, choice)),
                (_, CallNews::Accepted | CallNews::Piece(_)) => {}
            }
        }
        self.connection.check_client()?;
        let body = self.envelope.completion(&Vec::from_iter(self.answered.into_values()));
        self.connection.respond(responder, StatusCode::OK, &body.to_string())
    }

    fn stream(mut self, responder: Responder) -> io::Result<bool> {
        let mut news = self.next()?;
        if let (_, CallNews::Refused(refusal)) = &news {
            return refuse(self.connection, responder, refusal);
        }
        let mut body = self.connection.begin_events(responder)?;
        let event = |data: &Value| format!("data: {data}\n\n");
        loop {
            let Self { envelope, connection, request, answered, .. } = &mut self;
            match news {
                (index, CallNews::Accepted) => {
                    connection.write(&mut body, &event(&envelope.opening(index)))?
                }
                (index, CallNews::Piece(said)) => {
                    connection.write(&mut body, &event(&envelope.piece(index, &said)))?
                }
                (index, CallNews::Answered(choice)) => {
                    if !choice.said.is_empty() {
                        connection
                            .write(&mut body, &event(&envelope.piece(index, &choice.said)))?;
                    }
                    connection.write(&mut body, &event(&envelope.ending(index, &choice)))?;
                    answered.insert(index, choice);
                }
                (_, CallNews::Refused(refusal)) => {
                    connection.write(&mut body, &event(&refusal.to_json()))?;
                    return connection.end(body);
                }
            }
            connection.check_client()?;
            if answered.len() == request.choices {
                break;
            }
            connection.flush()?;
            news = self.next()?;
        }
        if self.request.streams_usage {
            let choices = Vec::from_iter(self.answered.into_values());
            self.connection.write(&mut body, &event(&self.envelope.usage_chunk(&choices)))?;
        }
        self.connection.write(&mut body, "data: [DONE]\n\n")?;
        self.connection.end(body)
    }

    /// It fails as soon as the client has hung up.
    fn next(&mut self) -> io::Result<(usize, CallNews)> {
        loop {
            match self.news.recv_timeout(CLIENT_POLL) {
                Ok(news) => return Ok(news),
                Err(RecvTimeoutError::Timeout) => self.connection.check_client()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Ok((0, CallNews::Refused(Refusal::closing())));
                }
            }
        }
    }
}
