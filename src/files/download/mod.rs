//! Downloads that are checked, carry on after an interruption, and appear whole or not at all.

mod checksum;
mod http;
mod url;

use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::Path;

pub(crate) use checksum::Checksum;
pub(crate) use http::{FetchError, HttpClient, Observer, header, with_retries};
pub(crate) use url::Url;

use super::{Progress, publish};
use crate::error::At;
use crate::{Error, ErrorKind, Result};

/// Keeps other processes from fetching into `folder` while the returned file is open.
///
/// The kernel releases the lock of a process that is killed.
pub(crate) fn lock(folder: &Path, report: Observer) -> Result<File> {
    let mut acquire = || -> std::io::Result<File> {
        fs::create_dir_all(folder)?;
        let file = File::options().create(true).append(true).open(folder.join(".lock"))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            report(Progress::Waiting);
        }
        file.lock()?;
        Ok(file)
    };
    acquire().map_err(|error| {
        let advice = "set KEEPFED_CACHE to a folder that you can write";
        Error::new(ErrorKind::Io, format!("{}: {error}; {advice}", folder.display()))
    })
}

/// Fetches `url` to `path`. The caller holds the folder's [`lock`].
pub(crate) fn fetch(
    client: &HttpClient,
    url: &Url,
    checksum: &Checksum,
    path: &Path,
    report: Observer,
) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // With the checksum in its name, a part is only ever continued with the same content.
    let part = path.with_file_name(format!("{checksum}.part"));
    let local = |error| FetchError::Permanent(Error::from(error).at(part.display()));
    let file = with_retries(report, |report| {
        let mut file = File::options().create(true).append(true).open(&part).map_err(local)?;
        let held_bytes = file.metadata().map_err(local)?.len();
        let mut body = client.get(url, held_bytes)?;
        file.set_len(body.start_bytes).map_err(local)?;

        let mut done_bytes = body.start_bytes;
        let total_bytes = body.total_bytes;
        let mut buffer = vec![0; 1 << 17];
        loop {
            report(Progress::Receiving { file: &name, done_bytes, total_bytes });
            let count = match body.reader.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) => {
                    let error = Error::from(error).at(url);
                    return Err(FetchError::Transient { error, advanced: done_bytes > held_bytes });
                }
            };
            file.write_all(&buffer[..count]).map_err(local)?;
            done_bytes += count as u64;
        }

        report(Progress::Checking(&name));
        let found = checksum.same_kind_of(&part).map_err(local)?;
        if found == *checksum {
            return Ok(file);
        }
        fs::remove_file(&part).map_err(local)?;
        let message = format!(
            "{url}: the file that arrived has the checksum {found}, not {checksum}, and was \
             deleted; try again, or use another mirror"
        );
        let error = Error::new(ErrorKind::Corrupt, message);
        // The fault may lie in the bytes that an earlier run left.
        let resumed = body.start_bytes > 0;
        Err(if resumed { FetchError::transient(error) } else { FetchError::Permanent(error) })
    })?;
    publish(&file, &part, path).at(path.display())
}
