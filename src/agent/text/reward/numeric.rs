//! The number that a passage gives as its answer.

use std::ops::Range;

use super::extraction::{Extracted, Extraction, NoAnswer, Scope};
use super::mentions::{Mention, MentionRole, mentions};
use super::plain::plain;
use super::quantity::Quantity;
use super::tokens::{self, Token, Tokens, before_first, count_trailing, has_any, is_at, spelling};
use super::units::Unit;
use super::words::{self, ALTERNATIVES, APPROXIMATELY, COPULAS, GIVEN, MONTHS};

/// What may stand between "the answer is" and the number.
const LEAD_INS: &str = "( [ \" ' * : , = exactly just simply therefore thus then indeed actually \
    clearly still also equal to either probably not";
/// Words that start a circumstance, such as "after 3 days".
const PREPOSITIONS: &str = "after at by during for from in of on over with";
const CLAUSE_OPENERS: &str = ", ; : ( and as but if that to when where which";

/// A number that a reply must give, and the `x` of a file's `x = 5`.
#[derive(Debug)]
pub(super) struct ExpectedNumber {
    pub(super) quantity: Quantity,
    pub(super) name: Option<String>,
}

impl ExpectedNumber {
    pub(super) fn read(&self, tokens: Tokens<'_>, scope: Scope, question: &str) -> Extraction {
        let all = without_choice(tokens);
        if let Some(digits) = in_digits(all, scope) {
            return self.read(&tokens::tokens(&digits), Scope::Whole, question);
        }
        let stated =
            if scope == Scope::Whole { stated_value(all, question)? } else { 0..all.len() };
        let tokens = &all[stated.clone()];
        let passage = Passage { tokens, mentions: mentions(tokens, scope == Scope::End) };
        let chosen = match scope {
            Scope::Whole => passage.only()?,
            Scope::Start => passage.first()?,
            Scope::End => passage.last(question)?,
        };
        let Mention { quantity, span, role } = &passage.mentions[chosen];
        let before = &tokens[..span.start];
        let after = &tokens[span.end..];
        if *role != MentionRole::Alone || is_bound(before, quantity, after) {
            return Err(NoAnswer::Partial);
        } else if words::denies(before) || words::retracts(after) {
            return Err(NoAnswer::Denied);
        } else if passage.is_among_guesses(chosen) {
            return Err(NoAnswer::Several);
        }
        let text = spelling(&tokens[span.clone()]);
        Ok(match (variable(&all[..stated.start + span.start]), &self.name) {
            // The line `y = 5` is not the line `x = 5`.
            (Some(own), Some(name)) if name.len() == 1 && !own.is(name) => {
                Extracted { text: format!("{} = {text}", own.text), is_right: false }
            }
            _ => Extracted { text, is_right: quantity.matches(&self.quantity) },
        })
    }
}

