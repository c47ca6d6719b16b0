//! Commits with no catalog: a folder of numbered files, of which the highest is the table.
//!
//! - To commit is to create the next number if it is absent, so of two writers one wins.
//! - Old versions are deleted. A writer that was paused for long can then create a number that has been used before.
//!   So a commit is known to have won only if a listing afterwards shows nothing higher. Otherwise it may have been
//!   built upon or be such a stray, and the table itself must be asked.

use anyhow::{Result, bail};
use bytes::Bytes;

use crate::destination::Destination;

/// So that a reader that has just found a version can still open it.
pub const KEPT_VERSIONS: u64 = 20;
const MAX_ATTEMPTS: usize = 100;

pub struct Versions {
    pub destination: Destination,
    pub folder: &'static str,
    /// What follows the number in a file's name.
    pub suffix: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Attempt {
    Won,
    /// It is not in the table, and never will be.
    Lost,
    Unknown,
}

impl Versions {
    pub fn key(&self, number: u64) -> String {
        format!("{}/v{number}{}", self.folder, self.suffix)
    }

    pub fn number_of(&self, name: &str) -> Option<u64> {
        name.strip_prefix('v')?.strip_suffix(self.suffix)?.parse::<u32>().ok().map(u64::from)
    }

    async fn numbers(&self) -> Result<Vec<u64>> {
        Ok(self.destination.list(self.folder).await?.iter().filter_map(|name| self.number_of(name)).collect())
    }

    pub async fn highest(&self) -> Result<Option<u64>> {
        Ok(self.numbers().await?.into_iter().max())
    }

    pub async fn latest(&self) -> Result<Option<(u64, Bytes)>> {
        for _ in 0..MAX_ATTEMPTS {
            let Some(number) = self.highest().await? else { return Ok(None) };
            if let Some(bytes) = self.destination.get(&self.key(number)).await? {
                return Ok(Some((number, bytes)));
            }
        }
        bail!("{} lists a version that it does not have", self.destination.path(self.folder))
    }

    pub async fn commit(&self, number: u64, bytes: Bytes) -> Result<Attempt> {
        // The table may also have been deleted, to start it again.
        let is_next = self.highest().await?.unwrap_or(0) + 1 == number;
        if !is_next {
            return Ok(Attempt::Lost);
        }
        if number == 1 {
            self.destination.check_refuses_to_replace().await?;
        }
        self.create(number, bytes).await
    }

    async fn create(&self, number: u64, bytes: Bytes) -> Result<Attempt> {
        if !self.destination.create(&self.key(number), bytes).await? {
            return Ok(Attempt::Lost);
        }
        let numbers = self.numbers().await?;
        if numbers.iter().any(|other| *other > number) {
            return Ok(Attempt::Unknown);
        }
        let old = numbers.into_iter().filter(|old| old + KEPT_VERSIONS <= number);
        self.destination.discard(&old.map(|old| self.key(old)).collect::<Vec<_>>()).await;
        Ok(Attempt::Won)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_writer_that_takes_a_deleted_number_has_not_won() {
        let dir = tempfile::tempdir().unwrap();
        let versions =
            Versions { destination: crate::tests::destination(dir.path()), folder: "v", suffix: "" };
        for number in 1..=KEPT_VERSIONS + 1 {
            assert_eq!(versions.commit(number, "first".into()).await.unwrap(), Attempt::Won);
        }
        assert_eq!(versions.commit(KEPT_VERSIONS + 3, "astray".into()).await.unwrap(), Attempt::Lost);
        assert_eq!(versions.create(2, "stale".into()).await.unwrap(), Attempt::Lost);
        assert_eq!(versions.create(1, "stale".into()).await.unwrap(), Attempt::Unknown);
        assert_eq!(versions.latest().await.unwrap(), Some((KEPT_VERSIONS + 1, "first".into())));
    }
}
