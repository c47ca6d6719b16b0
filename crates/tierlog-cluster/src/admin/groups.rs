//! Finding a consumer group's coordinator, which is the leader of the log that has the group's commits.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{NodeId, Result, err};
use tierlog_engine::Engine;
use tierlog_server::{GroupDirectory, LiveGroup};

use crate::catalog::CatalogPublisher;
use crate::net::Request;
use crate::peers::Peers;
use crate::routing::Router;
use crate::state::SharedState;

/// How long the other brokers have to list their groups.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Coordinators {
    pub engine: Arc<Engine>,
    pub state: Arc<SharedState>,
    pub peers: Arc<Peers>,
    pub publisher: Arc<CatalogPublisher>,
    pub router: Arc<Router>,
    /// The groups that this broker coordinates.
    pub local: Arc<dyn GroupDirectory>,
}

impl Coordinators {
    pub async fn find(&self, group: &str) -> Result<NodeId> {
        let log = self.publisher.log_for_group(group).await?;
        self.state.check_lease()?;
        match self.state.view().serving_leader(log) {
            Some(leader) => Ok(leader.id()),
            None => Err(err!(Unavailable, "log {log}, which has the group, is not served at present")),
        }
    }

    pub fn is_local(&self, group: &str) -> bool {
        self.engine.log_of_group(group).is_some_and(|log| self.state.leads(log))
    }

    /// The groups that have a member, on every broker that answers.
    pub async fn active_groups(&self) -> Vec<String> {
        let answers = self.peers.ask_all::<Vec<String>>(&Request::ActiveGroups, LIST_TIMEOUT).await;
        let all = answers.into_iter().flat_map(|(_, groups)| groups).chain(self.active_groups_local());
        BTreeSet::from_iter(all).into_iter().collect()
    }

    pub fn active_groups_local(&self) -> Vec<String> {
        self.local.active_groups()
    }

    pub async fn describe(&self, group: &str) -> Result<Option<LiveGroup>> {
        let Some(log) = self.engine.log_of_group(group) else { return Ok(None) };
        let local = || async { self.describe_local(group) };
        self.router.call_leader(|| log, local, Request::LiveGroup(group.into())).await
    }

    pub fn describe_local(&self, group: &str) -> Result<Option<LiveGroup>> {
        if !self.is_local(group) {
            return Err(err!(
                NotOwner,
                "broker {} does not coordinate that group at present",
                self.state.broker_id()
            ));
        }
        Ok(self.local.describe(group))
    }
}
