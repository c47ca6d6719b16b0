//! Writing a record. Control characters are all escaped, DEL and C1 too, so the text cannot drive a terminal.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use tierlog_core::{Header, Record, StoredRecord};

/// Appends a record to `out`, with no newline.
pub fn write(out: &mut Vec<u8>, stored: &StoredRecord) {
    begin(out, stored);
    field(out, KEY, stored.record.key.as_deref());
    field(out, VALUE, stored.record.value.as_deref());
    end(out, &stored.record);
}

/// These end inside the field's name, which may need a suffix.
pub(super) const KEY: &[u8] = b",\"key";
pub(super) const VALUE: &[u8] = b",\"value";

/// Writes what comes before the key.
pub(super) fn begin(out: &mut Vec<u8>, stored: &StoredRecord) {
    let mut number = itoa::Buffer::new();
    out.extend_from_slice(b"{\"partition\":");
    out.extend_from_slice(number.format(stored.partition).as_bytes());
    out.extend_from_slice(b",\"offset\":");
    out.extend_from_slice(number.format(stored.offset.0).as_bytes());
    out.extend_from_slice(b",\"timestamp\":");
    out.extend_from_slice(number.format(stored.record.timestamp_ms.unwrap_or(-1)).as_bytes());
}

/// Writes what comes after the value.
pub(super) fn end(out: &mut Vec<u8>, record: &Record) {
    field(out, b",\"tag", record.tag().map(|tag| &**tag));
    out.extend_from_slice(b",\"headers\":[");
    for (index, Header { key, value }) in record.headers.iter().enumerate() {
        field(out, if index == 0 { b"{\"key" } else { b",{\"key" }, Some(key));
        field(out, VALUE, value.as_deref());
        out.push(b'}');
    }
    out.extend_from_slice(b"]}");
}

#[inline]
pub(super) fn field(out: &mut Vec<u8>, opening: &[u8], bytes: Option<&[u8]>) {
    out.extend_from_slice(opening);
    let Some(bytes) = bytes else { return out.extend_from_slice(b"\":null") };
    if str::from_utf8(bytes).is_ok() {
        out.extend_from_slice(b"\":\"");
        escape(out, bytes);
    } else {
        out.extend_from_slice(b"_base64\":\"");
        out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes());
    }
    out.push(b'"');
}

/// In UTF-8, each C1 control is this byte and then its own number.
const C1_LEAD: u8 = 0xc2;

fn escape(out: &mut Vec<u8>, mut text: &[u8]) {
    loop {
        let (plain, rest) = text.split_at(plain_bytes(text));
        out.extend_from_slice(plain);
        let (escaped, after): (&[u8], _) = match rest {
            [] => return,
            [b'"', after @ ..] => (b"\\\"", after),
            [b'\\', after @ ..] => (b"\\\\", after),
            [b'\n', after @ ..] => (b"\\n", after),
            [b'\r', after @ ..] => (b"\\r", after),
            [b'\t', after @ ..] => (b"\\t", after),
            [C1_LEAD, 0xa0..=0xff, after @ ..] => (&rest[..2], after),
            [C1_LEAD, control, after @ ..] | [control, after @ ..] => {
                write!(out, "\\u{control:04x}").expect("a vector takes every write");
                (b"", after)
            }
        };
        out.extend_from_slice(escaped);
        text = after;
    }
}

/// How many bytes at the front need no escaping. It tests eight at a time.
#[inline]
fn plain_bytes(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    const SPECIAL: [u8; 4] = [b'"', b'\\', 0x7f, C1_LEAD];
    // Sets the top bit of the first byte under `limit`, and of none before it.
    let under = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let (words, rest) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let hits = SPECIAL
            .iter()
            .fold(under(word, 0x20), |hits, byte| hits | under(word ^ (ONES * u64::from(*byte)), 1));
        if hits != 0 {
            return index * 8 + hits.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| **byte >= 0x20 && !SPECIAL.contains(byte)).count()
}
