//! An Iceberg table with no catalog, laid out as Iceberg's own `HadoopTables` has it.
//!
//! `metadata/vN.metadata.json` is the commit. `metadata/version-hint.text` is written after it and can fall behind,
//! but PyIceberg and DuckDB trust it. So whoever reads or commits a version brings the hint up to date.

use anyhow::{Context, Result, ensure};
use tierlog_core::err;

use super::catalog::{Answer, Loaded};
use super::metadata::{Metadata, Update};
use crate::destination::Destination;
use crate::table::{Attempt, Versions};

pub const FOLDER: &str = "metadata";
const HINT: &str = "metadata/version-hint.text";
/// Hadoop keeps this beside a local file that it has written, and refuses the file once the two differ.
const HINT_CHECKSUM: &str = "metadata/.version-hint.text.crc";

pub struct Hadoop {
    destination: Destination,
    versions: Versions,
}

impl Hadoop {
    pub fn new(destination: Destination) -> Self {
        let versions =
            Versions { destination: destination.clone(), folder: FOLDER, suffix: ".metadata.json" };
        Self { destination, versions }
    }

    pub async fn load(&self) -> Result<Option<Loaded>> {
        let Some((number, bytes)) = self.versions.latest().await? else { return Ok(None) };
        let path = self.destination.path(&self.versions.key(number));
        let json = serde_json::from_slice(&bytes).with_context(|| format!("cannot read {path}"))?;
        let metadata =
            Metadata::parse(json).with_context(|| format!("--to {}", self.destination.location()))?;
        // Such versions have other names, so that two writers could each create the same number.
        let codec = metadata.properties.get("write.metadata.compression-codec");
        ensure!(
            codec.is_none_or(|codec| codec == "none"),
            "a table with compressed metadata needs a catalog"
        );
        if self.destination.get(HINT).await?.is_none_or(|hint| hint != number.to_string()) {
            self.write_hint(number).await?;
        }
        Ok(Some(Loaded { metadata, path }))
    }

    pub async fn create(&self, metadata: &Metadata) -> Result<()> {
        self.versions.commit(1, serde_json::to_vec(metadata)?.into()).await.map(drop)
    }

    pub async fn commit(&self, base: &Loaded, update: &Update) -> Result<Answer> {
        let name = base.path.rsplit('/').next().unwrap_or_default();
        let number = self.versions.number_of(name).expect("it was loaded by its number") + 1;
        let metadata = base.metadata.updated(update, &base.path);
        match self.versions.commit(number, serde_json::to_vec(&metadata)?.into()).await? {
            Attempt::Won => self.write_hint(number).await?,
            Attempt::Lost => return Ok(Answer::Refused),
            Attempt::Unknown => {
                return Ok(Answer::Unknown(err!(Unavailable, "another writer is committing")));
            }
        }
        let path = self.destination.path(&self.versions.key(number));
        Ok(Answer::Committed(Loaded { metadata, path }.into()))
    }

    /// A slow writer may put its hint over a newer one, so each looks again after it has written.
    async fn write_hint(&self, mut number: u64) -> Result<()> {
        loop {
            if self.destination.location().cloud().is_none() {
                self.destination.discard(&[HINT_CHECKSUM.to_owned()]).await;
            }
            self.destination.put(HINT, number.to_string().into()).await?;
            match self.versions.highest().await? {
                Some(highest) if highest > number => number = highest,
                _ => return Ok(()),
            }
        }
    }
}
