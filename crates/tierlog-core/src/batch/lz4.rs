//! Reading an LZ4 frame as strictly as the strictest Kafka consumer does. Its blocks are left to `lz4_flex`.
//!
//! ```text
//! magic    flags u8    block size u8    [content size u64]    checksum u8    blocks    0 u32    [content checksum u32]
//! block    length u32, with the top bit set if it is stored as it is    content    [checksum u32]
//! ```
//!
//! That crate's own reader of frames zeroes a buffer of the declared block size for each. Go's clients declare 4 MiB
//! however small the batch, and the zeroing then takes longer than the decompression.

use std::io;

use bytes::Buf;
use lz4_flex::block::{DecompressError, decompress_into};
use xxhash_rust::xxh32::xxh32;

use crate::limits::DECOMPRESSED_BYTES;

const MAGIC: &[u8] = b"\x04\x22\x4d\x18";
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;
/// The other flags: version 1, independent blocks, no dictionary. Java's decoder reads nothing else, so any other frame
/// would stop every Java consumer.
const REQUIRED_FLAGS: u8 = 0x60;
const IS_STORED: u32 = 1 << 31;

/// A block is first given room to grow this many times, and only then all that it can need.
const USUAL_EXPANSION: usize = 8;
const MAX_EXPANSION: usize = 255;

struct Header {
    flags: u8,
    max_block_bytes: usize,
    content_bytes: Option<u64>,
}

/// `input` must be exactly one frame: consumers differ over what follows the first. `output` starts empty.
pub(super) fn decompress(mut input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let header = Header::read(&mut input)?;
    loop {
        let length = take(&mut input, 4)?.get_u32_le();
        if length == 0 {
            break;
        }
        let block = take(&mut input, (length & !IS_STORED) as usize)?;
        if block.len() > header.max_block_bytes {
            return Err(io::Error::other("a block is larger than the frame allows"));
        }
        if header.flags & HAS_BLOCK_CHECKSUMS != 0 {
            check_sum(&mut input, block)?;
        }
        let start = output.len();
        if length & IS_STORED != 0 {
            output.extend_from_slice(block);
        } else {
            decompress_block(block, header.max_block_bytes, output)?;
        }
        // Consumers take an empty block for the end of the frame.
        if output.len() == start {
            return check_end(input);
        }
        if output.len() > DECOMPRESSED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
    }

    if header.content_bytes.is_some_and(|declared| declared != output.len() as u64) {
        return Err(io::Error::other("it is not of the size that it declares"));
    }
    if header.flags & HAS_CONTENT_CHECKSUM != 0 {
        check_sum(&mut input, output)?;
    }
    check_end(input)
}

fn check_end(rest: &[u8]) -> io::Result<()> {
    if rest.is_empty() { Ok(()) } else { Err(io::Error::other("bytes follow the frame")) }
}

impl Header {
    fn read(input: &mut &[u8]) -> io::Result<Self> {
        let has_magic = take(input, MAGIC.len())? == MAGIC;
        let descriptor = *input;
        let flags = take(input, 1)?[0];
        let options = HAS_BLOCK_CHECKSUMS | HAS_CONTENT_SIZE | HAS_CONTENT_CHECKSUM;
        if !has_magic || flags & !options != REQUIRED_FLAGS {
            return Err(io::Error::other("it is not a frame of independent blocks"));
        }
        let max_block_bytes = match take(input, 1)?[0] {
            0x40 => 64 << 10,
            0x50 => 256 << 10,
            0x60 => 1 << 20,
            0x70 => 4 << 20,
            _ => return Err(io::Error::other("its block size is not one of the four")),
        };
        let mut content_bytes = None;
        if flags & HAS_CONTENT_SIZE != 0 {
            content_bytes = Some(take(input, 8)?.get_u64_le());
        }
        let descriptor = &descriptor[..descriptor.len() - input.len()];
        if take(input, 1)?[0] != xxh32(descriptor, 0).to_le_bytes()[1] {
            return Err(io::Error::other("its header fails its checksum"));
        }
        Ok(Self { flags, max_block_bytes, content_bytes })
    }
}

fn decompress_block(block: &[u8], max_bytes: usize, output: &mut Vec<u8>) -> io::Result<()> {
    let start = output.len();
    let mut try_with = |expansion: usize| {
        output.resize(start + max_bytes.min(block.len() * expansion), 0);
        decompress_into(block, &mut output[start..])
    };
    let length = match try_with(USUAL_EXPANSION) {
        Err(DecompressError::OutputTooSmall { .. }) => try_with(MAX_EXPANSION),
        outcome => outcome,
    };
    output.truncate(start + length.map_err(io::Error::other)?);
    Ok(())
}

/// Takes the checksum that comes next in `input`, which must be that of `bytes`.
fn check_sum(input: &mut &[u8], bytes: &[u8]) -> io::Result<()> {
    if take(input, 4)?.get_u32_le() == xxh32(bytes, 0) {
        Ok(())
    } else {
        Err(io::Error::other("it fails a checksum"))
    }
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> io::Result<&'a [u8]> {
    input.split_off(..length).ok_or_else(|| io::Error::other("the frame is cut short"))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

    use super::*;

    /// Content that does not compress, that compresses a little, and that compresses all it can.
    fn random_frame(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<u8>) {
        let length = [1, 300, 70_000][random.usize(..3)];
        let highest = [0, 3, u8::MAX][random.usize(..3)];
        let content = Vec::from_iter((0..length).map(|_| random.u8(..=highest)));
        let info = FrameInfo::new()
            .block_size([BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max4MB][random.usize(..3)])
            .block_checksums(random.bool())
            .content_checksum(random.bool())
            .content_size(random.bool().then_some(length));
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(&content).unwrap();
        (content, encoder.finish().unwrap())
    }

    fn read(frame: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        decompress(frame, &mut output).map(|()| output)
    }

    #[test]
    fn it_reads_every_kind_of_frame_and_no_damaged_one_that_the_library_refuses() {
        for seed in 0..150 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (content, mut frame) = random_frame(random);
            assert!(read(&frame).unwrap() == content, "seed {seed}");
            assert!(read(&frame[..random.usize(..frame.len())]).is_err(), "seed {seed}");

            let within = if random.bool() { frame.len().min(20) } else { frame.len() };
            frame[random.usize(..within)] ^= 1 << random.u8(..8);
            if let Ok(found) = read(&frame) {
                let mut expected = Vec::new();
                FrameDecoder::new(&frame[..]).read_to_end(&mut expected).unwrap();
                assert!(found == expected, "seed {seed}");
            }
        }
    }
}
