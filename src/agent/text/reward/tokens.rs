//! Plain text as numerals, words and signs.

use super::number::Number;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TokenKind {
    /// Digits, with their separators and an exponent such as `e-5`. A numeral has no sign.
    Numeral(Number),
    Word,
    /// A LaTeX command that has no plain spelling.
    Command,
    /// Any other character, or the end of a line.
    Sign,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: TokenKind,
    pub(super) text: &'a str,
    /// No space parts the token from the one before.
    pub(super) is_glued: bool,
}

pub(super) type Tokens<'a> = &'a [Token<'a>];

impl Token<'_> {
    /// Whether the token is one of `list`, whose entries are parted by spaces, in any letter case.
    pub(super) fn is(&self, list: &str) -> bool {
        list.split(' ').any(|entry| entry.eq_ignore_ascii_case(self.text))
    }

    pub(super) fn number(&self) -> Option<&Number> {
        match &self.kind {
            TokenKind::Numeral(number) => Some(number),
            _ => None,
        }
    }

    pub(super) fn is_numeral(&self) -> bool {
        self.number().is_some()
    }

    pub(super) fn is_word(&self) -> bool {
        self.kind == TokenKind::Word
    }

    pub(super) fn is_capitalised(&self) -> bool {
        self.text.starts_with(char::is_uppercase)
    }

    pub(super) fn is_letter(&self) -> bool {
        self.is_word() && self.text.len() == 1
    }
}

/// Whether there is a token at `at`, and it is one of `list`.
pub(super) fn is_at(tokens: Tokens<'_>, at: usize, list: &str) -> bool {
    tokens.get(at).is_some_and(|token| token.is(list))
}

pub(super) fn has_any(tokens: Tokens<'_>, list: &str) -> bool {
    tokens.iter().any(|token| token.is(list))
}

pub(super) fn count_leading(tokens: Tokens<'_>, list: &str) -> usize {
    tokens.iter().take_while(|token| token.is(list)).count()
}

pub(super) fn count_trailing(tokens: Tokens<'_>, list: &str) -> usize {
    tokens.iter().rev().take_while(|token| token.is(list)).count()
}

/// The tokens before the first that is one of `list`, or all.
pub(super) fn before_first<'a>(tokens: Tokens<'a>, list: &str) -> Tokens<'a> {
    tokens.split(|token| token.is(list)).next().unwrap_or_default()
}

/// The tokens as text again.
pub(super) fn spelling(tokens: Tokens<'_>) -> String {
    let spaced = tokens.iter().flat_map(|it| [if it.is_glued { "" } else { " " }, it.text]);
    spaced.collect::<String>().trim().into()
}

pub(super) fn tokens(plain: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token<'_>> = Vec::new();
    let mut rest = plain;
    loop {
        let text = rest.trim_start_matches(|it: char| it.is_whitespace() && it != '\n');
        let Some(first) = text.chars().next() else { return tokens };
        let before = tokens.last().filter(|it| text.len() == rest.len() && it.text != "\n");
        // A point straight after a word or a number is a full stop.
        let starts_decimal = first == '.'
            && digits(text, 1) > 0
            && before.is_none_or(|it| it.kind == TokenKind::Sign && !it.is(". )"));
        let (kind, length) = if first.is_ascii_digit() || starts_decimal {
            numeral(text)
        } else if first == '\\' {
            (TokenKind::Command, 1 + text[1..].bytes().take_while(u8::is_ascii_alphabetic).count())
        } else if is_in_word(first) {
            (TokenKind::Word, word_length(text))
        } else {
            (TokenKind::Sign, first.len_utf8())
        };
        tokens.push(Token { kind, text: &text[..length], is_glued: before.is_some() });
        rest = &text[length..];
    }
}

/// Scripts that put no spaces around a number give a sign for each character.
fn is_in_word(letter: char) -> bool {
    letter.is_alphabetic() && letter != 'π' && letter < '\u{2e80}'
}

fn word_length(text: &str) -> usize {
    let length = text.find(|it| !is_in_word(it)).unwrap_or(text.len());
    let ending = ["'t", "'s"].iter().find(|&it| text[length..].starts_with(it));
    length + ending.map_or(0, |it| it.len())
}

fn digits(text: &str, from: usize) -> usize {
    text.as_bytes().iter().skip(from).take_while(|byte| byte.is_ascii_digit()).count()
}

/// The numeral that `text` starts with, and its length.
fn numeral(text: &str) -> (TokenKind, usize) {
    let digits_after = |at: usize, mark: u8| match text.as_bytes().get(at) {
        Some(&found) if found == mark => digits(text, at + 1),
        _ => 0,
    };
    let mut end = digits(text, 0);
    if (1..=3).contains(&end) && !text.starts_with('0') {
        let rarer = [b' ', b'\''].into_iter().find(|&it| digits_after(end, it) == 3);
        let separator = rarer.unwrap_or(b',');
        while digits_after(end, separator) == 3 {
            end += 4;
        }
    }
    let places = digits_after(end, b'.');
    end += places + usize::from(places > 0);
    let number = Number::decimal(&text[..end], -(places as i64));
    let (power, length) = exponent(&text[end..]).unwrap_or_default();
    (TokenKind::Numeral(number.shifted(power)), end + length)
}

/// The power of ten that `text` starts with, such as `E+03`, and its length.
fn exponent(text: &str) -> Option<(i32, usize)> {
    let power = text.strip_prefix(['e', 'E'])?;
    let sign = usize::from(power.starts_with(['+', '-']));
    let length = sign + digits(power, sign);
    Some((power[..length].parse().ok()?, 1 + length))
}
