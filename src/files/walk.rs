//! The files below a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::error::{At, Result};

/// All below `top` that is no folder, in the order of the names, but for what `skip` accepts and
/// what is inside that. A folder that cannot be read is an error in its place.
pub(crate) fn walk(top: &Path, skip: impl Fn(&Path) -> bool) -> Vec<Result<PathBuf>> {
    // Links may lead in a circle.
    let mut seen = BTreeSet::new();
    let mut entries = |folder: &Path| -> Result<BTreeSet<_>> {
        let is_new = seen.insert(folder.canonicalize()?);
        let paths = folder.read_dir()?.flatten().map(|entry| entry.path());
        Ok(paths.filter(|path| is_new && !skip(path)).collect())
    };
    let mut found = Vec::new();
    let mut open = vec![top.to_owned()];
    while let Some(path) = open.pop() {
        match path.is_dir().then(|| entries(&path).at(path.display())) {
            Some(Ok(paths)) => open.extend(paths.into_iter().rev()),
            Some(Err(error)) => found.push(Err(error)),
            None => found.push(Ok(path)),
        }
    }
    found
}
