//! An episode's calls of the model, as a tree, and the sequences that are trained on.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::agent::endpoint::{ChatRequest, Departure, Ended, Ending, Token};
use crate::agent::text::{arguments_of, calls_in};
use crate::agent::trajectory::Trajectory;
use crate::files::Message;

/// Stands for a chat up to some message, and for all else in its request that the model sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct History(u64);

/// An earlier reply that a call goes on from.
#[derive(Clone, Copy)]
pub(super) struct Parent {
    pub(super) call: usize,
    /// The call's messages up to that reply, and with it.
    pub(super) messages: usize,
}

/// What is known of a call when it comes.
pub(super) struct Asked {
    pub(super) history: History,
    pub(super) choice: usize,
    pub(super) parent: Option<usize>,
    /// The tokens between its parent's reply and its own.
    pub(super) given: Vec<u32>,
    /// The most tokens that it adds to the episode's sequences.
    pub(super) reserved: usize,
    /// The most of those that are its reply's.
    pub(super) limit: usize,
    pub(super) is_streamed: bool,
    pub(super) is_retry: bool,
    pub(super) departure: Departure,
}

struct Answered {
    tokens: Vec<Token>,
    ending: Ending,
    /// That of a call that goes on from it.
    history: History,
}

struct RecordedCall {
    /// That of its reply, in the completer.
    number: u64,
    asked: Asked,
    answered: Option<Answered>,
    is_continued: bool,
}

#[derive(Default)]
pub(super) struct Transcript {
    calls: Vec<RecordedCall>,
}

impl History {
    /// That of `request` before its first message, and after each.
    pub(super) fn of(request: &ChatRequest) -> Vec<Self> {
        let mut hasher = DefaultHasher::new();
        (&request.variables, &request.instruction).hash(&mut hasher);
        let mut histories = vec![Self(hasher.finish())];
        for (before, message) in request.messages.iter().enumerate() {
            histories.push(histories[before].with(message));
        }
        histories
    }

