//! The commands that spread the load anew: `drain` and `rebalance`. `policy::balance` decides what goes where.

use std::collections::BTreeMap;

use tierlog_core::{NodeId, Result, Shard, StorageAdapter, err};

use super::commands::{Commands, is_served_by};
use crate::metadata::{ClusterView, LogMetadata, Registration};
use crate::net::Request;
use crate::policy::balance;
use crate::session::Session;

impl Commands {
    pub(super) async fn drain(&self, session: &Session, id: NodeId) -> Result<Vec<String>> {
        let view = self.state.view();
        let broker = view.broker(id);
        if broker.is_none() && !view.preferred_leaders().any(|preferred| preferred == id) {
            return Err(err!(InvalidRequest, "broker {id} is not running, and is no log's preferred leader"));
        }
        let others =
            Vec::from_iter(view.eligible_brokers().map(Registration::id).filter(|other| *other != id));
        if others.is_empty() {
            return Err(err!(InvalidRequest, "no other broker could take the logs of broker {id}"));
        }
        // The preferred leaders change first. A broker that is leaving hands its logs to anyone, and they would then
        // have to move a second time.
        let mut steps = self.spread_logs(session, &others).await?;
        match broker {
            Some(_) if id == self.state.broker_id() => self.registrar.leave().await?,
            Some(broker) => self.peers.ask(broker, &Request::Drain).await?,
            None => {}
        }
        let uses_it =
            |log: &LogMetadata| log.isr.iter().chain(&log.leader).any(|replica| replica.broker == id);
        self.wait_for_step("replacing it as a follower", |view| !view.logs().any(|(_, log)| uses_it(log)))
            .await?;
        steps.push(format!("broker {id} has nothing left, and can be stopped and deleted"));
        Ok(steps)
    }

    pub(super) async fn rebalance(&self, session: &Session) -> Result<Vec<String>> {
        let brokers = Vec::from_iter(self.state.view().eligible_brokers().cloned());
        let ids = Vec::from_iter(brokers.iter().map(Registration::id));
        if ids.is_empty() {
            return Err(err!(InvalidRequest, "every broker is drained"));
        }
        let mut steps = self.spread_logs(session, &ids).await?;
        let mut logs = BTreeMap::new();
        for broker in &brokers {
            logs.insert(broker.id(), self.find_or_add_log(session, broker, &mut steps).await?);
        }

        let view = self.state.view();
        let topics = self.engine.topics().await?;
        let with_its_broker = |partition: &Shard| {
            let broker = view.log(self.catalog.log_of(partition.id)).preferred_leader?;
            ids.contains(&broker).then_some((partition.id, broker))
        };
        let topics =
            Vec::from_iter(topics.iter().map(|topic| topic.shards().filter_map(with_its_broker).collect()));
        let moves = balance::even_partitions(&topics, &ids);
        self.move_partitions(moves.iter().map(|(partition, to)| (*partition, logs[to])).collect()).await?;
        for id in ids {
            match moves.values().filter(|to| **to == id).count() {
                0 => {}
                1 => steps.push(format!("moved 1 partition to broker {id}")),
                count => steps.push(format!("moved {count} partitions to broker {id}")),
            }
        }
        steps.push("logs and partitions are even".to_owned());
        Ok(steps)
    }

    /// Gives each log a preferred leader among these brokers, and waits until that serves it.
    async fn spread_logs(&self, session: &Session, brokers: &[NodeId]) -> Result<Vec<String>> {
        let view = self.state.view();
        let with_its_broker = |log| {
            let metadata = view.log(log);
            let preferred = metadata.preferred_leader.filter(|preferred| brokers.contains(preferred));
            (log, preferred.or(metadata.leader.map(|leader| leader.broker)))
        };
        let wanted = balance::even_logs(&self.catalog.logs().map(with_its_broker).collect(), brokers);
        let mut steps = Vec::new();
        for (&log, &broker) in &wanted {
            if view.log(log).preferred_leader == Some(broker) {
                continue;
            }
            let prefer = |metadata: &mut LogMetadata| {
                let is_new = metadata.preferred_leader != Some(broker);
                metadata.preferred_leader = Some(broker);
                is_new
            };
            self.etcd.update_log(session, log, prefer).await?;
            steps.push(format!("gave log {log} to broker {broker}"));
        }
        let all_have_arrived =
            |view: &ClusterView| wanted.iter().all(|(log, broker)| is_served_by(view, *log, *broker));
        self.wait_for_step("handing over the logs", all_have_arrived).await?;
        Ok(steps)
    }
}
