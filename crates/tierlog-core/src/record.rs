//! Records as programs see them, free of any wire format.

use bytes::Bytes;

use crate::Offset;

/// The name of the header that holds a record's tag.
pub(crate) const TAG_HEADER: &[u8] = b"tag";

/// One header. Names may repeat, and their order is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// Its name, which is UTF-8 by convention.
    pub key: Bytes,
    /// Its value. Null and empty differ.
    pub value: Option<Bytes>,
}

/// A record. Null and empty differ, for keys and values alike.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// What it is about. Keys are indexed.
    pub key: Option<Bytes>,
    /// Its content.
    pub value: Option<Bytes>,
    /// Its headers. The first one named `tag` is its tag, which is indexed.
    pub headers: Vec<Header>,
    /// When it happened, in milliseconds since 1970. A record written with `None` gets the present time.
    pub timestamp_ms: Option<i64>,
}

impl Record {
    /// A record with this value and nothing else.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    /// Sets its key.
    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets its tag: replaces the first header named `tag`, or adds one.
    pub fn with_tag(mut self, tag: impl Into<Bytes>) -> Self {
        match self.headers.iter_mut().find(|header| header.key == TAG_HEADER) {
            Some(header) => header.value = Some(tag.into()),
            None => return self.with_header(TAG_HEADER, tag),
        }
        self
    }

    /// Adds a header.
    pub fn with_header(mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.headers.push(Header { key: key.into(), value: Some(value.into()) });
        self
    }

    /// Sets its time.
    pub fn at(mut self, timestamp_ms: i64) -> Self {
        self.timestamp_ms = Some(timestamp_ms);
        self
    }

    /// The value of its first header named `tag`.
    pub fn tag(&self) -> Option<&Bytes> {
        self.headers.iter().find(|header| header.key == TAG_HEADER)?.value.as_ref()
    }

    /// The bytes in its key, value and headers.
    pub fn size(&self) -> usize {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers: usize = self.headers.iter().map(|header| header.key.len() + len(&header.value)).sum();
        len(&self.key) + len(&self.value) + headers
    }
}

/// A record that was read back, with its partition and offset. Its timestamp is always set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// Its partition number.
    pub partition: u32,
    /// Its offset.
    pub offset: Offset,
    /// The record.
    pub record: Record,
}

impl StoredRecord {
    /// A record at this partition and offset.
    pub fn new(partition: u32, offset: Offset, record: Record) -> Self {
        Self { partition, offset, record }
    }
}
