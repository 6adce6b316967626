//! Requests: certificates, proxies, redirects and retries.

use std::io::Read;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use ureq::http::{HeaderValue, Method, Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use self::FetchError::{Permanent, Postponed, Refused, Transient};
use super::Url;
use crate::files::Progress;
use crate::{Error, ErrorKind, Result};

const MAX_REDIRECTS: usize = 10;
/// Requests in a row that may fail without bringing any more of the file.
const MAX_ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The longest that a server may have us wait. The hub counts requests over five minutes.
const MAX_PAUSE: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Long, because a mirror may fetch a whole file for itself before it sends the first byte.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(180);
const MAX_PAGE_BYTES: u64 = 64 << 20;

/// Where progress goes.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(Progress<'_>);

/// Why a request failed.
pub(crate) enum FetchError {
    /// Asking again may work. If the attempt `advanced`, it is not counted against the limit.
    Transient { error: Error, advanced: bool },
    /// The server is busy, and has said when to ask again.
    Postponed { error: Error, pause: Duration },
    /// The server said no, with this status.
    Refused { error: Error, status: u16 },
    /// Asking again would change nothing.
    Permanent(Error),
}

impl FetchError {
    pub(super) fn transient(error: Error) -> Self {
        Self::Transient { error, advanced: false }
    }
}

impl From<FetchError> for Error {
    fn from(failure: FetchError) -> Self {
        let (Transient { error, .. }
        | Postponed { error, .. }
        | Refused { error, .. }
        | Permanent(error)) = failure;
        error
    }
}

/// Repeats `attempt`, with growing pauses, while it fails for a reason that may pass.
pub(crate) fn with_retries<T>(
    report: Observer,
    mut attempt: impl FnMut(Observer) -> Result<T, FetchError>,
) -> Result<T, FetchError> {
    let mut failures = 0;
    loop {
        let (error, advanced, asked) = match attempt(report) {
            Err(Transient { error, advanced }) => (error, advanced, Duration::ZERO),
            Err(Postponed { error, pause }) if pause <= MAX_PAUSE => (error, false, pause),
            outcome => return outcome,
        };
        failures = if advanced { 1 } else { failures + 1 };
        if failures == MAX_ATTEMPTS {
            let message = format!(
                "{error}; gave up after {MAX_ATTEMPTS} tries. Check the network and HTTPS_PROXY, \
                 then run this again: it carries on where it stopped"
            );
            return Err(Permanent(Error::new(error.kind(), message)));
        }
        report(Progress::Retrying(&error));
        thread::sleep(asked.max(FIRST_PAUSE * (1 << (failures - 1))));
    }
}

/// A file, or the rest of one.
pub(super) struct Body {
    pub(super) reader: Box<dyn Read>,
    pub(super) start_bytes: u64,
    pub(super) total_bytes: Option<u64>,
}

/// Trusts the system's certificates, or those in `SSL_CERT_FILE`, and obeys the proxy variables.
pub(crate) struct HttpClient {
    agent: ureq::Agent,
    token: Option<BearerToken>,
}

struct BearerToken {
    owner: Url,
    header: HeaderValue,
}

impl HttpClient {
    pub(crate) fn new() -> Self {
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> = roots.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
        // It lacks only post-quantum key exchange, and aws-lc takes minutes to compile.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(provider);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("keepfed/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // Followed here, because a hub puts a file's checksum on the redirect.
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT));
        Self { agent: config.build().new_agent(), token: None }
    }

    /// Sends `token` with requests to the host of `owner`, and to no other.
    pub(crate) fn authorize(&mut self, owner: &Url, token: &str) -> Result<()> {
        let mut header = HeaderValue::from_str(&format!("Bearer {token}"))
            .map_err(|_| Error::invalid("the token holds a character that no token has"))?;
        header.set_sensitive(true);
        self.token = Some(BearerToken { owner: owner.clone(), header });
        Ok(())
    }

    /// The last word of `url`'s own host on it, which may be a redirect to another host.
    pub(crate) fn head(&self, url: &Url) -> Result<Response<ureq::Body>, FetchError> {
        self.request(Method::HEAD, url, 0).map(|(_, response)| response)
    }

    /// A web page, and the address that its links start from.
    pub(crate) fn page(&self, url: &Url) -> Result<(Url, String), FetchError> {
        let (url, response) = self.request(Method::GET, url, 0)?;
        let body = response.into_body().into_with_config().limit(MAX_PAGE_BYTES).lossy_utf8(true);
        let text = body.read_to_string().map_err(|error| transport_failure(error, &url))?;
        Ok((url, text))
    }

    /// The file from `start_bytes` on or, if the server cannot do that, from its start.
    pub(super) fn get(&self, url: &Url, start_bytes: u64) -> Result<Body, FetchError> {
        const PARTIAL_CONTENT: u16 = 206;
        const PAST_THE_END: u16 = 416;
        let response = match self.request(Method::GET, url, start_bytes) {
            Err(Refused { status: PAST_THE_END, .. }) if start_bytes > 0 => {
                let reader = Box::new(std::io::empty());
                return Ok(Body { reader, start_bytes, total_bytes: Some(start_bytes) });
            }
            outcome => outcome.map(|(_, response)| response)?,
        };
        let start_bytes = if response.status() == PARTIAL_CONTENT { start_bytes } else { 0 };
        let total_bytes = response.body().content_length().map(|n| n.saturating_add(start_bytes));
        Ok(Body { reader: Box::new(response.into_body().into_reader()), start_bytes, total_bytes })
    }

    fn request(
        &self,
        method: Method,
        first: &Url,
        start_bytes: u64,
    ) -> Result<(Url, Response<ureq::Body>), FetchError> {
        let permanent = |message| Permanent(Error::new(ErrorKind::Io, message).at(first));
        let mut url = first.clone();
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(&method, &url, start_bytes)?;
            let location = header(&response, "location");
            let Some(link) = location.filter(|_| response.status().is_redirection()) else {
                return Ok((url, response));
            };
            let next = url.follow(link).map_err(|_| permanent("a redirect to no address"))?;
            if method == Method::HEAD && !next.same_origin(first) {
                return Ok((url, response));
            }
            if url.parsed.scheme() == "https" && next.parsed.scheme() != "https" {
                return Err(permanent("a redirect from https to plain http"));
            }
            url = next;
        }
        Err(permanent("too many redirects"))
    }

    fn send(
        &self,
        method: &Method,
        url: &Url,
        start_bytes: u64,
    ) -> Result<Response<ureq::Body>, FetchError> {
        let mut request = Request::builder().method(method).uri(url.parsed.as_str());
        if start_bytes > 0 {
            request = request.header("range", format!("bytes={start_bytes}-"));
        }
        if let Some(token) = self.token.as_ref().filter(|token| token.owner.same_origin(url)) {
            request = request.header("authorization", &token.header);
        } else if let Some(login) = url.login() {
            request = request.header("authorization", login);
        }
        let response = request
            .body(())
            .map_err(ureq::Error::from)
            .and_then(|request| self.agent.run(request))
            .map_err(|error| transport_failure(error, url))?;
        let status = response.status();
        let error = || Error::new(ErrorKind::Io, format!("{url}: the server answered {status}"));
        match status.as_u16() {
            408 | 429 | 500.. => Err(match asked_pause(&response) {
                Some(pause) => {
                    let message =
                        format!("{}, and asks for a pause of {} s", error(), pause.as_secs());
                    Postponed { error: Error::new(ErrorKind::Io, message), pause }
                }
                None => FetchError::transient(error()),
            }),
            status @ 400.. => Err(Refused { error: error(), status }),
            _ => Ok(response),
        }
    }
}

