//! What a number counts or measures.

use super::tokens::{Token, Tokens, is_at};
use super::words::{self, ALTERNATIVES, GRAMMAR, OPERATOR_WORDS};

/// The spellings of each unit. The first is its name.
const MEASURES: [&str; 27] = [
    "mm millimeter millimeters millimetre millimetres",
    "cm centimeter centimeters centimetre centimetres",
    "m meter meters metre metres",
    "km kilometer kilometers kilometre kilometres",
    "inch inches",
    "ft foot feet",
    "yd yard yards",
    "mi mile miles",
    "mg milligram milligrams",
    "g gram grams",
    "kg kilogram kilograms kilo kilos",
    "oz ounce ounces",
    "lb lbs pound pounds",
    "ml milliliter milliliters millilitre millilitres",
    "l liter liters litre litres",
    "gal gallon gallons",
    "ms millisecond milliseconds",
    "s secs second seconds",
    "min mins minute minutes",
    "h hr hrs hour hours",
    "day days",
    "week weeks",
    "month months",
    "year years yr yrs",
    "° deg degree degrees",
    "rad radian radians",
    "unit units",
];
/// Symbols of physics, which are variables in any other letter case.
const SYMBOLS: [&str; 17] = [
    "N", "J", "W", "V", "K", "Hz", "Pa", "kJ", "kW", "eV", "nm", "mA", "kB", "KB", "MB", "GB", "TB",
];
const CURRENCIES: [&str; 6] = [
    "$ dollar dollars usd",
    "€ euro euros eur",
    "£ gbp",
    "¥ yen yuan",
    "₹ rupee rupees rs",
    "¢ cent cents",
];
const MAX_WORDS: usize = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Unit {
    pub(super) currency: Option<&'static str>,
    /// Known units by name, each with its power: `km^1`, `h^-1`.
    measures: Vec<String>,
    /// Other words, in the singular: `apple`.
    pub(super) nouns: Vec<String>,
}

impl Unit {
    /// The unit that starts at `start`, which may be none, and where it ends.
    pub(super) fn read(tokens: Tokens<'_>, start: usize) -> (Self, usize) {
        let mut unit = Self::default();
        let mut end = start;
        for _ in 0..MAX_WORDS {
            let Some(next) = unit.extend(tokens, end) else { break };
            end = next;
        }
        (unit, end)
    }

    fn extend(&mut self, tokens: Tokens<'_>, mut at: usize) -> Option<usize> {
        let is_divisor = is_at(tokens, at, "/ per");
        at += usize::from(is_divisor);
        let mut power = power_word(tokens.get(at)?, "square sq", "cubic");
        at += usize::from(power.is_some());
        let token = tokens.get(at)?;
        let follows_degree = at > 0 && tokens[at - 1].is("°");
        let is_object = |it: &Token<'_>| it.is_word() || it.is_numeral() && !it.is_glued;
        let is_inch = token.is("in") && !tokens.get(at + 1).is_some_and(is_object);

        if let Some(currency) = currency(token) {
            // The sign in `5 $6` belongs to the next number.
            let is_prefix = tokens.get(at + 1).is_some_and(Token::is_numeral);
            self.currency = Some((!is_prefix).then_some(currency)?);
        } else if token.is("mph") {
            self.measures.extend(["mi^1".into(), "h^-1".into()]);
        } else if follows_degree && token.is("c f") || token.is("celsius fahrenheit") {
            self.nouns.push(token.text[..1].to_lowercase());
        } else if let Some(name) = is_inch.then_some("inch").or_else(|| measure(token, is_divisor))
        {
            if let Some((written, end)) = power_after(tokens, at + 1) {
                power = Some(written);
                at = end - 1;
            }
            let sign = if is_divisor { "-" } else { "" };
            self.measures.push(format!("{name}^{sign}{}", power.unwrap_or("1")));
        } else if is_noun(tokens, at) {
            self.nouns.push(token.text.to_lowercase().trim_end_matches(['s', 'e']).into());
        } else {
            return None;
        }
        Some(at + 1)
    }

    /// Whether the two units can describe one thing. What either leaves unsaid is no conflict.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let currencies = self.currency.zip(other.currency).is_none_or(|(ours, its)| ours == its);
        let measures = self.measures.iter().zip(&other.measures).all(|(ours, its)| ours == its);
        let nouns = self.nouns.is_empty()
            || other.nouns.is_empty()
            || self.nouns.iter().any(|noun| other.nouns.contains(noun));
        currencies && measures && nouns
    }

    /// Whether the same words follow both numbers.
    pub(super) fn counts_as(&self, other: &Self) -> bool {
        self.measures == other.measures && self.nouns == other.nouns
    }

    /// Whether the unit is money or a known measure.
    pub(super) fn is_known(&self) -> bool {
        self.currency.is_some() || !self.measures.is_empty()
    }
}

fn name_in(table: &[&'static str], token: &Token<'_>) -> Option<&'static str> {
    table.iter().find(|spellings| token.is(spellings))?.split(' ').next()
}

pub(super) fn currency(token: &Token<'_>) -> Option<&'static str> {
    name_in(&CURRENCIES, token)
}

fn measure(token: &Token<'_>, is_divisor: bool) -> Option<&'static str> {
    // `5 m` is a length, but `5m` is a product.
    if token.is_letter() && token.is_glued && !is_divisor {
        return None;
    }
    SYMBOLS.into_iter().find(|&it| it == token.text).or_else(|| name_in(&MEASURES, token))
}

fn power_word(token: &Token<'_>, second: &str, third: &str) -> Option<&'static str> {
    token.is(second).then_some("2").or(token.is(third).then_some("3"))
}

/// The power of a unit, written `^2`, `2` or `squared` at `at`, and where it ends.
fn power_after(tokens: Tokens<'_>, at: usize) -> Option<(&'static str, usize)> {
    let first = tokens.get(at)?;
    if first.is("^") {
        return Some((power_word(tokens.get(at + 1)?, "2", "3")?, at + 2));
    }
    let digit = power_word(first, "2", "3").filter(|_| first.is_glued);
    Some((digit.or(power_word(first, "squared", "cubed"))?, at + 1))
}

fn is_noun(tokens: Tokens<'_>, at: usize) -> bool {
    let token = &tokens[at];
    if token.is_glued && token.is("st nd rd th") {
        return true;
    }
    let shortest = if token.is_glued { 4 } else { 3 };
    token.is_word()
        && token.text.len() >= shortest
        && ![GRAMMAR, ALTERNATIVES, OPERATOR_WORDS].iter().any(|list| token.is(list))
        && !words::is_symbol(token)
        && !words::is_variable(tokens, at)
}
