//! The calls on mirrored topics.

use std::sync::Arc;

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use tierlog_core::mirror::{Report, SourceBatches};

use super::{Client, Result, path};
use crate::api::*;

/// What a mirror has for one partition.
#[derive(Clone, Debug)]
pub struct Copied {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: u32,
    /// What to append, if anything.
    pub fetched: Option<SourceBatches>,
    /// How the mirror is doing.
    pub report: Report,
}

impl Client {
    /// The mirrored topics that the user may describe, in order of name.
    pub async fn mirrored_topics(&self) -> Result<Vec<MirroredTopic>> {
        self.get("mirror").await
    }

    /// A client like this one for each other broker of its cluster, but for any that would take its login out of TLS.
    #[doc(hidden)]
    pub async fn other_brokers(&self) -> Result<Vec<Self>> {
        #[derive(serde::Deserialize)]
        struct Listed {
            http: String,
        }

        let brokers: Vec<Listed> = self.get("brokers").await?;
        let is_as_safe = |url: &str| url.starts_with("https://") || self.base.starts_with("http://");
        let others = brokers.into_iter().filter(|it| it.http != self.base && is_as_safe(&it.http));
        Ok(others.map(|it| Self { base: it.http, ..self.clone() }).collect())
    }

    /// Any topic as a mirror's target.
    #[doc(hidden)]
    pub async fn topic_as_copy(&self, topic: &str) -> Result<MirroredTopic> {
        self.get(&path("topics", topic, "/mirror")?).await
    }

    /// Ends a topic's mirroring, and opens it for writes. It gives the partitions with the transactions that it aborted.
    #[doc(hidden)]
    pub async fn promote(&self, topic: &str) -> Result<MirroredTopic> {
        self.json(self.request(Method::POST, &path("topics", topic, "/promote")?)).await
    }

    /// Appends and reports, and gives each partition as it then is. It can be repeated.
    #[doc(hidden)]
    pub async fn import(&self, parts: &[Copied]) -> Result<Vec<tierlog_core::Result<MirroredPartition>>> {
        let request =
            self.request(Method::POST, "mirror/append").header(CONTENT_TYPE, "application/octet-stream");
        let answers: Vec<Outcome<MirroredPartition>> = self.json(request.body(body_of(parts))).await?;
        if answers.len() != parts.len() {
            return Err(self.unexpected_answer());
        }
        Ok(answers.into_iter().map(Outcome::into_result).collect())
    }
}

fn body_of(parts: &[Copied]) -> Vec<u8> {
    let describe = |fetched: &SourceBatches| FetchedPart {
        after: fetched.after,
        source_id: fetched.topic,
        from: fetched.from,
        abandoned: fetched.abandoned.clone(),
        bytes: fetched.batches.len(),
    };
    let list = parts.iter().map(|part| ImportPart {
        topic: part.topic.to_string(),
        partition: part.partition,
        fetched: part.fetched.as_ref().map(describe),
        report: part.report.clone(),
    });
    let batches = parts.iter().flat_map(|part| &part.fetched).map(|fetched| &fetched.batches[..]);
    journal::frame(&Vec::from_iter(list), &Vec::from_iter(batches))
}
