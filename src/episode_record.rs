//! An episode as the bytes that an actor sends through the ring. `docs/formats.md` has the layout.
//!
//! ```
//! use keepfed::episode_record::{EpisodeRecord, Span};
//!
//! // The prompt is token 5, and version 3 of the policy answered with token 9.
//! let episode = EpisodeRecord {
//!     reward: Some(1.0),
//!     spans: &[Span { start: 1, length: 1, version: 3 }.to_bytes()],
//!     tokens: &[5, 9].map(u32::to_le_bytes),
//!     log_probabilities: &[0.0, -0.7].map(f32::to_le_bytes),
//!     ..EpisodeRecord::default()
//! };
//! let mut bytes = vec![0; episode.bytes()];
//! episode.write(&mut bytes);
//! assert_eq!(EpisodeRecord::parse(&bytes)?, episode);
//! # Ok::<(), keepfed::Error>(())
//! ```

use crate::error::{Error, ErrorKind, Result, ensure};

const WITHOUT_NOTES: u16 = 1;
const WITH_NOTES: u16 = 2;
const WITH_SEQUENCES: u16 = 3;
const HEADER_BYTES: usize = 32;

/// A record's parts. The arrays are little-endian bytes, so that a record is read where it lies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EpisodeRecord<'a> {
    /// How often the run had been resumed.
    pub restart: u32,
    /// The group of episodes that share its prompt.
    pub group: u64,
    /// Its place in that group.
    pub member: u32,
    /// Whether it ran into a limit of length.
    pub is_cut_short: bool,
    /// `None` when it could not be scored, which is not a reward of zero.
    pub reward: Option<f32>,
    /// Each a [`Span`], in order and without overlap.
    pub spans: &'a [[u8; 16]],
    /// Each a `u32`.
    pub tokens: &'a [[u8; 4]],
    /// The sampler's `f32` for each token, and zero outside the spans.
    pub log_probabilities: &'a [[u8; 4]],
    /// Each a `u32`, in rising order: where a sequence other than the first begins. The model saw
    /// nothing of what lies before a sequence. An episode that was only appended to has none.
    pub sequence_starts: &'a [[u8; 4]],
    /// JSON from the environment, or nothing.
    pub notes: &'a [u8],
}

/// Consecutive tokens that one version of the policy sampled. Only these carry loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first token's index. It is at least 1, since token 0 has no context to be sampled from.
    pub start: u32,
    /// The number of tokens.
    pub length: u32,
    /// The policy's version.
    pub version: u64,
}

impl Span {
    /// Reads one of [`EpisodeRecord::spans`].
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        Self { start: bits as u32, length: (bits >> 32) as u32, version: (bits >> 64) as u64 }
    }

    /// The inverse of [`Span::from_bytes`].
    pub fn to_bytes(self) -> [u8; 16] {
        let Self { start, length, version } = self;
        (u128::from(start) | u128::from(length) << 32 | u128::from(version) << 64).to_le_bytes()
    }
}

impl<'a> EpisodeRecord<'a> {
    /// The size of a record of one sequence, without notes, that has these numbers of `tokens` and `spans`.
    pub fn bytes_for(tokens: usize, spans: usize) -> usize {
        HEADER_BYTES + 16 * spans + 8 * tokens
    }

    /// The size of this record.
    pub fn bytes(&self) -> usize {
        let starts = self.sequence_starts.len();
        let sequence_bytes = if starts == 0 { 0 } else { 4 * (1 + starts) };
        Self::bytes_for(self.tokens.len(), self.spans.len()) + sequence_bytes + self.notes.len()
    }

