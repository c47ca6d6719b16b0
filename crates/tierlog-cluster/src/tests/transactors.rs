//! The transactional producers of the simulation. They write across logs, through any broker.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Durability, StorageAdapter, TransactionProtocol};
use tierlog_engine::simulation::transactor::Transactor;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::clients::Clients;
use super::world::TestBroker;

pub const TOPIC: &str = "ledger";
pub const PARTITIONS: u32 = 3;

pub struct Transactors(Vec<Arc<Mutex<Transactor>>>);

impl Transactors {
    /// Whatever the topic's `level` is, a transaction in a cluster meets `replica`.
    pub async fn start(
        broker: &TestBroker,
        level: Durability,
        clients: &Arc<Clients>,
        tasks: &mut JoinSet<()>,
        random: &mut fastrand::Rng,
    ) -> Self {
        let partitions = broker.create(TOPIC, PARTITIONS, &[("durability", level.name())]).await;
        let partitions = Vec::from_iter(partitions.into_iter().map(|id| (id, Durability::Replica)));
        let ids = [("old", TransactionProtocol::Explicit), ("new", TransactionProtocol::Implicit)];
        let all =
            ids.map(|(id, protocol)| Arc::new(Mutex::new(Transactor::new(id, protocol, partitions.clone()))));
        for transactor in &all {
            tasks.spawn(run(transactor.clone(), clients.clone(), random.fork()));
        }
        Self(all.into())
    }

    /// For a restored backup, which may lack any transaction, but only whole.
    pub async fn check_are_whole_in(&self, storage: &dyn StorageAdapter) {
        for transactor in &self.0 {
            transactor.lock().await.model.forget_acknowledgements();
        }
        self.check(storage).await;
    }

    pub async fn check(&self, storage: &dyn StorageAdapter) {
        for transactor in &self.0 {
            transactor.lock().await.check(storage).await;
        }
    }
}

async fn run(transactor: Arc<Mutex<Transactor>>, clients: Arc<Clients>, mut random: fastrand::Rng) {
    let mut transactor = transactor.lock().await;
    let mut is_enabled = true;
    // A run in which nothing commits would prove nothing, and so does not end.
    while clients.is_running() || (is_enabled && !transactor.model.has_committed()) {
        // A step fails at a broker that does not lead its log, and is taken again at another.
        let broker = clients.pick_broker(&mut random, 100).await;
        is_enabled = broker.transactions().unwrap().check_enabled().is_ok();
        let work = async {
            // As FindCoordinator does, this gives the id a log.
            let _ = broker.joined.cluster.coordinator(&transactor.id).await;
            match random.u8(..100) {
                0 => transactor.check_a_read(&**broker, &mut random).await,
                _ => transactor.step(&**broker, &mut random).await,
            }
        };
        let _ = timeout(Duration::from_secs(10), broker.life.survives(work)).await;
    }
}
