//! How settings are declared and checked.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::error::{Result, ensure};

/// A section of settings, each with its default. New ones can be added without breaking anyone.
#[cfg(feature = "pjrt")]
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

/// A setting that is one of a few words. The first is the default.
#[cfg(feature = "pjrt")]
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$word_doc:meta])* $word:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum $name {
            #[default]
            $($(#[$word_doc])* $word,)*
        }
    };
}

#[cfg(feature = "pjrt")]
pub(crate) use {choice, section};

pub(crate) fn check_range<T: Display + PartialOrd>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    ensure!(
        range.contains(&value),
        "{name} is {value}: it must be {} to {}",
        range.start(),
        range.end()
    );
    Ok(())
}

/// Each is a setting's name, its value, and the least and the most that it may be.
#[cfg(feature = "pjrt")]
pub(crate) fn check_ranges<T: Copy + Display + PartialOrd>(
    settings: &[(&str, T, T, T)],
) -> Result<()> {
    settings
        .iter()
        .try_for_each(|&(name, value, least, most)| check_range(name, value, least..=most))
}
