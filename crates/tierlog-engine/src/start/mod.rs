//! Becoming a log's leader. A first start, a restart, a restore and a failover all take these steps:
//!
//! 1. [Claim](claim) the next epoch. The old leader checks for a later claim after each manifest, and counts it only
//!    if there is none. So whatever manifest it counted is in the bucket before this step ends.
//! 2. [Read the bucket](remote): the newest manifest, and the tail chunks after it. The old leader counts a chunk
//!    without that check, so its next one is first [stopped](tierlog_bucket::tail::stop_and_list).
//! 3. [Recover the disk](disk), and keep what is part of the log. That may go further than the bucket does.
//! 4. Commit the epoch's first manifest. It ends the earlier epochs' chunks where step 2 did, so a chunk that the
//!    old leader uploads later never counts.
//! 5. Upload what only the disk has, before any consumer can read it: always in a cluster, and otherwise if a topic's
//!    durability asks for that.

mod claim;
mod disk;
mod remote;
mod rescue;
pub(crate) mod truncate;

use std::sync::Arc;

use futures_util::future::try_join;
use tierlog_bucket::Leadership;
use tierlog_bucket::tail::NumberedChunks;
use tierlog_core::parts::Catalog;
use tierlog_core::{Durability, Epoch, Error, Format, LogId, Position, Result, err};
use tierlog_local::{DataDir, Identity};
use tierlog_runtime::Host;

pub(crate) use self::claim::{LiveLeader, live_leader};
use self::disk::{DiskHistory, Recovery};
use crate::coverage::{Coverage, Spans};
use crate::leader::Leader;
use crate::local::LocalTier;
use crate::log::{Log, Progress, Role, Setup};
use crate::options::Options;
use crate::read::LogReader;
use crate::remote::{RemoteLog, RemoteTier};
use crate::retry::until_reachable;
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::state::{LogState, Manifest};

/// What to do on finding that records which were once durable are in neither tier.
pub(crate) enum Losses {
    Refuse,
    /// For a repair: go on, and note each.
    Accept(Vec<String>),
}

impl Losses {
    fn are_accepted(&self) -> bool {
        matches!(self, Self::Accept(_))
    }

    fn are_any(&self) -> bool {
        matches!(self, Self::Accept(noted) if !noted.is_empty())
    }

    /// From where every frame on the disk is checked.
    fn checked_from(&self, archived: Position) -> Position {
        if self.are_accepted() { archived } else { Position::MAX }
    }

    fn note(&mut self, loss: &Error) -> Result<()> {
        match self {
            Self::Refuse => return Err(err!(Damaged, "{loss}; put it back, or run tierlog repair")),
            Self::Accept(noted) => noted.push(loss.to_string()),
        }
        Ok(())
    }
}

/// What a cluster remembers of a log.
#[derive(Clone, Copy, Debug)]
pub struct PriorEpochs {
    /// The last epoch that took writes, or 0 if that is not known.
    pub served: Epoch,
    /// The last epoch that began with a failover which may have lost records.
    pub lossy: Option<Epoch>,
}

/// The last run of a standalone broker, as far as its next start can tell.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PreviousRun {
    /// It was on another disk, so only what it uploaded is here.
    Elsewhere,
    /// It had this epoch and this disk. What it had not fsynced may be lost.
    Crashed(Epoch),
    /// It had this epoch and this disk, and fsynced everything before it stopped.
    Stopped(Epoch),
}

/// A log that is claimed and stopped, and what the bucket has of it. Nothing else has been changed.
pub(crate) struct Claimed {
    shared: Arc<Shared>,
    options: Options,
    leadership: Leadership,
    remote: RemoteTier,
    in_bucket: RemoteLog,
}

impl Claimed {
    /// Outside a cluster: takes steps 1 and 2, unless the log's leader still answers.
    pub async fn unless_led(shared: &Arc<Shared>, id: LogId) -> Result<Self> {
        Self::claim(shared, id, shared.options.clone(), shared.host().child(), LiveLeader::Refuse).await
    }

