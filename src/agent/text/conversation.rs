//! A chat with a model, in this process.

use super::chat_model::ChatModel;
use super::dialogue::Dialogue;
use super::prompter::Variables;
use crate::agent::{Event, SamplingSettings, Settings};
use crate::error::{Result, ensure};
use crate::files::Message;
use crate::model::{Sampled, Sampler, Slot, Weights};
use crate::random::Random;

/// A model's turn in a [`Conversation`].
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Utterance {
    /// What it wrote.
    pub reply: String,
    /// Whether a limit of length ended it.
    pub cut_short: bool,
}

/// The model sees the whole chat in its template at each turn, as it does in transformers.
///
/// ```no_run
/// let mut settings = keepfed::agent::Settings::default();
/// settings.model = "runs/sums".into();
/// let mut chat = keepfed::agent::Conversation::open(&settings, |_| {})?;
/// println!("{}", chat.reply("What is 3 + 4?", |_| Ok(()))?.reply);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub struct Conversation {
    dialogue: Dialogue,
    sampler: Sampler,
    weights: Weights,
    random: Random,
    max_tokens: usize,
    max_new_tokens: usize,
    messages: Vec<Message>,
    /// The sequence in the sampler, and the tokens that its cache holds.
    cached: Option<(Slot, Vec<u32>)>,
}

impl Conversation {
    /// Loads `settings.model` on `actors.device`. A `sampling.temperature` of 0 is greedy.
    pub fn open(settings: &Settings, observe: impl FnMut(Event<'_>)) -> Result<Self> {
        let mut alone = settings.clone();
        alone.actors.sampler.slots = 1;
        let ChatModel { settings, architecture, dialogue, devices, weights } =
            ChatModel::open(&alone, observe)?;
        let sizes = &settings.actors.sampler;
        let SamplingSettings { temperature, max_new_tokens, max_tokens } = settings.sampling;
        Ok(Self {
            dialogue,
            weights,
            sampler: Sampler::new(&devices, &architecture, sizes, max_tokens, temperature)?,
            random: Random::new(settings.seed),
            max_tokens,
            max_new_tokens,
            messages: Vec::new(),
            cached: None,
        })
    }

    /// Forgets what has been said.
    pub fn clear(&mut self) {
        self.messages.clear();
    }

    /// The model's reply to `text`. `write` gets it piece by piece. After an error in `text`, the
    /// chat is as it was.
    pub fn reply(
        &mut self,
        text: &str,
        mut write: impl FnMut(&str) -> Result<()>,
    ) -> Result<Utterance> {
        let messages = [&self.messages[..], &[Message::new("user", text)]].concat();
        let mut tokens = self.dialogue.prompt_of_any_length(&messages, &Variables::new())?;
        let start = tokens.len();
        let limit = self.max_tokens;
        ensure!(start < limit, "the chat would have {start} tokens, and holds at most {limit}");
        let slot = self.take_in(&tokens)?;
        let mut written = 0;
        loop {
            let Some(Sampled { token, .. }) = self.sampler.step(&self.weights)?.pop() else {
                continue;
            };
            self.cached = Some((slot, tokens.clone()));
            tokens.push(token);
            let (prompt, turn) = tokens.split_at(start);
            let reply = self.dialogue.text(prompt, turn)?;
            let has_ended = self.dialogue.ends_turn(turn);
            let is_over = has_ended || turn.len() == self.max_new_tokens || tokens.len() == limit;
            // A character may take several tokens.
            let whole = if is_over { &reply } else { reply.trim_end_matches('\u{fffd}') };
            if let Some(piece) = whole.get(written..) {
                write(piece)?;
                written = whole.len();
            }
            if is_over {
                self.messages = messages;
                self.messages.push(Message::new("assistant", &reply));
                return Ok(Utterance { reply, cut_short: !has_ended });
            }
            self.sampler.feed(slot, &[token])?;
        }
    }

    /// Goes on from the cache, unless the template has rewritten what that holds.
    fn take_in(&mut self, tokens: &[u32]) -> Result<Slot> {
        if let Some((slot, cached)) = self.cached.take() {
            match tokens.strip_prefix(&cached[..]) {
                Some(new @ [_, ..]) => return self.sampler.feed(slot, new).map(|()| slot),
                _ => self.sampler.release(slot)?,
            }
        }
        Ok(self.sampler.start(tokens, &[self.random.next_u64()])?[0])
    }
}
