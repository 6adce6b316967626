//! The replies that are being drawn, for all calls at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reading::{ReplyReader, Said};
use super::request::ToolChoice;
use super::response::{Choice, Usage};
use super::{CallNews, Caller, ChatRequest, Refusal};
use crate::agent::text::{Dialogue, ID_LENGTH};
use crate::error::Result;
use crate::files::Message;
use crate::model::{Continuation, Draw, PrefixSampler, Weights};
use crate::run::unique;

/// A reply to be drawn.
pub(in crate::agent) struct Completion {
    pub(in crate::agent) request: Arc<ChatRequest>,
    pub(in crate::agent) caller: Caller,
    pub(in crate::agent) episode: Option<u64>,
    /// From [`Completer::prompt`].
    pub(in crate::agent) prompt: Vec<u32>,
    /// From [`Completer::limit`].
    pub(in crate::agent) limit: usize,
    pub(in crate::agent) seed: u64,
    pub(in crate::agent) draw: Draw,
}

/// A token of a reply, as it was drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::agent) struct Token {
    pub(in crate::agent) id: u32,
    pub(in crate::agent) log_probability: f32,
    pub(in crate::agent) version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::agent) enum Ending {
    Complete,
    /// By a limit of length.
    CutShort,
    /// Nobody waited for the rest.
    Abandoned,
}

/// A reply that has ended.
pub(in crate::agent) struct Ended {
    pub(in crate::agent) number: u64,
    pub(in crate::agent) episode: Option<u64>,
    pub(in crate::agent) tokens: Vec<Token>,
    pub(in crate::agent) message: Message,
    pub(in crate::agent) ending: Ending,
}

struct Drawing {
    caller: Caller,
    episode: Option<u64>,
    is_streamed: bool,
    limit: usize,
    reader: ReplyReader,
    tokens: Vec<Token>,
    usage: Usage,
}

pub(in crate::agent) struct Completer {
    sampler: PrefixSampler,
    dialogue: Dialogue,
    max_tokens: usize,
    drawings: BTreeMap<u64, Drawing>,
    next_number: u64,
}

impl Completer {
    /// The `sampler` takes sequences of `max_tokens`.
    pub(in crate::agent) fn new(
        sampler: PrefixSampler,
        dialogue: Dialogue,
        max_tokens: usize,
    ) -> Self {
        Self { sampler, dialogue, max_tokens, drawings: BTreeMap::new(), next_number: 0 }
    }

    pub(in crate::agent) fn is_idle(&self) -> bool {
        self.sampler.is_idle()
    }

    /// The tokens that the reply to `request` follows. They begin with `earlier`, which stands for
    /// that many of its `messages` and ends with a turn of the model, or else is empty.
    pub(in crate::agent) fn prompt(
        &self,
        request: &ChatRequest,
        earlier: &[u32],
        messages: usize,
    ) -> Result<Vec<u32>, Refusal> {
        let ChatRequest { variables, instruction, .. } = request;
        let new = &request.messages[messages..];
        if !self.dialogue.may_fit(request.prompt_bytes) {
            return Err(Refusal::too_long(self.max_tokens, "far more"));
        }
        let added = match earlier.last() {
            Some(&last) => self.dialogue.after_reply(last, new, variables),
            None => self.dialogue.whole_chat(new, variables, instruction.as_deref()),
        };
        let opening = self.dialogue.tokenizer().encode(&self.opening(request));
        let parts = added.and_then(|added| Ok([earlier, &added, &opening?].concat()));
        let tokens = parts.map_err(|error| Refusal::invalid("messages", error))?;
        match tokens.len() < self.max_tokens {
            true => Ok(tokens),
            false => Err(Refusal::too_long(self.max_tokens, tokens.len())),
        }
    }

    /// The most tokens in a reply to `prompt`: those `wanted`, if the context has room for them.
    pub(in crate::agent) fn limit(&self, prompt: &[u32], wanted: usize) -> usize {
        wanted.min(self.max_tokens - prompt.len())
    }

    /// A call that is required is begun for the model. So all that it draws is drawn freely.
    fn opening(&self, request: &ChatRequest) -> String {
        match &request.tool_choice {
            ToolChoice::Required(name) => self.dialogue.tools().format.opening(name.as_deref()),
            ToolChoice::None | ToolChoice::Auto => String::new(),
        }
    }

