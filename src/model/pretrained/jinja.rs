//! Jinja with the settings and functions that transformers gives it, and with Python's habits.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::python_json;
use crate::files;

/// Instructions that one rendering may take, so that a faulty template ends. Real ones take a few
/// hundred for each message.
const MAX_INSTRUCTIONS: u64 = 20_000_000;

pub(super) fn environment() -> Environment<'static> {
    let mut jinja = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    jinja.set_syntax(syntax.expect("the default delimiters"));
    jinja.set_fuel(Some(MAX_INSTRUCTIONS));
    jinja.set_unknown_method_callback(call_method);
    jinja.set_formatter(|out, state, value| {
        minijinja::escape_formatter(out, state, &printable(value))
    });
    jinja.add_filter("string", |value: &Value| printable(value).to_string());
    jinja.add_function("raise_exception", |message: String| -> Result<(), _> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_filter("tojson", python_json::to_json);
    // minijinja loops over none as over an empty list. Templates ask this to learn if tools are given.
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| {
        use ValueKind::{Map, Seq, String, Undefined};
        matches!(value.kind(), Seq | String | Map | Undefined)
    });
    for name in ["tools", "documents"] {
        jinja.add_global(name, ());
    }
    jinja
}

/// A template as this Jinja can read it.
///
/// Python's reads every line end as LF. transformers adds `{% generation %}`, which marks the
/// assistant's text and prints it unchanged.
pub(super) fn prepare(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let pieces = source.split("{%").enumerate().map(|(index, piece)| {
        let tag = piece.split_once("%}").filter(|_| index > 0).map(|(tag, _)| tag);
        match tag.map(|tag| tag.trim_matches(['-', '+']).trim()) {
            Some(word @ "generation") => piece.replacen(word, "if true", 1),
            Some(word @ "endgeneration") => piece.replacen(word, "endif", 1),
            _ => piece.to_owned(),
        }
    });
    pieces.collect::<Vec<_>>().join("{%")
}

/// A tool's argument of 1e-05 is printed so, and not as 0.00001.
fn printable(value: &Value) -> Value {
    match f64::try_from(value.clone()) {
        Ok(number) if value.is_number() && !value.is_integer() => python_json::float(number).into(),
        _ => value.clone(),
    }
}

/// Python's methods. Those that cut a text at a mark, as templates do with reasoning, are our own.
fn call_method(
    state: &mut State,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    const OWN: [&str; 5] = ["removeprefix", "removesuffix", "partition", "rpartition", "rsplit"];
    let Some(text) = value.as_str().filter(|_| OWN.contains(&method)) else {
        return minijinja_contrib::pycompat::unknown_method_callback(
            state, value, method, arguments,
        );
    };
    let (mark, cuts): (&str, Option<usize>) = from_args(arguments)?;
    let around = |(before, after)| vec![before, mark, after];
    let pieces = match method {
        "removeprefix" => return Ok(text.strip_prefix(mark).unwrap_or(text).into()),
        "removesuffix" => return Ok(text.strip_suffix(mark).unwrap_or(text).into()),
        "partition" => text.split_once(mark).map_or(vec![text, "", ""], around),
        "rpartition" => text.rsplit_once(mark).map_or(vec!["", "", text], around),
        _ => {
            let most = cuts.unwrap_or(usize::MAX).saturating_add(1);
            Vec::from_iter(text.rsplitn(most, mark)).into_iter().rev().collect()
        }
    };
    Ok(pieces.into_iter().map(Value::from).collect())
}

/// The start of the day, in UTC: a time of day would give a resumed run other prompts.
fn strftime_now(state: &State, format: &str) -> Result<String, Error> {
    let given = state.lookup(files::DAY_VARIABLE).and_then(|it| it.as_i64());
    let seconds = given.unwrap_or_else(|| files::today() as i64).saturating_mul(86_400);
    let mut text = String::new();
    let date = chrono::DateTime::from_timestamp(seconds, 0);
    date.and_then(|date| write!(text, "{}", date.format(format)).ok()).ok_or_else(|| {
        Error::new(ErrorKind::InvalidOperation, format!("no date can be written as {format:?}"))
    })?;
    Ok(text)
}