    /// Clients hand a reply back trimmed, without its reasoning, or with its calls' JSON written
    /// anew. It is still that reply.
    fn with(self, message: &Message) -> Self {
        let mut hasher = DefaultHasher::new();
        let is_reply = message.role == "assistant";
        let content = if is_reply { message.content.trim() } else { &message.content };
        (self.0, &message.role, content).hash(&mut hasher);
        for call in calls_in(message) {
            (&call["function"]["name"], arguments_of(call)).hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}

impl Transcript {
    pub(super) fn calls(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn has_call_under_way(&self) -> bool {
        self.calls.iter().any(|call| call.answered.is_none())
    }

    /// The most tokens that its sequences can come to.
    pub(super) fn reserved_tokens(&self) -> usize {
        self.calls.iter().map(|call| call.asked.reserved).sum()
    }

    /// The latest reply in a request with these `histories` that follows just what it followed before.
    pub(super) fn parent(&self, histories: &[History]) -> Option<Parent> {
        histories.iter().enumerate().rev().find_map(|(messages, &history)| {
            let is_it = |call: &RecordedCall| {
                call.answered
                    .as_ref()
                    .is_some_and(|it| it.history == history && !it.tokens.is_empty())
            };
            // Of replies that say the same, the one that reached the agent and has not gone on yet.
            let rank =
                |call: &RecordedCall| (!call.asked.departure.has_happened(), !call.is_continued);
            let same = self.calls.iter().enumerate().filter(|(_, call)| is_it(call));
            same.max_by_key(|(_, call)| rank(call)).map(|(call, _)| Parent { call, messages })
        })
    }

    /// Whether another call that goes on from this one would begin another sequence.
    pub(super) fn is_continued(&self, call: usize) -> bool {
        self.calls[call].is_continued
    }

    /// All that the model has been given and has drawn, up to the end of this call's reply.
    pub(super) fn tokens(&self, call: usize) -> Vec<u32> {
        let mut tokens = Vec::new();
        for call in self.path(call).into_iter().map(|at| &self.calls[at]) {
            tokens.extend(&call.asked.given);
            tokens.extend(call.drawn().iter().map(|token| token.id));
        }
        tokens
    }

    pub(super) fn ask(&mut self, number: u64, asked: Asked) {
        if let Some(parent) = asked.parent {
            self.calls[parent].is_continued = true;
        }
        self.calls.push(RecordedCall { number, asked, answered: None, is_continued: false });
    }

    pub(super) fn answer(&mut self, Ended { number, tokens, message, ending, .. }: Ended) {
        let call = self.calls.iter_mut().rfind(|call| call.number == number).expect("a call");
        call.asked.reserved -= call.asked.limit - tokens.len();
        call.answered =
            Some(Answered { tokens, ending, history: call.asked.history.with(&message) });
    }

    /// Writes a sequence for each reply that nothing goes on from. A reply that lies on the way to
    /// several of them carries loss in the first.
    pub(super) fn write_into(&self, trajectory: &mut Trajectory) {
        let is_used = self.used();
        let mut is_trained = vec![false; self.calls.len()];
        let mut is_on_the_way = vec![false; self.calls.len()];
        for at in (0..self.calls.len()).filter(|&at| is_used[at]) {
            self.calls[at].asked.parent.into_iter().for_each(|parent| is_on_the_way[parent] = true);
        }
        for leaf in (0..self.calls.len()).filter(|&at| is_used[at] && !is_on_the_way[at]) {
            trajectory.begin_sequence();
            for at in self.path(leaf) {
                let call = &self.calls[at];
                trajectory.observe(&call.asked.given);
                for &Token { id, log_probability, version } in call.drawn() {
                    match is_trained[at] {
                        true => trajectory.observe(&[id]),
                        false => trajectory.push(id, log_probability, version),
                    }
                }
                is_trained[at] = true;
                trajectory.is_cut_short |= call.has_ended(Ending::CutShort);
            }
        }
        for (call, is_trained) in self.calls.iter().zip(is_trained) {
            let outcome = match (is_trained, call.asked.parent) {
                (false, _) => "given_up",
                (true, None) => "began",
                (true, Some(_)) => "continued",
            };
            *trajectory.notes.calls.outcomes.entry(outcome.into()).or_default() += 1;
        }
    }

    /// For each call, whether its reply had a part in the episode. A reply that the agent has seen
    /// and thrown away has one: the episode would have gone otherwise with another.
    fn used(&self) -> Vec<bool> {
        let has_left = |at: usize| self.calls[at].asked.departure.has_happened();
        let mut is_replaced = vec![false; self.calls.len()];
        // Those that say so go first, or a call's twin could be taken for its retry.
        let mut calls = Vec::from_iter(self.calls.iter().map(|call| &call.asked).enumerate());
        calls.sort_by_key(|(_, asked)| !asked.is_retry);
        for (at, asked) in calls {
            let is_same =
                |other: &Asked| (other.history, other.choice) == (asked.history, asked.choice);
            let may_be_repeated = |&earlier: &usize| {
                let call = &self.calls[earlier];
                let was_read = call.is_continued || call.asked.departure.is_ruled_out();
                is_same(&call.asked) && !was_read && !is_replaced[earlier]
            };
            // A client may time out just as its reply is sent, and then only its retry says so.
            let repeated = (0..at).filter(may_be_repeated).max_by_key(|&earlier| has_left(earlier));
            if let Some(earlier) = repeated.filter(|&earlier| has_left(earlier) || asked.is_retry) {
                is_replaced[earlier] = true;
            }
        }
        let is_used = |(call, is_replaced): (&RecordedCall, bool)| {
            let is_unseen = call.has_ended(Ending::Abandoned) && !call.asked.is_streamed;
            call.is_continued || !(is_replaced || is_unseen || call.drawn().is_empty())
        };
        self.calls.iter().zip(is_replaced).map(is_used).collect()
    }

    /// The calls from the first of its sequence to this one.
    fn path(&self, call: usize) -> Vec<usize> {
        let mut path =
            Vec::from_iter(std::iter::successors(Some(call), |&at| self.calls[at].asked.parent));
        path.reverse();
        path
    }
}

impl RecordedCall {
    fn drawn(&self) -> &[Token] {
        self.answered.as_ref().map_or(&[], |answered| &answered.tokens)
    }

    fn has_ended(&self, ending: Ending) -> bool {
        self.answered.as_ref().is_some_and(|answered| answered.ending == ending)
    }
}

#[cfg(test)]
mod tests;
