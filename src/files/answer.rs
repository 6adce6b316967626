//! A record's answer, as the text that rewards read.

use serde_json::Value;

use super::json::wrong_type;
use crate::Result;
use crate::error::{At, ensure};

/// What pandas, R and spreadsheets write where a value is missing or a formula has failed. Their
/// letter case matters: `Nan` is a name, and `NA` and `None` answer many questions.
const NO_VALUE: [&str; 18] = [
    "NaN", "nan", "NAN", "-nan", "n/a", "N/A", "<NA>", "NaT", "#N/A", "#DIV/0!", "#VALUE!",
    "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!",
];

/// Text or a number gives itself. A list of them gives a compact JSON list of texts.
pub(super) fn text(value: &Value) -> Result<String> {
    let Value::Array(answers) = value else { return single(value) };
    ensure!(!answers.is_empty(), "it is an empty list");
    let texts = (answers.iter().zip(1..))
        .map(|(answer, number)| single(answer).at(format_args!("item {number}")));
    Ok(texts.collect::<Result<Value>>()?.to_string())
}

pub(super) fn check_present(text: &str) -> Result<()> {
    ensure!(
        !NO_VALUE.contains(&text),
        "`{text}` stands for a missing value: mend or drop the record, or write the answer as \
         [\"{text}\"] if it is meant"
    );
    Ok(())
}

pub(super) fn single(value: &Value) -> Result<String> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            None => number.to_string(),
            Some(float) => {
                ensure!(float.abs() < 1e15, "a number this large loses digits; put it in quotes");
                // 5.0, which is how pandas writes 5 in a column with one fraction, becomes 5.
                float.to_string()
            }
        },
        Value::Bool(truth) => truth.to_string(),
        other => return Err(wrong_type("text or a number", other)),
    };
    ensure!(!text.is_empty(), "it is empty");
    Ok(text)
}
