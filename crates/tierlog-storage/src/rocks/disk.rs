//! The open database. Everything here blocks.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use rocksdb::{
    ColumnFamily, ColumnFamilyDescriptor, CompactionDecision, DB, Options, ReadOptions, WriteBatch,
};
use serde::{Deserialize, Serialize};
use tierlog_core::format::Frozen;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Error, ErrorKind, PartitionId, Result, Span, Token, err};

use super::keys::*;
use crate::tables::database::*;

const POSTINGS: &str = "tierlog-postings";
const KIND: Kind = Kind::new(*b"ROCK");

#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    pub cluster_id: Token,
    /// It rises at every start, since a power cut may have lost a tail.
    pub epoch: Epoch,
}

/// The counters and the partitions' rows, as they were last written.
#[derive(Default)]
pub(super) struct CachedRows {
    pub counters: Counters,
    pub partitions: BTreeMap<PartitionId, PartitionRow>,
}

pub(super) struct Disk {
    db: DB,
}

pub(super) fn failure(error: rocksdb::Error) -> Error {
    let kind = match error.kind() {
        rocksdb::ErrorKind::Corruption => ErrorKind::Damaged,
        rocksdb::ErrorKind::InvalidArgument | rocksdb::ErrorKind::NotSupported => ErrorKind::Config,
        // The library gives the cause of an I/O error only as text.
        _ if error.as_ref().contains("No space left") => ErrorKind::Full,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format_args!("RocksDB: {}", error.as_ref().replace(char::is_control, " ")))
}

/// After any I/O error in a write, except a full disk, RocksDB takes no more writes until it is reopened.
fn write_failure(error: rocksdb::Error) -> Error {
    let error = failure(error);
    if error.kind() == ErrorKind::Unavailable { Error::new(ErrorKind::SyncFailed, error) } else { error }
}

fn options(max_open_files: i32) -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_max_open_files(max_open_files);
    options.set_keep_log_file_num(4);
    options.set_max_total_wal_size(256 << 20);
    // Builds of RocksDB differ in their codecs, and any of them must be able to read the files.
    options.set_compression_type(rocksdb::DBCompressionType::None);
    // Large batches go to files of their own, which compaction seldom rewrites.
    options.set_enable_blob_files(true);
    options.set_min_blob_size(4 << 10);
    options.set_enable_blob_gc(true);
    options
}

