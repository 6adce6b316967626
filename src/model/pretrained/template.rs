//! Chat templates, rendered with the settings and functions that transformers gives them.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind as JinjaErrorKind, Value};
use serde::Serialize;

use crate::files::{self, Message};
use crate::{Error, ErrorKind, Result};

const NAME: &str = "chat template";
/// Instructions that one rendering may take, so that a faulty template ends. Real ones take a few
/// hundred for each message.
const MAX_INSTRUCTIONS: u64 = 20_000_000;

pub(super) struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    /// `special_tokens` maps names such as `eos_token` to their text.
    pub(super) fn new(source: &str, special_tokens: &BTreeMap<String, String>) -> Result<Self> {
        let mut jinja = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        jinja.set_syntax(syntax.expect("the default delimiters"));
        jinja.set_fuel(Some(MAX_INSTRUCTIONS));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> Result<(), _> {
            Err(minijinja::Error::new(JinjaErrorKind::InvalidOperation, message))
        });
        jinja.add_function("strftime_now", |state: &minijinja::State, format: &str| {
            let given = state.lookup(files::DAY_VARIABLE).and_then(|it| it.as_usize());
            format_date(format, given.map_or_else(files::today, |day| day.min(1 << 22) as u64))
        });
        jinja.add_filter("tojson", |value: Value, layout: Kwargs| {
            to_json(&value, layout.get("indent")?).map_err(|error| {
                minijinja::Error::new(JinjaErrorKind::InvalidOperation, error.to_string())
            })
        });
        for name in ["tools", "documents"] {
            jinja.add_global(name, ());
        }
        for (name, text) in special_tokens {
            jinja.add_global(name.clone(), text.as_str());
        }
        jinja.add_template_owned(NAME, without_generation_tags(source)).map_err(|error| {
            Error::new(ErrorKind::Unsupported, format!("the {NAME} cannot be read: {error}"))
        })?;
        Ok(Self(jinja))
    }

    pub(super) fn set(&mut self, name: &str, value: &serde_json::Value) {
        self.0.add_global(name.to_owned(), Value::from(Serde(value)));
    }

    /// The chat as text, ending where the assistant starts to speak.
    pub(super) fn render(&self, messages: &[Message]) -> Result<String> {
        let context = minijinja::context! {
            messages => Value::from(Serde(messages)),
            add_generation_prompt => true,
        };
        self.0.get_template(NAME).and_then(|template| template.render(context)).map_err(|error| {
            let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
            Error::invalid(format!("the model's {NAME} refuses these messages: {cause}"))
        })
    }
}

/// As Python's `json.dumps` lays it out.
fn to_json(value: &Value, indent: Option<usize>) -> serde_json::Result<String> {
    let (mut text, spaces) = (Vec::new(), " ".repeat(indent.unwrap_or(0).min(64)));
    let formatter = serde_json::ser::PrettyFormatter::with_indent(spaces.as_bytes());
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut text, formatter))?;
    let text = String::from_utf8(text).expect("JSON is text");
    // A string's own line ends are escaped, so these are all layout.
    Ok(if indent.is_some() { text } else { text.replace(",\n", ", ").replace('\n', "") })
}

/// transformers adds `{% generation %}`, which marks the assistant's text and prints it unchanged.
fn without_generation_tags(source: &str) -> String {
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

/// The date codes of `strftime`, for a day counted from 1 January 1970.
fn format_date(format: &str, mut day: u64) -> String {
    const MONTHS: &str =
        "January February March April May June July August September October November December";
    let (mut year, mut month) = (1970_u64, 0);
    loop {
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let days = [31, 28 + u64::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        if day < days {
            break;
        }
        day -= days;
        (year, month) = if month == 11 { (year + 1, 0) } else { (year, month + 1) };
    }
    let month_name = MONTHS.split(' ').nth(month).expect("one of twelve");
    format
        .replace("%Y", &year.to_string())
        .replace("%m", &format!("{:02}", month + 1))
        .replace("%d", &format!("{:02}", day + 1))
        .replace("%B", month_name)
        .replace("%b", &month_name[..3])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tools_are_laid_out_as_python_does() {
        let source =
            "{{ tools | tojson }}|{{ tools[0].b | tojson(indent=2) }}|{{ documents is none }}";
        let mut template = ChatTemplate::new(source, &BTreeMap::new()).unwrap();
        template.set("tools", &serde_json::json!([{ "a": "x,\ny", "b": [1, {}] }]));
        let expected = "[{\"a\": \"x,\\ny\", \"b\": [1, {}]}]|[\n  1,\n  {}\n]|true";
        assert_eq!(template.render(&[]).unwrap().to_lowercase(), expected);
    }

    #[test]
    fn dates_read_as_strftime_prints_them() {
        assert_eq!(format_date("%d %b %Y", 0), "01 Jan 1970");
        assert_eq!(format_date("%Y-%m-%d", 19_782), "2024-02-29");
        assert_eq!(format_date("%B %d, %Y", 47_541), "March 01, 2100");
    }
}
