//! Frames a reply, or a request of the mirror's. Large slices of records are spliced in by reference.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::Encodable;
use tierlog_core::Slice;

use crate::error::Disconnect;

/// A slice under this size costs less to copy than to hand to the kernel by itself.
const SPLICE_BYTES: usize = 1024;

/// A whole reply, with its length in front.
#[derive(Debug)]
pub struct Frame {
    own: Vec<u8>,
    splices: Vec<Splice>,
    size: usize,
}

/// A slice that is sent from where it is, without being copied into the reply.
#[derive(Debug)]
struct Splice {
    /// Where in the reply's own bytes it goes.
    at: usize,
    slice: Slice,
}

impl Frame {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Adds its pieces, none of them empty, to `out`.
    pub fn append_to(self, out: &mut VecDeque<Slice>) {
        let mut own = Bytes::from(self.own);
        let mut done = 0;
        for Splice { at, slice } in self.splices {
            if at > done {
                out.push_back(own.split_to(at - done).into());
            }
            out.push_back(slice);
            done = at;
        }
        if !own.is_empty() {
            out.push_back(own.into());
        }
    }
}

/// A reply that is being written.
#[derive(Debug)]
pub struct Writer {
    own: Vec<u8>,
    splices: Vec<Splice>,
    flexible: bool,
}

impl Writer {
    pub fn new(flexible: bool, expected_bytes: usize) -> Self {
        let mut own = Vec::with_capacity(expected_bytes + 16);
        own.put_i32(0);
        Self { own, splices: Vec::new(), flexible }
    }

    pub fn i8(&mut self, value: i8) {
        self.own.put_i8(value);
    }

    pub fn i16(&mut self, value: i16) {
        self.own.put_i16(value);
    }

    pub fn i32(&mut self, value: i32) {
        self.own.put_i32(value);
    }

    pub fn i64(&mut self, value: i64) {
        self.own.put_i64(value);
    }

    pub fn millis(&mut self, time: Duration) {
        self.i32(time.as_millis().try_into().unwrap_or(i32::MAX));
    }

    pub fn uuid(&mut self, value: u128) {
        self.own.put_u128(value);
    }

    /// The length of an array or of bytes.
    pub fn length(&mut self, length: usize) {
        if self.flexible { self.varint(length + 1) } else { self.i32(length as i32) }
    }

    /// An array that is null.
    pub fn null(&mut self) {
        if self.flexible { self.varint(0) } else { self.i32(-1) }
    }

    pub fn string(&mut self, text: Option<&str>) {
        if self.flexible {
            self.varint(text.map_or(0, |text| text.len() + 1));
        } else {
            self.i16(text.map_or(-1, |text| text.len() as i16));
        }
        self.raw(text.unwrap_or_default().as_bytes());
    }

    /// Bytes with no length in front.
    pub fn raw(&mut self, bytes: &[u8]) {
        self.own.put_slice(bytes);
    }

    /// Slices as one field of bytes.
    pub fn records(&mut self, slices: Vec<Slice>) {
        self.length(slices.iter().map(|slice| slice.len()).sum());
        for slice in slices {
            if slice.len() < SPLICE_BYTES {
                self.raw(&slice);
            } else {
                self.splices.push(Splice { at: self.own.len(), slice });
            }
        }
    }

    /// Ends a struct.
    pub fn tags(&mut self) {
        if self.flexible {
            self.own.push(0);
        }
    }

    pub fn message(&mut self, message: &impl Encodable, version: i16) -> Result<(), Disconnect> {
        let outcome = message.encode(&mut self.own, version);
        debug_assert!(outcome.is_ok(), "a reply has a field that its version lacks: {outcome:?}");
        outcome.map_err(|error| Disconnect::new(format_args!("the reply cannot be encoded: {error}")))
    }

    pub fn finish(mut self) -> Frame {
        let size = self.own.len() + self.splices.iter().map(|splice| splice.slice.len()).sum::<usize>();
        self.own[..4].copy_from_slice(&(size as u32 - 4).to_be_bytes());
        Frame { own: self.own, splices: self.splices, size }
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.own.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.own.push(value as u8);
    }
}
