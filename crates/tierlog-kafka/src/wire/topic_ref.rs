//! How a request names a topic: by its name or, in the newer versions of some APIs, by its id.

use super::{Reader, Writer};
use crate::error::Disconnect;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TopicRef {
    Name(String),
    Id(u128),
}

impl TopicRef {
    pub fn read(reader: &mut Reader<'_>, by_id: bool) -> Result<Self, Disconnect> {
        Ok(match by_id {
            true => Self::Id(reader.uuid()?),
            false => Self::Name(reader.string()?.unwrap_or_default().to_owned()),
        })
    }

    pub fn write(&self, writer: &mut Writer) {
        match self {
            Self::Name(name) => writer.string(Some(name)),
            Self::Id(id) => writer.uuid(*id),
        }
    }

    /// The memory that it holds besides itself.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Name(name) => name.len(),
            Self::Id(_) => 0,
        }
    }
}
