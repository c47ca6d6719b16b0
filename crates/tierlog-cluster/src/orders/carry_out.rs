//! An operator's orders. Any broker takes them, and each can be given again after a failure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tierlog_core::{
    Durability, Error, LogId, NodeId, PartitionId, Remedy, Result, Shard, StorageAdapter, err, limits,
};
use tierlog_engine::split;
use tierlog_server::cluster::Order;
use tokio::time::timeout;

use crate::board::View;
use crate::face::Face;
use crate::net::Request;
use crate::node::Node;
use crate::plan;
use crate::record::{Holder, Member, Record, Tail};
use crate::session::Session;

/// How long logs may take to get where they are sent.
const SETTLING: Duration = Duration::from_mins(2);
/// The most partitions that one catalog entry moves.
const MOVES_AT_ONCE: usize = 256;

struct Errand<'a> {
    node: &'a Arc<Node>,
    session: Arc<Session>,
    done: Vec<String>,
}

pub(super) async fn order(node: &Arc<Node>, order: Order) -> Result<Vec<String>> {
    let mut errand = Errand { node, session: node.session()?, done: Vec::new() };
    node.board.refresh().await?;
    node.read_catalog_up_to(u64::MAX).await?;
    match order {
        Order::Move { topic, partition, to } => errand.move_partition(&topic, partition, to).await,
        Order::Drain(broker) => errand.drain(broker).await,
        Order::Rebalance => errand.rebalance().await,
        Order::Takeover(log) => errand.take_over(log).await,
    }?;
    Ok(errand.done)
}

impl Node {
    /// Adds a log for a broker, or finishes adding the one that another has begun. Says which.
    pub async fn add_log(self: &Arc<Self>, session: &Session, leader: Holder) -> Result<Option<LogId>> {
        self.read_catalog_up_to(u64::MAX).await?;
        let log = LogId(self.logs().len() as u16);
        if self.logs().len() >= limits::LOGS {
            return Err(err!(LimitReached, "a cluster may have {} logs", limits::LOGS));
        }
        let begin = |record: &mut Record| {
            let new = Record {
                home: Some(leader.node),
                leader: Some(leader),
                tail: Tail::Nowhere,
                ..Record::default()
            };
            std::mem::replace(record, new) == Record::default()
        };
        let is_ours = session.change(self, log, begin).await?;
        self.engine.add_log(log).await?;
        self.announce().await;
        Ok(is_ours.then_some(log))
    }
}

