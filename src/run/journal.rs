//! A thread that writes a run's folder, so that the one that feeds the device never waits for a disk.
//!
//! It writes in the order that it is given. A checkpoint waits for all that came before it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, SyncSender, TryRecvError, channel, sync_channel};

use serde::Serialize;

use super::JoinedThread;
use super::events::{self, EventFile};
use super::folder::{METRICS, series_of, series_section};
use super::json_lines::{append_to, read_lines, write_line, write_versioned_line};
use super::sizing::{self, StepTiming, TimingLine};
use super::timeline::{self, Stretch, TimelineEntry};
use crate::error::{At, Error, ErrorKind, Result};

/// Behind this many writes the learner waits after all, since nothing may be lost.
const MOST_QUEUED: usize = 1024;

/// It returns notes for the user. An error ends the run.
type Write = Box<dyn FnOnce(&mut OpenFiles) -> Result<Vec<String>> + Send>;

/// Hands writes to the thread. Clones share it. The default drops them, for a run with no folder.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    /// `None` in the queue ends the thread.
    queue: Option<SyncSender<Option<Write>>>,
}

/// A place in the journal's queue.
pub(super) struct JournalMark(Receiver<()>);

/// The thread. Dropping it waits until all is written.
pub(super) struct JournalThread {
    pub(super) journal: Journal,
    notes: Receiver<Result<String>>,
    _thread: JoinedThread,
}

/// The files that grow with each step.
struct OpenFiles {
    run: PathBuf,
    metrics: File,
    timeline: File,
    timings: File,
    /// Begun with the first line, so that a start that fails leaves none.
    events: Option<EventFile>,
    restart: u32,
    first_step: u64,
    /// That of the run's first evaluation, once it has been needed.
    first_series: Option<String>,
}

impl Journal {
    /// Whether anything is written, so that it is worth preparing.
    pub(crate) fn is_on(&self) -> bool {
        self.queue.is_some()
    }

    /// Does `write` in its turn. It returns notes for the user, and its failure ends the run.
    pub(crate) fn write(&self, write: impl FnOnce() -> Result<Vec<String>> + Send + 'static) {
        self.enqueue(|_| write());
    }

    /// Appends a line to `metrics.jsonl`. TensorBoard gets its numbers under `section`.
    pub(crate) fn add_metrics(&self, section: &'static str, line: impl Serialize + Send + 'static) {
        self.enqueue(move |files| files.add_metrics(section, &line).map(|()| Vec::new()));
    }

    /// Appends what `line` makes, with its format, to the file `name`.
    pub(crate) fn add_line<T: Serialize>(
        &self,
        name: &'static str,
        line: impl FnOnce() -> T + Send + 'static,
    ) {
        self.enqueue(move |files| {
            let path = files.run.join(name);
            write_versioned_line(&append_to(&path)?, &line()).at(path.display())?;
            Ok(Vec::new())
        });
    }

    /// A step that used no episodes says nothing of the workers, and is left out.
    pub(crate) fn add_step_timing(&self, step: StepTiming) {
        if step.used > 0.0 {
            self.add_timing(TimingLine::Step(step));
        }
    }

    pub(super) fn add_timing(&self, line: TimingLine) {
        self.enqueue(move |files| {
            write_line(&files.timings, &line).at(files.run.join(sizing::FILE).display())?;
            Ok(Vec::new())
        });
    }

    pub(super) fn add_stretch(&self, lane: impl Into<String>, stretch: Stretch) {
        let entry = TimelineEntry { lane: lane.into(), stretch };
        self.enqueue(move |files| {
            // A disk that fails is reported by the metrics, which lie beside it.
            let _ = write_versioned_line(&files.timeline, &entry);
            Ok(Vec::new())
        });
    }

    /// The place after all that has been handed over.
    pub(super) fn mark(&self) -> JournalMark {
        let (passed, mark) = channel();
        self.enqueue(move |_| {
            drop(passed);
            Ok(Vec::new())
        });
        JournalMark(mark)
    }

    fn enqueue(&self, write: impl FnOnce(&mut OpenFiles) -> Result<Vec<String>> + Send + 'static) {
        // Only a worker's last stretch can come after the thread has ended.
        let _ = self.queue.as_ref().map(|queue| queue.send(Some(Box::new(write))));
    }
}

