use std::collections::BTreeSet;

use super::*;
use crate::tree::tests::leader;
use crate::{Cache, Leadership};

const COMMON: Term = Term(u64::MAX / 2);

/// 12,000 rare terms, and a common one in every other block of two partitions.
fn postings(random: &mut fastrand::Rng, segment: u64) -> BTreeSet<Posting> {
    let posting = |term: Term, partition, block: u64| {
        let start = Offset((segment * 2000 + block) * 10);
        Posting { term: term.into(), partition: PartitionId(partition), start, end: start + 10 }
    };
    let common =
        (0..2000).step_by(2).flat_map(|block| [1, 2].map(|partition| posting(COMMON, partition, block)));
    (0..12_000)
        .map(|_| posting(Term(random.u64(..)), random.u64(..4), random.u64(..2000)))
        .chain(common)
        .collect()
}

async fn write(leader: &Leadership, postings: &BTreeSet<Posting>) -> Run {
    let scope =
        Scope { positions: Position(0)..Position(1), times: TimeRange::ALL, record_bytes: 1, level: 0 };
    let mut writer = RunWriter::begin(leader, scope).await.unwrap();
    writer.extend(postings.iter().copied()).await.unwrap();
    writer.finish().await.unwrap().unwrap()
}

async fn find_all(cache: &Cache, run: &Run, term: ShortTerm) -> Vec<Posting> {
    let mut found = Vec::new();
    let mut resume = Some((PartitionId(0), Offset(0)));
    while let Some(from) = resume {
        let page = find(cache, &[run], Term(term.0 << 16), from, PartitionId(3)).await.unwrap();
        found.extend(page.spans.iter().map(|span| Posting {
            term,
            partition: span.shard,
            start: span.offsets.start,
            end: span.offsets.end,
        }));
        resume = page.resume;
    }
    found
}

async fn merge(leader: &Leadership, runs: &[Run], live: impl Fn(&Posting) -> bool) -> Result<Option<Run>> {
    let mut merge = RunMerge::begin(leader, runs).await?;
    while let Some(posting) = merge.next_posting().await? {
        if live(&posting) {
            merge.keep(posting).await?;
        }
    }
    merge.finish().await
}

#[tokio::test(start_paused = true)]
async fn a_merged_run_finds_what_was_live_and_pages_through_a_common_term() {
    let leader = leader().await;
    let mut random = fastrand::Rng::with_seed(3);
    let mut all = BTreeSet::new();
    let mut runs = Vec::new();
    for segment in 0..3 {
        let postings = postings(&mut random, segment);
        runs.push(write(&leader, &postings).await);
        all.extend(postings);
    }
    let live = |posting: &Posting| posting.partition != PartitionId(0);
    let merged = merge(&leader, &runs, live).await.unwrap().unwrap();
    let cache = Cache::new(&leader.store, leader.layout, 1 << 20, None);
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
    assert_eq!(merge(&leader, &runs, |_| false).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_term_on_every_record_is_one_posting() {
    let leader = leader().await;
    let block =
        |n| Posting { term: COMMON.into(), partition: PartitionId(1), start: Offset(n), end: Offset(n + 1) };
    let run = write(&leader, &(0..100_000).map(block).collect()).await;
    let cache = Cache::new(&leader.store, leader.layout, 0, None);
    assert_eq!(find_all(&cache, &run, COMMON.into()).await, [Posting { end: Offset(100_000), ..block(0) }]);
    assert!(run.size < 100);
}
