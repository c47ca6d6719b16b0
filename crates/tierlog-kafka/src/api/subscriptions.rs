//! Finds the topics that a consumer group's members subscribe to.

use tierlog_core::{ErrorKind, Topic};
use tokio::task::coop::consume_budget;

use super::prelude::*;
use crate::group::{Found, Lookup, TopicInfo};
use crate::pattern::Pattern;

/// Names are looked up with no check of rights, as they are other members' too. A pattern finds only what this
/// session's user may describe.
pub async fn find(session: &Session, Lookup { names, pattern }: Lookup) -> ApiResult<Found> {
    let info = |topic: &Topic| TopicInfo { id: topic.id, partitions: topic.partition_count() };
    let mut found = Found::default();
    for name in names {
        consume_budget().await;
        match session.broker.storage.topic(&name).await {
            Ok(topic) => found.topics.insert(name, Some(info(&topic))),
            Err(error) if error.kind() == ErrorKind::UnknownTopic => found.topics.insert(name, None),
            // The group keeps what it knew.
            Err(_) => None,
        };
    }
    if let Some(text) = pattern.filter(|text| !text.is_empty()) {
        let pattern = Pattern::new(&text)?;
        let mut matched = Vec::new();
        for topic in session.visible_topics().await.map_err(ApiError::of_coordinator)? {
            consume_budget().await;
            if pattern.matches(&topic.name) {
                found.topics.insert(topic.name.clone(), Some(info(&topic)));
                matched.push(topic.name.clone());
            }
        }
        found.matches = Some((text, matched.into_iter().collect()));
    }
    Ok(found)
}
