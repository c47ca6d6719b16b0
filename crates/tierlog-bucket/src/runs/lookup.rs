//! Looking a term up in many runs at once.

use futures_util::future::try_join_all;
use tierlog_core::batch::Term;
use tierlog_core::{Candidates, Offset, PartitionId, Result, Span, err};

use super::{Content, Key, Run, ShortTerm};
use crate::cache::{Cache, Piece, Urgency};

/// Where `term` may be, from `from` to the end of partition `last`. Each run gives at most one leaf's
/// postings. The spans are not sorted, and some may lie after `resume`.
pub async fn find(
    cache: &Cache,
    runs: &[&Run],
    term: Term,
    from: (PartitionId, Offset),
    last: PartitionId,
) -> Result<Candidates> {
    let (partition, offset) = from;
    let after = Key { term: ShortTerm::from(term), partition, end: offset };
    let mut lookups = Vec::new();
    for run in runs {
        lookups.push(find_in(cache, run, after, last));
    }
    let found = try_join_all(lookups).await?;
    let resume = found.iter().filter_map(|candidates| candidates.resume).min();
    Ok(Candidates { spans: found.into_iter().flat_map(|candidates| candidates.spans).collect(), resume })
}

async fn find_in(cache: &Cache, run: &Run, after: Key, last: PartitionId) -> Result<Candidates> {
    let mut range = run.root.clone();
    let mut is_last_leaf = true;
    let postings = loop {
        let plain = cache.bytes(Piece::at(run.object, range.clone()), Urgency::Waited).await?;
        let content = Content::decode(&plain);
        let entries =
            match content.map_err(|error| error.context(format_args!("index run {}", run.object)))? {
                Content::Leaf(postings) => break postings,
                Content::Branch(entries) => entries,
            };
        let index = entries.partition_point(|entry| entry.last <= after);
        let Some(entry) = entries.get(index) else { return Ok(Candidates::default()) };
        // A branch is written after the pieces under it. This keeps a damaged one from making a loop.
        if entry.range.start >= range.start {
            return Err(err!(Damaged, "index run {} has a branch that points forwards", run.object));
        }
        range = entry.range.clone();
        is_last_leaf = is_last_leaf && index + 1 == entries.len();
    };

    let rest = &postings[postings.partition_point(|posting| posting.key() <= after)..];
    let hits =
        &rest[..rest.partition_point(|posting| posting.term == after.term && posting.partition <= last)];
    let may_continue = !is_last_leaf && hits.len() == rest.len();
    Ok(Candidates {
        spans: hits.iter().map(|hit| Span { shard: hit.partition, offsets: hit.start..hit.end }).collect(),
        resume: hits.last().filter(|_| may_continue).map(|hit| (hit.partition, hit.end)),
    })
}
