//! `tierlog erase`. It prints no key, even in an error.

mod keys_file;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tierlog_core::text::size;
use tierlog_http::Client;
use tierlog_http::api::Removal;
use tierlog_storage::{Bytes, ErrorKind, Token, limits};

use crate::connect::Server;
use crate::output::{self, Listing, count};
use crate::progress::Progress;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The wait for `bucket.delete_grace` may last a day, and in a cluster each look costs requests to the bucket.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(30);
const OUT_OF_REACH: &str = "tierlog cannot reach bucket versions, backups, exports, or a disk that is offline or set aside; \
    a disk that comes back never shows these records, and drops them";

/// Erase every record that a topic has with some keys, from both tiers; other records keep their offsets
///
/// Keys are compared byte for byte. A line of --keys-file with a tab, a comma or a semicolon, or with spaces or quotes
/// around it, is refused without --verbatim: a key that is read wrongly would silently stay.
///
/// Interrupting --wait does not stop the erasure.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("keys").required(true).multiple(true),
    after_help = "Examples:
  tierlog erase orders --key customer-17 --dry-run
  tierlog erase orders --keys-file customers.txt --wait --yes"
)]
pub struct Args {
    /// The topic
    topic: String,
    /// A key that lacks its option is taken here, because the parser would print it.
    #[arg(hide = true)]
    strays: Vec<OsString>,
    /// A key; repeatable
    #[arg(long, value_name = "K", group = "keys")]
    key: Vec<OsString>,
    /// A key that is not text, in hexadecimal; repeatable
    #[arg(long, value_name = "HEX", group = "keys")]
    key_hex: Vec<String>,
    /// A file with a key on each line, 100,000 at most
    #[arg(long, value_name = "FILE", group = "keys")]
    keys_file: Option<PathBuf>,
    /// Take the file's lines as they are, with any spaces and quotes
    #[arg(long, requires = "keys_file")]
    verbatim: bool,
    /// Count the records and the bytes to be rewritten, and erase nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Wait until the bytes are gone, which takes the broker's bucket.delete_grace
    #[arg(long)]
    wait: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    server: Server,
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(args.strays.is_empty(), "nothing was erased: give one topic, and --key before each key");
    let keys = args.keys()?;
    let client = args.server.client()?;
    let topic = &args.topic;
    let what = format!("{} of topic {topic:?}", count(keys.len() as u64, "key"));
    if args.dry_run {
        let removal = client.measure_erasure(topic, &keys).await?;
        args.listing.show(&removal, |removal| format!("Erasing {what} {}.\n", would(removal)))?;
        output::say("this was a dry run: nothing was changed");
        return Ok(());
    }
    if output::would_ask(args.yes) {
        let removal = client.measure_erasure(topic, &keys).await?;
        output::confirm(
            format_args!("Erasing {what} {}. It cannot be undone. Erase?", would(&removal)),
            false,
        )?;
    }

    let erasure = client.erase(topic, &keys).await?;
    args.listing
        .show(&erasure, |erasure| format!("Erasure {}: no read shows {what} from now on.\n", erasure.id))?;
    if !args.wait {
        output::say(
            "the bytes go after the broker's bucket.delete_grace; `tierlog status` counts pending erasures",
        );
        return Ok(());
    }
    wait_until_gone(&client, erasure.id).await?;
    output::say(
        "the bytes are gone from the bucket, and from the disks and caches of the brokers that are running",
    );
    output::say(OUT_OF_REACH);
    let set_aside = client.status().await?.tiers.map(|tiers| tiers.disk.set_aside).unwrap_or_default();
    for directory in set_aside {
        output::warn(format_args!("this broker has set aside {directory:?}, which may have these records"));
    }
    Ok(())
}

impl Args {
    fn keys(&self) -> Result<Vec<Bytes>> {
        let mut keys = BTreeSet::from_iter(self.key.iter().map(|key| Bytes::from(key.clone().into_vec())));
        // An unset variable in a script gives an empty key, and the erasure that was meant would never happen.
        ensure!(!keys.contains(&Bytes::new()), "a --key is empty; if that is the key, give --key-hex ''");
        for hex in &self.key_hex {
            let key = hex::decode(hex).ok().context("a --key-hex is not pairs of hexadecimal digits")?;
            keys.insert(key.into());
        }
        if let Some(path) = &self.keys_file {
            keys.extend(keys_file::read(path, self.verbatim)?);
        }
        let most = count(limits::ERASURE_KEYS as u64, "key");
        ensure!(
            keys.len() <= limits::ERASURE_KEYS,
            "nothing was erased: one erasure takes {most}; split the file"
        );
        Ok(keys.into_iter().collect())
    }
}

fn would(removal: &Removal) -> String {
    let records = count(removal.records, "record");
    format!(
        "removes {records}, and rewrites {} in {}",
        size(removal.rewritten_bytes),
        count(removal.archives, "archive")
    )
}

/// It waits through restarts and failovers, and says once what it is waiting for.
async fn wait_until_gone(client: &Client, id: Token) -> Result<()> {
    let progress = Progress::steps();
    let mut told = BTreeSet::new();
    let mut tell = |problem: String| {
        if told.insert(problem.clone()) {
            output::say(format_args!("waiting: {problem}"));
        }
    };
    loop {
        let mut pause = POLL_INTERVAL;
        match client.erasures().await {
            Ok(pending) => {
                let Some(erasure) = pending.iter().find(|erasure| erasure.id == id) else { return Ok(()) };
                progress.begin(if erasure.rewritten {
                    "waiting out bucket.delete_grace"
                } else {
                    "rewriting archives"
                });
                pause =
                    (Duration::from_millis(erasure.age_ms) / 20).clamp(POLL_INTERVAL, LONGEST_POLL_INTERVAL);
                client.status().await.into_iter().flat_map(|status| status.problems).for_each(&mut tell);
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => tell(error.to_string()),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(pause).await;
    }
}
