//! Records on standard output.

use std::io::{self, IsTerminal};

use anyhow::Result;
use tierlog_http::Client;
use tierlog_http::jsonl::Style;
use tierlog_schemas::RegistryOptions;
use tierlog_storage::StoredRecord;

use super::{Scan, Throttle, registry};
use crate::connect::with_retries;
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

#[derive(clap::Args)]
pub struct Printing {
    /// How records are printed
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// Print keys and values in Base64, whatever they hold
    #[arg(long, conflicts_with = "decode")]
    base64: bool,
    /// Print Avro, Protobuf and JSON Schema records as JSON
    #[arg(long)]
    pub decode: bool,
    /// The schema registry for --decode [default: the setting schemas.registry]
    #[arg(long, value_name = "URL", requires = "decode")]
    registry: Option<String>,
}

impl Printing {
    /// `configured` is the registry of the command's own settings, and `broker` is asked if there is none.
    pub async fn printer(
        &self,
        throttle: Throttle,
        configured: RegistryOptions,
        broker: Option<&Client>,
    ) -> Result<Printer> {
        let style = match (self.decode, self.base64) {
            (true, _) => Style::Decoded(registry::find(self.registry.as_deref(), configured, broker).await?),
            (_, true) => Style::Base64,
            _ => Style::Plain,
        };
        let to_terminal = io::stdout().is_terminal();
        Ok(Printer {
            format: self.format,
            style,
            throttle,
            to_terminal,
            buffer: Vec::new(),
            has_warned: false,
        })
    }
}

pub struct Printer {
    format: Format,
    style: Style,
    throttle: Throttle,
    /// A terminal gets control characters as escapes. A pipe or a file gets the bytes as they are.
    pub to_terminal: bool,
    buffer: Vec<u8>,
    /// Whether it has told of a value that could not be decoded.
    has_warned: bool,
}

impl Printer {
    /// Prints and flushes every record that the scan has ready.
    pub async fn drain(&mut self, scan: &mut Scan<'_>) -> Result<()> {
        let mut buffered = 0;
        while let Some(stored) = scan.pop()? {
            match self.style {
                Style::Decoded(_) => {
                    let written = with_retries(async || self.write(&stored).await).await;
                    if written.is_err() {
                        self.flush(buffered).await?;
                    }
                    written?;
                }
                _ => self.write(&stored).await?,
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

    async fn write(&mut self, stored: &StoredRecord) -> tierlog_storage::Result<()> {
        if self.format == Format::Jsonl {
            return self.style.write(&mut self.buffer, stored).await;
        }
        let start = self.buffer.len();
        let value = stored.record.value.as_deref().unwrap_or_default();
        if let Some(why) = self.style.write_value(&mut self.buffer, value).await?
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let StoredRecord { partition, offset, .. } = stored;
            output::warn(format_args!(
                "offset {offset} of partition {partition} is printed as it is, as are any others like it: {why}"
            ));
        }
        if self.to_terminal {
            let raw = self.buffer.split_off(start);
            self.buffer.extend(output::visible(&raw).as_bytes());
        }
        Ok(())
    }

    async fn flush(&mut self, records: usize) -> Result<()> {
        output::print(&self.buffer)?;
        self.buffer.clear();
        self.throttle.wait(records).await;
        Ok(())
    }
}
