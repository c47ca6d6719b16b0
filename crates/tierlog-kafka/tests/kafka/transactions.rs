//! Transactions by their requests, at the moments that no client can be made to send them.

use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest,
    EndTxnResponse, FetchRequest, InitProducerIdRequest, ListTransactionsRequest, OffsetFetchRequest,
    ProduceRequest, TxnOffsetCommitRequest, WriteTxnMarkersRequest, add_partitions_to_txn_request,
    offset_fetch_request, txn_offset_commit_request, write_txn_markers_request,
};
use tierlog_core::batch::{CheckedBatch, Codec, Sequence};
use tierlog_core::{Decision, ProducerId, ProducerIdAndEpoch, limits};

use crate::prelude::*;

/// A life of the producer with the transactional id `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub id: i64,
    pub epoch: i16,
}

pub fn init(id: &str) -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(Some(text(id)))
        .with_transaction_timeout_ms(300_000)
}

impl Life {
    pub async fn start(client: &mut Client) -> Self {
        let response = client.call(4, init("id")).await;
        assert_eq!(response.error_code, 0);
        Self { id: response.producer_id.0, epoch: response.producer_epoch }
    }

    fn after(response: &EndTxnResponse) -> Result<Self, Code> {
        code(response.error_code)
            .map(|()| Self { id: response.producer_id.0, epoch: response.producer_epoch })
    }

    /// To topic `t`.
    pub fn produce(self, partition: i32, first: i32, value: &str) -> ProduceRequest {
        let sequence = Sequence { producer: ProducerId(self.id), epoch: self.epoch, first };
        let batch =
            CheckedBatch::check(batch_with(&[value], Codec::None, Some(sequence))).unwrap().in_transaction();
        produce("t", partition, Bytes::copy_from_slice(batch.batch().bytes()))
            .with_transactional_id(Some(text("id")))
    }

    pub fn add(self, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default().with_name(text("t"));
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text("id"))
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.to_vec())])
    }

    pub fn add_group(self) -> AddOffsetsToTxnRequest {
        let request =
            AddOffsetsToTxnRequest::default().with_transactional_id(text("id")).with_group_id(text("g"));
        request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch)
    }

    pub fn commit_offset(self, offset: i64) -> TxnOffsetCommitRequest {
        use txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            TxnOffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(vec![partition]);
        let request =
            TxnOffsetCommitRequest::default().with_transactional_id(text("id")).with_group_id(text("g"));
        request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch).with_topics(vec![topic])
    }

    pub fn end(self, commits: bool) -> EndTxnRequest {
        let request = EndTxnRequest::default().with_transactional_id(text("id")).with_committed(commits);
        request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch)
    }

    pub fn marker(self, commits: bool) -> WriteTxnMarkersRequest {
        use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
        let topic = WritableTxnMarkerTopic::default().with_name(text("t")).with_partition_indexes(vec![0]);
        let marker =
            WritableTxnMarker::default().with_producer_id(self.id.into()).with_producer_epoch(self.epoch);
        WriteTxnMarkersRequest::default()
            .with_markers(vec![marker.with_transaction_result(commits).with_topics(vec![topic])])
    }

    /// One transaction of one record, by KIP-890's protocol.
    pub async fn run(self, client: &mut Client, value: &str, commits: bool) -> Self {
        placed(&client.call(12, self.produce(0, 0, value)).await).unwrap();
        Self::after(&client.call(5, self.end(commits)).await).unwrap()
    }
}

pub fn describe() -> DescribeTransactionsRequest {
    DescribeTransactionsRequest::default().with_transactional_ids(vec![text("id")])
}

fn committed_from(offset: i64) -> FetchRequest {
    fetch("t", &[(0, offset)]).with_isolation_level(1)
}

/// The values that storage's own readers see in partition 0.
pub async fn committed_values(storage: &dyn StorageAdapter) -> Vec<Bytes> {
    let limit = tierlog_core::ReadLimit { max_records: 100, max_bytes: usize::MAX };
    let records = storage.read_by_offset("t", "0", tierlog_core::Offset(0), limit).await.unwrap();
    records.into_iter().map(|stored| stored.record.value.unwrap()).collect()
}

