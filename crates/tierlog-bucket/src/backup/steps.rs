//! The record that a backup keeps of its own runs, in `meta/backup/steps/<n>`. The highest number holds.

use serde::{Deserialize, Serialize};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Error, ErrorKind, Position, Result, Token, err};

use crate::Store;
use crate::catalog::numbers_in;
use crate::layout::{self, BACKUP_STEPS};

const KIND: Kind = Kind::new(*b"BKUP");

/// The moment of its source that a backup holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestorePoint {
    /// The cluster's id.
    pub cluster: Token,
    /// When it was, by the clock of the machine that made the backup.
    pub at_ms: i64,
    /// Whether a broker uploaded all that it had then.
    pub had_barrier: bool,
    /// The number of the catalog's last entry.
    pub catalog: u64,
    /// In order of log.
    pub logs: Vec<LogPoint>,
}

/// How far a backup has one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPoint {
    /// The epoch and the number of its manifest.
    pub manifest: (Epoch, u64),
    /// The position after its last frame.
    pub end: Position,
    /// The epoch of its last claim. A later one is that of a broker which was started on the backup.
    pub claimed: Epoch,
}

/// All that is left to do once a run has copied everything. None of it needs the source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Switch {
    pub(super) to: RestorePoint,
    /// The number of the run's first step, which its staged objects are named by.
    pub(super) run: u64,
    /// The keys whose objects are staged, each with the checksum of its bytes.
    pub(super) publish: Vec<(String, u32)>,
    pub(super) delete: Vec<String>,
}

/// How far the last run has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// A run is copying.
    Copying {
        /// Tells two runs apart.
        run: Token,
        /// The last restore point, of which the run changes nothing.
        held: Option<RestorePoint>,
        /// Whether there is one, and the switch to it was finished.
        is_whole: bool,
    },
    /// A run is between two restore points, and the backup must not be read.
    Switching(Switch),
    /// The run has ended.
    Finished(RestorePoint),
}

fn key(number: u64) -> String {
    layout::numbered(BACKUP_STEPS, number)
}

async fn numbers(store: &Store) -> Result<Vec<u64>> {
    numbers_in(store, BACKUP_STEPS, 0).await
}

impl Step {
    /// The last step with its number, or `None` if the bucket is no backup.
    pub async fn last(store: &Store) -> Result<Option<(u64, Self)>> {
        let Some(number) = numbers(store).await?.pop() else { return Ok(None) };
        let remedy = |error: Error| match error.kind() {
            ErrorKind::Damaged => {
                err!(Damaged, "{error}; delete it to read the bucket, which is then no backup")
            }
            _ => error,
        };
        match store.get_value(&key(number), KIND).await.map_err(remedy)? {
            Some(step) => Ok(Some((number, step))),
            None => Err(err!(Unavailable, "tierlog backup is writing to {store}")),
        }
    }

    /// Writes the step after `previous`, unless another run has, and gives its number.
    pub(super) async fn append(&self, store: &Store, previous: u64) -> Result<u64> {
        let number = previous.saturating_add(1);
        if store.create(&key(number), &[KIND.encode(self).into()]).await?.is_some() {
            return Err(overtaken(store));
        }
        // Old steps are deleted, so a run that had stalled can create a number again. It is then not the highest.
        let mut earlier = numbers(store).await?;
        if earlier.pop() != Some(number) {
            return Err(overtaken(store));
        }
        store.delete(&Vec::from_iter(earlier.into_iter().map(key))).await?;
        Ok(number)
    }

    /// Fails if another run has written a later step.
    pub(super) async fn check_is_last(store: &Store, number: u64) -> Result<()> {
        if numbers(store).await?.pop() == Some(number) { Ok(()) } else { Err(overtaken(store)) }
    }

    /// Whether the backup can be read.
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Copying { is_whole: true, .. } | Self::Finished(_))
    }

    /// The latest restore point of which the backup has anything.
    pub fn into_point(self) -> Option<RestorePoint> {
        match self {
            Self::Copying { held, .. } => held,
            Self::Switching(Switch { to: point, .. }) | Self::Finished(point) => Some(point),
        }
    }
}

fn overtaken(store: &Store) -> Error {
    err!(Fenced, "another tierlog backup has begun on {store}, and takes over from this one")
}
