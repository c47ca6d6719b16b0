//! What version 1 stores and sends. Postcard goes by the order of fields and variants, so nothing here ever changes.
//!
//! A map is written as a list of pairs, which postcard encodes alike.
#![allow(missing_docs, reason = "each field is that of the live type with the same name")]

mod replies;
mod state;
mod topics;

use std::ops::Range;

pub use self::replies::{Bounds, Candidates, ShardDetails};
pub use self::state::{Commit, Epochs, Groups, Handover, PartitionProducers, Producer, Producers, Sent};
pub use self::topics::{Catalog, NewShards, Settings, Topic, TopicChange};
use super::Frozen;
use crate::{Offset, PartitionId, ProducerId, Token};

/// Types whose own serde form is as good as frozen: Rust's, and the ids, which are plain numbers.
macro_rules! frozen_as_is {
    ($($type:ty),*) => {$(
        impl Frozen for $type {
            type V1 = Self;

            fn freeze(&self) -> Self {
                self.clone()
            }

            fn thaw(stored: Self) -> Self {
                stored
            }
        }
    )*};
}

frozen_as_is!((), u64, String, Range<Offset>, Offset, ProducerId, PartitionId, Token);

impl<T: Frozen> Frozen for Option<T> {
    type V1 = Option<T::V1>;

    fn freeze(&self) -> Self::V1 {
        self.as_ref().map(T::freeze)
    }

    fn thaw(stored: Self::V1) -> Self {
        stored.map(T::thaw)
    }
}

impl<T: Frozen> Frozen for Vec<T> {
    type V1 = Vec<T::V1>;

    fn freeze(&self) -> Self::V1 {
        self.iter().map(T::freeze).collect()
    }

    fn thaw(stored: Self::V1) -> Self {
        stored.into_iter().map(T::thaw).collect()
    }
}

impl<A: Frozen, B: Frozen> Frozen for (A, B) {
    type V1 = (A::V1, B::V1);

    fn freeze(&self) -> Self::V1 {
        let (first, second) = self;
        (first.freeze(), second.freeze())
    }

    fn thaw((first, second): Self::V1) -> Self {
        (A::thaw(first), B::thaw(second))
    }
}
