//! A file's answer, as the value that a reply must give.

use super::expression::{self, Expression};
use super::extraction::{Extraction, Scope};
use super::label::Label;
use super::marks::{Mark, Style, marks};
use super::numeric::ExpectedNumber;
use super::plain::plain;
use super::quantity::Quantity;
use super::thinking::without_thinking;
use super::tokens::{Token, tokens};

/// Each answer that is accepted: those of a JSON list of strings, or else `answer` itself.
pub(super) fn accepted(answer: &str) -> Vec<String> {
    let list = serde_json::from_str::<Vec<String>>(answer).ok().filter(|list| !list.is_empty());
    list.unwrap_or_else(|| vec![answer.into()])
}

/// The final answer of a worked solution, or all of one that marks none.
pub(super) fn final_answer(solution: &str) -> String {
    let text = without_thinking("", solution);
    let marks = marks(&text);
    let Some(last) =
        marks.iter().rposition(|it| it.style.is_enclosing()).or(marks.len().checked_sub(1))
    else {
        return text.trim().into();
    };
    // A solution with several results may box each: `\boxed{1}` and `\boxed{2}`.
    let is_joined = |pair: &&[Mark]| {
        pair.iter().all(|it| it.style == Style::Boxed)
            && text[pair[0].body.clone()] != text[pair[1].body.clone()]
            && super::auto::is_list_separator(&text[pair[0].span.end..pair[1].span.start])
    };
    let joined = marks[..=last].windows(2).rev().take_while(is_joined).count();
    let bodies: Vec<_> =
        marks[last - joined..=last].iter().map(|it| text[it.body.clone()].trim()).collect();
    bodies.join(", ")
}

#[derive(Debug)]
pub(super) enum Expected {
    Quantity(ExpectedNumber),
    Label(Label),
    Expression(Expression),
}

impl Expected {
    pub(super) fn new(final_answer: &str) -> Self {
        let plain = plain(final_answer);
        let tokens = tokens(&plain);
        let tokens = expression::trimmed(&tokens);
        if let Some(label) = Label::of_answer(tokens) {
            return Self::Label(label);
        }
        let (name, value) = expression::split_name(tokens);
        // A capital makes "4 July" a name, where "4 apples" is a count.
        let has_capital = |it: &Token<'_>| it.text.len() > 2 && it.is_capitalised();
        let is_name = |it: &Quantity| !it.unit.nouns.is_empty() && value.iter().any(has_capital);
        match Quantity::whole(value).filter(|it| !is_name(it)) {
            Some(quantity) => Self::Quantity(ExpectedNumber { quantity, name }),
            None => Self::Expression(Expression::new(tokens)),
        }
    }

    /// What `passage` gives as an answer of this kind.
    pub(super) fn read(&self, passage: &str, scope: Scope, question: &str) -> Extraction {
        let plain = plain(passage);
        let tokens = tokens(&plain);
        match self {
            Self::Quantity(value) => value.read(&tokens, scope, question),
            Self::Label(label) => label.read(&tokens, scope),
            Self::Expression(expression) => expression.read(&tokens, scope, question),
        }
    }
}
