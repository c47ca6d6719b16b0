//! Every version that the server advertises does its job, and the manual lists just those.

use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, ConsumerGroupHeartbeatRequest, DeleteTopicsRequest,
    DescribeAclsRequest, DescribeClusterRequest, DescribeLogDirsRequest, FindCoordinatorRequest,
    LeaveGroupRequest, ListConfigResourcesRequest, ListGroupsRequest, ListPartitionReassignmentsRequest,
    MetadataRequest, OffsetFetchRequest, ProduceRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
    create_partitions_request, create_topics_request, delete_topics_request, describe_log_dirs_request,
    fetch_request, leave_group_request, offset_fetch_request,
};
use tierlog_core::Topic;
use uuid::Uuid;

use crate::client::framed;
use crate::prelude::*;

async fn advertised() -> Vec<(ApiKey, i16, i16)> {
    let response = Server::start().await.client().await.call(0, ApiVersionsRequest::default()).await;
    let apis = response.api_keys.iter();
    apis.map(|api| (api.api_key.try_into().unwrap(), api.min_version, api.max_version)).collect()
}

#[tokio::test]
async fn every_advertised_version_works() {
    for (key, first, last) in advertised().await {
        for version in first..=last {
            println!("{key:?} v{version}");
            let server = Server::start().await;
            let mut client = server.client().await;
            let topic = server.storage.topic("t").await.unwrap();
            assert_eq!(client.produce(0, numbered(0)).await, Ok(0));
            assert_eq!(client.commit(commit("old", "t", 1)).await, Ok(()));
            let mut exercise = Exercise { server, client, topic, version };
            let known = exercise.records(key).await
                || exercise.cluster(key).await
                || exercise.topics(key).await
                || exercise.members(key).await
                || exercise.commits(key).await;
            assert!(known, "{key:?} is advertised but has no test");
            exercise.server.finish().await;
        }
    }
}

