//! Answers from a closed set: the letter of a choice, or yes and no.

use super::extraction::{Extracted, Extraction, NoAnswer, Scope};
use super::tokens::{Token, Tokens, is_at};
use super::words::{self, ALTERNATIVES, COPULAS};

const INTRODUCTIONS: &str = "option choice letter choose pick select 选";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    /// A capital from A to J.
    Choice(u8),
    Truth(bool),
}

impl Label {
    /// The label that a file's answer is: `B`, `(B)`, `B) Rome` or `yes`.
    pub(super) fn of_answer(tokens: Tokens<'_>) -> Option<Self> {
        match tokens {
            // By themselves, `e` and `i` are numbers.
            [only] => {
                Self::of(only).filter(|_| !("e"..="j").contains(&only.text) || !only.is_letter())
            }
            [open, letter, close] if open.is("(") && close.is(")") => Self::of(letter),
            [open, letter, close, text, ..] if open.is("(") && close.is(")") && !text.is_glued => {
                Self::of(letter).filter(|_| !text.is("+ - * /"))
            }
            [letter, close, ..] if letter.is_letter() && close.is(")") => Self::of(letter),
            _ => None,
        }
    }

    fn of(token: &Token<'_>) -> Option<Self> {
        if token.is("yes true no false") {
            return Some(Self::Truth(token.is("yes true")));
        }
        token
            .is("a b c d e f g h i j")
            .then(|| Self::Choice(token.text.as_bytes()[0].to_ascii_uppercase()))
    }

    fn is_like(self, other: Self) -> bool {
        matches!(self, Self::Choice(_)) == matches!(other, Self::Choice(_))
    }

    pub(super) fn read(self, tokens: Tokens<'_>, scope: Scope) -> Extraction {
        let label_at = |at: usize| Self::of(&tokens[at]).filter(|it| it.is_like(self));
        let mut cause = NoAnswer::Absent;
        let mut chosen: Option<(usize, Self)> = None;
        for at in 0..tokens.len() {
            let Some(label) = label_at(at).filter(|_| stands_alone(tokens, at, scope)) else {
                continue;
            };
            if words::denies(&tokens[..at]) || words::retracts(&tokens[at + 1..]) {
                cause = NoAnswer::Denied;
                continue;
            }
            let is_listed = follows_label(tokens, at, self);
            let is_stated = is_stated(tokens, at);
            match chosen {
                Some((_, first)) if first != label && (is_stated || is_listed) => {
                    return Err(NoAnswer::Several);
                }
                None if is_stated => chosen = Some((at, label)),
                _ => {}
            }
        }
        let (at, label) = chosen.ok_or(cause)?;
        Ok(Extracted { text: tokens[at].text.into(), is_right: label == self })
    }
}

/// Whether the token at `at` is a label, unlike those in "A dog", "no idea" and `a + b`.
fn stands_alone(tokens: Tokens<'_>, at: usize, scope: Scope) -> bool {
    let Some(next) = tokens.get(at + 1) else { return true };
    let touches_beyond = tokens.get(at + 2).is_some_and(|it| it.is_glued && it.is_word());
    match next.text {
        // As in "e.g.", "B-cell" and "I'll".
        "." | "-" | "'" if touches_beyond => false,
        "-" => !tokens.get(at + 2).is_some_and(|it| it.is_letter() || it.is_numeral()),
        "(" => !next.is_glued,
        "/" => tokens.get(at + 2).is_some_and(|it| Label::of(it).is_some()),
        _ if next.is(". , ; : ! ? ) ] \" ' * & \n or and because since as") => true,
        _ if next.is("is") => {
            is_at(tokens, at + 2, "correct right the wrong incorrect not")
                || scope != Scope::End && at == 0
        }
        // After "the answer is", as in "B Rome". A and I would be English.
        _ => scope != Scope::End && at == 0 && next.is_word() && tokens[at].is("b c d e f g h j"),
    }
}

/// The token before `at`, but for brackets and quotes.
fn leader(tokens: Tokens<'_>, at: usize) -> Option<(usize, &Token<'_>)> {
    tokens[..at].iter().enumerate().rfind(|(_, it)| !it.is("( [ \" ' *"))
}

/// Whether a clause starts with the label at `at`, or names it as its point.
fn is_stated(tokens: Tokens<'_>, at: usize) -> bool {
    let Some((place, leader)) = leader(tokens, at) else { return true };
    let is_bracketed =
        tokens[at - 1].is("(") && !tokens[at - 1].is_glued && is_at(tokens, at + 1, ")");
    let concludes = leader.is(",") && place > 0 && tokens[place - 1].is("so therefore thus hence");
    let starts_sentence = leader.is("\n ! ? :") || leader.is(".") && !tokens[place + 1].is_glued;
    let endorsement = ["is", "the", "correct right best", "answer option choice"];
    let is_endorsed = endorsement.iter().zip(at + 1..).all(|(list, at)| is_at(tokens, at, list));
    is_bracketed
        || is_endorsed
        || leader.is("with") && place > 0 && tokens[place - 1].is("go going")
        || concludes
        || starts_sentence
        || leader.is("so therefore thus hence either say")
        || leader.is("-") && (place == 0 || tokens[place - 1].is("\n"))
        || leader.is(COPULAS)
        || leader.is(INTRODUCTIONS)
}

/// Whether the label at `at` goes on with a list, as in "A, B" and "A) Oslo B) Rome".
fn follows_label(tokens: Tokens<'_>, at: usize, like: Label) -> bool {
    let Some((_, leader)) = leader(tokens, at) else { return false };
    let is_capital = !tokens[at].is_letter() || tokens[at].text.as_bytes()[0].is_ascii_uppercase();
    let is_neighbour = Label::of(leader).is_some_and(|it| it.is_like(like));
    leader.is(ALTERNATIVES)
        || leader.is(", ; / & and")
        || is_neighbour
        || is_capital && is_at(tokens, at + 1, ")")
}
