//! A server on a free port.

use std::net::SocketAddr;
use std::sync::Arc;

use tierlog_auth::Auth;
use tierlog_core::{NewShards, Topic, TopicChange};
use tierlog_kafka::{Coordinator, Listener, Options, serve};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::faulty::{Faulty, Restart};
use crate::prelude::*;

/// How long anything may take on a loaded machine.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server<S: ?Sized = Faulty> {
    pub address: SocketAddr,
    pub storage: Arc<S>,
    pub groups: Arc<Coordinator>,
    pub stop: CancellationToken,
    pub serving: JoinHandle<()>,
}

impl Server {
    /// With the defaults, and a topic `t` of two partitions.
    pub async fn start() -> Self {
        Self::with(|_| ()).await
    }

    pub async fn with(configure: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        configure(&mut options);
        let server = Self::over(Arc::new(Faulty::new().await), Auth::default(), options).await;
        server.create("t", 2).await;
        server
    }

    /// The same with no faults to inject, and all that the engine can do.
    pub async fn whole() -> Self {
        let server = Self::over_engine_of(Faulty::new().await, Auth::default()).await;
        server.create("t", 2).await;
        server
    }

    /// The next such server on the same disk.
    pub async fn again(self) -> Self {
        Self::over_engine_of(self.finish().await.after(Restart::Stopped).await, Auth::default()).await
    }

    pub async fn over_engine_of(storage: Faulty, auth: Auth) -> Self {
        let engine = storage.engine();
        Self::serving(Arc::new(storage), engine, auth, Options::default()).await
    }

    /// The next server on the same bucket.
    pub async fn after(self, restart: Restart) -> Self {
        let storage = self.finish().await.after(restart).await;
        Self::over(Arc::new(storage), Auth::default(), Options::default()).await
    }
}

impl<S: StorageAdapter> Server<S> {
    pub async fn over(storage: Arc<S>, auth: Auth, options: Options) -> Self {
        Self::serving(storage.clone(), storage, auth, options).await
    }
}

impl Server<dyn StorageAdapter> {
    /// With the defaults, over a back end that nothing wraps.
    #[cfg(target_os = "linux")]
    pub async fn directly_over(storage: Arc<dyn StorageAdapter>) -> Self {
        Self::serving(storage.clone(), storage, Auth::default(), Options::default()).await
    }
}

impl<S: StorageAdapter + ?Sized> Server<S> {
    /// `storage` and `adapter` are the same back end, as the test and as the server hold it.
    async fn serving(
        storage: Arc<S>,
        adapter: Arc<dyn StorageAdapter>,
        auth: Auth,
        options: Options,
    ) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let groups = Arc::default();
        let stop = CancellationToken::new();
        let listeners = vec![Listener::new(socket, None)];
        let serving =
            tokio::spawn(serve(listeners, adapter, auth, Arc::clone(&groups), options, stop.clone()));
        Self { address, storage, groups, stop, serving }
    }

    pub async fn client(&self) -> Client {
        Client::connect(self.address).await
    }

    pub async fn create(&self, topic: &str, partitions: u32) -> Arc<Topic> {
        let shards = NewShards::UpTo(partitions);
        let change = TopicChange::Create { topic: topic.to_owned(), shards, settings: Default::default() };
        self.storage.change_topic(change).await.unwrap()
    }

    /// Stops it, and gives its storage.
    pub async fn finish(self) -> Arc<S> {
        self.stop.cancel();
        self.serving.await.unwrap();
        self.storage
    }
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, wait).await.expect("the condition comes true");
}
