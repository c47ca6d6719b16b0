//! An etcd in memory, and one process's link to it, which can be down, lose replies and delay requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Result, async_trait, err};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::etcd::{CompareAndSwap, Condition, Entry, Etcd, Lease, Revision, Snapshot};
use crate::metadata::BROKERS_PREFIX;

#[derive(Default)]
pub struct EtcdState {
    pub keys: Snapshot,
    leased: BTreeMap<String, Lease>,
    leases: BTreeMap<Lease, LeaseTimer>,
    granted: Lease,
}

struct LeaseTimer {
    time: Duration,
    renewed: Instant,
}

impl EtcdState {
    pub fn put(&mut self, key: String, value: String) {
        self.keys.revision += 1;
        self.keys.entries.insert(key, Entry { value, modified: self.keys.revision });
    }

    fn revoke(&mut self, lease: Lease) {
        self.leases.remove(&lease);
        for (key, _) in self.leased.extract_if(.., |_, of| *of == lease) {
            self.keys.revision += 1;
            self.keys.entries.remove(&key);
        }
    }

    /// Ends the lease of a key before its time.
    pub fn expire(&mut self, key: &str) {
        if let Some(&lease) = self.leased.get(key) {
            self.revoke(lease);
        }
    }

    fn expire_overdue_leases(&mut self) {
        let overdue = self.leases.iter().filter(|(_, timer)| timer.renewed.elapsed() > timer.time);
        for lease in Vec::from_iter(overdue.map(|(lease, _)| *lease)) {
            self.revoke(lease);
        }
    }

    /// Goes back to a snapshot, whose leases have lapsed.
    pub fn restore(&mut self, mut keys: Snapshot) {
        keys.entries.retain(|key, _| !key.starts_with(BROKERS_PREFIX));
        *self = Self { keys, granted: self.granted, ..Self::default() };
    }

    pub fn lose_everything(&mut self) {
        *self = Self { granted: self.granted, ..Self::default() };
    }
}

#[derive(Clone)]
pub struct FaultyEtcd {
    state: watch::Sender<EtcdState>,
}

impl FaultyEtcd {
    pub fn start() -> Self {
        let etcd = Self { state: watch::Sender::default() };
        let expiring = etcd.clone();
        tokio::spawn(async move {
            loop {
                sleep(Duration::from_millis(500)).await;
                expiring.with(EtcdState::expire_overdue_leases);
            }
        });
        etcd
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut EtcdState) -> T) -> T {
        let mut outcome = None;
        self.state.send_if_modified(|state| {
            let before = state.keys.revision;
            outcome = Some(work(state));
            state.keys.revision != before
        });
        outcome.unwrap()
    }
}

pub struct EtcdLink {
    etcd: FaultyEtcd,
    pub weather: Mutex<Weather>,
    random: Mutex<fastrand::Rng>,
}

impl EtcdLink {
    pub fn new(etcd: &FaultyEtcd, random: fastrand::Rng) -> Arc<Self> {
        Arc::new(Self { etcd: etcd.clone(), weather: Mutex::default(), random: random.into() })
    }

    /// A request that has been sent arrives even if its sender dies.
    async fn request<T: Send + 'static>(
        &self,
        apply: impl FnOnce(&mut EtcdState) -> T + Send + 'static,
    ) -> Result<T> {
        let weather = *self.weather.lock();
        let mut random = self.random.lock().fork();
        let etcd = self.etcd.clone();
        let roll = if weather == Weather::Stormy { random.u8(..12) } else { u8::MAX };
        let is_late = roll == 0;
        let loses_reply = roll <= 1;
        if !matches!(weather, Weather::Down | Weather::Frozen) {
            let max_delay_ms = if is_late { 8000 } else { 5 };
            let delay = Duration::from_millis(random.u64(1..max_delay_ms));
            let arrival = tokio::spawn(async move {
                sleep(delay).await;
                etcd.with(apply)
            });
            if !loses_reply {
                let outcome = arrival.await.unwrap();
                sleep(Duration::from_millis(random.u64(1..5))).await;
                return Ok(outcome);
            }
        }
        sleep(Duration::from_millis(700)).await;
        Err(err!(Unavailable, "etcd gave no answer"))
    }
}

#[async_trait]
impl Etcd for EtcdLink {
    async fn grant(&self, time: Duration) -> Result<Lease> {
        let grant = move |state: &mut EtcdState| {
            state.granted += 1;
            state.leases.insert(state.granted, LeaseTimer { time, renewed: Instant::now() });
            state.granted
        };
        self.request(grant).await
    }

    async fn renew(&self, lease: Lease) -> Result<bool> {
        let renew = move |state: &mut EtcdState| {
            let Some(timer) = state.leases.get_mut(&lease) else { return false };
            timer.renewed = Instant::now();
            true
        };
        self.request(renew).await
    }

    async fn revoke(&self, lease: Lease) -> Result<()> {
        self.request(move |state| state.revoke(lease)).await
    }

    async fn read(&self) -> Result<Snapshot> {
        self.request(|state| state.keys.clone()).await
    }

    async fn changed(&self, after: Revision) -> Result<()> {
        drop(self.etcd.state.subscribe().wait_for(|state| state.keys.revision > after).await);
        self.request(|_| ()).await
    }

    async fn compare_and_swap(&self, swap: CompareAndSwap) -> Result<(bool, Snapshot)> {
        let CompareAndSwap { conditions, key, value, lease } = swap;
        let swap = move |state: &mut EtcdState| {
            if lease.is_some_and(|lease| !state.leases.contains_key(&lease)) {
                return Err(err!(Unavailable, "requested lease not found"));
            }
            let holds = |Condition { key, value }: &Condition| {
                state.keys.entries.get(key).map(|entry| &entry.value) == value.as_ref()
            };
            let is_set = conditions.iter().all(holds);
            if is_set {
                state.leased.extend(lease.map(|lease| (key.clone(), lease)));
                state.put(key, value);
            }
            Ok((is_set, state.keys.clone()))
        };
        self.request(swap).await?
    }
}
