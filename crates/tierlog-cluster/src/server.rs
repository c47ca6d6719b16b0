//! Answering other brokers. A request is answered from this broker's own logs, and is not forwarded to a third.
//! A commit or a move may still ask a third broker a question of its own.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use tierlog_bucket::Move;
use tierlog_core::batch::CheckedBatch;
use tierlog_core::format::{AsV1, Frozen};
use tierlog_core::{
    Append, Appended, Bytes, Fetched, FetchedSlices, Isolation, LogId, PartitionId, Result, Slice,
    StorageAdapter, Transactions, Want, err,
};
use tierlog_runtime::Host;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::RETRY_PAUSE;
use crate::admin::Coordinators;
use crate::catalog::LocalCatalog;
use crate::failure_detector::send_heartbeats;
use crate::health::HealthMonitor;
use crate::metadata::SessionId;
use crate::metadata_client::MetadataClient;
use crate::moves::Mover;
use crate::net::{
    CATALOG_END, Connection, Credentials, EncodedHead, HANDSHAKE_TIMEOUT, Request, Stream, Tcp, WireFetched,
    WireFetchedRaw,
};
use crate::registration::Registrar;
use crate::replication::Replicator;
use crate::state::{LogEnd, SharedState};
use crate::storage::ClusterStorage;

const MAX_CONNECTIONS: usize = 16 << 10;
/// Longer than a caller keeps an idle connection in its pool.
const IDLE_TIMEOUT: Duration = Duration::from_mins(5);
/// How long a follower gets to receive the reason that its stream has ended.
const LAST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct PeerServer {
    /// Where other brokers dial this one.
    pub address: String,
    pub credentials: Credentials,
    pub host: Host,
    pub state: Arc<SharedState>,
    pub etcd: Arc<MetadataClient>,
    pub catalog: Arc<LocalCatalog>,
    pub registrar: Arc<Registrar>,
    pub mover: Arc<Mover>,
    /// The storage that does not forward.
    pub storage: Arc<ClusterStorage>,
    pub coordinators: Arc<Coordinators>,
    pub health: Arc<HealthMonitor>,
}