#[tokio::test]
async fn requests_that_arrive_during_the_next_transaction_change_nothing() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let first = Life::start(&mut client).await;
    let second = first.run(&mut client, "a", false).await;
    placed(&client.call(12, second.produce(0, 0, "b")).await).unwrap();
    for partition in [0, 1] {
        assert_eq!(
            placed(&client.call(12, first.produce(partition, 1, "late")).await),
            Err(Code::InvalidProducerEpoch)
        );
    }
    assert_eq!(code(client.call(5, first.end(false)).await.error_code), Err(Code::ProducerFenced));
    assert_eq!(client.call(5, second.end(true)).await.error_code, 0);
    assert_eq!(committed_values(&*server.storage).await, ["b"]);
}

#[tokio::test]
async fn the_older_protocol_takes_writes_only_in_the_partitions_that_were_added() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let life = Life::start(&mut client).await;
    let added = client.call(3, life.add(&[0, 9])).await.results_by_topic_v3_and_below.remove(0);
    let codes = Vec::from_iter(added.results_by_partition.iter().map(|it| code(it.partition_error_code)));
    assert_eq!(codes, [Err(Code::OperationNotAttempted), Err(Code::UnknownTopicOrPartition)]);
    assert_eq!(placed(&client.call(9, life.produce(0, 0, "a")).await), Err(Code::InvalidTxnState));
    client.call(3, life.add(&[0])).await;
    assert_eq!(placed(&client.call(9, life.produce(0, 0, "a")).await), Ok(0));
    assert_eq!(placed(&client.call(11, life.produce(1, 0, "b")).await), Err(Code::TransactionAbortable));
    for _ in 0..2 {
        assert_eq!(client.call(3, life.end(true)).await.error_code, 0);
    }
    assert_eq!(placed(&client.call(9, life.produce(0, 1, "late")).await), Err(Code::InvalidTxnState));
    assert_eq!(committed_values(&*server.storage).await, ["a"]);
}

#[tokio::test]
async fn an_end_is_answered_alike_twice_and_an_empty_abort_may_follow_at_once() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let first = Life::start(&mut client).await;
    let second = first.run(&mut client, "a", true).await;
    assert_eq!(Life::after(&client.call(5, first.end(true)).await), Ok(second));
    assert_eq!(Life::after(&client.call(5, second.end(false)).await), Ok(Life { epoch: 2, ..first }));
}

#[tokio::test]
async fn a_waiting_fetch_gets_the_records_the_aborts_and_the_stable_offset_of_one_moment() {
    let server = Server::whole().await;
    let [mut client, mut reader] = [server.client().await, server.client().await];
    let life = Life::start(&mut client).await;
    placed(&client.call(12, life.produce(0, 0, "a")).await).unwrap();
    client.produce(0, batch(&["plain"])).await.unwrap();
    for (isolation, end, at_time) in [(0, 2, 0), (1, 0, -1)] {
        for (time, expected) in [(-1, end), (5, at_time), (-3, at_time)] {
            let found =
                listed(&client.call(7, list_offsets("t", 0, time).with_isolation_level(isolation)).await);
            assert_eq!(found.unwrap().0, expected, "{isolation} at {time}");
        }
    }
    let held = reader.call(12, committed_from(0)).await.responses.remove(0).partitions.remove(0);
    assert_eq!((held.high_watermark, held.last_stable_offset, held.records.unwrap().len()), (2, 0, 0));

    reader.send(12, long_poll(&[(0, 0)]).with_isolation_level(1)).await;
    let mut life = Life::after(&client.call(5, life.end(false)).await).unwrap();
    let woken = reader
        .receive::<kafka_protocol::messages::FetchResponse>()
        .await
        .responses
        .remove(0)
        .partitions
        .remove(0);
    assert_eq!((woken.last_stable_offset, woken.aborted_transactions.unwrap().len()), (3, 1));

    for commits in [false, true, false] {
        life = life.run(&mut client, "b", commits).await;
    }
    let all = reader.call(12, committed_from(0)).await.responses.remove(0).partitions.remove(0);
    assert_eq!(Vec::from_iter(all.aborted_transactions.unwrap().iter().map(|it| it.first_offset)), [0, 3, 7]);
}

