use std::io::{self, Read, Write};

use keepfed::files::{Lines, read_text};

use crate::{Scratch, assert_fails};

fn numbered(source: impl Read + Send + 'static) -> keepfed::Result<Vec<(usize, String)>> {
    Lines::new(source, "notes.txt")?.map(|line| line.map(|line| (line.number, line.text))).collect()
}

/// Hands over one byte a read, as a slow pipe may.
struct Trickle(io::Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

#[test]
fn every_encoding_and_line_end_reads_alike() {
    const CLEAN: &str = "één\n\n \t\n碁 🙂\nlast";
    let expected = [(1, "één"), (4, "碁 🙂"), (5, "last")].map(|(n, text)| (n, text.to_owned()));
    let scratch = Scratch::new();
    for end in ["\n", "\r\n", "\r"] {
        let plain = CLEAN.replace('\n', end);
        let marked = format!("\u{feff}{plain}");
        let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let utf16 = [little, big].into_iter().filter(|_| cfg!(feature = "encodings"));
        for bytes in [plain.into_bytes(), marked.into_bytes()].into_iter().chain(utf16) {
            assert_eq!(read_text(scratch.write("notes.txt", &bytes)).unwrap(), CLEAN);
            assert_eq!(numbered(Trickle(io::Cursor::new(bytes))).unwrap(), expected);
        }
    }
}

#[test]
fn a_line_arrives_before_the_next_is_written() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"a\r").unwrap();
    let mut lines = Lines::new(reader, "a pipe").unwrap();
    assert_eq!(lines.next().unwrap().unwrap().text, "a");
    writer.write_all(b"\nb\n").unwrap();
    assert_eq!(lines.next().unwrap().unwrap().number, 2);
}

#[test]
fn what_is_not_text_is_refused_with_its_place() {
    assert_fails(numbered(&b"fine\ncaf\xe9\n"[..]), &["notes.txt, line 2", "byte 4", "UTF-8"]);
    assert_fails(numbered(&b"\x1f\x8b\x08"[..]), &["notes.txt", "gzip"]);
    assert_fails(read_text("no/such.txt"), &["no/such.txt", "No such file"]);
    assert_fails(read_text("src"), &["src", "directory"]);
}

#[test]
#[cfg(feature = "encodings")]
fn broken_utf16_is_refused_and_a_replacement_character_is_not() {
    assert_fails(numbered(&b"a\0b\0"[..]), &["line 1", "UTF-16 without a byte order mark"]);
    assert_fails(numbered(&b"\xff\xfea\0\n\0\x00\xd8a\0"[..]), &["line 2", "not valid text"]);
    assert_fails(numbered(&b"\xff\xfea\0b"[..]), &["line 1", "not valid text"]);
    assert_eq!(numbered(&b"\xff\xfe\xfd\xff"[..]).unwrap(), [(1, "\u{fffd}".into())]);
    // Wherever in the decoder's buffer the fault falls.
    for length in 8180..8200 {
        let bytes = [&b"\xff\xfe"[..], &b"a\0".repeat(length), b"\x00\xdc"].concat();
        assert_fails(numbered(io::Cursor::new(bytes)), &[&format!("byte {} is", length + 1)]);
    }
}

#[test]
#[cfg(not(feature = "encodings"))]
fn utf16_names_its_feature() {
    assert_fails(numbered(&b"\xff\xfea\0"[..]), &["line 1", "`encodings`", "save it as UTF-8"]);
}

#[test]
fn an_endless_line_meets_the_limit_and_ends_the_file() {
    let mut lines = Lines::new(io::repeat(b'x'), "a pipe").unwrap();
    assert_fails(lines.next().unwrap(), &["a pipe, line 1", "256 MiB"]);
    assert!(lines.next().is_none());
}
