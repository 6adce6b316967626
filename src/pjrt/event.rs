//! Events: the end of a transfer or of an execution.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Instant;

use pjrt_sys::{PJRT_Error, PJRT_Event};

use super::queue::Places;
use super::{Client, Plugin};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Event {
    client: Client,
    raw: *mut PJRT_Event,
}

// SAFETY: an event may be awaited and destroyed on any thread.
unsafe impl Send for Event {}

struct Listener {
    plugin: Plugin,
    sender: SyncSender<Result<Instant>>,
    /// Free again once the last device has ended, whether or not anybody waits for that.
    _places: Arc<Places>,
}

impl Event {
    /// # Safety
    /// `raw` is an event of `client` that the caller owns.
    pub(super) unsafe fn new(client: &Client, raw: *mut PJRT_Event) -> Self {
        Self { client: client.clone(), raw }
    }

    pub(super) fn wait(&self) -> Result<()> {
        let (plugin, event) = (self.client.0.plugin, self.raw);
        // SAFETY: the event is alive.
        unsafe { call!(plugin, PJRT_Event_Await { event }) }.map(drop)
    }

    /// Drops `held` once the event has fired, or never if the plugin cannot tell.
    pub(super) fn drop_after<T: Send + 'static>(self, held: T) -> Result<()> {
        unsafe extern "C" fn ready<T>(error: *mut PJRT_Error, held: *mut c_void) {
            // SAFETY: the plugin calls this once, with the box below and an error for us to free.
            unsafe {
                let (plugin, _) = *Box::from_raw(held.cast::<(Plugin, T)>());
                let _ = plugin.check("a transfer", error);
            }
        }

        let (plugin, event) = (self.client.0.plugin, self.raw);
        let user_arg = Box::into_raw(Box::new((plugin, held))).cast();
        // SAFETY: the event is alive, and the callback takes the box that it is given.
        unsafe { call!(plugin, PJRT_Event_OnReady { event, callback: Some(ready::<T>), user_arg }) }
            .map(drop)
    }

    fn is_ready(&self) -> bool {
        let (plugin, event) = (self.client.0.plugin, self.raw);
        // SAFETY: the event is alive.
        unsafe { call!(plugin, PJRT_Event_IsReady { event }) }.is_ok_and(|it| it.is_ready)
    }

    fn notify(&self, sender: SyncSender<Result<Instant>>, places: Arc<Places>) -> Result<()> {
        unsafe extern "C" fn ready(error: *mut PJRT_Error, listener: *mut c_void) {
            let now = Instant::now();
            // SAFETY: the plugin calls this once, with the box below and an error for us to free.
            let (outcome, sender) = unsafe {
                let Listener { plugin, sender, .. } = *Box::from_raw(listener.cast::<Listener>());
                (plugin.check("execution", error), sender)
            };
            // Nobody listens once the completion has been dropped.
            let _ = sender.try_send(outcome.map(|()| now));
        }

        let (plugin, event) = (self.client.0.plugin, self.raw);
        let user_arg = Box::into_raw(Box::new(Listener { plugin, sender, _places: places })).cast();
        // SAFETY: the event is alive, and the callback takes the box.
        let registered =
            unsafe { call!(plugin, PJRT_Event_OnReady { event, callback: Some(ready), user_arg }) };
        registered.map(drop)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let (plugin, event) = (self.client.0.plugin, self.raw);
        // SAFETY: the event is ours, and is not used again.
        let _ = unsafe { call!(plugin, PJRT_Event_Destroy { event }) };
    }
}

/// The end of a queued execution on all of its devices. Dropping it cancels nothing.
pub struct Completion {
    events: Vec<Event>,
    ends: Ends,
}

enum Ends {
    /// It was over when the plugin returned, and a listener would cost much of a small call.
    Past(Instant),
    Coming(Receiver<Result<Instant>>),
}

impl Completion {
    pub(super) fn new(events: Vec<Event>, places: Places) -> Result<Self> {
        if events.iter().all(Event::is_ready) {
            return Ok(Self { events, ends: Ends::Past(Instant::now()) });
        }
        let (sender, ends) = sync_channel(events.len());
        let places = Arc::new(places);
        events.iter().try_for_each(|event| event.notify(sender.clone(), Arc::clone(&places)))?;
        Ok(Self { events, ends: Ends::Coming(ends) })
    }

    /// Waits, and returns when the last device finished. The plugin's own thread notes that
    /// time, so it does not depend on when the caller gets to ask.
    pub fn wait(self) -> Result<Instant> {
        let ends = match self.ends {
            Ends::Past(end) => return self.events.iter().try_for_each(Event::wait).map(|()| end),
            Ends::Coming(ends) => ends,
        };
        let lost = || Error::new(ErrorKind::Device, "the plugin dropped an execution");
        let mut last = None;
        for _ in &self.events {
            last = last.max(Some(ends.recv().map_err(|_| lost())??));
        }
        last.ok_or_else(lost)
    }
}
