//! Whatever says which metadata is the table's: a REST catalog, or the table's own folder.

use anyhow::{Result, ensure};
use tierlog_core::Error;

use super::hadoop::{self, Hadoop};
use super::metadata::{Metadata, TOPIC_ID, Update};
use super::rest::Rest;
use crate::args::CatalogArgs;
use crate::destination::Destination;
use crate::location::Location;

pub struct Catalog {
    destination: Destination,
    kind: Kind,
}

enum Kind {
    Hadoop(Box<Hadoop>),
    Rest(Box<Rest>),
}

pub struct Loaded {
    pub metadata: Metadata,
    /// That of its metadata file.
    pub path: String,
}

pub enum Answer {
    Committed(Box<Loaded>),
    /// The table had changed. This commit is not in it, and never will be.
    Refused,
    /// It may be in the table, or get there yet.
    Unknown(Error),
}

impl Catalog {
    pub async fn connect(args: &CatalogArgs, destination: Destination) -> Result<Self> {
        let kind = match &args.catalog {
            Some(url) => Kind::Rest(Rest::connect(url, args, destination.patience().clone()).await?.into()),
            None => Kind::Hadoop(Hadoop::new(destination.clone()).into()),
        };
        Ok(Self { destination, kind })
    }

    pub async fn load(&mut self) -> Result<Option<Loaded>> {
        let loaded = match &mut self.kind {
            Kind::Hadoop(hadoop) => hadoop.load().await?,
            Kind::Rest(rest) => rest.load().await?,
        };
        if let Some(Loaded { metadata: Metadata { location: actual, .. }, .. }) = &loaded {
            let given = self.destination.location();
            ensure!(
                Location::in_metadata(actual).as_ref() == Some(given),
                "that is another table: its files are at {actual:?}, and not at --to {given}"
            );
        }
        Ok(loaded)
    }

    pub async fn create(&mut self, metadata: &Metadata) -> Result<()> {
        self.destination.check_is_free(hadoop::FOLDER).await?;
        for name in self.destination.list(hadoop::FOLDER).await? {
            ensure!(
                name.starts_with('.') || self.is_left_by_a_failed_create(&name, metadata).await?,
                "--to {} holds another table, or this one under another --catalog or --table",
                self.destination.location()
            );
        }
        match &mut self.kind {
            Kind::Hadoop(hadoop) => hadoop.create(metadata).await,
            Kind::Rest(rest) => rest.create(metadata).await,
        }
    }

    /// A REST catalog writes a table's first metadata before it knows whether it can create the table.
    async fn is_left_by_a_failed_create(&self, name: &str, new: &Metadata) -> Result<bool> {
        if !matches!(self.kind, Kind::Rest(_)) || !name.starts_with("00000-") {
            return Ok(false);
        }
        let Some(bytes) = self.destination.get(&format!("{}/{name}", hadoop::FOLDER)).await? else {
            return Ok(true);
        };
        let left = serde_json::from_slice(&bytes).ok().and_then(|json| Metadata::parse(json).ok());
        let is_of_this_topic =
            |left: &Metadata| left.properties.get(TOPIC_ID) == new.properties.get(TOPIC_ID);
        Ok(left.is_some_and(|left| left.snapshots.is_empty() && is_of_this_topic(&left)))
    }

    /// Commits only if the table's snapshot and schema are still those of `base`.
    pub async fn commit(&mut self, base: &Loaded, update: &Update) -> Result<Answer> {
        match &mut self.kind {
            Kind::Hadoop(hadoop) => hadoop.commit(base, update).await,
            Kind::Rest(rest) => rest.commit(&base.metadata, update).await,
        }
    }
}