    /// Takes steps 1 and 2. All the log's work will run on `host`.
    pub async fn claim(
        shared: &Arc<Shared>,
        id: LogId,
        options: Options,
        host: Host,
        if_live: LiveLeader,
    ) -> Result<Self> {
        let remote = RemoteTier::new(shared.store.with_host(host), id);
        let (_, identity) = shared.dir(id).await?;
        let leadership = claim::claim_next_epoch(shared, &options, &remote, &identity, if_live).await?;
        let read = || try_join(remote::read(&remote, leadership.epoch), shared.catalog.refresh());
        let (in_bucket, _) = until_reachable(&options, read).await?;
        Ok(Self { shared: shared.clone(), options, leadership, remote, in_bucket })
    }

    pub fn epoch(&self) -> Epoch {
        self.leadership.epoch
    }

    /// The last epoch in which anybody opened the log.
    pub fn manifest_epoch(&self) -> Epoch {
        self.in_bucket.manifest.epoch
    }

    /// What earlier repairs have left in doubt.
    pub fn in_doubt(&self) -> Spans {
        self.in_bucket.manifest.contents.in_doubt.clone()
    }

    fn id(&self) -> LogId {
        self.remote.layout().0
    }

    fn host(&self) -> &Host {
        self.remote.store().host()
    }

    /// This must be asked before the log is opened, which takes back the note of a clean stop.
    pub async fn previous_run(&self) -> Result<PreviousRun> {
        let (dir, identity) = self.shared.dir(self.id()).await?;
        let manifest = &self.in_bucket.manifest;
        // With any other epoch, somebody has opened the log since this disk's last run.
        if identity.epoch != manifest.epoch || !identity.claims.contains(&manifest.claim) {
            return Ok(PreviousRun::Elsewhere);
        }
        if self.host().blocking(move || dir.stopped_cleanly()).await? {
            Ok(PreviousRun::Stopped(identity.epoch))
        } else {
            Ok(PreviousRun::Crashed(identity.epoch))
        }
    }

