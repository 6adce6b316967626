//! A number with its sign and its unit, however it is written.

use super::number::Number;
use super::tokens::{Tokens, is_at};
use super::units::{self, Unit};

const SCALES: [(&str, i32); 5] = [
    ("hundred", 2),
    ("thousand", 3),
    ("million millions", 6),
    ("billion billions", 9),
    ("trillion trillions", 12),
];
const SHORT_SCALES: [(&str, i32); 3] = [("k", 3), ("m", 6), ("b bn", 9)];

#[derive(Clone, Debug)]
pub(super) struct Quantity {
    pub(super) number: Number,
    pub(super) is_percentage: bool,
    pub(super) unit: Unit,
}

impl Quantity {
    /// The quantity that starts at `start`, and where it ends.
    pub(super) fn read(tokens: Tokens<'_>, start: usize) -> Option<(Self, usize)> {
        let mut parser = NumberParser { tokens, at: start };
        let mut is_negative = parser.sign();
        let currency = parser.currency();
        if currency.is_some() && !is_negative {
            is_negative = parser.sign();
        }
        let mut number = parser.scientific()?;
        if currency.is_some() {
            number = number.shifted(parser.short_scale());
        }
        while let Some((_, power)) = SCALES.iter().find(|(word, _)| parser.skip(word)) {
            number = number.shifted(*power);
        }
        let is_percentage = parser.skip("% percent")
            || parser.attempt(|it| (it.skip("per") && it.skip("cent")).then_some(())).is_some();
        let (mut unit, end) = Unit::read(tokens, parser.at);
        unit.currency = unit.currency.or(currency);
        Some((Self { number: number.negated_if(is_negative), is_percentage, unit }, end))
    }

    /// The quantity that is all of `tokens`.
    pub(super) fn whole(tokens: Tokens<'_>) -> Option<Self> {
        Self::read(tokens, 0).filter(|(_, end)| *end == tokens.len()).map(|(quantity, _)| quantity)
    }

    pub(super) fn matches(&self, other: &Self) -> bool {
        let is_share_of_measure = |share: &Self, measure: &Self| {
            share.is_percentage && !measure.is_percentage && measure.unit.is_known()
        };
        self.has_value_of(other)
            && self.unit.agrees_with(&other.unit)
            && !is_share_of_measure(self, other)
            && !is_share_of_measure(other, self)
    }

    pub(super) fn has_value_of(&self, other: &Self) -> bool {
        if self.is_percentage == other.is_percentage {
            return self.number == other.number;
        }
        let (percentage, bare) = if self.is_percentage { (self, other) } else { (other, self) };
        // Data sets answer "what percentage?" with a bare 53. A bare 0.5 is a half, though.
        percentage.number.clone().shifted(-2) == bare.number
            || percentage.number == bare.number && !bare.number.is_proper_fraction()
    }
}

#[derive(Clone, Copy)]
struct NumberParser<'a> {
    tokens: Tokens<'a>,
    at: usize,
}

impl NumberParser<'_> {
    fn skip(&mut self, list: &str) -> bool {
        let is_there = is_at(self.tokens, self.at, list);
        self.at += usize::from(is_there);
        is_there
    }

    /// Moves on only if `read` succeeds.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let found = read(&mut ahead)?;
        *self = ahead;
        Some(found)
    }

    /// Whether there is a minus. A plus is passed too.
    fn sign(&mut self) -> bool {
        !self.skip("+") && self.skip("- negative minus")
    }

    fn currency(&mut self) -> Option<&'static str> {
        let token =
            self.tokens.get(self.at).filter(|it| !it.is_word() || it.is("usd eur gbp rs"))?;
        units::currency(token).inspect(|_| self.at += 1)
    }

    fn numeral(&mut self) -> Option<Number> {
        self.tokens.get(self.at)?.number().cloned().inspect(|_| self.at += 1)
    }

    /// A numeral with any sign and brackets, as under a bar or in an exponent.
    fn signed(&mut self) -> Option<Number> {
        let is_bracketed = self.skip("(");
        let is_negative = self.sign();
        let number = self.numeral()?;
        (!is_bracketed || self.skip(")")).then(|| number.negated_if(is_negative))
    }

    fn fraction(&mut self) -> Option<Number> {
        let numerator = self.numeral()?;
        let quotient = self.attempt(|parser| {
            parser.skip("/").then_some(())?;
            numerator.over(&parser.signed()?)
        });
        Some(quotient.unwrap_or(numerator))
    }

    fn mixed(&mut self) -> Option<Number> {
        let whole = self.numeral()?;
        if self.skip("and") {
            let is_half = self.skip("a") && self.skip("half");
            let [one, two] = ["1", "2"].map(|digit| Number::decimal(digit, 0));
            return Number::mixed(&whole, &one, &two).filter(|_| is_half);
        }
        let numerator = self.numeral()?;
        self.skip("/").then_some(())?;
        Number::mixed(&whole, &numerator, &self.numeral()?)
    }

    /// A number, a power of ten, or their product: `2 × 10^-5`.
    fn scientific(&mut self) -> Option<Number> {
        if let Some(power) = self.attempt(Self::power_of_ten) {
            return Some(Number::decimal("1", power.into()));
        }
        let number = self.attempt(Self::mixed).or_else(|| self.fraction())?;
        let power = self.attempt(|it| it.skip("* x").then(|| it.power_of_ten())?);
        Some(number.shifted(power.unwrap_or(0)))
    }

    /// The power of ten that the `k` of `$5k` stands for.
    fn short_scale(&mut self) -> i32 {
        let is_glued = self.tokens.get(self.at).is_some_and(|it| it.is_glued);
        let scale = SHORT_SCALES.iter().find(|(letters, _)| is_glued && self.skip(letters));
        scale.map_or(0, |(_, power)| *power)
    }

    fn power_of_ten(&mut self) -> Option<i32> {
        (self.skip("10") && self.skip("^")).then_some(())?;
        self.signed()?.integer()
    }
}
