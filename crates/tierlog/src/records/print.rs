//! Records on standard output.

use std::io::{self, IsTerminal};

use anyhow::Result;
use tierlog_http::jsonl;

use super::{Scan, Throttle};
use crate::output;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Each value on a line
    #[default]
    Lines,
    /// Each whole record as a line of JSON
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
}

pub struct Printer {
    format: Format,
    throttle: Throttle,
    /// A terminal gets control characters as escapes. A pipe or a file gets the bytes as they are.
    pub to_terminal: bool,
    buffer: Vec<u8>,
}

impl Printer {
    pub fn new(format: Format, throttle: Throttle) -> Self {
        Self { format, throttle, to_terminal: io::stdout().is_terminal(), buffer: Vec::new() }
    }

    /// Prints and flushes every record that the scan has ready.
    pub async fn drain(&mut self, scan: &mut Scan<'_>) -> Result<()> {
        let mut buffered = 0;
        while let Some(stored) = scan.pop()? {
            let value = stored.record.value.as_deref().unwrap_or_default();
            match self.format {
                Format::Lines if self.to_terminal => self.buffer.extend(output::visible(value).as_bytes()),
                Format::Lines => self.buffer.extend(value),
                Format::Jsonl => jsonl::write(&mut self.buffer, &stored),
            }
            self.buffer.push(b'\n');
            buffered += 1;
            if self.buffer.len() >= BUFFER_BYTES || buffered >= self.throttle.burst() {
                self.flush(std::mem::take(&mut buffered)).await?;
                scan.show_progress();
            }
        }
        self.flush(buffered).await
    }

    async fn flush(&mut self, records: usize) -> Result<()> {
        output::print(&self.buffer)?;
        self.buffer.clear();
        self.throttle.wait(records).await;
        Ok(())
    }
}
