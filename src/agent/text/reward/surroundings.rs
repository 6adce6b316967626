//! Whether what stands around a box makes it a piece of a larger expression.
//!
//! The rules are more lenient than those of `mentions` for a bare number, since a box says what is
//! meant: `f(x) \ge \boxed{5}` gives 5, and `x > 5` does not.

use super::plain::plain;
use super::tokens::{Token, Tokens, tokens};
use super::units::Unit;
use super::words::is_term;

/// Operators as they are written straight before an operand. With a space, a dash could be punctuation.
const OPENINGS: [&str; 10] = ["frac{", "}{", "sqrt{", "^{", "_{", "^", "/", "+", "+ ", "-"];

/// `body` is what the box or the bold type holds.
pub(super) fn is_within_expression(before: &str, body: &str, after: &str) -> bool {
    let plain_before = plain(before);
    let plain_after = plain(after);
    let left = tokens(&plain_before);
    let right = tokens(&plain_after);
    let is_glued = after.starts_with(|it: char| it.is_ascii_alphabetic() || it == '(');
    let is_choice = matches!(body.trim_matches(['(', ')']).as_bytes(), [b'A'..=b'J']);
    is_within_numeral(before, body, after)
        || OPENINGS.iter().any(|opening| before.ends_with(opening))
        || after.starts_with(r"\frac") && right.first().is_some_and(Token::is_numeral)
        || awaits_operand(&left)
        || !is_choice && continues_operand(&right, is_glued)
        || is_in_pair(&left, &right)
}

fn is_within_numeral(before: &str, body: &str, after: &str) -> bool {
    let is_digit = |it: char| it.is_ascii_digit();
    let before = before.strip_suffix('.').unwrap_or(before);
    // `12.\boxed{12}` only says it again.
    before.ends_with(is_digit) && !before.ends_with(body)
        || after.strip_prefix(['.', ',', ':']).unwrap_or(after).starts_with(is_digit)
}

fn awaits_operand(before: Tokens<'_>) -> bool {
    let is_title = |it: &Token<'_>| it.is_capitalised() && !it.is_letter();
    match before {
        [.., function] if function.is(r"\log \ln \sin \cos \tan ±") => true,
        // As in "Day 3 - **12**".
        [.., word, _, dash] if dash.is("-") && is_title(word) => false,
        [.., _, sign] => sign.is("* - /") && is_term(before, before.len() - 2),
        _ => false,
    }
}

fn continues_operand(after: Tokens<'_>, is_glued: bool) -> bool {
    let (unit, _) = Unit::read(after, 0);
    match after {
        [bar, ..] if bar.is("/") && unit.is_known() => false,
        [symbol, ..] if symbol.is("√ π") => true,
        [variable, ..] if is_glued && variable.is("a b c n t x y z") => true,
        [sign, ..] => (sign.is("^ / + * -") || is_glued && sign.is("(")) && is_term(after, 1),
        [] => false,
    }
}

/// As the 5 of `(5, 6)` is.
fn is_in_pair(before: Tokens<'_>, after: Tokens<'_>) -> bool {
    let is_pair = |[open, other, comma, close]: [&Token<'_>; 4]| {
        open.is("( [") && other.is_numeral() && comma.is(",") && close.is(") ]")
    };
    match (before, after) {
        ([.., open], [comma, other, close, ..]) if is_pair([open, other, comma, close]) => true,
        ([.., open, other, comma], [close, ..]) => is_pair([open, other, comma, close]),
        _ => false,
    }
}