    /// Takes steps 3 to 5. Only a cluster knows a log's `prior` epochs.
    pub async fn open(mut self, prior: Option<PriorEpochs>, losses: &mut Losses) -> Result<Arc<Leader>> {
        let (dir, identity) = self.shared.dir(self.id()).await?;
        let history = self.disk_history(&identity, prior);
        self.check(&dir, &identity, history, losses)?;
        let surviving_level = self.least_level_that_survives(prior).await?;

        if losses.are_accepted() {
            // A repair makes segments even on a new disk. If it were interrupted, the next would refuse a directory that
            // has those and no identity.
            let dir = dir.clone();
            let identity = identity.clone();
            self.host().blocking(move || dir.save_identity(&identity)).await?;
        }
        self.in_bucket.state.forget_trimmed_epochs();
        let recovery =
            Recovery { options: &self.options, remote: &self.remote, dir: &dir, in_bucket: &self.in_bucket };
        let (mut state, mut snapshot) = recovery.recover(history, losses).await?;
        state.forget_trimmed_epochs();
        self.check_catalog_knows(&state).await?;
        // Reads pass over these, so they must not be used again, even if no later record shows that they were.
        for (id, offsets) in &self.in_bucket.manifest.contents.given_up {
            let partition = state.partitions.entry(*id).or_default();
            partition.next = partition.next.max(offsets.end);
        }

        // An id that was in a lost tail alone is refused as unknown, so with no ids there is nothing to note.
        let ids = &mut state.transactions.ids;
        let lowest = self.options.levels(&self.shared.catalog.read()).chain(ids.lowest_levels()).min();
        let may_have_lost_tail = losses.are_accepted()
            || surviving_level.is_none()
            || lowest.is_some_and(|it| Some(it) < surviving_level);
        if may_have_lost_tail && !ids.is_empty() {
            // No frame records this. The first manifest does, before any producer is answered.
            ids.note_loss_before(self.leadership.epoch);
            self.in_bucket.state.transactions.ids.note_loss_before(self.leadership.epoch);
        }

        let mut in_doubt = Coverage::from_iter(self.in_bucket.manifest.contents.in_doubt.clone());
        if losses.are_accepted() {
            in_doubt.extend(self.exposed_by(losses, &snapshot, &state).await?);
        }
        let manifest = self.commit_first_manifest(&dir, identity, history, &state, in_doubt.spans()).await?;
        snapshot.set_manifest(manifest);

        // The disk may have records that were never uploaded. If a consumer read them and this disk then failed, they
        // would be gone. In a cluster that holds at `replica` too, since the ISR has no follower yet.
        let level = match prior {
            Some(_) => Durability::Bucket,
            None if self.options.upload_interval().is_none() => Durability::Async,
            None => self.options.highest_level(&self.shared.catalog.read()),
        };
        let required = Progress::required_by(level, state.position);
        let log = Log::new(Setup {
            id: self.id(),
            role: Role::Leader,
            host: self.host().clone(),
            options: &self.options,
            catalog: self.shared.catalog.clone(),
            watchers: self.shared.watchers.clone(),
            state,
            snapshot,
        });
        if prior.is_some() {
            log.lock().watermarks_mut().join_cluster();
        }
        let Self { shared, options, leadership, remote, in_bucket } = self;
        drop(in_bucket);
        let local = LocalTier::new(log.clone(), dir);
        let reader = LogReader::new(&shared, &options, log.clone(), remote, Some(local.clone()));
        let lossy = prior.map_or(Some(leadership.epoch), |prior| prior.lossy);
        let leader = Leader::start(options, local, reader, leadership, lossy);
        log.make_durable(required).await?;
        Ok(leader)
    }

    /// The offsets whose transactions the losses may bear on, in a log that has been recovered up to `end`.
    async fn exposed_by(&self, losses: &Losses, snapshot: &Snapshot, end: &LogState) -> Result<Spans> {
        let trusted = self.in_bucket.state.clone();
        let snapshot = snapshot.clone();
        let has_losses = losses.are_any();
        let exposed = self.host().blocking(move || rescue::exposed(&snapshot, &trusted, has_losses)).await?;
        Ok(exposed.spans(end, self.id(), &self.shared.catalog.placement()))
    }

    /// The least level at which what the last run acknowledged of transactions is sure to be here, if there is one.
    async fn least_level_that_survives(&self, prior: Option<PriorEpochs>) -> Result<Option<Durability>> {
        if let Some(prior) = prior.filter(|_| self.shared.catalog.placement().is_cluster()) {
            return Ok((prior.lossy != Some(self.leadership.epoch)).then_some(Durability::Async));
        }
        Ok(Some(match self.previous_run().await? {
            PreviousRun::Stopped(_) => Durability::Async,
            PreviousRun::Crashed(_) => Durability::Sync,
            PreviousRun::Elsewhere => Durability::Replica,
        }))
    }

    fn disk_history(&self, identity: &Identity, prior: Option<PriorEpochs>) -> DiskHistory {
        let manifest = &self.in_bucket.manifest;
        let served = prior.map(|prior| prior.served).filter(|served| *served > Epoch(0));
        let last_epoch = served.unwrap_or(manifest.epoch).max(Epoch(1));
        if identity.claims.contains(&manifest.claim) {
            DiskHistory::LastLeader
        } else if identity.epoch >= last_epoch {
            DiskHistory::Current
        } else {
            DiskHistory::Stale
        }
    }

