//! What the engine can be told.

use std::fmt::Debug;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::BucketOptions;
use tierlog_core::parts::Catalog;
use tierlog_core::{Durability, Format, Problems, Result, Token, Topic, async_trait, err, text};

/// The sizes that a segment may have.
pub const SEGMENT_SIZES: RangeInclusive<u64> = 1 << 20..=2 << 30;

/// The engine's settings. Each is named as in the configuration file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The directory of the local tier.
    pub data_dir: PathBuf,
    /// The size at which a segment seals, within [`SEGMENT_SIZES`].
    pub segment_size: u64,
    /// The age at which a segment seals, counted from its first frame.
    pub segment_age: Duration,
    /// The level of topics that set none.
    pub durability: Durability,
    /// The longest that a write goes without an fsync when nobody waits for one.
    pub flush_interval: Duration,
    /// How many bytes of archived segments stay on the disk too.
    pub local_size: u64,
    /// How long they stay.
    pub local_age: Duration,
    /// The retention of topics that set none. `None` is for ever.
    pub retention: Option<Duration>,
    /// The bucket.
    pub bucket: BucketOptions,
    /// Whether records go to the bucket. Topics and claims always do.
    pub offload: bool,
    /// The longest that a write stays out of the bucket when nobody waits for it. `None` uploads no tail.
    pub ship_interval: Option<Duration>,
    /// The least time between chunks when writes wait for the bucket.
    pub commit_interval: Duration,
    /// How many chunks a second such writes may cause over time, each a billed request. A burst is let through first:
    /// a minute's budget for a lone writer, and a second's for writes that overlap. `None`, the library's default, sets no limit.
    pub commit_budget: Option<NonZeroU32>,
    /// Whether archives and tail chunks are compressed.
    pub compress: bool,
    /// How long dead objects and deleted topics stay in the bucket.
    pub delete_grace: Duration,
    /// The longest that a deleted, trimmed or expired record stays in a live archive. `delete_grace` follows.
    pub purge_after: Duration,
    /// The size of the segment cache in memory.
    pub cache_memory_size: u64,
    /// Its size on the disk.
    pub cache_disk_size: u64,
    /// Where the engine says what is wrong, from the moment that it begins to open.
    pub problems: Problems,
    /// How to tell that the log's leader is still running. Without it, opening always takes the log over.
    #[doc(hidden)]
    pub presence: Option<Arc<dyn Presence>>,
    /// The format that an empty bucket is founded in. Only tests choose another than the newest.
    #[doc(hidden)]
    pub new_bucket_format: Format,
    /// The most keys that one pass of compaction holds. Only tests change it.
    #[doc(hidden)]
    pub compaction_keys: usize,
    /// Whether a step that keeps failing ends the work, as it must for a command. A broker keeps trying.
    pub(crate) gives_up: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            data_dir: "data/local".into(),
            segment_size: 1 << 30,
            segment_age: Duration::from_hours(1),
            durability: Durability::Async,
            flush_interval: Duration::from_millis(500),
            local_size: 10 << 30,
            local_age: Duration::from_hours(24),
            retention: None,
            bucket: BucketOptions::default(),
            offload: true,
            ship_interval: Some(Duration::from_secs(1)),
            commit_interval: Duration::from_millis(25),
            commit_budget: None,
            compress: true,
            delete_grace: Duration::from_hours(24),
            purge_after: Duration::from_hours(7 * 24),
            cache_memory_size: 256 << 20,
            cache_disk_size: 0,
            problems: Problems::default(),
            presence: None,
            new_bucket_format: Format::NEWEST,
            // They fill a hash table of 200 MiB.
            compaction_keys: 7_000_000,
            gives_up: false,
        }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        if !SEGMENT_SIZES.contains(&self.segment_size) {
            let least = text::size(*SEGMENT_SIZES.start());
            let most = text::size(*SEGMENT_SIZES.end());
            return Err(err!(Config, "storage.segment_size must be from {least} to {most}"));
        }
        let conflict = self.conflict_with(self.durability);
        conflict.map_or(Ok(()), |why| Err(err!(Config, "{why}; change that, or storage.durability")))
    }

    /// The same, for work that somebody waits for.
    pub(crate) fn for_a_command(self) -> Self {
        Self { gives_up: true, ..self }
    }

    pub(crate) fn check_topics(&self, catalog: &Catalog) -> Result<()> {
        catalog.topics().try_for_each(|topic| self.check_topic(topic))
    }

    /// Checks that a topic's level can be honoured.
    pub(crate) fn check_topic(&self, topic: &Topic) -> Result<()> {
        let conflict = topic.settings.durability().and_then(|level| self.conflict_with(level));
        conflict.map_or(Ok(()), |why| Err(err!(InvalidSetting, "topic {:?}: {why}", topic.name)))
    }

    /// The durability of each topic, deleted ones too, as they can be restored.
    pub(crate) fn levels(&self, catalog: &Catalog) -> impl Iterator<Item = Durability> {
        let topics = catalog.topics().chain(catalog.deleted().iter().map(|deleted| &deleted.topic));
        topics.map(|topic| topic.settings.durability().unwrap_or(self.durability))
    }

    /// The highest of those that these settings can give.
    pub(crate) fn highest_level(&self, catalog: &Catalog) -> Durability {
        self.levels(catalog)
            .filter(|level| self.conflict_with(*level).is_none())
            .max()
            .unwrap_or(self.durability)
    }

    /// How often the tail is uploaded, if it is.
    pub(crate) fn upload_interval(&self) -> Option<Duration> {
        self.ship_interval.filter(|_| self.offload)
    }

    /// Why these settings cannot give a level, if they cannot.
    fn conflict_with(&self, level: Durability) -> Option<String> {
        let setting = if self.offload { "bucket.ship_interval = off" } else { "bucket.offload = false" };
        (level >= Durability::Replica && self.upload_interval().is_none())
            .then(|| format!("{level} durability is not possible with {setting}"))
    }
}

/// How brokers find each other alive, so that a second one on the same bucket does not fence the first.
#[async_trait]
pub trait Presence: Debug + Send + Sync + 'static {
    /// Where this process answers. It is written into its claim.
    fn address(&self) -> String;

    /// Whether the process that made the claim with this token still answers at its address.
    async fn answers(&self, address: &str, claim: Token) -> bool;
}

/// What a reader of the bucket sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReaderMode {
    /// The log as it is when it is opened.
    Snapshot,
    /// The same, with the trimmed records that the bucket still has.
    SnapshotWithTrimmed,
    /// The log as it grows. Groups are the reader's own, and are kept in its `data_dir`.
    Follow,
}
