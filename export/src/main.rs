//! `tierlog-export`: writes a topic from the bucket as an Iceberg table, or as Parquet files.
//!
//! It works in rounds, and each ends in one commit:
//!
//! ```text
//! source ──► spool ──► encode ──► data_file ──► table
//! batches    by day    columns    Parquet       Iceberg or plain Parquet
//! ```
//!
//! - It never writes to the log's bucket, and keeps nothing outside the table.
//! - Files and the [`coverage`] that they complete are committed together, and only over the coverage that the round
//!   began with. So each record is in the table once, whoever is killed, and however many exporters run.
//! - A file is deleted only when it is known that no commit can refer to it.
//! - Memory does not grow with the topic's length, its partitions or its days.

mod args;
mod columns;
mod coverage;
mod data_dir;
mod data_file;
mod day;
mod decoder;
mod destination;
mod encode;
mod export;
mod iceberg;
mod location;
mod metrics;
mod patience;
mod report;
mod schema;
mod settings;
mod source;
mod spool;
mod table;
#[cfg(test)]
mod tests;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::Args;
use crate::patience::Stopped;

/// Merges run on one thread after another, and glibc's allocator keeps the largest one's memory for each of them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long a round has to commit after a signal. To stop in the middle of one is safe, and only wastes its work.
const STOP_GRACE: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    let args = Args::parse();
    report::start_log();
    // Encoding keeps the main thread busy. The worker serves metrics and connections meanwhile.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run_until_stopped(&args)));
    outcome.unwrap_or_else(|error| {
        report::say(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn run_until_stopped(args: &Args) -> Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut next_signal = async || {
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        }
    };
    let stop = CancellationToken::new();
    let mut export = Box::pin(export::run(args, &stop));
    let signal = tokio::select! {
        outcome = &mut export => return outcome.map(|()| ExitCode::SUCCESS),
        signal = next_signal() => signal,
    };
    stop.cancel();
    tokio::select! {
        outcome = export => outcome.or_else(|error| if error.is::<Stopped>() { Ok(()) } else { Err(error) })?,
        _ = next_signal() => {}
        () = tokio::time::sleep(STOP_GRACE) => {}
    }
    if args.follow {
        return Ok(ExitCode::SUCCESS);
    }
    report::say("stopped; the same command carries on from the last commit");
    Ok(ExitCode::from(128 + signal.as_raw_value() as u8))
}