/// The `x` of the `x =` that `before` ends with, unless that is only the end of an expression.
fn variable(before: Tokens<'_>) -> Option<&Token<'_>> {
    let [rest @ .., letter, sign] = before else { return None };
    let is_alone = rest.last().is_none_or(|it| !it.is_numeral() && !it.is("+ - * / ^ _ ="));
    (letter.is_letter() && sign.is("=") && is_alone).then_some(letter)
}

/// Whether the words around a number make it a bound on the answer. "At least 5 buses" may be what
/// was asked for, though.
fn is_bound(before: Tokens<'_>, quantity: &Quantity, after: Tokens<'_>) -> bool {
    let predicate = before.rsplit(|it| it.is(COPULAS)).next().unwrap_or_default();
    let is_bare = quantity.unit == Unit::default();
    match (predicate, after) {
        ([side], _) if side.is("over under above below") => true,
        ([at, end], _) if at.is("at up") && end.is("least most to") => is_bare,
        (_, [or, side, ..]) if or.is("or") && side.is("more less fewer") => is_bare,
        _ => false,
    }
}

fn is_choice(token: &Token<'_>) -> bool {
    matches!(token.text, "A" | "B" | "C" | "D" | "E")
}

/// The 7 of `(C) 7`, as contests write a choice.
fn without_choice(tokens: Tokens<'_>) -> Tokens<'_> {
    let start = usize::from(is_at(tokens, 0, "("));
    match &tokens[start..] {
        [letter, close, value @ ..] if is_choice(letter) && close.is(")") => value,
        _ => tokens,
    }
}

/// A passage such as "three" or "There are three cats" as its value in digits, if it has no others.
fn in_digits(tokens: Tokens<'_>, scope: Scope) -> Option<String> {
    if tokens.iter().any(Token::is_numeral) {
        return None;
    }
    let start = tokens.iter().position(|it| !it.is("\n"))?;
    let opens_with_verb = is_at(tokens, start, "there it") && is_at(tokens, start + 1, COPULAS);
    let rest = &tokens[start + 2 * usize::from(opens_with_verb)..];
    let (value, length) = words::cardinal(rest)?;
    let rest = &rest[length..];
    let words = rest.len() - count_trailing(rest, ". ! \n");
    if let [part] | [Token { text: "-", .. }, part] = &rest[..words]
        // "Twenty-fifth" is a place.
        && (value == 1 || part.text.ends_with('s'))
        && let Some(denominator) = words::denominator(part)
    {
        return Some(format!("{value}/{denominator}"));
    }
    // "One moment" and "the answer is two digits" give no value.
    let may_count = value != 1 && scope != Scope::Start && words::cardinal(rest).is_none();
    (words == 0 || words == 1 && may_count).then(|| format!("{value} {}", spelling(&rest[..words])))
}

/// Whether the question asks for the value of `subject`, as "Find m + n." does.
fn asks_for(question: &str, subject: Tokens<'_>) -> bool {
    let question = plain(question);
    tokens::tokens(&question).windows(subject.len() + 2).any(|window| {
        window[0].is("find compute determine evaluate calculate is of")
            && window[1..].iter().zip(subject).all(|(asked, said)| asked.text == said.text)
            && window[window.len() - 1].is(". ? ,")
    })
}

/// Where the 7 is of `x = 7`, of `3 + 4 = 7` and of `7 ≈ 6.9`. An equation such as `x + y = 7` has none,
/// unless the question asks for `x + y`.
fn stated_value(tokens: Tokens<'_>, question: &str) -> Result<Range<usize>, NoAnswer> {
    let exact = match tokens.iter().position(|it| it.is("≈")) {
        Some(at) if at > 0 && tokens[at - 1].is_numeral() => &tokens[..at],
        _ => tokens,
    };
    let Some(at) = exact.iter().rposition(|it| it.is("= ≈")) else { return Ok(0..exact.len()) };
    let left = &exact[..at];
    if left.iter().any(|it| it.is(ALTERNATIVES) || it.is(", ; and \n")) {
        return Err(NoAnswer::Several);
    }
    let subject = before_first(left, "=");
    let is_compound =
        subject.first().is_some_and(Token::is_numeral) || has_any(subject, "+ - * / ^");
    let is_equation = words::has_variable(subject) && is_compound && !asks_for(question, subject);
    if is_equation { Err(NoAnswer::Partial) } else { Ok(at + 1..exact.len()) }
}

struct Passage<'a> {
    tokens: Tokens<'a>,
    mentions: Vec<Mention>,
}

impl Passage<'_> {
    /// The first number, if the passage has no other value and no other mathematics.
    fn only(&self) -> Result<usize, NoAnswer> {
        let first = self.mentions.first().ok_or(NoAnswer::Absent)?;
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
        if outside.any(is_mathematics)
            || self.mentions.iter().any(|it| it.role != MentionRole::Alone)
        {
            return Err(NoAnswer::Partial);
        }
        let is_tuple = self.mentions.len() > 1 && has_any(self.tokens, ",");
        let agree = self.mentions.iter().all(|it| it.quantity.has_value_of(&first.quantity));
        if agree && !is_tuple { Ok(0) } else { Err(NoAnswer::Several) }
    }

    /// The first number, if the passage starts with it and does not go on to compute with it.
    fn first(&self) -> Result<usize, NoAnswer> {
        let first = self.mentions.first().filter(|it| it.role == MentionRole::Alone);
        let start = first.ok_or(NoAnswer::Absent)?.span.start;
        let leads = (0..start).all(|at| {
            let is_name = self.tokens[at].is_word() && is_at(self.tokens, at + 1, "= ≈");
            is_name || self.tokens[at].is(LEAD_INS) || self.tokens[at].is(APPROXIMATELY)
        });
        // As in "3 boxes of 4 make 12".
        let is_subject =
            before_first(&self.tokens[start..], CLAUSE_OPENERS).windows(2).any(|pair| {
                pair[0].is("make makes give gives equal equals")
                    && (pair[1].is_numeral() || pair[1].is("$"))
            });
        if leads && !is_subject { Ok(0) } else { Err(NoAnswer::Absent) }
    }

    /// The last number, or the 7 of "7, not 8" and of "7 in those 8 days".
    fn last(&self, question: &str) -> Result<usize, NoAnswer> {
        let last = self.mentions.len().checked_sub(1).ok_or(NoAnswer::Absent)?;
        if let Some(explained) = self.explained() {
            return Ok(explained);
        }
        let is_contrast = last > 0
            && matches!(self.gap(last - 1), [joint, not] if joint.is(", ( and") && not.is("not"));
        Ok(last - usize::from(is_contrast || last > 0 && self.is_circumstance(last, question)))
    }

    /// The 7 of a passage that ends in "7 (3 red and 4 blue)" or "7, since 4 are blue".
    fn explained(&self) -> Option<usize> {
        let start = self.tokens.iter().rposition(|it| {
            it.text == "since" || it.text == "because" || it.is("(") && !it.is_glued
        })?;
        let end = self.tokens.len() - count_trailing(self.tokens, ". ! \n");
        let reason = &self.tokens[start..end];
        let closes = reason.iter().position(|it| it.is(")"));
        let is_last = !has_any(reason, ". , ; \n = so then therefore thus")
            && (!reason[0].is("(") || closes == Some(reason.len() - 1));
        let joint = start - usize::from(start > 0 && self.tokens[start - 1].is(","));
        self.mentions
            .iter()
            .rposition(|it| is_last && it.span.end == joint && it.role == MentionRole::Alone)
    }

    /// Whether a number only adds something known to the clause of the number before it.
    fn is_circumstance(&self, index: usize, question: &str) -> bool {
        let gap = self.gap(index - 1);
        let [result, this] = [index - 1, index].map(|it| &self.mentions[it]);
        let is_one_clause =
            gap.iter().all(|it| it.is_word() && !it.is(COPULAS) && !it.is("and or but so"));
        let ends_with = |list, back| gap.len().checked_sub(back).is_some_and(|at| gap[at].is(list));
        if !is_one_clause || result.role != MentionRole::Alone || this.role != MentionRole::Alone {
            return false;
        }
        let is_means = ends_with("by", 2) && gap[gap.len() - 1].text.ends_with("ing");
        let is_given = ends_with(GIVEN, 1) && ends_with(PREPOSITIONS, 2);
        if !is_means && !is_given && !ends_with(PREPOSITIONS, 1) {
            return false;
        }
        let asked = mentions(&tokens::tokens(&plain(question)), true);
        !result.is_among(&asked) && (is_means || is_given || this.is_among(&asked))
    }

    /// The tokens between a number and the next.
    fn gap(&self, index: usize) -> Tokens<'_> {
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
        let is_option = matches!(gap, [.., letter, close] if is_choice(letter) && close.is(")"))
            && is_punctuation(&gap[..gap.len() - 2]);
        if is_option || words::offers_another(gap) || matches!(gap, [joint] if joint.is("to and")) {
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
        this.role == next.role && (is_alike || is_third) && !is_date && !is_numbering
    }
}

fn is_punctuation(gap: Tokens<'_>) -> bool {
    gap.iter().all(|it| it.is(", ; . ? ( ) \" * - \n and"))
}
