//! Reads the protocol's primitive types from a slice, without allocating.

use crate::error::Disconnect;

type Read<T> = Result<T, Disconnect>;

/// What is left of a message. In `flexible` versions, lengths are varints and structs end in tagged fields.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self { rest: bytes, flexible }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, count: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(cut_short)
    }

    pub fn i8(&mut self) -> Read<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Read<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Read<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Read<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn uuid(&mut self) -> Read<u128> {
        self.fixed().map(u128::from_be_bytes)
    }

    /// The length of an array or of bytes, or `None` for null. It is at most the bytes that are left.
    pub fn length(&mut self) -> Read<Option<usize>> {
        let length = if self.flexible { i64::from(self.varint()?) - 1 } else { self.i32()?.into() };
        self.within(length)
    }

    /// The length of an array, in which null counts as empty.
    pub fn count(&mut self) -> Read<usize> {
        self.length().map(Option::unwrap_or_default)
    }

    pub fn bytes(&mut self) -> Read<Option<&'a [u8]>> {
        self.length()?.map(|length| self.take(length)).transpose()
    }

    /// A string's bytes, which may not be UTF-8.
    pub fn raw_string(&mut self) -> Read<Option<&'a [u8]>> {
        let length = if self.flexible { i64::from(self.varint()?) - 1 } else { self.i16()?.into() };
        if length > i16::MAX.into() {
            return Err(Disconnect::new(format_args!("a string of {length} bytes is too long")));
        }
        self.within(length)?.map(|length| self.take(length)).transpose()
    }

    pub fn string(&mut self) -> Read<Option<&'a str>> {
        self.raw_string()?
            .map(str::from_utf8)
            .transpose()
            .map_err(|_| Disconnect::new("a string is not UTF-8"))
    }

    /// Skips the tagged fields that end a struct, and says how many there were.
    pub fn tags(&mut self) -> Read<usize> {
        let count = if self.flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            self.varint()?; // The tag.
            let length = self.varint()?;
            self.take(length as usize)?;
        }
        Ok(count as usize)
    }

    fn fixed<const N: usize>(&mut self) -> Read<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn varint(&mut self) -> Read<u32> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Disconnect::new("a varint is over 32 bits"));
            }
        }
        Err(Disconnect::new("a varint is over 5 bytes"))
    }

    fn within(&self, length: i64) -> Read<Option<usize>> {
        match usize::try_from(length) {
            Ok(length) if length <= self.rest.len() => Ok(Some(length)),
            _ if length == -1 => Ok(None),
            _ => Err(Disconnect::new(format_args!(
                "a length is {length}, with {} bytes left",
                self.rest.len()
            ))),
        }
    }
}

fn cut_short() -> Disconnect {
    Disconnect::new("the message is cut short")
}
