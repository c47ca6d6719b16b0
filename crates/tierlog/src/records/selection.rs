//! Which records a command is asked for, and what of them has expired.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use clap::builder::ArgPredicate;
use tierlog_http::Point;
use tierlog_storage::{Bounds, Bytes, Offset, Query};

use super::{Ambiguity, Filter, PartitionReader, Scan, Source, TypedPoint, last};
use crate::output::{self, count};

const TRIMMED_HINT: &str = "`tierlog replay --include-trimmed` reads what bucket.delete_grace still keeps";

#[derive(clap::Args, Default)]
pub struct Selection {
    /// Start at earliest, latest, an offset, a date or time (UTC unless it names a zone), or an age such as 2h
    #[arg(long, value_name = "X")]
    pub from: Option<TypedPoint>,
    /// Stop before this
    #[arg(long, value_name = "X")]
    pub until: Option<TypedPoint>,
    /// Only the newest N of the records that match, by their time
    #[arg(long, value_name = "N")]
    pub last: Option<u64>,
    /// Only records with this key, found through the index; repeat it for any of several
    #[arg(long, allow_hyphen_values = true)]
    pub key: Vec<OsString>,
    /// The same, in hexadecimal
    #[arg(long, value_name = "HEX", value_parser = from_hex)]
    pub key_hex: Vec<Bytes>,
    /// Only records with this header, or with just a NAME any value of it; repeat it for all of several
    #[arg(long, value_name = "NAME=VALUE", allow_hyphen_values = true)]
    pub header: Vec<OsString>,
    /// Only records with this tag, found through the index
    #[arg(long, allow_hyphen_values = true)]
    pub tag: Option<OsString>,
    /// Only this partition
    #[arg(long, value_name = "N")]
    pub partition: Option<u32>,
    /// At most this many records
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Only records whose value contains this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub contains: Option<OsString>,
    /// Also the records of open and aborted transactions
    #[arg(long)]
    pub uncommitted: bool,
    /// How partitions are mixed; each keeps its own order. With --last, the default is time
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    #[arg(default_value_if("last", ArgPredicate::IsPresent, "time"))]
    pub order: Order,
}

fn from_hex(typed: &str) -> Result<Bytes, &'static str> {
    let digits = typed.trim().trim_start_matches("0x").replace([' ', ':'], "");
    hex::decode(digits).map(Bytes::from).map_err(|_| "write pairs of hexadecimal digits, such as 00ff")
}

