//! The `rocksdb` back end: [`tables`](crate::tables) as ranges of keys. RocksDB's own lock keeps a second process out.

mod disk;
mod keys;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::RwLock;
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::format::AsV1;
use tierlog_core::{Bytes, Commit, Offset, PartitionId, Result, Span, async_trait, closed, err, limits};

use self::disk::{CachedRows, Disk, Identity, ending_in};
use self::keys::*;
use crate::Config;
use crate::tables::TableAdapter;
use crate::tables::database::*;

#[derive(Clone)]
struct Rocks {
    /// `None` once it is closed.
    disk: Arc<RwLock<Option<Disk>>>,
    rows: Arc<RwLock<CachedRows>>,
    needs_fsync: Arc<AtomicBool>,
}

pub(crate) async fn open(config: &Config) -> Result<TableAdapter> {
    let path = Config::needs(&config.rocksdb_data_path, "rocksdb_data_path", "data/rocksdb")?.clone();
    let place = format!("storage.rocksdb_data_path {path:?}");
    let max_open_files = config.rocksdb_max_open_files;
    let opened = blocking(move || {
        std::fs::create_dir_all(&path)
            .map_err(|error| err!(Config, "it cannot be made a directory: {error}"))?;
        let rows = Arc::default();
        let (disk, identity) = Disk::open(&path, max_open_files, &rows)?;
        Ok((Rocks { disk: Arc::new(RwLock::new(Some(disk))), rows, needs_fsync: Arc::default() }, identity))
    });
    let (rocks, Identity { cluster_id, epoch }) = opened.await.map_err(|error| error.context(place))?;
    let database_info = DatabaseInfo {
        cluster_id,
        epoch,
        no_sync_because: None,
        batch_limit: None,
        poll_interval: config.tiered.flush_interval,
    };
    TableAdapter::open(rocks, database_info, config).await
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| closed())?
}

impl Rocks {
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let disk = self.disk.clone();
        blocking(move || work(disk.read().as_ref().ok_or_else(closed)?)).await
    }
}

fn from(kind: u8, partition: PartitionId, offset: Offset) -> Range<Vec<u8>> {
    ending_in(kind, &Span { shard: partition, offsets: offset..Offset::MAX })
}

#[async_trait]
impl Database for Rocks {
    async fn session(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(self.clone()))
    }

    async fn flush(&self) -> Result<()> {
        if !self.needs_fsync.swap(false, SeqCst) {
            return Ok(());
        }
        self.on_disk(Disk::fsync).await.inspect_err(|_| self.needs_fsync.store(true, SeqCst))
    }

    async fn close(&self) -> Result<()> {
        let disk = self.disk.clone();
        blocking(move || disk.write().take().map_or(Ok(()), |disk| disk.fsync())).await
    }
}

#[async_trait]
impl Session for Rocks {
    async fn view(&mut self, partitions: &[PartitionId]) -> Result<View> {
        let rows = self.rows.read();
        let partitions = partitions
            .iter()
            .filter_map(|partition| Some((*partition, rows.partitions.get(partition)?.clone())));
        Ok(View { counters: rows.counters, partitions: partitions.collect() })
    }

    async fn view_all(&mut self) -> Result<View> {
        let rows = self.rows.read();
        Ok(View { counters: rows.counters, partitions: rows.partitions.clone() })
    }

    async fn lock(&mut self, partitions: &[PartitionId]) -> Result<View> {
        self.view(partitions).await
    }

    async fn commit(&mut self, changes: Changes) -> Result<()> {
        let Self { rows, needs_fsync, .. } = self.clone();
        self.on_disk(move |disk| {
            disk.write(&changes)?;
            if !changes.fsync {
                needs_fsync.store(true, SeqCst);
            }
            let mut rows = rows.write();
            rows.counters = changes.counters;
            for (partition, row) in changes.partitions {
                match row {
                    Some(row) => rows.partitions.insert(partition, row),
                    None => rows.partitions.remove(&partition),
                };
            }
            Ok(())
        })
        .await
    }

