//! Looking a term up in many runs at once, or many terms in one.

use futures_util::future::try_join_all;
use tierlog_core::batch::Term;
use tierlog_core::{Candidates, Offset, PartitionId, Result, Span, err};

use super::merge::READ_BYTES;
use super::{Content, Key, Run, RunReader, ShortTerm};
use crate::Leadership;
use crate::cache::{Cache, Piece, Urgency};

const TERMS_AT_ONCE: usize = 16;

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

/// Shows `found` where each of `terms` may be in any partition. They must be in order.
pub async fn find_each(
    leader: &Leadership,
    cache: &Cache,
    run: &Run,
    terms: &[ShortTerm],
    mut found: impl FnMut(Span) + Send,
) -> Result<()> {
    if is_read_whole(run, terms.len()) {
        let mut reader = RunReader::new(&leader.store, leader.layout, run);
        let mut terms = terms.iter().peekable();
        while let Some(posting) = reader.next_posting().await? {
            while terms.next_if(|term| **term < posting.term).is_some() {}
            match terms.peek() {
                Some(term) if **term == posting.term => {
                    found(Span { shard: posting.partition, offsets: posting.start..posting.end });
                }
                Some(_) => {}
                None => break,
            }
        }
        return Ok(());
    }
    for terms in terms.chunks(TERMS_AT_ONCE) {
        let mut lookups = Vec::new();
        for term in terms {
            lookups.push(find_all_in(cache, run, *term));
        }
        try_join_all(lookups).await?.into_iter().flatten().for_each(&mut found);
    }
    Ok(())
}

/// About how many bytes could be downloaded in the time that [`find_each`] takes.
pub fn cost_of_finding(run: &Run, terms: usize) -> u64 {
    run.size.min(READ_BYTES.saturating_mul(terms as u64))
}

/// Whether that takes no more requests than reading a leaf for each term.
fn is_read_whole(run: &Run, terms: usize) -> bool {
    cost_of_finding(run, terms) == run.size
}

async fn find_all_in(cache: &Cache, run: &Run, term: ShortTerm) -> Result<Vec<Span>> {
    let mut spans = Vec::new();
    let mut from = Some((PartitionId(0), Offset(0)));
    while let Some((partition, end)) = from {
        let found = find_in(cache, run, Key { term, partition, end }, PartitionId(u64::MAX)).await?;
        spans.extend(found.spans);
        from = found.resume;
    }
    Ok(spans)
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
