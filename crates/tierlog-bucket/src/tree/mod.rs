//! The list of archives, as a tree that keeps commits, starts and lookups small however long the history is.
//!
//! The manifest holds the root [`Node`]: the newest archives, and one page of each height. Every other node is an
//! immutable page. Three levels hold a quarter of a million archives.
//!
//! This module changes and measures a whole tree. [`History`](crate::History) searches one.

mod edit;
mod list;
mod sizes;
#[cfg(test)]
pub(crate) mod tests;

pub use self::edit::Editor;
pub use self::sizes::{Size, Sizes};
pub use crate::node::{Child, Extent, Level, Node, Row, Target, Totals};
