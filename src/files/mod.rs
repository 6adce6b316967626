//! Users' files, read as people really save them, and the cache of downloads.
//!
//! Every error names the file and, where there is one, the line.

#[cfg(feature = "pjrt")]
mod answer;
#[cfg(feature = "pjrt")]
mod checksum;
#[cfg(feature = "pjrt")]
mod data_set;
#[cfg(feature = "download")]
pub(crate) mod download;
#[cfg(feature = "pjrt")]
mod gzip;
#[cfg(feature = "pjrt")]
mod json;
#[cfg(feature = "pjrt")]
mod message;
#[cfg(feature = "parquet")]
mod parquet;
mod paths;
#[cfg(feature = "pjrt")]
mod progress;
#[cfg(feature = "text")]
mod prompt_template;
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
pub(crate) use checksum::{checksum, data_checksum, input_checksum};
#[cfg(feature = "pjrt")]
pub(crate) use gzip::unpacked;
#[cfg(feature = "pjrt")]
pub use json::{JsonRecord, JsonRecords, read_json};
#[cfg(feature = "pjrt")]
pub use message::Message;
#[cfg(feature = "pjrt")]
pub(crate) use paths::path_variable;
#[cfg(feature = "download")]
pub(crate) use paths::user_cache;
pub use paths::{cache_dir, expand_home};
#[cfg(feature = "pjrt")]
pub use progress::Progress;
#[cfg(feature = "text")]
pub(crate) use prompt_template::PromptTemplate;
#[cfg(feature = "text")]
pub(crate) use prompts::template_variables;
#[cfg(feature = "pjrt")]
pub(crate) use prompts::{Columns, DAY_VARIABLE, today};
#[cfg(feature = "pjrt")]
pub use prompts::{Prompt, read_prompts};
#[cfg(feature = "pjrt")]
pub(crate) use replace::{create, is_taken, link, publish, replace, set_aside};
#[cfg(feature = "toml")]
pub(crate) use settings::Layers;
#[cfg(feature = "toml")]
pub use settings::{read_settings, read_settings_over};
#[cfg(feature = "pjrt")]
pub(crate) use text::place;
pub use text::{Line, Lines, read_text};
