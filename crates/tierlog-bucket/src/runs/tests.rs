use std::collections::BTreeSet;

use super::*;
use crate::tree::tests::owner;
use crate::{Cache, Ownership};

const COMMON: Term = Term(u64::MAX / 2);

/// 12,000 rare terms, and a common one in every other block of two shards.
fn postings(random: &mut fastrand::Rng, segment: u64) -> BTreeSet<Posting> {
    let posting = |term: Term, shard, block: u64| {
        let start = Offset((segment * 2000 + block) * 10);
        Posting { term: term.into(), shard: ShardId(shard), start, end: start + 10 }
    };
    let common = (0..2000).step_by(2).flat_map(|block| [1, 2].map(|shard| posting(COMMON, shard, block)));
    (0..12_000)
        .map(|_| posting(Term(random.u64(..)), random.u64(..4), random.u64(..2000)))
        .chain(common)
        .collect()
}

async fn write(owner: &Ownership, postings: &BTreeSet<Posting>) -> Run {
    let scope =
        Scope { positions: Position(0)..Position(1), times: TimeRange::ALL, record_bytes: 1, level: 0 };
    let mut writer = RunWriter::begin(owner, scope).await.unwrap();
    writer.extend(postings.iter().copied()).await.unwrap();
    writer.finish().await.unwrap().unwrap()
}

async fn find_all(cache: &Cache, run: &Run, term: ShortTerm) -> Vec<Posting> {
    let mut found = Vec::new();
    let mut resume = Some((ShardId(0), Offset(0)));
    while let Some(from) = resume {
        let page = find(cache, &[run], Term(term.0 << 16), from, ShardId(3)).await.unwrap();
        found.extend(page.spans.iter().map(|span| Posting {
            term,
            shard: span.shard,
            start: span.offsets.start,
            end: span.offsets.end,
        }));
        resume = page.resume;
    }
    found
}

#[tokio::test(start_paused = true)]
async fn a_merged_run_finds_what_was_live_and_pages_through_a_common_term() {
    let owner = owner().await;
    let mut random = fastrand::Rng::with_seed(3);
    let mut all = BTreeSet::new();
    let mut runs = Vec::new();
    for segment in 0..3 {
        let postings = postings(&mut random, segment);
        runs.push(write(&owner, &postings).await);
        all.extend(postings);
    }
    let live = |posting: &Posting| posting.shard != ShardId(0);
    let merged = merge(&owner, &runs, live).await.unwrap().unwrap();
    let cache = Cache::new(&owner.store, owner.layout, 1 << 20, None);
    let terms = all.iter().step_by(211).map(|posting| posting.term).chain([
        COMMON.into(),
        ShortTerm(0),
        ShortTerm((1 << 48) - 1),
    ]);
    for term in BTreeSet::from_iter(terms) {
        let expected: Vec<_> =
            all.iter().copied().filter(|posting| posting.term == term && live(posting)).collect();
        assert_eq!(find_all(&cache, &merged, term).await, expected);
    }
    assert_eq!(merge(&owner, &runs, |_| false).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_term_on_every_record_is_one_posting() {
    let owner = owner().await;
    let block = |n| Posting { term: COMMON.into(), shard: ShardId(1), start: Offset(n), end: Offset(n + 1) };
    let run = write(&owner, &(0..100_000).map(block).collect()).await;
    let cache = Cache::new(&owner.store, owner.layout, 0, None);
    assert_eq!(find_all(&cache, &run, COMMON.into()).await, [Posting { end: Offset(100_000), ..block(0) }]);
    assert!(run.size < 100);
}
