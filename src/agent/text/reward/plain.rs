//! LaTeX, Markdown and typeset signs as plain text: `-\dfrac{\sqrt{3}}{2}` becomes `-√3/2`.

use super::words::is_among;

/// Each level copies its text once, so this bounds the time as well as the stack.
const MAX_DEPTH: usize = 24;

const VULGAR_FRACTIONS: &str =
    "½1/2 ⅓1/3 ⅔2/3 ¼1/4 ¾3/4 ⅕1/5 ⅖2/5 ⅗3/5 ⅘4/5 ⅙1/6 ⅚5/6 ⅛1/8 ⅜3/8 ⅝5/8 ⅞7/8";
const SUPERSCRIPTS: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻";
/// Commands whose argument is words.
const TEXTS: &str =
    "text textbf textit textrm textsf texttt textup textnormal emph mathrm mbox hbox";
/// Commands that change only how what follows them looks.
const STYLES: &str = "boxed fbox underline mathbf mathit mathsf mathtt mathbb mathcal boldsymbol bm \
    operatorname big Big bigg Bigg bigl bigr Bigl Bigr displaystyle textstyle small large Large \
    LARGE huge Huge";

pub(super) fn plain(text: &str) -> String {
    let text = normalized(text)
        .replace("{,}", ",")
        .replace(",\\!", ",")
        .replace("^{\\circ}", "°")
        .replace("^\\circ", "°");
    let mut reader = LatexReader { rest: &text };
    let mut plain = String::new();
    while !reader.rest.is_empty() {
        reader.group(&mut plain, 0);
    }
    plain
}

/// With one spelling for each sign that has several.
fn normalized(text: &str) -> String {
    let mut normal = String::with_capacity(text.len());
    let mut previous = ' ';
    for letter in text.chars() {
        match letter {
            _ if letter.is_ascii() => normal.push(letter),
            // The full-width forms of East Asian keyboards.
            '，' => normal.push_str(", "),
            '！'..='～' => normal.extend(char::from_u32(letter as u32 - 0xfee0)),
            '。' => normal.push_str(". "),
            '【' => normal.push('['),
            '】' => normal.push_str("] "),
            '∛' => normal.push_str("√[3]"),
            '—' if !previous.is_whitespace() && !previous.is_ascii_digit() => {
                normal.push_str("; ")
            }
            '−' | '‐'..='—' | '﹣' => normal.push('-'),
            '×' | '·' | '⋅' | '∗' => normal.push('*'),
            '÷' | '⁄' | '∕' => normal.push('/'),
            '‘' | '’' => normal.push('\''),
            '“' | '”' => normal.push('"'),
            '\u{200b}' | '\u{feff}' => {}
            '₀'..='₉' => normal.extend(char::from_digit(letter as u32 - '₀' as u32, 10)),
            _ if letter.is_whitespace() => normal.push(' '),
            _ if let Some(place) = SUPERSCRIPTS.chars().position(|it| it == letter) => {
                normal.extend((!SUPERSCRIPTS.contains(previous)).then_some('^'));
                normal.push(char::from_digit(place as u32, 10).unwrap_or('-'));
            }
            _ if let Some(fraction) =
                VULGAR_FRACTIONS.split(' ').find_map(|it| it.strip_prefix(letter)) =>
            {
                normal.extend(previous.is_ascii_digit().then_some(' '));
                normal.push_str(fraction);
            }
            _ => normal.push(letter),
        }
        previous = letter;
    }
    normal
}

struct LatexReader<'a> {
    rest: &'a str,
}

