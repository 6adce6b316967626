//! Comparing a reply with its answer. No rule pays for a list of guesses more than for its last.

use crate::agent::Reward;
use crate::error::{Result, ensure};

pub(super) fn is_correct(rule: Reward, question: &str, answer: &str, reply: &str) -> bool {
    let (Some(answer), false) = (as_number(answer), rule == Reward::Exact) else {
        return plain(reply) == plain(answer);
    };
    let (said, asked) = (numbers(reply), numbers(question));
    let is_no_guess = |number: &String| *number == answer || asked.contains(number);
    said.last() == Some(&answer) && (rule != Reward::OnlyNumber || said.iter().all(is_no_guess))
}

/// Refuses an answer that no reply could match under `rule`.
pub(super) fn check_answer(rule: Reward, answer: &str) -> Result<()> {
    ensure!(
        matches!(rule, Reward::Auto | Reward::Exact) || as_number(answer).is_some(),
        "the answer {answer:?} is not a number, and data.reward compares numbers"
    );
    Ok(())
}

fn plain(text: &str) -> String {
    let text = text.trim();
    text.strip_suffix('.').unwrap_or(text).trim_end().to_lowercase()
}

fn as_number(text: &str) -> Option<String> {
    let text = in_ascii(text.trim());
    let mantissa = text
        .find(['e', 'E'])
        .filter(|&at| at > 0 && exponent(&text[at..]).is_some_and(|it| at + it.1 == text.len()));
    let is_numeric = text[..mantissa.unwrap_or(text.len())]
        .chars()
        .all(|it| it.is_ascii_digit() || "+-.,".contains(it));
    <[_; 1]>::try_from(numbers(&text)).ok().filter(|_| is_numeric).map(|[number]| number)
}

/// With a typeset minus and the full-width forms of East Asian keyboards as ASCII's.
fn in_ascii(text: &str) -> String {
    let narrow = |it| match it {
        '\u{2212}' | '\u{ff0d}' => '-',
        '\u{ff0e}' => '.',
        '\u{ff10}'..='\u{ff19}' => char::from(b'0' + (it as u32 - 0xff10) as u8),
        other => other,
    };
    text.chars().map(narrow).collect()
}

/// The power of ten that `text` starts with, such as `E+03`, and its length.
fn exponent(text: &str) -> Option<(i8, usize)> {
    let power = text.strip_prefix(['e', 'E'])?;
    let sign = usize::from(power.starts_with(['+', '-']));
    let length = sign + power[sign..].bytes().take_while(u8::is_ascii_alphanumeric).count();
    Some((power[..length].parse().ok()?, 1 + length))
}

/// `whole.fraction` times ten to the `power`, without zeros at either end.
fn magnitude(whole: &str, fraction: &str, power: i8) -> String {
    let zeros = "0".repeat(power.unsigned_abs().into());
    let digits = format!("{zeros}{whole}{fraction}{zeros}");
    let (whole, fraction) =
        digits.split_at((zeros.len() + whole.len()).saturating_add_signed(power.into()));
    format!("{}.{}", whole.trim_start_matches('0'), fraction.trim_end_matches('0'))
}

/// The numbers in `text`, each in its shortest spelling, so that 1,000.50 equals 1000.5.
fn numbers(text: &str) -> Vec<String> {
    let text = &in_ascii(text).replace("-$", "-");
    let bytes = text.as_bytes();
    let digits =
        |from: usize| bytes.iter().skip(from).take_while(|byte| byte.is_ascii_digit()).count();
    let follows =
        |at: usize, mark: u8| if bytes.get(at) == Some(&mark) { digits(at + 1) } else { 0 };
    // A sign or a point after a number or a word is a subtraction, a hyphen or a full stop.
    let stands_alone = |at: usize| {
        at == 0 || !(bytes[at - 1].is_ascii_alphanumeric() || b").".contains(&bytes[at - 1]))
    };
    let (mut found, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let start = at;
        at += digits(at);
        if at == start && !(follows(at, b'.') > 0 && stands_alone(at)) {
            at += 1;
            continue;
        }
        let is_grouped = at - start <= 3;
        while is_grouped && follows(at, b',') == 3 {
            at += 4;
        }
        let whole = text[start..at].replace(',', "");
        let places = follows(at, b'.');
        let fraction = if places > 0 { &text[at + 1..=at + places] } else { "" };
        at += places + usize::from(places > 0);
        let (power, length) = exponent(&text[at..]).unwrap_or_default();
        at += length;
        let magnitude = magnitude(&whole, fraction, power);
        let is_negative =
            start > 0 && bytes[start - 1] == b'-' && stands_alone(start - 1) && magnitude != ".";
        let number = if is_negative { format!("-{magnitude}") } else { magnitude };
        // A fraction is one number, and equals neither of its terms.
        match found.last_mut().filter(|_| {
            start > 1 && follows(start - 1, b'/') > 0 && bytes[start - 2].is_ascii_digit()
        }) {
            Some(numerator) => *numerator = format!("{numerator}/{number}"),
            None => found.push(number),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn earns(rule: Reward, answer: &str, reply: &str) -> bool {
        is_correct(rule, "What is 3 + 4?", answer, reply)
    }

    #[test]
    fn a_list_of_guesses_earns_nothing() {
        for reply in ["7", "3 + 4 = 7.", "It is 7, yes: 7.0"] {
            assert!(earns(Reward::OnlyNumber, "7", reply), "{reply}");
        }
        for reply in [
            "5 6 7",
            "7 8 9",
            "6,7",
            "17",
            "7.5",
            "-7",
            "\u{2212}7",
            "-$7",
            "3/7",
            ".7",
            "3 + 4",
            "",
            "seven",
        ] {
            assert!(!earns(Reward::OnlyNumber, "7", reply), "{reply}");
        }
        assert!(earns(Reward::LastNumber, "7", "2 + 5, so 7"));
        assert!(!earns(Reward::LastNumber, "7", "7 or 8"));
    }

    #[test]
    fn numbers_match_however_they_are_spelt() {
        for (answer, reply) in [
            ("1000.5", "It costs $1,000.50."),
            ("1,000", "1000"),
            ("-3", "x = -3"),
            ("-3", "\u{2212}3"),
            ("\u{2212}3", "x = -3"),
            ("1.5E+03", "It is 1,500"),
            ("0.025", "about 2.5e-2."),
            ("１５", "It is 15"),
            ("2", "2eggs"),
            ("3", "5-3"),
            ("0.5", "é .5"),
            ("0", "-0.0"),
            ("12345678901234567890", "12345678901234567890"),
        ] {
            assert!(earns(Reward::Auto, answer, reply), "{reply}");
        }
        assert!(!earns(Reward::Auto, "12345678901234567890", "12345678901234567891"));
    }

    #[test]
    fn words_must_be_the_whole_reply() {
        assert!(earns(Reward::Auto, "Paris", " paris.\n"));
        assert!(!earns(Reward::Auto, "Paris", "Rome, Paris"));
        assert!(!earns(Reward::Auto, "e4", "4") && !earns(Reward::Auto, "4e", "4"));
        assert!(!earns(Reward::Exact, "7", "It is 7"));
        assert!(check_answer(Reward::LastNumber, "3/4").is_err());
    }
}
