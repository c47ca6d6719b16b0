//! Faults of the clock, the bucket and the disk, while a broker keeps running.

use tierlog_core::limits;

use super::Simulation;
use crate::simulation::faulty_bucket::{Weather, size_of_data};
use crate::simulation::rig::{Broker, rest};

impl Simulation {
    pub(super) fn inject_fault(&mut self, broker: &Broker) {
        let process = &broker.process;
        self.is_fault_free = false;
        match self.rig.random.u8(..10) {
            0..3 => process.link.set(Weather::Stormy),
            3..5 => process.link.set(Weather::Down),
            5 => {
                let folder = ["", "commitlog", "consumequeue", "index"][self.rig.random.usize(..4)];
                process.disk.state.lock().full_for = Some(folder);
            }
            6 => process.disk.state.lock().fails_next_fsync = true,
            _ => self.ease_faults(broker, Weather::Calm),
        }
    }

    /// Repairs the disk and makes room in the bucket. A broker that has met a fault gets `weather` from now on.
    pub(super) fn ease_faults(&self, broker: &Broker, weather: Weather) {
        broker.process.link.set(if self.is_fault_free { Weather::Calm } else { weather });
        *broker.process.link.capacity.lock() = None;
        let mut disk = broker.process.disk.state.lock();
        disk.full_for = None;
        disk.fails_next_fsync = false;
    }

    /// The clock jumps ahead, by far more than any retention or grace here, and comes back.
    pub(super) async fn write_under_a_wrong_clock(&mut self, broker: &Broker) {
        // A longer jump would make the broker forget its idempotent producers.
        broker.process.host.set_clock_error_ms(limits::PRODUCER_IDLE_MS / 2);
        self.write_to_every_partition(broker).await;
        rest(self.rig.random.u64(..40)).await;
        broker.process.host.set_clock_error_ms(0);
    }

    /// Leaves little or no room in the bucket until faults are next eased, and gives retention the time to act.
    pub(super) async fn fill_bucket(&mut self, broker: &Broker) {
        self.is_fault_free = false;
        let room = [0, 20_000][self.rig.random.usize(..2)];
        let capacity = size_of_data(&self.rig.objects).await + room;
        *broker.process.link.capacity.lock() = Some(capacity);
        self.write_to_every_partition(broker).await;
        rest([30, 100, 300][self.rig.random.usize(..3)]).await;
    }
}
