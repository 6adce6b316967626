//! The records of a data set, whatever its format and however many files it has.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{JsonRecord, JsonRecords, place};
use crate::Result;
use crate::error::{At, ensure};

/// The words by which the files of one folder say that they are not to be mixed.
const SPLITS: [&str; 7] = ["train", "test", "validation", "valid", "val", "dev", "eval"];

/// Hands `take` each record with its place. `known` are the columns that keepfed itself reads.
#[cfg_attr(not(feature = "text"), allow(unused_variables))]
pub(super) fn visit(
    path: &Path,
    known: &[&str],
    mut take: impl FnMut(JsonRecord, &str) -> Result<()>,
) -> Result<()> {
    for path in shards(path).at(path.display())? {
        #[cfg(feature = "parquet")]
        if super::parquet::is_parquet(&path) {
            for record in super::parquet::read(&path).at(path.display())? {
                let place = format!("{}, row {}", path.display(), record.line);
                take(record, &place)?;
            }
            continue;
        }
        let mut take_line = |record: JsonRecord| {
            let place = place(name(&path), record.line);
            take(record, &place)
        };
        #[cfg(feature = "text")]
        if is_table(&path)? {
            super::table::read(&path, known)?.into_iter().try_for_each(take_line)?;
            continue;
        }
        JsonRecords::open(&path)?.try_for_each(|record| take_line(record?))?;
    }
    Ok(())
}

/// What messages call the data set.
pub(super) fn name(path: &Path) -> Cow<'_, str> {
    if path == "-" { "standard input".into() } else { path.to_string_lossy() }
}

/// The files that `path` stands for, in the order of their names.
pub(super) fn shards(path: &Path) -> Result<Vec<PathBuf>> {
    let pattern = file_name(path);
    if let Some((start, end)) = pattern.split_once('*').filter(|_| !path.exists()) {
        ensure!(!end.contains('*'), "a name may have only one `*`");
        let mut files = entries(&path.with_file_name(""))?;
        files.retain(|it| file_name(it).strip_prefix(start).is_some_and(|it| it.ends_with(end)));
        ensure!(!files.is_empty(), "no file has such a name");
        return Ok(files);
    }
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let files = entries(path)?;
    ensure!(!files.is_empty(), "this folder holds no data");
    let pick = format!("name the files that you mean, as in {}", path.join("train*").display());
    for entry in &files {
        ensure!(!entry.is_dir(), "it holds the folder {}; give that, or {pick}", entry.display());
    }
    let endings: BTreeSet<_> = files.iter().map(|it| it.extension()).collect();
    ensure!(endings.len() == 1, "it holds files of several kinds; {pick}");
    let splits: BTreeSet<_> = files.iter().filter_map(|it| split_of(it)).collect();
    ensure!(splits.len() <= 1, "it holds the splits {}; {pick}", Vec::from_iter(splits).join(", "));
    Ok(files)
}

/// All in a folder but what a hub's repository or Spark puts beside the data.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in Path::new(".").join(folder).read_dir()? {
        let path = folder.join(entry?.file_name());
        if ![".", "_", "README", "LICENSE"].iter().any(|it| file_name(&path).starts_with(it)) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

fn split_of(path: &Path) -> Option<&'static str> {
    let name = file_name(path).to_lowercase();
    let mut words = name.split(|sign: char| !sign.is_alphabetic());
    words.find_map(|word| SPLITS.into_iter().find(|split| *split == word))
}

fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// A name that ends in `json` says what it is. Any other file does by its first line.
#[cfg(feature = "text")]
fn is_table(path: &Path) -> Result<bool> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if ending.contains("json") || !path.is_file() {
        return Ok(false);
    }
    let first = super::Lines::open(path)?.next().transpose()?;
    Ok(first.is_some_and(|line| !line.text.trim_start().starts_with(['{', '['])))
}
