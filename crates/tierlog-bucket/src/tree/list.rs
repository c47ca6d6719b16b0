//! Listing the archives that have certain records, without reading the pages that have none of them.

use tierlog_core::Result;

use crate::Store;
use crate::layout::Layout;
use crate::node::{Child, Node, Row};

impl Node {
    /// Shows `visit` each archive under it that has a row which `is_wanted` accepts, with all its rows, oldest first.
    /// `is_wanted` must also accept the larger rows that contain such a one.
    pub async fn visit_archives(
        &self,
        store: &Store,
        layout: Layout,
        is_wanted: &(impl Fn(&Row) -> bool + Sync),
        visit: &mut (impl FnMut(Child, Vec<Row>) + Send),
    ) -> Result<()> {
        let mut unvisited = self.wanted_children(is_wanted);
        while let Some((child, rows)) = unvisited.pop() {
            if child.is_page() {
                unvisited.extend(child.read_page(store, layout).await?.wanted_children(is_wanted));
            } else {
                visit(child, rows);
            }
        }
        Ok(())
    }

    /// Newest first.
    fn wanted_children(&self, is_wanted: &impl Fn(&Row) -> bool) -> Vec<(Child, Vec<Row>)> {
        let rows = self.rows_by_object();
        let with_rows = |child: &Child| {
            let rows = rows.get(&child.object).filter(|rows| rows.iter().any(|row| is_wanted(row)))?;
            Some((child.clone(), rows.iter().copied().cloned().collect()))
        };
        self.children.iter().rev().filter_map(with_rows).collect()
    }
}
