//! The window of a supervised start.

use super::{Progress, Source};
use crate::error::{Result, ensure};
use crate::random::Random;
use crate::zero::go::GoExamples;
use crate::zero::go::example::Example;
use crate::zero::metrics::Run;
use crate::zero::window::ExampleWindow;
use crate::zero::{Event, Settings};

/// An even sample of `start.examples`, of at most the size of self-play's window.
pub(in crate::zero) fn supervised_window(
    settings: &Settings,
    run: &mut Run<'_>,
) -> Result<ExampleWindow> {
    let path = settings.start.examples.clone();
    ensure!(
        !path.as_os_str().is_empty(),
        "the run to resume is still learning from them, so name them again"
    );
    let size = settings.network.size;
    let most = settings.replay.examples;
    let seed = Random::stream(settings.seed, run.restart.into()).next_u64();
    let mut random = Random::new(seed);
    let mut kept = Vec::<Vec<u8>>::new();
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
    let source = Source { path, size: Some(size), komi: settings.komi as f32 };
    let tally = source.read(keep, |progress| match progress {
        Progress::Read(count) => run.host.emit(Event::Reading(count)),
        Progress::Skipped(error) => run.host.note(&format!("warning: {error}")),
    })?;
    ensure!(!kept.is_empty(), "it holds no example for {size}x{size}");
    run.host.note(&format!("{tally}; training on {} of the examples", kept.len()));
    ExampleWindow::of(kept, GoExamples { size }, seed)
}
