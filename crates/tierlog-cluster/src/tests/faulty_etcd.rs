//! An etcd in memory, and one process's way to it: down, or with lost replies and late requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Result, async_trait, err};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::registry::{Lease, Registry, Snapshot, Swap};

#[derive(Default)]
pub struct State {
    pub keys: Snapshot,
    leased: BTreeMap<String, Lease>,
    leases: BTreeMap<Lease, (Duration, Instant)>,
    granted: Lease,
}

impl State {
    pub fn put(&mut self, key: String, value: String) {
        self.keys.revision += 1;
        self.keys.entries.insert(key, (value, self.keys.revision));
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
        self.leased.get(key).copied().into_iter().for_each(|lease| self.revoke(lease));
    }

    /// Goes back to a snapshot, whose leases have lapsed.
    pub fn restore(&mut self, mut keys: Snapshot) {
        keys.entries.retain(|key, _| !key.starts_with(crate::record::MEMBERS));
        *self = Self { keys, granted: self.granted, ..Self::default() };
    }

    pub fn lose_everything(&mut self) {
        *self = Self { granted: self.granted, ..Self::default() };
    }
}

#[derive(Clone)]
pub struct Etcd(watch::Sender<State>);

impl Etcd {
    pub fn start() -> Self {
        let etcd = Self(watch::Sender::default());
        let expiring = etcd.clone();
        tokio::spawn(async move {
            loop {
                sleep(Duration::from_millis(500)).await;
                expiring.with(|state| {
                    let lapsed = state.leases.iter().filter(|(_, (time, since))| since.elapsed() > *time);
                    Vec::from_iter(lapsed.map(|(lease, _)| *lease))
                        .into_iter()
                        .for_each(|lease| state.revoke(lease));
                });
            }
        });
        etcd
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut outcome = None;
        self.0.send_if_modified(|state| {
            let before = state.keys.revision;
            outcome = Some(work(state));
            state.keys.revision != before
        });
        outcome.unwrap()
    }
}

pub struct Link {
    etcd: Etcd,
    pub weather: Mutex<Weather>,
    random: Mutex<fastrand::Rng>,
}

impl Link {
    pub fn new(etcd: &Etcd, random: fastrand::Rng) -> Arc<Self> {
        Arc::new(Self { etcd: etcd.clone(), weather: Mutex::default(), random: random.into() })
    }

    /// A request that has been sent arrives even if its sender dies.
    async fn request<T: Send + 'static>(
        &self,
        apply: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T> {
        let weather = *self.weather.lock();
        let mut random = self.random.lock().fork();
        let etcd = self.etcd.clone();
        let fault = if weather == Weather::Stormy { random.u8(..12) } else { u8::MAX };
        if !matches!(weather, Weather::Down | Weather::Frozen) {
            let delay = Duration::from_millis(random.u64(1..if fault == 0 { 8000 } else { 5 }));
            let arrival = tokio::spawn(async move {
                sleep(delay).await;
                etcd.with(apply)
            });
            if fault > 1 {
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
impl Registry for Link {
    async fn grant(&self, time: Duration) -> Result<Lease> {
        let grant = move |state: &mut State| {
            state.granted += 1;
            state.leases.insert(state.granted, (time, Instant::now()));
            state.granted
        };
        self.request(grant).await
    }

    async fn renew(&self, lease: Lease) -> Result<bool> {
        self.request(move |state| state.leases.get_mut(&lease).map(|it| it.1 = Instant::now()).is_some())
            .await
    }

    async fn revoke(&self, lease: Lease) -> Result<()> {
        self.request(move |state| state.revoke(lease)).await
    }

    async fn read(&self) -> Result<Snapshot> {
        self.request(|state| state.keys.clone()).await
    }

    async fn changed(&self, after: i64) -> Result<()> {
        drop(self.etcd.0.subscribe().wait_for(|state| state.keys.revision > after).await);
        self.request(|_| ()).await
    }

    async fn swap(&self, Swap { expected, key, value, lease }: Swap) -> Result<(bool, Snapshot)> {
        let swap = move |state: &mut State| {
            if lease.is_some_and(|lease| !state.leases.contains_key(&lease)) {
                return Err(err!(Unavailable, "requested lease not found"));
            }
            let is_set = expected
                .iter()
                .all(|(key, value)| state.keys.entries.get(key).map(|it| &it.0) == value.as_ref());
            if is_set {
                state.leased.extend(lease.map(|lease| (key.clone(), lease)));
                state.put(key, value);
            }
            Ok((is_set, state.keys.clone()))
        };
        self.request(swap).await?
    }
}
