//! One removal of each kind, cut short at each step.

use std::time::Duration;

use tierlog_core::{Durability, StorageAdapter};

use super::{UNTIL_DELETED, new_rig, traces};
use crate::simulation::changelog::{self, Changelog};
use crate::simulation::copies::Restore;
use crate::simulation::rig::{Broker, Rig, each_seed, rest};
use crate::simulation::transactor::TRANSACTION_TIMEOUT;

/// A removal takes fewer disk operations and requests than this.
const STEPS: u64 = 450;

/// The same broker each time, with archives and a tail that have plain and transactional records.
async fn with_history() -> (Rig, Broker, Vec<Changelog>) {
    let mut rig = new_rig();
    rig.options.compaction_keys = 8;
    rig.options.delete_grace = Duration::from_secs(2);
    let broker = rig.start_empty().await;
    let mut changelogs = Changelog::create_all(&*broker, Durability::Bucket).await;
    changelogs.remove(1);
    for is_archived in [true, false] {
        for changelog in &mut changelogs {
            for _ in 0..3 {
                changelog.write(&*broker, &mut rig.random).await.unwrap();
                changelog.transact(&*broker, &mut rig.random).await.unwrap();
            }
        }
        if is_archived {
            broker.offload(false).await.unwrap();
        }
    }
    (rig, broker, changelogs)
}

async fn remove(broker: &Broker, changelogs: &mut [Changelog], random: &mut fastrand::Rng) {
    for changelog in changelogs {
        // They fail once the broker is dead.
        let _ = changelog.trim(&**broker, random).await;
        let _ = changelog.compact(&**broker).await;
        let _ = changelog.erase(&**broker, random).await;
    }
    rest(10).await;
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_bucket_after_any_request_restores() {
    let (mut rig, broker, mut changelogs) = with_history().await;
    rig.start_copying(&changelogs, usize::MAX);
    let life = &broker.process.life;
    life.die_after(STEPS);
    life.survives(remove(&broker, &mut changelogs, &mut rig.random)).await.expect("it takes more steps");
    assert!(rig.check_copies(Restore::AsLeader).await > 50);
}

/// Any `STEPS` seeds in a row try every step.
#[test]
fn the_next_broker_finishes_a_removal_that_was_killed_at_any_step() {
    each_seed(0..40, async |seed| {
        let (mut rig, broker, mut changelogs) = with_history().await;
        let life = &broker.process.life;
        life.die_after(seed * 11 % STEPS);
        life.survives(remove(&broker, &mut changelogs, &mut rig.random)).await;

        let disk = broker.kill().await;
        disk.lose_power(&mut fastrand::Rng::with_seed(seed));
        let next = if seed % 3 == 0 { rig.start_empty().await } else { rig.start(&disk).await.unwrap() };
        for changelog in &changelogs {
            changelog.check(&*next).await;
        }
        rest(TRANSACTION_TIMEOUT.as_secs() + 2).await;
        assert!(changelog::settle(&mut changelogs, &*next).await);
        rest(UNTIL_DELETED).await;
        let traces = traces(&rig, &next).await;
        changelogs.iter().for_each(|changelog| changelog.check_gone(&traces));
    });
}