    /// It returns the number that the reply will end with.
    pub(in crate::agent) fn start(&mut self, completion: Completion) -> Result<u64> {
        let Completion { request, caller, episode, prompt, limit, seed, draw } = completion;
        debug_assert_eq!(limit, self.limit(&prompt, limit), "a limit that fits");
        let number = self.next_number;
        self.next_number += 1;
        let lead = self.dialogue.lead(&prompt)?;
        let format = self.dialogue.tools().format;
        let drawing = Drawing {
            caller,
            episode,
            is_streamed: request.is_streamed,
            limit,
            reader: ReplyReader::new(&request, format, &lead, &self.opening(&request)),
            tokens: Vec::new(),
            usage: Usage { prompt_tokens: prompt.len(), ..Usage::default() },
        };
        self.sampler.start(Continuation { number, owner: episode, tokens: prompt, seed, draw })?;
        drawing.caller.tell(CallNews::Accepted);
        self.drawings.insert(number, drawing);
        Ok(number)
    }

    /// Runs the model once, and returns the replies that have ended.
    pub(in crate::agent) fn step(&mut self, version: u64, weights: &Weights) -> Result<Vec<Ended>> {
        let mut ended = self.abandon(|drawing| drawing.caller.departure.has_happened())?;
        for drawn in self.sampler.step(weights)? {
            let tokenizer = self.dialogue.tokenizer();
            let drawing = self.drawings.get_mut(&drawn.number).expect("a reply");
            drawing.usage.cached_tokens = drawn.reused_tokens;
            let id = drawn.token;
            drawing.tokens.push(Token { id, log_probability: drawn.log_probability, version });
            let ends_turn = tokenizer.stop_tokens().contains(&id);
            if !ends_turn {
                drawing.reader.push(tokenizer, id)?;
            }
            if ends_turn || drawing.reader.has_met_stop {
                ended.push(self.end(drawn.number, Ending::Complete)?);
            } else if drawing.tokens.len() >= drawing.limit {
                ended.push(self.end(drawn.number, Ending::CutShort)?);
            } else {
                self.sampler.go_on(&drawn)?;
                let piece = drawing.is_streamed.then(|| drawing.reader.piece());
                if let Some(piece) = piece.filter(|piece| !piece.is_empty()) {
                    drawing.caller.tell(CallNews::Piece(piece));
                }
            }
        }
        Ok(ended)
    }

    /// Ends the replies of an `episode` that is over.
    pub(in crate::agent) fn close(&mut self, episode: u64) -> Result<Vec<Ended>> {
        let ended = self.abandon(|drawing| drawing.episode == Some(episode));
        self.sampler.disown(episode);
        ended
    }

    fn abandon(&mut self, is_unwanted: impl Fn(&Drawing) -> bool) -> Result<Vec<Ended>> {
        let unwanted = self.drawings.iter().filter(|(_, drawing)| is_unwanted(drawing));
        let numbers = Vec::from_iter(unwanted.map(|(&number, _)| number));
        numbers.into_iter().map(|number| self.end(number, Ending::Abandoned)).collect()
    }

    fn end(&mut self, number: u64, ending: Ending) -> Result<Ended> {
        self.sampler.end(number);
        let drawing = self.drawings.remove(&number).expect("a reply");
        let Drawing { caller, episode, is_streamed, reader, tokens, usage, .. } = drawing;
        let (mut said, rest) = reader.finish(self.dialogue.tokenizer())?;
        for call in &mut said.calls {
            call.id.get_or_insert_with(|| format!("{:016x}", unique())[..ID_LENGTH].to_owned());
        }
        let message = said.to_message();
        let finish_reason = match ending {
            Ending::CutShort => "length",
            _ if said.calls.is_empty() => "stop",
            _ => "tool_calls",
        };
        if ending == Ending::Abandoned {
            // Only a client whose episode is over can still be there.
            caller.refuse(Refusal::expired_key());
        } else {
            let said = if is_streamed { Said { calls: said.calls, ..rest } } else { said };
            let usage = Usage { completion_tokens: tokens.len(), ..usage };
            caller.tell(CallNews::Answered(Choice { said, finish_reason, usage }));
        }
        Ok(Ended { number, episode, tokens, message, ending })
    }
}
