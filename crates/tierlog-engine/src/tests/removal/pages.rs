//! Removal from a history so long that the manifest lists its archives through pages.

use std::time::Duration;

use tierlog_core::{Durability, LogId, StorageAdapter};

use super::{new_rig, traces};
use crate::simulation::changelog::{self, Changelog};
use crate::simulation::rig::{each_seed, rest};
use crate::simulation::transactor::TRANSACTION_TIMEOUT;

#[test]
fn archives_are_rewritten_and_merged_across_pages() {
    each_seed(0..2, async |seed| {
        let mut rig = new_rig();
        rig.random = fastrand::Rng::with_seed(seed);
        rig.options.delete_grace = Duration::from_secs(20);
        rig.options.compaction_keys = [10, 1000][seed as usize % 2];
        let broker = rig.start_empty().await;
        // With no delay, a page fills before the next look for small archives.
        *broker.process.link.one_way_ms.lock() = 0..1;
        let log = broker.reader(LogId(0)).unwrap().log().clone();
        let random = &mut rig.random;
        // The topics share archives until each is first compacted.
        let mut changelogs = Changelog::create_all(&*broker, Durability::Async).await;
        for _ in 0..3 {
            for _ in 0..50 {
                for changelog in &mut changelogs {
                    match random.u8(..4) {
                        // A transaction may have timed out.
                        0 => drop(changelog.transact(&*broker, random).await),
                        1 => changelog.write(&*broker, random).await.unwrap(),
                        _ => {}
                    }
                }
                broker.offload(true).await.unwrap();
            }
            assert!(log.manifest().contents.archives.children[0].height > 0);
            for _ in 0..20 {
                changelogs[random.usize(..3)].step(&*broker, random).await;
            }
        }
        rest(TRANSACTION_TIMEOUT.as_secs() + 2).await;
        assert!(changelog::settle(&mut changelogs, &*broker).await);
        rest(90).await;
        let traces = traces(&rig, &broker).await;
        for changelog in &changelogs {
            changelog.check(&*broker).await;
            changelog.check_gone(&traces);
        }
        let report = rig.verify().await.unwrap();
        assert!(report.is_sound(), "{report:?}");
    });
}
