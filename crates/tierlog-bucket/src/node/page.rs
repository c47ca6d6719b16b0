//! Reading and writing a page, which is a node stored as an object of its own.

use bytes::Bytes;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Result, err};

use super::{Child, Extent, Node, Row, Target};
use crate::layout::{Layout, Object, ObjectKind};
use crate::piece::{self, Salt};
use crate::{Leadership, Store};

const KIND: Kind = Kind::new(*b"PAGE");
const MAX_CHILDREN: usize = 64;
/// A page is read whole to be changed, so with very many partitions it takes fewer children, down to this many.
const MIN_CHILDREN: usize = 4;
const MAX_ROWS: usize = 256 << 10;

impl Child {
    /// Reads a page whole.
    pub async fn read_page(&self, store: &Store, layout: Layout) -> Result<Node> {
        let key = layout.key(self.object);
        let page = self.clone();
        let bytes = store.get_range(&key, 0..self.size).await?;
        let decode = move || {
            let (head, sections) = bytes.split_at((page.head_bytes as usize).min(bytes.len()));
            let children = page.decode_children(head)?;
            let sections = piece::values::<Vec<Row>>(sections, page.object, page.head_bytes.into())?;
            Ok(Node { children, rows: sections.into_iter().flat_map(|(_, rows)| rows).collect() })
        };
        store.host().blocking(decode).await.map_err(|error| store.in_object(&key, error))
    }

    fn decode_children(&self, head: &[u8]) -> Result<Vec<Child>> {
        let (object, children): (Object, Vec<Child>) = KIND.decode(head)?;
        let is_one_lower = |child: &Child| child.height.checked_add(1) == Some(self.height);
        if object != self.object || !children.iter().all(is_one_lower) {
            return Err(err!(Damaged, "it holds another page"));
        }
        Ok(children)
    }
}

impl Node {
    /// Writes it as a page under a new name, and gives the child and the rows that its parent lists it with. For an
    /// empty node it writes nothing, and gives an empty node.
    pub(crate) async fn write_page(self, leader: &Leadership) -> Result<Node> {
        let Some(first) = self.children.first() else { return Ok(Node::default()) };
        let object = leader.new_object(ObjectKind::Page, first.positions.start);
        let (bytes, summary) = leader.store.host().blocking(move || Ok(self.encode(object))).await?;
        leader.store.create_own(&leader.layout.key(object), &[bytes]).await?;
        Ok(summary)
    }

    fn encode(&self, object: Object) -> (Bytes, Node) {
        let mut bytes = KIND.encode(&(object, &self.children));
        let head_bytes = bytes.len() as u32;
        let mut rows = Vec::new();
        for section in self.rows.chunk_by(|a, b| a.partition == b.partition) {
            let start = bytes.len() as u64;
            bytes.extend_from_slice(&piece::seal_value(section, Salt::at(object, start)));
            let extent = Extent::of_all(section.iter().map(|row| &row.extent)).expect("a section has a row");
            rows.push(Row {
                partition: section[0].partition,
                extent,
                object,
                target: Target::Rows,
                range: start..bytes.len() as u64,
            });
        }
        let count = self.children.len();
        let end = self.children.iter().map(|child| child.positions.end).max();
        let page = Child {
            object,
            size: bytes.len() as u64,
            positions: object.position..end.unwrap_or_default(),
            totals: self.totals(),
            height: self.children[0].height + 1,
            class: 0,
            head_bytes,
            full: count >= MAX_CHILDREN || (count >= MIN_CHILDREN && self.rows.len() >= MAX_ROWS),
        };
        (bytes.into(), Node { children: vec![page], rows })
    }
}
