//! Every version that the server advertises does its job, and the manual lists just those.

use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ApiKey, ApiVersionsRequest, ApiVersionsResponse, DeleteTopicsRequest,
    DescribeClusterRequest, DescribeLogDirsRequest, DescribeTopicPartitionsRequest, ElectLeadersRequest,
    FindCoordinatorRequest, LeaveGroupRequest, ListConfigResourcesRequest, ListGroupsRequest,
    ListPartitionReassignmentsRequest, ListTransactionsRequest, MetadataRequest, OffsetCommitRequest,
    OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, ProduceRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest, alter_partition_reassignments_request, create_partitions_request,
    create_topics_request, delete_topics_request, describe_log_dirs_request, elect_leaders_request,
    fetch_request, leave_group_request, offset_fetch_request,
};
use tierlog_core::Topic;
use uuid::Uuid;

use crate::client::framed;
use crate::consumer_groups;
use crate::prelude::*;
use crate::transactions::{self, Life, committed_values};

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
            let server = Server::whole().await;
            let mut client = server.client().await;
            let topic = server.storage.topic("t").await.unwrap();
            assert_eq!(client.produce(0, numbered(0)).await, Ok(0));
            assert_eq!(client.commit(commit("old", "t", 1)).await, Ok(()));
            let mut exercise = Exercise { server, client, topic, version };
            let known = exercise.records(key).await
                || exercise.cluster(key).await
                || exercise.topics(key).await
                || exercise.members(key).await
                || exercise.commits(key).await
                || exercise.transactions(key).await
                || crate::acls::exercise(key, version).await;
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
    let mut client = Server::whole().await.client().await;
    client.write(&framed(b"\0\x12\0\x63\0\0\0\x07 whatever follows")).await;
    client.awaited.push_back((7, 0));
    let refusal: ApiVersionsResponse = client.receive().await;
    assert_eq!(code(refusal.error_code), Err(Code::UnsupportedVersion));
    let [own] = &refusal.api_keys[..] else { panic!("{refusal:?}") };
    let features = client.call(own.max_version, ApiVersionsRequest::default()).await.finalized_features;
    assert!(features.iter().any(|it| it.name == *"transaction.version" && it.max_version_level == 2));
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
                let joined = self.call(consumer_groups::joining("m", &["t"])).await;
                assert_eq!(consumer_groups::assigned(&joined), Ok(Some(2)));
            }
            ApiKey::ConsumerGroupDescribe => {
                assert_eq!(
                    code(self.call(consumer_groups::describe()).await.groups[0].error_code),
                    Err(Code::GroupIdNotFound)
                );
                self.client.call(1, consumer_groups::joining("m", &["t"])).await;
                let group = self.call(consumer_groups::describe()).await.groups.remove(0);
                assert_eq!((group.group_state, group.assignor_name), (text("Stable"), text("uniform")));
                assert_eq!(group.members[0].assignment.topic_partitions[0].partitions, [0, 1]);
            }
            ApiKey::DescribeTopicPartitions => {
                self.server.create("u", 1).await;
                let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(1);
                for (name, number, is_last) in [("t", 0, false), ("t", 1, false), ("u", 0, true)] {
                    let page = self.call(request.clone()).await;
                    let found = (page.topics[0].name.clone(), page.topics[0].partitions[0].partition_index);
                    assert_eq!((found, page.next_cursor.is_none()), ((Some(text(name)), number), is_last));
                    let next = page.next_cursor.unwrap_or_default();
                    let cursor = request.cursor.get_or_insert_default();
                    cursor.topic_name = next.topic_name;
                    cursor.partition_index = next.partition_index;
                }
            }
            ApiKey::ElectLeaders => {
                let topic = elect_leaders_request::TopicPartitions::default().with_topic(text("t"));
                let request = ElectLeadersRequest::default()
                    .with_topic_partitions(Some(vec![topic.with_partitions(vec![0])]));
                let result =
                    self.call(request).await.replica_election_results.remove(0).partition_result.remove(0);
                assert_eq!(code(result.error_code), Err(Code::ElectionNotNeeded));
            }
            ApiKey::AlterPartitionReassignments => {
                use alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
                let lists = [Some(vec![0.into()]), Some(vec![5.into()]), None];
                let partitions =
                    lists.map(|replicas| ReassignablePartition::default().with_replicas(replicas));
                let topic =
                    ReassignableTopic::default().with_name(text("t")).with_partitions(partitions.into());
                let response =
                    self.call(AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])).await;
                let codes =
                    Vec::from_iter(response.responses[0].partitions.iter().map(|it| code(it.error_code)));
                assert_eq!(
                    codes,
                    [Ok(()), Err(Code::InvalidReplicaAssignment), Err(Code::NoReassignmentInProgress)]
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

    async fn transactions(&mut self, key: ApiKey) -> bool {
        let life = Life::start(&mut self.client).await;
        assert_eq!(placed(&self.client.call(12, life.produce(0, 0, "a")).await), Ok(1));
        match key {
            ApiKey::AddPartitionsToTxn => {
                self.call(life.add(&[1])).await;
                assert_eq!(placed(&self.client.call(9, life.produce(1, 0, "b")).await), Ok(0));
            }
            ApiKey::AddOffsetsToTxn => {
                let fenced =
                    if self.version >= 2 { Code::ProducerFenced } else { Code::InvalidProducerEpoch };
                assert_eq!(
                    code(self.call(Life { epoch: 7, ..life }.add_group()).await.error_code),
                    Err(fenced)
                );
                assert_eq!(self.call(life.add_group()).await.error_code, 0);
            }
            ApiKey::TxnOffsetCommit => {
                self.client.call(3, life.add_group()).await;
                assert_eq!(self.call(life.commit_offset(1)).await.topics[0].partitions[0].error_code, 0);
                self.client.call(3, life.end(true)).await;
                assert_eq!(self.client.committed("g").await, Ok(vec![("t".into(), 1)]));
            }
            ApiKey::EndTxn => {
                assert_eq!(
                    self.call(life.end(true)).await.producer_epoch,
                    if self.version >= 5 { 1 } else { -1 }
                );
                assert_eq!(committed_values(&*self.server.storage).await, ["0", "a"]);
            }
            ApiKey::WriteTxnMarkers => {
                self.client.produce(0, batch(&["after"])).await.unwrap();
                let producers =
                    self.client.call(0, describe_producers("t")).await.topics.remove(0).partitions.remove(0);
                assert!(producers.active_producers.iter().any(|it| it.current_txn_start_offset == 1));
                assert_eq!(
                    self.call(life.marker(false)).await.markers[0].topics[0].partitions[0].error_code,
                    0
                );
                assert_eq!(committed_values(&*self.server.storage).await, ["0", "after"]);
            }
            ApiKey::DescribeTransactions => {
                let described = self.call(transactions::describe()).await.transaction_states.remove(0);
                assert_eq!(
                    (described.transaction_state, &described.topics[0].partitions[..]),
                    (text("Ongoing"), &[0][..])
                );
            }
            ApiKey::ListTransactions => {
                self.client.call(4, transactions::init("idle")).await;
                let request =
                    ListTransactionsRequest::default().with_state_filters(vec![text("Ongoing"), text("Odd")]);
                let listed = self.call(request.with_transactional_id_pattern(self.since(2, "id.*"))).await;
                assert_eq!(
                    (listed.transaction_states.len(), listed.unknown_state_filters),
                    (1, vec![text("Odd")])
                );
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
            // The library does not encode these two.
            ApiKey::OffsetCommit if self.version >= 10 => {
                let partition: &[u8] = b"\x02\0\0\0\0\0\0\0\0\0\0\0\x05\xff\xff\xff\xff\0\0\0\0";
                let body = [b"\x04old\xff\xff\xff\xff\x01\0\x02", &self.topic_id().as_bytes()[..], partition]
                    .concat();
                let request = self.client.encode_body::<OffsetCommitRequest>(self.version, &body);
                self.client.write(&request).await;
                let topic = self.client.receive::<OffsetCommitResponse>().await.topics.remove(0);
                assert_eq!((topic.topic_id, topic.partitions[0].error_code), (self.topic_id(), 0));
                assert_eq!(self.client.committed("old").await, Ok(vec![("t".into(), 5)]));
            }
            ApiKey::OffsetFetch if self.version >= 10 => {
                let partition: &[u8] = b"\x02\0\0\0\0\0\0\x01\0";
                let body = [b"\x02\x04old\0\xff\xff\xff\xff\x02", &self.topic_id().as_bytes()[..], partition]
                    .concat();
                let request = self.client.encode_body::<OffsetFetchRequest>(self.version, &body);
                self.client.write(&request).await;
                let topic =
                    self.client.receive::<OffsetFetchResponse>().await.groups.remove(0).topics.remove(0);
                assert_eq!((topic.topic_id, topic.partitions[0].committed_offset), (self.topic_id(), 1));
            }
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