/// The value of a header, if it is text.
pub(crate) fn header<'a>(response: &'a Response<ureq::Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// From `Retry-After`, in seconds or as a date, or from the hub's `RateLimit: "api";r=0;t=SECONDS`.
fn asked_pause(response: &Response<ureq::Body>) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    let Some(after) = header(response, "retry-after") else {
        let limit = header(response, "ratelimit").filter(|_| response.status() == 429)?;
        return limit.split(';').find_map(|part| seconds(part.trim().strip_prefix("t=")?));
    };
    seconds(after).or_else(|| {
        let date = chrono::DateTime::parse_from_rfc2822(after).ok()?;
        Duration::from_secs(date.timestamp().try_into().ok()?)
            .checked_sub(UNIX_EPOCH.elapsed().ok()?)
    })
}

fn transport_failure(error: ureq::Error, url: &Url) -> FetchError {
    let tls = match &error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|cause| cause.downcast_ref()),
        _ => None,
    };
    if let Some(rustls::Error::InvalidCertificate(cause)) = tls {
        let message = format!(
            "{url}: the server's certificate is not trusted ({cause}); install ca-certificates, \
             or set SSL_CERT_FILE to your organisation's certificates"
        );
        return Permanent(Error::new(ErrorKind::Io, message));
    }
    let cause = match error {
        ureq::Error::Io(error) => error.to_string(),
        error => error.to_string(),
    };
    FetchError::transient(Error::new(ErrorKind::Io, cause).at(url))
}
