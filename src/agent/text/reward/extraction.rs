//! What comes of looking for an answer in a passage.

/// How much of a passage is the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// The whole passage, as in a box.
    Whole,
    /// Its start, as after "the answer is".
    Start,
    /// Its conclusion, as in a reply with no mark.
    End,
}

/// A reply's answer, as it was spelt, and whether it is the right one.
pub(super) struct Extracted {
    pub(super) text: String,
    pub(super) is_right: bool,
}

/// Why a passage gives no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NoAnswer {
    Absent,
    Partial,
    Several,
    Denied,
    CutShort,
}

impl NoAnswer {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Absent => "the reply gives no answer of that kind",
            Self::Partial => "the reply's answer is only a piece of an expression",
            Self::Several => "the reply gives several answers",
            Self::Denied => "the reply denies its answer",
            Self::CutShort => "the reply was cut short with no complete marked answer",
        }
    }
}

pub(super) type Extraction = Result<Extracted, NoAnswer>;
