//! The numbers in a text, and whether each stands alone.

use std::ops::Range;

use super::quantity::Quantity;
use super::tokens::{Token, TokenKind, Tokens, count_leading, count_trailing, is_at};
use super::words::{self, OPERATOR_WORDS};

/// What a number is within the text around it, from the least bound to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MentionRole {
    Alone,
    /// A number in its own right, within an expression: the 4 of `3 + 4`.
    Operand,
    /// Not a number in its own right: the 2 of `H2O` or `x^2`, the 30 of `4:30`.
    Fragment,
}

pub(super) struct Mention {
    pub(super) quantity: Quantity,
    /// The number's tokens, with the sign and the unit.
    pub(super) span: Range<usize>,
    pub(super) role: MentionRole,
}

impl Mention {
    pub(super) fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| other.quantity.has_value_of(&self.quantity))
    }
}

/// With `is_prose`, a dash that starts the text can be a bullet.
pub(super) fn mentions(tokens: Tokens<'_>, is_prose: bool) -> Vec<Mention> {
    let mut mentions: Vec<Mention> = Vec::new();
    let mut at = 0;
    while at < tokens.len() {
        let is_operator = tokens[at].is("- + minus") && !is_sign(tokens, at, is_prose);
        let Some((quantity, end)) = Quantity::read(tokens, at).filter(|_| !is_operator) else {
            at += 1;
            continue;
        };
        let role = role_from_left(tokens, at).max(role_from_right(tokens, end));
        let mut mention = Mention { quantity, span: at..end, role };
        if let Some(last) = mentions.last_mut().filter(|it| is_one_value(tokens, it, &mention)) {
            last.role = last.role.max(MentionRole::Operand);
            mention.role = role.max(MentionRole::Operand);
        }
        mentions.push(mention);
        at = end;
    }
    mentions
}

/// Whether two neighbours give one value in words: "5 feet 3 inches", "1 in 6", "2 more than 10".
fn is_one_value(tokens: Tokens<'_>, first: &Mention, second: &Mention) -> bool {
    let ends_with = |list| tokens[first.span.end - 1].is(list);
    // "5 out of 8 pupils" counts pupils.
    let is_bare = second.span.len() == 1;
    match &tokens[first.span.end..second.span.start] {
        [] => first.quantity.unit.is_known() && second.quantity.unit.is_known(),
        [word] if word.is("of") => ends_with("out") && is_bare,
        [word] if word.is("in") => ends_with("1") && is_bare,
        [word] if word.is("than") => ends_with("more less fewer") && is_bare,
        _ => false,
    }
}

/// Whether the plus or minus at `at` belongs to what follows it.
fn is_sign(tokens: Tokens<'_>, at: usize, is_prose: bool) -> bool {
    let touches_next = tokens.get(at + 1).is_some_and(|next| next.is_glued);
    let Some(before) = at.checked_sub(1) else { return touches_next || !is_prose };
    if tokens[before].is("\n") {
        touches_next
    } else if tokens[before].is_word() || ends_operand(tokens, before) {
        touches_next && !tokens[at].is_glued || tokens[at].is_word() && tokens[before].is("is")
    } else {
        true
    }
}

fn ends_operand(tokens: Tokens<'_>, at: usize) -> bool {
    words::is_term(tokens, at) || is_at(tokens, at, ") ] %")
}

fn starts_operand(tokens: Tokens<'_>, at: usize) -> bool {
    words::is_term(tokens, at) || is_at(tokens, at, "( [ - $ € £")
}

