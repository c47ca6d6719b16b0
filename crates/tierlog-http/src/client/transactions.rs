//! The calls on transactions.

use reqwest::Method;

use super::{Client, Result, path};
use crate::api::*;

impl Client {
    /// The transactional ids that the user may see, in order.
    pub async fn transactions(&self) -> Result<Vec<TransactionDescription>> {
        self.get("transactions").await
    }

    /// One of them.
    pub async fn transaction(&self, id: &str) -> Result<TransactionDescription> {
        self.get(&path("transactions", id, "")?).await
    }

    /// Aborts an id's open transaction, unless that is already decided.
    pub async fn abort_transaction(&self, id: &str) -> Result<Aborts> {
        self.json(self.request(Method::POST, &path("transactions", id, "/abort")?)).await
    }

    /// The transactions that are open in a topic's partitions.
    pub async fn transactions_in(&self, topic: &str) -> Result<Vec<PartitionTransaction>> {
        self.get(&path("topics", topic, "/transactions")?).await
    }

    /// Aborts those of them that hang.
    pub async fn abort_hanging(&self, topic: &str) -> Result<Aborts> {
        self.json(self.request(Method::POST, &path("topics", topic, "/transactions/abort")?)).await
    }
}
