//! `tierlog produce`.
//!
//! One thread reads, one parses and packs, and the caller sends. Each takes all that the one before has ready, so
//! a file goes in large requests and a typed line goes at once. Everything before a bad line is written, and
//! nothing after it.

mod file;
mod input;
mod warnings;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use tierlog_http::api::TopicDescription;
use tierlog_http::{Client, jsonl, partition_for_key};
use tierlog_storage::{Bytes, Record};
use tokio::sync::mpsc;

use crate::connect::Server;
use crate::names;
use crate::output::{self, count};
use crate::progress::Progress;
use crate::records::{self, Format, Packed, Packer};

/// Write each line of a file, or of standard input, as a record
///
/// It exits with 0 once every record is acknowledged, and a request that is sent again is stored once. A line that
/// cannot be read stops it: everything before that line is written, and nothing after.
///
/// The jsonl format takes what `consume` prints, and what `kcat -C -J` prints. A record with no partition goes by its
/// key, as in Java, or else to the partitions in turn.
///
/// Input with a byte-order mark is read as UTF-8 or UTF-16, and stored as UTF-8. UTF-32, UTF-16 with no mark or with a
/// broken character, and archives such as .zip and .tar.gz are refused. Other bytes are stored unchanged.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  echo paid | tierlog produce orders --key order-1042 --tag payment
  tierlog produce logs app.log.gz
  tierlog produce orders orders.jsonl --format jsonl")]
pub struct Args {
    /// The topic, which is created if the broker allows that
    topic: String,
    /// What to read; a name that ends in .gz or .zst is unpacked [default: standard input]
    file: Option<PathBuf>,
    /// What a line is
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// The key of every record that has none
    #[arg(long, allow_hyphen_values = true)]
    key: Option<OsString>,
    /// The tag of every record that has none
    #[arg(long, allow_hyphen_values = true)]
    tag: Option<OsString>,
    /// Write every record to this partition [default: the record's own, or else by its key]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Write an empty line as an empty record, instead of skipping it (lines format)
    #[arg(long)]
    keep_empty: bool,
    /// Do not ask first, when the input may have been meant another way
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    server: Server,
}

pub async fn run(args: Args) -> Result<()> {
    let path = args.file.as_deref().filter(|path| path.as_os_str() != "-");
    let file::Input { reader, size } = file::open(path)?;
    let client = args.server.client()?;
    let topic = open_topic(&client, &args).await?;
    let name = args.topic;
    let partitions: Vec<_> = topic.partitions.iter().map(|it| it.partition).collect();
    if let Some(partition) = args.partition {
        let has = count(partitions.len() as u64, "partition");
        ensure!(
            partitions.contains(&partition),
            "there is no partition {partition}: {name:?} has {has}, numbered from 0"
        );
    }
    let producer = client.new_producer_id().await?;
    let bytes = |text: OsString| Bytes::from(text.into_vec());
    let parser = Parser {
        format: args.format,
        key: args.key.map(bytes),
        tag: args.tag.map(bytes),
        partition: args.partition,
        keep_empty: args.keep_empty,
        // With no file, a terminal is where the records come from, and an answer would be taken for one.
        yes: args.yes || path.is_none(),
        has_warned: false,
        packer: Packer::new(producer, partitions.last().map_or(1, |last| last + 1), topic.max_batch_bytes()),
        round_robin: producer.0 as usize,
        partitions,
        line_number: 0,
        skipped: 0,
    };
    // JSON spells a byte in up to six, and each header in about thirty.
    let max_line_bytes = topic.max_batch_bytes() * if args.format == Format::Jsonl { 16 } else { 1 };
    let lines = input::read_lines(reader, max_line_bytes.clamp(1 << 16, 256 << 20));
    let (sender, mut rounds) = mpsc::channel(1);
    let parsing = tokio::task::spawn_blocking(move || parser.run(lines, &sender));

    let progress = Progress::bytes(size).only_if(size.is_some() || !io::stdin().is_terminal());
    let mut read_bytes = 0;
    let mut written = 0;
    let sending = async {
        while let Some((batches, bytes)) = rounds.recv().await {
            records::send(&client, &name, batches, |_, records, _| written += u64::from(records)).await?;
            read_bytes += bytes as u64;
            progress.set(read_bytes);
        }
        parsing.await?
    };
    let outcome = sending.await;
    let were = if written == 1 { "was" } else { "were" };
    let written = count(written, "record");
    let skipped = match outcome.map_err(|error| anyhow!("{error:#}; {written} {were} written before it"))? {
        0 => String::new(),
        lines => format!(", and skipped {} (see --keep-empty)", count(lines, "empty line")),
    };
    output::say(format_args!("wrote {written} to {name:?}{skipped}"));
    Ok(())
}