impl LatexReader<'_> {
    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    fn skip(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    /// Writes all up to the next closing brace. `\over` makes a fraction of it.
    fn group(&mut self, out: &mut String, depth: usize) {
        let start = out.len();
        while !self.rest.is_empty() && !self.skip("}") {
            let under = self.rest.strip_prefix("\\over");
            if let Some(under) =
                under.filter(|it| depth < MAX_DEPTH && !it.starts_with(char::is_alphabetic))
            {
                self.rest = under;
                let numerator = out.split_off(start);
                let mut denominator = String::new();
                self.group(&mut denominator, depth + 1);
                push_numerator(out, numerator.trim());
                return push_operand(out, denominator.trim());
            }
            self.item(out, depth);
        }
    }

    /// Writes one character, group or command.
    fn item(&mut self, out: &mut String, depth: usize) {
        let Some(letter) = self.next() else { return };
        match letter {
            _ if depth > MAX_DEPTH => out.push(letter),
            '{' => self.group(out, depth + 1),
            '\\' => self.command(out, depth + 1),
            '^' | '_' if self.rest.starts_with(['{', '\\']) => {
                let start = out.len();
                out.push(letter);
                self.operand(out, depth + 1);
                // As in `4^{th}`.
                let raised = out[start..].trim_matches(['^', '(', ')']);
                if let Some(ending) = ["st", "nd", "rd", "th"].into_iter().find(|&it| it == raised)
                {
                    out.replace_range(start.., ending);
                }
            }
            '$' => out.extend(self.is_at_price().then_some('$')),
            '*' if self.skip("*") => {
                let is_power = out.ends_with(|it: char| it.is_alphanumeric() || it == ')')
                    && self.rest.starts_with(|it: char| it.is_ascii_digit());
                out.extend(is_power.then_some('^'));
            }
            '_' if self.skip("_") => {}
            '0'..='9' if !out.ends_with(|it: char| it.is_ascii_digit() || it == '.') => {
                let Some((fraction, rest)) = repeating_decimal(letter, self.rest) else {
                    return out.push(letter);
                };
                out.push_str(&fraction);
                self.rest = rest;
            }
            '}' | '`' => {}
            '~' => out.push(' '),
            // GSM8K's notes for a calculator, and arrows.
            '<' if self.skip("<") => out.push_str("; "),
            '>' if self.skip(">") => out.push_str("; "),
            '-' | '=' if self.skip(">") => out.push('→'),
            '<' if self.skip("=") => out.push('≤'),
            '>' if self.skip("=") => out.push('≥'),
            '!' if self.skip("=") => out.push('≠'),
            // Within mathematics it is no exclamation.
            '!' if self.rest.starts_with('$') || self.rest.starts_with("\\)") => {
                out.push_str(" factorial");
            }
            '<' if self.skip_tag() => out.push(' '),
            _ => out.push(letter),
        }
    }

    /// Whether the `$` just read is money, as opposed to the start or the end of mathematics.
    fn is_at_price(&self) -> bool {
        let closes = |at: usize| {
            self.rest[at..].starts_with('$')
                && !self.rest[..at].ends_with([' ', '\\'])
                && !self.rest[at + 1..].starts_with(|it: char| it.is_ascii_digit())
        };
        self.rest.starts_with(|it: char| it.is_ascii_digit())
            && !self.rest.find(['$', '\n']).is_some_and(closes)
    }

    /// Skips what follows the `<` of a tag such as `<b>` or `</answer>`.
    fn skip_tag(&mut self) -> bool {
        let name = self.rest.strip_prefix('/').unwrap_or(self.rest);
        let after = name.trim_start_matches(|it: char| it.is_ascii_alphabetic() || it == '_');
        let rest = after.strip_prefix('>').filter(|_| after.len() < name.len());
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn argument(&mut self, depth: usize) -> String {
        self.rest = self.rest.trim_start();
        let mut argument = String::new();
        self.item(&mut argument, depth);
        argument.trim().into()
    }

    fn operand(&mut self, out: &mut String, depth: usize) {
        push_operand(out, &self.argument(depth));
        if self.rest.starts_with(|it: char| it.is_ascii_digit()) {
            out.push('*');
        }
    }

    fn command(&mut self, out: &mut String, depth: usize) {
        let length = self.rest.bytes().take_while(u8::is_ascii_alphabetic).count();
        let (name, rest) = self.rest.split_at(length);
        self.rest = rest;
        match name {
            "" => match self.next() {
                Some('(' | ')' | '!') | None => {}
                Some('[' | ']' | ',' | ';' | ':' | ' ') => out.push(' '),
                Some('\\') => out.push(';'),
                Some(escaped) => out.push(escaped),
            },
            "frac" | "dfrac" | "tfrac" | "cfrac" | "nicefrac" | "sfrac" => {
                push_numerator(out, &self.argument(depth));
                self.operand(out, depth);
            }
            "sqrt" => {
                out.push('√');
                let degree = self.rest.split_inclusive(']').next().filter(|it| it.starts_with('['));
                out.extend(degree.filter(|degree| self.skip(degree)));
                self.operand(out, depth);
            }
            _ if is_among(name, TEXTS) => {
                let words = self.argument(depth);
                // The space tells the unit in `5\text{m}` from the variable in `5m`.
                out.extend(words.starts_with(char::is_alphabetic).then_some(' '));
                out.push_str(&words);
                out.extend(words.ends_with(char::is_alphabetic).then_some(' '));
            }
            "begin" | "end" => {
                if self.argument(depth).ends_with("matrix") {
                    out.push(if name == "begin" { '[' } else { ']' });
                }
            }
            "left" | "right" => drop(self.skip(".")),
            "color" | "textcolor" | "colorbox" => drop(self.argument(depth)),
            "hspace" | "phantom" => {
                self.argument(depth);
                out.push(' ');
            }
            _ if is_among(name, STYLES) => {}
            _ if let Some(symbol) = symbol(name) => out.push_str(symbol),
            _ => {
                out.extend(["\\", name]);
                while self.rest.starts_with('{') {
                    out.extend(["(", &self.argument(depth), ")"]);
                }
            }
        }
    }
}

/// Writes `operand`, in brackets unless it is one number or one symbol.
fn push_operand(out: &mut String, operand: &str) {
    let symbol = operand.strip_prefix('√').unwrap_or(operand);
    let is_single =
        symbol.chars().count() == 1 || symbol.chars().all(|it| it.is_ascii_digit() || it == '.');
    out.extend(if is_single { ["", operand, ""] } else { ["(", operand, ")"] });
}

/// Writes `numerator` with the bar that follows.
fn push_numerator(out: &mut String, numerator: &str) {
    // The space keeps the whole part of a mixed number apart.
    out.extend(out.ends_with(|it: char| it.is_ascii_digit()).then_some(' '));
    let is_compound = numerator.trim_start_matches('-').contains(['+', '-', '/', '±']);
    out.extend(if is_compound { ["(", numerator, ")/"] } else { ["", numerator, "/"] });
}

/// The `15/90` of `0.1\overline{6}`, whose `first` digit is followed by `text`, and what is left.
fn repeating_decimal(first: char, text: &str) -> Option<(String, &str)> {
    fn digits(text: &str) -> (&str, &str) {
        text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
    }
    let (whole, rest) = digits(text);
    let (fixed, rest) = digits(rest.strip_prefix('.')?);
    let (period, rest) =
        digits(["\\overline{", "\\bar{"].iter().find_map(|it| rest.strip_prefix(it))?);
    let rest = rest.strip_prefix('}').filter(|_| !period.is_empty())?;
    let head: u64 = format!("{first}{whole}{fixed}").parse().ok()?;
    let all: u64 = format!("{head}{period}").parse().ok()?;
    let denominator = "9".repeat(period.len()) + &"0".repeat(fixed.len());
    Some((format!("{}/{denominator}", all - head), rest))
}

fn symbol(command: &str) -> Option<&'static str> {
    Some(match command {
        "quad" | "qquad" | "rm" | "bf" | "it" => " ",
        "times" | "cdot" => "*",
        "div" => "/",
        "pm" => "±",
        "pi" => "π",
        "infty" => "∞",
        "le" | "leq" | "leqslant" => "≤",
        "ge" | "geq" | "geqslant" => "≥",
        "lt" => "<",
        "gt" => ">",
        "ne" | "neq" => "≠",
        "approx" => "≈",
        "in" => "∈",
        "cup" => "∪",
        "vert" | "lvert" | "rvert" | "mid" => "|",
        "lbrace" => "{",
        "rbrace" => "}",
        "degree" | "textdegree" => "°",
        "textdollar" => "$",
        "euro" => "€",
        "pounds" => "£",
        "to" | "rightarrow" | "Rightarrow" | "implies" | "therefore" => "→",
        _ => return None,
    })
}