impl Errand<'_> {
    fn view(&self) -> View {
        self.node.board.view.borrow().clone()
    }

    async fn settle(&self, what: &str, is_settled: impl Fn(&View) -> bool) -> Result<()> {
        let settled = timeout(SETTLING, self.node.board.until(|view| is_settled(view).then_some(()))).await;
        settled.map_err(|_| {
            err!(Unavailable, "{what} has not finished in {SETTLING:?}; see tierlog cluster status")
        })
    }

    fn is_served_by(view: &View, log: LogId, broker: NodeId) -> bool {
        view.server(log).is_some_and(|server| server.broker.node_id == broker)
    }

    /// A log that a broker serves: one that is at home there if it can be, and a new one if it has none.
    async fn log_on(&mut self, member: &Member) -> Result<LogId> {
        let broker = member.broker.node_id;
        loop {
            let view = self.view();
            let own = self.node.logs().filter(|log| view.record(*log).home == Some(broker));
            let log = match own.min_by_key(|log| !Self::is_served_by(&view, *log, broker)) {
                Some(log) => log,
                None => {
                    // New partitions go to a new log at once, and would wait for a leader that cannot open it.
                    self.node.check_reaches_the_bucket(member).await?;
                    let Some(log) = self.node.add_log(&self.session, member.holder()).await? else {
                        continue;
                    };
                    self.done.push(format!("added log {log} on broker {broker}"));
                    log
                }
            };
            let what = format!("giving log {log} to broker {broker}");
            return self.settle(&what, |view| Self::is_served_by(view, log, broker)).await.map(|()| log);
        }
    }

    async fn move_partition(&mut self, topic: &str, number: u32, to: NodeId) -> Result<()> {
        let partition = self.node.engine.topic(topic).await?.shard(number)?.id;
        let view = self.view();
        let Some(member) = view.candidates().find(|member| member.broker.node_id == to) else {
            let why = if view.members.contains_key(&to) {
                "is drained, or does not answer"
            } else {
                "is not running"
            };
            return Err(err!(InvalidRequest, "broker {to} {why}; tierlog cluster status lists the brokers"));
        };
        if view.record(self.node.log_of(partition)).home == Some(to) {
            self.done.push(format!("partition {number} of {topic:?} is on broker {to} already"));
            return Ok(());
        }
        let log = self.log_on(member).await?;
        self.move_partitions([(partition, log)].into()).await?;
        self.done.push(format!("moved partition {number} of {topic:?} to log {log} on broker {to}"));
        Ok(())
    }

    /// Waits until each is served where it has gone.
    async fn move_partitions(&self, moves: BTreeMap<PartitionId, LogId>) -> Result<()> {
        let node = self.node;
        let face = &Face::forwarding(self.node.clone());
        let from_one_log = |(log, (_, moves)): (LogId, (_, Vec<(PartitionId, LogId)>))| async move {
            for some in moves.chunks(MOVES_AT_ONCE) {
                face.anywhere(
                    || log,
                    || node.move_out(log, some.to_vec()),
                    Request::MoveOut(log, some.to_vec()),
                )
                .await?;
            }
            Ok(())
        };
        let by_log =
            split(moves.iter().map(|(partition, to)| (node.log_of(*partition), 0, (*partition, *to))));
        let interrupted = |error: Error| match error.remedy() {
            Remedy::Reopen => err!(Unavailable, "a log changed hands, and the move may yet finish: {error}"),
            _ => error,
        };
        try_join_all(by_log.into_iter().map(from_one_log)).await.map_err(interrupted)?;
        for partition in moves.keys() {
            face.bounds(*partition).await.map_err(|error| error.context("moved, but not served yet"))?;
        }
        Ok(())
    }

    /// Gives each log a home among these brokers, and waits until it is served there.
    async fn spread_logs(&mut self, brokers: &[NodeId]) -> Result<()> {
        let view = self.view();
        let node = self.node;
        let wanted = |log| {
            let Record { home, leader, .. } = view.record(log);
            (log, home.filter(|home| brokers.contains(home)).or(leader.map(|leader| leader.node)))
        };
        let homes = plan::even_homes(&node.logs().map(wanted).collect(), brokers);
        for (&log, &home) in homes.iter().filter(|(log, home)| view.record(**log).home != Some(**home)) {
            let settle = |record: &mut Record| record.home.replace(home) != Some(home);
            self.session.change(node, log, settle).await?;
            self.done.push(format!("gave log {log} to broker {home}"));
        }
        let are_home = |view: &View| homes.iter().all(|(log, home)| Self::is_served_by(view, *log, *home));
        self.settle("handing over the logs", are_home).await
    }

    async fn drain(&mut self, broker: NodeId) -> Result<()> {
        let view = self.view();
        let others = Vec::from_iter(view.candidates().map(|it| it.broker.node_id).filter(|id| *id != broker));
        let member = view.members.get(&broker);
        if member.is_none() && !view.records.values().any(|record| record.home == Some(broker)) {
            return Err(err!(InvalidRequest, "broker {broker} is not running, and is home to no log"));
        } else if others.is_empty() {
            return Err(err!(InvalidRequest, "no other broker could take the logs of broker {broker}"));
        }
        // Homes first, so that no log goes to one broker and then on to another.
        self.spread_logs(&others).await?;
        match member {
            Some(_) if broker == self.node.id() => self.node.leave().await?,
            Some(member) => self.node.ask(member, &Request::Drain).await?,
            None => {}
        }
        let is_used =
            |record: &Record| record.in_sync.iter().chain(&record.leader).any(|it| it.node == broker);
        self.settle("replacing it as a follower", |view| !view.records.values().any(is_used)).await?;
        self.done.push(format!("broker {broker} has nothing left, and can be stopped and deleted"));
        Ok(())
    }

    async fn rebalance(&mut self) -> Result<()> {
        let members = Vec::from_iter(self.view().candidates().cloned());
        let brokers = Vec::from_iter(members.iter().map(|member| member.broker.node_id));
        if brokers.is_empty() {
            return Err(err!(InvalidRequest, "every broker is drained"));
        }
        self.spread_logs(&brokers).await?;
        let mut logs = BTreeMap::new();
        for member in &members {
            logs.insert(member.broker.node_id, self.log_on(member).await?);
        }
        let view = self.view();
        let topics = self.node.engine.topics().await?;
        let placed = |partition: &Shard| {
            Some((
                partition.id,
                view.record(self.node.log_of(partition.id)).home.filter(|it| brokers.contains(it))?,
            ))
        };
        let topics = Vec::from_iter(topics.iter().map(|topic| topic.shards().filter_map(placed).collect()));
        let moves = plan::even_partitions(&topics, &brokers);
        self.move_partitions(moves.iter().map(|(partition, to)| (*partition, logs[to])).collect()).await?;
        for to in brokers {
            match moves.values().filter(|node| **node == to).count() {
                0 => {}
                1 => self.done.push(format!("moved 1 partition to broker {to}")),
                count => self.done.push(format!("moved {count} partitions to broker {to}")),
            }
        }
        self.done.push("logs and partitions are even".to_owned());
        Ok(())
    }

    /// The broker whose copy goes furthest gets it.
    async fn take_over(&mut self, log: LogId) -> Result<()> {
        let node = self.node;
        let view = self.view();
        let desk = node.desk(log).map_err(|_| err!(InvalidRequest, "there is no log {log}"))?;
        if let Some(leader) = view.leader(log) {
            return Err(err!(
                InvalidRequest,
                "log {log} has a running leader, broker {}",
                leader.broker.node_id
            ));
        }
        let judged = view.record(log);
        let own =
            (self.session.me, Some(*desk.copy.lock()).filter(|it| it.0 >= judged.epoch).unwrap_or_default());
        let heir =
            node.copies(log, judged.epoch).await.pop().filter(|other| other.1 > own.1).unwrap_or(own).0;
        let at_risk =
            if node.succession(&view, log).heirs.is_empty() { Durability::Replica } else { Durability::Sync };
        let give = |record: &mut Record| {
            let new = Record {
                leader: Some(heir),
                serving: false,
                tail: Tail::Nowhere,
                at_risk: Some(at_risk),
                ..judged.clone()
            };
            std::mem::replace(record, new) == judged
        };
        if !self.session.change(node, log, give).await? {
            return Err(err!(
                Unavailable,
                "log {log} has changed hands meanwhile; see tierlog cluster status"
            ));
        }
        self.settle("the takeover", |view| view.server(log).is_some()).await?;
        self.done.push(format!("broker {} has taken over log {log}", heir.node));
        self.done.extend(self.view().record(log).may_have_lost);
        Ok(())
    }
}
