//! What a run needs from the program that it is in.

use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use super::{RunSettings, Written, command_of};
use crate::error::{Error, ErrorKind, Result};
use crate::spmd::DeviceSettings;

/// A recipe's `Event`, of any lifetime. A run makes these two kinds itself.
#[doc(hidden)]
pub trait Events: 'static {
    type Event<'e>;

    fn note(text: &str) -> Self::Event<'_>;

    fn saved(checkpoint: &Path) -> Self::Event<'_>;
}

type WorkerCommand<'a> = Box<dyn Fn() -> Command + 'a>;
type EventObserver<'a, E> = dyn FnMut(<E as Events>::Event<'_>) + 'a;

/// The program that a run is in. Use it as [`agent::Host`](crate::agent::Host) or
/// [`zero::Host`](crate::zero::Host), which observe their own events.
pub struct Host<'a, E: Events> {
    worker: Rc<dyn Fn() -> Command + 'a>,
    observer: Box<EventObserver<'a, E>>,
    interrupted: Box<dyn Fn() -> bool + 'a>,
    pub(crate) resume: bool,
    pub(super) written: Option<Written>,
}

impl<'a, E: Events> Host<'a, E> {
    /// `worker` gives the command of an actor or a self-play worker. That process calls
    /// [`agent::act`](crate::agent::act), [`Actor::attach`](crate::agent::Actor::attach) or
    /// [`zero::work`](crate::zero::work).
    pub fn new(worker: impl Fn() -> Command + 'a) -> Self {
        Self {
            worker: Rc::new(worker),
            observer: Box::new(|_| {}),
            interrupted: Box::new(|| false),
            resume: false,
            written: None,
        }
    }

    /// Calls `observe` for each event. It runs on the thread that feeds the device, so keep it quick.
    pub fn observe(self, observe: impl FnMut(E::Event<'_>) + 'a) -> Self {
        Self { observer: Box::new(observe), ..self }
    }

    /// Once `interrupted` returns true, the run finishes its queued steps, saves and returns.
    pub fn interrupted(self, interrupted: impl Fn() -> bool + 'a) -> Self {
        Self { interrupted: Box::new(interrupted), ..self }
    }

    /// Whether to go on from the newest checkpoint in `run_dir`.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// What the user wrote to get the settings, for the run's record.
    pub fn written(self, written: Written) -> Self {
        Self { written: Some(written), ..self }
    }

    pub(crate) fn emit(&mut self, event: E::Event<'_>) {
        (self.observer)(event);
    }

    /// Tells the user.
    pub(crate) fn note(&mut self, text: &str) {
        self.emit(E::note(text));
    }

    pub(super) fn is_interrupted(&self) -> bool {
        (self.interrupted)()
    }

    /// This host for a while: for one attempt at the run, or for a run within it.
    pub(crate) fn lend(&mut self) -> Host<'_, E> {
        Host {
            worker: Rc::clone(&self.worker),
            observer: Box::new(&mut *self.observer),
            interrupted: Box::new(&*self.interrupted),
            resume: self.resume,
            written: self.written.clone(),
        }
    }

    /// Gives `error` back unless it came from a failed device that `device` can do without. Then
    /// the next attempt resumes on the others.
    pub(super) fn recover(&mut self, error: Error, device: &mut DeviceSettings) -> Result<()> {
        if error.kind() != ErrorKind::Device {
            return Err(error);
        }
        let Ok(Some((moved, change))) = device.around_failures() else { return Err(error) };
        *device = moved;
        self.resume = true;
        self.note(&format!("warning: {error}; {change}"));
        Ok(())
    }

    /// The command of a worker, without the variables of the `learner`'s plugin. A program that the
    /// `run` names goes before this host's.
    pub(super) fn worker(&self, run: &RunSettings, learner: &DeviceSettings) -> WorkerCommand<'a> {
        let worker = Rc::clone(&self.worker);
        let words = run.workers.command.clone();
        let withheld = learner.variables();
        Box::new(move || {
            let mut command = if words.is_empty() { worker() } else { command_of(&words) };
            for name in withheld.keys() {
                command.env_remove(name);
            }
            command
        })
    }
}
