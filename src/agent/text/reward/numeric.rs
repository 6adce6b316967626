//! The number that a passage gives as its answer.

use super::mentions::{Bond, Mention, mentions};
use super::quantity::Quantity;
use super::reading::{Found, Miss, Reading, Scope};
use super::tokens::{Token, is_at, spelling};
use super::words::{self, ALTERNATIVES, APPROXIMATELY, MONTHS};

/// What may stand between "the answer is" and the number.
const LEAD_INS: &str = "( [ \" ' * : , = exactly just simply therefore thus then indeed actually \
    clearly still also equal to either probably not";

pub(super) fn read(expected: &Quantity, tokens: &[Token<'_>], scope: Scope) -> Reading {
    let tokens = if scope == Scope::Whole { stated_value(tokens)? } else { tokens };
    let passage = Passage { tokens, mentions: mentions(tokens, scope == Scope::End) };
    let chosen = match scope {
        Scope::Whole => passage.only()?,
        Scope::Start => passage.first()?,
        Scope::End => passage.last()?,
    };
    let Mention { quantity, span, bond } = &passage.mentions[chosen];
    if *bond != Bond::Free {
        Err(Miss::Piece)
    } else if words::denies(&tokens[..span.start]) || words::retracts(&tokens[span.end..]) {
        Err(Miss::Denied)
    } else if passage.is_among_guesses(chosen) {
        Err(Miss::Guesses)
    } else {
        Ok(Found { text: spelling(&tokens[span.clone()]), is_right: quantity.matches(expected) })
    }
}

/// The 7 of `x = 7`, of `3 + 4 = 7` and of `7 ≈ 6.9`. An equation such as `x + y = 7` has none.
fn stated_value<'a, 'b>(tokens: &'a [Token<'b>]) -> Result<&'a [Token<'b>], Miss> {
    let exact = match tokens.iter().position(|it| it.is("≈")) {
        Some(at) if at > 0 && tokens[at - 1].is_numeral() => &tokens[..at],
        _ => tokens,
    };
    let Some(at) = exact.iter().rposition(|it| it.is("= ≈")) else { return Ok(exact) };
    let left = &exact[..at];
    if left.iter().any(|it| it.is(ALTERNATIVES) || it.is(", ; and \n")) {
        return Err(Miss::Guesses);
    }
    let subject = left.split(|it| it.is("=")).next().unwrap_or_default();
    let has_variable = (0..subject.len()).any(|at| words::is_variable(subject, at));
    let is_compound = subject.first().is_some_and(Token::is_numeral)
        || subject.iter().any(|it| it.is("+ - * / ^"));
    if has_variable && is_compound { Err(Miss::Piece) } else { Ok(&exact[at + 1..]) }
}

struct Passage<'a> {
    tokens: &'a [Token<'a>],
    mentions: Vec<Mention>,
}

impl Passage<'_> {
    /// The first number, if the passage has no other value and no other mathematics.
    fn only(&self) -> Result<usize, Miss> {
        let first = self.mentions.first().ok_or(Miss::Nothing)?;
        let is_mathematics = |at: usize| {
            let token = &self.tokens[at];
            let is_factorial = token.is("!") && at > 0 && self.tokens[at - 1].is_numeral();
            is_factorial
                || token.is("| < > ≤ ≥ -")
                || words::is_symbol(token)
                || words::is_variable(self.tokens, at)
        };
        let last = &self.mentions[self.mentions.len() - 1];
        let mut outside = (0..first.span.start).chain(last.span.end..self.tokens.len());
        if outside.any(is_mathematics) || self.mentions.iter().any(|it| it.bond != Bond::Free) {
            return Err(Miss::Piece);
        }
        let is_tuple = self.mentions.len() > 1 && self.tokens.iter().any(|it| it.is(","));
        let agree = self.mentions.iter().all(|it| it.quantity.has_value_of(&first.quantity));
        if agree && !is_tuple { Ok(0) } else { Err(Miss::Guesses) }
    }

    /// The first number, if the passage starts with it and does not go on to compute with it.
    fn first(&self) -> Result<usize, Miss> {
        let first = self.mentions.first().filter(|it| it.bond == Bond::Free);
        let start = first.ok_or(Miss::Nothing)?.span.start;
        let leads = (0..start).all(|at| {
            let is_name = self.tokens[at].is_word() && is_at(self.tokens, at + 1, "= ≈");
            is_name || self.tokens[at].is(LEAD_INS) || self.tokens[at].is(APPROXIMATELY)
        });
        if leads { Ok(0) } else { Err(Miss::Nothing) }
    }

    /// The last number, or the 7 of "7, not 8".
    fn last(&self) -> Result<usize, Miss> {
        let last = self.mentions.len().checked_sub(1).ok_or(Miss::Nothing)?;
        let is_contrast = last > 0
            && matches!(self.gap(last - 1), [joint, not] if joint.is(", ( and") && not.is("not"));
        Ok(last - usize::from(is_contrast))
    }

    /// The tokens between a number and the next.
    fn gap(&self, index: usize) -> &[Token<'_>] {
        &self.tokens[self.mentions[index].span.end..self.mentions[index + 1].span.start]
    }

    /// Whether the list that `chosen` is in has another value.
    fn is_among_guesses(&self, chosen: usize) -> bool {
        let earlier = (0..chosen).rev().take_while(|&index| self.lists_next(index));
        let later = (chosen + 1..self.mentions.len()).take_while(|&it| self.lists_next(it - 1));
        let value = &self.mentions[chosen].quantity;
        earlier.chain(later).any(|index| !self.mentions[index].quantity.has_value_of(value))
    }

    /// Whether a number and the next are entries of one list.
    fn lists_next(&self, index: usize) -> bool {
        let gap = self.gap(index);
        if words::offers_another(gap) || matches!(gap, [joint] if joint.is("to and")) {
            return true;
        }
        if !is_punctuation(gap) || matches!(gap, [aside] if aside.is("(")) {
            return false;
        }
        // Punctuation alone also parts clauses, as in "on day 5, 20 apples are left".
        let this = &self.mentions[index];
        let next = &self.mentions[index + 1];
        let leader = this.span.start.checked_sub(1).map(|at| &self.tokens[at]);
        let is_date = leader.is_some_and(|it| it.is(MONTHS));
        let is_numbering = index == 0
            && leader.is_none_or(|it| it.is("\n"))
            && matches!(gap, [stop] if stop.is(". )"));
        let follower = self.tokens.get(next.span.end);
        let goes_on = follower.is_some_and(|it| it.is_word() && !it.is("or and"));
        let is_alike = this.quantity.unit.counts_as(&next.quantity.unit) && !goes_on;
        let is_third = index > 0 && matches!(self.gap(index - 1), [comma] if comma.is(","));
        this.bond == next.bond && (is_alike || is_third) && !is_date && !is_numbering
    }
}

fn is_punctuation(gap: &[Token<'_>]) -> bool {
    gap.iter().all(|it| it.is(", ; . ? ( ) \" * - \n and"))
}
