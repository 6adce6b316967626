//! Comparing a reply with its answer. `docs/rewards.md` describes the rules.
//!
//! A reply loses its `thinking`, and `marks` finds where it states an answer. That passage becomes
//! `plain` text and then `tokens`. The kind of the `expected` answer decides what is read from
//! them: a number (`numeric`), a `label`, or any other `expression`.

mod auto;
mod expected;
mod expression;
mod extraction;
mod label;
mod marks;
mod mentions;
mod number;
mod numeric;
mod plain;
mod quantity;
mod record;
mod surroundings;
#[cfg(test)]
mod tests;
mod thinking;
mod tokens;
mod units;
mod words;

use std::fmt;

use self::expected::{Expected, accepted, final_answer};
use self::extraction::{Extracted, Extraction, NoAnswer};
use self::mentions::{MentionRole, mentions};
use self::plain::plain;
use self::quantity::Quantity;
use self::thinking::without_thinking;
pub(super) use self::thinking::{is_tag, opened_by};
use self::tokens::{spelling, tokens};
use crate::agent::Reward;
use crate::error::{Result, ensure};

/// The most characters of an answer that a [`Verdict`] or an error shows.
const SHOWN: usize = 60;

/// What a reply earns, and why. It displays as its reason and the expected answer.
///
/// Each text is one short line with no control characters, so it is safe to print.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// 1 or 0.
    pub reward: f64,
    /// What was read as the reply's answer, if it gave one.
    pub found: Option<String>,
    /// What was read from the file's answer.
    pub expected: String,
    /// Such as "the reply gives `5`" or "the reply gives several answers".
    pub reason: String,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}; the answer is `{}`", self.reason, self.expected)
    }
}

impl Reward {
    /// Scores `reply` as training does.
    ///
    /// `question` is the user's last message, and may be empty. `answer` is the file's: a value, a
    /// worked solution that marks one, or a JSON list of strings, any of which is accepted.
    /// `is_cut_short` says that a limit of length ended the reply.
    ///
    /// ```
    /// use keepfed::agent::Reward;
    ///
    /// let verdict = Reward::Auto.judge("", "3/8", r"So $\boxed{0.375}$.", false);
    /// assert_eq!(verdict.reward, 1.0);
    /// assert_eq!(verdict.to_string(), "the reply gives `0.375`; the answer is `3/8`");
    /// ```
    pub fn judge(self, question: &str, answer: &str, reply: &str, is_cut_short: bool) -> Verdict {
        let reply = without_thinking(question, reply);
        let answers = accepted(answer);
        let readings = answers.iter().map(|it| self.read(question, it, &reply, is_cut_short));
        // A right answer comes before a wrong one, and that before none.
        let best = readings.min_by_key(|it| it.as_ref().map_or(2, |it| u8::from(!it.is_right)));
        let expected: Vec<_> = answers.iter().map(|it| final_answer(it)).collect();
        let expected = shown(&expected.join(" | "));
        match best.unwrap_or(Err(NoAnswer::Absent)) {
            Ok(Extracted { text, is_right }) => {
                let found = shown(&text);
                let reason = format!("the reply gives `{found}`");
                Verdict { reward: is_right.into(), found: Some(found), expected, reason }
            }
            Err(cause) => {
                let is_silent = reply.trim().is_empty();
                let reason =
                    if is_silent { "the reply is empty, or all thinking" } else { cause.reason() };
                Verdict { reward: 0.0, found: None, expected, reason: reason.into() }
            }
        }
    }

    /// Refuses an answer that no reply could match under this rule.
    pub fn check_answer(self, answer: &str) -> Result<()> {
        for answer in accepted(answer) {
            let value = final_answer(&answer);
            let expected = Expected::new(&value);
            let quoted = shown(&answer);
            let is_empty = match (self, &expected) {
                (Self::Exact, _) => without_thinking("", &answer).trim().is_empty(),
                (_, Expected::Expression(expression)) => expression.is_empty(),
                _ => false,
            };
            ensure!(
                !is_empty,
                "the answer `{quoted}` holds no final answer; give one, or drop the record"
            );
            ensure!(
                matches!(self, Self::Auto | Self::Exact)
                    || matches!(expected, Expected::Quantity(_)),
                "the answer `{quoted}` is not a number, and this reward compares numbers; use `auto`"
            );
        }
        Ok(())
    }

    fn read(self, question: &str, answer: &str, reply: &str, is_cut_short: bool) -> Extraction {
        let value = final_answer(answer);
        match (self, &Expected::new(&value)) {
            (Self::Exact, _) => {
                let said = folded(reply);
                let is_right = said == folded(answer) || said == folded(&value);
                let found = Extracted { text: reply.trim().into(), is_right };
                if reply.trim().is_empty() { Err(NoAnswer::Absent) } else { Ok(found) }
            }
            (Self::Auto, expected) => {
                auto::AutoRule { expected, question, text: reply, is_cut_short }.answer()
            }
            (Self::LastNumber | Self::OnlyNumber, Expected::Quantity(value)) => {
                last_number(&value.quantity, reply, (self == Self::OnlyNumber).then_some(question))
            }
            (Self::LastNumber | Self::OnlyNumber, _) => Err(NoAnswer::Absent),
        }
    }
}

/// With a `question`, every other number must be the last one or stand in the question.
fn last_number(expected: &Quantity, reply: &str, question: Option<&str>) -> Extraction {
    let reply = plain(reply);
    let reply = tokens(&reply);
    let said = mentions(&reply, true);
    let last = said.last().ok_or(NoAnswer::Absent)?;
    if last.role == MentionRole::Fragment {
        return Err(NoAnswer::Partial);
    }
    if let Some(question) = question {
        let asked = mentions(&tokens(&plain(question)), true);
        if !said.iter().all(|it| it.is_among(&asked) || last.quantity.has_value_of(&it.quantity)) {
            return Err(NoAnswer::Several);
        }
    }
    let text = spelling(&reply[last.span.clone()]);
    Ok(Extracted { text, is_right: last.quantity.has_value_of(expected) })
}

/// In lower case, without the space around it and a final full stop.
fn folded(text: &str) -> String {
    let text = text.trim();
    text.strip_suffix('.').unwrap_or(text).trim_end().to_lowercase()
}

/// The start of `text` as one line that a terminal shows as it is.
fn shown(text: &str) -> String {
    let is_unsafe = |it: char| {
        it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut letters = text.chars().map(|it| if is_unsafe(it) { ' ' } else { it });
    let mut line: String = letters.by_ref().take(SHOWN).collect();
    line.extend(letters.next().map(|_| '…'));
    line
}
