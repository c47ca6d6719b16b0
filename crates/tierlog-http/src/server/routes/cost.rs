//! The estimate of the month's bill.

use std::time::Duration;

use axum::Json;
use tierlog_core::{Requests, Tiers};

use crate::api::{Charge, Cost, Prices, gib};
use crate::server::call::Call;

const MONTH: Duration = Duration::from_hours(730);
/// Over a shorter time, one request would stand for millions.
const LEAST_WINDOW: Duration = Duration::from_secs(10);

/// The bucket's monthly bill, at its present size and the last day's rate of requests
///
/// A back end with no bucket costs nothing.
#[utoipa::path(get, path = "/v1/cost", responses((status = 200, description = "The estimate", body = Cost)))]
pub(super) async fn cost(call: Call) -> Json<Cost> {
    let tiers = call.storage.status().await.tiers.unwrap_or_default();
    Json(estimate(&tiers, call.app.history.oldest_requests(), &call.app.options.prices))
}

/// `since` is an earlier count of requests, with its age.
pub(super) fn estimate(tiers: &Tiers, since: Option<(Requests, Duration)>, prices: &Prices) -> Cost {
    let (bucket, now) = (&tiers.bucket, &tiers.bucket.requests);
    let (then, window) = since.unwrap_or_else(|| (now.clone(), Duration::ZERO));
    let window = window.max(LEAST_WINDOW);
    let in_a_month = |count: fn(&Requests) -> u64| {
        (count(now).saturating_sub(count(&then)) as f64 * MONTH.div_duration_f64(window)).round() as u64
    };
    let requests = |quantity, per_1000| Charge { quantity, monthly: quantity as f64 / 1000.0 * per_1000 };

    let stored = bucket.stored_bytes + bucket.index_bytes + tail_bytes(tiers) + bucket.condemned_bytes;
    let storage = Charge { quantity: stored, monthly: prices.of_storing(stored) };
    let puts = requests(in_a_month(|count| count.put + count.list), prices.put_per_1000);
    let gets = requests(in_a_month(|count| count.get), prices.get_per_1000);
    let downloaded = in_a_month(|count| count.downloaded_bytes);
    let downloads = Charge { quantity: downloaded, monthly: gib(downloaded) * prices.download_per_gib };
    let monthly = storage.monthly + puts.monthly + gets.monthly + downloads.monthly;
    Cost { monthly, storage, puts, gets, downloads, window_seconds: window.as_secs(), prices: prices.clone() }
}

/// What is in the bucket as tail chunks.
pub(super) fn tail_bytes(tiers: &Tiers) -> u64 {
    if tiers.bucket.offload { tiers.unarchived_bytes.saturating_sub(tiers.unshipped_bytes) } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hours_requests_are_billed_730_times_and_earlier_ones_not_at_all() {
        let (mut tiers, mut then) = (Tiers::default(), Requests::default());
        (tiers.unarchived_bytes, tiers.unshipped_bytes, then.put) = (3 << 30, 1 << 30, 500);
        let bucket = &mut tiers.bucket;
        bucket.offload = true;
        (bucket.stored_bytes, bucket.index_bytes, bucket.condemned_bytes) = (90 << 30, 5 << 30, 3 << 30);
        let now = &mut bucket.requests;
        (now.put, now.list, now.get, now.delete, now.downloaded_bytes) = (4000, 100, 10_000, 9999, 1 << 30);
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
