//! How a chat becomes tokens. Episodes and demonstrations both come through here, so they agree.

use std::path::Path;
use std::sync::OnceLock;

use super::prompter::{Prompter, Variables};
use super::reward::{is_tag, opened_by};
use super::tools::{ToolStyle, instruct};
use crate::agent::environment::Reply;
use crate::agent::order::PreparedPrompt;
use crate::agent::trajectory::Trajectory;
use crate::agent::{EnvironmentSettings, Reward, Settings, Task};
use crate::error::{Error, Result, ensure};
use crate::files::Message;
use crate::model::Architecture;
use crate::model::pretrained::Tokenizer;

/// The keys under which a turn of the assistant has more to say than its `content`.
const SPOKEN_KEYS: [&str; 4] = ["tool_calls", "reasoning_content", "reasoning", "thinking"];
/// Enough to spell a tag of thinking letter by letter, and the space after it.
const TAG_TOKENS: usize = 16;

pub(in crate::agent) struct Dialogue {
    pub(super) prompter: Prompter,
    architecture: Architecture,
    settings: EnvironmentSettings,
    max_tokens: usize,
    /// Unless an environment gives the rewards.
    pub(super) reward: Option<Reward>,
    /// Whether chats come in the form of OpenAI's API.
    is_for_an_agent: bool,
    tools: OnceLock<ToolStyle>,
}

impl Dialogue {
    pub(in crate::agent) fn open(
        settings: &Settings,
        architecture: &Architecture,
        model: Option<&Path>,
    ) -> Result<Self> {
        let absent = || Error::invalid("set model to a Hugging Face name or a folder");
        let mut dialogue = Self {
            prompter: Prompter::open(&settings.data, model.ok_or_else(absent)?)?,
            architecture: architecture.clone(),
            settings: settings.environment.clone(),
            max_tokens: settings.max_tokens(),
            reward: (settings.task() == Task::Answers).then_some(settings.data.reward),
            is_for_an_agent: settings.task() == Task::Agent,
            tools: OnceLock::new(),
        };
        if settings.task() == Task::Environment {
            dialogue.settle_role()?;
        }
        Ok(dialogue)
    }

    /// Gemma's and Mistral's templates take no plain message from `tool`. Every episode that calls
    /// a tool would be lost, and the model would learn only from those that call none.
    fn settle_role(&mut self) -> Result<()> {
        let shows = |role: &str| {
            self.tokenizer().between_turns(&[Message::new(role, "?")], &Variables::new())
        };
        match shows(&self.settings.role) {
            Err(error) if self.settings.role != "tool" => return Err(error.at("environment.role")),
            Err(_) if shows("user").is_ok() => self.settings.role = "user".into(),
            _ => {}
        }
        Ok(())
    }

    /// The tokens that an episode starts with.
    pub(super) fn prompt(&self, messages: &[Message], variables: &Variables) -> Result<Vec<u32>> {
        let tokens = self.prompt_of_any_length(messages, variables)?;
        self.check_room("prompt", tokens.len(), 1).map(|()| tokens)
    }

    pub(super) fn prompt_of_any_length(
        &self,
        messages: &[Message],
        variables: &Variables,
    ) -> Result<Vec<u32>> {
        let tokens = self.prompter.render(messages, variables)?.tokens;
        self.architecture.check_tokens(&tokens).map(|()| tokens)
    }

    /// Whether the tokens that the model has drawn in this turn complete it.
    pub(in crate::agent) fn ends_turn(&self, turn: &[u32]) -> bool {
        // It is asked after every token, and a token has at least a byte.
        let ends_with = |stop: &String| {
            let tail = self.tokenizer().spell(&turn[turn.len().saturating_sub(stop.len() + 1)..]);
            tail.is_ok_and(|tail| tail.contains(stop))
        };
        self.is_stop(turn.last()) || self.settings.stop.iter().any(ends_with)
    }

    /// What a `turn` says, after the tokens `before` it.
    pub(in crate::agent) fn text(&self, before: &[u32], turn: &[u32]) -> Result<String> {
        let said = &turn[..turn.len() - usize::from(self.is_stop(turn.last()))];
        if self.reward.is_none() {
            // An environment needs the special tokens to find a tool call.
            return self.spell(said);
        }
        // In an answer their spelling would be scored, but the tags of thinking must be seen.
        let is_read = |&token: &u32| self.tokenizer().special(token).is_none_or(is_tag);
        let said = self.spell(&Vec::from_iter(said.iter().copied().filter(is_read)))?;
        Ok(format!("{}{said}", opened_by(&self.lead(before)?).unwrap_or_default()))
    }

