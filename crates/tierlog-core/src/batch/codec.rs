//! Kafka's five codecs. Every library here trusts the sizes that its input declares, so output is bounded.

use std::io::{self, Read, Write};

use super::lz4;
use crate::{Result, err, limits::DECOMPRESSED_BYTES};

/// Java frames snappy with this magic and two version numbers. Other clients send it raw.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    #[default]
    None = 0,
    /// gzip.
    Gzip = 1,
    /// Snappy, raw or in xerial's framing.
    Snappy = 2,
    /// LZ4 frames.
    Lz4 = 3,
    /// Zstandard.
    Zstd = 4,
}

impl Codec {
    /// All of them.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_bits(bits: u16) -> Result<Self> {
        let codec = Self::ALL.get(usize::from(bits)).copied();
        codec.ok_or_else(|| err!(CorruptBatch, "there is no compression codec number {bits}"))
    }

    pub(super) fn decompress(self, input: &[u8]) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        let outcome = match self {
            Self::None => read_bounded(input, &mut output),
            Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(input), &mut output),
            Self::Snappy => decompress_snappy(input, &mut output),
            Self::Lz4 => lz4::decompress(input, &mut output),
            Self::Zstd => zstd::Decoder::with_buffer(input).and_then(|zstd| read_bounded(zstd, &mut output)),
        };
        match outcome {
            Ok(()) => Ok(output),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                Err(err!(TooLarge, "a batch decompresses to over {DECOMPRESSED_BYTES} bytes"))
            }
            Err(error) => Err(err!(CorruptBatch, "a batch's {self:?} data is corrupt: {error}")),
        }
    }

    pub(super) fn compress(self, input: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(input.to_vec()),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(input)?;
                encoder.finish()
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(input)?),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(input)?;
                Ok(encoder.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(input, 1),
        }
    }
}

fn read_bounded(reader: impl Read, output: &mut Vec<u8>) -> io::Result<()> {
    reader.take(DECOMPRESSED_BYTES as u64 + 1).read_to_end(output)?;
    if output.len() > DECOMPRESSED_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

fn decompress_snappy(input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let Some(mut blocks) = input.get(XERIAL_HEADER_BYTES..).filter(|_| input.starts_with(XERIAL_MAGIC))
    else {
        return decompress_snappy_block(input, output);
    };
    while !blocks.is_empty() {
        let (length, rest) = blocks.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let length = u32::from_be_bytes(*length) as usize;
        let (block, rest) = rest.split_at_checked(length).ok_or(io::ErrorKind::UnexpectedEof)?;
        decompress_snappy_block(block, output)?;
        blocks = rest;
    }
    Ok(())
}

fn decompress_snappy_block(block: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    /// Snappy's best case is a 64-byte copy in a 3-byte element.
    const MAX_EXPANSION: usize = 22;
    let start = output.len();
    let length = snap::raw::decompress_len(block)?;
    if length > block.len().saturating_mul(MAX_EXPANSION) {
        return Err(io::Error::other("a block declares more than it can hold"));
    }
    if length > DECOMPRESSED_BYTES - start {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    output.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut output[start..])?;
    Ok(())
}
