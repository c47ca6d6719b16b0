//! The transactional ids that one log coordinates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Transaction;
use crate::topic::check_name;
use crate::{Durability, Epoch, Result, err, limits, text};

/// Every id, within [`limits::TRANSACTIONS_BYTES`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct TransactionalIds {
    by_id: BTreeMap<String, Transaction>,
    /// It is not stored, so that the way to weigh may change.
    #[serde(skip)]
    weight: u64,
    /// The log's last epoch that may have begun without frames of transactions which had been acknowledged.
    lossy_epoch: Epoch,
}

#[derive(Deserialize)]
#[serde(rename = "TransactionalIds")]
struct Stored {
    by_id: BTreeMap<String, Transaction>,
    lossy_epoch: Epoch,
}

impl From<Stored> for TransactionalIds {
    fn from(Stored { by_id, lossy_epoch }: Stored) -> Self {
        let weight = by_id.iter().map(|(id, transaction)| weight(id, Some(transaction))).sum();
        Self { by_id, weight, lossy_epoch }
    }
}

fn weight(id: &str, transaction: Option<&Transaction>) -> u64 {
    transaction.map_or(0, |transaction| id.len() + transaction.weight()) as u64
}

impl TransactionalIds {
    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// One id's state.
    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.by_id.get(id)
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.by_id.iter()
    }

    /// Checks that a change is within the limits. Ending a transaction always is.
    pub fn check(&self, id: &str, next: &Transaction) -> Result<()> {
        check_name("transactional id", id, limits::TRANSACTIONAL_ID_BYTES)?;
        let growth = weight(id, Some(next)).saturating_sub(weight(id, self.get(id)));
        if growth > 0 && self.weight.saturating_add(growth) > limits::TRANSACTIONS_BYTES as u64 {
            let limit = text::size(limits::TRANSACTIONS_BYTES as u64);
            return Err(err!(
                LimitReached,
                "transactional ids and their open transactions fill their {limit}"
            ));
        }
        Ok(())
    }

    pub(super) fn set(&mut self, id: String, next: Option<Transaction>) {
        let others = self.weight.saturating_sub(weight(&id, self.get(&id)));
        self.weight = others.saturating_add(weight(&id, next.as_ref()));
        match next {
            Some(next) => self.by_id.insert(id, next),
            None => self.by_id.remove(&id),
        };
    }

    /// Notes that the log may have lost its tail just before this epoch.
    pub fn note_loss_before(&mut self, epoch: Epoch) {
        self.lossy_epoch = epoch;
    }

    /// The levels under which the producers that may still be writing were last heard from.
    pub fn lowest_levels(&self) -> impl Iterator<Item = Durability> {
        self.by_id.values().filter(|it| !self.is_from_before_loss(it)).map(|it| it.lowest_level)
    }

    /// Whether an id has yet to be [failed](Transaction::fail_after_loss) for such a loss.
    pub fn is_from_before_loss(&self, transaction: &Transaction) -> bool {
        transaction.log_epoch < self.lossy_epoch
    }
}
