//! One process's connection to a bucket in memory. It can be slow, down, full or frozen, lose replies, and deliver
//! requests late.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tierlog_core::async_trait;
use tokio::sync::watch;
use tokio::time::sleep;

use super::life::Life;

/// How well a link works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weather {
    #[default]
    Calm,
    /// One request in five is refused, loses its reply, or lands long after it has failed.
    Stormy,
    Down,
    /// Requests and replies wait until it changes.
    Frozen,
}

/// What goes wrong with one request on a stormy link.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Refused,
    /// It fails, and is applied up to 30 seconds later.
    AppliedLate,
    ReplyLost,
}

/// Called after each change to the bucket.
type Watcher = Box<dyn FnMut(&InMemory) + Send>;

#[derive(Clone)]
pub struct Link {
    objects: Arc<InMemory>,
    life: Arc<Life>,
    random: Arc<Mutex<fastrand::Rng>>,
    weather: watch::Sender<Weather>,
    /// Changes to keys that start with this wait on the network.
    held: watch::Sender<Option<&'static str>>,
    /// Changes to keys that start with this are refused.
    pub refused: Arc<Mutex<Option<&'static str>>>,
    /// How many bytes the bucket holds before it refuses more. Keys under `meta/` always have room.
    pub capacity: Arc<Mutex<Option<u64>>>,
    pub watcher: Arc<Mutex<Option<Watcher>>>,
    /// How long a request or a reply is on the network.
    pub one_way_ms: Arc<Mutex<Range<u64>>>,
}

impl Link {
    pub fn new(objects: &Arc<InMemory>, life: &Arc<Life>, seed: u64) -> Self {
        Self {
            objects: objects.clone(),
            life: life.clone(),
            random: Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))),
            weather: watch::Sender::default(),
            held: watch::Sender::default(),
            refused: Arc::default(),
            capacity: Arc::default(),
            watcher: Arc::default(),
            one_way_ms: Arc::new(Mutex::new(1..20)),
        }
    }

    pub fn set(&self, weather: Weather) {
        self.weather.send_replace(weather);
    }

    /// Keeps changes to keys that start with `prefix` from arriving, until they are released.
    pub fn hold(&self, prefix: &'static str) {
        self.held.send_replace(Some(prefix));
    }

    pub fn release(&self) {
        self.held.send_replace(None);
    }

    async fn wait_while_held(&self, key: &Path) {
        let is_free = |held: &Option<&str>| held.is_none_or(|prefix| !key.as_ref().starts_with(prefix));
        self.held.subscribe().wait_for(is_free).await.unwrap();
    }

    fn pick_fault(&self) -> Option<Fault> {
        match self.random.lock().u8(..15) {
            0 => Some(Fault::Refused),
            1 => Some(Fault::AppliedLate),
            2 => Some(Fault::ReplyLost),
            _ => None,
        }
    }

    /// Waits for as long as a request or a reply is on the network.
    async fn wait_one_way(&self) {
        let millis = self.random.lock().u64(self.one_way_ms.lock().clone());
        sleep(Duration::from_millis(millis)).await;
        self.weather.subscribe().wait_for(|weather| *weather != Weather::Frozen).await.unwrap();
    }

    /// Sends a request, which arrives even if its sender then dies. `changed` is the key that it writes or deletes.
    async fn request<T, F>(&self, changed: Option<&Path>, apply: impl FnOnce(Arc<InMemory>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let failure = || Error::Generic { store: "faulty", source: io::Error::other("injected").into() };
        let weather = *self.weather.borrow();
        let fault = if weather == Weather::Stormy { self.pick_fault() } else { None };
        let is_refused =
            self.refused.lock().zip(changed).is_some_and(|(start, key)| key.as_ref().starts_with(start));
        let is_alive = self.life.step();
        if !is_alive || weather == Weather::Down || is_refused || fault == Some(Fault::Refused) {
            self.wait_one_way().await;
            return Err(failure());
        }
        let is_late = fault == Some(Fault::AppliedLate);
        let delay = Duration::from_millis(if is_late { self.random.lock().u64(..30_000) } else { 0 });
        let link = self.clone();
        let applied = apply(self.objects.clone());
        let changed = changed.cloned();
        let arrival = tokio::spawn(async move {
            sleep(delay).await;
            link.wait_one_way().await;
            if let Some(key) = &changed {
                link.wait_while_held(key).await;
            }
            let outcome = applied.await;
            if changed.is_some()
                && let Some(watcher) = link.watcher.lock().as_mut()
            {
                watcher(&link.objects);
            }
            outcome
        });
        let outcome = if is_late { Err(failure()) } else { arrival.await.unwrap() };
        self.wait_one_way().await;
        if fault == Some(Fault::ReplyLost) || self.life.is_over() { Err(failure()) } else { outcome }
    }
}

/// The size of the objects outside `meta/`.
pub async fn size_of_data(objects: &InMemory) -> u64 {
    let listed: Vec<_> = objects.list(None).try_collect().await.unwrap();
    let data = listed.iter().filter(|object| !object.location.as_ref().starts_with("meta/"));
    data.map(|object| object.size).sum()
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the bucket")
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for Link {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let key = location.clone();
        // Copy the bytes, as a network would. Otherwise the object would share the sender's memory-mapped file.
        let payload = payload.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let capacity = self.capacity.lock().filter(|_| !key.as_ref().starts_with("meta/"));
        let put = |to: Arc<InMemory>| async move {
            if let Some(capacity) = capacity
                && size_of_data(&to).await + payload.len() as u64 > capacity
            {
                let source = io::Error::from(io::ErrorKind::StorageFull).into();
                return Err(Error::Generic { store: "faulty", source });
            }
            to.put_opts(&key, payload.into(), options).await
        };
        self.request(Some(location), put).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let key = location.clone();
        self.request(Some(location), |to| async move { to.put_multipart_opts(&key, options).await }).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let key = location.clone();
        self.request(None, |from| async move { from.get_opts(&key, options).await }).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let link = self.clone();
        let delete = move |key: Path| {
            let link = link.clone();
            let named = key.clone();
            async move {
                link.request(Some(&named), |from| async move { from.delete(&key).await.map(|()| key) }).await
            }
        };
        locations.map_ok(delete).try_buffered(1000).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let link = self.clone();
        let prefix = prefix.cloned();
        let listed =
            async move { link.request(None, |from| async move { Ok(from.list(prefix.as_ref())) }).await };
        stream::once(listed).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("the engine lists no folders")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the engine copies no objects")
    }
}
