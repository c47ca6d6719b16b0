//! The usual requests, and the parts of replies that tests look at.

use bytes::BufMut;
use kafka_protocol::messages::{
    AlterConfigsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteGroupsRequest,
    DeleteRecordsRequest, DeleteTopicsRequest, DescribeConfigsRequest, DescribeGroupsRequest,
    DescribeProducersRequest, FetchRequest, FetchResponse, HeartbeatRequest, IncrementalAlterConfigsRequest,
    InitProducerIdRequest, JoinGroupRequest, JoinGroupResponse, ListGroupsRequest, ListOffsetsRequest,
    ListOffsetsResponse, MetadataRequest, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
    OffsetForLeaderEpochRequest, ProduceRequest, ProduceResponse, SyncGroupRequest, alter_configs_request,
    create_partitions_request, create_topics_request, delete_records_request, describe_configs_request,
    describe_producers_request, fetch_request, fetch_response, incremental_alter_configs_request,
    join_group_request, list_offsets_request, metadata_request, offset_commit_request, offset_delete_request,
    offset_for_leader_epoch_request, produce_request, sync_group_request,
};
use kafka_protocol::protocol::StrBytes;
use tierlog_core::batch::{Batch, BatchBuilder, Codec, Sequence};
use tierlog_core::{ProducerId, Record};

use crate::prelude::*;

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

pub fn code(code: i16) -> Result<(), Code> {
    Code::try_from_code(code).map_or(Ok(()), Err)
}

/// Record `n` has the time `1000 + n`.
pub fn batch_with(values: &[&str], codec: Codec, sequence: Option<Sequence>) -> Bytes {
    let mut builder = BatchBuilder::new(0);
    for (value, time) in values.iter().zip(1000..) {
        let mut record = Record::new(value.to_string());
        record.timestamp_ms = Some(time);
        assert!(builder.push(&record, usize::MAX));
    }
    Bytes::copy_from_slice(builder.finish_with(codec, sequence).unwrap().batch().bytes())
}

pub fn batch(values: &[&str]) -> Bytes {
    batch_with(values, Codec::None, None)
}

/// One record of producer 7, whose value is its sequence number.
pub fn numbered(first: i32) -> Bytes {
    batch_with(
        &[&first.to_string()],
        Codec::None,
        Some(Sequence { producer: ProducerId(7), epoch: 0, first }),
    )
}

/// A batch with some bytes replaced, and a checksum to match.
pub fn patched(batch: &[u8], at: usize, patch: &[u8]) -> Bytes {
    let mut bytes = batch.to_vec();
    bytes[at..at + patch.len()].copy_from_slice(patch);
    let length = bytes.len() as u32 - 12;
    let crc = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

pub fn produce(topic: &str, partition: i32, batch: Bytes) -> ProduceRequest {
    produce_many(topic, [(partition, batch)])
}

pub fn produce_many(topic: &str, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, batch)| {
        produce_request::PartitionProduceData::default().with_index(index).with_records(Some(batch))
    });
    let topic = produce_request::TopicProduceData::default().with_name(text(topic));
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(200_000)
        .with_topic_data(vec![topic.with_partition_data(partitions.collect())])
}

/// The offset of the first write. A failed one must have none.
pub fn placed(response: &ProduceResponse) -> Result<i64, Code> {
    let partition = &response.responses[0].partition_responses[0];
    assert_eq!(partition.error_code != 0, partition.base_offset == -1);
    code(partition.error_code).map(|()| partition.base_offset)
}

/// From each partition and offset, with no wait.
pub fn fetch(topic: &str, places: &[(i32, i64)]) -> FetchRequest {
    let partitions = places.iter().map(|(partition, offset)| {
        let wanted = fetch_request::FetchPartition::default().with_partition(*partition);
        wanted.with_fetch_offset(*offset).with_partition_max_bytes(i32::MAX)
    });
    let topic = fetch_request::FetchTopic::default().with_topic(text(topic));
    FetchRequest::default().with_topics(vec![topic.with_partitions(partitions.collect())])
}

/// The same, waiting for longer than any test does.
pub fn long_poll(places: &[(i32, i64)]) -> FetchRequest {
    fetch("t", places).with_min_bytes(1).with_max_wait_ms(200_000)
}

/// The values in each partition of the first topic. Records must never be null.
pub fn fetched(response: &FetchResponse) -> Vec<Result<Vec<String>, Code>> {
    let values = |partition: &fetch_response::PartitionData| {
        let bytes = partition.records.as_ref().unwrap();
        let mut values = Vec::new();
        for batch in Batch::each(bytes) {
            for record in batch.unwrap().records(bytes).unwrap().iter() {
                values.push(String::from_utf8(record.unwrap().value.unwrap().to_vec()).unwrap());
            }
        }
        code(partition.error_code).map(|()| values)
    };
    response.responses[0].partitions.iter().map(values).collect()
}

pub fn values(values: &[&str]) -> Result<Vec<String>, Code> {
    Ok(values.iter().map(|value| value.to_string()).collect())
}

pub fn list_offsets(topic: &str, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition = list_offsets_request::ListOffsetsPartition::default().with_partition_index(partition);
    let topic = list_offsets_request::ListOffsetsTopic::default().with_name(text(topic));
    ListOffsetsRequest::default()
        .with_topics(vec![topic.with_partitions(vec![partition.with_timestamp(timestamp)])])
}

pub fn listed(response: &ListOffsetsResponse) -> Result<(i64, i64), Code> {
    let partition = &response.topics[0].partitions[0];
    code(partition.error_code).map(|()| (partition.offset, partition.timestamp))
}