impl Disk {
    pub(super) fn open(
        path: &Path,
        max_open_files: i32,
        rows: &Arc<RwLock<CachedRows>>,
    ) -> Result<(Self, Identity)> {
        let main = options(max_open_files);
        let mut postings = options(max_open_files);
        let trims = rows.clone();
        // Postings are not in order of offset, so those of trimmed batches are dropped as they are compacted.
        postings.set_compaction_filter("trimmed", move |_: u32, key: &[u8], _: &[u8]| {
            let first =
                trims.read().partitions.get(&PartitionId(first_number(key))).map_or(0, |row| row.first.0);
            if last_number(key) <= first { CompactionDecision::Remove } else { CompactionDecision::Keep }
        });
        let has_postings =
            DB::list_cf(&main, path).is_ok_and(|names| names.iter().any(|name| name == POSTINGS));
        let families =
            [("default", main.clone())].into_iter().chain(has_postings.then(|| (POSTINGS, postings.clone())));
        let families = families.map(|(name, options)| ColumnFamilyDescriptor::new(name, options));
        let db = DB::open_cf_descriptors(&main, path, families).map_err(|error| match failure(error) {
            held if held.to_string().contains("/LOCK: ")
                && held.to_string().to_lowercase().contains("lock ") =>
            {
                err!(Config, "it is in use by another process, or open already in this one")
            }
            error if error.kind() == ErrorKind::Unavailable => Error::new(ErrorKind::Config, error),
            error => error,
        })?;
        let mut disk = Self { db };

        let mut identity = match disk.get(IDENTITY)? {
            Some(bytes) => KIND.decode(&bytes)?,
            None if disk.db.iterator(rocksdb::IteratorMode::Start).next().is_some() => {
                return Err(err!(Config, "it holds a database that is not tierlog's"));
            }
            None => Identity { cluster_id: Token::random(), epoch: Epoch(0) },
        };
        if !has_postings {
            disk.db.create_cf(POSTINGS, &postings).map_err(failure)?;
        }
        identity.epoch.0 += 1;
        disk.db.put(IDENTITY, KIND.encode(&identity)).map_err(failure)?;
        disk.fsync()?;

        let counters = disk.get(COUNTERS)?.map_or(Ok(Counters::default()), |bytes| decode(&bytes))?;
        let partitions = disk
            .all(&[PARTITION], usize::MAX, |key, row| Ok((PartitionId(first_number(key)), decode(row)?)))?;
        *rows.write() = CachedRows { counters, partitions: partitions.into_iter().collect() };
        Ok((disk, identity))
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key).map_err(failure)
    }

    /// Visits the keys in a range, in order, until told to stop.
    pub(super) fn walk<T>(
        &self,
        keys: Range<Vec<u8>>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<T>>,
    ) -> Result<Option<T>> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(keys.end);
        let mut cursor = match keys.start[0] {
            POSTING => self.db.raw_iterator_cf_opt(self.postings(), options),
            _ => self.db.raw_iterator_opt(options),
        };
        cursor.seek(keys.start);
        while let Some((key, value)) = cursor.item() {
            if let ControlFlow::Break(found) = visit(key, value)? {
                return Ok(Some(found));
            }
            cursor.next();
        }
        cursor.status().map_err(failure).map(|()| None)
    }

    /// The first `limit` of the keys in a range, which is at least one.
    pub(super) fn some<T>(
        &self,
        keys: Range<Vec<u8>>,
        limit: usize,
        read: impl Fn(&[u8], &[u8]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.walk(keys, |key, value| {
            items.push(read(key, value)?);
            Ok(if items.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(items)
    }

    /// The same for the keys with a prefix.
    pub(super) fn all<T>(
        &self,
        prefix: &[u8],
        limit: usize,
        read: impl Fn(&[u8], &[u8]) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.some(prefix.to_vec()..after(prefix), limit, read)
    }

    pub(super) fn write(&self, changes: &Changes) -> Result<()> {
        let mut batch = WriteBatch::default();
        let postings = self.postings();
        batch.put(COUNTERS, encode(&changes.counters));
        if let Some(entry) = &changes.catalog {
            let own = key(CATALOG, &[changes.counters.catalog]);
            if entry.is_snapshot {
                self.delete(&mut batch, vec![CATALOG]..own.clone())?;
            }
            batch.put(own, &entry.bytes);
        }
        for NewBatch { partition, entry, bytes, terms } in &changes.batches {
            batch.put(key(ENTRY, &[partition.0, entry.end.0]), encode(entry));
            batch.put(key(BATCH, &[partition.0, entry.end.0]), bytes);
            let base = encode(&entry.base);
            terms.iter().for_each(|term| {
                batch.put_cf(postings, key(POSTING, &[partition.0, term.0, entry.end.0]), &base)
            });
        }
        for (partition, end, zone) in &changes.zones {
            batch.put(key(ZONE, &[partition.0, end.0]), encode(zone));
        }
        for ((partition, id), last_write_ms, state) in &changes.producers {
            batch.put(key(PRODUCER, &[partition.0, id.0 as u64]), encode(&(last_write_ms, state)));
        }
        for ((group, partition), commit) in &changes.commits {
            match commit {
                Some(commit) => batch.put(commit_key(group, *partition), encode(&(group, commit.freeze()))),
                None => batch.delete(commit_key(group, *partition)),
            }
        }
        for (partition, row) in &changes.partitions {
            match row {
                Some(row) => batch.put(key(PARTITION, &[partition.0]), encode(row)),
                None => {
                    let producers = key(PRODUCER, &[partition.0]);
                    let terms = key(POSTING, &[partition.0]);
                    batch.delete(key(PARTITION, &[partition.0]));
                    self.delete(&mut batch, producers.clone()..after(&producers))?;
                    batch.delete_range_cf(postings, &terms, &after(&terms));
                }
            }
        }
        self.sweep(&mut batch, changes)?;
        let mut options = rocksdb::WriteOptions::default();
        options.set_sync(changes.fsync);
        self.db.write_opt(batch, &options).map_err(write_failure)
    }

    pub(super) fn fsync(&self) -> Result<()> {
        self.db.flush_wal(true).map_err(write_failure)
    }

    /// It deletes key by key, since many range deletions slow every read.
    fn sweep(&self, batch: &mut WriteBatch, changes: &Changes) -> Result<()> {
        for span in &changes.swept {
            for end in self.some(ending_in(ENTRY, span), usize::MAX, |key, _| Ok(last_number(key)))? {
                [ENTRY, BATCH].into_iter().for_each(|kind| batch.delete(key(kind, &[span.shard.0, end])));
            }
            self.delete(batch, ending_in(ZONE, span))?;
        }
        if let Some(before_ms) = changes.idle_before_ms {
            self.walk(vec![PRODUCER]..after(&[PRODUCER]), |key, value| {
                if decode::<i64>(value)? < before_ms {
                    batch.delete(key);
                }
                Ok(ControlFlow::<()>::Continue(()))
            })?;
        }
        Ok(())
    }

    fn delete(&self, batch: &mut WriteBatch, keys: Range<Vec<u8>>) -> Result<()> {
        self.some(keys, usize::MAX, |key, _| Ok(key.to_vec()))?.iter().for_each(|key| batch.delete(key));
        Ok(())
    }

    fn postings(&self) -> &ColumnFamily {
        self.db.cf_handle(POSTINGS).expect("it was made when the database was opened")
    }
}

/// The keys of a kind for what ends after a span's start, and at or before its end.
pub(super) fn ending_in(kind: u8, Span { shard: partition, offsets }: &Span) -> Range<Vec<u8>> {
    after(&key(kind, &[partition.0, offsets.start.0]))..after(&key(kind, &[partition.0, offsets.end.0]))
}
