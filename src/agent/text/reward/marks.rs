//! The places where a text says "this is my answer".

use std::ops::Range;

use super::words::{GIVEN, is_among};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// `\boxed{53}` or `\fbox{53}`.
    Boxed,
    /// `<answer>53</answer>`.
    Tag,
    /// `"answer": 53` in JSON.
    Field,
    /// `#### 53`.
    Hashes,
    /// "The answer is 53" or "Final answer: 53".
    Phrase,
    /// A bare "Answer:", which may also head a whole solution.
    Heading,
    /// `**53**`.
    Bold,
}

impl Style {
    /// Whether the mark holds the answer and nothing else.
    pub(super) fn is_enclosing(self) -> bool {
        !matches!(self, Self::Phrase | Self::Heading)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Mark {
    pub(super) style: Style,
    /// The whole mark, in bytes.
    pub(super) span: Range<usize>,
    /// The answer within the mark.
    pub(super) body: Range<usize>,
    /// No text that followed could have made the answer longer.
    pub(super) is_complete: bool,
}

const BOXES: [&str; 3] = ["\\boxed", "\\fbox", "\\framebox"];
const TAGS: [&str; 3] = ["<answer>", "<final_answer>", "<|begin_of_box|>"];
const KEYS: [&str; 2] = ["\"answer\":", "\"final_answer\":"];
const NOUNS: [&str; 3] = ["answer", "option", "choice"];
const QUALIFIERS: [&str; 7] = ["the", "my", "our", "final", "correct", "right", "best"];
const VERBS: [&str; 7] = ["is", "are", "was", "would be", "should be", "must be", "will be"];
/// After "the answer is", these words are a remark and no answer.
const REMARKS: [&str; 13] = [
    "correct",
    "right",
    "helpful",
    "reasonable",
    "consistent",
    "valid",
    "clear",
    "verified",
    "obtained",
    "found by",
    "calculated by",
    "based",
    "rounded to",
];
/// Before "answer", these words speak of one that the text does not give.
const DISOWNING: [&str; 7] =
    ["wrong ", "incorrect ", "first ", "earlier ", "previous ", "initial ", "original "];
/// Words that end an answer and start its explanation.
const EXPLANATIONS: [&str; 9] =
    [" because", " since ", ", which", ", as ", ", so ", ", the ", ", not ", " (not ", " and not "];
const ABBREVIATIONS: [&str; 8] = ["St", "Mt", "Mr", "Mrs", "Dr", "Jr", "approx", "sq"];

/// Every mark in `text` but bold type, in order. None overlaps the next.
pub(super) fn marks(text: &str) -> Vec<Mark> {
    // ASCII lower case keeps the same offsets as `text`.
    let lower = text.to_ascii_lowercase();
    let mut marks = Vec::new();
    let mut next = opening(&lower, 0);
    while let Some(mut mark) = next {
        next = opening(&lower, mark.span.end);
        let limit = next.as_ref().map_or(text.len(), |next| next.span.start);
        let is_closed = mark.style == Style::Boxed || close(&mut mark, &text[..limit]);
        // In "the answer is \boxed{53}", the inner mark is the one that counts.
        let holds_next = !is_closed && next.as_ref().is_some_and(|it| it.style.is_enclosing());
        mark.is_complete |= next.is_some();
        if !holds_next && is_answer(&mark, text) {
            marks.push(mark);
        }
    }
    // Beside an answer, an empty box only quotes the instruction.
    let is_empty_box = |it: &Mark| it.style == Style::Boxed && it.body.is_empty();
    if !marks.iter().all(is_empty_box) {
        marks.retain(|it| !is_empty_box(it));
    }
    marks
}

/// Whether `mark` ends a sentence such as "If there were 5 boxes, the answer would be 20".
pub(super) fn is_hypothetical(mark: &Mark, text: &str) -> bool {
    const MAX_BYTES: usize = 160;
    let near = text.ceil_char_boundary(mark.span.start.saturating_sub(MAX_BYTES))..mark.span.start;
    let mut words = text[near].rsplit(['.', '\n']).next().unwrap_or_default().split(' ');
    text[mark.span.start..mark.body.start].contains("would be")
        && words.any(|it| ["if", "had", "were"].iter().any(|word| it.eq_ignore_ascii_case(word)))
}

/// The last bold text, unless it is a title or the working goes on after it.
pub(super) fn bold(text: &str) -> Option<Mark> {
    let end = text.rfind("**")?;
    let start = text[..end].rfind("**")?;
    let body = &text[start + 2..end];
    let after = &text[end + 2..];
    let (sentence, later) = after.split_at(sentence_end(after).unwrap_or(after.len()));
    let is_title = body.ends_with(':') || after.starts_with(':') || body.starts_with("Step");
    let goes_on = sentence.contains('=') || later.contains(|it: char| it.is_ascii_digit());
    let is_operand = text[..start].trim_end_matches(' ').ends_with(['+', '/', '^', '×'])
        || text[..start].ends_with(|it: char| it.is_alphanumeric() || "-−–".contains(it));
    // As in "**60** cups for the **3** days".
    let last_word = text[..start].split_whitespace().next_back().unwrap_or_default();
    let is_given = body.starts_with(|it: char| it.is_ascii_digit()) && is_among(last_word, GIVEN);
    (!is_title && !goes_on && !is_operand && !is_given && !body.contains('\n')).then_some(Mark {
        style: Style::Bold,
        span: start..end + 2,
        body: start + 2..end,
        is_complete: true,
    })
}

/// Where the first sentence of `text` ends, if anything shows that it has.
pub(super) fn sentence_end(text: &str) -> Option<usize> {
    let is_end = |&(at, letter): &(usize, char)| match letter {
        '\n' | '。' => true,
        '<' => text[at..].starts_with("</"),
        '.' | '!' | '?' if is_stop(text, at) => {
            let word = text[..at].rsplit(|it: char| !it.is_alphanumeric()).next().unwrap_or("");
            let is_initial = word.len() == 1 && word.as_bytes()[0].is_ascii_uppercase();
            letter != '.' || !is_initial && !ABBREVIATIONS.contains(&word)
        }
        _ => false,
    };
    text.char_indices().find(is_end).map(|(at, _)| at)
}

/// Whether space follows the punctuation at `at`, as it does not in `5.5` or `\!`.
fn is_stop(text: &str, at: usize) -> bool {
    text[at + 1..].trim_start_matches(['*', '$', '"']).starts_with(char::is_whitespace)
        && !text[..at].ends_with('\\')
}

/// The first mark from `from` on. Only a box has its end yet.
fn opening(lower: &str, from: usize) -> Option<Mark> {
    lower[from..].char_indices().find_map(|(offset, letter)| {
        let at = from + offset;
        let rest = &lower[at..];
        let opened_by = |openings: &[&str], style| {
            let opening = openings.iter().find(|&opening| rest.starts_with(opening))?;
            Some(opened(style, at..at + opening.len()))
        };
        match letter {
            '\\' => boxed(lower, at),
            '<' => opened_by(&TAGS, Style::Tag),
            '"' => opened_by(&KEYS, Style::Field),
            '#' if rest.starts_with("####") => {
                Some(opened(Style::Hashes, at..lower.len() - rest.trim_start_matches('#').len()))
            }
            '答' => opened_by(&["答案是", "答案为", "答案：", "答案:"], Style::Phrase),
            _ => phrase(lower, from, at),
        }
    })
}

fn opened(style: Style, span: Range<usize>) -> Mark {
    Mark { style, body: span.end..span.end, span, is_complete: false }
}

fn boxed(lower: &str, start: usize) -> Option<Mark> {
    let after_name = |text| BOXES.iter().find_map(|name| str::strip_prefix(text, name));
    let argument = after_name(&lower[start..])?.trim_start_matches(' ');
    let open = lower.len() - argument.len();
    let mark = |body, end| Mark { style: Style::Boxed, span: start..end, body, is_complete: true };
    if !argument.starts_with('{') {
        // MATH has `$\boxed 5$`.
        let end = open + argument.find(['$', '\n', '\\', ' ']).unwrap_or(argument.len());
        let is_complete = end < lower.len();
        let is_spaced = lower[..open].ends_with(' ') && open < end;
        return is_spaced.then(|| Mark { is_complete, ..mark(open..end, end) });
    }
    let mut depth = 0;
    let mut letters = argument.char_indices();
    while let Some((at, letter)) = letters.next() {
        match letter {
            // Giving up at the next box keeps a text of unclosed ones from taking quadratic time.
            '\\' if after_name(&argument[at..]).is_some() => return None,
            '\\' => drop(letters.next()),
            '{' => depth += 1,
            '}' if depth == 1 => return Some(mark(open + 1..open + at, open + at + 1)),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn strip_word<'a>(text: &'a str, words: &[&str]) -> Option<&'a str> {
    let mut rests = words.iter().filter_map(|word| text.strip_prefix(word));
    rests.find(|rest| !rest.starts_with(|it: char| it.is_alphanumeric() || it == '\''))
}

/// The phrase whose noun is at `at`. It starts no earlier than `from`.
fn phrase(lower: &str, from: usize, at: usize) -> Option<Mark> {
    let after_noun = strip_word(&lower[at..], &NOUNS)?;
    let mut before = &lower[from..at];
    if before.ends_with(char::is_alphanumeric) || DISOWNING.iter().any(|it| before.ends_with(it)) {
        return None;
    }
    while let Some(shorter) = QUALIFIERS.iter().find_map(|word| {
        let shorter = before.strip_suffix(' ')?.strip_suffix(word)?;
        (!shorter.ends_with(char::is_alphanumeric)).then_some(shorter)
    }) {
        before = shorter;
    }
    let start = from + before.len();
    let qualifiers = &lower[start..at];
    let is_answer = lower[at..].starts_with("answer");
    let is_final = ["final", "correct", "right", "best"].iter().any(|it| qualifiers.contains(it));
    if !is_answer && !is_final {
        return None;
    }

    let rest = after_noun.trim_start_matches([' ', '*', '_']);
    // Unlike the one in "that is my answer - enjoy".
    let is_label = !lower[..start].trim_end_matches([' ', '*']).ends_with(char::is_alphanumeric);
    let after_dash =
        rest.strip_prefix(['-', '–', '—']).filter(|it| it.starts_with(' ') && is_label);
    let (style, body) = if let Some(body) = rest.strip_prefix([':', '：', '=']).or(after_dash) {
        (if is_final { Style::Phrase } else { Style::Heading }, body)
    } else if is_final && rest.starts_with(['\n', '\r']) {
        (Style::Phrase, rest)
    } else if before.trim_end_matches(' ').ends_with(['#', '*']) && starts_with_short_line(rest) {
        (Style::Heading, rest)
    } else {
        (Style::Phrase, strip_word(skip_topic(rest), &VERBS)?)
    };
    Some(opened(style, start..lower.len() - body.len()))
}

/// Whether what is under a title is an answer by itself, as opposed to the start of the working.
fn starts_with_short_line(text: &str) -> bool {
    const MAX_WORDS: usize = 3;
    let mut lines = text.trim_start().lines();
    let line = lines.next().unwrap_or_default();
    text.starts_with(['\n', '\r'])
        && lines.next().is_none_or(|next| next.trim().is_empty())
        && line.split_whitespace().nth(MAX_WORDS).is_none()
        && !line.contains(". ")
        && !line.contains(':')
}

/// Skips the middle of "the answer to your question is".
fn skip_topic(text: &str) -> &str {
    const MAX_BYTES: usize = 80;
    let near = &text[..text.floor_char_boundary(MAX_BYTES)];
    let sentence = &near[..sentence_end(near).unwrap_or(near.len())];
    match sentence.find(" is") {
        Some(at) if text.starts_with("to ") => &text[at + 1..],
        _ => text,
    }
}

/// Gives `mark` its body. Returns whether that ends before `text` does.
fn close(mark: &mut Mark, text: &str) -> bool {
    let mut rest = &text[mark.span.end..];
    let end = if mark.style == Style::Tag {
        rest.find("</").or_else(|| rest.find("<|"))
    } else if mark.style == Style::Field {
        rest = rest.trim_start();
        if let Some(quoted) = rest.strip_prefix('"') {
            rest = quoted;
            rest.find('"')
        } else if rest.starts_with('[') {
            rest.find(']').map(|at| at + 1)
        } else {
            rest.find([',', '}', '\n'])
        }
    } else {
        // The answer may stand on a line of its own, as displayed mathematics.
        loop {
            rest = rest.trim_start_matches(|it: char| it.is_whitespace() || ":：*".contains(it));
            match ["\\[", "$$"].iter().find_map(|it| rest.strip_prefix(it)) {
                Some(inner) => rest = inner,
                None => break,
            }
        }
        if mark.style == Style::Hashes { rest.find(['\n', '<']) } else { clause_end(rest) }
    };
    let start = text.len() - rest.len();
    mark.body = start..start + end.unwrap_or(rest.len());
    mark.span.end = mark.body.end;
    // A full stop after an initial ends no sentence, but shows that the choice in "B. Rome" is whole.
    mark.is_complete = end.is_some() || mark.style != Style::Tag && rest.contains(". ");
    end.is_some()
}

fn clause_end(text: &str) -> Option<usize> {
    let end = sentence_end(text);
    let sentence = &text[..end.unwrap_or(text.len())];
    EXPLANATIONS.iter().filter_map(|it| sentence.find(it)).min().or(end)
}

fn is_answer(mark: &Mark, text: &str) -> bool {
    let body = text[mark.body.clone()].trim();
    match mark.style {
        Style::Boxed | Style::Tag | Style::Bold => true,
        // Code and templates have a name, dots or another object there.
        Style::Field => {
            text[..mark.body.start].ends_with('"')
                || body.starts_with(|it: char| it.is_ascii_digit() || "-[".contains(it))
                || matches!(body, "true" | "false")
        }
        Style::Phrase | Style::Heading => {
            !body.is_empty() && (strip_word(body, &REMARKS).is_none() || body.contains("angle"))
        }
        Style::Hashes => !is_title(body) || text[mark.span.end..].trim_start().is_empty(),
    }
}

/// Markdown starts a title as GSM8K does an answer: "#### Step 2", "#### 2) Add" or "#### 2.1 Sum".
fn is_title(line: &str) -> bool {
    let line = line.trim_start_matches('*');
    let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
    let number = first.trim_end_matches(['.', ')', ':']);
    let is_numbered = number.starts_with(|it: char| it.is_ascii_digit())
        && number.chars().all(|it| it.is_ascii_digit() || it == '.')
        && (number.len() < first.len() && rest.contains(char::is_alphabetic)
            || number.contains('.') && rest.starts_with(char::is_uppercase));
    is_numbered || line.chars().take_while(|it| it.is_alphabetic()).count() > 1
}
