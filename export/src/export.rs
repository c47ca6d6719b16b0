//! A run: rounds of reading, encoding and committing, until the table has caught up.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tierlog_core::batch::TimeRange;
use tierlog_core::{Offset, now_ms};
use tierlog_http::Point;
use tierlog_schemas::Registry;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::args::Args;
use crate::coverage::Coverage;
use crate::decoder::Decoder;
use crate::destination::Destination;
use crate::encode::{Encoder, Raw};
use crate::metrics::Metrics;
use crate::patience::Patience;
use crate::report::{self, Bar, count};
use crate::settings::Settings;
use crate::source::{Gaps, Round, Source};
use crate::spool::Spool;
use crate::table::{Append, Outcome, Progress, Table};

/// How often an exporter that follows looks for new records.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

struct Export<'a> {
    args: &'a Args,
    stop: &'a CancellationToken,
    period: TimeRange,
    source: &'a mut Source,
    decoder: Decoder,
    table: Table,
    metrics: Arc<Metrics>,
}

pub async fn run(args: &Args, stop: &CancellationToken) -> Result<()> {
    let period = period(args)?;
    let settings = Settings::read(args)?;
    let patience = Patience { metrics: Arc::default(), is_endless: args.follow, stop: stop.clone() };
    let metrics = patience.metrics.clone();
    let registry = settings.registry.map(Registry::new).transpose()?;
    let decoder = Decoder::new(args.decode, registry, patience.clone())?;
    if let Some(address) = &args.metrics {
        metrics.clone().serve(address).await?;
    }
    let destination = Destination::connect(&settings.destination, settings.location, patience.clone())?;
    // The table is read before the bucket. Whatever another exporter has put in it is then in this view of the bucket.
    let table = Table::open(args, destination).await?;
    let mut source = Source::open(settings.log, &args.topic, args.follow, patience).await?;
    let outcome = Export { args, stop, period, source: &mut source, decoder, table, metrics }.run().await;
    source.close().await;
    outcome
}

fn period(args: &Args) -> Result<TimeRange> {
    let mut period = TimeRange::ALL;
    if let Some(Point::Time(ms)) = args.from {
        period.min_ms = ms;
    }
    if let Some(Point::Time(ms)) = args.until {
        period.max_ms = ms.saturating_sub(1);
    }
    let is_backwards = matches!((args.from, args.until), (Some(Point::Offset(from)), Some(Point::Offset(until))) if from > until);
    ensure!(
        period.min_ms <= period.max_ms && !is_backwards,
        "--until must be after --from, since it is where reading stops (for one day, give the day after)"
    );
    Ok(period)
}

