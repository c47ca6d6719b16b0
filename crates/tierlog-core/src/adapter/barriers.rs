//! Finding one moment in all of a cluster's logs, for a backup.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Position, Result, Token};

/// [`StorageAdapter::barriers`](super::StorageAdapter::barriers) gives it.
#[async_trait]
pub trait Barriers: Send + Sync {
    /// Finds where every log ended at one moment during this call, and waits until the bucket has each that far. Writes
    /// pause meanwhile, for half a second at most. It is refused unless the bucket has this cluster id.
    async fn barrier(&self, cluster: Token) -> Result<Barrier>;
}

/// Where every log ended at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Barrier {
    /// In order of log.
    pub logs: Vec<BarrierEnd>,
}

/// Where one log ended. A tail chunk ends there too, unless an archive has taken its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BarrierEnd {
    /// Its leader's epoch.
    pub epoch: Epoch,
    /// The position after its last frame.
    pub position: Position,
}
