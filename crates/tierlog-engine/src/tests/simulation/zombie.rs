//! A leader that is being replaced and does not know it. Whatever it acknowledges, its successor must have.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{ErrorKind, PartitionId, StorageAdapter};
use tokio::time::sleep;

use super::Simulation;
use super::acks::Write;
use super::records::Batch;
use super::workload::Accepted;
use crate::simulation::faulty_bucket::Weather;
use crate::simulation::faulty_disk::Disk;
use crate::simulation::rig::Broker;

/// A batch that is to be sent after a pause.
struct Planned {
    pause: Duration,
    index: usize,
    partition: PartitionId,
    batch: Batch,
}

impl Simulation {
    /// Starts a broker while the zombie takes writes, so that its chunks race with the new leader's stop.
    pub(super) async fn start_beside(&mut self, zombie: &Broker, disk: Arc<Disk>) -> Broker {
        let planned = self.plan_writes(12);
        if self.rig.random.u8(..4) == 0 {
            // Its archive is then uploaded before the failover, and has its manifest land afterwards.
            *zombie.process.link.refused.lock() = Some("tail/");
            zombie.process.link.hold("meta/0/manifests");
            for accepted in send_all(zombie, self.plan_writes(2)).await {
                self.note_accepted(zombie, accepted);
            }
            let _ = tokio::time::timeout(Duration::from_millis(500), zombie.offload(false)).await;
        }
        let (accepted, new) = tokio::join!(send_all(zombie, planned), self.start_broker(disk));
        for accepted in accepted {
            self.note_accepted(zombie, accepted);
        }
        new
    }

    /// Lets the zombie reach the bucket again, writes to it until it learns that it is fenced, and waits for that.
    pub(super) async fn wake_zombie(&mut self, zombie: &Broker) {
        let link = &zombie.process.link;
        link.release();
        link.set(Weather::Calm);
        *link.refused.lock() = None;
        zombie.process.life.survives(self.change_acls(zombie)).await;
        for Accepted { index, batch, base_offset, durable, .. } in send_all(zombie, self.plan_writes(4)).await
        {
            self.acks.watch(zombie, index, Write::batch(base_offset, &batch.records), durable);
        }
        if let Some(reason) = zombie.process.life.survives(zombie.stopped()).await {
            assert_eq!(reason.kind(), ErrorKind::Fenced);
        }
        // The last acknowledgements are still to be polled.
        sleep(Duration::from_millis(1)).await;
    }

    /// Most go to the topic that waits for the bucket.
    fn plan_writes(&mut self, count: usize) -> Vec<Planned> {
        let safest = self.partitions.iter().position(|partition| partition.topic == super::SAFEST).unwrap();
        let random = &mut self.rig.random;
        let mut plan_one = || {
            let index = if random.u8(..4) > 0 { safest } else { random.usize(..self.partitions.len()) };
            let pause = Duration::from_millis(random.u64(..60));
            Planned {
                pause,
                index,
                partition: self.partitions[index].id,
                batch: self.generator.batch(random),
            }
        };
        (0..count).map(|_| plan_one()).collect()
    }
}

/// Gives those that were accepted.
async fn send_all(zombie: &Broker, planned: Vec<Planned>) -> Vec<Accepted> {
    let mut accepted = Vec::new();
    for Planned { pause, index, partition, batch } in planned {
        sleep(pause).await;
        let sent = zombie.process.life.survives(Accepted::send(zombie, index, partition, batch)).await;
        accepted.extend(sent.and_then(Result::ok));
    }
    accepted
}
