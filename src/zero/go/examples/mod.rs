//! Training examples in and out: from runs, SGF and protobuf; to protobuf and Leela Zero's text.

#[cfg(feature = "gzip")]
mod leela;
mod protobuf;
mod source;
mod supervised;

use std::path::Path;

pub use source::{Progress, Source, Tally};
pub(in crate::zero) use supervised::supervised_window;

use super::example::Example;
use crate::error::{At, Result, ensure};
use crate::files;

/// A format that examples are exported in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `TrainingExample` messages, each after its length as a varint.
    Protobuf,
    /// Leela Zero's training data, compressed with gzip. It has no draws, and only 19x19.
    #[cfg(feature = "gzip")]
    Leela,
}

/// Writes all examples of `source` to a new file, which appears whole or not at all.
///
/// ```no_run
/// use keepfed::zero::examples::{Format, Source, export};
///
/// let tally = export(&Source::new("runs/go"), "examples.pb".as_ref(), Format::Protobuf, |_| {})?;
/// println!("wrote {tally}");
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn export(
    source: &Source,
    path: &Path,
    format: Format,
    observe: impl FnMut(Progress<'_>),
) -> Result<Tally> {
    files::create(path, |out| {
        let tally = match format {
            Format::Protobuf => {
                source.read(|example| protobuf::write(&example, out).at(path.display()), observe)?
            }
            #[cfg(feature = "gzip")]
            Format::Leela => leela::export(source, out, observe)?,
        };
        ensure!(tally.examples > 0, "{}: nothing to export; {tally}", source.path.display());
        Ok(tally)
    })
}
