//! An episode as it lies in the ring. `docs/runs.md` has the layout.

use crate::error::{Error, ErrorKind, Result};

/// Format 2 is format 1 followed by notes.
const FORMATS: [u16; 2] = [1, 2];
const HEADER_BYTES: usize = 32;

/// A record's parts, where they lie. The arrays are little-endian.
pub(crate) struct EpisodeRecord<'a> {
    pub(crate) restart: u32,
    pub(crate) group: u64,
    pub(crate) member: u32,
    /// Whether it ran into a limit of length.
    pub(crate) is_cut_short: bool,
    pub(crate) reward: Option<f32>,
    pub(crate) spans: &'a [[u8; 16]],
    pub(crate) tokens: &'a [[u8; 4]],
    pub(crate) log_probabilities: &'a [[u8; 4]],
    pub(crate) notes: &'a [u8],
}

/// Consecutive tokens that one version of the policy sampled. Only these carry loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: u32,
    pub(crate) length: u32,
    pub(crate) version: u64,
}

impl Span {
    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        Self { start: bits as u32, length: (bits >> 32) as u32, version: (bits >> 64) as u64 }
    }

    #[cfg(feature = "pjrt")]
    pub(crate) fn to_bytes(self) -> [u8; 16] {
        let Self { start, length, version } = self;
        (u128::from(start) | u128::from(length) << 32 | u128::from(version) << 64).to_le_bytes()
    }
}

impl<'a> EpisodeRecord<'a> {
    /// The size of a record with so many `tokens` and `spans`.
    pub(crate) fn bytes_for(tokens: usize, spans: usize) -> usize {
        HEADER_BYTES + 16 * spans + 8 * tokens
    }

    pub(crate) fn bytes(&self) -> usize {
        Self::bytes_for(self.tokens.len(), self.spans.len()) + self.notes.len()
    }

    /// Fills `out`, which has [`Self::bytes`].
    pub(crate) fn write(&self, mut out: &mut [u8]) {
        let parts: [&[u8]; 12] = [
            &FORMATS[usize::from(!self.notes.is_empty())].to_le_bytes(),
            &[self.is_cut_short.into(), self.reward.is_some().into()],
            &self.restart.to_le_bytes(),
            &self.group.to_le_bytes(),
            &self.member.to_le_bytes(),
            &self.reward.unwrap_or(0.0).to_le_bytes(),
            &(self.tokens.len() as u32).to_le_bytes(),
            &(self.spans.len() as u32).to_le_bytes(),
            self.spans.as_flattened(),
            self.tokens.as_flattened(),
            self.log_probabilities.as_flattened(),
            self.notes,
        ];
        for part in parts {
            out.split_off_mut(..part.len()).expect("room for the record").copy_from_slice(part);
        }
    }

    pub(crate) fn parse(mut record: &'a [u8]) -> Result<Self> {
        let rest = &mut record;
        let format = u16::from_le_bytes(take(rest)?);
        if !FORMATS.contains(&format) {
            return Err(malformed("it has another format"));
        }
        let [is_cut_short @ 0..=1, is_scored @ 0..=1] = take(rest)? else {
            return Err(malformed("its finish is unknown"));
        };
        let (restart, group) = (u32::from_le_bytes(take(rest)?), u64::from_le_bytes(take(rest)?));
        let (member, reward) = (u32::from_le_bytes(take(rest)?), f32::from_le_bytes(take(rest)?));
        let [tokens, spans] =
            [take(rest)?, take(rest)?].map(|count| u32::from_le_bytes(count) as usize);
        let halves = rest.split_at_checked(Self::bytes_for(tokens, spans) - HEADER_BYTES);
        let Some((rest, notes)) = halves.filter(|it| it.1.is_empty() == (format == FORMATS[0]))
        else {
            return Err(malformed("its size does not match its counts"));
        };
        let (spans, columns) = rest.split_at(16 * spans);
        let (tokens, log_probabilities) = columns.as_chunks().0.split_at(tokens);
        let parsed = Self {
            restart,
            group,
            member,
            is_cut_short: is_cut_short == 1,
            reward: (is_scored == 1 && reward.is_finite()).then_some(reward),
            spans: spans.as_chunks().0,
            tokens,
            log_probabilities,
            notes,
        };
        parsed.fault().map_or(Ok(parsed), |fault| Err(malformed(fault)))
    }

    /// Why a reader would refuse it, if it would.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        // The first token has no context, so nothing can have sampled it.
        let mut end = 1;
        for Span { start, length, .. } in self.spans.iter().copied().map(Span::from_bytes) {
            let previous = std::mem::replace(&mut end, start as usize + length as usize);
            if length == 0 || (start as usize) < previous || end > self.tokens.len() {
                return Some("its spans are out of order, empty, or not within tokens 1 and up");
            }
        }
        let values = self.log_probabilities.iter().copied().map(f32::from_le_bytes);
        let are_finite = values.fold(true, |all, value| all & value.is_finite());
        (!are_finite).then_some("a log-probability is not finite")
    }
}

fn take<const BYTES: usize>(record: &mut &[u8]) -> Result<[u8; BYTES]> {
    let (first, rest) = record.split_first_chunk().ok_or_else(|| malformed("it is cut short"))?;
    *record = rest;
    Ok(*first)
}

fn malformed(cause: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("not an episode's record: {cause}"))
}