    /// Writes the record to the start of `out`, and panics if that is shorter than [`Self::bytes`].
    pub fn write(&self, mut out: &mut [u8]) {
        let format = match (self.sequence_starts, self.notes) {
            ([], []) => WITHOUT_NOTES,
            ([], _) => WITH_NOTES,
            _ => WITH_SEQUENCES,
        };
        let start_count = (self.sequence_starts.len() as u32).to_le_bytes();
        let parts: [&[u8]; 14] = [
            &format.to_le_bytes(),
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
            if format == WITH_SEQUENCES { &start_count } else { &[] },
            self.sequence_starts.as_flattened(),
            self.notes,
        ];
        for part in parts {
            out.split_off_mut(..part.len()).expect("room for the record").copy_from_slice(part);
        }
    }

    /// Checks the bytes of a record, and points into them. Any fault is [`ErrorKind::Corrupt`].
    pub fn parse(mut record: &'a [u8]) -> Result<Self> {
        Self::read(&mut record).map_err(|cause| {
            Error::new(ErrorKind::Corrupt, format!("not an episode's record: {cause}"))
        })
    }

    fn read(rest: &mut &'a [u8]) -> Result<Self> {
        let format = u16::from_le_bytes(take(rest)?);
        ensure!((WITHOUT_NOTES..=WITH_SEQUENCES).contains(&format), "it has another format");
        let [is_cut_short, is_scored] = take(rest)?;
        ensure!(is_cut_short <= 1 && is_scored <= 1, "its finish is unknown");
        let restart = u32::from_le_bytes(take(rest)?);
        let group = u64::from_le_bytes(take(rest)?);
        let member = u32::from_le_bytes(take(rest)?);
        let reward = f32::from_le_bytes(take(rest)?);
        let tokens = u32::from_le_bytes(take(rest)?) as usize;
        let spans = u32::from_le_bytes(take(rest)?) as usize;
        let arrays = rest.split_off(..Self::bytes_for(tokens, spans) - HEADER_BYTES);
        let arrays = arrays.filter(|_| rest.is_empty() == (format == WITHOUT_NOTES));
        let misfit = || Error::invalid("its size does not match its counts");
        let arrays = arrays.ok_or_else(misfit)?;
        let starts = if format == WITH_SEQUENCES { u32::from_le_bytes(take(rest)?) } else { 0 };
        let sequence_starts = rest.split_off(..4 * starts as usize).ok_or_else(misfit)?;
        let (spans, columns) = arrays.split_at(16 * spans);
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
            sequence_starts: sequence_starts.as_chunks().0,
            notes: rest,
        };
        parsed.check().map(|()| parsed)
    }

    /// Fails if [`Self::parse`] would refuse what [`Self::write`] writes.
    pub fn check(&self) -> Result<()> {
        let mut end = 1;
        for Span { start, length, .. } in self.spans.iter().copied().map(Span::from_bytes) {
            let previous = std::mem::replace(&mut end, start as usize + length as usize);
            ensure!(
                length > 0 && start as usize >= previous && end <= self.tokens.len(),
                "its spans are out of order, empty, or not within tokens 1 and up"
            );
        }
        let mut previous = 0;
        for start in self.sequence_starts.iter().copied().map(u32::from_le_bytes) {
            let before = self.spans.partition_point(|&it| Span::from_bytes(it).start <= start);
            let span = self.spans[..before].last().copied().map(Span::from_bytes);
            let is_sampled = span.is_some_and(|span| start - span.start < span.length);
            ensure!(
                previous < start && (start as usize) < self.tokens.len() && !is_sampled,
                "its sequences are out of order, empty, or begin with a sampled token"
            );
            previous = start;
        }
        let values = self.log_probabilities.iter().copied().map(f32::from_le_bytes);
        ensure!(values.len() == self.tokens.len(), "each token needs one log-probability");
        let are_finite = values.fold(true, |all, value| all & value.is_finite());
        ensure!(are_finite, "a log-probability is not finite");
        Ok(())
    }
}

fn take<const BYTES: usize>(record: &mut &[u8]) -> Result<[u8; BYTES]> {
    let first = record.split_off(..BYTES).and_then(<[u8]>::first_chunk);
    first.copied().ok_or_else(|| Error::invalid("it is cut short"))
}
