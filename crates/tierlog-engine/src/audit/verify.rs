//! Reading everything that each log has in the bucket, bypassing every cache.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tierlog_bucket::layout::Layout;
use tierlog_bucket::{CatalogLog, Claim, Placement, Store};
use tierlog_core::parts::Catalog;
use tierlog_core::{LogId, Offset, PartitionMap, Result, err};
use tierlog_runtime::{Host, Running};

use super::objects::{Damage, Place, Seen, read_tail};
use super::walk::Walk;
use super::{Finding, Report, with_topic_names};
use crate::coverage::{Coverage, Spans};
use crate::options::Options;
use crate::remote::{RemoteLog, RemoteTier, Unfinished, existing_cluster};
use crate::retry::until_reachable;
use crate::state::{LogState, Manifest};

/// Called with the bytes that have been read, and the bytes in all.
pub(super) type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// Checks every checksum, and that no offset is missing. It only reads the bucket, and works whether or not a
/// leader is running. `progress` is told how many bytes have been read, and how many there are.
pub async fn verify(options: Options, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Result<Report> {
    verify_on(options, Host::new()?, Arc::new(progress)).await
}

pub(crate) fn verify_on(
    options: Options,
    host: Host,
    progress: Progress,
) -> BoxFuture<'static, Result<Report>> {
    Box::pin(async move {
        let options = options.for_a_command();
        let running = Running(host.clone());
        let work = async move {
            let store = Store::connect(&options.bucket, host, false)?.reporting_to(&options.problems);
            let surveys = Survey::of_all(&options, &store, progress).await?;
            Ok(surveys.iter().map(Survey::report).sum())
        };
        running.0.run(work).await
    })
}

/// What is sound of one log in the bucket, and what is not.
pub(super) struct Survey {
    pub log: LogId,
    pub placement: Placement,
    pub manifest: Arc<Manifest>,
    pub state: LogState,
    pub catalog: Catalog,
    pub seen: Seen,
    /// For each partition that has moved here and has lost abort entries: no transaction that was open at its arrival,
    /// or began later, starts before this.
    pub open_at_arrival: PartitionMap<Offset>,
    /// The sound records in the bucket. One that was read in two objects counts once.
    records: u64,
}

impl Survey {
    pub async fn of_all(options: &Options, store: &Store, progress: Progress) -> Result<Vec<Self>> {
        existing_cluster(options, store).await?;
        let mut surveys = Vec::<Self>::new();
        // How many logs there are is known only from the catalog, which each survey reads afresh.
        while surveys.last().is_none_or(|last| surveys.len() < last.placement.logs().len()) {
            let earlier_bytes = surveys.iter().map(|survey| survey.seen.bytes).sum::<u64>();
            let progress = progress.clone();
            let progress = Arc::new(move |done, total| progress(earlier_bytes + done, earlier_bytes + total));
            let layout = Layout(LogId(surveys.len() as u16));
            surveys.push(Self::of(options, store, layout, progress).await?);
        }
        Ok(surveys)
    }

    pub async fn of(options: &Options, store: &Store, layout: Layout, progress: Progress) -> Result<Self> {
        let remote = RemoteTier::new(store.clone(), layout.0);
        let in_bucket =
            until_reachable(options, || RemoteLog::read_beside_leader(&remote, Unfinished::Warn)).await?;
        let mut seen = until_reachable(options, || read_tail(&remote, &in_bucket)).await?;
        let RemoteLog { manifest, mut state, .. } = in_bucket;
        // If a chunk is lost, the state stops before it. The later chunks show how far each partition really went.
        for (id, offsets) in seen.sound.spans() {
            let partition = state.partitions.entry(id).or_default();
            partition.next = partition.next.max(offsets.end);
        }
        let loaded = until_reachable(options, || CatalogLog::load(store)).await?;
        let catalog = loaded.read().clone();
        let placement = loaded.placement().clone();
        if layout.0 == LogId(0) {
            let every_change = until_reachable(options, || CatalogLog::replay(store)).await;
            seen.note(every_change.map(drop), || Place::Other)?;
        }
        seen.note(until_reachable(options, || Claim::newest(store, layout)).await.map(drop), || {
            Place::Other
        })?;
        seen.note(state.check_against(&catalog), || Place::Other)?;

        if state.position < manifest.contents.local_only_until {
            let error =
                err!(Damaged, "{store} lacks the records that were written with bucket.offload = false");
            seen.add_damage(error, Place::Disk);
        }
        let open_at_arrival = PartitionMap::default();
        let mut survey =
            Self { log: layout.0, placement, manifest, state, catalog, seen, open_at_arrival, records: 0 };
        Walk::new(options, store, &loaded, progress, &mut survey).run().await?;
        survey.look_up_arrivals(options, &loaded).await?;
        let sound = survey.seen.sound.spans().into_iter().filter(|(id, _)| !id.is_abort_index());
        let offsets: u64 = sound.map(|(_, offsets)| offsets.end - offsets.start).sum();
        survey.records = offsets.saturating_sub(survey.seen.empty_offsets);
        Ok(survey)
    }

    /// The live offsets that have no sound copy, whether or not they have been given up.
    pub fn missing(&self, sound: &Coverage) -> Spans {
        let mut missing = Spans::new();
        for (&id, partition) in &self.state.partitions {
            if self.catalog.is_dead(id) {
                continue;
            }
            // Each log has an abort index of its own.
            if id.is_abort_index() {
                missing.extend(sound.missing(id, partition.first..partition.next));
                continue;
            }
            for (assignment, offsets) in self.placement.assignments(id) {
                let live = partition.first.max(offsets.start)..partition.next.min(offsets.end);
                if assignment.log == self.log && !live.is_empty() {
                    missing.extend(sound.missing(id, live));
                }
            }
        }
        missing.sort_by_key(|(id, offsets)| (*id, offsets.start));
        missing
    }

    /// Those of them that no repair has given up.
    pub fn lost(&self) -> Spans {
        let mut accounted_for = self.seen.sound.clone();
        accounted_for.extend(self.manifest.contents.given_up.clone());
        self.missing(&accounted_for)
    }

    pub fn report(&self) -> Report {
        let given_up = &self.manifest.contents.given_up;
        let finding = |Damage { error, place }: &Damage| {
            let rows = if let Place::Tree(_, rows) = place { &rows[..] } else { &[] };
            let holds = rows.iter().map(|row| (row.partition, row.extent.offsets.clone())).collect();
            Finding { problem: error.to_string(), holds: with_topic_names(&self.catalog, &holds) }
        };
        let lost = self.lost();
        let mut findings = Vec::from_iter(self.seen.damage.iter().map(finding));
        if !self.reach_of_lost_aborts(&lost).is_empty() {
            let problem = "the list of aborted transactions has lost entries, which a repair makes again from their \
                           markers";
            findings.push(Finding { problem: problem.to_owned(), holds: Vec::new() });
        }
        Report {
            objects: self.seen.objects,
            bytes: self.seen.bytes,
            records: self.records,
            findings,
            lost: with_topic_names(&self.catalog, &lost),
            given_up: with_topic_names(&self.catalog, given_up),
            in_doubt: with_topic_names(&self.catalog, &self.in_doubt(&lost)),
        }
    }
}
