//! UTF-16, which Windows saves, as UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8};

use super::text::fill;

/// `source` as UTF-8, if its byte order mark names another encoding. Where it is malformed, there
/// is a byte that UTF-8 never has: a replacement character would pass for text.
pub(super) fn as_utf8(source: impl BufRead) -> impl BufRead {
    BufReader::new(Decoded { source, decoder: Some(UTF_8.new_decoder()) })
}

struct Decoded<R> {
    source: R,
    /// None after the end.
    decoder: Option<Decoder>,
}

impl<R: BufRead> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let input = fill(&mut self.source)?;
            let is_last = input.is_empty();
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(input, buffer, is_last);
            self.source.consume(read);
            self.decoder.take_if(|_| is_last);
            if let DecoderResult::Malformed(..) = result {
                // The decoder leaves room for a replacement.
                buffer[written] = 0xff;
                return Ok(written + 1);
            } else if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}
