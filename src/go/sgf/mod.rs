//! Game records in the Smart Game Format, as servers and editors save them.

mod record;
mod syntax;
mod write;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use record::Record;
pub use write::Outcome;

use self::syntax::LeadBytes;
use crate::error::{At, Result, ensure};

pub(crate) const MAX_BYTES: usize = 256 << 20;

/// [`parse`] for the file at `path`, which every error names.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<Result<Record>>> {
    let name = path.as_ref().display();
    let mut bytes = Vec::new();
    let file = File::open(&path).at(&name)?;
    ensure!(file.metadata()?.len() <= MAX_BYTES as u64, "{name}: it is larger than 256 MiB");
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).at(&name)?;
    Ok(parse(&bytes).at(&name)?.into_iter().map(|game| game.at(&name)).collect())
}

/// The main line of each game in `bytes`. A broken game is an error with its line, and the games
/// after it are still read. The whole fails only if there is no game at all, or past 256 MiB.
///
/// UTF-16 needs the feature `encodings`.
pub fn parse(bytes: &[u8]) -> Result<Vec<Result<Record>>> {
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than 256 MiB");
    ensure!(!bytes.starts_with(b"\x1f\x8b"), "it is compressed with gzip; unpack it first");
    // SGF begins in ASCII, so UTF-16 shows by its zero bytes even without a byte order mark.
    let is_big_endian = matches!(bytes, [0xfe, 0xff, ..] | [0, 1..=255, ..]);
    if is_big_endian || matches!(bytes, [0xff, 0xfe, ..] | [1..=255, 0, ..]) {
        #[cfg(feature = "encodings")]
        {
            let encoding =
                if is_big_endian { encoding_rs::UTF_16BE } else { encoding_rs::UTF_16LE };
            return games(encoding.decode_with_bom_removal(bytes).0.as_bytes());
        }
        #[cfg(not(feature = "encodings"))]
        return Err(crate::Error::invalid(
            "UTF-16 needs the feature `encodings`; save it as UTF-8",
        ));
    }
    games(bytes)
}

fn games(bytes: &[u8]) -> Result<Vec<Result<Record>>> {
    // In some encodings the second byte of a character can be `]` or `\`, and CA is often absent
    // or wrong. A wrong reading breaks the syntax or swallows properties, so take the one that
    // does neither.
    let readings: &[LeadBytes] = match str::from_utf8(bytes) {
        Ok(_) => &[LeadBytes::Never],
        Err(_) => &[LeadBytes::ShiftJis, LeadBytes::Chinese, LeadBytes::Never],
    };
    let scans = readings.iter().map(|&lead_bytes| syntax::scan(bytes, lead_bytes));
    let soundest = scans.max_by_key(|scan| (scan.games.iter().flatten().count(), scan.values));
    let games = soundest.expect("a reading").games;
    ensure!(!games.is_empty(), "it holds no game: SGF begins with `(;`");
    Ok(games)
}
