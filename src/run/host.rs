//! What a run needs from the program that it is in.

use std::process::Command;
use std::rc::Rc;

use super::Written;
use crate::error::{Error, ErrorKind, Result};
use crate::spmd::DeviceSettings;

/// The program that a run is in. Each recipe has its own kind, which observes its own events.
pub struct Host<'a, Observer: ?Sized> {
    worker: Rc<dyn Fn() -> Command + 'a>,
    pub(crate) observe: Box<Observer>,
    pub(crate) interrupted: Box<dyn Fn() -> bool + 'a>,
    pub(crate) resume: bool,
    pub(crate) written: Option<Written>,
}

impl<'a, Observer: ?Sized> Host<'a, Observer> {
    pub(crate) fn with(worker: impl Fn() -> Command + 'a, observe: Box<Observer>) -> Self {
        Self {
            worker: Rc::new(worker),
            observe,
            interrupted: Box::new(|| false),
            resume: false,
            written: None,
        }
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

    pub(crate) fn with_worker(self, worker: impl Fn() -> Command + 'a) -> Self {
        Self { worker: Rc::new(worker), ..self }
    }

    /// This host for one attempt at the run. `observer` boxes the observer that it is given.
    pub(crate) fn lend<'b, Lent: ?Sized>(
        &'b mut self,
        observer: impl FnOnce(&'b mut Observer) -> Box<Lent>,
    ) -> Host<'b, Lent> {
        let Self { worker, observe, interrupted, resume, written } = self;
        Host {
            worker: Rc::clone(worker),
            observe: observer(observe),
            interrupted: Box::new(&**interrupted),
            resume: *resume,
            written: written.clone(),
        }
    }

    /// Gives `error` back unless it came from a failed device that `device` can do without. Then
    /// the next attempt resumes on the others, and this returns the warning for the user.
    pub(crate) fn recover(&mut self, error: Error, device: &mut DeviceSettings) -> Result<String> {
        if error.kind() != ErrorKind::Device {
            return Err(error);
        }
        let Ok(Some((moved, change))) = device.around_failures() else { return Err(error) };
        (*device, self.resume) = (moved, true);
        Ok(format!("warning: {error}; {change}"))
    }

    /// The command of a worker, without the variables of the `learner`'s plugin.
    pub(crate) fn worker(&self, learner: &DeviceSettings) -> Box<dyn Fn() -> Command + 'a> {
        let (worker, withheld) = (Rc::clone(&self.worker), learner.variables());
        Box::new(move || {
            let mut command = worker();
            for name in withheld.keys() {
                command.env_remove(name);
            }
            command
        })
    }
}
