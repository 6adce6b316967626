//! One position to learn from, and its compact form.
//!
//! Little-endian: the format, the size, flags and the result, a byte each; the komi and the
//! searches' value as floats; then 16 bits of stones for each point, 16 bits of policy for each
//! move, and a byte of ownership for each point.

use crate::error::Result;
use crate::go::{Color, Game, Symmetry, View};
use crate::zero::game::{ValueTargets, damaged_example, decode_policy, encode_policy};
use crate::zero::objective::ExampleBatch;

const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 12;
const WHITE_MOVES: u8 = 1;
const HAS_OWNERSHIP: u8 = 2;

/// A position with its targets, all for the side to move.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Example {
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
        bytes.extend(self.view.stones[..size * size].iter().flat_map(|word| word.to_le_bytes()));
        encode_policy(&self.policy, bytes);
        bytes.extend(self.ownership.iter().flatten().map(|&owner| owner as u8));
        bytes.resize(end, 0);
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let &[FORMAT, size @ 2..=19, flags, result, ..] = bytes else {
            return Err(damaged_example());
        };
        let size = usize::from(size);
        let points = size * size;
        if bytes.len() != Self::bytes(size) {
            return Err(damaged_example());
        }
        let float = |at: usize| f32::from_le_bytes(bytes[at..at + 4].try_into().expect("4 bytes"));
        let (words, rest) = bytes[HEADER_BYTES..].split_at(2 * points);
        let (policy, owners) = rest.split_at(2 * points + 2);
        let mut words = words.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word));
        let mover = if flags & WHITE_MOVES == 0 { Color::Black } else { Color::White };
        let mut view = View { size, mover, stones: [0; _] };
        view.stones[..points].fill_with(|| words.next().expect("a word for each point"));
        Ok(Self {
            view,
            komi: float(4),
            policy: decode_policy(policy),
            result: f32::from(result as i8),
            search_value: float(8),
            ownership: (flags & HAS_OWNERSHIP != 0)
                .then(|| owners.iter().map(|&it| it as i8).collect()),
        })
    }

    pub(super) fn push(&self, symmetry: Symmetry, batch: &mut ExampleBatch) {
        let Self { view, komi, policy, result, search_value, ownership } = self;
        let is_counted = ownership.is_some();
        let row = batch
            .add(ValueTargets { result: *result, search_value: *search_value, is_counted }, *komi);
        view.write_words(symmetry, row.words);
        symmetry.for_each(view.size, |point, seen| {
            row.policy[seen] = policy[point];
            if let (Some(owner), Some(owners)) = (row.owners.get_mut(seen), ownership) {
                *owner = owners[point].into();
            }
        });
        row.policy[policy.len() - 1] = policy[policy.len() - 1];
    }
}
