//! Keeping the values of `device.environment`, passwords and episodes' keys from other users of the machine.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use serde_json::Value;

use super::stopped::stat_fields;
use super::{ServerUrl, hide_passwords};
use crate::files::full_name;

/// What a record has in place of a variable's value. It has no checksum either, since a short
/// secret could be found from that.
pub(super) const NOT_SAVED: &str = "(not saved)";

/// How the key of an agent's episode begins. Hexadecimal digits follow.
pub(crate) const KEY_PREFIX: &str = "sk-keepfed-";

/// `text` without the digits of any episode's key.
pub(crate) fn hide_keys(text: &str) -> Cow<'_, str> {
    let Some((before, rest)) = text.split_once(KEY_PREFIX) else { return text.into() };
    let mut hidden = before.to_owned();
    for piece in rest.split(KEY_PREFIX) {
        hidden += "[key]";
        hidden += piece.trim_start_matches(|sign: char| sign.is_ascii_hexdigit());
    }
    hidden.into()
}

/// Where a key begins that may go on past the end of `text`, or else that end.
pub(super) fn unfinished_key(text: &[u8]) -> usize {
    const MOST_DIGITS: usize = 32;
    let begins_key =
        |&at: &usize| text[at..].iter().zip(KEY_PREFIX.as_bytes()).all(|(a, b)| a == b);
    let earliest = text.len().saturating_sub(KEY_PREFIX.len() + MOST_DIGITS);
    (earliest..text.len()).find(begins_key).unwrap_or(text.len())
}

/// Whether the setting with this full name is a plugin's variable.
pub(super) fn is_secret(name: &str) -> bool {
    name.contains("device.environment.")
}

/// Takes the secrets out of `value`, which is the setting or the section `name`.
pub(super) fn conceal(name: &str, value: &mut Value) {
    match value {
        _ if is_secret(name) => *value = NOT_SAVED.into(),
        Value::String(url) if name == "remote.url" => *url = ServerUrl::from(&*url).to_string(),
        Value::Object(entries) => {
            for (key, value) in entries {
                conceal(&full_name(name, key), value);
            }
        }
        _ => {}
    }
}

/// Blanks the values of `device.environment` and the passwords in this process's command line,
/// which every user can read. Call it once the arguments are parsed, since they change too.
pub fn hide_command_line() -> io::Result<()> {
    // Where this process cannot read it, no other can.
    let line = fs::read("/proc/self/cmdline").unwrap_or_default();
    let hidden = line.split(|&byte| byte == 0).map(blanked).collect::<Vec<_>>().join(&0);
    if hidden == line {
        return Ok(());
    }
    /// Counted from 1.
    const ARG_START_FIELD: usize = 48;
    let address = stat_fields("self")?.get(ARG_START_FIELD - 3).and_then(|it| it.parse().ok());
    let address = address.filter(|&it| it > 0).ok_or(io::ErrorKind::Unsupported)?;
    File::options().write(true).open("/proc/self/mem")?.write_all_at(&hidden, address)
}

/// `argument` at the same length, without its secret.
fn blanked(argument: &[u8]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(argument) else { return argument.to_vec() };
    let after = |from: usize, part: &str| text[from..].find(part).map(|at| from + at + part.len());
    let value = ["device", "environment", "="].into_iter().try_fold(0, after);
    let (mut shown, filler) = match value {
        Some(start) => (argument[..start].to_vec(), b'*'),
        None => (hide_passwords(text).into_bytes(), b' '),
    };
    shown.resize(argument.len(), filler);
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_secrets_are_blanked() {
        for (argument, shown) in [
            ("--set=actors.device.environment.A=bc", "--set=actors.device.environment.A=**"),
            ("learner.device={environment={A='b'}}", "learner.device={environment=********"),
            ("remote.url=valkey://ann:abc@host", "remote.url=valkey://ann@host    "),
            ("environment.command=devices", "environment.command=devices"),
        ] {
            assert_eq!(String::from_utf8(blanked(argument.as_bytes())).unwrap(), shown);
        }
    }
}
