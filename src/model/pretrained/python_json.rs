//! The `tojson` of chat templates, which is Python's `json.dumps`: spaces and all become tokens.

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Error, ErrorKind, Value};

/// Deeper than any JSON that is read. A template can build a value that holds itself.
const MAX_DEPTH: usize = 200;
const MAX_INDENT: usize = 64;

struct JsonStyle {
    ensure_ascii: bool,
    indent: Option<String>,
    /// What follows an item that is not the last.
    comma: String,
    /// What follows a key.
    colon: String,
    sort_keys: bool,
}

pub(super) fn to_json(value: &Value, arguments: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let arguments = arguments.into_values();
    let (in_order, named): (&[Value], Kwargs) = from_args(&arguments)?;
    let argument = |at: usize, name: &str| {
        let given = named.get::<Option<Value>>(name)?.or(in_order.get(at).cloned());
        Ok::<_, Error>(given.filter(|it| !it.is_none()))
    };
    let indent = argument(1, "indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.to_owned(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(MAX_INDENT)),
    });
    let separators = argument(2, "separators")?;
    let separator = |at: usize, usual: &str| match &separators {
        Some(pair) => pair.get_item_by_index(at).map(|it| it.to_string()),
        None => Ok(usual.to_owned()),
    };
    let style = JsonStyle {
        ensure_ascii: argument(0, "ensure_ascii")?.is_some_and(|it| it.is_true()),
        comma: separator(0, if indent.is_some() { "," } else { ", " })?,
        colon: separator(1, ": ")?,
        indent,
        sort_keys: argument(3, "sort_keys")?.is_some_and(|it| it.is_true()),
    };
    named.assert_all_used()?;
    style.dump(value, 0)
}

impl JsonStyle {
    fn dump(&self, value: &Value, depth: usize) -> Result<String, Error> {
        let refuse = |cause: String| Err(Error::new(ErrorKind::InvalidOperation, cause));
        match value.kind() {
            _ if depth > MAX_DEPTH => refuse("`tojson` got a value that nests too deep".into()),
            ValueKind::None => Ok("null".into()),
            ValueKind::Bool => Ok(value.is_true().to_string()),
            ValueKind::Number if value.is_integer() => Ok(value.to_string()),
            ValueKind::Number => Ok(float(value.clone().try_into()?)),
            ValueKind::String => Ok(self.quote(&value.to_string())),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.dump(&item, depth + 1));
                Ok(format!("[{}]", self.join(items.collect::<Result<_, _>>()?, depth)))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entries = keys.iter().map(|key| {
                    let item = self.dump(&value.get_item(key)?, depth + 1)?;
                    Ok(format!("{}{}{item}", self.quote(&key.to_string()), self.colon))
                });
                Ok(format!("{{{}}}", self.join(entries.collect::<Result<_, Error>>()?, depth)))
            }
            other => refuse(format!("`tojson` got a value that is {other}")),
        }
    }

    fn join(&self, items: Vec<String>, depth: usize) -> String {
        let Some(indent) = self.indent.as_ref().filter(|_| !items.is_empty()) else {
            return items.join(&self.comma);
        };
        let line = format!("\n{}", indent.repeat(depth + 1));
        let items = items.join(&format!("{}{line}", self.comma));
        format!("{line}{items}\n{}", indent.repeat(depth))
    }

    fn quote(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        quoted.encode_utf16().map(escape).collect()
    }
}

/// As Python's `repr`. Rust turns to an exponent at the same sizes, but gives it no sign or padding.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}");
    let Some((digits, power)) = text.split_once('e') else { return text };
    format!("{digits}e{:+03}", power.parse::<i32>().expect("an exponent"))
}