#[tokio::test]
async fn offsets_in_a_transaction_are_unstable_until_it_ends_also_after_a_restart() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    client.commit(commit("g", "t", 0)).await.unwrap();
    let life = Life::start(&mut client).await;
    placed(&client.call(12, life.produce(0, 0, "a")).await).unwrap();
    assert_eq!(client.call(5, life.commit_offset(1)).await.topics[0].partitions[0].error_code, 0);

    let server = server.again().await;
    let mut client = server.client().await;
    let look = async |client: &mut Client, requires_stable| {
        let topic = offset_fetch_request::OffsetFetchRequestTopic::default().with_name(text("t"));
        let request =
            OffsetFetchRequest::default().with_group_id(text("g")).with_require_stable(requires_stable);
        let mut response =
            client.call(7, request.with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))).await;
        let partition = response.topics.remove(0).partitions.remove(0);
        code(partition.error_code).map(|()| partition.committed_offset)
    };
    assert_eq!(look(&mut client, true).await, Err(Code::UnstableOffsetCommit));
    assert_eq!(look(&mut client, false).await, Ok(0));
    assert_eq!(client.call(5, life.end(true)).await.error_code, 0);
    assert_eq!(look(&mut client, true).await, Ok(1));
}

#[tokio::test]
async fn deleting_all_records_goes_past_an_open_transaction() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let life = Life::start(&mut client).await;
    placed(&client.call(12, life.produce(0, 0, "a")).await).unwrap();
    assert_eq!(client.call(2, delete_records("t", -1)).await.topics[0].partitions[0].low_watermark, 1);
}

#[tokio::test]
async fn a_member_that_has_been_replaced_cannot_commit_in_a_transaction() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let joined = client.lead("g", "t").await;
    let life = Life::start(&mut client).await;
    let cases =
        [("gone", 1, Err(Code::UnknownMemberId)), (&*joined.member_id, 9, Err(Code::IllegalGeneration))];
    for (member, generation, expected) in cases.into_iter().chain([(&*joined.member_id, 1, Ok(()))]) {
        let request = life.commit_offset(0).with_member_id(text(member)).with_generation_id(generation);
        assert_eq!(code(client.call(5, request).await.topics[0].partitions[0].error_code), expected);
    }
}

#[tokio::test]
async fn a_client_cannot_write_a_marker_or_a_transaction_that_has_no_id() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let life = Life::start(&mut client).await;
    placed(&client.call(12, life.produce(0, 0, "a")).await).unwrap();
    let producer = ProducerIdAndEpoch { id: ProducerId(life.id), epoch: life.epoch };
    let marker = Bytes::copy_from_slice(CheckedBatch::marker(producer, Decision::Commit, 0).batch().bytes());
    let forged = produce("t", 0, marker).with_transactional_id(Some(text("id")));
    assert_eq!(placed(&client.call(12, forged).await), Err(Code::InvalidRecord));
    let refusal = client.call(1, life.marker(true)).await.markers[0].topics[0].partitions[0].error_code;
    assert_eq!(code(refusal), Err(Code::ClusterAuthorizationFailed));
    let nameless = life.produce(0, 1, "b").with_transactional_id(None);
    assert_eq!(placed(&client.call(12, nameless).await), Err(Code::TransactionalIdAuthorizationFailed));
    assert_eq!(committed_values(&*server.storage).await, [""; 0]);
}

#[tokio::test]
async fn ids_timeouts_and_patterns_have_limits() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let long = init(&"x".repeat(limits::TRANSACTIONAL_ID_BYTES + 1));
    assert_eq!(code(client.call(4, long).await.error_code), Err(Code::InvalidRequest));
    for timeout_ms in [-1, 0, 900_001] {
        let request = init("id").with_transaction_timeout_ms(timeout_ms);
        assert_eq!(code(client.call(4, request).await.error_code), Err(Code::InvalidTransactionTimeout));
    }
    let unknown = client.call(0, describe()).await.transaction_states.remove(0);
    assert_eq!(code(unknown.error_code), Err(Code::TransactionalIdNotFound));
    let listing = ListTransactionsRequest::default().with_transactional_id_pattern(Some(text("(")));
    assert_eq!(code(client.call(2, listing).await.error_code), Err(Code::InvalidRegularExpression));
}
