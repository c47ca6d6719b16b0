//! Choosing small archives to merge.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tierlog_bucket::Leadership;
use tierlog_bucket::layout::Object;
use tierlog_bucket::tree::{Child, Node, Row};
use tierlog_core::{PartitionId, Result};

use super::dead::DeadRecords;
use super::rewriter::{Replacement, Rewriter};
use crate::leader::COMPACTED_CLASS;

/// An archive with less than this of batches is small.
const SMALL_BYTES: u64 = 64 << 20;
/// How many small archives become one.
const FAN_IN: usize = 8;

/// Whether an archive is small, or those under a page are on average.
pub(super) fn is_small(child: &Child) -> bool {
    child.totals.record_bytes < SMALL_BYTES.saturating_mul(child.totals.archives)
}

/// Groups of small archives of one class and of like size, so that a byte is copied only a few times.
pub(super) fn groups(small: &[&Child], can_merge: impl Fn(&[&Child]) -> bool) -> Vec<Vec<Child>> {
    let mut groups = Vec::new();
    for class in small.iter().map(|child| child.class).collect::<BTreeSet<_>>() {
        let alike: Vec<_> = small.iter().copied().filter(|child| child.class == class).collect();
        let mut rest = &alike[..];
        while let Some(group) = rest.get(..FAN_IN) {
            let sizes = || group.iter().map(|child| child.totals.record_bytes);
            let merges = sizes().max().unwrap_or_default() <= sizes().sum::<u64>() / 4 && can_merge(group);
            if merges {
                groups.push(group.iter().copied().cloned().collect());
            }
            rest = &rest[if merges { FAN_IN } else { 1 }..];
        }
    }
    groups
}

/// Whether no other archive has records of a partition between those that these have.
pub(super) fn are_neighbours(node: &Node, group: &[&Child]) -> bool {
    let is_in = |row: &Row| group.iter().any(|child| child.object == row.object);
    node.rows.chunk_by(|one, next| one.partition == next.partition).all(|rows| {
        rows.chunk_by(|one, next| is_in(one) == is_in(next)).filter(|run| is_in(&run[0])).count() <= 1
    })
}

/// Merges what compaction has left of some partitions' archives. Merges within each page would leave a few in every
/// page, and a reader of a small changelog would then make a request for each.
pub(super) async fn merge_across_pages(
    rewriter: &Rewriter,
    partitions: &BTreeSet<PartitionId>,
) -> Result<()> {
    let mut turn = rewriter.take_turn().await;
    let Leadership { store, layout, .. } = rewriter.committer().leadership();
    let list = |root: Arc<Node>| async move {
        let mut small = Vec::new();
        let mut rows = BTreeMap::new();
        let mut note = |archive: Child, its_rows| {
            if archive.class == COMPACTED_CLASS && is_small(&archive) {
                rows.insert(archive.object, its_rows);
                small.push(archive);
            }
        };
        if root.children.iter().any(|child| child.height > 0) {
            root.visit_archives(store, *layout, &|row| partitions.contains(&row.partition), &mut note)
                .await?;
        }
        Ok((small, rows))
    };
    let (small, rows) = turn.search(list).await?;
    let groups = groups(&Vec::from_iter(&small), |group| continue_the_first(group, &rows));
    let dead = DeadRecords::committed(turn.log());
    for old in groups {
        let _uploads = rewriter.committer().begin_uploads().await;
        let new = turn.merge(&old, &dead).await?;
        turn.commit(vec![Replacement { old, new }]).await?;
    }
    Ok(())
}

/// Whether each partition in a group is in its first archive, and goes on from there with no offset left out. The new
/// archive takes the first one's place, and the offsets under one page must never enclose those under another.
fn continue_the_first(group: &[&Child], rows: &BTreeMap<Object, Vec<Row>>) -> bool {
    let first_rows = rows[&group[0].object].iter();
    let mut ends = BTreeMap::from_iter(first_rows.map(|row| (row.partition, row.extent.offsets.end)));
    group[1..]
        .iter()
        .flat_map(|archive| &rows[&archive.object])
        .all(|row| ends.insert(row.partition, row.extent.offsets.end) == Some(row.extent.offsets.start))
}
