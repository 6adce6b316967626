//! One episode of an agent while it is played.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::transcript::{Asked, History, Transcript};
use crate::agent::Settings;
use crate::agent::endpoint::{Call, Caller, ChatRequest, Completer, Completion, Ended, Refusal};
use crate::agent::environment::{Failure, Fault, Problem, Reply};
use crate::agent::order::{GroupOrder, Member};
use crate::agent::player::Earnings;
use crate::agent::stopwatch::Stopwatch;
use crate::agent::trajectory::Trajectory;
use crate::error::Result;
use crate::model::Draw;
use crate::random::Random;

pub(super) struct AgentEpisode {
    order: Rc<GroupOrder>,
    member: Member,
    pub(super) key: String,
    trajectory: Trajectory,
    transcript: Transcript,
    last_refusal: Option<String>,
    /// Since when no call has been under way, by the player's clock.
    pub(super) idle_since: Option<Instant>,
    pub(super) stopwatch: Stopwatch,
}

/// A request that the episode has room for.
struct Admitted {
    request: Arc<ChatRequest>,
    history: History,
    context: Context,
    /// The most tokens in its reply,
    limit: usize,
    /// and the most that it adds to the episode's sequences.
    reserved: usize,
}

/// The tokens that a reply is to follow.
struct Context {
    /// The call whose reply they go on from.
    parent: Option<usize>,
    /// How many of them lead up to the end of that reply.
    earlier: usize,
    tokens: Vec<u32>,
}

impl AgentEpisode {
    pub(super) fn new(
        order: Rc<GroupOrder>,
        member: Member,
        restart: u32,
        key: String,
        now: Instant,
    ) -> Self {
        Self {
            trajectory: order.trajectory(member, restart),
            stopwatch: Stopwatch::start(&order),
            transcript: Transcript::default(),
            last_refusal: None,
            idle_since: Some(now),
            order,
            member,
            key,
        }
    }

    pub(super) fn problem(&self) -> Problem<'_> {
        self.order.problem(self.member)
    }

    /// Begins the reply to `call`, or refuses it.
    pub(super) fn take(
        &mut self,
        call: Call,
        completer: &mut Completer,
        settings: &Settings,
    ) -> Result<()> {
        let Call { episode, request, caller } = call;
        // After a refusal of one of its choices, a request is not worked on again for each.
        if caller.choice > 0 && caller.departure.has_happened() {
            return Ok(());
        }
        let Admitted { request, history, context, limit, reserved } =
            match request.and_then(|request| self.admit(request, completer, settings)) {
                Ok(admitted) => admitted,
                Err(refusal) => {
                    self.refuse(caller, refusal);
                    return Ok(());
                }
            };
        for parameter in request.overridden_at(settings.sampling.temperature) {
            *self.trajectory.notes.calls.overridden.entry(parameter.into()).or_default() += 1;
        }
        if self.idle_since.take().is_some() {
            self.stopwatch.pass_to_model();
        }
        self.last_refusal = None;
        let seed =
            Random::stream(self.member.sampler_seed, self.transcript.calls() as u64).next_u64();
        let asked = Asked {
            history,
            choice: caller.choice,
            parent: context.parent,
            given: context.tokens[context.earlier..].to_vec(),
            reserved,
            limit,
            is_streamed: request.is_streamed,
            is_retry: request.is_retry,
            departure: caller.departure.clone(),
        };
        let prompt = context.tokens;
        let completion =
            Completion { request, caller, episode, prompt, limit, seed, draw: Draw::default() };
        self.transcript.ask(completer.start(completion)?, asked);
        Ok(())
    }

    fn admit(
        &self,
        request: Arc<ChatRequest>,
        completer: &Completer,
        settings: &Settings,
    ) -> Result<Admitted, Refusal> {
        let histories = History::of(&request);
        let context = self.context(&request, &histories, completer)?;
        let wanted = request.max_tokens.unwrap_or(usize::MAX).min(settings.sampling.max_new_tokens);
        let limit = completer.limit(&context.tokens, wanted);
        let reserved = self.reserve(&context, limit, settings)?;
        Ok(Admitted {
            history: histories[request.messages.len()],
            request,
            context,
            limit,
            reserved,
        })
    }

    fn refuse(&mut self, caller: Caller, refusal: Refusal) {
        *self.trajectory.notes.calls.outcomes.entry(refusal.code.into()).or_default() += 1;
        self.last_refusal = Some(refusal.message.clone());
        caller.refuse(refusal);
    }

    /// What was sampled stays as it is, as far as the agent's history has.
    fn context(
        &self,
        request: &ChatRequest,
        histories: &[History],
        completer: &Completer,
    ) -> Result<Context, Refusal> {
        if let Some(parent) = self.transcript.parent(histories) {
            let earlier = self.transcript.tokens(parent.call);
            // A template may refuse part of a chat, or make the whole of it shorter.
            if let Ok(tokens) = completer.prompt(request, &earlier, parent.messages) {
                return Ok(Context { parent: Some(parent.call), earlier: earlier.len(), tokens });
            }
        }
        Ok(Context { parent: None, earlier: 0, tokens: completer.prompt(request, &[], 0)? })
    }

    /// The most tokens that a reply of `limit` tokens adds to the episode, if it has room for them.
    fn reserve(
        &self,
        context: &Context,
        limit: usize,
        settings: &Settings,
    ) -> Result<usize, Refusal> {
        let most_calls = settings.agent.max_calls;
        if self.transcript.calls() >= most_calls {
            let message =
                format!("an episode has at most {most_calls} calls: raise agent.max_calls");
            return Err(Refusal::bad_request("too_many_calls", message));
        }
        let extends = context.parent.is_some_and(|parent| !self.transcript.is_continued(parent));
        let reserved = context.tokens.len() + limit - if extends { context.earlier } else { 0 };
        let most_tokens = settings.max_episode_tokens();
        if self.transcript.reserved_tokens() + reserved > most_tokens {
            let message = format!(
                "an episode's sequences have at most {most_tokens} tokens together: raise agent.max_episode_tokens"
            );
            return Err(Refusal::bad_request("too_many_tokens", message));
        }
        Ok(reserved)
    }

    pub(super) fn answer(&mut self, ended: Ended, now: Instant) {
        self.transcript.answer(ended);
        if !self.transcript.has_call_under_way() {
            self.stopwatch.pass_to_environment();
            self.idle_since = Some(now);
        }
    }

    /// Its record, once the agent has ended it with `reply` and no call is under way.
    pub(super) fn finish(self, reply: Reply, settings: &Settings) -> Trajectory {
        let Self { mut trajectory, transcript, stopwatch, last_refusal, .. } = self;
        stopwatch.stop(&mut trajectory);
        transcript.write_into(&mut trajectory);
        let weights = &settings.agent.weights;
        let mut earnings = Earnings::default();
        let failure = match (reply.failure, earnings.add(reply.rewards, weights)) {
            (Some(failure), _) => failure,
            (_, Err(error)) => Failure::new(Fault::NoReward, &error.to_string()),
            _ if earnings.is_empty() => Failure::new(Fault::NoReward, "it gave no reward"),
            _ if trajectory.spans.is_empty() => {
                Failure::new(Fault::Error, "it got no reply from the model at OPENAI_BASE_URL")
            }
            _ => {
                earnings.pay(&mut trajectory, weights);
                return trajectory;
            }
        };
        trajectory.notes.failure = Some(match last_refusal {
            Some(refusal) => Failure::new(
                failure.reason,
                &format!("{:.200}; its last call was refused: {refusal}", failure.cause),
            ),
            None => failure,
        });
        trajectory
    }
}