    /// The end of `prompt`, where a template may have begun the model's thinking for it.
    pub(in crate::agent) fn lead(&self, prompt: &[u32]) -> Result<String> {
        self.spell(&prompt[prompt.len().saturating_sub(TAG_TOKENS)..])
    }

    /// The text of `tokens`, special ones included.
    pub(in crate::agent) fn spell(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer().spell(tokens)
    }

    /// Why the built-in reward gave `episode` what it did.
    pub(in crate::agent) fn verdict(
        &self,
        example: &PreparedPrompt,
        episode: &Trajectory,
    ) -> Option<String> {
        let (before, turn) = episode.last_turn();
        let reply = self.text(before, turn).ok()?;
        let question = super::question(&example.messages);
        let verdict = self.reward?.judge(question, &example.answer, &reply, !self.ends_turn(turn));
        Some(verdict.to_string())
    }

    /// The tokens that an episode of `prompt` starts with, after this `reply` to its reset.
    pub(in crate::agent) fn opening(
        &self,
        prompt: &PreparedPrompt,
        reply: Reply,
    ) -> Result<Vec<u32>> {
        let mut messages = reply.messages.unwrap_or_else(|| prompt.messages.clone());
        messages.extend(reply.observation.map(|text| Message::new("user", text)));
        self.prompt(&messages, &prompt.variables)
    }

    /// The tokens of a `reply` to a turn that ended with the token `last`, unless they cannot fit.
    pub(in crate::agent) fn answer(
        &self,
        last: u32,
        prompt: &PreparedPrompt,
        reply: Reply,
    ) -> Result<Option<Vec<u32>>> {
        let mut messages = reply.messages.unwrap_or_default();
        messages.extend(reply.observation.map(|text| Message::new(&self.settings.role, text)));
        let bytes = messages.iter().map(|it| it.to_json().to_string().len()).sum();
        self.may_fit(bytes).then(|| self.after(last, &messages, &prompt.variables)).transpose()
    }

    /// Whether that many `bytes` are worth a try. No token has 256, and a huge text takes long to tokenise.
    pub(in crate::agent) fn may_fit(&self, bytes: usize) -> bool {
        bytes <= 256 * self.max_tokens
    }

    pub(in crate::agent) fn tools(&self) -> ToolStyle {
        *self.tools.get_or_init(|| ToolStyle::of(self.tokenizer()))
    }

    /// The tokens of a chat that a client of the endpoint has sent, with an `instruction` behind its
    /// system message.
    #[cfg(feature = "serve")]
    pub(in crate::agent) fn whole_chat(
        &self,
        messages: &[Message],
        variables: &Variables,
        instruction: Option<&str>,
    ) -> Result<Vec<u32>> {
        let (messages, variables) = self.agents_chat(messages, variables, instruction);
        let tokens = self.tokenizer().render_literally(&messages, &variables)?;
        ensure!(!tokens.is_empty(), "the chat has no tokens");
        self.architecture.check_tokens(&tokens).map(|()| tokens)
    }

    /// As [`Dialogue::after`], for the `messages` that such a client has put behind a reply.
    #[cfg(feature = "serve")]
    pub(in crate::agent) fn after_reply(
        &self,
        last: u32,
        messages: &[Message],
        variables: &Variables,
    ) -> Result<Vec<u32>> {
        self.after(last, &self.tools().messages(messages), &self.tools().later_variables(variables))
    }

    /// The tokens that bring `messages` to the model, after a turn that ended with the token `last`.
    pub(super) fn after(
        &self,
        last: u32,
        messages: &[Message],
        variables: &Variables,
    ) -> Result<Vec<u32>> {
        let has_stopped = self.is_stop(Some(&last));
        let mut tokens = match messages {
            [only] if self.settings.inline && !has_stopped => {
                self.tokenizer().encode_literally(&only.content)?
            }
            _ => self.tokenizer().between_turns(messages, variables)?,
        };
        if has_stopped && self.is_stop(tokens.first()) {
            tokens.remove(0);
        }
        self.architecture.check_tokens(&tokens).map(|()| tokens)
    }

