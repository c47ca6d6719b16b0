//! Topics and groups are created when they are first named. This tells the user so, in case the name was misspelt.

use anyhow::Result;
use tierlog_core::text;
use tierlog_http::Client;
use tierlog_http::api::TopicDescription;
use tierlog_storage::ErrorKind;

use crate::output::{self, count};

/// The topic, or `None` if there is none of that name.
pub async fn find_topic(client: &Client, name: &str) -> Result<Option<TopicDescription>> {
    match client.topic(name).await {
        Err(error) if error.kind() == ErrorKind::UnknownTopic => Ok(None),
        found => Ok(Some(found?)),
    }
}

pub fn say_created(topic: &TopicDescription, hint: Option<String>) {
    let partitions = count(topic.partitions.len() as u64, "partition");
    output::say(format_args!("created topic {:?} ({partitions}){}", topic.name, hint.unwrap_or_default()));
}

/// The end of a message, if another topic's name is near this one. A hint is not worth failing for.
pub async fn topic_hint(client: &Client, name: &str) -> Option<String> {
    let topics = client.topics().await.ok()?;
    hint(name, topics.iter().map(|topic| topic.name.as_str()))
}

/// The same for a group.
pub async fn group_hint(client: &Client, name: &str) -> Option<String> {
    let groups = client.groups().await.ok()?;
    hint(name, groups.iter().map(|group| group.name.as_str()))
}

fn hint<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let near = text::nearest(name, known.filter(|known| *known != name))?;
    Some(format!("; did you mean {near:?}?"))
}