impl PeerServer {
    pub async fn listen(self: Arc<Self>, listener: TcpListener, tcp: Arc<Tcp>) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            let server = self.clone();
            let tcp = tcp.clone();
            self.host.spawn(async move {
                if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tcp.accept(socket)).await
                    && let Err(error) = server.serve(stream).await
                {
                    tracing::debug!(%peer, "closed a broker's connection: {error}");
                }
                drop(permit);
            });
        }
    }

    /// Answers one connection's requests, one at a time, until it breaks.
    pub async fn serve(&self, stream: Box<dyn Stream>) -> Result<()> {
        let mut connection = Connection::new(stream);
        let session = self.state.session().ok().map(|session| session.id());
        let timed_out = |_| err!(Unavailable, "it fell silent");
        let handshake = self.credentials.answer(&mut connection, &self.address, session);
        timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(timed_out)??;
        loop {
            let request: Request = timeout(IDLE_TIMEOUT, connection.receive()).await.map_err(timed_out)??;
            request.check_version(connection.version())?;
            self.answer(&mut connection, request).await?;
        }
    }

    async fn answer(&self, connection: &mut Connection, request: Request) -> Result<()> {
        let storage = &self.storage;
        match request {
            Request::Heartbeats => send_heartbeats(&*self.state.session()?, connection).await,
            Request::Follow(log, follower) => self.replicate(connection, log, follower).await,
            Request::LogEnd(log) => reply(connection, async { self.log_end(log) }).await,
            Request::CanLead { log, is_urgent } => {
                reply(connection, self.check_can_lead(log, is_urgent)).await
            }
            Request::ReadCatalog(CATALOG_END) => reply(connection, self.catalog.read_to_end()).await,
            Request::ReadCatalog(version) => reply(connection, self.catalog.read_up_to(version)).await,
            Request::MoveOut(log, moves) => reply(connection, self.mover.move_out(log, moves)).await,
            Request::RecordMoves(mut moves, transactions_and_sources) => {
                Move::restore_transactions_and_sources(&mut moves, transactions_and_sources);
                reply(connection, self.mover.record_moves(moves)).await
            }
            Request::Call(log, call) => reply(connection, storage.answer_local(log, call)).await,
            Request::FetchRaw(wants, max_bytes, isolation) => {
                reply(connection, self.fetch_raw(&wants, max_bytes, isolation)).await
            }
            Request::WaitRaw(wants, isolation) => {
                reply(connection, storage.wait_raw(&wants, isolation).map(Ok)).await
            }
            Request::RawBounds(partition) => reply(connection, storage.raw_bounds(partition)).await,
            Request::Drain => reply(connection, self.registrar.leave()).await,
            Request::Report => reply(connection, async { Ok(self.health.report_as_json().await) }).await,

            Request::Append(batches) => self.append(connection, batches).await,
            Request::Fetch(wants, max_bytes) => reply(connection, self.fetch(&wants, max_bytes)).await,
            Request::Wait(wants) => {
                let wait = async {
                    storage.wait_for_records(&wants).await;
                    Ok(())
                };
                reply(connection, wait).await
            }
            Request::Bounds(partition) => reply_frozen(connection, storage.bounds(partition)).await,
            Request::Describe(partition) => reply_frozen(connection, storage.describe_shard(partition)).await,
            Request::Trim(partition, before) => reply(connection, storage.trim(partition, before)).await,
            Request::FindTerm(lookup) => reply_frozen(connection, storage.look_up_local(&lookup)).await,
            Request::FindTime(partition, from, times) => {
                reply(connection, storage.find_time(partition, from, times)).await
            }
            Request::NewProducer => reply(connection, storage.new_producer_id_local()).await,
            Request::Offload(log, evict) => reply(connection, storage.offload_local(log, evict)).await,

            Request::Groups(log) => reply(connection, storage.groups_local(log)).await,
            Request::Commits(group) => reply_frozen(connection, storage.commits_local(&group)).await,
            Request::Commit(group, commits) => {
                let commit = async {
                    let durable = storage.commit_group(&group, commits).await?;
                    durable.await
                };
                reply(connection, commit).await
            }
            Request::Clamp(partition, commit) => {
                reply_frozen(connection, storage.clamp_local(partition, &commit)).await
            }
            Request::ActiveGroups => {
                reply(connection, async { Ok(self.coordinators.active_groups_local()) }).await
            }
            Request::LiveGroup(group) => {
                reply_frozen(connection, async { self.coordinators.describe_local(&group) }).await
            }
        }
    }

    async fn replicate(&self, connection: &mut Connection, log: LogId, follower: SessionId) -> Result<()> {
        let outcome = match self.state.leadership(log) {
            Ok(leadership) => {
                let replicator = Replicator::new(leadership, follower, self.etcd.clone());
                replicator.run(connection, &self.state, &self.host).await
            }
            Err(error) => Err(error),
        };
        // The follower may have disconnected already.
        let _ = timeout(LAST_MESSAGE_TIMEOUT, connection.send(&outcome)).await;
        outcome
    }

    fn log_end(&self, log: LogId) -> Result<LogEnd> {
        self.catalog.check_log_exists(log)?;
        self.state.read(|state| state.measured_log_end(log))
    }

    /// A broker that cannot reach the bucket could not open the log, and a handover to it would stop the log's writes.
    /// Reading the catalog tests that.
    async fn check_can_lead(&self, log: LogId, is_urgent: bool) -> Result<()> {
        self.catalog.check_log_exists(log)?;
        self.state.read(|state| state.check_can_lead(log, is_urgent, Instant::now()))?;
        self.catalog.read_to_end().await
    }

    /// Answers twice: with the batches' offsets, and again once they are durable.
    async fn append(&self, connection: &mut Connection, batches: Vec<(PartitionId, Bytes)>) -> Result<()> {
        let check = |(partition, bytes)| Ok(Append { shard: partition, batch: CheckedBatch::check(bytes)? });
        let checked: Vec<Append> =
            self.host.blocking(move || batches.into_iter().map(check).collect()).await?;
        let Appended { places, durable } = self.storage.append(&checked).await;
        connection.send(&Result::<_>::Ok(places)).await?;
        reply(connection, durable).await
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Result<Vec<WireFetched>> {
        let to_wire = |result: Result<Fetched>| result.map(|fetched| (fetched.batches, AsV1(fetched.bounds)));
        Ok(self.storage.fetch(wants, max_bytes).await.into_iter().map(to_wire).collect())
    }

    async fn fetch_raw(
        &self,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Vec<WireFetchedRaw>> {
        let to_wire = |FetchedSlices { batches, raw, aborted, archived_bytes }| {
            (batches.into_iter().map(Slice::into_bytes).collect(), raw, aborted, archived_bytes)
        };
        let results = self.storage.fetch_raw(wants, max_bytes, isolation).await;
        Ok(results.into_iter().map(|result| result.map(to_wire)).collect())
    }
}

/// Sends the result of `work`, which is cancelled if the caller disconnects.
async fn reply<T: Serialize>(
    connection: &mut Connection,
    work: impl Future<Output = Result<T>> + Send,
) -> Result<()> {
    reply_encoded(connection, pin!(work.map(|outcome| EncodedHead::new(&outcome)))).await
}

async fn reply_encoded(
    connection: &mut Connection,
    work: Pin<&mut (dyn Future<Output = Result<EncodedHead>> + Send)>,
) -> Result<()> {
    let (sender, receiver) = connection.split();
    let answer = tokio::select! {
        biased;
        answer = work => answer?,
        () = receiver.readable() => return Err(err!(Unavailable, "it hung up")),
    };
    sender.send_encoded(answer, Bytes::new()).await
}

/// The same for one of the library's public types. Those may gain fields, so it is sent in its frozen form.
async fn reply_frozen<T: Frozen>(
    connection: &mut Connection,
    work: impl Future<Output = Result<T>> + Send,
) -> Result<()> {
    reply(connection, async { work.await.map(AsV1) }).await
}
