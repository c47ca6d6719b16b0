//! Counts the memory and the depth of one value while it is decoded.
//!
//! A value's size says little about either: a few bytes of Avro can claim a billion nulls.

use std::collections::HashSet;

use crate::error::undecodable;
use crate::{Type, Undecodable, Value, limits};

/// What is left for the value that is being decoded.
pub(crate) struct Budget {
    limit_bytes: usize,
    left_bytes: usize,
    depth: usize,
}

impl Budget {
    pub(crate) fn new(encoded_bytes: usize) -> Self {
        let limit_bytes = limits::decoded_bytes(encoded_bytes);
        Self { limit_bytes, left_bytes: limit_bytes, depth: 0 }
    }

    /// Call this before allocating `bytes`.
    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), Undecodable> {
        self.left_bytes = self.left_bytes.checked_sub(bytes).ok_or_else(|| {
            undecodable!("decoded, the value would be over its limit of {} bytes", self.limit_bytes)
        })?;
        Ok(())
    }

    /// Call this before making room for `count` values.
    pub(crate) fn spend_values(&mut self, count: usize) -> Result<(), Undecodable> {
        self.spend(count.saturating_mul(size_of::<Value>()))
    }

    /// Runs `decode` one level further down.
    pub(crate) fn nested<T>(
        &mut self,
        decode: impl FnOnce(&mut Self) -> Result<T, Undecodable>,
    ) -> Result<T, Undecodable> {
        if self.depth == limits::VALUE_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let decoded = decode(self);
        self.depth -= 1;
        decoded
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Undecodable> {
        self.spend(bytes.len())?;
        Ok(bytes.to_vec())
    }

    pub(crate) fn string(&mut self, text: &str) -> Result<String, Undecodable> {
        self.spend(text.len())?;
        Ok(text.to_owned())
    }

    pub(crate) fn utf8(&mut self, bytes: &[u8]) -> Result<String, Undecodable> {
        self.string(str::from_utf8(bytes).map_err(|_| undecodable!("a string is not UTF-8"))?)
    }

    /// `value` as a [`Value::Json`].
    pub(crate) fn json(&mut self, value: &Value, kind: &Type) -> Result<Value, Undecodable> {
        let mut text = Vec::new();
        value.write_json(kind, &mut text);
        self.utf8(&text).map(Value::Json)
    }

    /// A map of `entries`. Of those with the same key the last holds, as in each format's own readers.
    pub(crate) fn map(&mut self, mut entries: Vec<(String, Value)>) -> Result<Value, Undecodable> {
        if entries.len() > 1 {
            self.spend_values(entries.len())?;
            let mut seen = HashSet::with_capacity(entries.len());
            let mut is_last: Vec<bool> = entries.iter().rev().map(|(key, _)| seen.insert(key)).collect();
            entries.retain(|_| is_last.pop() == Some(true));
        }
        Ok(Value::Map(entries))
    }
}

pub(crate) fn too_deep() -> Undecodable {
    undecodable!("the value is nested deeper than the limit of {}", limits::VALUE_DEPTH)
}
