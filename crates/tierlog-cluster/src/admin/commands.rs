//! An operator's commands. Any broker takes them, and each can be given again after a failure. They change etcd or
//! the catalog, and wait for the supervisors to act on that. Each returns a line for every step that it took.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tierlog_core::{
    Durability, Error, LogId, NodeId, PartitionId, Remedy, Result, StorageAdapter, err, limits,
};
use tierlog_engine::{Engine, split};
use tierlog_server::cluster::AdminCommand;
use tokio::time::timeout;

use crate::catalog::{CatalogPublisher, LocalCatalog};
use crate::metadata::{ClusterView, LogMetadata, Registration, SessionId, Tail};
use crate::metadata_client::MetadataClient;
use crate::moves::Mover;
use crate::net::Request;
use crate::peers::Peers;
use crate::policy::election;
use crate::registration::Registrar;
use crate::replication::ask_for_log_ends;
use crate::routing::Router;
use crate::session::Session;
use crate::state::{LogEnd, SharedState};

/// How long a command waits for logs to be served where it has sent them.
const STEP_TIMEOUT: Duration = Duration::from_mins(2);
/// The most partitions that one catalog entry moves.
const MAX_MOVES_AT_ONCE: usize = 256;

pub struct Commands {
    pub engine: Arc<Engine>,
    pub state: Arc<SharedState>,
    pub etcd: Arc<MetadataClient>,
    pub peers: Arc<Peers>,
    pub catalog: Arc<LocalCatalog>,
    pub publisher: Arc<CatalogPublisher>,
    pub registrar: Arc<Registrar>,
    pub mover: Arc<Mover>,
    pub router: Arc<Router>,
    /// The storage that reaches every partition.
    pub storage: Arc<dyn StorageAdapter>,
}

impl Commands {
    pub async fn run(&self, command: AdminCommand) -> Result<Vec<String>> {
        let session = self.state.session()?;
        self.etcd.refresh().await?;
        self.catalog.read_to_end().await?;
        match command {
            AdminCommand::Move { topic, partition, to } => {
                self.move_partition(&session, &topic, partition, to).await
            }
            AdminCommand::Drain(broker) => self.drain(&session, broker).await,
            AdminCommand::Rebalance => self.rebalance(&session).await,
            AdminCommand::Takeover(log) => self.force_unclean_election(&session, log).await,
        }
    }

    /// Adds the next log, with this leader. Returns `None` if another broker had begun to add it for some leader of
    /// its own choice, in which case this finishes that instead.
    ///
    /// etcd gets the log before the catalog does. Otherwise every broker would find a log with no leader, and any of
    /// them could take it and become its preferred leader.
    pub async fn add_log(&self, session: &Session, leader: SessionId) -> Result<Option<LogId>> {
        self.catalog.read_to_end().await?;
        let count = self.catalog.logs().len();
        if count >= limits::LOGS {
            return Err(err!(LimitReached, "a cluster may have {} logs", limits::LOGS));
        }
        let log = LogId(count as u16);
        let create = |metadata: &mut LogMetadata| {
            if *metadata != LogMetadata::default() {
                return false;
            }
            metadata.preferred_leader = Some(leader.broker);
            metadata.leader = Some(leader);
            metadata.tail = Tail::NothingToWaitFor;
            true
        };
        let is_ours = self.etcd.update_log(session, log, create).await?;
        self.engine.add_log(log).await?;
        self.publisher.announce().await;
        Ok(is_ours.then_some(log))
    }

    async fn move_partition(
        &self,
        session: &Session,
        topic: &str,
        number: u32,
        to: NodeId,
    ) -> Result<Vec<String>> {
        let partition = self.engine.topic(topic).await?.shard(number)?.id;
        let view = self.state.view();
        let Some(broker) = view.eligible_brokers().find(|broker| broker.id() == to) else {
            let why =
                if view.broker(to).is_some() { "is drained, or does not answer" } else { "is not running" };
            return Err(err!(InvalidRequest, "broker {to} {why}; tierlog cluster status lists the brokers"));
        };
        if view.log(self.catalog.log_of(partition)).preferred_leader == Some(to) {
            return Ok(vec![format!("partition {number} of {topic:?} is on broker {to} already")]);
        }
        let mut steps = Vec::new();
        let log = self.find_or_add_log(session, broker, &mut steps).await?;
        self.move_partitions([(partition, log)].into()).await?;
        steps.push(format!("moved partition {number} of {topic:?} to log {log} on broker {to}"));
        Ok(steps)
    }

