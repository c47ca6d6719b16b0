//! The engine's [`GroupStore`]: a group's members and settings are frames in the log that has its commits.

use std::sync::Arc;

use tierlog_core::parts::group_records::{GroupChange, GroupTable, Records};
use tierlog_core::{Ack, Bytes, Epoch, Format, GroupStore, Result, async_trait, err};

use super::Engine;
use crate::leader::Leader;
use crate::transactions::{Answer, Call, unexpected};

impl Engine {
    fn check_stores_groups(&self) -> Result<()> {
        self.check_format_2("groups' settings")
    }

    fn leader_of_group(&self, group: &str) -> Option<Arc<Leader>> {
        let can_store = !self.info.read_only && self.shared.catalog.format() >= Format::V2;
        self.leader(self.log_of_group(group).filter(|_| can_store)?).ok()
    }
}

#[async_trait]
impl GroupStore for Engine {
    fn epoch_of(&self, group: &str) -> Option<Epoch> {
        self.leader_of_group(group).map(|leader| leader.leadership().epoch)
    }

    fn stored_groups(&self) -> Vec<String> {
        let of_log = |leader: Arc<Leader>| {
            Vec::from_iter(leader.log().lock().state().group_records.groups(GroupTable::Members).cloned())
        };
        self.leaders().into_iter().flatten().flat_map(of_log).collect()
    }

    fn members(&self, group: &str) -> Records {
        let stored = |leader: Arc<Leader>| {
            leader.log().lock().state().group_records.of(GroupTable::Members, group).cloned()
        };
        self.leader_of_group(group).and_then(stored).unwrap_or_default()
    }

    async fn store_members(&self, group: &str, epoch: Epoch, members: Records) -> Result<Ack> {
        let leader = self.leader_of_group(group).filter(|leader| leader.leadership().epoch == epoch);
        let leader = leader.ok_or_else(|| err!(NotOwner, "the group's log has had another leader"))?;
        leader.change_group(|stored| stored.change_to(group, &members)).await
    }

    async fn settings(&self, group: &str) -> Result<Records> {
        let Some(log) = self.log_of_group(group).filter(|_| self.check_stores_groups().is_ok()) else {
            return Ok(Records::new());
        };
        match self.call(log, Call::GroupSettings(group.to_owned())).await? {
            Answer::Records(settings) => Ok(settings),
            _ => Err(unexpected()),
        }
    }

    async fn change_settings(&self, group: &str, values: Vec<(String, Option<Bytes>)>) -> Result<()> {
        self.check_stores_groups()?;
        let change = GroupChange { group: group.to_owned(), table: GroupTable::Settings, values };
        self.call(self.router.coordinating(group).await?, Call::ChangeGroup(change)).await.map(drop)
    }
}
