//! Fetching a model from the Hugging Face hub.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::hub_name::{HubName, token};
use super::{
    CONFIG, TEXT_FILES, TOOL_USE_TEMPLATE, WEIGHTS, WEIGHTS_INDEX, Wanted, indexed_files,
    no_weights, weight_files,
};
use crate::error::{At, ensure};
use crate::files::Progress;
use crate::files::download::{
    self, Checksum, FetchError, HttpClient, Observer, Url, header, with_retries,
};
use crate::model::Architecture;
use crate::{Error, ErrorKind, Result};

pub(super) fn by_name(
    text: &str,
    wanted: Wanted<'_>,
    mut progress: impl FnMut(Progress<'_>),
) -> Result<PathBuf> {
    let name = HubName::parse(text)?;
    let cache = name.cache()?;
    // A folder gets its name only when everything is in it.
    let revision = name.revision_folder();
    let own_name = match wanted {
        Wanted::Model { .. } => revision.clone(),
        Wanted::Tokenizer => format!(".{revision}.tokenizer"),
        Wanted::Config => format!(".{revision}.config"),
    };
    let snapshot = name.python_snapshot().filter(|snapshot| snapshot.is_dir());
    let lacking = snapshot.as_deref().and_then(|snapshot| first_lacking(snapshot, wanted));
    let folder = cache.join(&own_name);
    let held = [Some(cache.join(revision)), snapshot.clone().filter(|_| lacking.is_none())];
    if let Some(held) = held.into_iter().flatten().chain([folder.clone()]).find(|it| it.is_dir()) {
        return Ok(held);
    }
    // Without the hub, only the user can know that the model has no such file.
    let explain = |error: Error| match snapshot.as_ref().zip(lacking) {
        Some((snapshot, file)) => {
            let message = format!(
                "{error}. The copy of huggingface_hub may be incomplete, since it lacks {file}; if \
                 the model has no such file, give the folder {}",
                snapshot.display()
            );
            Error::new(error.kind(), message).at(text)
        }
        None => error.at(text),
    };
    let offline = env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    if matches!(&*offline, "1" | "true" | "yes" | "on") {
        let message = "not a folder and not in the cache, and HF_HUB_OFFLINE forbids a download";
        return Err(explain(Error::invalid(message)));
    }

    let partial = cache.join(format!(".{own_name}.partial"));
    let mut hub = HubClient::connect(name, &mut progress)?;
    hub.pin_commit().map_err(explain)?;
    let _lock = download::lock(&cache, hub.report)?;
    if !folder.is_dir() {
        fs::create_dir_all(&partial).at(partial.display())?;
        hub.fetch_model(&partial, wanted).at(text)?;
        fs::rename(&partial, &folder).at(folder.display())?;
    }
    Ok(folder)
}

/// A file that a snapshot of Python's neither has nor knows the model to be without.
///
/// `huggingface_hub` fetches only what it is asked for, and a chat model without its template would
/// pass for a base model.
fn first_lacking(snapshot: &Path, wanted: Wanted<'_>) -> Option<&'static str> {
    let marks = snapshot.with_file_name("").with_file_name(".no_exist");
    let marks = marks.join(snapshot.file_name().unwrap_or_default());
    let is_unsettled = |file: &&str| !snapshot.join(file).is_file() && !marks.join(file).exists();
    let lacks_weights = matches!(wanted, Wanted::Model { .. }) && weight_files(snapshot).is_err();
    let others = if matches!(wanted, Wanted::Config) { &[][..] } else { &TEXT_FILES };
    let text = [CONFIG].iter().chain(others).copied().find(is_unsettled);
    text.or(lacks_weights.then_some(WEIGHTS))
}

/// What the hub says of a file.
struct Listing {
    url: Url,
    checksum: Checksum,
    commit: Option<Checksum>,
}

struct HubClient<'a> {
    client: HttpClient,
    /// The address that revisions are under.
    base: Url,
    revision: String,
    python_cache: Option<PathBuf>,
    has_token: bool,
    report: Observer<'a>,
}

impl<'a> HubClient<'a> {
    fn connect(name: HubName, report: Observer<'a>) -> Result<Self> {
        let endpoint = Url::from_variable("HF_ENDPOINT", "https://huggingface.co")?;
        let token = token();
        let mut client = HttpClient::new();
        if let Some(token) = &token {
            client.authorize(&endpoint, token).at("HF_TOKEN")?;
        }
        Ok(Self {
            client,
            base: endpoint.child(name.repository.iter().copied()).child(["resolve"]),
            revision: name.revision.to_owned(),
            python_cache: name.python_cache(),
            has_token: token.is_some(),
            report,
        })
    }

    /// Fixes the commit, so that a push during the download cannot mix two models.
    fn pin_commit(&mut self) -> Result<()> {
        let config = self.list(CONFIG)?.ok_or_else(|| {
            Error::invalid(format!(
                "no such folder, and {} has no such model with a {CONFIG}; check the spelling",
                self.base.follow("/").map_or("the hub".to_owned(), |hub| hub.to_string())
            ))
        })?;
        if let Some(commit) = config.commit {
            self.revision = commit.to_string();
        }
        Ok(())
    }

    fn fetch_model(&mut self, folder: &Path, wanted: Wanted<'_>) -> Result<()> {
        self.fetch(CONFIG, folder)?;
        match wanted {
            Wanted::Model { check } => check(folder)?,
            Wanted::Tokenizer => {}
            Wanted::Config => return Architecture::read(folder).map(drop),
        }
        for file in TEXT_FILES.into_iter().chain([TOOL_USE_TEMPLATE]) {
            self.fetch(file, folder)?;
        }
        if matches!(wanted, Wanted::Tokenizer) || self.fetch(WEIGHTS, folder)? {
            return Ok(());
        }
        if !self.fetch(WEIGHTS_INDEX, folder)? {
            return Err(no_weights());
        }
        for file in indexed_files(&folder.join(WEIGHTS_INDEX))? {
            let is_there = self.fetch(&file, folder)?;
            ensure!(is_there, "{WEIGHTS_INDEX} names {file}, which the hub lacks");
        }
        Ok(())
    }

    /// Puts `file` into `folder`, and says whether the model has such a file.
    fn fetch(&mut self, file: &str, folder: &Path) -> Result<bool> {
        let path = folder.join(file);
        let Some(Listing { url, checksum, .. }) = self.list(file)? else {
            // An interrupted download of an older commit may have left one.
            if path.exists() {
                fs::remove_file(&path).at(path.display())?;
            }
            return Ok(false);
        };
        fs::create_dir_all(path.with_file_name("")).at(folder.display())?;
        let is_right = |path: &Path| checksum.same_kind_of(path).is_ok_and(|sum| sum == checksum);
        let link_from_python = |cache: &PathBuf| {
            let blob = cache.join("blobs").join(checksum.to_string());
            is_right(&blob) && fs::hard_link(blob, &path).is_ok()
        };
        if !is_right(&path) && !self.python_cache.as_ref().is_some_and(link_from_python) {
            download::fetch(&self.client, &url, &checksum, &path, self.report)?;
        }
        Ok(true)
    }

    fn list(&mut self, file: &str) -> Result<Option<Listing>> {
        let url = self.base.child([self.revision.as_str()]).child(file.split('/'));
        let response = match with_retries(self.report, |_| self.client.head(&url)) {
            Err(FetchError::Refused { status: 404, .. }) => return Ok(None),
            // The hub answers the same for a private model and for one that does not exist.
            Err(FetchError::Refused { status: 401 | 403, error }) => {
                let token =
                    if self.has_token { "check that HF_TOKEN may read it" } else { "set HF_TOKEN" };
                let message = format!(
                    "{error}; check the name. For a private or gated model, accept its terms on \
                     the hub and {token}"
                );
                return Err(Error::new(ErrorKind::Io, message));
            }
            outcome => outcome?,
        };
        let checksum = |name| {
            Checksum::parse(header(&response, name)?.trim_start_matches("W/").trim_matches('"'))
        };
        let Some(file_checksum) = checksum("x-linked-etag").or_else(|| checksum("etag")) else {
            let message = "the server gave no checksum; is HF_ENDPOINT a Hugging Face hub?";
            return Err(Error::new(ErrorKind::Io, message).at(url));
        };
        Ok(Some(Listing { url, checksum: file_checksum, commit: checksum("x-repo-commit") }))
    }
}
