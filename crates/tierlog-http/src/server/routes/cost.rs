//! The estimate of the month's bill.

use std::time::Duration;

use axum::Json;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{BucketStatus, Durability, Requests, Tiers, Topic};
use tierlog_server::cluster::Health;

use crate::api::{Charge, Cost, Prices, StoredBytes, gib};
use crate::server::Result;
use crate::server::call::Call;

const MONTH: Duration = Duration::from_hours(730);
/// Over a shorter time, one request would stand for millions.
const LEAST_WINDOW: Duration = Duration::from_secs(10);
/// How many topics are named as the cause of the requests.
const TOPICS_NAMED: usize = 10;

/// The bucket's monthly bill, at its present size and the last day's rate of requests
///
/// A back end with no bucket costs nothing. In a cluster, `cluster` has the bill of all brokers together.
#[utoipa::path(get, path = "/v1/cost", responses((status = 200, description = "The estimate", body = Cost)))]
pub(super) async fn cost(call: Call) -> Result<Json<Cost>> {
    call.authorize(Operation::Describe, Resource::Cluster)?;
    let prices = &call.app.options.prices;
    let tiers = call.storage.status().await.tiers.unwrap_or_default();
    let mut cost = estimate(&tiers, call.app.history.oldest_requests(), prices);
    cost.bucket_durability_topics = topics_behind_requests(&call, &cost).await;
    if let Some(cluster) = call.app.cluster() {
        let mut whole = of_cluster(cluster.survey().await.health.unwrap_or_default(), prices);
        whole.bucket_durability_topics = topics_behind_requests(&call, &whole).await;
        cost.cluster = Some(Box::new(whole));
    }
    Ok(Json(cost))
}

/// `since` is an earlier count of requests, with its age.
pub(super) fn estimate(tiers: &Tiers, since: Option<(Requests, Duration)>, prices: &Prices) -> Cost {
    let mut usage = Usage::default();
    usage.add(&tiers.bucket, since);
    usage.priced(prices)
}

fn of_cluster(health: Health, prices: &Prices) -> Cost {
    let mut usage = Usage::default();
    for report in health.brokers.into_iter().filter_map(|broker| broker.report) {
        usage.add(
            &report.tiers.bucket,
            Some((report.earlier_requests, Duration::from_millis(report.window_ms))),
        );
    }
    Cost { doubts: health.doubts, ..usage.priced(prices) }
}

/// A month's use of the bucket, by one broker or several.
#[derive(Default)]
struct Usage {
    stored: StoredBytes,
    puts: f64,
    gets: f64,
    downloaded_bytes: f64,
    /// The longest time over which a broker's requests were counted.
    window: Duration,
}

impl Usage {
    fn add(&mut self, bucket: &BucketStatus, since: Option<(Requests, Duration)>) {
        let now = &bucket.requests;
        let (then, window) = since.unwrap_or_else(|| (now.clone(), Duration::ZERO));
        let window = window.max(LEAST_WINDOW);
        let in_a_month = |count: fn(&Requests) -> u64| {
            count(now).saturating_sub(count(&then)) as f64 * MONTH.div_duration_f64(window)
        };
        self.puts += in_a_month(|count| count.put + count.list);
        self.gets += in_a_month(|count| count.get);
        self.downloaded_bytes += in_a_month(|count| count.downloaded_bytes);
        self.window = self.window.max(window);

        // Both are parts of the archives. Each is bounded by what is left, so that the parts always add up.
        let directories = bucket.directory_bytes.min(bucket.stored_bytes);
        let deleted_topics = bucket.deleted_topic_bytes.min(bucket.stored_bytes - directories);
        let stored = &mut self.stored;
        for (sum, more) in [
            (&mut stored.topics, bucket.stored_bytes - directories - deleted_topics),
            (&mut stored.deleted_topics, deleted_topics),
            (&mut stored.tail, bucket.tail_bytes),
            (&mut stored.index, bucket.index_bytes),
            (&mut stored.metadata, bucket.metadata_bytes.saturating_add(directories)),
            (&mut stored.to_be_deleted, bucket.condemned_bytes),
        ] {
            *sum = sum.saturating_add(more);
        }
        if bucket.shares_are_estimated {
            stored.shares_are_estimated = true;
        }
    }

    fn priced(self, prices: &Prices) -> Cost {
        let requests = |count: f64, per_1000: f64| Charge {
            quantity: count.round() as u64,
            monthly: count.round() / 1000.0 * per_1000,
        };
        let stored_bytes = self.stored.total();
        let storage = Charge { quantity: stored_bytes, monthly: prices.of_storing(stored_bytes) };
        let puts = requests(self.puts, prices.put_per_1000);
        let gets = requests(self.gets, prices.get_per_1000);
        let downloaded = self.downloaded_bytes.round() as u64;
        let downloads = Charge { quantity: downloaded, monthly: gib(downloaded) * prices.download_per_gib };
        Cost {
            monthly: storage.monthly + puts.monthly + gets.monthly + downloads.monthly,
            storage,
            puts,
            gets,
            downloads,
            window_seconds: self.window.as_secs(),
            prices: prices.clone(),
            stored: self.stored,
            ..Cost::default()
        }
    }
}

/// The topics whose writes wait for the bucket, if requests are most of this bill.
async fn topics_behind_requests(call: &Call, cost: &Cost) -> Vec<String> {
    if cost.puts.quantity == 0 || cost.puts.monthly + cost.gets.monthly <= cost.monthly / 2.0 {
        return Vec::new();
    }
    let lacks_a_follower = |topic: &Topic| match call.app.cluster() {
        Some(cluster) => topic
            .shards()
            .any(|partition| cluster.leader(partition.id).is_some_and(|leader| leader.in_sync.is_empty())),
        None => true,
    };
    let waits = |topic: &Topic| match topic.settings.durability().unwrap_or(call.storage.info().durability) {
        Durability::Bucket => true,
        Durability::Replica => lacks_a_follower(topic),
        _ => false,
    };
    // Storage that cannot list its topics still has a bill.
    let topics = call.topics().await.unwrap_or_default();
    topics.iter().filter(|topic| waits(topic)).take(TOPICS_NAMED).map(|topic| topic.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hours_requests_are_billed_730_times_and_earlier_ones_not_at_all() {
        let mut tiers = Tiers::default();
        let mut then = Requests::default();
        then.put = 500;
        let bucket = &mut tiers.bucket;
        bucket.tail_bytes = 2 << 30;
        bucket.stored_bytes = 90 << 30;
        bucket.index_bytes = 5 << 30;
        bucket.condemned_bytes = 3 << 30;
        let now = &mut bucket.requests;
        now.put = 4000;
        now.list = 100;
        now.get = 10_000;
        now.delete = 9999;
        now.downloaded_bytes = 1 << 30;
        let prices = Prices { download_per_gib: 0.01, ..Prices::default() };

        let cost = estimate(&tiers, Some((then, Duration::from_hours(1))), &prices);
        let cents = |charge: Charge| (charge.monthly * 100.0).round();
        assert_eq!(
            [cost.storage, cost.puts, cost.gets, cost.downloads].map(cents),
            [230.0, 1314.0, 292.0, 730.0]
        );
        assert_eq!(((cost.monthly * 100.0).round(), cost.puts.quantity), (2566.0, 2_628_000));
        assert_eq!(estimate(&tiers, None, &prices).monthly, cost.storage.monthly);
    }
}
