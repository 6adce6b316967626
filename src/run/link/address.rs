//! A server's URL, which keeps its password to itself.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::error::{Result, ensure};

/// Gives the password of a URL that has none, and keeps it out of files and process lists.
pub(crate) const PASSWORD_VARIABLE: &str = "KEEPFED_PASSWORD";

/// `valkey://user:password@host:6379#run`, or `valkeys://` for TLS. It is printed and saved without
/// its password.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct ServerUrl(String);

impl ServerUrl {
    /// Whether no server is named.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The server's own URL, and the run's name.
    pub(super) fn parts(&self) -> Result<(&str, &str)> {
        let (server, name) = self.0.trim().rsplit_once('#').unwrap_or((self.0.trim(), "default"));
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        ensure!(
            (1..=64).contains(&name.len()) && name.chars().all(is_plain) && !server.contains('#'),
            "the run's name after the `#` takes 1 to 64 letters, digits, dots, dashes and \
             underscores; in a password, write `#` as %23"
        );
        // Some clients take a lone name before the `@` for the password, and it would be printed.
        let login = server.rsplit_once('@').and_then(|(start, _)| start.rsplit("://").next());
        ensure!(
            login.is_none_or(|login| login.contains(':'))
                || server.contains("unix:")
                || std::env::var_os(PASSWORD_VARIABLE).is_some(),
            "the URL has a user and no password: put a colon before the password, or set {PASSWORD_VARIABLE}"
        );
        Ok((server, name))
    }
}

impl<T: Into<String>> From<T> for ServerUrl {
    fn from(url: T) -> Self {
        Self(url.into())
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&without_password(&self.0))
    }
}

impl fmt::Debug for ServerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.to_string())
    }
}

impl Serialize for ServerUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// `text` without the passwords of the URLs in it, for messages that quote what a user typed.
pub fn hide_passwords(text: &str) -> String {
    let hide = |word: &str| {
        if word.contains("://") { without_password(word) } else { without_value(word, "password=") }
    };
    text.split_inclusive(char::is_whitespace).map(hide).collect()
}

/// A URL parser would refuse or misread the very URLs that a message quotes, and show their password.
fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    // The last `@`, since people leave the ones in a password as they are.
    let (login, place) = rest.rsplit_once('@').filter(|(login, _)| login.contains(':')).unzip();
    let user = login.and_then(|it| it.split(':').next()).filter(|it| !it.is_empty());
    let user = user.map(|user| format!("{user}@")).unwrap_or_default();
    let place = place.unwrap_or(rest);
    // A Unix socket's URL has it in the query, and some clients take it there for any.
    format!("{scheme}{user}{}", without_value(&without_value(place, "pass="), "password="))
}

fn without_value(word: &str, key: &str) -> String {
    let Some((before, after)) = word.split_once(key) else { return word.into() };
    let end = after.find(|it: char| "&#".contains(it) || it.is_whitespace());
    format!("{before}{key}{}", end.map_or("", |end| &after[end..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_shows_its_password() {
        for (url, shown) in [
            ("valkey://ann:secret@host:1/2#run", "valkey://ann@host:1/2#run"),
            ("rediss://:sec@r/e#t@host", "rediss://host"),
            (":secret@host", "host"),
            ("unix:///a.sock?user=ann&pass=secret#run", "unix:///a.sock?user=ann&pass=#run"),
            ("redis://host?password=secret#run", "redis://host?password=#run"),
            ("redis://ann@host", "redis://ann@host"),
        ] {
            let url = ServerUrl::from(url);
            assert_eq!((url.to_string(), format!("{url:?}")), (shown.into(), format!("{shown:?}")));
            assert_eq!(serde_json::json!(url), shown);
        }
        assert_eq!(hide_passwords("--set remote.password=x y"), "--set remote.password= y");
        assert_eq!(hide_passwords("a@b: ulr=redis://:x@h\nno"), "a@b: ulr=redis://h\nno");
    }
}
