use std::cell::Cell;
use std::ffi::{OsStr, c_char, c_void};
use std::path::Path;
use std::process::Command;

use serde::Serialize;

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
/// In self-play, a match between two networks has ended. Its text is JSON.
pub const KF_EVENT_RATED: u64 = 6;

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
    /// The settings as JSON, which are required: for agents those of `keepfed train`, with actors.command.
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
        let callbacks = Callbacks::new(config);
        let observe = |event: Event<'_>| match event {
            Event::Note(note) => callbacks.note(note),
            Event::Step(it) => callbacks.report(KF_EVENT_STEP, it, it.step, it.reward),
            Event::HeldOut(it) => {
                let reward = it.held_out_reward.unwrap_or(f64::NAN);
                callbacks.report(KF_EVENT_HELD_OUT, it, it.step, reward);
            }
            Event::Saved(path) => callbacks.saved(path),
            _ => {}
        };
        let host = Host::new(|| Command::new(program)).observe(observe);
        let host = host.interrupted(|| callbacks.has_stopped()).resume(resume);
        let summary = agent::train(&settings, host)?;
        callbacks.end(&summary, summary.steps, summary.final_reward);
        Ok(())
    })
}

/// The caller's side of a run.
pub(super) struct Callbacks {
    config: kf_learner_config,
    has_stopped: Cell<bool>,
}

impl Callbacks {
    /// The callbacks of `config` are as the header says.
    pub(super) unsafe fn new(config: kf_learner_config) -> Self {
        Self { config, has_stopped: Cell::new(false) }
    }

    pub(super) fn note(&self, note: &str) {
        log(note);
        self.tell(KF_EVENT_NOTE, note.as_ref(), 0, f64::NAN);
    }

    pub(super) fn saved(&self, checkpoint: &Path) {
        self.tell(KF_EVENT_SAVED, checkpoint.as_ref(), 0, f64::NAN);
    }

    pub(super) fn report(&self, kind: u64, value: &impl Serialize, step: u64, reward: f64) {
        let json = serde_json::to_string(value).expect("numbers, and paths that came from JSON");
        self.tell(kind, json.as_ref(), step, reward);
    }

    pub(super) fn end(&self, summary: &impl Serialize, steps: u64, reward: f64) {
        self.report(KF_EVENT_SUMMARY, summary, steps, reward);
    }

    pub(super) fn has_stopped(&self) -> bool {
        let kf_learner_config { should_stop, context, .. } = self.config;
        // SAFETY: the promise of `new`.
        let is_asked = || should_stop.is_some_and(|ask| unsafe { ask(context) } != 0);
        self.has_stopped.set(self.has_stopped.get() || is_asked());
        self.has_stopped.get()
    }

    fn tell(&self, kind: u64, text: &OsStr, step: u64, reward: f64) {
        let Some(on_event) = self.config.on_event else { return };
        let text = c_string(text);
        let event =
            kf_event { size: size_of::<kf_event>(), kind, text: text.as_ptr(), step, reward };
        // SAFETY: the promise of `new`.
        unsafe { on_event(self.config.context, &event) };
    }
}
