//! The lines of a properties file, in two dialects.
//!
//! In Java's, a backslash starts an escape or continues a line. In librdkafka's it is an ordinary character, which a
//! password may have. So each property is read as the client that knows it would read it, which is more than a
//! library for Java's syntax can do. Both clients trim values.

use tierlog_core::{Result, err};

use super::names::{self, Dialect};

/// One property. It has no `Debug`, since the value may be a secret.
pub(super) struct Property {
    pub name: String,
    pub value: String,
    pub line: usize,
}

/// The properties in the order of the file.
pub(super) fn parse(text: &str) -> Result<Vec<Property>> {
    let text = text.replace("\r\n", "\n");
    // Files that were joined may have a byte-order mark on any line.
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim_start());
    let is_for_librdkafka =
        lines.clone().any(|line| names::dialect(split(line).0) == Some(Dialect::Librdkafka));
    let mut lines = lines.zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (name, value) = split(first);
        let dialect = names::dialect(name);
        if dialect == Some(Dialect::Librdkafka) || (dialect == Some(Dialect::Either) && is_for_librdkafka) {
            properties.push(Property { name: name.to_owned(), value: value.to_owned(), line });
            continue;
        }
        let mut whole = String::new();
        let mut last = first;
        while let Some(start) = continued(last) {
            whole.push_str(start);
            last = lines.next().map_or("", |(next, _)| next);
        }
        whole.push_str(last);
        let (name, value) = split(&whole);
        let value = match unescape(value) {
            Some(value) => value.trim().to_owned(),
            None if dialect.is_none() => value.to_owned(),
            None => {
                return Err(err!(
                    Config,
                    "{name} on line {line} has a \\u that is not the escape of a character; write a backslash \
                     as \\\\"
                ));
            }
        };
        properties.push(Property { name: name.to_owned(), value, line });
    }
    Ok(properties)
}

/// The line without its last backslash, if that continues it. Unlike Java, this allows spaces after the backslash.
fn continued(line: &str) -> Option<&str> {
    let line = line.trim_end();
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

/// The name and the value, between which is `=`, `:` or only space.
fn split(line: &str) -> (&str, &str) {
    let end = line.find(|c: char| c == '=' || c == ':' || c.is_whitespace()).unwrap_or(line.len());
    let (name, rest) = line.split_at(end);
    let rest = rest.trim_start();
    (name, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim())
}

fn unescape(value: &str) -> Option<String> {
    // `\uXXXX` is a unit of UTF-16, so one character may take two of them.
    let mut units = Vec::new();
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        let c = match c {
            '\\' => match chars.next() {
                Some('u') => {
                    let (digits, rest) = chars.as_str().split_at_checked(4)?;
                    units.push(u16::from_str_radix(digits, 16).ok()?);
                    chars = rest.chars();
                    continue;
                }
                Some(escaped) => unescaped(escaped),
                None => break,
            },
            plain => plain,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

/// What a character stands for after a backslash.
pub(super) fn unescaped(c: char) -> char {
    match c {
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        other => other,
    }
}
