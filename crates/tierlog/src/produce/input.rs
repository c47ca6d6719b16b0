//! Cutting input into lines, on a thread of its own.
//!
//! Records are bytes, so input passes unchanged unless it starts with a byte-order mark. If it does,
//! `encoding_rs_io` drops the mark and converts UTF-16 to UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tierlog_storage::Bytes;
use tokio::sync::mpsc;

const FIRST_READ_BYTES: usize = 16 << 10;
const READ_BYTES: usize = 64 << 10;
/// How many reads may wait, and so how much one round of writes holds.
pub const WAITING_READS: usize = 64;

/// Gives runs of whole lines, each as soon as it has been read. An error is the last thing that it gives.
pub fn read_lines(
    source: impl Read + Send + 'static,
    max_line_bytes: usize,
) -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, receiver) = mpsc::channel(WAITING_READS);
    std::thread::spawn(move || {
        if let Err(error) = send_lines(source, max_line_bytes, &sender) {
            // If the receiver has gone, the command has already failed for another reason.
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

fn send_lines(
    mut source: impl Read,
    max_line_bytes: usize,
    sender: &mpsc::Sender<io::Result<Bytes>>,
) -> io::Result<()> {
    let send = |lines| sender.blocking_send(Ok(lines)).map_err(|_| io::ErrorKind::BrokenPipe);
    let start = read_start(&mut source)?;
    refuse_unsupported_text(&start)?;
    let mark = Encoding::for_bom(&start);
    let is_utf16 = mark.is_some_and(|(encoding, _)| encoding != UTF_8);
    let mut source: Box<dyn Read> = Box::new(start.as_slice().chain(source));
    // The decoder waits for three bytes before it gives any, which would hold back a first line such as "a\n".
    if mark.is_some() {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.strip_bom(true).utf8_passthru(true);
        source = Box::new(decoder.build_with_buffer(source, vec![0; READ_BYTES])?);
    }

    let mut unfinished = Vec::new();
    while let Some(lines) = next_lines(&mut source, &mut unfinished, max_line_bytes)? {
        // The decoder puts U+FFFD in place of a broken character, and that must not be stored as if it were data.
        if is_utf16 && let Some(at) = memchr::memmem::find(&lines, "\u{fffd}".as_bytes()) {
            let line_start = memchr::memrchr(b'\n', &lines[..at]).map_or(0, |end| end + 1);
            send(lines.slice(..line_start))?;
            return Err(io::Error::other(
                "the text is in UTF-16, with a broken character or U+FFFD; save it as UTF-8",
            ));
        }
        // A long line takes the room of as many reads as it needed, which bounds the bytes that wait.
        let reads = lines.len() / READ_BYTES;
        send(lines)?;
        for _ in 1..reads {
            send(Bytes::new())?;
        }
    }
    Ok(())
}

/// Waits for four bytes or the end of a line, whichever comes first, and gives all that has arrived by then.
fn read_start(source: impl Read) -> io::Result<Vec<u8>> {
    let mut source = BufReader::with_capacity(FIRST_READ_BYTES, source);
    let mut start = Vec::new();
    source.by_ref().take(4).read_until(b'\n', &mut start)?;
    start.extend_from_slice(source.buffer());
    Ok(start)
}

/// The decoder does not convert these, so they would be stored with NULs between their letters.
fn refuse_unsupported_text(start: &[u8]) -> io::Result<()> {
    let encoding = match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "UTF-32",
        [b'\t'..=b'~', 0, b'\t'..=b'~', 0, ..] | [0, b'\t'..=b'~', 0, b'\t'..=b'~', ..] => {
            "UTF-16 with no byte-order mark"
        }
        _ => return Ok(()),
    };
    Err(io::Error::other(format!("the text is in {encoding}; save it as UTF-8")))
}

fn next_lines(
    source: &mut impl Read,
    unfinished: &mut Vec<u8>,
    max_line_bytes: usize,
) -> io::Result<Option<Bytes>> {
    loop {
        let had = unfinished.len();
        if had > max_line_bytes {
            return Err(io::Error::other(format!(
                "it is over {max_line_bytes} bytes, too long for the topic's max.message.bytes"
            )));
        }
        unfinished.resize(had + READ_BYTES, 0);
        let read = source.read(&mut unfinished[had..]);
        unfinished.truncate(had + read.as_ref().map_or(0, |count| *count));
        let whole = match read {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => None,
            Err(error) => return Err(error),
            Ok(0) if had == 0 => return Ok(None),
            Ok(0) => Some(had),
            Ok(_) => memchr::memrchr(b'\n', &unfinished[had..]).map(|at| had + at + 1),
        };
        if let Some(whole) = whole {
            let rest = unfinished.split_off(whole);
            return Ok(Some(std::mem::replace(unfinished, rest).into()));
        }
    }
}

/// Each line of a run, without its LF or CRLF.
pub fn split(mut lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = memchr::memchr(b'\n', lines).map_or(lines.len(), |at| at + 1);
        let line = lines.split_off(..end).filter(|line| !line.is_empty())?;
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(source: impl Read + Send + 'static) -> Vec<Result<String, String>> {
        let mut receiver = read_lines(source, 3 * READ_BYTES);
        let mut all = Vec::new();
        while let Some(lines) = receiver.blocking_recv() {
            match lines {
                Ok(lines) => {
                    all.extend(split(&lines).map(|line| Ok(String::from_utf8_lossy(line).into_owned())))
                }
                Err(error) => all.push(Err(error.to_string())),
            }
        }
        all
    }

    #[test]
    fn lines_are_the_same_wherever_the_input_pauses() {
        let text = b"one\r\n\nt\rwo\nlast";
        for pause in 0..text.len() {
            let expected = ["one", "", "t\rwo", "last"].map(|line| Ok(line.to_owned()));
            assert_eq!(lines_of(text[..pause].chain(&text[pause..])), expected);
        }
    }

    /// Reads `bytes` as they would come from a pipe that pauses after `pause` of them.
    fn read(bytes: &[u8], pause: usize) -> (Vec<u8>, Option<String>) {
        let first = io::Cursor::new(bytes[..pause].to_vec());
        let rest = io::Cursor::new(bytes[pause..].to_vec());
        let mut receiver = read_lines(first.chain(rest), READ_BYTES);
        let mut all = Vec::new();
        while let Some(lines) = receiver.blocking_recv() {
            match lines {
                Ok(lines) => all.extend(lines),
                Err(error) => return (all, Some(error.to_string())),
            }
        }
        (all, None)
    }

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes].map(|order| text.encode_utf16().flat_map(order).collect())
    }

    #[test]
    fn every_encoding_reads_alike_wherever_the_input_pauses() {
        let clean = "{\"é\": \"🚚\"}\r\n";
        let marked = format!("\u{feff}{clean}");
        for bytes in [clean.into(), marked.clone().into_bytes()].into_iter().chain(utf16(&marked)) {
            for pause in 0..=bytes.len() {
                assert_eq!(read(&bytes, pause), (clean.into(), None), "{bytes:?} paused at {pause}");
            }
        }
    }

    #[test]
    fn bytes_that_are_not_utf16_pass_unchanged() {
        for bytes in [&b""[..], b"a", b"\xff\0\x80\n", b"\0\0\0\0\x01\n", "\u{fffd}\n".as_bytes()] {
            assert_eq!(read(bytes, 0), (bytes.into(), None));
        }
        assert_eq!(read(b"\xef\xbb\xbfcaf\xe9\n", 0), (b"caf\xe9\n".into(), None));
    }

    #[test]
    fn broken_utf16_is_refused_after_the_lines_before_it() {
        for broken in [&b"b"[..], b"\x3d\xd8", b"\x3d\xd8b\0c\0\n\0"] {
            let (lines, error) = read(&[b"\xff\xfea\0\n\0", broken].concat(), 0);
            assert_eq!(lines, b"a\n");
            assert!(error.unwrap().contains("UTF-16, with a broken character"));
        }
    }

    #[test]
    fn utf32_and_utf16_with_no_mark_are_refused_by_name() {
        let refusal = |encoding| (Vec::new(), Some(format!("the text is in {encoding}; save it as UTF-8")));
        for bytes in utf16("a\nb\n") {
            assert_eq!(read(&bytes, 0), refusal("UTF-16 with no byte-order mark"));
        }
        for bytes in [b"\xff\xfe\0\0a\0\0\0", b"\0\0\xfe\xff\0\0\0a"] {
            assert_eq!(read(bytes, 0), refusal("UTF-32"));
        }
    }

    #[test]
    fn a_short_first_line_is_given_while_the_pipe_is_still_open() {
        let (reader, mut writer) = io::pipe().unwrap();
        io::Write::write_all(&mut writer, b"a\n").unwrap();
        assert_eq!(read_lines(reader, READ_BYTES).blocking_recv().unwrap().unwrap(), "a\n");
    }

    #[test]
    fn a_line_with_no_end_is_refused_after_those_before_it() {
        let long = "x".repeat(2 * READ_BYTES + 1);
        let lines = lines_of(io::Cursor::new(format!("{long}\n")).chain(io::repeat(b'x')));
        assert!(matches!(&lines[..], [Ok(first), Err(why)] if *first == long && why.contains("too long")));
    }
}
