//! Cutting input into lines, on a thread of its own.

use std::io::{self, Read};

use tierlog_core::Utf8Reader;
use tierlog_storage::Bytes;
use tokio::sync::mpsc;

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
        let mut source = Utf8Reader::new(source);
        let mut unfinished = Vec::new();
        while let Some(lines) = next_lines(&mut source, &mut unfinished, max_line_bytes).transpose() {
            // A long line takes the room of as many reads as it needed, which bounds the bytes that wait.
            let failed = lines.is_err();
            let reads = lines.as_ref().map_or(0, |lines| lines.len() / READ_BYTES);
            let mut items = std::iter::once(lines).chain((1..reads).map(|_| Ok(Bytes::new())));
            if items.any(|item| sender.blocking_send(item).is_err()) || failed {
                return;
            }
        }
    });
    receiver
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

    #[test]
    fn a_line_with_no_end_is_refused_after_those_before_it() {
        let long = "x".repeat(2 * READ_BYTES + 1);
        let lines = lines_of(io::Cursor::new(format!("{long}\n")).chain(io::repeat(b'x')));
        assert!(matches!(&lines[..], [Ok(first), Err(why)] if *first == long && why.contains("too long")));
    }
}
