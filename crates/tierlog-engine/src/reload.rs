//! Giving a newer manifest to a log that another process leads.

use std::sync::Arc;

use tierlog_core::{Result, err};

use crate::log::{Log, Role};
use crate::remote::{RemoteTier, with_trimmed};
use crate::retry::for_caller;
use crate::state::Manifest;

/// The newest manifest. A leader has it already, and any other log adopts what the bucket has.
///
/// Without it, a reader cannot tell an object that is lost from one that the leader has replaced.
pub(crate) async fn reload_manifest(log: &Log, remote: &RemoteTier) -> Result<Arc<Manifest>> {
    if log.role() != Role::Leader {
        let loading = for_caller(remote.store(), load(remote.clone(), log.role()));
        let newest = loading.await.map_err(|error| log.explain(error))?;
        log.update(|locked| locked.adopt_manifest(newest));
    }
    Ok(log.manifest())
}

async fn load(remote: RemoteTier, role: Role) -> Result<Arc<Manifest>> {
    let newest = remote.newest_manifest().await?;
    match role {
        Role::PointInTime { with_trimmed: true } => with_trimmed(&remote, &newest).await,
        // A fenced leader may have written it after the new leader read the log, and it would then not count.
        Role::Follower if remote.is_fenced(newest.epoch).await? => {
            Err(err!(Unavailable, "a broker is taking over {}", remote.store()))
        }
        _ => Ok(Arc::new(newest)),
    }
}
