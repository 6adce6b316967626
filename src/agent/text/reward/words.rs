//! The English and the mathematics that decide what a number or a letter beside them means.

use super::tokens::{Token, TokenKind, Tokens, count_leading, is_at};

/// Words that are neither units nor variables.
pub(super) const GRAMMAR: &str = "a after all altogether am an and are as at be because been \
    before but by can could do each either for from had has have he i if in is isn't it it's its \
    left maybe me might my no nor not now of oh ok on or overall per perhaps pm possibly probably \
    remain remaining she since so than that the then there they this to too tv total up us was we \
    were when where which while will with would yes you";
pub(super) const COPULAS: &str = "is are was were be it's that's";
pub(super) const APPROXIMATELY: &str = "≈ about approximately approx around roughly nearly";
/// Before a number, these words show that it was known already.
pub(super) const GIVEN: &str = "the those these every";
/// Words that offer another answer.
pub(super) const ALTERNATIVES: &str = "or maybe perhaps possibly";
/// Between two answers, these words make both guesses.
const HEDGES: &str = "could might may wait";
/// What else may stand between two guesses.
const FILLERS: &str =
    ", ; . ? ( ) [ ] \" * - = \n and but no it it's is can be even else also the answer";
pub(super) const MONTHS: &str = "january february march april may june july august september \
    october november december";
/// Between two numbers, these words make one expression.
pub(super) const OPERATOR_WORDS: &str =
    "plus minus times over mod modulo remainder divided multiplied";
const FUNCTIONS: &str = "sqrt pi sin cos tan cot sec csc log ln exp squared cubed factorial";
/// From a half to a tenth, each in the plural and then in the singular.
const PARTS: [[&str; 2]; 9] = [
    ["halves", "half"],
    ["thirds", "third"],
    ["quarters fourths", "quarter fourth"],
    ["fifths", "fifth"],
    ["sixths", "sixth"],
    ["sevenths", "seventh"],
    ["eighths", "eighth"],
    ["ninths", "ninth"],
    ["tenths", "tenth"],
];
const UP_TO_NINETEEN: &str = "zero one two three four five six seven eight nine ten eleven twelve \
    thirteen fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
pub(super) const NEGATIONS: &str = "not never isn't aren't wasn't can't cannot couldn't won't wouldn't \
    doesn't don't neither nor except ≠ 不";
/// How many tokens before an answer a negation may stand.
const DENIAL_REACH: usize = 12;

/// Whether `word` is in `list`, in the same letter case.
pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// Whether the token is mathematics by itself, as `π` and `\sin` are.
pub(super) fn is_symbol(token: &Token<'_>) -> bool {
    let is_greek = token.text.chars().count() == 1 && ("α".."ϊ").contains(&token.text);
    let is_part = PARTS.iter().any(|[plural, _]| token.is(plural));
    token.kind == TokenKind::Command
        || is_part
        || is_greek
        || token.is("√ ∞ ±")
        || token.is(FUNCTIONS)
}

/// Whether the word at `at` reads as one or more variables, as `x` and `ab` do.
pub(super) fn is_variable(tokens: Tokens<'_>, at: usize) -> bool {
    let Some(token) = tokens.get(at).filter(|it| it.is_word()) else { return false };
    match token.text {
        "a" | "I" => !tokens.get(at + 1).is_some_and(|it| it.is_word() && it.text.len() > 1),
        "abc" | "xyz" => true,
        _ => token.is_letter() || token.text.len() == 2 && !token.is(GRAMMAR),
    }
}

pub(super) fn has_variable(tokens: Tokens<'_>) -> bool {
    (0..tokens.len()).any(|at| is_variable(tokens, at))
}

/// Whether there is a number, a symbol or a variable at `at`.
pub(super) fn is_term(tokens: Tokens<'_>, at: usize) -> bool {
    tokens.get(at).is_some_and(|it| it.is_numeral() || is_symbol(it)) || is_variable(tokens, at)
}

/// Whether the token leaves room for another answer.
pub(super) fn hedges(token: &Token<'_>) -> bool {
    token.is(ALTERNATIVES) || token.is(HEDGES)
}

/// Whether `gap`, the text between two answers, only offers the second: "or it could be".
pub(super) fn offers_another(gap: Tokens<'_>) -> bool {
    gap.iter().any(hedges) && gap.iter().all(|it| hedges(it) || it.is(FILLERS) || it.is_letter())
}

/// Whether `before`, the words that lead up to an answer, deny it: "it can't be".
pub(super) fn denies(before: Tokens<'_>) -> bool {
    let is_passed = |token: &&Token<'_>| {
        token.is("be equal equals to exactly really actually simply the a an option choice think")
            || token.is("believe 选 go going with that it it's is answer final correct ( \" * $ :")
    };
    let mut nearest = before.iter().rev().take(DENIAL_REACH);
    nearest.find(|token| !is_passed(token)).is_some_and(|token| token.is(NEGATIONS))
}

/// Whether `after`, the words that follow an answer, take it back: "is wrong".
pub(super) fn retracts(after: Tokens<'_>) -> bool {
    let start = count_leading(after, ") \" *");
    let verdict = if is_at(after, start, "isn't") {
        start + 1
    } else if !is_at(after, start, "is was") {
        return false;
    } else if is_at(after, start + 1, "not") {
        start + 2
    } else {
        return is_at(after, start + 1, "wrong incorrect false impossible");
    };
    is_at(after, verdict, "the it right correct true possible")
}

/// The number below a hundred that `tokens` start with in words, and how many tokens spell it.
pub(super) fn cardinal(tokens: Tokens<'_>) -> Option<(usize, usize)> {
    let place = |list: &str, at| list.split(' ').position(|word| is_at(tokens, at, word));
    let Some(tens) = place(TENS, 0).map(|place| 20 + 10 * place) else {
        return place(UP_TO_NINETEEN, 0).map(|value| (value, 1));
    };
    let at = 1 + usize::from(is_at(tokens, 1, "-"));
    let ones = place(UP_TO_NINETEEN, at).filter(|ones| (1..10).contains(ones));
    Some(ones.map_or((tens, 1), |ones| (tens + ones, at + 1)))
}

/// The 4 of "fourths".
pub(super) fn denominator(token: &Token<'_>) -> Option<usize> {
    PARTS.iter().position(|forms| forms.iter().any(|it| token.is(it))).map(|place| place + 2)
}
