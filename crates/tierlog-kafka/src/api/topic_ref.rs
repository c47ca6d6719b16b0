//! How Produce and Fetch name a topic: by its name or, from version 13 of both, by its id.

use std::sync::Arc;

use tierlog_core::Topic;

use super::prelude::*;
use crate::error::Disconnect;
use crate::wire::{Reader, Writer};

#[derive(Debug, Hash)]
pub enum TopicRef {
    Name(String),
    Id(u128),
}

impl TopicRef {
    pub fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, Disconnect> {
        Ok(match version {
            13.. => Self::Id(reader.uuid()?),
            _ => Self::Name(reader.string()?.unwrap_or_default().to_owned()),
        })
    }

    pub fn write(&self, writer: &mut Writer) {
        match self {
            Self::Name(name) => writer.string(Some(name)),
            Self::Id(id) => writer.uuid(*id),
        }
    }

    pub async fn find(&self, session: &Session, role: Role) -> ApiResult<Arc<Topic>> {
        match self {
            Self::Name(name) => session.topic(name, role).await,
            Self::Id(id) => session.topic_by_id(*id, role).await,
        }
    }
}
