//! Text files as editors save them. `encoding_rs` reads the byte-order mark and does the decoding.

use std::io;

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark. An error names the line, and never
/// repeats it, since it may hold a secret.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let refusal = |at: usize, what: &str| {
        let line = 1 + text[..at].matches('\n').count();
        io::Error::new(io::ErrorKind::InvalidData, format!("line {line} has {what}; save the file as UTF-8"))
    };
    if let Some(at) = text.find('\0') {
        return Err(refusal(at, "NUL bytes, as in UTF-32 or in UTF-16 with no byte-order mark"));
    }
    if is_malformed {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return Err(refusal(at, "bytes that are not text"));
    }
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "{\"é\": \"🚚\u{fffd}\"}\r\n";

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes].map(|order| text.encode_utf16().flat_map(order).collect())
    }

    fn utf32(text: &str) -> [Vec<u8>; 2] {
        [u32::to_le_bytes, u32::to_be_bytes]
            .map(|order| text.chars().map(u32::from).flat_map(order).collect())
    }

    #[test]
    fn a_file_with_a_byte_order_mark_reads_like_a_clean_one() {
        let marked = format!("\u{feff}{CLEAN}");
        for bytes in [CLEAN.into(), marked.clone().into_bytes()].into_iter().chain(utf16(&marked)) {
            assert_eq!(decode_text(&bytes).unwrap(), CLEAN, "{bytes:?}");
        }
    }

    #[test]
    fn utf32_and_utf16_with_no_mark_are_refused_by_name() {
        for bytes in [utf16(CLEAN), utf32(CLEAN), utf32(&format!("\u{feff}{CLEAN}"))].concat() {
            let error = decode_text(&bytes).unwrap_err().to_string();
            assert!(error.contains("UTF-32 or in UTF-16 with no byte-order mark"), "{error}");
        }
    }

    #[test]
    fn a_broken_character_is_refused_with_its_line() {
        for bytes in [&b"a\ncaf\xe9"[..], b"\xff\xfe\n\0b", b"\xff\xfe\n\0\x3d\xd8b\0"] {
            let error = decode_text(bytes).unwrap_err().to_string();
            assert_eq!(error, "line 2 has bytes that are not text; save the file as UTF-8");
        }
    }
}
