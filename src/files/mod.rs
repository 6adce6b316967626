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
#[cfg(feature = "encodings")]
mod encoding;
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
mod walk;

pub use self::paths::{cache_dir, expand_home};
#[cfg(feature = "toml")]
pub use self::settings::{read_settings, read_settings_over};
pub use self::text::{Line, Lines, read_text};
#[cfg(feature = "pjrt")]
pub use self::{
    json::{JsonRecord, JsonRecords, read_json},
    message::Message,
    progress::Progress,
    prompts::{Prompt, read_prompts},
};

#[cfg(feature = "download")]
pub(crate) use self::paths::user_cache;
#[cfg(feature = "toml")]
pub(crate) use self::settings::Layers;
#[cfg(feature = "pjrt")]
pub(crate) use self::{
    checksum::{checksum, data_checksum, input_checksum},
    gzip::unpacked,
    json::{check_format, full_name},
    paths::path_variable,
    prompts::{Columns, DAY_VARIABLE, today},
    replace::{create, finish_folder, is_taken, link, publish, replace, set_aside},
    text::place,
    walk::walk,
};
#[cfg(feature = "text")]
pub(crate) use self::{prompt_template::PromptTemplate, prompts::template_variables};
