//! Web addresses that are safe to print.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Error, Result};

/// An absolute `http` or `https` address. It is displayed without its password and query.
#[derive(Clone)]
pub(crate) struct Url {
    pub(super) parsed: url::Url,
}

impl Url {
    fn checked(parsed: Result<url::Url, url::ParseError>) -> Result<Self> {
        let url = parsed.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let other = || Error::invalid("not an address that starts with https:// or http://");
        Ok(Self { parsed: url.ok_or_else(other)? })
    }

    /// The address in the environment variable `name`, or else `default`.
    pub(crate) fn from_variable(name: &str, default: &str) -> Result<Self> {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty());
        Self::checked(value.as_deref().unwrap_or(default).parse()).map_err(|error| error.at(name))
    }

    /// The address of `segments` inside this one. Whatever they hold stays text.
    pub(crate) fn child<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Self {
        let mut url = self.parsed.clone();
        url.set_path(self.parsed.path().trim_end_matches('/'));
        url.path_segments_mut().expect("http has paths").pop_if_empty().extend(segments);
        Self { parsed: url }
    }

    /// Where `link` leads from the page at this address.
    pub(crate) fn follow(&self, link: &str) -> Result<Self> {
        Self::checked(self.parsed.join(link))
    }

    /// Whether both have one scheme, host and port, so that a secret for one may go to the other.
    pub(super) fn same_origin(&self, other: &Self) -> bool {
        self.parsed.origin() == other.parsed.origin()
    }

    /// The `Authorization` header for the address's own login. ureq would send its escapes undecoded.
    pub(super) fn login(&self) -> Option<String> {
        let login =
            format!("{}:{}", self.parsed.username(), self.parsed.password().unwrap_or_default());
        let bytes = Vec::from_iter(percent_encoding::percent_decode_str(&login));
        (login != ":").then(|| format!("Basic {}", BASE64_STANDARD.encode(bytes)))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.parsed.origin().ascii_serialization(), self.parsed.path())
    }
}
