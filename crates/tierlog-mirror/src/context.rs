//! What a mirror was asked to do, and what its tasks share.

use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_core::{Error, Result, err};
use tierlog_http::api::MirroredPartition;
use tierlog_http::{Client, Copied};
use tierlog_kafka::for_clients::Pattern;
use tokio::sync::Notify;

use crate::source::Source;
use crate::source::messages::TopicPartition;
use crate::table::Table;

/// The most partitions in one request to the target.
const REQUEST_PARTS: usize = 5000;

/// A regular expression, which matches whole names as in Kafka.
#[derive(Clone)]
pub struct Names {
    text: String,
    pattern: Arc<Pattern>,
}

impl Names {
    /// Whether it matches this name.
    pub fn contains(&self, name: &str) -> bool {
        self.pattern.matches(name)
    }

    /// As it was typed.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for Names {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pattern =
            Pattern::new(text).map_err(|why| err!(InvalidRequest, "{why}; for every name, write '.*'"))?;
        Ok(Self { text: text.to_owned(), pattern: Arc::new(pattern) })
    }
}

/// What to copy, from where and to where.
#[derive(Clone)]
pub struct Options {
    /// Where from.
    pub source: Source,
    /// Any broker of the target.
    pub target: Client,
    /// The topics.
    pub topics: Names,
    /// The groups whose commits in those topics are copied.
    pub groups: Names,
    /// Settings for the topics that it creates, in place of the source's.
    pub settings: Vec<(String, String)>,
    /// Whether a partition goes on after records that expired before they were copied.
    pub skips_expired: bool,
}

pub(crate) struct Context {
    pub options: Options,
    pub table: Mutex<Table>,
    /// Notified when the source's metadata seems to be out of date.
    pub wants_metadata: Notify,
    target: Mutex<Client>,
}

impl Context {
    pub fn new(options: Options) -> Arc<Self> {
        let target = Mutex::new(options.target.clone());
        Arc::new(Self { options, table: Mutex::default(), wants_metadata: Notify::new(), target })
    }

    /// The target's broker that is asked at present.
    pub fn target(&self) -> Client {
        self.target.lock().clone()
    }

    pub fn turn_to(&self, broker: Client) {
        *self.target.lock() = broker;
    }

    /// Gives one answer for each part.
    pub async fn import(&self, parts: &[Copied]) -> Vec<Result<MirroredPartition>> {
        let known: Vec<_> = {
            let table = self.table.lock();
            parts.iter().map(|part| table.get(&part.into()).and_then(|tracked| tracked.end)).collect()
        };
        let mut answers = Vec::with_capacity(parts.len());
        for some in parts.chunks(REQUEST_PARTS) {
            match self.target().import(some).await {
                Ok(some) => answers.extend(some),
                Err(error) => answers.resize(answers.len() + some.len(), Err(err!(Unavailable, "{error}"))),
            }
        }
        let mut table = self.table.lock();
        for ((part, known), answer) in parts.iter().zip(known).zip(&answers) {
            if let Ok(copy) = answer {
                table.note_end(&part.into(), known, copy);
            }
        }
        answers
    }
}

impl From<&Copied> for TopicPartition {
    fn from(part: &Copied) -> Self {
        Self { topic: part.topic.clone(), partition: part.partition }
    }
}
