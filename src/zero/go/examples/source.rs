//! Finding and reading examples, wherever users keep them.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use super::{Example, protobuf};
use crate::error::{At, Error, Result};
use crate::files;
use crate::go::sgf::{self, Record};
use crate::run::Checkpoint;
use crate::zero::go::{GoExamples, NAME};
use crate::zero::progress::SelfPlayProgress;
use crate::zero::window::ExampleWindow;

/// Where examples come from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Source {
    /// A run or a checkpoint, for its window; a file that ends in `.sgf`, or else one of protobuf;
    /// or a folder, for all `.sgf` and `.pb` files below it. Files may be compressed, with `.gz`.
    pub path: PathBuf,
    /// Boards of another size are left out. `None` takes that of the first example.
    pub size: Option<usize>,
    /// For games and messages that name none.
    pub komi: f32,
}

/// What reading tells its caller.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// The number of examples that have been read.
    Read(u64),
    /// Something is broken at the place that this names, and is skipped.
    Skipped(&'a Error),
}

/// What was read.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// The examples.
    pub examples: u64,
    /// What was not used, by kind.
    pub left_out: BTreeMap<&'static str, u64>,
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} examples", self.examples)?;
        let mut left_out = self.left_out.iter();
        left_out.try_for_each(|(kind, count)| write!(formatter, "; skipped {kind}: {count}"))
    }
}

struct ExampleReader<'a> {
    size: Option<usize>,
    komi: f32,
    tally: Tally,
    take: &'a mut dyn FnMut(Example) -> Result<()>,
    observe: &'a mut dyn FnMut(Progress<'_>),
}

impl Source {
    /// The examples at `path`, with a komi of 7.5.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), size: None, komi: 7.5 }
    }

    /// Hands each example to `take`.
    pub(super) fn read(
        &self,
        mut take: impl FnMut(Example) -> Result<()>,
        mut observe: impl FnMut(Progress<'_>),
    ) -> Result<Tally> {
        let Self { path, size, komi } = self;
        let take = &mut take;
        let observe = &mut observe;
        let mut reader =
            ExampleReader { size: *size, komi: *komi, tally: Tally::default(), take, observe };
        let skipped = |error| _ = reader.unless_broken::<()>("damaged checkpoints", Err(error));
        if let Some(checkpoint) = Checkpoint::find(path, skipped).transpose()? {
            let shape = SelfPlayProgress::of(&checkpoint)?.network;
            shape.check_game(NAME).at(path.display())?;
            let window = ExampleWindow::saved(&checkpoint.path, &GoExamples { size: shape.size })?;
            window.records().try_for_each(|bytes| reader.add(Example::decode(bytes)?))?;
        } else if fs::metadata(path).at(path.display())?.is_dir() {
            reader.folder(path)?;
        } else {
            reader.file(path)?;
        }
        Ok(reader.tally)
    }
}

fn has_ending(path: &Path, ending: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.strip_suffix(".gz").unwrap_or(&name).ends_with(ending)
}

impl ExampleReader<'_> {
    fn leave_out(&mut self, kind: &'static str) {
        *self.tally.left_out.entry(kind).or_default() += 1;
    }

    /// The value, unless it is broken.
    fn unless_broken<T>(&mut self, kind: &'static str, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            self.leave_out(kind);
            (self.observe)(Progress::Skipped(error));
        }
        result.ok()
    }

    fn fits(&mut self, size: usize) -> bool {
        *self.size.get_or_insert(size) == size
    }

    fn add(&mut self, example: Example) -> Result<()> {
        if !self.fits(example.view.size) {
            self.leave_out("examples of another size");
            return Ok(());
        }
        self.tally.examples += 1;
        (self.observe)(Progress::Read(self.tally.examples));
        (self.take)(example)
    }

    fn folder(&mut self, top: &Path) -> Result<()> {
        // Such as the `._` files that macOS leaves in archives.
        let is_hidden = |path: &Path| {
            path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
        };
        for found in files::walk(top, is_hidden) {
            let Some(path) = self.unless_broken("broken files", found) else { continue };
            if has_ending(&path, ".sgf") || has_ending(&path, ".pb") {
                self.file(&path)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) -> Result<()> {
        let name = path.display();
        let opened = File::open(path).map_err(Error::from).and_then(files::unpacked).at(&name);
        let Some(input) = self.unless_broken("broken files", opened) else { return Ok(()) };
        if has_ending(path, ".sgf") {
            let mut bytes = Vec::new();
            let read = input.take(sgf::MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
            let games = read.map_err(Error::from).and_then(|_| sgf::parse(&bytes)).at(&name);
            for game in self.unless_broken("broken files", games).unwrap_or_default() {
                if let Some(game) = self.unless_broken("broken games", game.at(&name)) {
                    self.game(&game)?;
                }
            }
            return Ok(());
        }
        let mut input = BufReader::new(input);
        for number in 1.. {
            let place = fmt::from_fn(|formatter| write!(formatter, "{name}: example {number}"));
            let message = protobuf::next_message(&mut input).at(&place);
            let Some(Some(message)) = self.unless_broken("broken files", message) else { break };
            let example = protobuf::parse(&message, self.komi).at(&place);
            // A file that begins wrongly is of another kind, and would fail a million times.
            let kind = if number == 1 { "broken files" } else { "broken examples" };
            match self.unless_broken(kind, example) {
                Some(example) => self.add(example)?,
                None if number == 1 => break,
                None => {}
            }
        }
        Ok(())
    }

    /// Each move that was played is its position's whole policy.
    fn game(&mut self, record: &Record) -> Result<()> {
        let Some(outcome) = record.outcome else {
            self.leave_out("games without a result");
            return Ok(());
        };
        if !self.fits(record.start.size()) {
            self.leave_out("games of another size");
            return Ok(());
        }
        if record.lacks_handicap_stones() {
            self.leave_out("handicap games without their stones");
            return Ok(());
        }
        let mut added = Ok(());
        record.replay(usize::MAX, self.komi, |game, action| {
            if added.is_ok() {
                let policy = (0..=record.start.pass()).map(|it| f32::from(it == action)).collect();
                added = self.add(Example::new(game, policy, outcome.result(game.to_move())));
            }
        })?;
        added
    }
}
