//! Becoming a log's leader: claim it, read the bucket, recover the disk, join the two, and commit the result.

mod bucket;
mod claim;
mod disk;
mod rescue;
pub(crate) mod surplus;

use std::sync::Arc;

use futures_util::future::try_join;
use tierlog_bucket::Leadership;
use tierlog_bucket::layout::Layout;
use tierlog_core::parts::Catalog;
use tierlog_core::{Durability, Epoch, Error, ErrorKind, Format, LogId, Position, Result, err};
use tierlog_local::Identity;
use tierlog_runtime::Host;

pub(crate) use self::bucket::{Shipped, lost_manifest};
pub(crate) use self::claim::rival;
use self::disk::Standing;
use crate::Options;
use crate::leader::Leader;
use crate::log::{Log, Marks, Parts};
use crate::member::PriorEpochs;
use crate::reader::Retries;
use crate::site::Site;
use crate::state::Manifest;

const JOB: &str = "starting";

/// What to do on finding that records which were once durable are in neither tier.
pub(crate) enum Losses {
    Refuse,
    /// Go on, and note each.
    Accept(Vec<String>),
}

impl Losses {
    /// From where every frame on the disk is checked.
    fn checked_from(&self, archived: Position) -> Position {
        if matches!(self, Self::Refuse) { Position::MAX } else { archived }
    }

    fn meet(&mut self, loss: Error) -> Result<()> {
        match self {
            Self::Refuse => return Err(err!(Damaged, "{loss}; put it back, or run tierlog repair")),
            Self::Accept(met) => met.push(loss.to_string()),
        }
        Ok(())
    }
}

/// Repeats a step for as long as the bucket is unreachable, and says so meanwhile. A command may give up: see
/// [`Retries`].
pub(crate) async fn patiently<T, F: Future<Output = Result<T>>>(
    options: &Options,
    step: impl Fn() -> F,
) -> Result<T> {
    let mut retries = Retries::default();
    loop {
        match step().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                options.problems.report(JOB, format_args!("waiting for the bucket: {error}"));
                retries.pause(options, &error).await?;
            }
            Err(error) => return Err(error),
            Ok(done) => {
                options.problems.clear(JOB);
                return Ok(done);
            }
        }
    }
}

/// Claims a log and opens it, unless its leader still answers.
pub(crate) async fn own(site: &Arc<Site>, id: LogId, losses: &mut Losses) -> Result<Arc<Leader>> {
    Claimed::stake(site, id, site.options.clone(), site.host().child(), true).await?.open(None, losses).await
}

/// The same, and what is known of the run before.
pub(crate) async fn own_alone(site: &Arc<Site>) -> Result<(Arc<Leader>, PreviousRun)> {
    let claimed = Claimed::stake(site, LogId(0), site.options.clone(), site.host().child(), true).await?;
    let previous = claimed.previous_run().await?;
    Ok((claimed.open(None, &mut Losses::Refuse).await?, previous))
}

/// The last run of a broker alone, as far as its next start can tell.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum PreviousRun {
    /// It was on another disk, so only what it shipped is here.
    #[default]
    Elsewhere,
    /// It had this epoch and this disk. What it had not synced may be lost.
    Crashed(Epoch),
    /// It had this epoch and this disk, and synced everything before it stopped.
    Stopped(Epoch),
}

/// A log that is claimed, and what the bucket has of it. Nothing else has been changed.
pub(crate) struct Claimed {
    site: Arc<Site>,
    options: Options,
    leadership: Leadership,
    shipped: Shipped,
}

impl Claimed {
    pub async fn stake(
        site: &Arc<Site>,
        id: LogId,
        options: Options,
        host: Host,
        spares_rival: bool,
    ) -> Result<Self> {
        let store = site.store.on(host);
        let (_, identity) = site.dir(id).await?;
        let leadership = claim::stake(site, &options, (&store, Layout(id)), &identity, spares_rival).await?;
        let (shipped, _) =
            patiently(&options, || try_join(bucket::read(&leadership), site.catalog.refresh())).await?;
        Ok(Self { site: site.clone(), options, leadership, shipped })
    }

    /// This claim's epoch, and that of the newest manifest.
    pub fn epochs(&self) -> (Epoch, Epoch) {
        (self.leadership.epoch, self.shipped.manifest.epoch)
    }

    /// This must be asked before the log is opened, which takes back the note of a clean stop.
    async fn previous_run(&self) -> Result<PreviousRun> {
        let (dir, identity) = self.site.dir(self.leadership.layout.0).await?;
        let manifest = &self.shipped.manifest;
        // With any other epoch, somebody has opened the log since this disk's last run.
        if identity.epoch != manifest.epoch || !identity.claims.contains(&manifest.claim) {
            return Ok(PreviousRun::Elsewhere);
        }
        let stopped_cleanly = self.leadership.store.host().blocking(move || dir.stopped_cleanly()).await?;
        Ok(if stopped_cleanly {
            PreviousRun::Stopped(identity.epoch)
        } else {
            PreviousRun::Crashed(identity.epoch)
        })
    }

