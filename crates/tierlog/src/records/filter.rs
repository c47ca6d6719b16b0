//! What each record is judged by.

use memchr::memmem::Finder;
use tierlog_storage::batch::TimeRange;
use tierlog_storage::{Offset, Query, StoredRecord};

/// A record's place in order of time, as the broker sorts them: its time, its offset and its partition.
pub type Place = (i64, Offset, u32);

pub fn place_of(stored: &StoredRecord) -> Place {
    (stored.record.timestamp_ms.unwrap_or_default(), stored.offset, stored.partition)
}

#[derive(Clone, Default)]
pub struct Filter {
    pub query: Query,
    contains: Option<Finder<'static>>,
    /// For `--last`: the oldest record that is wanted, and the query's least time without that.
    oldest: Option<(Place, i64)>,
}

impl Filter {
    pub fn new(query: Query, contains: Option<&[u8]>) -> Self {
        Self { query, contains: contains.map(|text| Finder::new(text).into_owned()), oldest: None }
    }

    /// Whether a record passes the conditions that storage knows nothing of.
    pub fn accepts(&self, place: Place, value: Option<&[u8]>) -> bool {
        self.oldest.is_none_or(|(oldest, _)| place >= oldest)
            && self.contains.as_ref().is_none_or(|text| value.is_some_and(|value| text.find(value).is_some()))
    }

    /// Whether there are no such conditions.
    pub fn is_all_in_query(&self) -> bool {
        self.contains.is_none() && self.oldest.is_none()
    }

    /// Whether every record within the offsets passes.
    pub fn accepts_all(&self) -> bool {
        let Query { headers, times, .. } = &self.query;
        self.is_all_in_query() && !self.query.is_indexed() && headers.is_empty() && *times == TimeRange::ALL
    }

    pub fn start_at(&mut self, oldest: Place) {
        self.oldest = Some((oldest, self.query.times.min_ms));
        self.query.times.min_ms = oldest.0;
    }

    /// Undoes that. A record that arrives later is new, however old its time is.
    pub fn lift_start(&mut self) {
        if let Some((_, min_ms)) = self.oldest.take() {
            self.query.times.min_ms = min_ms;
        }
    }
}
