//! The examples that batches are drawn from.

use std::path::Path;
use std::sync::Arc;

use super::Settings;
use super::game::ExampleFormat;
use super::objective::ExampleBatch;
use crate::error::{At, Result};
use crate::random::Random;
use crate::ring::{Replay, ReplayOptions};

/// What a checkpoint calls the window.
pub(super) const FILE: &str = "replay.window";

pub(super) struct ExampleWindow {
    pub(super) replay: Replay,
    pub(super) format: Arc<dyn ExampleFormat>,
}

fn options(examples: usize, format: &dyn ExampleFormat) -> ReplayOptions {
    ReplayOptions::new(examples, examples * format.bytes())
}

impl ExampleWindow {
    /// The window of self-play: a new one, or the one in `checkpoint`.
    pub(super) fn open(
        settings: &Settings,
        format: Arc<dyn ExampleFormat>,
        checkpoint: Option<&Path>,
    ) -> Result<Self> {
        let replay = &settings.replay;
        let options = options(replay.examples, &*format)
            .samples_per_insert(replay.samples_per_example)
            .warm_up(replay.warm_up as u64)
            .seed(settings.seed);
        let replay = match checkpoint {
            Some(checkpoint) => Replay::restore(checkpoint.join(FILE), &options)?,
            None => Replay::new(&options).at("replay.examples")?,
        };
        Ok(Self { replay, format })
    }

    /// Reads all of the window in `checkpoint`, whatever its settings were.
    pub(super) fn saved(checkpoint: &Path, format: &dyn ExampleFormat) -> Result<Replay> {
        let path = checkpoint.join(FILE);
        let bytes = path.metadata().at(path.display())?.len() as usize;
        Ok(Replay::restore(path, &options(bytes / format.bytes() + 2, format))?)
    }

    /// A window of these `examples` alone, which can be drawn without end.
    pub(super) fn of(
        examples: Vec<Vec<u8>>,
        format: impl ExampleFormat + 'static,
        seed: u64,
    ) -> Result<Self> {
        let mut replay = Replay::new(&options(examples.len(), &format).seed(seed))?;
        examples.into_iter().try_for_each(|example| replay.insert(&example).map(drop))?;
        Ok(Self { replay, format: Arc::new(format) })
    }

    /// Adds a game's examples, and returns their number.
    pub(super) fn add(&mut self, examples: &[u8], settings: &Settings) -> Result<usize> {
        let examples = examples.chunks(self.format.bytes());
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
        let share = settings.loss.search_value_share as f32;
        let mut batch = ExampleBatch::new(&settings.network, share);
        for _ in 0..settings.learner.batch {
            let example = self.replay.sample().expect("an available sample");
            self.format.push(example.bytes, random, &mut batch)?;
        }
        Ok(Some(batch))
    }
}