fn bytes_of(typed: &OsString) -> Bytes {
    Bytes::copy_from_slice(typed.as_bytes())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Order {
    /// In runs, as they are read
    #[default]
    Offset,
    /// Merged by record time
    Time,
}

/// Why the ends of a range may not be those that were meant.
pub struct Ambiguities {
    pub from: Option<Ambiguity>,
    pub until: Option<Ambiguity>,
}

impl Ambiguities {
    pub fn warnings(&self) -> Vec<String> {
        let from = self.from.iter().map(|ambiguity| format!("--from: {ambiguity}"));
        let until = self.until.iter().map(|ambiguity| format!("--until: {ambiguity}"));
        from.chain(until).collect()
    }
}

impl Selection {
    fn points(&self) -> (Point, Point) {
        let or = |typed: &Option<TypedPoint>, default| typed.as_ref().map_or(default, |typed| typed.point);
        (or(&self.from, Point::Earliest), or(&self.until, Point::Latest))
    }

    /// The same bytes for options that select the same records. Resume points are named after them.
    pub fn fingerprint(&self) -> Result<Vec<u8>> {
        let from =
            self.from.as_ref().filter(|it| !matches!(it.point, Point::Earliest | Point::Offset(Offset(0))));
        let until = self.until.as_ref().filter(|it| it.point != Point::Latest);
        self.fingerprint_with([from, until].map(|point| point.map(TypedPoint::canonical)))
    }

    /// What version 0.1.0 named resume points after: the range as it was typed.
    pub fn fingerprint_as_typed(&self) -> Result<Vec<u8>> {
        self.fingerprint_with(
            [&self.from, &self.until].map(|point| point.as_ref().map(|it| it.typed.clone())),
        )
    }

    fn fingerprint_with(&self, points: [Option<String>; 2]) -> Result<Vec<u8>> {
        let key = self.key.first().filter(|_| self.key.len() == 1);
        let texts =
            [key, self.tag.as_ref(), self.contains.as_ref()].map(|text| text.map(|text| text.as_bytes()));
        let mut bytes =
            postcard::to_stdvec(&(points, texts, self.partition, self.limit, self.order == Order::Time))?;
        // Nothing is added without these, so that the resume points of earlier releases keep their names.
        bytes.extend(self.uncommitted.then_some(1));
        if self.key.len() > 1 || !self.key_hex.is_empty() || !self.header.is_empty() {
            let Query { key, keys, mut headers, .. } = self.filter()?.query;
            headers.sort();
            bytes.extend(postcard::to_stdvec(&(2u8, key, keys, headers))?);
        }
        Ok(bytes)
    }

    pub fn filter(&self) -> Result<Filter> {
        let mut query = Query::default();
        query.set_keys(self.key.iter().map(bytes_of).chain(self.key_hex.iter().cloned()).collect())?;
        query.set_headers(self.header.iter().map(bytes_of).collect())?;
        query.tag = self.tag.as_ref().map(bytes_of);
        query.partition = self.partition;
        let (from, until) = self.points();
        match from {
            Point::Offset(offset) => query.from_offset = offset,
            Point::Time(ms) => query.times.min_ms = ms,
            _ => {}
        }
        match until {
            Point::Offset(offset) => query.until_offset = offset,
            Point::Time(ms) => query.times.max_ms = ms.saturating_sub(1),
            _ => {}
        }
        ensure!(
            query.from_offset <= query.until_offset && query.times.min_ms <= query.times.max_ms,
            "--until must be after --from, since it is where reading stops (for one day, give the day after)"
        );
        Ok(Filter::new(query, self.contains.as_ref().map(|text| text.as_bytes())))
    }

    /// Whether it passes over records by what they hold.
    pub fn has_filters(&self) -> bool {
        !(self.key.is_empty() && self.key_hex.is_empty() && self.header.is_empty())
            || self.tag.is_some()
            || self.contains.is_some()
    }

    /// A scan of the selected records among those of `readers`.
    pub async fn scan<'a>(
        &self,
        source: &'a dyn Source,
        mut filter: Filter,
        mut readers: Vec<PartitionReader>,
    ) -> Result<Scan<'a>> {
        if let Some(count) = self.last {
            last::keep_newest(count, source, &mut filter, &mut readers).await?;
        }
        Ok(Scan::new(source, filter, self.order, readers, self.limit))
    }

    pub async fn ambiguities(&self, source: &dyn Source) -> Result<Ambiguities> {
        let mut highest_end = Offset::MAX;
        if matches!(self.points(), (Point::Offset(_), _) | (_, Point::Offset(_))) {
            let mut partitions = source.partitions().await?;
            partitions.retain(|(partition, _)| self.partition.is_none_or(|only| *partition == only));
            highest_end = partitions.iter().map(|(_, bounds)| bounds.end).max().unwrap_or(Offset::MAX);
        }
        let ambiguity = |point: &Option<TypedPoint>| point.as_ref()?.ambiguity(highest_end);
        // To stop at an offset that is not reached yet is not a mistake.
        let until = ambiguity(&self.until).filter(|ambiguity| !matches!(ambiguity, Ambiguity::PastTheEnd(_)));
        Ok(Ambiguities { from: ambiguity(&self.from), until })
    }

    /// A reader for each selected partition. It warns of a range that has partly expired, and fails for one of
    /// which nothing is left. `resume` gives the offset to start a partition at in place of `--from`.
    pub async fn readers(
        &self,
        source: &dyn Source,
        resume: impl Fn(u32) -> Option<Offset>,
    ) -> Result<Vec<PartitionReader>> {
        let mut partitions = source.partitions().await?;
        if let Some(only) = self.partition {
            let has = count(partitions.len() as u64, "partition");
            partitions.retain(|(partition, _)| *partition == only);
            ensure!(
                !partitions.is_empty(),
                "there is no partition {only}: the topic has {has}, numbered from 0"
            );
        }
        let mut readers = Vec::new();
        let mut expired = Vec::new();
        let mut any_left = false;
        for (partition, bounds) in partitions {
            let (from, until) = self.points();
            let from = resume(partition).map_or(from, Point::Offset);
            let place = |point, for_time| match point {
                Point::Earliest => bounds.first,
                Point::Offset(offset) => offset.clamp(bounds.first, bounds.end),
                Point::Time(_) => for_time,
                _ => bounds.end,
            };
            let offsets = place(from, bounds.first)..place(until, bounds.end);
            let is_expired = async |point| is_expired(source, partition, bounds, point).await;
            let is_all_expired = is_expired(just_before(until)).await?;
            if is_all_expired || is_expired(from).await? {
                expired.push((partition, bounds.first));
            }
            if !is_all_expired && bounds.first < bounds.end {
                any_left = true;
            }
            readers.push(PartitionReader::new(partition, offsets, bounds.epoch));
        }
        if let [(partition, first), others @ ..] = &expired[..] {
            let others =
                if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
            let detail =
                format!("partition {partition}{others} now starts at offset {first}; {TRIMMED_HINT}");
            ensure!(any_left || self.until.is_none(), "that range has expired: {detail}");
            output::say(format_args!("warning: the start of that range has expired: {detail}"));
        }
        Ok(readers)
    }
}

/// Whether a point lies among a partition's trimmed records, as far as can be told from those that are left.
async fn is_expired(source: &dyn Source, partition: u32, bounds: Bounds, point: Point) -> Result<bool> {
    Ok(match point {
        _ if bounds.first == Offset(0) => false,
        Point::Offset(offset) => offset < bounds.first,
        Point::Time(ms) => {
            source.first_at_time(partition, ms.saturating_add(1)).await?.min(bounds.end) <= bounds.first
        }
        _ => false,
    })
}

fn just_before(point: Point) -> Point {
    match point {
        Point::Offset(offset) => Point::Offset(Offset(offset.0.saturating_sub(1))),
        Point::Time(ms) => Point::Time(ms.saturating_sub(1)),
        other => other,
    }
}
