//! Parsers for [`Layers::read`](super::Layers::read). Words are read in any letter case.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub use tierlog_core::text::{parse_duration as duration, parse_size as size};
use tierlog_core::{Result, err, text};

/// One of these words, as the value beside it.
pub fn word<T: Copy>(words: &'static [(&'static str, T)]) -> impl Fn(&str) -> Result<T> {
    move |typed| {
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(typed));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            let hint = text::nearest(typed, names.clone()).map(|near| format!("; did you mean {near}?"));
            err!(Config, "{typed:?} is not one of {}{}", names.join(", "), hint.unwrap_or_default())
        })
    }
}

/// `true` or `false`, or a usual word for either.
pub fn flag(typed: &str) -> Result<bool> {
    match &*typed.to_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(err!(Config, "{typed:?} is neither true nor false")),
    }
}

/// A whole number in a range.
pub fn number<T: FromStr + PartialOrd + Display>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T> {
    move |typed| {
        let number = typed.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            err!(Config, "{typed:?} is not a number from {} to {}", range.start(), range.end())
        })
    }
}

/// A size in a range.
pub fn size_in(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64> {
    move |typed| {
        let least = text::size(*range.start());
        let most = text::size(*range.end());
        let size = Some(size(typed)?).filter(|size| range.contains(size));
        size.ok_or_else(|| err!(Config, "{typed:?} is not a size from {least} to {most}"))
    }
}

/// A time of at least a millisecond.
pub fn interval(typed: &str) -> Result<Duration> {
    let time = Some(duration(typed)?).filter(|time| time.as_millis() > 0);
    time.ok_or_else(|| err!(Config, "{typed:?} is too short: the least is 1ms"))
}

/// A path that is not empty.
pub fn path(typed: &str) -> Result<PathBuf> {
    Some(typed).filter(|path| !path.is_empty()).map(PathBuf::from).ok_or_else(|| err!(Config, "it is empty"))
}

/// Any text. It cannot fail, so it suits secrets.
pub fn string(typed: &str) -> Result<String> {
    Ok(typed.to_owned())
}

/// Gives `None` if the value is the word in `none`, which may be empty, and otherwise what `parse` makes of it.
pub fn unless<T>(none: &str, parse: impl Fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<Option<T>> {
    move |typed| match parse(typed) {
        _ if typed.eq_ignore_ascii_case(none) => Ok(None),
        Err(error) if !none.is_empty() => Err(err!(Config, "{error}, nor is it {none}")),
        parsed => parsed.map(Some),
    }
}

/// Strings need no quotes, but may have them.
pub fn unquote(value: &str) -> String {
    let value = value.trim();
    let inside =
        |quote: char| value.strip_prefix(quote)?.strip_suffix(quote).filter(|inside| !inside.contains(quote));
    inside('"').or_else(|| inside('\'')).unwrap_or(value).to_owned()
}
