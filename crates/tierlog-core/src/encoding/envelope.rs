//! The header that every stored file and object starts with.
//!
//! ```text
//! 0 "TIERLOG" and a zero     8 kind, 4 letters     12 version u16     14 flags u16 (1: the body is zstd)
//! 16 body's length u64       24 body's CRC-32      28 CRC-32 of bytes 0..28      32 body
//! ```
//!
//! Numbers are little-endian. More may follow the body, under checksums of its own.

use std::borrow::Cow;
use std::io::Read;

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use super::parse;
use super::{Format, Sectioned, Sections, SectionsBuilder};
use crate::{Result, err};

/// The size of the header.
pub const HEADER_BYTES: usize = 32;

const MAGIC: &[u8; 8] = b"TIERLOG\0";
const ZSTD_FLAG: u16 = 1;
const COMPRESS_FROM_BYTES: usize = 1024;
/// Far above what the [`limits`](crate::limits) allow any state to reach.
const MAX_BODY_BYTES: u64 = 512 << 20;

/// [`parse`], for the whole body of a file or object.
pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    parse(body).map_err(|error| error.context("its content is malformed"))
}

/// Checks the checksums of a file or object of any kind and version, that is a header and its body.
pub fn check(bytes: &[u8]) -> Result<()> {
    let letters = bytes.get(8..12).and_then(|letters| letters.try_into().ok()).unwrap_or_default();
    Kind::new(letters).up_to(Format::NEWEST).open(bytes).map(drop)
}

struct Parts<'a> {
    version: Format,
    flags: u16,
    body: &'a [u8],
    rest: &'a [u8],
}

/// A kind of file or object, and the versions of it that are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    letters: [u8; 4],
    newest: Format,
}

impl Kind {
    /// One that is the same in every format so far, and so has only version 1.
    pub const fn new(letters: [u8; 4]) -> Self {
        Self { letters, newest: Format::V1 }
    }

    /// The same kind, read in every version from 1 up to this. A version is named for the format that brought it.
    #[must_use]
    pub const fn up_to(self, newest: Format) -> Self {
        Self { newest, ..self }
    }

    /// A header of version 1, and `body` as it is.
    pub fn wrap(self, body: &[u8]) -> Vec<u8> {
        self.with_header(Format::V1, 0, body)
    }

    /// The body of what [`wrap`](Self::wrap) made, and the bytes that follow it.
    pub fn unwrap(self, bytes: &[u8]) -> Result<(&[u8], &[u8])> {
        self.up_to(Format::V1).split(bytes).map(|parts| (parts.body, parts.rest))
    }

    /// A header of version 1, and `value` in postcard's encoding.
    pub fn encode(self, value: &impl Serialize) -> Vec<u8> {
        self.seal(Format::V1, &postcard::to_stdvec(value).expect("stored types can be encoded"))
    }

    /// The value in what [`encode`](Self::encode) made.
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T> {
        let (_, body) = self.up_to(Format::V1).open(bytes)?;
        parse_body(&body)
    }

    /// A value as a bucket in this format has it.
    pub fn encode_in(self, format: Format, value: &impl Sectioned) -> Vec<u8> {
        let version = format.max(value.least_format()).min(self.newest);
        if version == Format::V1 {
            return self.encode(&value.freeze());
        }
        let mut sections = SectionsBuilder::default();
        value.write_sections(&mut sections);
        self.seal(version, &sections.finish())
    }

    /// The value in what [`encode_in`](Self::encode_in) made, and its version.
    pub fn decode_any<T: Sectioned>(self, bytes: &[u8]) -> Result<(Format, T)> {
        let (version, body) = self.open(bytes)?;
        let value = match version {
            Format::V1 => T::thaw(parse_body(&body)?),
            _ => Sections::read(&body, T::read_sections)?,
        };
        Ok((version, value))
    }

    /// A header of this version, and `body`, compressed if it is large.
    pub fn seal(self, version: Format, body: &[u8]) -> Vec<u8> {
        if body.len() >= COMPRESS_FROM_BYTES
            && let Ok(compressed) = zstd::bulk::compress(body, 1)
        {
            return self.with_header(version, ZSTD_FLAG, &compressed);
        }
        self.with_header(version, 0, body)
    }