    /// A log of which a broker is the preferred leader, once it serves that. A broker with none gets a new one.
    pub(super) async fn find_or_add_log(
        &self,
        session: &Session,
        broker: &Registration,
        steps: &mut Vec<String>,
    ) -> Result<LogId> {
        let id = broker.id();
        let log = loop {
            let view = self.state.view();
            let own =
                Vec::from_iter(self.catalog.logs().filter(|log| view.log(*log).preferred_leader == Some(id)));
            if let Some(log) = own.iter().find(|log| is_served_by(&view, **log, id)).or(own.first()) {
                break *log;
            }
            // New partitions go to a new log at once, and would wait for ever for a leader that cannot open it.
            self.mover.check_reaches_bucket(broker).await?;
            if let Some(log) = self.add_log(session, broker.session()).await? {
                steps.push(format!("added log {log} on broker {id}"));
                break log;
            }
        };
        self.wait_for_step(&format!("giving log {log} to broker {id}"), |view| is_served_by(view, log, id))
            .await?;
        Ok(log)
    }

    /// Moves each partition to the log beside it, and waits until it is served there.
    pub(super) async fn move_partitions(&self, moves: BTreeMap<PartitionId, LogId>) -> Result<()> {
        let move_out_of = |(log, (_, moves)): (LogId, (_, Vec<(PartitionId, LogId)>))| async move {
            for chunk in moves.chunks(MAX_MOVES_AT_ONCE) {
                let local = || self.mover.move_out(log, chunk.to_vec());
                self.router.call_leader(|| log, local, Request::MoveOut(log, chunk.to_vec())).await?;
            }
            Ok(())
        };
        let by_log = split(
            moves.iter().map(|(partition, to)| (self.catalog.log_of(*partition), 0, (*partition, *to))),
        );
        let interrupted = |error: Error| match error.remedy() {
            Remedy::Reopen => err!(Unavailable, "a log changed leader, and the move may yet finish: {error}"),
            _ => error,
        };
        try_join_all(by_log.into_iter().map(move_out_of)).await.map_err(interrupted)?;
        for partition in moves.keys() {
            self.storage
                .bounds(*partition)
                .await
                .map_err(|error| error.context("moved, but not served yet"))?;
        }
        Ok(())
    }

    /// Elects the broker with the longest replica, whether or not it is in the ISR, and gives up the rest of the tail.
    async fn force_unclean_election(&self, session: &Session, log: LogId) -> Result<Vec<String>> {
        let view = self.state.view();
        self.catalog.check_log_exists(log).map_err(|_| err!(InvalidRequest, "there is no log {log}"))?;
        if let Some(leader) = view.leader(log) {
            return Err(err!(InvalidRequest, "log {log} has a running leader, broker {}", leader.id()));
        }
        let based_on = view.log(log);
        let mut own_end = self.state.read(|state| state.log_end(log));
        if own_end.epoch < based_on.epoch {
            own_end = LogEnd::default();
        }
        let leader = match ask_for_log_ends(&self.peers, log, based_on.epoch).await.pop() {
            Some((furthest, end)) if end > own_end => furthest,
            _ => session.id(),
        };
        // If there are candidates, the `replica` records are safe, and only the wait for the old leader is cut short.
        let election = election::after_leader_loss(&view, based_on, self.catalog.tail_levels(log, based_on));
        let at_risk = if election.candidates.is_empty() { Durability::Replica } else { Durability::Sync };
        let elect = |metadata: &mut LogMetadata| {
            if metadata != based_on {
                return false;
            }
            metadata.leader = Some(leader);
            metadata.serving = false;
            metadata.tail = Tail::NothingToWaitFor;
            metadata.at_risk = Some(at_risk);
            true
        };
        if !self.etcd.update_log(session, log, elect).await? {
            return Err(err!(
                Unavailable,
                "log {log} has changed leader meanwhile; see tierlog cluster status"
            ));
        }
        self.wait_for_step("the takeover", |view| view.is_served(log)).await?;
        let mut steps = vec![format!("broker {} has taken over log {log}", leader.broker)];
        steps.extend(self.state.view().log(log).may_have_lost.clone());
        Ok(steps)
    }

    pub(super) async fn wait_for_step(
        &self,
        step: &str,
        is_done: impl Fn(&ClusterView) -> bool,
    ) -> Result<()> {
        let done = timeout(STEP_TIMEOUT, self.state.wait_until(is_done)).await;
        done.map_err(|_| {
            err!(Unavailable, "{step} has not finished in {STEP_TIMEOUT:?}; see tierlog cluster status")
        })
    }
}

pub(super) fn is_served_by(view: &ClusterView, log: LogId, broker: NodeId) -> bool {
    view.serving_leader(log).is_some_and(|leader| leader.id() == broker)
}
