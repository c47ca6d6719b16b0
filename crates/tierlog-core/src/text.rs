//! Sizes, times and names as people type and read them.

use std::time::Duration;

use bytesize::ByteSize;

use crate::{Result, err};

/// Reads `64MiB`, `1GB` or a plain count of bytes, in any letter case.
pub fn parse_size(text: &str) -> Result<u64> {
    let size = text.trim().parse::<ByteSize>().ok().filter(|size| size.0 < u64::MAX);
    size.map(|size| size.0).ok_or_else(|| err!(Config, "{text:?} is not a size, such as 64MiB or 1GB"))
}

/// Reads `500ms`, `1h 30m`, `7d` or `0`, in any letter case. So `1M` is a minute.
pub fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| err!(Config, "{text:?} is not a time with a unit, such as 500ms or 7d"))
}

/// Writes a size in binary units, such as `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// Writes a time in the form that [`parse_duration`] reads.
pub fn duration(time: Duration) -> String {
    humantime::format_duration(time).to_string()
}

/// The known name that `typed` is most likely a typo for, if any is near.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(256).flat_map(char::to_lowercase).collect();
    known
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|(one, _), (other, _)| one.total_cmp(other))
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_any_case() {
        for (text, bytes) in [("64MiB", 64 << 20), ("64mib", 64 << 20), ("1GB", 1_000_000_000), (" 0 ", 0)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "-1", "1 lightyear", "99999999999999999999999TB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_need_a_unit_unless_zero() {
        for (text, ms) in [("500MS", 500), ("7D", 604_800_000), ("1M", 60_000), ("0", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        assert!(parse_duration("500").is_err());
    }

    #[test]
    fn only_near_names_are_suggested() {
        assert_eq!(nearest("Ordres", ["orders", "payments"]), Some("orders"));
        assert_eq!(nearest("zebra", ["orders", "payments"]), None);
    }
}
