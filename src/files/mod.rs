//! Users' files, read as people really save them, and the cache of downloads.
//!
//! Every error names the file and, where there is one, the line.

#[cfg(feature = "download")]
pub(crate) mod download;
#[cfg(feature = "pjrt")]
mod gzip;
#[cfg(feature = "pjrt")]
mod json;
mod paths;
#[cfg(feature = "pjrt")]
mod progress;
#[cfg(feature = "pjrt")]
mod prompts;
#[cfg(feature = "pjrt")]
mod replace;
#[cfg(feature = "toml")]
mod settings;
#[cfg(feature = "text")]
mod table;
mod text;

#[cfg(feature = "pjrt")]
pub(crate) use gzip::unpacked;
#[cfg(feature = "pjrt")]
pub use json::{JsonRecord, JsonRecords, read_json};
#[cfg(feature = "pjrt")]
pub(crate) use paths::path_variable;
#[cfg(feature = "download")]
pub(crate) use paths::user_cache;
pub use paths::{cache_dir, expand_home};
#[cfg(feature = "pjrt")]
pub use progress::Progress;
#[cfg(feature = "pjrt")]
pub(crate) use prompts::{Columns, DAY_VARIABLE, today};
#[cfg(feature = "pjrt")]
pub use prompts::{Message, Prompt, read_prompts};
#[cfg(feature = "pjrt")]
pub(crate) use replace::{publish, replace};
#[cfg(feature = "toml")]
pub use settings::{read_settings, read_settings_over};
#[cfg(feature = "pjrt")]
pub(crate) use text::place;
pub use text::{Line, Lines, read_text};
