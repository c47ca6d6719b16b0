//! Requests of transactions, consumer groups and fetch sessions with a few bytes changed, against the real engine.

use std::cell::Cell;

use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, ElectLeadersRequest, ListTransactionsRequest,
};

use crate::consumer_groups;
use crate::prelude::*;
use crate::transactions::{self, Life};

thread_local! {
    /// The server's tasks run on the test's thread, where a panic would otherwise pass for a closed connection.
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

fn requests(client: &mut Client, life: Life) -> Vec<Vec<u8>> {
    let pattern = Some(text("t.*"));
    vec![
        client.encode(4, transactions::init("other")),
        client.encode(3, life.add(&[0, 1])),
        client.encode(3, life.add_group()),
        client.encode(12, life.produce(0, 0, "a")),
        client.encode(5, life.commit_offset(1)),
        client.encode(3, life.end(true)),
        client.encode(1, life.marker(false)),
        client.encode(0, transactions::describe()),
        client.encode(2, ListTransactionsRequest::default().with_transactional_id_pattern(pattern.clone())),
        client.encode(1, consumer_groups::joining("m", &["t"]).with_subscribed_topic_regex(pattern)),
        client.encode(1, consumer_groups::joining("s", &["t"]).with_instance_id(Some(text("i")))),
        client.encode(1, consumer_groups::beat("m", 1)),
        client.encode(1, consumer_groups::describe()),
        client.encode(12, fetch("t", &[(0, 0), (1, 0)]).with_session_epoch(0).with_isolation_level(1)),
        client.encode(0, DescribeTopicPartitionsRequest::default().with_cursor(Some(Default::default()))),
        client.encode(2, ElectLeadersRequest::default()),
    ]
}

#[tokio::test]
async fn a_changed_request_is_answered_or_closes_its_connection() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.set(true);
        report(panic);
    }));
    let server = Server::whole().await;
    let mut client = server.client().await;
    let life = Life::start(&mut client).await;
    let requests = requests(&mut client, life);
    let mut random = fastrand::Rng::with_seed(0);
    for round in 0..1600 {
        let mut request = requests[round % requests.len()].clone();
        for _ in 0..random.u8(..3) {
            // Its length and its key stay. Produce with `acks=0` has no reply, so its header and `acks` do too.
            let at = random.usize(if request[5] == 0 { 24 } else { 6 }..request.len());
            request[at] = [0, 1, 2, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..7)];
        }
        client.write(&request).await;
        if client.frame().await.is_none() {
            client = server.client().await;
        }
        assert!(!HAS_PANICKED.get(), "{request:?}");
    }
    assert!(server.client().await.is_served().await);
}
