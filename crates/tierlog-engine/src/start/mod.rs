//! Becoming a log's owner: claim it, read the bucket, recover the disk, join the two, and commit the result.

mod bucket;
mod claim;
mod disk;
mod rescue;

use std::sync::Arc;

use tierlog_bucket::{Backoff, CatalogLog, Host, Ownership, Store};
use tierlog_core::parts::Catalog;
use tierlog_core::{Durability, Error, ErrorKind, Position, Result, err};
use tierlog_local::{DataDir, DiskHook, Identity};

pub(crate) use self::bucket::{Shipped, lost_manifest};
use crate::Options;
use crate::log::{Log, Marks, Parts};
use crate::owner::Owner;
use crate::state::Manifest;

const JOB: &str = "starting";

/// What to do on finding that records which were once durable are in neither tier.
pub(crate) enum Losses {
    Refuse,
    /// Go on, and note each.
    Accept(Vec<String>),
}

impl Losses {
    fn meet(&mut self, loss: Error) -> Result<()> {
        match self {
            Self::Refuse => return Err(err!(Damaged, "{loss}; put it back, or run tierlog repair")),
            Self::Accept(met) => met.push(loss.to_string()),
        }
        Ok(())
    }
}

/// Repeats a step for as long as the bucket is unreachable, and says so meanwhile.
pub(crate) async fn patiently<T, F: Future<Output = Result<T>>>(
    options: &Options,
    step: impl Fn() -> F,
) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match step().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                options.problems.report(JOB, format_args!("waiting for the bucket: {error}"));
                backoff.pause().await;
            }
            Err(error) => return Err(error),
            Ok(done) => {
                options.problems.clear(JOB);
                return Ok(done);
            }
        }
    }
}

pub(crate) async fn own(
    options: Options,
    host: Host,
    hook: Option<Arc<dyn DiskHook>>,
    losses: &mut Losses,
) -> Result<(Arc<Owner>, Identity)> {
    options.check()?;
    let store = Store::connect(&options.bucket, host.clone(), true)?.reporting_to(&options.problems);
    let path = options.data_dir.clone();
    let open = move || DataDir::open(&path, hook).and_then(|dir| Ok((dir.identity()?, dir)));
    let (identity, dir) = host.blocking(open).await?;
    let (ownership, mut identity) = claim::stake(&options, &store, &dir, identity).await?;

    let read = || futures_util::future::try_join(bucket::read(&ownership), CatalogLog::load(&store));
    let (shipped, catalog) = patiently(&options, read).await?;
    let is_named = shipped.check_against(&identity, &catalog.read(), &store)?;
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

    let joining = disk::Joining { options: &options, store: &store, dir: &dir, shipped: &shipped };
    let (mut state, mut view) = joining.join(is_named, losses).await?;
    state.check_against(&catalog.read())?;
    // Reads pass over these, so they must not be used again, even if no later record shows that they were.
    for (id, offsets) in &shipped.manifest.contents.given_up {
        let shard = state.shards.entry(*id).or_default();
        shard.next = shard.next.max(offsets.end);
    }

    // From here on the disk holds the log, whichever of the two manifests turns out to be the newest.
    identity.claims.push(ownership.token);
    let (saving, saved, noted) = (dir.clone(), state.clone(), identity.clone());
    let save = move || {
        saving.save_checkpoint(&saved)?;
        saving.reset_synced(saved.position)?;
        saving.save_identity(&noted)
    };
    host.blocking(save).await?;
    view.manifest = Arc::new(first_manifest(&options, &ownership, shipped, state.position, is_named));
    let encoded = view.manifest.encode();
    let commit = || async {
        view.manifest.write(&ownership, encoded.clone()).await?;
        ownership.check().await
    };
    patiently(&options, commit).await?;
    let identity = Identity { epoch: ownership.epoch, claims: vec![ownership.token], ..identity };
    let (saving, noted) = (dir.clone(), identity.clone());
    host.blocking(move || saving.save_identity(&noted)).await?;

    let (end, level) = (state.position, highest_level(&options, &catalog.read()));
    let owner =
        Owner::start(Log::new(Parts { options, store, catalog, dir, state, view, reads: None }), ownership);
    // The disk may have records that were never shipped, which readers of such topics must not see.
    owner.log.make_durable(Marks::needed(level, end)).await?;
    Ok((owner, identity))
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
    ownership: &Ownership,
    shipped: Shipped,
    end: Position,
    is_named: bool,
) -> Manifest {
    let mut contents = shipped.manifest.contents.clone();
    contents.begin_shipping(ownership.epoch, shipped.state.position);
    contents.local_only_until = match () {
        () if !options.offload => Position::MAX,
        () if is_named => contents.local_only_until.min(end),
        () => Position(0),
    };
    Manifest {
        epoch: ownership.epoch,
        number: 0,
        claim: ownership.token,
        contents,
        state: Arc::new(shipped.state),
    }
}