impl Export<'_> {
    async fn run(mut self) -> Result<()> {
        let ends = self.source.ends().await?;
        self.start(&ends).await?;
        let mut began = Instant::now();
        let bar = Bar::start(self.lag(&self.limit(ends.clone()))?);
        let mut has_committed = self.catch_up(&self.limit(ends)).await?;
        drop(bar);
        while self.args.follow && !self.stop.is_cancelled() {
            let pause = async {
                tokio::time::sleep(POLL_INTERVAL.min(self.args.interval)).await;
                self.source.wait_out_outage().await
            };
            tokio::select! {
                biased;
                error = self.source.stopped() => return Err(error),
                () = self.stop.cancelled() => break,
                paused = pause => paused?,
            }
            let ends = self.source.ends().await?;
            if self.lag(&ends)? > 0 && (!has_committed || began.elapsed() >= self.args.interval) {
                began = Instant::now();
                // Another exporter may have done the work, or an engine may have changed the columns.
                self.table.refresh().await?;
                self.catch_up(&ends).await?;
                has_committed = true;
            }
        }
        self.summarize();
        Ok(())
    }

    /// Creates the table, or checks that this run can carry it on.
    async fn start(&mut self, ends: &[Offset]) -> Result<()> {
        let from = self.args.from.unwrap_or(Point::Earliest);
        let highest_end = ends.iter().max().copied().unwrap_or_default();
        from.check_is_no_time(highest_end).map_err(|error| error.context("--from"))?;
        if let Some(until) = self.args.until {
            until.check_is_no_time(highest_end).map_err(|error| error.context("--until"))?;
        }
        if self.table.exists() {
            self.source.check_is_not_behind(&self.progress()?.coverage).await?;
        } else {
            let coverage = Coverage::starting_at(from, ends);
            self.table.create(&Progress::new(self.source.topic(), coverage)).await?;
        }
        self.progress()?.coverage.check_from(from, ends)
    }

    /// What the table says, if it is one that this run may add to.
    fn progress(&self) -> Result<Progress> {
        let progress = self.table.progress()?;
        progress.check_topic(self.source.topic(), self.table.location())?;
        self.decoder.check(progress.decoding, progress.uses_registry)?;
        Ok(progress)
    }

    fn limit(&self, ends: Vec<Offset>) -> Vec<Offset> {
        let until = match self.args.until {
            Some(Point::Earliest) => Offset(0),
            Some(Point::Offset(until)) => until,
            _ => Offset::MAX,
        };
        ends.into_iter().map(|end| end.min(until)).collect()
    }

    /// The offsets that are left to go through, which the metrics then show.
    fn lag(&self, ends: &[Offset]) -> Result<u64> {
        let mut coverage = self.progress()?.coverage;
        let mut lag = 0u64;
        for window in coverage.windows_for(self.period)? {
            for (partition, end) in (0..).zip(ends) {
                lag = lag.saturating_add(end.0.saturating_sub(coverage.next(window, partition).0));
            }
        }
        self.metrics.lag_records.set(lag);
        Ok(lag)
    }

    /// Says whether there was anything to do.
    async fn catch_up(&mut self, ends: &[Offset]) -> Result<bool> {
        let mut has_worked = false;
        loop {
            let lag = self.lag(ends)?;
            if lag == 0 || self.stop.is_cancelled() {
                return Ok(has_worked);
            }
            if !self.round(ends).await? {
                if !self.args.follow && !self.stop.is_cancelled() {
                    let offsets = count(lag, "offset");
                    report::warn(format_args!(
                        "the bucket has nothing for the last {offsets}; run tierlog verify"
                    ));
                }
                return Ok(has_worked);
            }
            has_worked = true;
        }
    }

    /// Says whether it got any further.
    async fn round(&mut self, ends: &[Offset]) -> Result<bool> {
        let before = self.progress()?;
        let mut coverage = before.coverage.clone();
        let windows = coverage.windows_for(self.period)?;
        let mut round = Round::new(Spool::new(self.args.commit_size), coverage.clone());
        report::begin("reading");
        for window in windows {
            self.source.read(&mut round, window, ends, self.stop).await?;
        }
        if round.coverage == coverage {
            return Ok(false);
        }
        let Round { spool, mut coverage, trimmed, removed, .. } = round;
        self.source.advance_idle_windows(&mut coverage).await?;
        coverage.join_windows();

        report::begin("writing");
        let decoding = match before.decoding {
            None => self.decoder.choose(&spool)?,
            decided => decided,
        };
        let encoder = Encoder::new(&mut self.decoder, decoding, self.table.schema()?)?;
        let encoded = encoder.encode(&spool, &self.table, self.args.file_size).await?;
        drop(spool);
        let uses_registry = before.uses_registry || encoded.used_registry;
        let append = Append {
            progress: Progress { coverage, decoding, uses_registry, ..before },
            schema: encoded.schema,
            files: encoded.files,
            raw_records: encoded.raw.records,
        };
        match self.table.append(&append).await? {
            Outcome::Committed => {
                self.note_commit(&append, &encoded.raw, &trimmed, &removed);
                self.table.maintain(&append).await;
            }
            Outcome::Superseded => {
                self.metrics.conflicts.add(1);
                report::warn(
                    "another exporter has committed, or the table has been changed; carrying on from there",
                );
            }
        }
        Ok(true)
    }

    fn note_commit(&self, append: &Append, raw: &Raw, trimmed: &Gaps, removed: &Gaps) {
        let metrics = &self.metrics;
        for staged in &append.files {
            metrics.records.add(staged.file.records);
            metrics.bytes.add(staged.file.bytes);
            metrics.files.add(1);
        }
        metrics.raw_records.add(raw.records);
        metrics.trimmed_offsets.add(trimmed.offsets);
        metrics.removed_offsets.add(removed.offsets);
        metrics.commits.add(1);
        metrics.last_commit_seconds.set(now_ms().cast_unsigned() / 1000);
        if let Some(first) = &raw.first {
            report::warn(format_args!(
                "{} kept in raw_value; the first is {first}",
                count(raw.records, "record")
            ));
        }
        for (gaps, fate) in [(trimmed, "trimmed"), (removed, "removed by compaction or erasure")] {
            if let Some((partition, offset)) = gaps.first {
                report::warn(format_args!(
                    "a gap of {}: records were {fate} before they were exported, first in partition {partition} \
                     at or after offset {offset}",
                    count(gaps.offsets, "offset")
                ));
            }
        }
    }

    fn summarize(&self) {
        let metrics = &self.metrics;
        let mut summary = format!(
            "exported {} ({} kept raw) in {} to {}\n",
            count(metrics.records.get(), "record"),
            metrics.raw_records.get(),
            count(metrics.files.get(), "file"),
            self.table.location()
        );
        summary.extend(self.table.metadata_path().map(|path| format!("metadata: {path}\n")));
        // The work is done, whether or not anybody reads this.
        let _ = std::io::stdout().write_all(summary.as_bytes());
    }
}
