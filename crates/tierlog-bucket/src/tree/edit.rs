//! Changing the tree.
//!
//! The committed manifest still refers to the old pages, and must stay readable if the broker crashes before the next
//! commit. So an edit never changes or deletes a page. It writes new ones, and notes those that they replace.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tierlog_core::Result;

use crate::Leadership;
use crate::layout::Object;
use crate::node::{Child, Node, Target};

/// Every commit writes the root, so it keeps only this many archives, or this many of their rows.
const ROOT_ARCHIVES: usize = 32;
const ROOT_ROWS: usize = 8 << 10;

/// One change to a tree, which takes effect when a manifest with the new root is committed.
#[derive(Debug)]
pub struct Editor<'a> {
    leader: &'a Leadership,
    /// The pages and archives that the new root no longer reaches, with their sizes.
    pub unused: Vec<(Object, u64)>,
}

impl<'a> Editor<'a> {
    /// Begins a change.
    pub fn new(leader: &'a Leadership) -> Self {
        Self { leader, unused: Vec::new() }
    }

    /// Adds the newest archives, and folds the root's archives into pages if it has too many.
    pub async fn add(&mut self, root: &mut Node, archives: Node) -> Result<()> {
        root.append(archives);
        let first_archive = root.children.partition_point(Child::is_page);
        let archive_rows = root.rows.iter().filter(|row| row.target != Target::Rows).count();
        if root.children.len() - first_archive < ROOT_ARCHIVES && archive_rows < ROOT_ROWS {
            return Ok(());
        }
        self.fold(root, first_archive..root.children.len()).await?;
        // The root keeps one page of each height. Of two, the older is full, and is folded into a higher page.
        while let Some(older) = root.children.windows(2).rposition(|pair| pair[0].height == pair[1].height) {
            self.fold(root, older..older + 1).await?;
        }
        Ok(())
    }

    /// Puts each node in place of the archive that it is listed under. An empty node just removes it.
    pub async fn replace(&mut self, root: &mut Node, mut changes: BTreeMap<Object, Node>) -> Result<()> {
        self.replace_under(root, &mut changes).await?;
        assert!(changes.is_empty(), "only listed archives are replaced");
        Ok(())
    }

    /// Moves some of the root's children into the page before them if that has room, or else into a new one.
    async fn fold(&mut self, root: &mut Node, indexes: Range<usize>) -> Result<()> {
        let mut at = indexes.start;
        let mut page = root.split_off(indexes);
        let open = root.children[..at]
            .last()
            .filter(|before| !before.is_full() && before.height == page.children[0].height + 1);
        if let Some(open) = open {
            let mut earlier = open.read_page(&self.leader.store, self.leader.layout).await?;
            self.unused.push((open.object, open.size));
            earlier.append(page);
            at -= 1;
            page = earlier;
            root.split_off(at..at + 1);
        }
        root.insert(at, page.write_page(self.leader).await?);
        Ok(())
    }

    fn replace_under<'b>(
        &'b mut self,
        node: &'b mut Node,
        changes: &'b mut BTreeMap<Object, Node>,
    ) -> BoxFuture<'b, Result<()>> {
        async move {
            for index in (0..node.children.len()).rev() {
                let child = node.children[index].clone();
                let mut replacement = changes.remove(&child.object);
                if child.is_page()
                    && changes.keys().any(|archive| child.positions.contains(&archive.position))
                {
                    let mut page = child.read_page(&self.leader.store, self.leader.layout).await?;
                    let pending = changes.len();
                    self.replace_under(&mut page, changes).await?;
                    let has_changed = changes.len() < pending;
                    if has_changed {
                        replacement = Some(page.write_page(self.leader).await?);
                    }
                }
                if let Some(replacement) = replacement {
                    self.unused.push((child.object, child.size));
                    node.split_off(index..index + 1);
                    node.insert(index, replacement);
                }
            }
            Ok(())
        }
        .boxed()
    }
}
