//! The memory back end, with a claim, an offload, acknowledgements that can fail, and live groups.

use std::sync::{Arc, Mutex};

use tierlog_core::{
    Ack, Append, Appended, Bounds, Commit, Error, Fetched, Info, Offset, PartitionId, ProducerId, Result,
    ShardDetails, Status, StorageAdapter, Token, Topic, TopicChange, TopicId, Want, async_trait,
};
use tierlog_server::{GroupDirectory, GroupMember, GroupState, LiveGroup};
use tierlog_storage::MemoryAdapter;

pub const CLAIM: Token = Token(0xc1a1);

pub struct Scripted {
    memory: MemoryAdapter,
    info: Info,
    /// The `evict` of each offload.
    pub offloads: Mutex<Vec<bool>>,
    /// What the wait for durability gives.
    pub durable: Mutex<Result<()>>,
}

impl Scripted {
    pub fn new() -> Self {
        let memory = MemoryAdapter::new(64 << 20);
        let mut info = memory.info().clone();
        info.claim = Some(CLAIM);
        Self { memory, info, offloads: Mutex::default(), durable: Mutex::new(Ok(())) }
    }
}

macro_rules! adapter {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        #[async_trait]
        impl StorageAdapter for Scripted {
            fn info(&self) -> &Info {
                &self.info
            }

            async fn offload(&self, evict: bool) -> Result<()> {
                self.offloads.lock().unwrap().push(evict);
                Ok(())
            }

            async fn append(&self, batches: &[Append]) -> Appended {
                let durable = Ack::after(std::future::ready(self.durable.lock().unwrap().clone()));
                Appended { durable, ..self.memory.append(batches).await }
            }

            $(async fn $name(&self, $($argument: $kind),*) -> $result {
                self.memory.$name($($argument),*).await
            })*
        }
    };
}

adapter! {
    status() -> Status;
    topics() -> Result<Vec<Arc<Topic>>>;
    topic(name: &str) -> Result<Arc<Topic>>;
    topic_by_id(id: TopicId) -> Result<Arc<Topic>>;
    change_topic(change: TopicChange) -> Result<Arc<Topic>>;
    check_change(change: &TopicChange) -> Result<()>;
    new_producer_id() -> Result<ProducerId>;
    fetch(wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>>;
    wait_for_records(wants: &[Want]) -> ();
    bounds(partition: PartitionId) -> Result<Bounds>;
    describe_shard(partition: PartitionId) -> Result<ShardDetails>;
    trim(partition: PartitionId, before: Offset) -> Result<Offset>;
    groups() -> Result<Vec<String>>;
    group_commits(group: &str) -> Result<Vec<(PartitionId, Commit)>>;
    commit_group(group: &str, commits: Vec<(PartitionId, Option<Commit>)>) -> Result<Ack>;
    close() -> Result<()>;
    stopped() -> Error;
}

/// At most one group, which has one member that reads partition 0 of these topics.
#[derive(Debug, Default)]
pub struct Members {
    group: Mutex<Option<(&'static str, Vec<&'static str>)>>,
}

impl Members {
    pub fn set(&self, group: &'static str, topics: Vec<&'static str>) {
        *self.group.lock().unwrap() = Some((group, topics));
    }
}

impl GroupDirectory for Members {
    fn active_groups(&self) -> Vec<String> {
        self.group.lock().unwrap().iter().map(|(name, _)| name.to_string()).collect()
    }

    fn describe(&self, group: &str) -> Option<LiveGroup> {
        let (_, topics) = self.group.lock().unwrap().clone().filter(|(name, _)| *name == group)?;
        let mut live = LiveGroup::default();
        let mut member = GroupMember::default();
        member.assignment = topics.iter().map(|topic| (topic.to_string(), vec![0])).collect();
        live.state = GroupState::Stable;
        live.members = vec![member];
        Some(live)
    }
}