/// The topic, which is created if it is missing and the broker allows that.
async fn open_topic(client: &Client, args: &Args) -> Result<TopicDescription> {
    let name = &args.topic;
    // A writer's errors come from the second request, which also checks the right to write.
    let is_missing = matches!(names::find_topic(client, name).await, Ok(None));
    if is_missing && args.file.is_none() && Path::new(name).is_file() {
        let question = format!("The topic comes before the file. Create a topic named {name:?}?");
        output::confirm(question, args.yes)?;
    }
    let topic = client.topic_for_writing(name).await?;
    if is_missing {
        names::say_created(&topic, names::topic_hint(client, name).await);
    }
    Ok(topic)
}

struct Parser {
    format: Format,
    key: Option<Bytes>,
    tag: Option<Bytes>,
    partition: Option<u32>,
    keep_empty: bool,
    yes: bool,
    /// One warning stands for the whole input.
    has_warned: bool,
    packer: Packer,
    /// The topic's partition numbers, in order.
    partitions: Vec<u32>,
    /// Records with no key go to one partition after another, a read's worth at a time.
    round_robin: usize,
    line_number: u64,
    skipped: u64,
}

impl Parser {
    /// Sends rounds of batches, each with the size of its input. Gives the number of empty lines that it skipped.
    fn run(
        mut self,
        mut lines: mpsc::Receiver<io::Result<Bytes>>,
        rounds: &mpsc::Sender<(Packed, usize)>,
    ) -> Result<u64> {
        let mut ready = Vec::new();
        while lines.blocking_recv_many(&mut ready, input::WAITING_READS) > 0 {
            let bytes = ready.iter().flatten().map(Bytes::len).sum();
            let parsed = ready.drain(..).try_for_each(|lines| self.add_lines(lines));
            if rounds.blocking_send((self.packer.take()?, bytes)).is_err() {
                break;
            }
            parsed.with_context(|| format!("line {}", self.line_number + 1))?;
        }
        Ok(self.skipped)
    }

    fn add_lines(&mut self, lines: io::Result<Bytes>) -> Result<()> {
        let lines = lines?;
        for line in input::split(&lines) {
            match self.format {
                Format::Lines if line.is_empty() && !self.keep_empty => self.skipped += 1,
                Format::Lines => self.add_value(lines.slice_ref(line))?,
                // Files that were joined end to end have a byte-order mark at each seam.
                Format::Jsonl => {
                    match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii() {
                        [] => {}
                        line => self.add_json(line)?,
                    }
                }
            }
            self.line_number += 1;
        }
        self.round_robin = self.round_robin.wrapping_add(1);
        Ok(())
    }

    fn add_value(&mut self, line: Bytes) -> Result<()> {
        let is_first = self.line_number == self.skipped;
        if is_first && let Some(warning) = warnings::whole_record_as_value(&line) {
            self.warn(warning)?;
        }
        self.add(None, Record::new(line))
    }

    fn add_json(&mut self, line: &[u8]) -> Result<()> {
        let parsed = jsonl::parse(line)?;
        // A record with an offset was read from a topic, and its timestamp is what that topic had.
        if !self.has_warned
            && parsed.offset.is_none()
            && let Some(warning) = warnings::timestamp_in_another_unit(&parsed.record)
        {
            self.warn(&warning)?;
        }
        self.add(parsed.partition, parsed.record)
    }

    fn warn(&mut self, warning: &str) -> Result<()> {
        self.has_warned = true;
        output::warn(format_args!("line {}: {warning}", self.line_number + 1));
        // Once records are written, stopping would leave half a file in the topic.
        let is_first = self.line_number == self.skipped;
        output::confirm("Write it all the same?", self.yes || !is_first)
    }

    fn add(&mut self, own_partition: Option<u32>, mut record: Record) -> Result<()> {
        record.key = record.key.or_else(|| self.key.clone());
        if let Some(tag) = self.tag.as_ref().filter(|_| record.tag().is_none()) {
            record = record.with_tag(tag.clone());
        }
        let own_partition = own_partition.filter(|own| self.partitions.binary_search(own).is_ok());
        let partition = self.partition.or(own_partition).unwrap_or_else(|| match &record.key {
            Some(key) => self.partitions[partition_for_key(key, self.partitions.len() as u32) as usize],
            None => self.partitions[self.round_robin % self.partitions.len()],
        });
        self.packer.push(partition, &record)
    }
}
