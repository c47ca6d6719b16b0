//! The record that a backup keeps of its own runs, in `meta/backup/steps/<n>`. The highest number holds.

use serde::{Deserialize, Serialize};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Error, Position, Result, Token, err};

use crate::Store;
use crate::layout::{self, BACKUP_STEPS};

const KIND: Kind = Kind::new(*b"BKUP");

/// The moment of its source that a backup holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestorePoint {
    /// The cluster's id.
    pub cluster: Token,
    /// When it was, by the clock of the machine that made the backup.
    pub at_ms: i64,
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
pub(super) struct Switch {
    pub to: RestorePoint,
    /// The number of the run's first step, which its staged objects are named by.
    pub run: u64,
    /// The keys whose objects are staged.
    pub publish: Vec<String>,
    pub delete: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    /// A run is copying. It has changed nothing of this restore point, if there is one. The token tells two runs apart.
    Copying(Token, Option<RestorePoint>),
    /// A run is between two restore points, and the backup must not be read.
    Switching(Switch),
    Finished(RestorePoint),
}

fn key(number: u64) -> String {
    format!("{BACKUP_STEPS}/{number:020}")
}

async fn numbers(store: &Store) -> Result<Vec<u64>> {
    let listed = store.list(BACKUP_STEPS, None).await?;
    Ok(listed.iter().filter_map(|step| Some(layout::numbers(&step.name, [20])?[0])).collect())
}

impl Step {
    /// The last step with its number, or `None` if the bucket is no backup.
    pub async fn last(store: &Store) -> Result<Option<(u64, Self)>> {
        let Some(number) = numbers(store).await?.pop() else { return Ok(None) };
        match store.get_value(&key(number), KIND).await? {
            Some(step) => Ok(Some((number, step))),
            None => Err(err!(Unavailable, "tierlog backup is writing to {store}")),
        }
    }

    /// Writes the step after `previous`, unless another run has, and gives its number.
    pub async fn append(&self, store: &Store, previous: u64) -> Result<u64> {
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

    pub async fn check_is_last(store: &Store, number: u64) -> Result<()> {
        if numbers(store).await?.pop() == Some(number) { Ok(()) } else { Err(overtaken(store)) }
    }

    /// The restore point that the backup holds at this step.
    pub fn restore_point(&self) -> Option<&RestorePoint> {
        match self {
            Self::Copying(_, point) => point.as_ref(),
            Self::Switching(_) => None,
            Self::Finished(point) => Some(point),
        }
    }
}

fn overtaken(store: &Store) -> Error {
    err!(Fenced, "another tierlog backup has begun on {store}, and takes over from this one")
}
