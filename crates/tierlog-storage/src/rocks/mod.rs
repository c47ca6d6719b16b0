//! The `rocksdb` back end: [`tables`](crate::tables) as ranges of keys. RocksDB's own lock keeps a second process out.

mod disk;
mod keys;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::RwLock;
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::format::AsV1;
use tierlog_core::{
    Bytes, Commit, Offset, Result, ShardId, Span, StorageAdapter, async_trait, closed, err, format, limits,
};

use self::disk::{Disk, Heads, Identity, ending_in};
use self::keys::*;
use crate::Config;
use crate::tables::TableAdapter;
use crate::tables::database::*;

#[derive(Clone)]
struct Rocks {
    /// `None` once it is closed.
    disk: Arc<RwLock<Option<Disk>>>,
    heads: Arc<RwLock<Heads>>,
    unsynced: Arc<AtomicBool>,
}

pub(crate) async fn open(config: &Config) -> Result<TableAdapter> {
    let path = Config::needs(&config.rocksdb_data_path, "rocksdb_data_path", "data/rocksdb")?.clone();
    let place = format!("storage.rocksdb_data_path {path:?}");
    let max_open_files = config.rocksdb_max_open_files;
    let opened = blocking(move || {
        std::fs::create_dir_all(&path)
            .map_err(|error| err!(Config, "it cannot be made a directory: {error}"))?;
        let heads = Arc::default();
        let (disk, identity) = Disk::open(&path, max_open_files, &heads)?;
        Ok((Rocks { disk: Arc::new(RwLock::new(Some(disk))), heads, unsynced: Arc::default() }, identity))
    });
    let (rocks, Identity { cluster_id, epoch }) = opened.await.map_err(|error| error.context(place))?;
    let facts = Facts {
        cluster_id,
        epoch,
        no_sync_because: None,
        batch_limit: None,
        pulse: config.tiered.flush_interval,
    };
    TableAdapter::open(rocks, facts, config).await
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

fn from(kind: u8, shard: ShardId, offset: Offset) -> Range<Vec<u8>> {
    ending_in(kind, &Span { shard, offsets: offset..Offset::MAX })
}

#[async_trait]
impl Database for Rocks {
    async fn session(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(self.clone()))
    }

    async fn flush(&self) -> Result<()> {
        if !self.unsynced.swap(false, SeqCst) {
            return Ok(());
        }
        self.on_disk(Disk::sync).await.inspect_err(|_| self.unsynced.store(true, SeqCst))
    }

    async fn close(&self) -> Result<()> {
        let disk = self.disk.clone();
        blocking(move || disk.write().take().map_or(Ok(()), |disk| disk.sync())).await
    }
}

#[async_trait]
impl Session for Rocks {
    async fn look(&mut self, shards: &[ShardId]) -> Result<View> {
        let heads = self.heads.read();
        let shards = shards.iter().filter_map(|shard| Some((*shard, heads.shards.get(shard)?.clone())));
        Ok(View { counters: heads.counters, shards: shards.collect() })
    }

    async fn look_at_all(&mut self) -> Result<View> {
        let heads = self.heads.read();
        Ok(View { counters: heads.counters, shards: heads.shards.clone() })
    }

    async fn lock(&mut self, shards: &[ShardId]) -> Result<View> {
        self.look(shards).await
    }

    async fn commit(&mut self, changes: Changes) -> Result<()> {
        let Self { heads, unsynced, .. } = self.clone();
        self.on_disk(move |disk| {
            disk.write(&changes)?;
            unsynced.fetch_or(!changes.sync, SeqCst);
            let mut heads = heads.write();
            heads.counters = changes.counters;
            for (shard, row) in changes.shards {
                match row {
                    Some(row) => heads.shards.insert(shard, row),
                    None => heads.shards.remove(&shard),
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
                disk.some(from(ENTRY, scan.shard, scan.from), scan.limit, |_, entry| decode(entry))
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
        shards: &[ShardId],
        from: Offset,
        limit: usize,
    ) -> Result<Vec<Span>> {
        let shards = shards.to_vec();
        self.on_disk(move |disk| {
            let mut spans = Vec::new();
            let mut from = from;
            for shard in shards {
                let start = after(&key(POSTING, &[shard.0, term.0, std::mem::take(&mut from).0]));
                let span = |key: &[u8], base: &[u8]| {
                    Ok(Span { shard, offsets: decode(base)?..Offset(last_number(key)) })
                };
                spans.extend(disk.some(
                    start..after(&key(POSTING, &[shard.0, term.0])),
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
        shard: ShardId,
        offset: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.on_disk(move |disk| {
            disk.walk(from(ZONE, shard, offset), |key, zone| {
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
            for (shard, id) in keys {
                if let Some(value) = disk.get(&key(PRODUCER, &[shard.0, id.0 as u64]))? {
                    states.push(((shard, id), producer_state(&value)?));
                }
            }
            Ok(states)
        })
        .await
    }

    async fn producers_of(&mut self, shard: ShardId) -> Result<Vec<Vec<u8>>> {
        let prefix = key(PRODUCER, &[shard.0]);
        self.on_disk(move |disk| disk.all(&prefix, limits::PRODUCERS, |_, value| producer_state(value))).await
    }

    async fn commits(&mut self, group: Option<&str>) -> Result<Vec<(String, ShardId, Commit)>> {
        let prefix = group.map_or(vec![COMMIT], group_prefix);
        let commit = |key: &[u8], value: &[u8]| {
            decode(value).map(|(group, AsV1(commit)): (String, _)| (group, ShardId(last_number(key)), commit))
        };
        let mut commits = self.on_disk(move |disk| disk.all(&prefix, usize::MAX, commit)).await?;
        commits.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(commits)
    }
}

fn producer_state(value: &[u8]) -> Result<Vec<u8>> {
    decode(value).map(|(_last_write_ms, state): (i64, _)| state)
}
