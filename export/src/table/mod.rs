//! What a round commits, and the two formats that it can be committed to.

mod plain;
mod progress;
mod versions;

use anyhow::{Result, ensure};
use bytes::Bytes;

use self::plain::PlainTable;
pub use self::progress::Progress;
pub use self::versions::{Attempt, KEPT_VERSIONS, Versions};
use crate::args::{Args, Format};
use crate::data_file::DataFile;
use crate::destination::Destination;
use crate::iceberg::IcebergTable;
use crate::location::Location;
use crate::report;
use crate::schema::Schema;

/// A file that has been uploaded, and that no reader sees until it is committed.
pub struct Staged {
    pub key: String,
    pub file: DataFile,
}

pub struct Append {
    pub progress: Progress,
    pub schema: Schema,
    pub files: Vec<Staged>,
    pub raw_records: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    /// The table has moved on from what the round began with. It has been read again, and says what is left to do.
    Superseded,
}

pub struct Table {
    destination: Destination,
    format: Formatted,
}

enum Formatted {
    Iceberg(Box<IcebergTable>),
    Plain(Box<PlainTable>),
}

impl Table {
    /// Reads the table, if there is one.
    pub async fn open(args: &Args, destination: Destination) -> Result<Self> {
        let format = match args.format {
            Format::Iceberg => Formatted::Iceberg(IcebergTable::new(args, destination.clone()).await?.into()),
            Format::Parquet => {
                ensure!(args.catalog.catalog.is_none(), "a --catalog holds only --format iceberg");
                Formatted::Plain(PlainTable::new(args, destination.clone()).into())
            }
        };
        let mut table = Self { destination, format };
        table.refresh().await?;
        Ok(table)
    }

    pub fn location(&self) -> &Location {
        self.destination.location()
    }

    pub async fn refresh(&mut self) -> Result<()> {
        match &mut self.format {
            Formatted::Iceberg(table) => table.refresh().await,
            Formatted::Plain(table) => table.refresh().await,
        }
    }

    pub fn exists(&self) -> bool {
        match &self.format {
            Formatted::Iceberg(table) => table.exists(),
            Formatted::Plain(table) => table.exists(),
        }
    }

    /// Creates it with no rows. If another exporter does so first, that table is taken.
    pub async fn create(&mut self, progress: &Progress) -> Result<()> {
        let created = match &mut self.format {
            Formatted::Iceberg(table) => table.create(progress).await,
            Formatted::Plain(table) => table.create(progress).await,
        };
        // The files that made this place seem taken may be those of the other exporter.
        self.refresh().await?;
        if self.exists() { Ok(()) } else { created }
    }

    pub fn progress(&self) -> Result<Progress> {
        match &self.format {
            Formatted::Iceberg(table) => table.progress(),
            Formatted::Plain(table) => table.progress(),
        }
    }

    pub fn schema(&self) -> Result<Schema> {
        match &self.format {
            Formatted::Iceberg(table) => table.schema(),
            Formatted::Plain(table) => table.schema(),
        }
    }

    /// What an engine is given to read an Iceberg table as it is now.
    pub fn metadata_path(&self) -> Option<&str> {
        match &self.format {
            Formatted::Iceberg(table) => table.metadata_path(),
            Formatted::Plain(_) => None,
        }
    }

    pub async fn stage(&self, (file, bytes): (DataFile, Bytes)) -> Result<Staged> {
        let key = match &self.format {
            Formatted::Iceberg(_) => IcebergTable::new_key(&file),
            Formatted::Plain(table) => table.new_key(),
        };
        self.destination.put(&key, bytes).await?;
        Ok(Staged { key, file })
    }

    /// Deletes files that were never part of a commit.
    pub async fn discard(&self, files: &[Staged]) {
        let keys: Vec<String> = files.iter().map(|staged| staged.key.clone()).collect();
        self.destination.discard(&keys).await;
    }

    /// Commits, unless the progress or the schema is no longer what this table last read.
    pub async fn append(&mut self, append: &Append) -> Result<Outcome> {
        match &mut self.format {
            Formatted::Iceberg(table) => table.append(append).await,
            Formatted::Plain(table) => table.append(append).await,
        }
    }

    /// Merges small files after a commit. The table is right without that, so a failure is only a warning.
    pub async fn maintain(&mut self, appended: &Append) {
        if let Formatted::Iceberg(table) = &mut self.format
            && let Err(error) = table.merge_small_files(appended).await
        {
            report::warn(format_args!("cannot merge small files: {error:#}"));
        }
    }
}
