//! Requests that name one thing twice. A question is answered once, and a change is refused.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{ApiError, ApiResult, Code};

/// The first of each of `items` that have the same key. Asking twice must not double a large answer.
pub fn distinct<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(key(item))).collect()
}

/// The same, each with an error if its key came again. Two changes to one thing may disagree, so neither is made.
pub fn named_once<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, ApiResult)> {
    let mut counts = BTreeMap::<K, usize>::new();
    for item in &items {
        *counts.entry(key(item)).or_default() += 1;
    }
    let judge = |item: T| match counts.remove(&key(&item))? {
        1 => Some((item, Ok(()))),
        _ => Some((item, Err(ApiError::new(Code::InvalidRequest, "the request names it twice")))),
    };
    items.into_iter().filter_map(judge).collect()
}