    /// The version and the body of what [`seal`](Self::seal) made.
    pub fn open(self, bytes: &[u8]) -> Result<(Format, Cow<'_, [u8]>)> {
        let Parts { version, flags, body, rest } = self.split(bytes)?;
        if !rest.is_empty() {
            return Err(err!(Damaged, "{} stray bytes follow its end", rest.len()));
        }
        if flags & ZSTD_FLAG == 0 {
            return Ok((version, body.into()));
        }
        let mut decompressed = Vec::new();
        zstd::Decoder::with_buffer(body)
            .and_then(|decoder| decoder.take(MAX_BODY_BYTES).read_to_end(&mut decompressed))
            .map_err(|error| err!(Damaged, "it does not decompress: {error}"))?;
        Ok((version, decompressed.into()))
    }

    fn with_header(self, version: Format, flags: u16, body: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_BYTES + body.len());
        out.put_slice(MAGIC);
        out.put_slice(&self.letters);
        out.put_u16_le(version.0);
        out.put_u16_le(flags);
        out.put_u64_le(body.len() as u64);
        out.put_u32_le(crc32fast::hash(body));
        out.put_u32_le(crc32fast::hash(&out));
        out.put_slice(body);
        out
    }

    fn split(self, bytes: &[u8]) -> Result<Parts<'_>> {
        let Some((header, rest)) = bytes.split_at_checked(HEADER_BYTES).filter(|_| bytes.starts_with(MAGIC))
        else {
            return Err(err!(Damaged, "it does not start with tierlog's header"));
        };
        let mut fields = &header[12..];
        let version = Format(fields.get_u16_le());
        let flags = fields.get_u16_le();
        let length = fields.get_u64_le();
        let body_crc = fields.get_u32_le();
        let header_crc = fields.get_u32_le();
        if header_crc != crc32fast::hash(&header[..28]) {
            return Err(err!(Damaged, "its header fails its checksum"));
        }
        if header[8..12] != self.letters {
            return Err(err!(
                Damaged,
                "it is of kind {}, not {}",
                header[8..12].escape_ascii(),
                self.letters.escape_ascii()
            ));
        }
        if !(Format::V1..=self.newest).contains(&version) || flags & !ZSTD_FLAG != 0 {
            return Err(err!(
                Unsupported,
                "it is in format version {version}, and this tierlog reads up to {}: upgrade",
                self.newest
            ));
        }
        match usize::try_from(length).ok().and_then(|length| rest.split_at_checked(length)) {
            Some((body, rest)) if crc32fast::hash(body) == body_crc => {
                Ok(Parts { version, flags, body, rest })
            }
            Some(_) => Err(err!(Damaged, "it fails its checksum")),
            None => Err(err!(Damaged, "it is cut short")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const KIND: Kind = Kind::new(*b"TEST");

    #[test]
    fn every_flipped_bit_and_every_truncation_is_damage() {
        for value in ["short".to_owned(), "long ".repeat(1000)] {
            let bytes = KIND.encode(&value);
            assert_eq!(KIND.decode::<String>(&bytes), Ok(value));
            for at in 0..bytes.len() {
                let mut flipped = bytes.clone();
                flipped[at] ^= 1;
                for damaged in [&flipped, &bytes[..at]] {
                    assert_eq!(KIND.decode::<String>(damaged).unwrap_err().kind(), ErrorKind::Damaged);
                }
            }
        }
    }

    #[test]
    fn an_unknown_version_is_refused_by_name() {
        let mut bytes = KIND.wrap(b"");
        bytes[12] = 9;
        let crc = crc32fast::hash(&bytes[..28]);
        bytes[28..].copy_from_slice(&crc.to_le_bytes());
        let error = KIND.unwrap(&bytes).unwrap_err();
        assert_eq!(error.to_string(), "it is in format version 9, and this tierlog reads up to 1: upgrade");
    }
}
