//! Text files as editors save them.

use std::io::{self, Read};

/// Reads a stream as UTF-8: it drops a byte-order mark and converts UTF-16. All else passes unchanged, valid
/// or not. Broken UTF-16 is an error, which comes after all that was sound before it.
#[derive(Debug)]
pub struct Utf8Reader<R> {
    source: R,
    encoding: Encoding,
    /// Read from the source, and not converted yet.
    raw: Vec<u8>,
    converted: io::Cursor<Vec<u8>>,
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Unknown,
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
}

impl<R: Read> Utf8Reader<R> {
    /// Wraps a stream that is at its start.
    pub fn new(source: R) -> Self {
        Self { source, encoding: Encoding::Unknown, raw: Vec::new(), converted: io::Cursor::default() }
    }

    /// Says whether there was more.
    fn read_raw(&mut self) -> io::Result<bool> {
        let mut chunk = [0; 16 << 10];
        let count = self.source.read(&mut chunk)?;
        self.raw.extend(&chunk[..count]);
        Ok(count > 0)
    }

    /// It does not wait past a line's end, so that a short line typed at a terminal is not held back.
    fn detect(&mut self) -> io::Result<()> {
        while self.raw.len() < 4 && !self.raw.contains(&b'\n') && self.read_raw()? {}
        let little = Encoding::Utf16(u16::from_le_bytes);
        let big = Encoding::Utf16(u16::from_be_bytes);
        let (encoding, mark_bytes) = match self.raw[..] {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
                return Err(broken("UTF-32; save it as UTF-8"));
            }
            [0xef, 0xbb, 0xbf, ..] => (Encoding::Bytes, 3),
            [0xff, 0xfe, ..] => (little, 2),
            [0xfe, 0xff, ..] => (big, 2),
            [b'\t'..=b'~', 0, b'\t'..=b'~', 0, ..] => (little, 0),
            [0, b'\t'..=b'~', 0, b'\t'..=b'~', ..] => (big, 0),
            _ => (Encoding::Bytes, 0),
        };
        self.encoding = encoding;
        self.raw.drain(..mark_bytes);
        if let Encoding::Bytes = encoding {
            self.converted = io::Cursor::new(std::mem::take(&mut self.raw));
        }
        Ok(())
    }

    /// Converts at least one character, unless the stream has ended.
    fn convert(&mut self, unit: fn([u8; 2]) -> u16) -> io::Result<()> {
        loop {
            let units = self.raw.as_chunks().0.iter().copied().map(unit);
            let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
            self.raw.drain(..2 * text.encode_utf16().count());
            // Four bytes hold any character.
            if !text.is_empty() || self.raw.len() >= 4 || !self.read_raw()? {
                if text.is_empty() && !self.raw.is_empty() {
                    return Err(broken("UTF-16, with a broken character"));
                }
                self.converted = io::Cursor::new(text.into_bytes());
                return Ok(());
            }
        }
    }
}

fn broken(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the text is in {what}"))
}

impl<R: Read> Read for Utf8Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.converted.read(buffer)?, self.encoding) {
            (0, _) if buffer.is_empty() => Ok(0),
            (0, Encoding::Unknown) => self.detect().and_then(|()| self.read(buffer)),
            (0, Encoding::Bytes) => self.source.read(buffer),
            (0, Encoding::Utf16(unit)) => self.convert(unit).and_then(|()| self.converted.read(buffer)),
            (count, _) => Ok(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `bytes` as they would come from a pipe that pauses after `first` of them.
    fn read(bytes: &[u8], first: usize) -> (Vec<u8>, bool) {
        let mut text = Vec::new();
        let outcome = Utf8Reader::new(bytes[..first].chain(&bytes[first..])).read_to_end(&mut text);
        (text, outcome.is_ok())
    }

    #[test]
    fn every_encoding_reads_alike_wherever_the_stream_pauses() {
        let clean = "{\"é\": \"🚚\"}\r\n";
        for text in [clean.to_owned(), format!("\u{feff}{clean}")] {
            let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
            for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                for first in 0..=bytes.len() {
                    assert_eq!(read(&bytes, first), (clean.into(), true), "{bytes:?} paused at {first}");
                }
            }
        }
    }

    #[test]
    fn other_bytes_pass_and_broken_utf16_does_not() {
        for bytes in [&b""[..], b"a", b"\xff\0\x80\n"] {
            assert_eq!(read(bytes, 0), (bytes.into(), true));
        }
        for bytes in [&b"\xff\xfea\0b"[..], b"\xff\xfea\0\x3d\xd8", b"\xff\xfea\0\x3d\xd8b\0c\0"] {
            assert_eq!(read(bytes, 0), (b"a".into(), false));
        }
    }
}
