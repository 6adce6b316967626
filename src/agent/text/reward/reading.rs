//! What comes of looking for an answer in a passage.

/// How much of a passage is the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// All of it, as in a box.
    Whole,
    /// Its start, as after "the answer is".
    Start,
    /// Its conclusion, as in a reply with no mark.
    End,
}

/// An answer, as it was spelt, and whether it is the right one.
pub(super) struct Found {
    pub(super) text: String,
    pub(super) is_right: bool,
}

/// Why a passage gives no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    Nothing,
    Piece,
    Guesses,
    Denied,
    CutShort,
}

impl Miss {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Nothing => "the reply gives no answer of that kind",
            Self::Piece => "the reply's answer is only a piece of an expression",
            Self::Guesses => "the reply gives several answers",
            Self::Denied => "the reply denies its answer",
            Self::CutShort => "the reply was cut short with no complete marked answer",
        }
    }
}

pub(super) type Reading = Result<Found, Miss>;
