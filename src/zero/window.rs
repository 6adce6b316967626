//! The examples that batches are drawn from.

use std::path::Path;

use super::example::Example;
use super::objective::ExampleBatch;
use super::{Settings, examples};
use crate::error::{At, Result, ensure};
use crate::go::Symmetry;
use crate::random::Random;
use crate::ring::{Replay, ReplayOptions};

/// What a checkpoint calls the window.
pub(super) const FILE: &str = "replay.window";

pub(super) struct ExampleWindow {
    pub(super) replay: Replay,
}

fn options(examples: usize, size: usize) -> ReplayOptions {
    ReplayOptions::new(examples, examples * Example::bytes(size))
}

impl ExampleWindow {
    /// The window of self-play: a new one, or the one in `checkpoint`.
    pub(super) fn open(settings: &Settings, checkpoint: Option<&Path>) -> Result<Self> {
        let replay = &settings.replay;
        let options = options(replay.examples, settings.network.size)
            .samples_per_insert(replay.samples_per_example)
            .warm_up(replay.warm_up as u64)
            .seed(settings.seed);
        let replay = match checkpoint {
            Some(checkpoint) => Replay::restore(checkpoint.join(FILE), &options)?,
            None => Replay::new(&options).at("replay.examples")?,
        };
        Ok(Self { replay })
    }

    /// Reads all of the window in `checkpoint`, whatever its settings were.
    pub(super) fn saved(checkpoint: &Path, size: usize) -> Result<Self> {
        let path = checkpoint.join(FILE);
        let bytes = path.metadata().at(path.display())?.len() as usize;
        let options = options(bytes / Example::bytes(size) + 2, size);
        Ok(Self { replay: Replay::restore(path, &options)? })
    }

    /// An even sample of `start.examples`, of at most the size of self-play's window.
    pub(super) fn supervised(
        settings: &Settings,
        seed: u64,
        mut observe: impl FnMut(examples::Progress<'_>),
    ) -> Result<(Self, examples::Tally)> {
        let size = settings.network.size;
        let most = settings.replay.examples;
        let mut kept = Vec::<Vec<u8>>::new();
        let mut random = Random::new(seed);
        let path = settings.start.examples.clone();
        let source = examples::Source { path, size: Some(size), komi: settings.komi as f32 };
        let mut seen = 0;
        let keep = |example: Example| {
            seen += 1;
            let place = if kept.len() < most { kept.len() } else { random.below(seen) };
            kept.resize(kept.len().max(most.min(seen)), Vec::new());
            if let Some(bytes) = kept.get_mut(place) {
                bytes.clear();
                example.encode(bytes);
            }
            Ok(())
        };
        let tally = source.read(keep, &mut observe)?;
        ensure!(!kept.is_empty(), "it holds no example for {size}x{size}");
        let mut replay = Replay::new(&options(kept.len(), size).seed(seed))?;
        kept.into_iter().try_for_each(|bytes| replay.insert(&bytes).map(drop))?;
        Ok((Self { replay }, tally))
    }

    /// Adds a game's examples, and returns their number.
    pub(super) fn add(&mut self, examples: &[u8], settings: &Settings) -> Result<usize> {
        let examples = examples.chunks(Example::bytes(settings.network.size));
        examples.clone().try_for_each(|example| self.replay.insert(example).map(drop))?;
        // The first games are the worst, so the window grows more slowly than they come.
        let later = self.replay.inserted().saturating_sub(settings.replay.warm_up as u64) as f64;
        self.replay
            .keep_newest(settings.replay.warm_up + (later * settings.replay.recent_share) as usize);
        Ok(examples.len())
    }

    /// A batch under random symmetries, unless the learner must wait for more examples.
    pub(super) fn draw(
        &mut self,
        settings: &Settings,
        random: &mut Random,
    ) -> Result<Option<ExampleBatch>> {
        if self.replay.available() < settings.learner.batch as u64 {
            return Ok(None);
        }
        let mut batch = ExampleBatch::default();
        let share = settings.loss.search_value_share as f32;
        for _ in 0..settings.learner.batch {
            let example =
                Example::decode(self.replay.sample().expect("an available sample").bytes)?;
            batch.push(&example, Symmetry::all()[random.below(8)], share);
        }
        Ok(Some(batch))
    }
}
