//! Reads the integers and slices that Avro and Protobuf are both made of.

use crate::Undecodable;
use crate::error::undecodable;

/// The bytes that have not been read yet.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn take(&mut self, length: u64) -> Result<&'a [u8], Undecodable> {
        let length = usize::try_from(length).map_err(|_| cut_short())?;
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Undecodable> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*bytes)
    }

    /// Seven bits to a byte, the lowest first. The top bit says that another byte follows.
    pub(crate) fn varint(&mut self) -> Result<u64, Undecodable> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                break;
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(undecodable!("an integer has more than 64 bits"))
    }

    pub(crate) fn zigzag(&mut self) -> Result<i64, Undecodable> {
        self.varint().map(unzigzag)
    }
}

/// 0, 1, 2, 3 stand for 0, -1, 1, -2.
pub(crate) fn unzigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

fn cut_short() -> Undecodable {
    undecodable!("the value ends before its schema does")
}