    async fn catalog_after(&mut self, number: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let keys = after(&key(CATALOG, &[number]))..after(&[CATALOG]);
        self.on_disk(|disk| disk.some(keys, usize::MAX, |key, entry| Ok((last_number(key), entry.to_vec()))))
            .await
    }

    async fn entries(&mut self, scans: &[Scan]) -> Result<Vec<Vec<Entry>>> {
        let scans = scans.to_vec();
        self.on_disk(move |disk| {
            let read = |scan: &Scan| {
                disk.some(from(ENTRY, scan.partition, scan.from), scan.limit, |_, entry| decode(entry))
            };
            scans.iter().map(read).collect()
        })
        .await
    }

    async fn batches(&mut self, spans: &[Span]) -> Result<Vec<Vec<Bytes>>> {
        let spans = spans.to_vec();
        self.on_disk(move |disk| {
            let read = |span| {
                disk.some(ending_in(BATCH, span), usize::MAX, |_, batch| Ok(Bytes::copy_from_slice(batch)))
            };
            spans.iter().map(read).collect()
        })
        .await
    }

    async fn postings(
        &mut self,
        term: Term,
        partitions: &[PartitionId],
        from: Offset,
        limit: usize,
    ) -> Result<Vec<Span>> {
        let partitions = partitions.to_vec();
        self.on_disk(move |disk| {
            let mut spans = Vec::new();
            let mut from = from;
            for partition in partitions {
                let start = after(&key(POSTING, &[partition.0, term.0, from.0]));
                // Only the first partition starts at `from`.
                from = Offset(0);
                let span = |key: &[u8], base: &[u8]| {
                    Ok(Span { shard: partition, offsets: decode(base)?..Offset(last_number(key)) })
                };
                spans.extend(disk.some(
                    start..after(&key(POSTING, &[partition.0, term.0])),
                    limit - spans.len(),
                    span,
                )?);
                if spans.len() == limit {
                    break;
                }
            }
            Ok(spans)
        })
        .await
    }

    async fn zone(
        &mut self,
        partition: PartitionId,
        offset: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.on_disk(move |disk| {
            disk.walk(from(ZONE, partition, offset), |key, zone| {
                Ok(match decode::<Zone>(zone)? {
                    zone if zone.times.overlaps(times) => {
                        ControlFlow::Break(zone.base..Offset(last_number(key)))
                    }
                    _ => ControlFlow::Continue(()),
                })
            })
        })
        .await
    }

    async fn producers(&mut self, keys: &[ProducerKey]) -> Result<Vec<(ProducerKey, Vec<u8>)>> {
        let keys = keys.to_vec();
        self.on_disk(move |disk| {
            let mut states = Vec::new();
            for (partition, id) in keys {
                if let Some(value) = disk.get(&key(PRODUCER, &[partition.0, id.0 as u64]))? {
                    states.push(((partition, id), producer_state(&value)?));
                }
            }
            Ok(states)
        })
        .await
    }

    async fn producers_of(&mut self, partition: PartitionId) -> Result<Vec<Vec<u8>>> {
        let prefix = key(PRODUCER, &[partition.0]);
        self.on_disk(move |disk| disk.all(&prefix, limits::PRODUCERS, |_, value| producer_state(value))).await
    }

    async fn commits(&mut self, group: Option<&str>) -> Result<Vec<(String, PartitionId, Commit)>> {
        let prefix = group.map_or(vec![COMMIT], group_prefix);
        let commit = |key: &[u8], value: &[u8]| {
            decode(value)
                .map(|(group, AsV1(commit)): (String, _)| (group, PartitionId(last_number(key)), commit))
        };
        let mut commits = self.on_disk(move |disk| disk.all(&prefix, usize::MAX, commit)).await?;
        commits.sort_by(|(a, ..), (b, ..)| a.cmp(b));
        Ok(commits)
    }
}

/// A producer's state, without the time of its last write that comes before it.
fn producer_state(value: &[u8]) -> Result<Vec<u8>> {
    decode(value).map(|(_, state): (i64, _)| state)
}
