//! Text and numbers for the page.

use std::fmt::{self, Display, Write};

/// Text from the run, which stays text in an element and in an attribute.
pub(super) struct Escaped<'a>(pub(super) &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|sign| match sign {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(sign)),
            _ if sign.is_control() && !sign.is_ascii_whitespace() => out.write_char('\u{fffd}'),
            _ => out.write_char(sign),
        })
    }
}

/// About three digits.
pub(super) fn figure(value: f64) -> String {
    let (scaled, unit) = match value.abs() {
        0.0 => return "0".into(),
        ..1e-3 | 1e12.. => return format!("{value:.1e}").replace(".0e", "e"),
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let places = (2.0 - scaled.abs().log10().floor()).max(0.0) as usize;
    let digits = format!("{scaled:.places$}");
    let digits =
        if places > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{unit}")
}

/// Round values from `low` to `high`, about `count` of them, at least `least` apart.
pub(super) fn ticks(low: f64, high: f64, count: f64, least: f64) -> impl Iterator<Item = f64> {
    let rough = ((high - low) / count).max(least);
    let decade = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|it| it * decade >= rough).unwrap_or(10.0) * decade;
    let numbers = (low / step - 1e-6).ceil() as i64..=(high / step + 1e-6).floor() as i64;
    numbers.take(12).map(move |number| number as f64 * step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        let values = [0.0, 0.5, -0.12345, 100.0, 1234.0, 25_000.0, 2e-5, 3.21e7];
        let shown = ["0", "0.5", "-0.123", "100", "1234", "25k", "2e-5", "32.1M"];
        assert_eq!(values.map(figure), shown);
        assert!(ticks(0.0, 174.0, 4.0, 1.0).eq([0.0, 50.0, 100.0, 150.0]));
    }
}
