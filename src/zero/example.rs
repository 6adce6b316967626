//! One position to learn from, and its compact form.
//!
//! Little-endian: the format, the size, flags and the result, a byte each; the komi and the
//! searches' value as floats; then 16 bits of stones for each point, 16 bits of policy for each
//! move, and a byte of ownership for each point.

use crate::error::{Error, ErrorKind, Result};
use crate::go::{Color, Game, View};

const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 12;
const WHITE_MOVES: u8 = 1;
const HAS_OWNERSHIP: u8 = 2;

/// A position with its targets, all for the side to move.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Example {
    pub(super) view: View,
    /// What the komi adds to the lead.
    pub(super) komi: f32,
    pub(super) policy: Vec<f32>,
    /// 1, -1, or 0 for a draw.
    pub(super) result: f32,
    /// The values that the later searches found, fading into the result.
    pub(super) search_value: f32,
    /// Only from a game that was counted.
    pub(super) ownership: Option<Vec<i8>>,
}

impl Example {
    pub(super) fn new(game: &Game, policy: Vec<f32>, result: f32) -> Self {
        let view = game.view();
        let komi = game.komi_for(game.to_move());
        Self { view, komi, policy, result, search_value: result, ownership: None }
    }

    /// The size of each example on a board of `size`.
    pub(super) fn bytes(size: usize) -> usize {
        HEADER_BYTES + 5 * size * size + 2
    }

    pub(super) fn encode(&self, bytes: &mut Vec<u8>) {
        let size = self.view.size;
        let end = bytes.len() + Self::bytes(size);
        let flags = u8::from(self.view.mover == Color::White) * WHITE_MOVES
            + u8::from(self.ownership.is_some()) * HAS_OWNERSHIP;
        bytes.extend([FORMAT, size as u8, flags, self.result as i8 as u8]);
        bytes.extend([self.komi, self.search_value].map(f32::to_le_bytes).as_flattened());
        let shares = self.policy.iter().map(|share| (share * f32::from(u16::MAX)).round() as u16);
        let words = self.view.stones[..size * size].iter().copied().chain(shares);
        bytes.extend(words.flat_map(u16::to_le_bytes));
        bytes.extend(self.ownership.iter().flatten().map(|&owner| owner as u8));
        bytes.resize(end, 0);
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let unreadable =
            || Error::new(ErrorKind::Corrupt, "an example is damaged, or of a newer format");
        let &[FORMAT, size @ 2..=19, flags, result, ..] = bytes else { return Err(unreadable()) };
        let size = usize::from(size);
        let points = size * size;
        if bytes.len() != Self::bytes(size) {
            return Err(unreadable());
        }
        let float = |at: usize| f32::from_le_bytes(bytes[at..at + 4].try_into().expect("4 bytes"));
        let (words, owners) = bytes[HEADER_BYTES..].split_at(4 * points + 2);
        let mut words = words.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word));
        let mover = if flags & WHITE_MOVES == 0 { Color::Black } else { Color::White };
        let mut view = View { size, mover, stones: [0; _] };
        view.stones[..points].fill_with(|| words.next().expect("a word for each point"));
        let total = words.clone().map(f32::from).sum::<f32>().max(1.0);
        Ok(Self {
            view,
            komi: float(4),
            policy: words.map(|share| f32::from(share) / total).collect(),
            result: f32::from(result as i8),
            search_value: float(8),
            ownership: (flags & HAS_OWNERSHIP != 0)
                .then(|| owners.iter().map(|&it| it as i8).collect()),
        })
    }
}
