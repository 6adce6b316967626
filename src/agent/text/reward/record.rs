//! A reply and its answer as a record of a file.

use serde_json::Value;

use super::Verdict;
use crate::agent::Reward;
use crate::agent::text::question;
use crate::error::{Error, Result};
use crate::files::{Columns, JsonRecord};

impl Reward {
    /// Scores a record as `keepfed score` does.
    ///
    /// It has `answer` and `reply`, and may have `cut_short` and one of `prompt`, `question`,
    /// `problem` and `messages`. An answer that training would refuse is an error.
    pub fn judge_record(self, record: &JsonRecord) -> Result<Verdict> {
        let field = |name: &str| record.fields.get(name).filter(|value| !value.is_null());
        let prompt = ["prompt", "question", "problem", "messages"].into_iter().find(|name| {
            field(name).is_some_and(|it| it.as_str().is_none_or(|text| !text.trim().is_empty()))
        });
        let columns = Columns { prompt: prompt.unwrap_or("prompt"), answer: "answer" };
        let answer = columns.answer(record)?;
        self.check_answer(&answer)?;

        let messages = if prompt.is_some() { columns.chat(record)? } else { Vec::new() };
        let question = question(&messages);
        let reply = match record.fields.get("reply") {
            Some(Value::String(text)) => text.clone(),
            // A table's export turns the reply "5" into a number.
            Some(Value::Number(number)) => number.to_string(),
            Some(_) => return Err(Error::invalid(r#"`reply` must be text; write "" for none"#)),
            None => return Err(record.missing("`reply`")),
        };
        let is_cut_short = field("cut_short")
            .map_or(Some(false), Value::as_bool)
            .ok_or_else(|| Error::invalid("`cut_short` must be true or false"))?;
        Ok(self.judge(question, &answer, &reply, is_cut_short))
    }
}
