//! Paths that the environment decides.

use std::env;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// The folder that holds plugins and models: `KEEPFED_CACHE`, or else `keepfed` in
/// `XDG_CACHE_HOME` or in `~/.cache`. It may not exist yet.
///
/// ```no_run
/// println!("{}", keepfed::files::cache_dir()?.join("models").display());
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn cache_dir() -> Result<PathBuf> {
    path_variable("KEEPFED_CACHE").or_else(|| Some(user_cache()?.join("keepfed"))).ok_or_else(
        || Error::invalid("HOME is not set; set KEEPFED_CACHE to a folder for plugins and models"),
    )
}

/// Replaces a leading `~` with the home folder, as no shell does for a path in a settings file.
#[doc(hidden)]
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), path_variable("HOME")) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The folder that all of the user's programs keep their caches in.
pub(crate) fn user_cache() -> Option<PathBuf> {
    // The XDG specification tells programs to ignore a relative path.
    path_variable("XDG_CACHE_HOME")
        .filter(|path| path.is_absolute())
        .or_else(|| Some(path_variable("HOME")?.join(".cache")))
}

/// The path in an environment variable. An empty variable counts as unset.
pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
