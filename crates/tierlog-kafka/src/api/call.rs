//! A request whose shape has been checked, and the framing of its reply.

use std::borrow::Cow;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::Outcome;
use crate::error::Disconnect;
use crate::net::Reply;
use crate::wire::shape::{self, Field};
use crate::wire::{Frame, Reader, Writer};

/// All that a reply needs of its request.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    key: ApiKey,
    pub version: i16,
    flexible: bool,
    correlation_id: i32,
}

impl Header {
    pub fn new(key: ApiKey, version: i16, correlation_id: i32) -> Self {
        Self { key, version, flexible: key.request_header_version(version) >= 2, correlation_id }
    }

    /// A reply with its header written.
    pub fn writer(self, expected_bytes: usize) -> Writer {
        let mut writer = Writer::new(self.flexible, expected_bytes);
        writer.i32(self.correlation_id);
        // Its client doesn't know our versions yet, so this reply's header never changes.
        if self.key != ApiKey::ApiVersions {
            writer.tags();
        }
        writer
    }

    pub fn frame(self, response: &impl Encodable) -> Result<Frame, Disconnect> {
        let mut writer = self.writer(response.compute_size(self.version).unwrap_or_default());
        writer.message(response, self.version)?;
        Ok(writer.finish())
    }

    pub fn reply(self, response: &impl Encodable) -> Outcome {
        self.frame(response).map(Reply::Now)
    }
}

/// Its bytes, and all that is decoded from them, lie in the connection's buffer: copy what outlives the handler.
pub struct Call {
    pub header: Header,
    client_id: Bytes,
    pub body: Bytes,
}

impl Call {
    /// `reader` is in `request`, past the correlation id. Like Kafka, this ignores bytes after the body.
    pub fn check(
        header: Header,
        request: &Bytes,
        mut reader: Reader<'_>,
        shape: &[Field],
    ) -> Result<Self, Disconnect> {
        let client_id = request.slice_ref(reader.raw_string()?.unwrap_or_default());
        let mut reader = Reader::new(reader.rest(), header.flexible);
        reader.tags()?;
        let rest = reader.rest();
        shape::check(&mut reader, shape, header.version)?;
        Ok(Self { header, client_id, body: request.slice_ref(&rest[..rest.len() - reader.rest().len()]) })
    }

    pub fn version(&self) -> i16 {
        self.header.version
    }

    /// As much as members and quotas keep of it.
    pub fn client_id(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.client_id[..self.client_id.len().min(255)])
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader::new(&self.body, self.header.flexible)
    }

    pub fn decode<T: Decodable>(&self) -> Result<T, Disconnect> {
        let mut body = self.body.clone();
        let request = T::decode(&mut body, self.version());
        debug_assert!(request.is_ok() && body.is_empty(), "the shape of {:?} is wrong", self.header);
        request.map_err(Disconnect::new)
    }

    pub fn reply(&self, response: &impl Encodable) -> Outcome {
        self.header.reply(response)
    }
}
