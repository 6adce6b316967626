//! The ways in which a finished game is counted.

use std::fmt;
use std::str::FromStr;

use crate::error::Error;

/// How a game is counted. All forbid suicide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "pjrt", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "pjrt", serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Rules {
    /// By area, with every stone on the board alive. For programs that play each other.
    #[default]
    TrompTaylor,
    /// By area, once the dead stones are off. White gets a point for each handicap stone.
    Chinese,
    /// By territory and prisoners, once the dead stones are off. Eyes in a seki count for nobody.
    Japanese,
}

impl Rules {
    /// Whether stones can be dead without having been captured.
    pub fn removes_dead_stones(self) -> bool {
        self != Self::TrompTaylor
    }
}

/// As servers and editors spell them, in any letter case.
impl FromStr for Rules {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let plain = name.to_ascii_lowercase().replace(['-', '_', ' '], "");
        match plain.strip_suffix("rules").unwrap_or(&plain) {
            "tromptaylor" | "tt" => Ok(Self::TrompTaylor),
            "chinese" | "chinesekgs" | "chineseogs" | "cn" => Ok(Self::Chinese),
            "japanese" | "jp" | "jpn" | "korean" => Ok(Self::Japanese),
            _ => Err(Error::invalid(format!(
                "unknown rules {name:?}: there are chinese, japanese and tromp-taylor"
            ))),
        }
    }
}

/// As SGF's `RU` has them.
impl fmt::Display for Rules {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::TrompTaylor => "Tromp-Taylor",
            Self::Chinese => "Chinese",
            Self::Japanese => "Japanese",
        })
    }
}
