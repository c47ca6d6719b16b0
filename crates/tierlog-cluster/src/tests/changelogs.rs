//! The clients of the simulation that compact, erase and purge. They work through any broker, and move their
//! partitions often, since a partition with records in several logs is the hard case.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Durability, NodeId};
use tierlog_engine::simulation::changelog::{self, Changelog};
use tierlog_engine::simulation::entries::wait_for_erasures;
use tierlog_engine::simulation::rig::rest;
use tierlog_engine::simulation::traces::Traces;
use tierlog_server::cluster::AdminCommand;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::clients::Clients;
use super::world::World;

/// Those whose clients have stopped.
pub struct Changelogs(Arc<Mutex<Vec<Changelog>>>);

impl Changelogs {
    pub async fn start(world: &mut World, clients: &Arc<Clients>, tasks: &mut JoinSet<()>) -> Self {
        let changelogs = Changelog::create_all(&**world.any(), Durability::Replica).await;
        world.rig.start_copying(&changelogs, 3);
        let stopped = Arc::<Mutex<Vec<Changelog>>>::default();
        for changelog in changelogs {
            let work = run(changelog, clients.clone(), world.rig.random.fork());
            let stopped = stopped.clone();
            tasks.spawn(async move {
                let changelog = work.await;
                stopped.lock().push(changelog);
            });
        }
        Self(stopped)
    }

    /// Removes all that can be removed, and checks that its bytes leave the bucket and every disk.
    pub async fn settle(self, world: &mut World) -> Vec<Changelog> {
        let mut changelogs = std::mem::take(&mut *self.0.lock());
        let broker = world.any();
        if changelog::settle(&mut changelogs, &**broker).await {
            watch_compaction_after_moves(world, &mut changelogs).await;
            wait_for_erasures(&**broker).await;
            let traces = world.traces().await;
            changelogs.iter().for_each(|changelog| changelog.check_gone(&traces));
        }
        changelogs
    }
}

impl World {
    pub async fn traces(&self) -> Traces {
        Traces::of(&self.rig, &Vec::from_iter(self.disks.values().map(|disk| &**disk))).await
    }
}

/// Unless they are asked, earlier logs compact well after the present one. Its tombstones must wait for them. This
/// lasts until the objects that were replaced before it are deleted.
async fn watch_compaction_after_moves(world: &mut World, changelogs: &mut [Changelog]) {
    let broker = world.any();
    let cluster = &broker.joined.cluster;
    for changelog in &mut *changelogs {
        let partition = changelog.model.lock().partition;
        let to = NodeId(cluster.leader(partition).unwrap().node_id.0 % 3 + 1);
        cluster
            .execute(AdminCommand::Move { topic: changelog.topic.into(), partition: 0, to })
            .await
            .unwrap();
        for _ in 0..5 {
            changelog.write(&**broker, &mut world.rig.random).await.unwrap();
        }
    }
    broker.offload(false).await.unwrap();
    for _ in 0..(world.rig.options.delete_grace.as_secs() + 25) / 5 {
        rest(5).await;
        for changelog in &*changelogs {
            changelog.check(&**broker).await;
        }
    }
}

async fn run(mut changelog: Changelog, clients: Arc<Clients>, mut random: fastrand::Rng) -> Changelog {
    while clients.is_running() {
        let broker = clients.pick_broker(&mut random, 400).await;
        let cluster = &broker.joined.cluster;
        let work = async {
            // As FindCoordinator does, this gives the transactional id a log.
            let _ = cluster.coordinator(changelog.topic).await;
            if random.u8(..25) > 0 {
                return changelog.step(&**broker, &mut random).await;
            }
            let to = NodeId(random.i32(1..=3));
            // Faults may make it fail.
            let _ =
                cluster.execute(AdminCommand::Move { topic: changelog.topic.into(), partition: 0, to }).await;
        };
        let _ = timeout(Duration::from_secs(10), broker.life.survives(work)).await;
    }
    changelog
}
