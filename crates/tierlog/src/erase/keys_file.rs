//! A file of keys to erase, one on each line.
//!
//! A key that is read wrongly is not erased, and nobody would notice. So a line that may be a key with something around
//! it is refused. No message repeats a line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tierlog_core::{Bytes, decode_text, text};

const MAX_BYTES: u64 = 48 << 20;

/// With `verbatim`, each line that is not empty is a key, whatever it looks like.
pub fn read(path: &Path, verbatim: bool) -> Result<Vec<Bytes>> {
    let keys = read_text(path).and_then(|text| keys_in(&text, verbatim));
    keys.with_context(|| format!("nothing was erased: cannot take keys from {path:?}"))
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over {}", text::size(MAX_BYTES));
    Ok(decode_text(&bytes)?)
}

fn keys_in(text: &str, verbatim: bool) -> Result<Vec<Bytes>> {
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        if line.is_empty() || (!verbatim && line.trim().is_empty()) {
            continue;
        }
        if let Some(doubt) = doubt_about(line).filter(|_| !verbatim) {
            bail!(
                "line {number} {doubt}; put one bare key on each line, or add --verbatim if that is part of the key"
            );
        }
        keys.push(Bytes::copy_from_slice(line.as_bytes()));
    }
    ensure!(!keys.is_empty(), "it has no keys");
    Ok(keys)
}

fn doubt_about(line: &str) -> Option<&'static str> {
    let is_quoted = ['"', '\''].iter().any(|quote| line.starts_with(*quote) && line.ends_with(*quote));
    let is_invisible = |it: char| it.is_control() || matches!(it, '\u{200b}'..='\u{200f}' | '\u{feff}');
    if line.contains(is_invisible) {
        Some("has a tab, a lone carriage return or another invisible character")
    } else if line != line.trim() {
        Some("begins or ends with a space")
    } else if is_quoted {
        Some("is in quotes")
    } else if line.contains([',', ';']) {
        Some("has a comma or a semicolon, as a row of several columns would")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_endings_and_blank_lines_change_no_key() {
        for text in ["ann\nbo b\n", "ann\r\nbo b", "\nann\n\n  \nbo b\r\n\r\n"] {
            assert_eq!(keys_in(text, false).unwrap(), ["ann", "bo b"]);
        }
    }

    #[test]
    fn a_doubtful_line_is_named_by_its_number_unless_it_is_meant() {
        for line in [
            "secret ",
            "\u{a0}secret",
            "secret\t7",
            "secret\rx",
            "\"secret\"",
            "secret,",
            "secret;7",
            "\u{feff}secret",
        ] {
            let text = format!("ann\n{line}\n");
            let error = keys_in(&text, false).unwrap_err().to_string();
            assert!(error.starts_with("line 2 ") && !error.contains("secret"), "{error}");
            assert_eq!(keys_in(&text, true).unwrap(), ["ann", line]);
        }
        assert_eq!(keys_in("\n \n", false).unwrap_err().to_string(), "it has no keys");
    }
}
