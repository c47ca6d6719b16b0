//! What the servers ask of the cluster: where things are, and an operator's orders.

mod carry_out;
mod replicas;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Epoch, LogId, NodeId, PartitionId, Result, async_trait, err};
use tierlog_server::LiveGroup;
use tierlog_server::cluster::{Broker, Cluster, ClusterStatus, LogStatus, Order, PartitionLeader};

use crate::board::View;
use crate::face::Face;
use crate::health;
use crate::net::Request;
use crate::node::Node;
use crate::plan::{self, Succession};

#[derive(Debug)]
pub struct Control(pub Arc<Node>);

impl Node {
    pub fn leader(&self, partition: PartitionId) -> Option<PartitionLeader> {
        self.session().ok()?;
        let catalog = self.engine.catalog_log();
        // The version first, so that the stay is at least as new.
        let version = catalog.version();
        let assignment = catalog.placement().assignment(partition);
        let view = self.board.view.borrow();
        let leader = view.server(assignment.log)?;
        let record = &view.records[&assignment.log];
        if !self.is_known_to_leader(&view, leader, partition, assignment) {
            return None;
        }
        (version >= record.catalog).then(|| PartitionLeader {
            node_id: leader.broker.node_id,
            epoch: Epoch(assignment.epoch_base.0.saturating_add(record.epoch.0)),
            in_sync: record.in_sync.iter().filter_map(|it| Some(view.member(*it)?.broker.node_id)).collect(),
        })
    }

    /// What a log waits for, unless it is served.
    pub fn waiting(&self, view: &View, log: LogId) -> Option<String> {
        if let Some(leader) = view.leader(log) {
            return view
                .server(log)
                .is_none()
                .then(|| format!("broker {} is opening it", leader.broker.node_id));
        }
        let order = format!("`tierlog cluster takeover {log} --accept-loss`");
        Some(match self.succession(view, log) {
            _ if view.record(log).leader.is_some_and(|leader| view.member(leader).is_some()) => {
                "its leader has stopped answering".to_owned()
            }
            Succession { heirs, .. } if heirs.is_empty() => {
                format!(
                    "no broker that runs is known to have all of it; start its last leader, or run {order}"
                )
            }
            Succession { may_lose: true, .. } => format!(
                "its leader has {} to come back, as a takeover could lose records; {order} ends the wait",
                tierlog_core::text::duration(self.options.takeover_after)
            ),
            Succession { .. } => "it is being taken over".to_owned(),
        })
    }

    fn coordinates(&self, group: &str) -> bool {
        self.engine.log_of_group(group).is_some_and(|log| self.lead(log).is_ok())
    }

    pub async fn live_group_here(&self, group: &str) -> Result<Option<LiveGroup>> {
        let elsewhere = || err!(NotOwner, "broker {} does not coordinate that group at present", self.id());
        self.coordinates(group).then(|| self.groups.describe(group)).ok_or_else(elsewhere)
    }
}

#[async_trait]
impl Cluster for Control {
    fn brokers(&self) -> Vec<Broker> {
        let view = self.0.board.view.borrow();
        let running = view.members.values().filter(|member| health::is_running(&view, member));
        running.map(|member| member.broker.clone()).collect()
    }

    fn leader(&self, partition: PartitionId) -> Option<PartitionLeader> {
        self.0.leader(partition)
    }

    fn replicas(&self, partition: PartitionId) -> Vec<NodeId> {
        let log = self.0.log_of(partition);
        replicas::of(&self.0.board.view.borrow(), log, self.0.options.followers)
    }

    fn partition_count(&self, topic: &tierlog_core::Topic) -> u32 {
        self.0.partition_count(topic)
    }

    async fn coordinator(&self, group: &str) -> Result<NodeId> {
        let log = Face::local(self.0.clone()).log_of_group(group).await?;
        let server =
            self.0.session().map(|_| self.0.board.view.borrow().server(log).map(|it| it.broker.node_id))?;
        server.ok_or_else(|| err!(Unavailable, "log {log}, which has the group, is not served at present"))
    }

    fn coordinates(&self, group: &str) -> bool {
        self.0.coordinates(group)
    }

    async fn logs_changed(&self) {
        self.0.logs_changed.notified().await;
    }

    async fn active_groups(&self) -> Vec<String> {
        let answers = self.0.ask_all::<Vec<String>>(&Request::ActiveGroups, Duration::from_secs(5)).await;
        let all = answers.into_iter().flat_map(|(_, groups)| groups).chain(self.0.groups.active_groups());
        BTreeSet::from_iter(all).into_iter().collect()
    }

    async fn live_group(&self, group: &str) -> Result<Option<LiveGroup>> {
        let Some(log) = self.0.engine.log_of_group(group) else { return Ok(None) };
        let here = || self.0.live_group_here(group);
        Face::forwarding(self.0.clone()).anywhere(|| log, here, Request::LiveGroup(group.into())).await
    }

    fn outage(&self, partition: PartitionId) -> Option<String> {
        self.0.outage(self.0.log_of(partition))
    }

    fn status(&self) -> ClusterStatus {
        let node = &self.0;
        let mut partitions = BTreeMap::<LogId, u64>::new();
        let view = node.board.view.borrow().clone();
        let topics = Vec::from_iter(node.engine.catalog_log().read().topics().cloned());
        topics
            .iter()
            .flat_map(|topic| topic.shards())
            .for_each(|it| *partitions.entry(node.log_of(it.id)).or_default() += 1);
        let status = |log| {
            let record = view.record(log);
            let waiting = node.session().err().map(|error| error.to_string()).or(node.waiting(&view, log));
            let in_sync = record.in_sync.iter().filter(|it| view.member(**it).is_some());
            LogStatus {
                log,
                owner: record.leader.map(|leader| leader.node),
                home: record.home,
                serving: waiting.is_none(),
                waiting,
                epoch: record.epoch,
                partitions: partitions.get(&log).copied().unwrap_or(0),
                wanted_followers: view.leader(log).map_or(0, |leader| leader.followers as u64),
                followers: plan::followers(&view, &record).iter().map(|it| it.node).collect(),
                in_sync: in_sync.map(|it| it.node).collect(),
                may_have_lost: record.may_have_lost,
                lossy_epoch: record.lossy,
            }
        };
        // A broker that is cut from the bucket has not read of a log that was added since, and would call the cluster
        // safe while that log's leader is dead. A record with no epoch is of a log that never took a write.
        let opened = view.records.iter().filter(|(_, record)| record.epoch > Epoch(0)).map(|(log, _)| *log);
        let logs = BTreeSet::from_iter(node.logs().chain(opened));
        ClusterStatus {
            node_id: node.id(),
            brokers: self.brokers(),
            down: node.down(&view).into_iter().collect(),
            logs: logs.into_iter().map(status).collect(),
            health: None,
        }
    }

    async fn survey(&self) -> ClusterStatus {
        let status = self.status();
        ClusterStatus { health: Some(self.0.health(&status).await), ..status }
    }

    async fn carry_out(&self, order: Order) -> Result<Vec<String>> {
        carry_out::order(&self.0, order).await
    }
}