pub fn metadata(topics: &[&str]) -> MetadataRequest {
    let named = |name: &&str| metadata_request::MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default().with_topics(Some(topics.iter().map(named).collect()))
}

pub fn end_of_epoch(epoch: i32) -> OffsetForLeaderEpochRequest {
    use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
    let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(text("t")).with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_topics(vec![topic])
}

pub fn create_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreateTopicsRequest {
    use create_topics_request::{CreatableTopic, CreatableTopicConfig};
    let configs = settings.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default().with_name(text(name)).with_num_partitions(partitions);
    CreateTopicsRequest::default()
        .with_topics(vec![topic.with_replication_factor(3).with_configs(configs.collect())])
}

pub fn delete_topic(name: &str) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default().with_topic_names(vec![text(name)])
}

pub fn grow(name: &str, count: i32) -> CreatePartitionsRequest {
    let topic = create_partitions_request::CreatePartitionsTopic::default().with_name(text(name));
    CreatePartitionsRequest::default().with_topics(vec![topic.with_count(count)])
}

pub fn delete_records(topic: &str, offset: i64) -> DeleteRecordsRequest {
    use delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
    let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
    let topic = DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(partitions);
    DeleteRecordsRequest::default().with_topics(vec![topic])
}

pub fn describe_configs(resource_type: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(keys.iter().map(|key| text(key)).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub fn replace_configs(topic: &str, name: &str, value: &str) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(topic));
    AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])])
}

pub fn edit_config(topic: &str, operation: i8, name: &str, value: &str) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(topic));
    let resource = resource.with_configs(vec![config.with_config_operation(operation)]);
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

pub fn describe_producers(topic: &str) -> DescribeProducersRequest {
    let topic = describe_producers_request::TopicRequest::default().with_name(text(topic));
    DescribeProducersRequest::default().with_topics(vec![topic.with_partition_indexes(vec![0])])
}

pub fn idempotent() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

/// A consumer's subscription or, with partitions, its assignment.
pub fn consumer_bytes(topic: &str, partitions: Option<&[i32]>) -> Bytes {
    let mut bytes = vec![0, 0, 0, 0, 0, 1];
    bytes.put_u16(topic.len() as u16);
    bytes.put_slice(topic.as_bytes());
    if let Some(partitions) = partitions {
        bytes.put_u32(partitions.len() as u32);
        for partition in partitions {
            bytes.put_i32(*partition);
        }
    }
    bytes.put_i32(-1);
    bytes.into()
}

pub fn join(group: &str, member_id: &str, topic: &str) -> JoinGroupRequest {
    let protocol = join_group_request::JoinGroupRequestProtocol::default().with_name(text("range"));
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member_id))
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol.with_metadata(consumer_bytes(topic, None))])
}

/// Gives each member that the leader was told of the partition of `t` with its own number.
pub fn sync(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = joined.members.iter().zip(0..).map(|(member, partition)| {
        sync_group_request::SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(consumer_bytes("t", Some(&[partition])))
    });
    let request =
        SyncGroupRequest::default().with_group_id(text(group)).with_assignments(assignments.collect());
    request.with_member_id(joined.member_id.clone()).with_generation_id(joined.generation_id)
}

pub fn heartbeat(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    let request = HeartbeatRequest::default().with_group_id(text(group));
    request.with_member_id(joined.member_id.clone()).with_generation_id(joined.generation_id)
}

/// To partition 0, from outside the group.
pub fn commit(group: &str, topic: &str, offset: i64) -> OffsetCommitRequest {
    use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let partition = partition.with_committed_leader_epoch(1).with_committed_metadata(Some(text("note")));
    let topic = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

pub fn commit_as(joined: &JoinGroupResponse, offset: i64) -> OffsetCommitRequest {
    let request = commit("g", "t", offset).with_member_id(joined.member_id.clone());
    request.with_generation_id_or_member_epoch(joined.generation_id)
}

pub fn delete_offset(group: &str, topic: &str) -> OffsetDeleteRequest {
    use offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
    let topic = OffsetDeleteRequestTopic::default().with_name(text(topic));
    let topics = vec![topic.with_partitions(vec![OffsetDeleteRequestPartition::default()])];
    OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(topics)
}

pub fn describe_group(group: &str) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![text(group)])
}

pub fn delete_group(group: &str) -> DeleteGroupsRequest {
    DeleteGroupsRequest::default().with_groups_names(vec![text(group)])
}

impl Client {
    /// Becomes the only member of a stable group.
    pub async fn lead(&mut self, group: &str, topic: &str) -> JoinGroupResponse {
        let joined = self.call(3, join(group, "", topic)).await;
        assert_eq!(self.call(3, sync(group, &joined)).await.error_code, 0);
        joined
    }

    pub async fn commit(&mut self, request: OffsetCommitRequest) -> Result<(), Code> {
        code(self.call(8, request).await.topics[0].partitions[0].error_code)
    }

    /// A group's topics, each with its first commit.
    pub async fn committed(&mut self, group: &str) -> Result<Vec<(String, i64)>, Code> {
        let response =
            self.call(7, OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None)).await;
        let topics = response
            .topics
            .iter()
            .map(|topic| (topic.name.to_string(), topic.partitions[0].committed_offset));
        code(response.error_code).map(|()| topics.collect())
    }

    pub async fn group_names(&mut self) -> Vec<String> {
        self.call(4, ListGroupsRequest::default())
            .await
            .groups
            .iter()
            .map(|one| one.group_id.to_string())
            .collect()
    }

    pub async fn topic_names(&mut self) -> Vec<String> {
        let all = self.call(12, MetadataRequest::default().with_topics(None)).await;
        all.topics.iter().map(|topic| topic.name.as_ref().unwrap().to_string()).collect()
    }
}
