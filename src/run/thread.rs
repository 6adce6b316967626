//! Threads that end with their owner.

use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, JoinHandle};

/// Dropping it waits for the thread to end.
pub(crate) struct JoinedThread(Option<JoinHandle<()>>);

/// A thread with an inbox. Dropping it closes the inbox, and then waits for the thread to end.
pub(crate) struct Service<Message = ()> {
    /// Before the thread, so that it is dropped first.
    inbox: Sender<Message>,
    _thread: JoinedThread,
}

impl JoinedThread {
    pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        Ok(Self(Some(Builder::new().name(name.into()).spawn(work)?)))
    }
}

impl Drop for JoinedThread {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl<M: Send + 'static> Service<M> {
    /// `work` must return once its inbox is closed.
    pub(crate) fn spawn(
        name: &str,
        work: impl FnOnce(Receiver<M>) + Send + 'static,
    ) -> io::Result<Self> {
        let (inbox, messages) = channel();
        Ok(Self { inbox, _thread: JoinedThread::spawn(name, || work(messages))? })
    }

    /// A message for a thread that has ended is dropped.
    pub(crate) fn send(&self, message: M) {
        let _ = self.inbox.send(message);
    }
}