/// What ties the number that starts at `start` to the text before it.
fn role_from_left(tokens: Tokens<'_>, start: usize) -> MentionRole {
    let brackets = count_trailing(&tokens[..start], "( [");
    let Some(at) = (start - brackets).checked_sub(1) else { return MentionRole::Alone };
    let neighbour = &tokens[at];
    let touches = tokens[at + 1].is_glued;
    let beyond = at.checked_sub(1).map(|beyond| &tokens[beyond]);
    let follows_numeral = beyond.is_some_and(Token::is_numeral);
    let follows_operand = at > 0 && ends_operand(tokens, at - 1);

    let is_fragment = match neighbour.text {
        "^" | "/" | "√" => true,
        "_" => neighbour.is_glued,
        "." => follows_numeral && touches && neighbour.is_glued,
        ":" => follows_numeral && touches == neighbour.is_glued,
        // A hyphen, as in COVID-19.
        "-" => neighbour.is_glued && touches && !follows_operand,
        // As in US$5.
        _ if tokens[start].is("$") => false,
        _ => touches && (neighbour.is_word() || neighbour.kind == TokenKind::Command),
    };
    let is_operand = match neighbour.text {
        "+" | "-" => beyond.is_some_and(|it| !it.is("\n")),
        "*" => follows_operand || !touches && beyond.is_some_and(Token::is_word),
        "," => beyond.is_some_and(words::is_symbol),
        "<" | ">" | "≤" | "≥" | "|" => beyond.is_some_and(|it| !it.is("\n")) || touches,
        "x" => follows_numeral,
        // "The second half of 1969" is a time.
        "of" if beyond.is_some_and(|it| words::denominator(it).is_some()) => {
            at < 2 || !tokens[at - 2].is("first second third fourth last")
        }
        "of" => beyond.is_some_and(|it| it.is("root power log factorial")),
        _ if neighbour.is("twice double triple") => true,
        "by" => beyond.is_some_and(|it| it.is("divided multiplied")),
        "than" => beyond.is_some_and(|it| it.is("less more greater fewer smaller larger")),
        _ if neighbour.is(OPERATOR_WORDS) => follows_operand,
        _ => {
            let is_signed = tokens[start].is("- +") && brackets == 0;
            words::is_symbol(neighbour) || (touches || is_signed) && ends_operand(tokens, at)
        }
    };
    role(is_fragment, is_operand)
}

/// What ties the number that ends at `end` to the text after it.
fn role_from_right(tokens: Tokens<'_>, end: usize) -> MentionRole {
    let at = end + count_leading(&tokens[end..], ") ]");
    let Some(neighbour) = tokens.get(at) else { return MentionRole::Alone };
    let beyond = tokens.get(at + 1);
    let precedes_numeral = beyond.is_some_and(Token::is_numeral);
    let precedes_command = beyond.is_some_and(|it| it.kind == TokenKind::Command);
    let touches_beyond = beyond.is_some_and(|it| it.is_glued);
    let precedes_operand = starts_operand(tokens, at + 1);

    let is_fragment = match neighbour.text {
        "^" | "/" => true,
        "_" => touches_beyond && beyond.is_some_and(|it| it.kind != TokenKind::Sign || it.is("(")),
        "." => neighbour.is_glued && touches_beyond && (precedes_numeral || precedes_command),
        ":" => precedes_numeral && neighbour.is_glued == touches_beyond,
        _ => neighbour.is_glued && (neighbour.is_word() || words::is_symbol(neighbour)),
    };
    let is_operand = match neighbour.text {
        "+" | "<" | ">" | "≤" | "≥" => true,
        "-" => precedes_operand || beyond.is_none(),
        "*" => precedes_operand,
        "(" => neighbour.is_glued,
        "," if is_at(tokens, at + 1, "- +") => tokens.get(at + 2).is_some_and(words::is_symbol),
        "," => beyond.is_some_and(words::is_symbol),
        _ if neighbour.is(OPERATOR_WORDS) => precedes_operand || is_at(tokens, at + 1, "by"),
        _ => words::is_symbol(neighbour) || words::is_variable(tokens, at),
    };
    role(is_fragment, is_operand)
}

fn role(is_fragment: bool, is_operand: bool) -> MentionRole {
    let unless_fragment = if is_operand { MentionRole::Operand } else { MentionRole::Alone };
    if is_fragment { MentionRole::Fragment } else { unless_fragment }
}
