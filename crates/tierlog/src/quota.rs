//! `tierlog quota`.

use anyhow::{Result, ensure};
use tierlog_core::access::QuotaKind;
use tierlog_core::text;
use tierlog_http::api::Quotas;

use crate::connect::Server;
use crate::output::{self, Listing, count};

/// Set, remove and list quotas, in bytes a second at each broker
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog quota set --user ana --fetch 20MiB --bucket 5MiB
  tierlog quota set --default-user --produce 50MiB
  tierlog quota remove --user ana --bucket
  tierlog quota list")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set quotas, and leave the others as they are
    Set {
        #[command(flatten)]
        whom: Whom,
        #[command(flatten)]
        rates: Rates,
    },
    /// Remove the quotas that are named, or else all three
    Remove {
        #[command(flatten)]
        whom: Whom,
        /// That on writes
        #[arg(long)]
        produce: bool,
        /// That on reads
        #[arg(long)]
        fetch: bool,
        /// That on reads from the bucket
        #[arg(long)]
        bucket: bool,
    },
    /// List the quotas
    List(Listing),
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Whom {
    /// A user, whose clients share the quota
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    default_user: bool,
    /// A Kafka client.id, or http for all HTTP requests
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    default_client_id: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Rates {
    /// Writes (producer_byte_rate), such as 10MiB
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    produce: Option<u64>,
    /// Reads (consumer_byte_rate)
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    fetch: Option<u64>,
    /// Reads of records that only the bucket has (bucket_byte_rate)
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    bucket: Option<u64>,
}

fn rate(typed: &str) -> tierlog_core::Result<u64> {
    text::parse_size(typed.trim().trim_end_matches("/s"))
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    match args.action {
        Action::Set { whom, rates: Rates { produce, fetch, bucket } } => {
            let rates =
                QuotaKind::ALL.into_iter().zip([produce, fetch, bucket]).filter(|(_, rate)| rate.is_some());
            let quotas = [whom.with(rates)];
            client.set_quotas(&quotas).await?;
            output::print(table(&quotas).as_bytes())
        }
        Action::Remove { whom, produce, fetch, bucket } => {
            let is_named = [produce, fetch, bucket];
            let kinds = QuotaKind::ALL
                .into_iter()
                .zip(is_named)
                .filter(|(_, named)| *named || !is_named.contains(&true));
            let removed = client.set_quotas(&[whom.with(kinds.map(|(kind, _)| (kind, None)))]).await?.changed;
            ensure!(removed > 0, "there is no such quota; `tierlog quota list` shows them");
            output::say(format_args!("removed {}", count(removed, "quota")));
            Ok(())
        }
        Action::List(listing) => listing.show(&client.quotas().await?, |quotas| table(quotas)),
    }
}

impl Whom {
    fn with(self, rates: impl Iterator<Item = (QuotaKind, Option<u64>)>) -> Quotas {
        let Self { user, default_user, client_id, default_client_id } = self;
        let user = user.map(|name| name.strip_prefix("User:").unwrap_or(&name).to_owned());
        let rates = rates.map(|(kind, rate)| (kind.name().to_owned(), rate)).collect();
        Quotas { user, default_user, client_id, default_client_id, rates }
    }
}

fn table(all: &[Quotas]) -> String {
    let name = |name: &Option<String>, is_default| {
        name.clone().unwrap_or_else(|| if is_default { "(default)" } else { "-" }.to_owned())
    };
    let rows = all.iter().map(|quotas| {
        let [produce, fetch, bucket] = QuotaKind::ALL.map(|kind| match quotas.rates.get(kind.name()) {
            Some(Some(rate)) => format!("{}/s", text::size(*rate)),
            _ => "-".to_owned(),
        });
        [
            name(&quotas.user, quotas.default_user),
            name(&quotas.client_id, quotas.default_client_id),
            produce,
            fetch,
            bucket,
        ]
    });
    output::table(Some(["USER", "CLIENT ID", "PRODUCE", "FETCH", "BUCKET"]), rows)
}
