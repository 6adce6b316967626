//! Fetching a plugin from the Python package index, with no Python.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::wheels::{Release, Wheel};
use super::{has_gpu, usual_name};
use crate::error::At;
use crate::files::download::{self, Checksum, FetchError, HttpClient, Observer, Url, with_retries};
use crate::files::{Progress, publish};
use crate::{Error, ErrorKind, Result};

/// Puts the plugin `name`, `cpu`, `cuda` or `tpu`, into the cache unless it is there, and gives its
/// path. On a machine with no GPU, `cuda` gets only what compiling needs.
///
/// It comes from the index in `PIP_INDEX_URL`, or else from pypi.org, and must match a checksum
/// that is built in. Several processes may do this at once, and any of them may be killed.
pub fn install(name: &str, mut progress: impl FnMut(Progress<'_>)) -> Result<PathBuf> {
    let release = Release::named(&usual_name(name))?;
    let will_execute = !release.to_execute.is_empty() && has_gpu();
    install_with(&release, if will_execute { release.to_execute } else { &[] }, &mut progress)
}

/// As [`install`], with all that executing needs, for an image that is built away from its GPUs.
pub fn install_whole(name: &str, mut progress: impl FnMut(Progress<'_>)) -> Result<PathBuf> {
    let release = Release::named(&usual_name(name))?;
    install_with(&release, release.to_execute, &mut progress)
}

fn install_with(release: &Release, libraries: &[Wheel], report: Observer) -> Result<PathBuf> {
    // The plugin comes last, so that nothing finds it before it can work.
    for wheel in release.to_compile.iter().chain(libraries).chain([release.plugin]) {
        install_wheel(release, wheel, report)?;
    }
    release.plugin_path()
}

fn install_wheel(release: &Release, wheel: &Wheel, report: Observer) -> Result<()> {
    let folder = release.folder()?;
    let main = release.path_of(wheel.main)?;
    if main.is_file() {
        return Ok(());
    }
    let _lock = download::lock(&folder, report)?;
    if main.is_file() {
        return Ok(());
    }
    let (sha256, file) = wheel.build()?;
    let archive = folder.join(file);
    // A wheel gets its name only once it has been checked.
    if !archive.is_file() {
        let client = HttpClient::new();
        let url = find(&client, wheel.project, file, report)?;
        let checksum = Checksum::parse(sha256).expect("a pinned SHA-256");
        download::fetch(&client, &url, &checksum, &archive, report)?;
    }
    let unpacked = unpack(&archive, release, wheel).at(main.display());
    fs::remove_file(&archive).at(archive.display())?;
    unpacked
}

/// The wheel's address, from the index's "simple" page for its project.
fn find(client: &HttpClient, project: &str, file: &str, report: Observer) -> Result<Url> {
    let advice = |error: Error| {
        let message = format!("{error}; set PIP_INDEX_URL to an index that serves {file}");
        Error::new(ErrorKind::Io, message)
    };
    let index = Url::from_variable("PIP_INDEX_URL", "https://pypi.org/simple")?;
    let url = index.child([project, ""]);
    let (url, page) = match with_retries(report, |_| client.page(&url)) {
        Err(FetchError::Refused { error, .. }) => return Err(advice(error)),
        outcome => outcome?,
    };
    let mut links = page.split("href=").skip(1).filter_map(|rest| rest.split(['"', '\'']).nth(1));
    let link = links
        .find(|link| link.split(['#', '?']).next().is_some_and(|path| path.ends_with(file)))
        .ok_or_else(|| advice(Error::invalid("the wheel is not listed").at(&url)))?;
    url.follow(&link.replace("&amp;", "&")).at(&url)
}

fn unpack(archive: &Path, release: &Release, wheel: &Wheel) -> Result<()> {
    let mut archive =
        zip::ZipArchive::new(BufReader::new(File::open(archive)?)).map_err(io::Error::from)?;
    let mut members = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(io::Error::from)?;
        let name = entry.enclosed_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_wanted = wheel.others.is_some_and(|start| name.starts_with(start));
        members.extend((is_wanted && entry.is_file() && name != wheel.main).then_some(name));
    }
    for member in members.iter().map(String::as_str).chain([wheel.main]) {
        let path = release.path_of(member)?;
        fs::create_dir_all(path.with_file_name(""))?;
        // One name under the lock, so that the next run overwrites what a killed one left.
        let part = path.with_extension("part");
        let file = File::create(&part)?;
        let mut writer = BufWriter::with_capacity(1 << 20, &file);
        io::copy(&mut archive.by_name(member).map_err(io::Error::from)?, &mut writer)?;
        if member.contains("/bin/") {
            let readers = file.metadata()?.permissions().mode() & 0o444;
            file.set_permissions(fs::Permissions::from_mode(0o200 | readers | readers >> 2))?;
        }
        publish(writer.into_inner().map_err(|error| error.into_error())?, &part, &path)?;
    }
    Ok(())
}
