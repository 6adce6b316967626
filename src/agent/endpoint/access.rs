//! Who may call the endpoint.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use ::ring::digest::{SHA256, digest};
use ::ring::rand::{SystemRandom, generate};
use ureq_proto::http::uri::Authority;
use ureq_proto::http::{HeaderMap, StatusCode, header};

use super::Refusal;
use crate::error::{Error, ErrorKind, Result};
use crate::os::lock;
use crate::run::KEY_PREFIX;

pub(in crate::agent) enum Access {
    /// Any program on this machine, and no web page in its browser.
    Local,
    Key(KeyDigest),
    Episodes(EpisodeKeys),
}

/// Keys are compared by this, so the time that it takes says nothing of them.
#[derive(PartialEq, Eq, Hash)]
pub(in crate::agent) struct KeyDigest(Vec<u8>);

/// The key of each episode that is under way.
#[derive(Clone, Default)]
pub(in crate::agent) struct EpisodeKeys(Arc<Mutex<HashMap<KeyDigest, u64>>>);

impl KeyDigest {
    pub(super) fn of(key: &[u8]) -> Self {
        Self(digest(&SHA256, key).as_ref().into())
    }
}

impl EpisodeKeys {
    pub(in crate::agent) fn issue(&self, episode: u64) -> Result<String> {
        let no_randomness =
            |_| Error::new(ErrorKind::Io, "the system has no random numbers for a key");
        let bytes = generate(&SystemRandom::new()).map_err(no_randomness)?.expose();
        let key = format!("{KEY_PREFIX}{:032x}", u128::from_le_bytes(bytes));
        lock(&self.0).insert(KeyDigest::of(key.as_bytes()), episode);
        Ok(key)
    }

    pub(in crate::agent) fn revoke(&self, key: &str) {
        lock(&self.0).remove(&KeyDigest::of(key.as_bytes()));
    }
}

impl Access {
    /// The episode that a request with these `headers` belongs to, if keys are for episodes.
    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<Option<u64>, Refusal> {
        let given = headers.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        let bearer =
            given.split_at_checked(7).filter(|(word, _)| word.eq_ignore_ascii_case(b"bearer "));
        let key = KeyDigest::of(bearer.map_or(&[], |(_, key)| key.trim_ascii()));
        match self {
            Self::Local if is_from_a_program(headers) => Ok(None),
            Self::Local => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "forbidden",
                "without a key, this server answers only at localhost or a loopback address, and no \
                 web page: set KEEPFED_API_KEY",
            )),
            Self::Key(own) if *own == key => Ok(None),
            Self::Key(_) => Err(Refusal::wrong_key("the key is missing or wrong")),
            Self::Episodes(keys) => {
                lock(&keys.0).get(&key).map(|&it| Some(it)).ok_or_else(Refusal::expired_key)
            }
        }
    }
}

/// A page sends its origin, and one that has pointed its own name at this machine sends that name.
fn is_from_a_program(headers: &HeaderMap) -> bool {
    let is_loopback = |authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    };
    let host = headers.get(header::HOST).map(|value| Authority::try_from(value.as_bytes()));
    !headers.contains_key(header::ORIGIN) && host.is_none_or(|host| host.is_ok_and(is_loopback))
}