impl JournalMark {
    /// Waits until the thread has come this far.
    pub(super) fn wait(self) {
        let _ = self.0.recv();
    }
}

impl JournalThread {
    /// For the start of this `restart` in the folder `run`, which goes on from `first_step`.
    pub(super) fn start(run: &Path, restart: u32, first_step: u64) -> Result<Self> {
        let files = OpenFiles {
            run: run.to_owned(),
            metrics: append_to(&run.join(METRICS))?,
            timeline: append_to(&run.join(timeline::FILE))?,
            timings: append_to(&run.join(sizing::FILE))?,
            events: None,
            restart,
            first_step,
            first_series: None,
        };
        let (queue, writes) = sync_channel(MOST_QUEUED);
        let (teller, notes) = channel();
        let _thread = JoinedThread::spawn("journal", move || write_all(files, &writes, &teller))?;
        Ok(Self { journal: Journal { queue: Some(queue) }, notes, _thread })
    }

    /// What the thread has to say next: a note for the user, or a failure.
    pub(super) fn next_note(&self) -> Option<Result<String>> {
        match self.notes.try_recv() {
            Err(TryRecvError::Disconnected) => {
                Some(Err(Error::new(ErrorKind::Io, "the thread that writes run_dir has crashed")))
            }
            note => note.ok(),
        }
    }
}

impl Drop for JournalThread {
    fn drop(&mut self) {
        let _ = self.journal.queue.as_ref().map(|queue| queue.send(None));
    }
}

fn write_all(
    mut files: OpenFiles,
    writes: &Receiver<Option<Write>>,
    teller: &Sender<Result<String>>,
) {
    while let Ok(Some(write)) = writes.recv() {
        let _ = match write(&mut files) {
            Ok(notes) => notes.into_iter().try_for_each(|note| teller.send(Ok(note))),
            Err(error) => teller.send(Err(error)),
        };
    }
}

impl OpenFiles {
    fn add_metrics(&mut self, section: &str, line: &impl Serialize) -> Result<()> {
        write_line(&self.metrics, line).at(self.run.join(METRICS).display())?;
        let line = serde_json::to_value(line).map_err(io::Error::from)?;
        let section = match line["series"].as_str() {
            Some(series) => series_section(section, series, self.first_series()?),
            None => section.to_owned(),
        };
        let mut add = || {
            let events = match &mut self.events {
                Some(events) => events,
                none => none.insert(EventFile::create(&self.run, self.restart, self.first_step)?),
            };
            events.add(&section, &line)
        };
        add().at(self.run.join(events::FOLDER).display())
    }

    fn first_series(&mut self) -> Result<&str> {
        if self.first_series.is_none() {
            read_lines(&self.run.join(METRICS), |line: serde_json::Value| {
                if self.first_series.is_none() {
                    self.first_series = series_of(&line).map(String::from);
                }
            })?;
        }
        Ok(self.first_series.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_disk_that_hangs_holds_up_only_the_writes_behind_it() {
        let run = tempfile::tempdir().unwrap();
        let metrics = || std::fs::read_to_string(run.path().join(METRICS)).unwrap();
        let thread = JournalThread::start(run.path(), 0, 0).unwrap();
        let (release, hang) = channel::<()>();
        thread.journal.write(move || Ok(hang.iter().map(|()| "awake".into()).collect()));
        thread.journal.add_metrics("train", json!({"step": 1}));
        thread.journal.write(|| Err(Error::invalid("no room")));
        thread.journal.add_metrics("train", json!({"step": 2}));
        let mark = thread.journal.mark();
        assert_eq!(metrics(), "");

        release.send(()).unwrap();
        drop(release);
        mark.wait();
        assert_eq!(metrics(), "{\"step\":1}\n{\"step\":2}\n");
        let heard = thread.notes.try_iter().map(|note| note.map_err(|error| error.to_string()));
        assert_eq!(Vec::from_iter(heard), [Ok("awake".into()), Err("no room".into())]);

        thread.journal.write(|| panic!("a bug in a write"));
        assert!(thread.notes.recv().is_err());
        assert!(thread.next_note().unwrap().is_err(), "later writes would be lost in silence");
    }
}
