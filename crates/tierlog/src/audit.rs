//! `tierlog verify` and `tierlog repair`.

use std::fmt::Write;

use anyhow::{Result, ensure};
use tierlog_core::text;
use tierlog_storage::TieredOptions;
use tierlog_storage::audit::{self, Offsets, Report};

use crate::bucket_timeout::while_reachable;
use crate::output::{self, Listing};
use crate::progress::Progress;
use crate::serve::presence;
use crate::settings::BucketSources;

const IN_DOUBT: &str = "Transactions in doubt";
/// Only a repair reads them to find out.
const MAY_BE_IN_DOUBT: &str = "Transactions that may be in doubt";

/// Check every checksum in the bucket, and that no offset is missing; it needs no broker, and only reads
///
/// It downloads every object. If any is damaged or missing, it names those and exits with 1. A broker may be running.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog verify --bucket data/bucket
  tierlog verify --config conf/s3.toml --json")]
pub struct VerifyArgs {
    #[command(flatten)]
    bucket: BucketSources,
    #[command(flatten)]
    listing: Listing,
}

/// Go on past damage, with the broker stopped and its settings given
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog repair --config conf/s3.toml
  tierlog repair --config conf/s3.toml --accept-loss")]
pub struct RepairArgs {
    /// Give up for good the records that have no sound copy; without this, only say which those are
    #[arg(long)]
    accept_loss: bool,
    /// Do not ask first, when the data directory is missing
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    bucket: BucketSources,
    #[command(flatten)]
    listing: Listing,
}

pub async fn verify(args: VerifyArgs) -> Result<()> {
    let options = options(&args.bucket)?;
    let bucket = options.bucket.clone();
    let report = while_reachable(&bucket, audit::verify(options, progress())).await?;
    args.listing
        .show(&report, |report| describe(report, "Without a sound copy in the bucket", MAY_BE_IN_DOUBT))?;
    ensure!(report.is_sound(), "the bucket does not have the whole log; see Damage in docs/runbooks.md");
    Ok(())
}

pub async fn repair(args: RepairArgs) -> Result<()> {
    let mut options = options(&args.bucket)?;
    let bucket = options.bucket.clone();
    // If the user forgot the broker's settings, a repair would give up records of which the broker's disk has sound
    // copies.
    let lacks_disk = !options.data_dir.is_dir();
    if lacks_disk {
        output::warn(format_args!(
            "there is no data directory {:?}, so only the bucket's copies count; \
             unless the disk is lost, give the broker's --config",
            options.data_dir
        ));
    }
    if args.accept_loss {
        if lacks_disk {
            output::confirm("Repair without the disk?", args.yes)?;
        }
        options.presence = Some(presence::silent());
        let report = while_reachable(&bucket, audit::repair(options, progress())).await?;
        let as_text =
            |report: &Report| describe(report, "Given up now", IN_DOUBT) + "The broker can start.\n";
        return args.listing.show(&report, as_text);
    }
    let report = while_reachable(&bucket, audit::assess(options, progress())).await?;
    args.listing.show(&report, |report| describe(report, "Would be given up", MAY_BE_IN_DOUBT))?;
    ensure!(report.is_sound(), "nothing was changed; run it again with --accept-loss to go on past this");
    Ok(())
}

fn options(sources: &BucketSources) -> Result<TieredOptions> {
    let settings = sources.read()?;
    settings.check_has_bucket()?;
    Ok(settings.storage.tiered)
}

fn progress() -> impl Fn(u64, u64) + Send + Sync {
    let bar = Progress::bytes(Some(0));
    move |done, total| bar.set_of(done, total)
}

fn describe(report: &Report, loss: &str, doubt: &str) -> String {
    let mut out = String::new();
    // Writing to a `String` cannot fail.
    let mut section = |heading: &str, runs: &[Offsets]| {
        let _ = writeln!(out, "{}", output::visible(heading.as_bytes()));
        for Offsets { topic, partition, offsets, .. } in runs {
            let topic = output::visible(topic.as_bytes());
            let first = offsets.start;
            let last = offsets.end.0.saturating_sub(1);
            let _ = writeln!(out, "  {topic}, partition {partition}: offsets {first} to {last}");
        }
    };
    for finding in &report.findings {
        let holds = if finding.holds.is_empty() { "" } else { ". It holds:" };
        section(&format!("{}{holds}", finding.problem), &finding.holds);
    }
    let earlier: Vec<_> = report.given_up.iter().filter(|run| !report.lost.contains(run)).cloned().collect();
    if !earlier.is_empty() {
        section("Given up by an earlier repair:", &earlier);
    }
    match &report.lost[..] {
        [] if report.findings.is_empty() => {}
        [] => section(&format!("{loss}: no record that the bucket or this disk knows of."), &[]),
        lost => section(&format!("{loss}:"), lost),
    }
    if !report.in_doubt.is_empty() {
        section(&format!("{doubt} (aborted ones may be shown, or committed ones hidden):"), &report.in_doubt);
    }
    let objects = output::count(report.objects, "object");
    let records = output::count(report.records, "sound record");
    let verdict = if report.is_sound() { " Nothing is wrong." } else { "" };
    format!("{out}Read {objects} of {}, with {records}.{verdict}\n", text::size(report.bytes))
}