    /// Only a cluster knows a log's `past`.
    pub async fn open(self, past: Option<PriorEpochs>, losses: &mut Losses) -> Result<Arc<Leader>> {
        let Self { site, options, leadership, mut shipped } = self;
        let Leadership { store, layout, .. } = &leadership;
        let catalog = &site.catalog;
        let host = store.host();
        let (dir, mut identity) = site.dir(layout.0).await?;
        let is_named = shipped.check_against(&identity, &catalog.read(), &leadership)?;
        catalog.read().topics().try_for_each(|topic| options.check_topic(topic))?;
        if !is_named
            && shipped.state.position < shipped.manifest.contents.local_only_until
            && has_had_topics(&catalog.read())
        {
            let path = dir.path();
            losses.meet(err!(
                Damaged,
                "records written with bucket.offload = false are on a disk other than {path:?}"
            ))?;
        }

        let served = past.map(|past| past.served).filter(|served| *served > Epoch(0));
        let last = served.unwrap_or(shipped.manifest.epoch).max(Epoch(1));
        let standing = match () {
            () if is_named => Standing::Named,
            () if identity.epoch >= last => Standing::Copy,
            () => Standing::Other,
        };
        shipped.state.forget_trimmed_epochs();
        let joining =
            disk::Joining { options: &options, leadership: &leadership, dir: &dir, shipped: &shipped };
        let (mut state, mut view) = joining.join(standing, losses).await?;
        state.forget_trimmed_epochs();
        // A fenced leader may have written to a new partition between the two reads.
        if state.check_against(&catalog.read()).is_err() {
            patiently(&options, || catalog.refresh()).await?;
            state.check_against(&catalog.read())?;
        }
        // Reads pass over these, so they must not be used again, even if no later record shows that they were.
        for (id, offsets) in &shipped.manifest.contents.given_up {
            let partition = state.partitions.entry(*id).or_default();
            partition.next = partition.next.max(offsets.end);
        }

        // From here on the disk holds the log, whichever of the two manifests turns out to be the newest.
        identity.claims.push(leadership.token);
        let saving = dir.clone();
        let saved = state.clone();
        let noted = identity.clone();
        let format = catalog.format();
        let save = move || {
            saving.save_checkpoint(format, &saved)?;
            saving.reset_synced(saved.position)?;
            saving.save_identity(&noted)
        };
        host.blocking(save).await?;
        view.manifest =
            Arc::new(first_manifest(&options, format, &leadership, shipped, state.position, is_named));
        let encoded = view.manifest.encode();
        let commit = || async {
            view.manifest.write(&leadership, encoded.clone()).await?;
            leadership.check().await
        };
        patiently(&options, commit).await?;
        let saving = dir.clone();
        let noted = Identity { epoch: leadership.epoch, claims: vec![leadership.token], ..identity };
        host.blocking(move || saving.save_identity(&noted)).await?;

        // The disk may have records that were never shipped. Readers of some topics must not see those, and in a
        // cluster no follower is in sync yet.
        let level =
            if past.is_some() { Durability::Bucket } else { highest_level(&options, &catalog.read()) };
        let end = state.position;
        let parts = Parts { id: layout.0, options, store: store.clone(), dir, state, view, reads: None };
        let lossy = past.map_or(Some(leadership.epoch), |past| past.lossy);
        let leader = Leader::start(site.clone(), Log::new(&site, parts), leadership, lossy);
        leader.log.make_durable(Marks::needed(level, end)).await.map(|()| leader)
    }
}

fn has_had_topics(catalog: &Catalog) -> bool {
    catalog.topics().len() + catalog.deleted().len() > 0
}

fn highest_level(options: &Options, catalog: &Catalog) -> Durability {
    let topics = catalog.topics().chain(catalog.deleted().iter().map(|deleted| &deleted.topic));
    let levels = topics.map(|topic| topic.settings.durability().unwrap_or(options.durability));
    levels.max().filter(|_| options.shipping().is_some()).unwrap_or(Durability::Async)
}

/// Names this disk, and ends every earlier epoch's chunks where the bucket's run ends.
fn first_manifest(
    options: &Options,
    format: Format,
    leadership: &Leadership,
    shipped: Shipped,
    end: Position,
    is_named: bool,
) -> Manifest {
    let mut contents = shipped.manifest.contents.clone();
    contents.begin_shipping(leadership.epoch, shipped.state.position);
    contents.local_only_until = match () {
        () if !options.offload => Position::MAX,
        () if is_named => contents.local_only_until.min(end),
        () => Position(0),
    };
    Manifest {
        format,
        epoch: leadership.epoch,
        number: 0,
        claim: leadership.token,
        contents,
        state: Arc::new(shipped.state),
    }
}
