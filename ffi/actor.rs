use std::ffi::{CString, c_char};
use std::time::Duration;

use super::boundary::{empty, free, guard, kf_status};
use super::pointers::{c_string, give, set};
use crate::agent::{Actor, Request};

/// Answer with kf_actor_begin, before you ask for more.
pub const KF_REQUEST_PROMPT: u32 = 1;
/// Answer with kf_actor_observe, _finish or _abandon, at any later time and in any order.
pub const KF_REQUEST_TURN: u32 = 2;

/// This process as an actor of the learner that started it through actors.command. The library
/// samples with the newest weights and sends the episodes; you make the prompts and the rewards.
pub struct kf_actor {
    actor: Actor,
    data: CString,
}

#[repr(C)]
pub struct kf_request {
    pub size: usize,
    /// A KF_REQUEST_ constant.
    pub kind: u32,
    /// Of a turn: a number below actors.sampler.slots, which is used again after the episode.
    pub episode: u32,
    /// The prompt's number. Those that are held out follow those that are trained on.
    pub prompt: u64,
    /// As JSON: the prompt's record in its file, or else its number.
    pub data: *const c_char,
    /// For chance in your environment: one for each group's prompt, and one for each episode.
    pub seed: u64,
    /// Of a turn: the whole episode so far. The model has just drawn the tokens from `start` on.
    pub tokens: *const u32,
    pub length: usize,
    pub start: usize,
    /// The most tokens that your prompt or observation may have. At 0 the episode cannot go on.
    pub room: usize,
}

/// Joins the learner, whose link is standard input, and compiles the sampler.
/// Ownership: gives `actor`. Threads: any, but a process joins only once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_actor_attach(actor: *mut *mut kf_actor) -> kf_status {
    guard(|| give(output!(actor), kf_actor { actor: Actor::attach()?, data: CString::default() }))
}

/// Ownership: takes `actor`. Threads: one per actor.
#[unsafe(no_mangle)]
pub extern "C" fn kf_actor_free(actor: Option<Box<kf_actor>>) {
    free(actor);
}

/// Plays until it needs something from you, or is KF_EMPTY after the timeout and the model's step.
/// KF_STOPPED says that the learner has ended: leave, or be killed five seconds later. Under a
/// task other than "own" it never asks for anything.
/// Ownership: lends what `request` points to until the actor's next call. Threads: one per actor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_actor_next(
    actor: Option<&mut kf_actor>,
    timeout_ns: u64,
    request: *mut kf_request,
) -> kf_status {
    with!(|actor| {
        let request = arg!(sized_output(request));
        let next = actor.actor.next(Duration::from_nanos(timeout_ns))?;
        let (problem, turn) = match next.ok_or(empty("no request came"))? {
            Request::Prompt(problem) => (problem, None),
            Request::Turn(turn) => (turn.problem, Some(turn)),
        };
        if actor.data.as_bytes() != problem.data.as_bytes() {
            actor.data = c_string(problem.data);
        }
        let tokens = turn.map_or(&[][..], |turn| turn.tokens);
        let filled = kf_request {
            size: size_of::<kf_request>(),
            kind: turn.map_or(KF_REQUEST_PROMPT, |_| KF_REQUEST_TURN),
            episode: turn.map_or(0, |_| problem.slot as u32),
            prompt: problem.number as u64,
            data: actor.data.as_ptr(),
            seed: turn.map_or(problem.seed, |_| problem.episode_seed),
            tokens: tokens.as_ptr(),
            length: tokens.len(),
            start: turn.map_or(0, |turn| turn.start),
            room: problem.room,
        };
        set(request, filled)
    })
}

/// Gives the prompt that was asked for. All episodes of its group start with it.
/// Ownership: borrows. Threads: one per actor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_actor_begin(
    actor: Option<&mut kf_actor>,
    tokens: *const u32,
    length: usize,
) -> kf_status {
    with!(|actor| Ok(actor.actor.begin(arg!(array(tokens, length)))?))
}

/// Appends your reply to a turn, which carries no loss. The model then has another turn.
/// Ownership: borrows. Threads: one per actor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_actor_observe(
    actor: Option<&mut kf_actor>,
    episode: u32,
    tokens: *const u32,
    length: usize,
) -> kf_status {
    with!(|actor| Ok(actor.actor.observe(episode as usize, arg!(array(tokens, length)))?))
}

/// Ends an episode with its reward.
/// Ownership: borrows. Threads: one per actor.
#[unsafe(no_mangle)]
pub extern "C" fn kf_actor_finish(
    actor: Option<&mut kf_actor>,
    episode: u32,
    reward: f64,
) -> kf_status {
    with!(|actor| Ok(actor.actor.finish(episode as usize, reward)?))
}

/// Ends an episode that could not be scored. It is not trained on.
/// Ownership: borrows. Threads: one per actor.
#[unsafe(no_mangle)]
pub extern "C" fn kf_actor_abandon(actor: Option<&mut kf_actor>, episode: u32) -> kf_status {
    with!(|actor| Ok(actor.actor.abandon(episode as usize)?))
}
