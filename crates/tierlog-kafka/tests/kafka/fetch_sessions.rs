//! Fetch sessions: what an incremental reply has, and what it leaves out.

use std::collections::BTreeSet;

use kafka_protocol::messages::{FetchRequest, FetchResponse, fetch_request};

use crate::prelude::*;

struct Session {
    client: Client,
    id: i32,
    epoch: i32,
}

/// Each partition's number, with whether it has records.
fn told(response: &FetchResponse) -> Vec<(i32, Result<bool, Code>)> {
    assert_eq!(response.error_code, 0);
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let has_records = |records: &Option<Bytes>| !records.as_ref().unwrap().is_empty();
    partitions
        .map(|it| (it.partition_index, code(it.error_code).map(|()| has_records(&it.records))))
        .collect()
}

impl Session {
    async fn open(mut client: Client, request: FetchRequest) -> Self {
        let asked = request.topics[0].partitions.len();
        let response = client.call(12, request.with_session_epoch(0)).await;
        assert!(response.session_id != 0 && told(&response).len() == asked);
        Self { client, id: response.session_id, epoch: 0 }
    }

    fn next(&mut self, request: FetchRequest) -> FetchRequest {
        self.epoch += 1;
        request.with_session_id(self.id).with_session_epoch(self.epoch)
    }

    async fn fetch(&mut self, request: FetchRequest) -> Vec<(i32, Result<bool, Code>)> {
        let request = self.next(request);
        told(&self.client.call(12, request).await)
    }
}

#[tokio::test]
async fn only_the_partitions_that_have_changed_are_in_a_reply() {
    let server = Server::whole().await;
    let mut writer = server.client().await;
    let mut session = Session::open(server.client().await, fetch("t", &[(0, 0), (1, 0)])).await;
    assert_eq!(session.fetch(fetch("t", &[])).await, []);

    let waiting = session.next(long_poll(&[]));
    session.client.send(12, waiting).await;
    writer.produce(1, batch(&["a"])).await.unwrap();
    assert_eq!(told(&session.client.receive().await), [(1, Ok(true))]);
    // It has not moved on, and so gets the records again.
    assert_eq!(session.fetch(fetch("t", &[])).await, [(1, Ok(true))]);
    assert_eq!(session.fetch(fetch("t", &[(1, 1)])).await, []);

    let forgotten = fetch_request::ForgottenTopic::default().with_topic(text("t")).with_partitions(vec![1]);
    writer.produce(1, batch(&["b"])).await.unwrap();
    assert_eq!(session.fetch(fetch("t", &[]).with_forgotten_topics_data(vec![forgotten])).await, []);
    assert_eq!(session.fetch(fetch("t", &[(1, 1)])).await, [(1, Ok(true))]);
}

#[tokio::test]
async fn every_partition_with_a_backlog_gets_its_turn() {
    let server = Server::whole().await;
    server.create("wide", 10).await;
    let places = Vec::from_iter((0..10).map(|partition| (partition, 0)));
    let mut session = Session::open(server.client().await, fetch("wide", &places)).await;
    session.client.call(9, produce_many("wide", (0..10).map(|partition| (partition, batch(&["a"]))))).await;
    let mut served = BTreeSet::new();
    for _ in 0..10 {
        let reply = session.fetch(fetch("wide", &[]).with_max_bytes(1)).await;
        served.extend(
            reply.into_iter().filter(|(_, outcome)| *outcome == Ok(true)).map(|(partition, _)| partition),
        );
    }
    assert_eq!(served.len(), 10);
}

#[tokio::test]
async fn a_partition_that_is_left_out_gets_an_error_when_its_topic_is_made_again() {
    let server = Server::whole().await;
    let mut session = Session::open(server.client().await, fetch("t", &[(0, 0)])).await;
    session.client.call(5, delete_topic("t")).await;
    server.create("t", 1).await;
    assert_eq!(session.fetch(long_poll(&[])).await, [(0, Err(Code::UnknownTopicOrPartition))]);
    session.client.produce(0, batch(&["a"])).await.unwrap();
    assert_eq!(session.fetch(long_poll(&[])).await, [(0, Ok(true))]);
}

#[tokio::test]
async fn a_wrong_epoch_and_an_evicted_session_are_refused() {
    let server = Server::whole().await;
    let mut session = Session::open(server.client().await, fetch("t", &[(0, 0), (1, 0)])).await;
    let skipping = fetch("t", &[]).with_session_id(session.id).with_session_epoch(2);
    assert_eq!(code(session.client.call(12, skipping).await.error_code), Err(Code::InvalidFetchSessionEpoch));
    for _ in 0..4 {
        session.client.call(12, fetch("t", &[(0, 0)]).with_session_epoch(0)).await;
    }
    let evicted = session.next(fetch("t", &[]));
    assert_eq!(code(session.client.call(12, evicted).await.error_code), Err(Code::FetchSessionIdNotFound));
    Session::open(session.client, fetch("t", &[(0, 0), (1, 0)]).with_session_id(session.id)).await;
}
