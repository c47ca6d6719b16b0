//! The piece: a part of an object that can be downloaded and checked by itself.
//!
//! ```text
//! 0 CRC-32 u32     4 stored length u32     8 plain length u32     12 codec u8 (0 none, 1 zstd)     13 content
//! ```
//!
//! The checksum covers a *salt*, which is not stored, and then bytes 4 onwards. The salt says what the reader
//! expects, so a sound piece from the wrong place fails too.

use std::cell::RefCell;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tierlog_core::parts::envelope;
use tierlog_core::{Offset, PartitionId, Result, err, limits};

use crate::layout::Object;

pub(crate) const HEADER_BYTES: usize = 13;
/// The largest piece is a block of one largest batch.
pub(crate) const MAX_BYTES: usize = 2 * limits::BATCH_BYTES;
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static PACKER: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::new(zstd::zstd_safe::CCtx::create());
    static UNPACKER: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::new(zstd::zstd_safe::DCtx::create());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Salt([u64; 2]);

impl Salt {
    /// A block's salt leaves out where it lies, so that it can be copied into another archive as it is.
    pub(crate) fn of_block(partition: PartitionId, first: Offset) -> Self {
        Self([partition.0, first.0])
    }

    pub(crate) fn at(object: Object, start: u64) -> Self {
        Self([u64::from(object.epoch.0) << 32 | u64::from(object.number), start])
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
    let mut packed = Vec::with_capacity(if compress { plain.len() - plain.len() / 16 } else { 0 });
    let pays =
        compress && PACKER.with_borrow_mut(|packer| packer.compress(&mut packed, plain, ZSTD_LEVEL).is_ok());
    let content = if pays { &packed } else { plain };
    let mut piece = Vec::with_capacity(HEADER_BYTES + content.len());
    piece.put_u32_le(0);
    piece.put_u32_le(content.len() as u32);
    piece.put_u32_le(plain.len() as u32);
    piece.put_u8(pays.into());
    piece.put_slice(content);
    let crc = salt.checksum(&piece);
    piece[..4].copy_from_slice(&crc.to_le_bytes());
    piece.into()
}

pub(crate) fn seal_value(value: &(impl Serialize + ?Sized), salt: Salt) -> Bytes {
    let plain = postcard::to_stdvec(value).expect("stored types can be encoded");
    seal(&plain, salt, plain.len() > 256)
}

/// The size that the piece at the front of `bytes` claims, once its header is there.
pub(crate) fn claimed_size(bytes: &[u8]) -> Option<usize> {
    Some(HEADER_BYTES + (&bytes.get(..HEADER_BYTES)?[4..]).get_u32_le() as usize)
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
        0 => Some(content.to_vec()),
        1 if length <= MAX_BYTES => {
            let mut plain = Vec::with_capacity(length);
            UNPACKER.with_borrow_mut(|unpacker| unpacker.decompress(&mut plain, content)).ok().map(|_| plain)
        }
        1 => None,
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
    mut bytes: &[u8],
    object: Object,
    mut start: u64,
) -> Result<Vec<(std::ops::Range<u64>, T)>> {
    let mut values = Vec::new();
    while !bytes.is_empty() {
        let piece;
        (piece, bytes) =
            bytes.split_at(claimed_size(bytes).map_or(bytes.len(), |size| size.min(bytes.len())));
        let range = start..start + piece.len() as u64;
        start = range.end;
        values.push((range.clone(), parse(&open(piece, Salt::at(object, range.start))?)?));
    }
    Ok(values)
}
