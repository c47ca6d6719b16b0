//! One call on partitions that are in several places: split by place, and put together again.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tierlog_core::parts::FetchBudget;
use tierlog_core::{FetchedSlices, Result, Want};
use tokio::time::{Instant, timeout_at};

/// Sorts numbered items by their places. Each place gets its items in order, and their numbers.
pub fn split<K: Ord, T>(items: impl IntoIterator<Item = (K, usize, T)>) -> BTreeMap<K, (Vec<usize>, Vec<T>)> {
    let mut places = BTreeMap::<K, (Vec<usize>, Vec<T>)>::new();
    for (place, number, item) in items {
        places.entry(place).or_default().extend([(number, item)]);
    }
    places
}

/// Fetches from each place at once, with an even share of `max_bytes`. Once one has given records, the others have
/// `grace` to answer. The wants of those that do not get `None`.
pub async fn fetch_from_each<K: Ord, F: Future<Output = Vec<Result<FetchedSlices>>>>(
    wants: &[Want],
    max_bytes: usize,
    grace: Duration,
    route: impl Fn(&Want) -> Result<(K, Want)>,
    fetch: impl Fn(K, Vec<Want>, usize) -> F,
) -> Vec<Option<Result<FetchedSlices>>> {
    let mut results = vec![None; wants.len()];
    let routed = wants.iter().enumerate().filter_map(|(index, want)| match route(want) {
        Ok((place, want)) => Some((place, index, want)),
        Err(error) => {
            results[index] = Some(Err(error));
            None
        }
    });
    let places = split(routed);
    let share = max_bytes / places.len().max(1);
    let mut fetching = FuturesUnordered::new();
    let mut deadline = None;
    for (place, (indexes, wants)) in places {
        let fetched = fetch(place, wants, share);
        fetching.push(async move { (indexes, fetched.await) });
    }
    loop {
        let next = match deadline {
            Some(deadline) => timeout_at(deadline, fetching.next()).await.unwrap_or_default(),
            None => fetching.next().await,
        };
        let Some((indexes, fetched)) = next else { break };
        if fetched.iter().flatten().any(|fetched| !fetched.batches.is_empty()) {
            deadline = deadline.or(Instant::now().checked_add(grace));
        }
        for (index, fetched) in indexes.into_iter().zip(fetched) {
            results[index] = Some(fetched);
        }
    }

    // Each place gave its first batch whatever its size, which only the first of them all may be.
    let mut budget = FetchBudget::new(max_bytes);
    for (want, result) in wants.iter().zip(&mut results) {
        if let Some(Ok(fetched)) = result
            && !fetched.batches.is_empty()
            && !budget.allow(want).take(fetched.size())
        {
            fetched.batches.clear();
        }
    }
    results
}
