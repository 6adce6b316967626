//! A replay window in a file: a preamble, a frame of state, and a frame for each record.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use super::{Replay, ReplayOptions, check_priority};
use crate::host_kernels::Crc32c;
use crate::os::NewFile;
use crate::ring::frame::{self, HEADER_BYTES, PREFIX_BYTES};
use crate::ring::preamble::{Format, PREAMBLE_BYTES, check_length};
use crate::ring::shared_file::PRIVATE_MODE;
use crate::ring::{Error, Result};

const SAVED: Format = Format { name: "replay window", magic: *b"KFEDPLAY", version: 1 };
const BUFFER_BYTES: usize = 256 << 10;

impl Replay {
    /// Writes the window to `path`, durably. A crash leaves the old file or the new one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let new = NewFile::beside(path, PRIVATE_MODE).map_err(Error::io(path))?;
        self.write(BufWriter::with_capacity(BUFFER_BYTES, new.file())).map_err(Error::io(path))?;
        new.replace(path).map(drop).map_err(Error::io(path))
    }

    pub(crate) fn write(&self, mut out: impl Write) -> io::Result<()> {
        let sizes = self.items.iter().map(|item| frame::size(PREFIX_BYTES + item.len) as u64);
        let bytes = (PREAMBLE_BYTES + frame::size(PREFIX_BYTES)) as u64 + sizes.sum::<u64>();
        let fields = [bytes, self.len() as u64, self.inserted, self.sampled, self.random.state];
        out.write_all(&SAVED.preamble(fields))?;

        let start = self.items.front().map_or(self.end, |oldest| oldest.start);
        let state = (self.highest_priority, start % self.arena.len() as u64, &[][..]);
        let records = self.items.iter().map(|item| (item.priority, item.samples, self.bytes(item)));
        let (crc, mut buffer) = (Crc32c::fastest(), Vec::new());
        for (index, (priority, number, bytes)) in (0..).zip([state].into_iter().chain(records)) {
            buffer.clear();
            let prefix = frame::prefix(priority.to_bits(), number);
            frame::append(&crc, &mut buffer, index, &prefix, bytes);
            out.write_all(&buffer)?;
        }
        out.flush()
    }

    /// Reads a saved window. With the `options` that it had, it goes on exactly as it would have.
    /// Under others, its records are inserted in order, so a smaller window keeps the newest.
    pub fn restore(path: impl AsRef<Path>, options: &ReplayOptions) -> Result<Self> {
        let path = path.as_ref();
        let (file, bytes, [expected, records, inserted, sampled, random]) = SAVED.open(path)?;
        check_length(path, bytes, expected)?;
        let input = BufReader::with_capacity(BUFFER_BYTES, file);
        let mut frames = Frames { input, path, buffer: Vec::new() };
        if records > inserted || inserted.max(sampled) >= 1 << 63 {
            return Err(Error::damaged(path, "the header"));
        }

        let mut replay = Self::new(options)?;
        let (highest_priority, start, _) = frames.read(0)?;
        replay.end = start % replay.arena.len() as u64;
        replay.inserted = inserted - records;
        for index in 1..=records {
            let (priority, samples, bytes) = frames.read(index)?;
            replay.insert_with_priority(bytes, priority).map_err(|_| {
                let path = path.display();
                Error::Invalid(format!("{path}: record {index} does not fit; enlarge the window"))
            })?;
            replay.items.back_mut().expect("one was just inserted").samples = samples;
        }
        replay.highest_priority = highest_priority;
        // A lower limit holds from here on, and is not owed for the past.
        replay.sampled = sampled.min((options.samples_per_insert * inserted as f64) as u64);
        replay.random.state = random;
        Ok(replay)
    }
}

struct Frames<'a> {
    input: BufReader<File>,
    path: &'a Path,
    buffer: Vec<u8>,
}

impl Frames<'_> {
    /// The priority, the other number and the bytes of the next frame, which is the `index`th.
    fn read(&mut self, index: u64) -> Result<(f64, u64, &[u8])> {
        self.buffer.clear();
        self.take(HEADER_BYTES)?;
        if let Some(&len) = self.buffer.first_chunk() {
            self.take(frame::size(u32::from_le_bytes(len) as usize) - HEADER_BYTES)?;
        }
        frame::payload(&Crc32c::fastest(), index, &self.buffer)
            .and_then(frame::split_prefix)
            .map(|(priority, number, bytes)| (f64::from_bits(priority), number, bytes))
            .filter(|&(priority, ..)| check_priority(priority).is_ok())
            .ok_or_else(|| Error::damaged(self.path, format!("record {index}")))
    }

    /// The buffer grows only as bytes arrive, so a damaged length cannot exhaust memory.
    fn take(&mut self, bytes: usize) -> Result<usize> {
        let mut input = self.input.by_ref().take(bytes as u64);
        input.read_to_end(&mut self.buffer).map_err(Error::io(self.path))
    }
}
