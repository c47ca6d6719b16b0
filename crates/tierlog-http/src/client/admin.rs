//! The calls on the broker, its topics and its groups.

use reqwest::Method;
use serde_json::json;
use tierlog_core::{Barrier, Commit, Offset, Status, Token, Upgrade};
use tierlog_server::cluster::{AdminCommand, ClusterStatus};

use super::{Client, Result, path};
use crate::Point;
use crate::api::*;

impl Client {
    /// The broker's state.
    pub async fn status(&self) -> Result<Status> {
        self.get("status").await
    }

    /// The estimate of the bucket's monthly bill.
    pub async fn cost(&self) -> Result<Cost> {
        self.get("cost").await
    }

    /// Archives everything written so far, and waits however long that takes. `evict` then drops local copies.
    pub async fn offload(&self, evict: bool) -> Result<()> {
        self.json(self.request_without_timeout(Method::POST, &format!("offload?evict={evict}")))
            .await
            .map(|_: Status| ())
    }

    /// What [`upgrade`](Self::upgrade) would do.
    pub async fn check_upgrade(&self) -> Result<Upgrade> {
        self.get("upgrade").await
    }

    /// Raises the bucket to the broker's newest format.
    pub async fn upgrade(&self) -> Result<Upgrade> {
        self.json(self.request(Method::POST, "upgrade")).await
    }

    /// Where every log of the cluster with this id ends at one moment, once the bucket has each that far.
    pub async fn barrier(&self, cluster_id: Token) -> Result<Barrier> {
        self.json(self.long_post("barrier", &json!(BarrierRequest { cluster_id }))).await
    }

    /// The cluster's brokers and logs.
    pub async fn cluster(&self) -> Result<ClusterStatus> {
        self.get("cluster").await
    }

    /// Sends the cluster a command, and waits however long that takes.
    pub async fn command(&self, command: AdminCommand) -> Result<Steps> {
        let (path, body) = match command {
            AdminCommand::Move { topic, partition, to } => {
                ("move", json!(Move { topic, partition, to: to.0 }))
            }
            AdminCommand::Drain(broker) => ("drain", json!(Drain { node_id: broker.0 })),
            AdminCommand::Rebalance => ("rebalance", json!({})),
            AdminCommand::Takeover(log) => ("takeover", json!(Takeover { log: log.0, accept_loss: true })),
        };
        self.json(self.long_post(&format!("cluster/{path}"), &body)).await
    }

    /// The topics that the user may read, in order of name.
    pub async fn topics(&self) -> Result<Vec<TopicSummary>> {
        self.get("topics").await
    }

    /// One topic, with the bounds of all its partitions.
    pub async fn topic(&self, name: &str) -> Result<TopicDescription> {
        self.get(&path("topics", name, "")?).await
    }

    /// The same for a writer, creating the topic if it is missing and the broker's `topics.auto_create` is set.
    pub async fn topic_for_writing(&self, name: &str) -> Result<TopicDescription> {
        self.json(self.request(Method::POST, &path("topics", name, "/ensure")?)).await
    }

    /// Creates a topic, by default with the broker's `topics.partitions`.
    pub async fn create_topic(
        &self,
        name: &str,
        partitions: Option<u32>,
        settings: &[(String, String)],
    ) -> Result<TopicDescription> {
        let settings = settings.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
        let body = NewTopic { name: name.to_owned(), partitions, settings };
        self.json(self.request_with(Method::POST, "topics", &body)).await
    }

    /// Grows a topic to this many partitions and changes its settings. `None` returns one to its default.
    pub async fn alter_topic(
        &self,
        name: &str,
        partitions: Option<u32>,
        settings: &[(String, Option<String>)],
    ) -> Result<TopicDescription> {
        let settings = settings.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
        let body = Alteration { partitions, settings };
        self.json(self.request_with(Method::PATCH, &path("topics", name, "")?, &body)).await
    }

    /// Deletes a topic.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.send(self.request(Method::DELETE, &path("topics", name, "")?)).await.map(drop)
    }

    /// Brings back the last topic that was deleted under this name.
    pub async fn restore_topic(&self, name: &str) -> Result<TopicDescription> {
        self.json(self.request(Method::POST, &path("topics", name, "/restore")?)).await
    }

    /// Deletes a partition's records before an offset, and gives its first offset.
    pub async fn trim(&self, topic: &str, partition: u32, before: Offset) -> Result<Offset> {
        let path = path("topics", topic, format_args!("/partitions/{partition}/trim"))?;
        let first: PartitionOffset =
            self.json(self.request_with(Method::POST, &path, &Trim { before: before.0 })).await?;
        Ok(first.offset)
    }

    /// The groups that the user may see, in order of name.
    pub async fn groups(&self) -> Result<Vec<GroupSummary>> {
        self.get("groups").await
    }

    /// One group. With neither commits nor members, that is the error `unknown_group`.
    pub async fn group(&self, name: &str) -> Result<GroupDescription> {
        self.get(&path("groups", name, "")?).await
    }

    /// A group's commits, of which an unknown group has none.
    pub async fn commits(&self, group: &str) -> Result<Vec<GroupPlace>> {
        self.get(&path("groups", group, "/offsets")?).await
    }

    /// Durably sets commits by topic and partition, or with `None` removes them: all or none. The group must have
    /// no members.
    pub async fn commit(&self, group: &str, commits: &[(&str, u32, Option<Commit>)]) -> Result<()> {
        let body = commits.iter().map(|(topic, partition, commit)| NewCommit {
            topic: (*topic).to_owned(),
            partition: *partition,
            offset: commit.as_ref().map(|commit| commit.offset.0),
            epoch: commit.as_ref().and_then(|commit| Some(commit.epoch?.0)),
            metadata: commit.as_ref().map(|commit| commit.metadata.clone()).unwrap_or_default(),
        });
        let request =
            self.request_with(Method::POST, &path("groups", group, "/offsets")?, &Vec::from_iter(body));
        self.send(request).await.map(drop)
    }

    /// Moves a group that has no members, in one topic or in all that it has commits in.
    pub async fn reset_group(
        &self,
        group: &str,
        topic: Option<&str>,
        partition: Option<u32>,
        to: Point,
        dry_run: bool,
    ) -> Result<Vec<Moved>> {
        let body = Reset { to: to.to_string().into(), topic: topic.map(str::to_owned), partition, dry_run };
        self.json(self.request_with(Method::POST, &path("groups", group, "/reset")?, &body)).await
    }

    /// Deletes the commits of a group that has no members.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        self.send(self.request(Method::DELETE, &path("groups", name, "")?)).await.map(drop)
    }
}
