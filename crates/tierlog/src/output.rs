//! What commands print. Text that users chose is escaped here, so that it cannot drive a terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

/// Writes to standard output, at once.
pub fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).context("cannot write to standard output")
}

/// Writes a line to standard error, over any progress bar.
pub fn say(message: impl Display) {
    let mut stderr = io::stderr().lock();
    let clear = if stderr.is_terminal() { "\r\x1b[K" } else { "" };
    let line = format!("{clear}{}\n", visible(message.to_string().as_bytes()));
    // If standard error fails, there is nowhere left to report it.
    let _ = stderr.write_all(line.as_bytes());
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

/// Whether [`confirm`] would ask.
pub fn would_ask(already_agreed: bool) -> bool {
    !already_agreed && io::stdin().is_terminal()
}

/// Asks first if someone is at the terminal. Scripts are not asked.
pub fn confirm(question: impl Display, already_agreed: bool) -> Result<()> {
    if !would_ask(already_agreed) {
        return Ok(());
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}

/// The text, with escapes for control characters but tab, for those that reorder text, and for stray bytes.
pub fn visible(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if reorders || (character.is_control() && character != '\t') {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// `1 record`, `12,000 records`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// A number of records that may include transactions' markers and uncommitted records.
pub fn up_to(records: u64, is_upper_bound: bool) -> String {
    if is_upper_bound { format!("up to {records}") } else { records.to_string() }
}

/// Rows as aligned columns. The first is the heading, if there is one.
pub fn table<const N: usize>(
    heading: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = heading.map(|heading| heading.map(str::to_owned)).into_iter().chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| visible(cell.as_bytes()))).collect();
    let width = |column: usize| rows.iter().map(|row| console::measure_text_width(&row[column])).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0) + 2);
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(widths);
        let line: String = cells
            .map(|(cell, width)| console::pad_str(cell, width, console::Alignment::Left, None))
            .collect();
        // Writing to a `String` cannot fail.
        let _ = writeln!(text, "{}", line.trim_end());
    }
    text
}

/// The choice between a table and JSON.
#[derive(clap::Args)]
pub struct Listing {
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
}

impl Listing {
    pub fn show<T: Serialize>(&self, value: &T, readable: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json { json(value)? } else { readable(value) };
        print(text.as_bytes())
    }
}

/// JSON escapes only the C0 controls, but terminals obey the C1 ones too.
fn json(value: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(value)?.chars().chain(['\n']) {
        match character {
            '\u{7f}'..='\u{9f}' => write!(text, "\\u{:04x}", u32::from(character))?,
            _ => text.push(character),
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_drives_a_terminal_survives() {
        let hostile = ["é\t\x1b[2J\r\n\u{9b}\u{202e}".as_bytes(), b"\x9b\xff"].concat();
        assert_eq!(visible(&hostile), "é\t\\u{1b}[2J\\r\\n\\u{9b}\\u{202e}\\x9b\\xff");
        assert_eq!(json(&"\x1b\u{9b}").unwrap(), "\"\\u001b\\u009b\"\n");
    }

    #[test]
    fn columns_align_by_what_is_seen() {
        let rows = [["注文", "1"], ["a\n", "2"]].map(|row| row.map(String::from));
        assert_eq!(table(Some(["N", "V"]), rows), "N     V\n注文  1\na\\n   2\n");
    }
}