#[tokio::test]
async fn the_manual_lists_what_is_advertised() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/kafka.md")).unwrap();
    let rows = manual.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
    let rows = rows.filter(|cells| cells.len() > 4 && cells[1].parse::<i16>().is_ok());
    let expected = advertised().await.into_iter().map(|(key, first, last)| match first == last {
        true => format!("{} {key:?} {first}", key as i16),
        false => format!("{} {key:?} {first}-{last}", key as i16),
    });
    assert_eq!(rows.map(|cells| cells[1..4].join(" ")).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[tokio::test]
async fn too_new_an_api_versions_is_refused_in_the_oldest_framing_and_can_be_retried() {
    let mut client = Server::start().await.client().await;
    client.write(&framed(b"\0\x12\0\x63\0\0\0\x07 whatever follows")).await;
    client.awaited.push_back((7, 0));
    let refusal: ApiVersionsResponse = client.receive().await;
    assert_eq!(code(refusal.error_code), Err(Code::UnsupportedVersion));
    let own = refusal.api_keys.iter().find(|api| api.api_key == ApiKey::ApiVersions as i16).unwrap();
    assert_eq!(client.call(own.max_version, ApiVersionsRequest::default()).await.error_code, 0);
}

struct Exercise {
    server: Server,
    client: Client,
    topic: std::sync::Arc<Topic>,
    version: i16,
}

/// Each method says whether the API is one of its own.
impl Exercise {
    async fn call<R: kafka_protocol::protocol::Request>(&mut self, request: R) -> R::Response {
        self.client.call(self.version, request).await
    }

    fn topic_id(&self) -> Uuid {
        Uuid::from_u128(self.topic.id.0)
    }

    /// Some value for a field that is null before `version`.
    fn since<T: From<kafka_protocol::protocol::StrBytes>>(&self, version: i16, value: &str) -> Option<T> {
        (self.version >= version).then(|| text(value))
    }

    async fn setting(&self, name: &str) -> Option<String> {
        self.server.storage.topic("t").await.unwrap().settings.get(name).map(str::to_owned)
    }

    async fn records(&mut self, key: ApiKey) -> bool {
        let version = self.version;
        match key {
            ApiKey::Produce if version < 3 => {
                let body = b"\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\0\0\0\x03old";
                let request = self.client.encode_body::<ProduceRequest>(version, body);
                self.client.write(&request).await;
                let refusal: &[u8] =
                    b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\0\x23\xff\xff\xff\xff\xff\xff\xff\xff";
                let time: &[u8] = if version == 2 { &[0xff; 8] } else { &[] };
                let throttle: &[u8] = if version > 0 { &[0; 4] } else { &[] };
                assert_eq!(self.client.frame().await.unwrap()[4..], [refusal, time, throttle].concat());
            }
            ApiKey::Produce => {
                let mut request = produce_many("t", [(0, batch(&["a"])), (9, batch(&["b"]))]);
                request.topic_data[0].topic_id = self.topic_id();
                let response = self.call(request).await;
                let missing = &response.responses[0].partition_responses[1];
                assert_eq!(
                    (placed(&response), code(missing.error_code)),
                    (Ok(1), Err(Code::UnknownTopicOrPartition))
                );
            }
            ApiKey::Fetch => {
                let long = "x".repeat(5000);
                self.client.produce(0, batch(&[&long])).await.unwrap();
                let mut request = fetch("t", &[(1, 0), (9, 0), (0, 0), (0, 3)]).with_isolation_level(1);
                request.topics[0].topic_id = self.topic_id();
                let forgotten = fetch_request::ForgottenTopic::default().with_partitions(vec![1]);
                request.forgotten_topics_data.extend((version >= 7).then_some(forgotten));
                let response = self.call(request.with_cluster_id(self.since(12, "tagged"))).await;
                let missing = Err(Code::UnknownTopicOrPartition);
                let beyond = Err(Code::OffsetOutOfRange);
                assert_eq!(fetched(&response), [values(&[]), missing, values(&["0", &long]), beyond]);
                let full = &response.responses[0].partitions[2];
                assert_eq!((full.high_watermark, full.last_stable_offset), (2, 2));
            }
            ApiKey::ListOffsets => {
                assert_eq!(listed(&self.call(list_offsets("t", 0, -1)).await), Ok((1, -1)));
                assert_eq!(listed(&self.call(list_offsets("t", 0, 5)).await), Ok((0, 1000)));
                assert_eq!(
                    listed(&self.call(list_offsets("t", 9, -2)).await),
                    Err(Code::UnknownTopicOrPartition)
                );
            }
            ApiKey::InitProducerId => {
                let first = self.call(idempotent()).await;
                let second = self.call(idempotent()).await;
                assert!(
                    first.error_code == 0
                        && first.producer_id.0 >= 0
                        && first.producer_id != second.producer_id
                );
            }
            ApiKey::OffsetForLeaderEpoch => {
                let end = self.call(end_of_epoch(1)).await.topics.remove(0).partitions.remove(0);
                assert_eq!((end.error_code, end.leader_epoch, end.end_offset), (0, 1, 1));
            }
            ApiKey::DeleteRecords => {
                assert_eq!(self.call(delete_records("t", -1)).await.topics[0].partitions[0].low_watermark, 1);
            }
            ApiKey::DescribeProducers => {
                let partition =
                    self.call(describe_producers("t")).await.topics.remove(0).partitions.remove(0);
                let producers =
                    partition.active_producers.iter().map(|one| (one.producer_id.0, one.last_sequence));
                assert_eq!(producers.collect::<Vec<_>>(), [(7, 0)]);
            }
            ApiKey::DescribeLogDirs => {
                let topic =
                    describe_log_dirs_request::DescribableLogDirTopic::default().with_topic(text("t"));
                for (asked, count) in [(Some(vec![topic.with_partitions(vec![0])]), 1), (None, 2)] {
                    let response = self.call(DescribeLogDirsRequest::default().with_topics(asked)).await;
                    let partitions = &response.results[0].topics[0].partitions;
                    assert_eq!(
                        (partitions.len(), partitions[0].partition_size),
                        (count, numbered(0).len() as i64)
                    );
                }
            }
            _ => return false,
        }
        true
    }

    async fn cluster(&mut self, key: ApiKey) -> bool {
        let version = self.version;
        let port = i32::from(self.server.address.port());
        match key {
            ApiKey::ApiVersions => {
                assert_eq!(self.call(ApiVersionsRequest::default()).await.api_keys[0].api_key, 0)
            }
            ApiKey::Metadata => {
                let response = self.call(metadata(&["t", "bad name"])).await;
                assert_eq!(
                    (response.brokers[0].host.as_str(), response.brokers[0].port),
                    ("127.0.0.1", port)
                );
                assert_eq!(response.topics[0].partitions[1].leader_epoch, if version >= 7 { 1 } else { -1 });
                assert_eq!(code(response.topics[1].error_code), Err(Code::InvalidTopicException));
                let all = MetadataRequest::default().with_topics((version == 0).then(Vec::new));
                assert_eq!(self.call(all).await.topics.len(), 1);
            }
            ApiKey::DescribeCluster => {
                assert_eq!(self.call(DescribeClusterRequest::default()).await.brokers[0].port, port)
            }
            ApiKey::FindCoordinator if version < 4 => {
                assert_eq!(self.call(FindCoordinatorRequest::default().with_key(text("g"))).await.port, port);
            }
            ApiKey::FindCoordinator => {
                let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g")]);
                assert_eq!(self.call(request).await.coordinators[0].port, port);
            }
            ApiKey::SaslHandshake => {
                let response = self.call(SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).await;
                assert_eq!((response.error_code, response.mechanisms.len()), (0, 3));
            }
            ApiKey::SaslAuthenticate => {
                self.client.call(1, SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).await;
                let request = SaslAuthenticateRequest::default().with_auth_bytes("\0any\0thing".into());
                assert!(self.call(request).await.error_message.unwrap().contains("has no users"));
            }
            ApiKey::ConsumerGroupHeartbeat => {
                let request = ConsumerGroupHeartbeatRequest::default()
                    .with_subscribed_topic_names(Some(vec![text("t")]));
                let refusal = self.call(request.with_topic_partitions(Some(vec![Default::default()]))).await;
                assert_eq!(code(refusal.error_code), Err(Code::UnsupportedVersion));
                assert!(refusal.error_message.unwrap().contains("group.protocol=classic"));
            }
            ApiKey::DescribeAcls => {
                assert_eq!(
                    code(self.call(DescribeAclsRequest::default()).await.error_code),
                    Err(Code::SecurityDisabled)
                );
            }
            ApiKey::ListPartitionReassignments => {
                let response = self.call(ListPartitionReassignmentsRequest::default()).await;
                assert_eq!((response.error_code, response.topics.len()), (0, 0));
            }
            ApiKey::ListConfigResources => {
                let request =
                    ListConfigResourcesRequest::default().with_resource_types(vec![2; version as usize]);
                assert_eq!(self.call(request).await.config_resources.len(), version as usize);
            }
            _ => return false,
        }
        true
    }

    async fn topics(&mut self, key: ApiKey) -> bool {
        match key {
            ApiKey::CreateTopics => {
                let mut request = create_topic("new", -1, &[("retention.ms", "5")]);
                let replicas = create_topics_request::CreatableReplicaAssignment::default();
                request.topics[0].assignments = vec![replicas.with_broker_ids(vec![0.into()]); 3];
                assert_eq!(self.call(request.clone()).await.topics[0].error_code, 0);
                assert_eq!(
                    code(self.call(request).await.topics[0].error_code),
                    Err(Code::TopicAlreadyExists)
                );
                let made = self.server.storage.topic("new").await.unwrap();
                assert_eq!((made.partition_count(), made.settings.get("retention.ms")), (3, Some("5")));
            }
            ApiKey::DeleteTopics => {
                let by_id = delete_topics_request::DeleteTopicState::default().with_topic_id(self.topic_id());
                let (request, gone) = match self.version {
                    6.. => (DeleteTopicsRequest::default().with_topics(vec![by_id]), Code::UnknownTopicId),
                    _ => (delete_topic("t"), Code::UnknownTopicOrPartition),
                };
                assert_eq!(self.call(request.clone()).await.responses[0].error_code, 0);
                assert_eq!(code(self.call(request).await.responses[0].error_code), Err(gone));
            }
            ApiKey::CreatePartitions => {
                let mut request = grow("t", 3);
                let replicas = create_partitions_request::CreatePartitionsAssignment::default();
                request.topics[0].assignments = Some(vec![replicas.with_broker_ids(vec![0.into()])]);
                assert_eq!(self.call(request).await.results[0].error_code, 0);
                assert_eq!(self.server.storage.topic("t").await.unwrap().partition_count(), 3);
            }
            ApiKey::DescribeConfigs => {
                let request = describe_configs(2, "t", &["retention.ms"]).with_include_synonyms(true);
                let config = self.call(request).await.results.remove(0).configs.remove(0);
                assert_eq!(
                    (config.value, config.config_source, config.synonyms.len()),
                    (Some(text("-1")), 5, 1)
                );
            }
            ApiKey::AlterConfigs => {
                assert_eq!(
                    self.call(replace_configs("t", "retention.ms", "1s")).await.responses[0].error_code,
                    0
                );
                assert_eq!(self.setting("retention.ms").await.unwrap(), "1000");
            }
            ApiKey::IncrementalAlterConfigs => {
                assert_eq!(
                    self.call(edit_config("t", 0, "retention.ms", "1s")).await.responses[0].error_code,
                    0
                );
                assert_eq!(self.setting("retention.ms").await.unwrap(), "1000");
            }
            _ => return false,
        }
        true
    }

    async fn members(&mut self, key: ApiKey) -> bool {
        let version = self.version;
        match key {
            ApiKey::JoinGroup => {
                let mut joined = self.call(join("g", "", "t").with_reason(self.since(8, "why"))).await;
                if version >= 4 {
                    assert_eq!(code(joined.error_code), Err(Code::MemberIdRequired));
                    joined = self.call(join("g", &joined.member_id, "t")).await;
                }
                assert_eq!((joined.generation_id, &joined.leader), (1, &joined.member_id));
                assert_eq!(joined.members[0].metadata, consumer_bytes("t", None));
            }
            ApiKey::SyncGroup => {
                let joined = self.client.call(3, join("g", "", "t")).await;
                let request = sync("g", &joined).with_protocol_name(self.since(5, "range"));
                assert_eq!(self.call(request).await.assignment, consumer_bytes("t", Some(&[0])));
            }
            ApiKey::Heartbeat => {
                let request = heartbeat("g", &self.client.lead("g", "t").await);
                assert_eq!(self.call(request.clone()).await.error_code, 0);
                assert_eq!(
                    code(self.call(request.with_generation_id(9)).await.error_code),
                    Err(Code::IllegalGeneration)
                );
            }
            ApiKey::LeaveGroup => {
                let id = self.client.lead("g", "t").await.member_id;
                let request = LeaveGroupRequest::default();
                let member = leave_group_request::MemberIdentity::default().with_member_id(id.clone());
                let request =
                    if version < 3 { request.with_member_id(id) } else { request.with_members(vec![member]) };
                assert_eq!(self.call(request.with_group_id(text("g"))).await.error_code, 0);
                assert_eq!(
                    self.client.call(5, describe_group("g")).await.groups[0].group_state.as_str(),
                    "Empty"
                );
            }
            ApiKey::DescribeGroups => {
                self.client.lead("g", "t").await;
                let member = self.call(describe_group("g")).await.groups.remove(0).members.remove(0);
                assert_eq!((&*member.client_id, &*member.client_host), ("test", "/127.0.0.1"));
                assert_eq!(member.member_assignment, consumer_bytes("t", Some(&[0])));
                let unknown = self.call(describe_group("none")).await.groups.remove(0);
                assert_eq!((unknown.group_state, unknown.error_code != 0), (text("Dead"), version >= 6));
            }
            ApiKey::ListGroups => {
                self.client.lead("g", "t").await;
                let request = ListGroupsRequest::default()
                    .with_states_filter(Vec::from_iter(self.since(4, "stable")))
                    .with_types_filter(Vec::from_iter(self.since(5, "Classic")));
                assert_eq!(self.call(request).await.groups.len(), if version >= 4 { 1 } else { 2 });
            }
            _ => return false,
        }
        true
    }

    async fn commits(&mut self, key: ApiKey) -> bool {
        use offset_fetch_request::{
            OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
        };
        match key {
            ApiKey::OffsetCommit => {
                assert_eq!(self.call(commit("old", "t", 5)).await.topics[0].partitions[0].error_code, 0);
                assert_eq!(self.client.committed("old").await, Ok(vec![("t".into(), 5)]));
            }
            ApiKey::OffsetFetch if self.version < 8 => {
                let topic = OffsetFetchRequestTopic::default()
                    .with_name(text("t"))
                    .with_partition_indexes(vec![0, 1]);
                let request =
                    OffsetFetchRequest::default().with_group_id(text("old")).with_topics(Some(vec![topic]));
                let found = self.call(request).await.topics.remove(0).partitions;
                assert_eq!((found[0].committed_offset, found[1].committed_offset), (1, -1));
                assert_eq!(found[0].metadata, Some(text("note")));
            }
            ApiKey::OffsetFetch => {
                let topic =
                    OffsetFetchRequestTopics::default().with_name(text("t")).with_partition_indexes(vec![0]);
                let group = OffsetFetchRequestGroup::default()
                    .with_group_id(text("old"))
                    .with_topics(Some(vec![topic]));
                let mut response = self.call(OffsetFetchRequest::default().with_groups(vec![group])).await;
                let found = response.groups.remove(0).topics.remove(0).partitions.remove(0);
                assert_eq!((found.committed_offset, found.committed_leader_epoch), (1, 1));
            }
            ApiKey::OffsetDelete => {
                assert_eq!(self.call(delete_offset("old", "t")).await.topics[0].partitions[0].error_code, 0);
                assert_eq!(self.client.committed("old").await, Ok(vec![]));
            }
            ApiKey::DeleteGroups => {
                assert_eq!(self.call(delete_group("old")).await.results[0].error_code, 0);
                assert_eq!(
                    code(self.call(delete_group("old")).await.results[0].error_code),
                    Err(Code::GroupIdNotFound)
                );
            }
            _ => return false,
        }
        true
    }
}