    /// A demonstration's chat, in the form that the model meets in this task.
    pub(super) fn as_played(
        &self,
        messages: Vec<Message>,
        variables: Variables,
    ) -> (Vec<Message>, Variables) {
        match self.is_for_an_agent {
            true => self.agents_chat(&messages, &variables, None),
            false => (messages, variables),
        }
    }

    /// A chat in the form of OpenAI's API, as the model's template takes it.
    fn agents_chat(
        &self,
        messages: &[Message],
        variables: &Variables,
        instruction: Option<&str>,
    ) -> (Vec<Message>, Variables) {
        let mut messages = self.prompter.with_system(messages);
        instruction.into_iter().for_each(|text| instruct(&mut messages, text));
        self.tools().chat(&messages, variables)
    }

    /// The episode in which the model says just what the assistant does in `messages`.
    pub(super) fn demonstration(
        &self,
        messages: &[Message],
        variables: &Variables,
    ) -> Result<Trajectory> {
        let is_own = |message: &Message| message.role == "assistant";
        let end = messages.iter().rposition(is_own).map_or(0, |last| last + 1);
        ensure!(end > 0, "there is no message from the assistant to learn from");
        ensure!(!is_own(&messages[0]), "the assistant speaks first; begin with a prompt");
        let mut episode = Trajectory::default();
        for run in messages[..end].chunk_by(|a, b| is_own(a) == is_own(b)) {
            match (run, episode.tokens.last()) {
                (_, None) => episode.observe(&self.prompt(run, variables)?),
                ([first, ..], Some(&last)) if !is_own(first) => {
                    episode.observe(&self.after(last, run, variables)?)
                }
                ([turn], _) => {
                    let mut tokens = self.spoken(turn, variables)?;
                    if !self.ends_turn(&tokens) {
                        tokens.push(self.end_of_turn(variables)?);
                    }
                    tokens.into_iter().for_each(|token| episode.push(token, 0.0, 0));
                }
                _ => return Err(Error::invalid("the assistant speaks twice in a row")),
            }
        }
        self.check_room("demonstration", episode.tokens.len(), 0)?;
        self.architecture.check_tokens(&episode.tokens).map(|()| episode)
    }

    /// The tokens of a turn of the assistant, without the one that ends it.
    fn spoken(&self, turn: &Message, variables: &Variables) -> Result<Vec<u32>> {
        let tokenizer = self.tokenizer();
        if SPOKEN_KEYS.iter().all(|key| turn.get(key).is_none()) {
            return tokenizer.encode(&turn.content);
        }
        let text = tokenizer.turn_text(turn, variables)?;
        if turn.get("tool_calls").is_some() {
            let silent = tokenizer.turn_text(&turn.without("tool_calls"), variables);
            ensure!(
                silent.ok().as_ref() != Some(&text),
                "the model's chat template does not show `tool_calls`; write them into `content`, \
                 as the model is to"
            );
        }
        let tokens = tokenizer.encode(&text)?;
        Ok(tokens.into_iter().take_while(|token| !self.is_stop(Some(token))).collect())
    }

    pub(in crate::agent) fn tokenizer(&self) -> &Tokenizer {
        &self.prompter.tokenizer
    }

    /// The one that the template writes, where a model has several.
    fn end_of_turn(&self, variables: &Variables) -> Result<u32> {
        let after = self.tokenizer().between_turns(&[Message::new("user", "?")], variables)?;
        let written = after.into_iter().find(|token| self.is_stop(Some(token)));
        let token = written.or(self.tokenizer().stop_tokens().first().copied());
        token.ok_or_else(|| Error::invalid("the model has no token that ends a turn"))
    }

    fn is_stop(&self, token: Option<&u32>) -> bool {
        token.is_some_and(|token| self.tokenizer().stop_tokens().contains(token))
    }

    fn check_room(&self, what: &str, length: usize, more: usize) -> Result<()> {
        let limit = self.max_tokens;
        ensure!(
            length + more <= limit,
            "the {what} has {length} tokens, and a whole episode at most {limit}: \
             shorten it, or raise batch.buckets and sampling.max_tokens"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests;
