//! The rule `auto`: which passage of a reply is its answer, and whether the reply stands by it.

use super::expected::Expected;
use super::extraction::{Extraction, NoAnswer, Scope};
use super::marks::{Mark, Style, bold, is_hypothetical, marks, sentence_end};
use super::mentions::mentions;
use super::plain::plain;
use super::quantity::Quantity;
use super::surroundings::is_within_expression;
use super::tokens::{count_leading, is_at, spelling, tokens};
use super::words::{self, ALTERNATIVES, APPROXIMATELY};

/// How far around a mark a denial or another guess is looked for.
const CONTEXT_BYTES: usize = 120;

pub(super) struct AutoRule<'a> {
    pub(super) expected: &'a Expected,
    pub(super) question: &'a str,
    /// The reply, without its thinking.
    pub(super) text: &'a str,
    pub(super) is_cut_short: bool,
}

impl AutoRule<'_> {
    pub(super) fn answer(&self) -> Extraction {
        let mut marks = marks(self.text);
        marks.retain(|mark| mark.is_complete || !self.is_cut_short);
        let first = marks.first().map(|mark| mark.span.start);
        marks.retain(|mark| Some(mark.span.start) == first || !is_hypothetical(mark, self.text));
        match marks.iter().rposition(|mark| self.is_firm(mark)) {
            // Any words pass for an expression, so a later sentence does not overrule a box.
            Some(last) => {
                let enclosed = marks.iter().rposition(|it| it.style.is_enclosing());
                self.marked(&marks[..=enclosed.filter(|_| self.is_expression()).unwrap_or(last)])
            }
            None if self.is_cut_short => Err(NoAnswer::CutShort),
            None => self.unmarked(marks.last()),
        }
    }

    fn is_expression(&self) -> bool {
        matches!(self.expected, Expected::Expression(_))
    }

    fn read(&self, passage: &str, scope: Scope) -> Extraction {
        self.expected.read(passage, scope, self.question)
    }

    fn read_body(&self, mark: &Mark) -> Extraction {
        let scope = if mark.style.is_enclosing() { Scope::Whole } else { Scope::Start };
        let body = &self.text[mark.body.clone()];
        // A tag may hold a sentence, with other numbers in it.
        let is_sentence = matches!(mark.style, Style::Tag | Style::Field)
            && matches!(self.expected, Expected::Quantity(_))
            && body.trim_start().starts_with(char::is_uppercase);
        match self.read(body, scope) {
            Err(NoAnswer::Several) if is_sentence => self.read(body, Scope::End),
            reading => reading,
        }
    }

    /// Whether the mark commits to an answer, unlike "the answer is not 5".
    fn is_firm(&self, mark: &Mark) -> bool {
        mark.style.is_enclosing()
            || !self.heads_working(mark)
                && !matches!(self.read_body(mark), Err(NoAnswer::Absent | NoAnswer::Denied))
    }

    /// Whether "Answer:" is followed by a solution's first step, whose number is not its result.
    fn heads_working(&self, mark: &Mark) -> bool {
        if mark.style != Style::Heading || !matches!(self.expected, Expected::Quantity(_)) {
            return false;
        }
        let body = &self.text[mark.body.clone()];
        let after = self.after(mark);
        let statement = plain(body.split('(').next().unwrap_or_default());
        let has_several = mentions(&tokens(&statement), true).len() > 1;
        let is_numbered = body == "1" && after.starts_with(". ") && after.contains("\n2.");
        let goes_on = self.is_cut_short || after.contains(|it: char| it.is_ascii_digit());
        is_numbered || has_several && goes_on
    }

    fn after(&self, mark: &Mark) -> &str {
        &self.text[mark.span.end..self.text.floor_char_boundary(mark.span.end + CONTEXT_BYTES)]
    }

    /// Whether a number is right with the percent sign, scale or unit that follows its mark, where
    /// that decides it. A box may hold just what was asked for, as in `\boxed{5} million`.
    fn is_right_with_suffix(&self, mark: &Mark) -> Option<bool> {
        let Expected::Quantity(expected) = self.expected else { return None };
        let expected =
            matches!(mark.style, Style::Boxed | Style::Bold).then_some(&expected.quantity)?;
        let body = plain(&self.text[mark.body.clone()]);
        Quantity::whole(&tokens(&body))?;
        let suffix = plain(self.after(mark).trim_start_matches('$'));
        let (mut said, _) = Quantity::read(&tokens(&format!("{body}{suffix}")), 0)?;
        said.unit.nouns.clear();
        let is_right = said.matches(expected);
        let has_other_unit =
            said.is_percentage && expected.is_percentage || !said.unit.agrees_with(&expected.unit);
        (is_right || has_other_unit || mark.style == Style::Bold).then_some(is_right)
    }

    /// The answer in the last of `marks`.
    fn marked(&self, marks: &[Mark]) -> Extraction {
        let is_run = |pair: &&[Mark]| {
            let gap = &self.text[pair[0].span.end..pair[1].span.start];
            is_list_separator(gap) && (pair[0].style == pair[1].style || gap.contains("or"))
        };
        let run = &marks[marks.len() - 1 - marks.windows(2).rev().take_while(is_run).count()..];
        let last = &run[run.len() - 1];
        if run.len() > 1 && self.is_expression() {
            // The answer may be a list, with a box for each entry.
            let entries: Vec<_> = run.iter().map(|it| &self.text[it.body.clone()]).collect();
            let list = self.read(&entries.join(", "), Scope::Whole);
            if list.as_ref().is_ok_and(|it| it.is_right) {
                return list;
            }
        }

        let mut found = self.read_body(last)?;
        if !found.is_right && !last.style.is_enclosing() && self.is_expression() {
            // "Answer: the capital is Lima."
            found = self.read(&self.text[last.body.clone()], Scope::End).unwrap_or(found);
        }
        found.is_right = self.is_right_with_suffix(last).unwrap_or(found.is_right);
        self.check_context(last)?;
        let mut others = run[..run.len() - 1].iter().map(|mark| self.read_body(mark));
        let disagree = others.any(|other| other.is_ok_and(|it| it.is_right != found.is_right));
        if disagree { Err(NoAnswer::Several) } else { Ok(found) }
    }

    /// Refuses a mark that the words around it deny, or offer as one of several.
    fn check_context(&self, mark: &Mark) -> Result<(), NoAnswer> {
        let start = self.text.ceil_char_boundary(mark.span.start.saturating_sub(CONTEXT_BYTES));
        let before = &self.text[start..mark.span.start];
        let after = self.after(mark);
        let body = &self.text[mark.body.clone()];
        if matches!(mark.style, Style::Boxed | Style::Bold)
            && is_within_expression(before, body, after)
        {
            return Err(NoAnswer::Partial);
        }
        let before = plain(before);
        let after = plain(after);
        let before = tokens(&before);
        let after = tokens(&after);
        if words::denies(&before) || words::retracts(&after) {
            return Err(NoAnswer::Denied);
        }

        let is_wrong = |passage: &str, scope| match self.read(passage, scope) {
            Ok(found) => !found.is_right,
            Err(cause) => cause == NoAnswer::Several,
        };
        if let [.., value, joint] = &before[..]
            && joint.is("or")
            && !value.is(",")
            && !self.is_expression()
            && is_wrong(value.text, Scope::Whole)
            && is_wrong(&spelling(&before[..before.len() - 1]), Scope::End)
        {
            return Err(NoAnswer::Several);
        }
        let after = &after[count_leading(&after, ", . ; ( \n")..];
        let offer =
            after.iter().take_while(|it| it.is(ALTERNATIVES) || it.is("it is it's")).count();
        let restates =
            is_at(after, offer, APPROXIMATELY) || is_at(after, offer, ", equivalently in");
        if is_at(after, 0, ALTERNATIVES) && !restates {
            let other = spelling(&after[offer..]);
            if is_wrong(&other[..sentence_end(&other).unwrap_or(other.len())], Scope::Start) {
                return Err(NoAnswer::Several);
            }
        }
        Ok(())
    }

    /// The answer of a reply whose marks, if any, do not start with one. `last` is the last such.
    fn unmarked(&self, last: Option<&Mark>) -> Extraction {
        if let Some(mark) = last.filter(|it| it.style == Style::Phrase) {
            match self.read(&self.text[mark.body.clone()], Scope::End) {
                // A later sentence may still give one.
                Err(NoAnswer::Absent | NoAnswer::Denied) => {}
                // As in "the answer is 3 + 9, which equals 12".
                Err(NoAnswer::Partial) if self.after(mark).starts_with(", which") => {}
                reading => return self.check_context(mark).and(reading),
            }
        }
        let from = last.map_or(0, |mark| mark.body.start);
        if let Some(mark) = bold(self.text).filter(|it| it.body.start >= from)
            && self.read_body(&mark).is_ok()
        {
            // Bold type picks one of several numbers, but does not excuse a list of them.
            return match self.read(&self.text[from..], Scope::End) {
                Err(NoAnswer::Several) if !matches!(self.expected, Expected::Label(_)) => {
                    Err(NoAnswer::Several)
                }
                _ => self.marked(&[mark]),
            };
        }
        self.read(&self.text[from..], Scope::End)
    }
}

/// Whether `gap`, the text between two marks, makes them entries of one list.
pub(super) fn is_list_separator(gap: &str) -> bool {
    let gap = plain(gap);
    let gap = tokens(gap.trim_start_matches("/answer>"));
    words::offers_another(&gap) || gap.iter().all(|it| it.is(", ; . ? \n - * / and"))
}
