//! The piece: a part of an object that can be downloaded and checked by itself.
//!
//! ```text
//! 0 CRC-32 u32     4 stored length u32     8 plain length u32     12 codec u8 (0 none, 1 zstd)     13 content
//! ```
//!
//! The checksum covers a *salt*, which is not stored, and then bytes 4 onwards. The salt says what the reader
//! expects, so a sound piece from the wrong place fails too.

use std::cell::RefCell;
use std::io::BufRead;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tierlog_core::parts::envelope;
use tierlog_core::{Offset, PartitionId, Position, Result, err, limits};
use zstd::zstd_safe::{CCtx, DCtx, MAGICNUMBER};

use crate::layout::Object;

pub(crate) const HEADER_BYTES: usize = 13;
/// The largest piece is a block of one largest batch.
pub(crate) const MAX_BYTES: usize = 2 * limits::BATCH_BYTES;
const CODEC_NONE: u8 = 0;
const CODEC_ZSTD: u8 = 1;
const ZSTD_LEVEL: i32 = 1;
/// A value of up to this size is not worth compressing.
const SMALL_VALUE_BYTES: usize = 256;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Says which piece a reader expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Salt([u64; 2]);

impl Salt {
    /// A block's salt leaves out where it lies, so that it can be copied into another archive as it is.
    pub(crate) fn of_block(partition: PartitionId, first: Offset) -> Self {
        Self([partition.0, first.0])
    }

    /// The salt of any other piece: its object, and where it starts in that.
    pub(crate) fn at(object: Object, start: u64) -> Self {
        Self([u64::from(object.epoch.0) << 32 | u64::from(object.number), start])
    }

    /// The salt of a chunk's piece that is not a block: where the chunk starts in the log, and the piece's index in it.
    pub(crate) fn in_chunk(start: Position, index: u64) -> Self {
        // Counted down, so that no block has the same.
        Self([u64::MAX - index, start.0])
    }

    fn checksum(self, piece: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.0.map(u64::to_le_bytes).as_flattened());
        hasher.update(&piece[4..]);
        hasher.finalize()
    }
}

/// Makes a piece. It is compressed only if that is asked for and saves a sixteenth.
pub(crate) fn seal(plain: &[u8], salt: Salt, compress: bool) -> Bytes {
    let compressed = if compress { compress_if_smaller(plain) } else { None };
    let codec = if compressed.is_some() { CODEC_ZSTD } else { CODEC_NONE };
    let content = compressed.as_deref().unwrap_or(plain);
    let mut piece = Vec::with_capacity(HEADER_BYTES + content.len());
    piece.put_u32_le(0);
    piece.put_u32_le(content.len() as u32);
    piece.put_u32_le(plain.len() as u32);
    piece.put_u8(codec);
    piece.put_slice(content);
    let crc = salt.checksum(&piece);
    piece[..4].copy_from_slice(&crc.to_le_bytes());
    piece.into()
}

fn compress_if_smaller(plain: &[u8]) -> Option<Vec<u8>> {
    // zstd fails if its output does not fit in this capacity.
    let mut compressed = Vec::with_capacity(plain.len() - plain.len() / 16);
    COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&mut compressed, plain, ZSTD_LEVEL)).ok()?;
    Some(compressed)
}

fn decompress(content: &[u8], plain_bytes: usize) -> Option<Vec<u8>> {
    if plain_bytes > MAX_BYTES {
        return None;
    }
    let mut plain = Vec::with_capacity(plain_bytes);
    DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&mut plain, content)).ok()?;
    Some(plain)
}

/// The contents of the compressed pieces that lie anywhere in `bytes`. With it, tests look for what should have gone.
#[doc(hidden)]
pub fn decompress_pieces(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut contents = Vec::new();
    let mut rest = bytes;
    while rest.skip_until(CODEC_ZSTD).is_ok_and(|skipped| skipped > 0) {
        let Some(start) = (bytes.len() - rest.len()).checked_sub(HEADER_BYTES) else { continue };
        let mut lengths = &bytes[start + 4..];
        let content = rest.get(..lengths.get_u32_le() as usize);
        let content = content.filter(|it| it.starts_with(&MAGICNUMBER.to_le_bytes()));
        contents.extend(content.and_then(|content| decompress(content, lengths.get_u32_le() as usize)));
    }
    contents
}

/// Makes a piece of a value in postcard's encoding.
pub(crate) fn seal_value(value: &(impl Serialize + ?Sized), salt: Salt) -> Bytes {
    let plain = postcard::to_stdvec(value).expect("stored types can be encoded");
    seal(&plain, salt, plain.len() > SMALL_VALUE_BYTES)
}

/// The size that the piece at the front of `bytes` claims, once its header is there.
pub(crate) fn claimed_size(bytes: &[u8]) -> Option<usize> {
    let header = bytes.get(..HEADER_BYTES)?;
    let stored_bytes = (&header[4..]).get_u32_le();
    Some(HEADER_BYTES + stored_bytes as usize)
}

/// The pieces that lie back to back in `bytes`. One that is truncated takes all that is left, and then fails its check.
pub(crate) fn each(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let size = claimed_size(bytes).map_or(bytes.len(), |size| size.min(bytes.len()));
        bytes.split_off(..size).filter(|piece| !piece.is_empty())
    })
}

pub(crate) fn is_compressed(piece: &[u8]) -> bool {
    piece[12] != CODEC_NONE
}

pub(crate) fn check(piece: &[u8], salt: Salt) -> Result<()> {
    if claimed_size(piece) == Some(piece.len()) && (&piece[..4]).get_u32_le() == salt.checksum(piece) {
        return Ok(());
    }
    Err(err!(Damaged, "a part of it fails its checksum"))
}

/// A piece's content, in a buffer of its own, so that keeping it does not keep the download that it came in.
pub(crate) fn open(piece: &[u8], salt: Salt) -> Result<Bytes> {
    check(piece, salt)?;
    let length = (&piece[8..]).get_u32_le() as usize;
    let content = &piece[HEADER_BYTES..];
    let plain = match piece[12] {
        CODEC_NONE => Some(content.to_vec()),
        CODEC_ZSTD => decompress(content, length),
        codec => return Err(err!(Unsupported, "a part of it has the unknown codec {codec}: upgrade")),
    };
    plain
        .filter(|plain| plain.len() == length)
        .map(Bytes::from)
        .ok_or_else(|| err!(Damaged, "a part of it does not decompress"))
}

pub(crate) fn parse<T: DeserializeOwned>(plain: &[u8]) -> Result<T> {
    envelope::parse(plain).map_err(|error| error.context("a part of it is malformed"))
}

/// The values in the pieces that lie back to back in `bytes`, which starts at `start` in `object`.
pub(crate) fn values<T: DeserializeOwned>(
    bytes: &[u8],
    object: Object,
    mut start: u64,
) -> Result<Vec<(Range<u64>, T)>> {
    let mut values = Vec::new();
    for piece in each(bytes) {
        let plain = open(piece, Salt::at(object, start))?;
        let end = start + piece.len() as u64;
        values.push((start..end, parse(&plain)?));
        start = end;
    }
    Ok(values)
}
