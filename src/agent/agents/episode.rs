//! One episode of an agent while it is played.

use std::rc::Rc;
use std::time::Instant;

use super::transcript::{Asked, History, Transcript};
use crate::agent::Settings;
use crate::agent::endpoint::{Call, ChatRequest, Completer, Completion, Ended, Refusal};
use crate::agent::environment::{Failure, Fault, Problem, Reply};
use crate::agent::order::{GroupOrder, Member};
use crate::agent::player::Earnings;
use crate::agent::trajectory::Trajectory;
use crate::error::Result;
use crate::model::Draw;
use crate::random::Random;
use crate::run::sizing::EpisodeTiming;

pub(super) struct AgentEpisode {
    order: Rc<GroupOrder>,
    member: Member,
    pub(super) key: String,
    trajectory: Trajectory,
    transcript: Transcript,
    last_refusal: Option<String>,
    /// Since when no call has been under way, by the player's clock.
    pub(super) idle_since: Option<Instant>,
    pub(super) timing: EpisodeTiming,
    /// When it last passed between the model and the agent.
    passed: Instant,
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
            trajectory: Trajectory {
                restart,
                group: order.group,
                member: member.number,
                ..Default::default()
            },
            timing: EpisodeTiming {
                queue: order.received.elapsed().as_secs_f32(),
                ..Default::default()
            },
            transcript: Transcript::default(),
            last_refusal: None,
            idle_since: Some(now),
            passed: Instant::now(),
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
        let admitted = request.and_then(|request| {
            let histories = History::of(&request);
            let context = self.context(&request, &histories, completer)?;
            let asked =
                request.max_tokens.unwrap_or(usize::MAX).min(settings.sampling.max_new_tokens);
            let limit = asked.min(settings.max_tokens() - context.tokens.len());
            let reserved = self.reserve(&context, limit, settings)?;
            Ok((histories[request.messages.len()], request, context, limit, reserved))
        });
        let (history, request, context, limit, reserved) = match admitted {
            Ok(admitted) => admitted,
            Err(refusal) => {
                *self.trajectory.notes.calls.outcomes.entry(refusal.code.into()).or_default() += 1;
                self.last_refusal = Some(refusal.message.clone());
                caller.refuse(refusal);
                return Ok(());
            }
        };
        for parameter in request.overridden_at(settings.sampling.temperature) {
            *self.trajectory.notes.calls.overridden.entry(parameter.into()).or_default() += 1;
        }
        if self.idle_since.take().is_some() {
            self.timing.environment += self.pass();
        }
        self.last_refusal = None;
        let seed =
            Random::stream(self.member.sampler_seed, self.transcript.calls() as u64).next_u64();
        let asked = Asked {
            number: 0,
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
        self.transcript.ask(Asked { number: completer.start(completion)?, ..asked });
        Ok(())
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
            self.timing.sampling += self.pass();
            self.idle_since = Some(now);
        }
    }

    /// Its record, once the agent has ended it with `reply` and no call is under way.
    pub(super) fn finish(mut self, reply: Reply, settings: &Settings) -> Trajectory {
        self.timing.environment += self.pass();
        let Self { mut trajectory, transcript, timing, last_refusal, .. } = self;
        transcript.write_into(&mut trajectory);
        trajectory.notes.timing = (trajectory.member == 0).then_some(timing);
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

    /// The seconds since the last call of this.
    fn pass(&mut self) -> f32 {
        let now = Instant::now();
        (now - std::mem::replace(&mut self.passed, now)).as_secs_f32()
    }
}