    /// The refusals that need the log to have been read, and that come before the disk is touched.
    fn check(
        &self,
        dir: &DataDir,
        identity: &Identity,
        history: DiskHistory,
        losses: &mut Losses,
    ) -> Result<()> {
        let catalog = self.shared.catalog.read();
        let RemoteLog { manifest, state, .. } = &self.in_bucket;
        remote::check_is_newest(&self.remote, manifest, identity, &catalog)?;
        // This was checked before the claim too, but the old leader could change topics until then.
        self.options.check_topics(&catalog)?;
        let bucket_lacks_records = state.position < manifest.contents.local_only_until;
        if bucket_lacks_records && history != DiskHistory::LastLeader && has_had_topics(&catalog) {
            let path = dir.path();
            losses.note(&err!(
                Damaged,
                "records written with bucket.offload = false are on a disk other than {path:?}"
            ))?;
        }
        Ok(())
    }

    /// The catalog was read beside the log, and the fenced leader may have made a partition and written to it
    /// between the two reads. So the catalog is read once more before a partition is called unknown.
    async fn check_catalog_knows(&self, state: &LogState) -> Result<()> {
        let catalog = &self.shared.catalog;
        if state.check_against(&catalog.read()).is_ok() {
            return Ok(());
        }
        until_reachable(&self.options, || catalog.refresh()).await?;
        state.check_against(&catalog.read())
    }

    /// A crash may leave either the old manifest or the new one as the newest. If that one did not name this disk, the
    /// next start would truncate the records that only this disk has. So the disk notes the new claim beside its
    /// old ones before the manifest is written, and forgets the old ones only afterwards.
    async fn commit_first_manifest(
        &self,
        dir: &Arc<DataDir>,
        identity: Identity,
        history: DiskHistory,
        state: &LogState,
        in_doubt: Spans,
    ) -> Result<Arc<Manifest>> {
        let leadership = &self.leadership;
        // The catalog was read beside the manifest, and the old leader may have raised the format between the two.
        let format = self.shared.catalog.format().max(self.in_bucket.manifest.format);
        let mut under_both = identity.clone();
        under_both.claims.push(leadership.token);
        let save = {
            let dir = dir.clone();
            let state = state.clone();
            move || {
                dir.save_checkpoint(format, &state)?;
                dir.reset_fsynced(state.position)?;
                dir.save_identity(&under_both)
            }
        };
        self.host().blocking(save).await?;

        let mut manifest = self.first_manifest(format, history, state.position);
        manifest.contents.in_doubt = in_doubt;
        let encoded = manifest.encode();
        let write = || async {
            manifest.write(leadership, encoded.clone()).await?;
            leadership.check().await
        };
        until_reachable(&self.options, write).await?;

        let dir = dir.clone();
        let under_new = Identity { epoch: leadership.epoch, claims: vec![leadership.token], ..identity };
        self.host().blocking(move || dir.save_identity(&under_new)).await?;
        Ok(Arc::new(manifest))
    }

    /// Names this disk, and ends every earlier epoch's chunks where the bucket's unbroken run of them ends.
    fn first_manifest(&self, format: Format, history: DiskHistory, end: Position) -> Manifest {
        let Leadership { epoch, token, .. } = self.leadership;
        let RemoteLog { manifest: last, tail, state, .. } = &self.in_bucket;
        let mut contents = last.contents.clone();
        contents.begin_epoch(epoch, state.position, tail.contiguous_from(last.state.position));
        let numbers_chunks = format >= Format::V2 && self.options.upload_interval().is_some();
        contents.set_numbered(numbers_chunks.then(|| NumberedChunks::none(epoch, state.position)));
        contents.local_only_until = if !self.options.offload {
            Position::MAX
        } else if history == DiskHistory::LastLeader {
            contents.local_only_until.min(end)
        } else {
            Position(0)
        };
        Manifest { format, epoch, number: 0, claim: token, contents, state: Arc::new(state.clone()) }
    }
}

fn has_had_topics(catalog: &Catalog) -> bool {
    catalog.topics().len() + catalog.deleted().len() > 0
}
