//! From the tokens of a reply to its reasoning, its text and its calls, as they are drawn.

use super::request::{ChatRequest, ToolChoice};
use crate::agent::text::{CallFormat, ToolCall};
use crate::error::Result;
use crate::model::pretrained::Tokenizer;

const THINK: &str = "<think>";
const END_THINK: &str = "</think>";

/// A reply, or a further piece of one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::agent) struct Said {
    pub(super) reasoning: String,
    pub(in crate::agent) content: String,
    pub(in crate::agent) calls: Vec<ToolCall>,
}

pub(super) struct ReplyReader {
    /// All that has been written, up to a stop text.
    text: String,
    /// The tokens of the last piece of text, and those that make no whole character yet. How a token
    /// is spelt may depend on the one before it.
    window: Vec<u32>,
    spelt: usize,
    stops: Vec<String>,
    pub(super) has_met_stop: bool,
    /// Unless no tool is to be called.
    format: Option<CallFormat>,
    has_parallel_calls: bool,
    /// The bytes that pieces have had so far.
    told_reasoning: usize,
    told_content: usize,
}

impl ReplyReader {
    /// The prompt ends with the text `lead`, and then with `opening`, which is part of the reply.
    pub(super) fn new(
        request: &ChatRequest,
        format: CallFormat,
        lead: &str,
        opening: &str,
    ) -> Self {
        let is_thinking = lead.trim_end().ends_with(THINK) && opening.is_empty();
        Self {
            text: if is_thinking { THINK } else { opening }.to_owned(),
            window: Vec::new(),
            spelt: 0,
            stops: request.stops.clone(),
            has_met_stop: false,
            format: (request.tool_choice != ToolChoice::None).then_some(format),
            has_parallel_calls: request.has_parallel_calls,
            told_reasoning: 0,
            told_content: 0,
        }
    }

    /// Takes a token that does not end the turn.
    pub(super) fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<()> {
        if tokenizer.special(token).is_none_or(|spelling| self.marks().any(|it| it == spelling)) {
            self.window.push(token);
        }
        self.spell(tokenizer, false)
    }

    /// What has become certain since the last piece.
    pub(super) fn piece(&mut self) -> Said {
        let open_ends = self.stops.iter().map(|stop| unfinished(&self.text, stop));
        let text = &self.text[..self.text.len() - open_ends.max().unwrap_or(0)];
        let open_end = self.marks().map(|mark| unfinished(text, mark)).max().unwrap_or(0);
        let (reasoning, mut content) = split_reasoning(&text[..text.len() - open_end]);
        if let Some(format) = self.format {
            // The space before a call is not part of the text.
            content = content[..format.first_call(content).unwrap_or(content.len())].trim_end();
        }
        // Reasoning may yet follow it.
        let content = if content.trim().is_empty() { "" } else { content };
        let said = Said { reasoning: reasoning.into(), content: content.into(), calls: Vec::new() };
        self.untold(&said)
    }

    /// The whole reply, and what the pieces have not had of it.
    pub(super) fn finish(mut self, tokenizer: &Tokenizer) -> Result<(Said, Said)> {
        self.spell(tokenizer, true)?;
        let (reasoning, content) = split_reasoning(&self.text);
        let mut said =
            Said { reasoning: reasoning.into(), content: content.into(), calls: Vec::new() };
        if let Some(format) = self.format
            && let Some(start) = format.first_call(content)
            && let Some((mut calls, after)) = format.read(&content[start..])
        {
            calls.truncate(if self.has_parallel_calls { usize::MAX } else { 1 });
            let before = content[..start].trim_end();
            let gap = if before.is_empty() || after.is_empty() { "" } else { "\n" };
            said.content = [before, gap, &after].concat();
            said.calls = calls;
        }
        let rest = self.untold(&said);
        Ok((said, rest))
    }

    fn marks(&self) -> impl Iterator<Item = &'static str> + use<> {
        let around_calls = self.format.map_or(&[][..], CallFormat::marks);
        [THINK, END_THINK].iter().chain(around_calls).copied()
    }

    fn untold(&mut self, said: &Said) -> Said {
        let take = |text: &str, told: &mut usize| {
            let new = text.get(*told..).unwrap_or_default();
            *told += new.len();
            new.to_owned()
        };
        Said {
            reasoning: take(&said.reasoning, &mut self.told_reasoning),
            content: take(&said.content, &mut self.told_content),
            calls: said.calls.clone(),
        }
    }

    fn spell(&mut self, tokenizer: &Tokenizer, is_last: bool) -> Result<()> {
        if self.window.len() == self.spelt || self.has_met_stop {
            return Ok(());
        }
        let whole = tokenizer.spell(&self.window)?;
        if whole.ends_with(char::REPLACEMENT_CHARACTER) && !is_last {
            return Ok(());
        }
        let length = self.text.len();
        match whole.strip_prefix(&tokenizer.spell(&self.window[..self.spelt])?) {
            Some(new) => self.text += new,
            // Bytes that are no text can spoil the character before them.
            None => self.text += &tokenizer.spell(&self.window[self.spelt..])?,
        }
        self.window.drain(..self.spelt);
        self.spelt = self.window.len();

        let find = |stop: &String| {
            let from = self.text.floor_char_boundary(length.saturating_sub(stop.len() - 1));
            self.text[from..].find(stop).map(|at| from + at)
        };
        if let Some(end) = self.stops.iter().filter_map(find).min() {
            self.text.truncate(end);
            self.has_met_stop = true;
        }
        Ok(())
    }
}

/// The reasoning that `text` begins with, and the rest.
fn split_reasoning(text: &str) -> (&str, &str) {
    let Some(opened) = text.trim_start().strip_prefix(THINK) else { return ("", text) };
    let (reasoning, content) = opened.split_once(END_THINK).unwrap_or((opened, ""));
    (reasoning.trim(), content.trim_start())
}

/// The most bytes at the end of `text` that may yet become `mark`.
fn unfinished(text: &str, mark: &str) -> usize {
    let begins_it = |&length: &usize| text.as_bytes().ends_with(&mark.as_bytes()[..length]);
    (1..mark.len()).rfind(begins_it).unwrap_or(0)
}

#[cfg(test)]
mod tests;
