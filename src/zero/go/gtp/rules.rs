//! The rules, as KataGo's commands name and describe them.

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::go::Rules;

/// A name, or a description in JSON, which gets the rules that count in the same way.
pub(super) fn parse(words: &[&str]) -> Result<Rules> {
    let text = words.join(" ");
    let Ok(described @ Value::Object(_)) = serde_json::from_str(&text) else { return text.parse() };
    match described["scoring"].as_str().map(str::to_ascii_uppercase).as_deref() {
        Some("TERRITORY") => Ok(Rules::Japanese),
        Some("AREA") if described["friendlyPassOk"] == false => Ok(Rules::TrompTaylor),
        Some("AREA") => Ok(Rules::Chinese),
        _ => Err(Error::invalid("the rules need a scoring, AREA or TERRITORY")),
    }
}

pub(in crate::zero::go) fn describe(rules: Rules) -> String {
    let is_japanese = rules == Rules::Japanese;
    let described = json!({
        "friendlyPassOk": rules == Rules::Chinese,
        "hasButton": false,
        "ko": "POSITIONAL",
        "scoring": if is_japanese { "TERRITORY" } else { "AREA" },
        "suicide": false,
        "tax": if is_japanese { "SEKI" } else { "NONE" },
        "whiteHandicapBonus": if rules == Rules::Chinese { "N" } else { "0" },
    });
    described.to_string()
}
