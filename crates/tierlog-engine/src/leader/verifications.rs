//! The writes that are asking a coordinator whether their transaction is open.
//!
//! The transaction may end while the answer is on its way, and its markers then find nothing here to end. If the write
//! went ahead, no marker would ever follow it. So markers leave word with those that are asking.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tierlog_core::{ProducerId, TransactionKey};

/// By producer and a number of its own: the serial of that producer's last transaction that has ended meanwhile.
#[derive(Default)]
pub(crate) struct Verifications(Mutex<BTreeMap<(ProducerId, u64), Option<u64>>>);

/// One write's, from before it asks.
pub(crate) struct Verification<'a> {
    all: &'a Verifications,
    name: (ProducerId, u64),
}

impl Verifications {
    pub fn begin(&self, producer: ProducerId) -> Verification<'_> {
        let mut all = self.0.lock();
        let last = all.range((producer, 0)..=(producer, u64::MAX)).next_back();
        let name = (producer, last.map_or(0, |((_, number), _)| number + 1));
        all.insert(name, None);
        Verification { all: self, name }
    }

    /// Call it before looking for what the transaction has here.
    pub fn note_ended(&self, key: TransactionKey) {
        for (_, ended) in self.0.lock().range_mut((key.producer, 0)..=(key.producer, u64::MAX)) {
            *ended = (*ended).max(Some(key.serial));
        }
    }
}

impl Verification<'_> {
    /// Call it under the log's lock, with the write.
    pub fn has_ended(&self, key: TransactionKey) -> bool {
        self.all.0.lock()[&self.name] >= Some(key.serial)
    }
}

impl Drop for Verification<'_> {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.name);
    }
}
