use std::ffi::{c_char, c_void};
use std::process::Command;

use super::boundary::{guard, kf_status, log};
use super::pointers::{c_string, flag};
use crate::Error;
use crate::agent::{self, Event, Host, Settings};

/// A phase begins, or something deserves attention. Its text is for people.
pub const KF_EVENT_NOTE: u64 = 1;
/// A step has ended. Its text is its line of metrics.jsonl.
pub const KF_EVENT_STEP: u64 = 2;
/// An evaluation on the held-out prompts has ended. Its text is JSON too.
pub const KF_EVENT_HELD_OUT: u64 = 3;
/// A checkpoint is on disk. Its text is the path.
pub const KF_EVENT_SAVED: u64 = 4;
/// The run has ended well, and this is its last event. Its text is the summary, as JSON.
pub const KF_EVENT_SUMMARY: u64 = 5;

/// Skip a kind that you do not know: later releases may add more.
#[repr(C)]
pub struct kf_event {
    pub size: usize,
    pub kind: u64,
    pub text: *const c_char,
    pub step: u64,
    /// The mean: of the step, of the evaluation, or of the run's last 20 steps. Or else NaN.
    pub reward: f64,
}

#[repr(C)]
pub struct kf_learner_config {
    pub size: usize,
    /// The settings of `keepfed train` as JSON, with actors.command. Required.
    pub settings: *const c_char,
    /// 1 goes on from the newest checkpoint in run_dir.
    pub resume: u64,
    /// The callbacks may be NULL. They run on the calling thread, which feeds the device: be quick.
    pub context: *mut c_void,
    pub on_event: Option<unsafe extern "C" fn(context: *mut c_void, event: *const kf_event)>,
    /// Asked many times a second. Once it is not 0, the run ends its queued steps and saves.
    pub should_stop: Option<unsafe extern "C" fn(context: *mut c_void) -> i32>,
}

/// Trains until a limit under "stop" is met, or it is asked to stop; both are KF_OK. It
/// starts the actors, each a process that calls kf_actor_attach, and they end with the call.
/// Ownership: lends each event during its callback. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_learner_run(config: *const kf_learner_config) -> kf_status {
    guard(|| {
        let config = arg!(settings(config));
        let settings: Settings = serde_json::from_str(arg!(text(config.settings)))
            .map_err(|error| Error::invalid(format!("settings: {error}")))?;
        let resume = flag(config.resume, "resume")?;
        let [program, ..] = &settings.actors.command[..] else {
            let advice = "set actors.command to a program that calls kf_actor_attach";
            return Err(Error::invalid(advice).into());
        };
        let tell = |kind, text: &std::ffi::OsStr, step, reward| {
            if let Some(on_event) = config.on_event {
                let size = size_of::<kf_event>();
                let text = c_string(text);
                let event = kf_event { size, kind, text: text.as_ptr(), step, reward };
                on_event(config.context, &event);
            }
        };
        let observe = |event: Event<'_>| match event {
            Event::Note(note) => {
                log(note);
                tell(KF_EVENT_NOTE, note.as_ref(), 0, f64::NAN);
            }
            Event::Step(it) => tell(KF_EVENT_STEP, json(it).as_ref(), it.step, it.reward),
            Event::HeldOut(it) => {
                let reward = it.held_out_reward.unwrap_or(f64::NAN);
                tell(KF_EVENT_HELD_OUT, json(it).as_ref(), it.step, reward);
            }
            Event::Saved(path) => tell(KF_EVENT_SAVED, path.as_ref(), 0, f64::NAN),
            _ => {}
        };
        let has_stopped = std::cell::Cell::new(false);
        let interrupted = || {
            let is_asked = || config.should_stop.is_some_and(|ask| ask(config.context) != 0);
            has_stopped.set(has_stopped.get() || is_asked());
            has_stopped.get()
        };
        let host = Host::new(|| Command::new(program)).observe(observe).interrupted(interrupted);
        let summary = agent::train(&settings, host.resume(resume))?;
        tell(KF_EVENT_SUMMARY, json(&summary).as_ref(), summary.steps, summary.final_reward);
        Ok(())
    })
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("numbers, and paths that came from JSON")
}
