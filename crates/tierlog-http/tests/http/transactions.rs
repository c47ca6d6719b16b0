//! Transactions as the API shows them, over the tiered engine.

use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tierlog_auth::{Auth, Role, add_user};
use tierlog_core::batch::{Codec, Sequence};
use tierlog_core::{
    Append, Decision, Offset, Record, StorageAdapter, TransactionProtocol, TransactionalProducer,
};
use tierlog_http::{Client, ClientOptions};
use tierlog_storage::{Config, StorageType};

use crate::harness::{Server, batch};

struct Fixture {
    server: Server,
    storage: Arc<dyn StorageAdapter>,
    producer: TransactionalProducer,
    _directory: TempDir,
}

impl Fixture {
    /// Topic `t` has a committed transaction at offsets 0 to 2, an aborted one at 3 to 5, and one that is open from 6.
    async fn start(has_users: bool) -> Self {
        let directory = TempDir::new().unwrap();
        let mut config = Config::new(StorageType::Tiered);
        config.tiered.data_dir = directory.path().join("disk");
        config.tiered.bucket.url = directory.path().join("bucket").display().to_string();
        config.tiered.segment_size = 40 << 20;
        let storage = tierlog_storage::open(config).await.unwrap();
        storage.create_shard("t", "0").await.unwrap();

        let users = directory.path().join("users");
        for name in ["owner", "other"] {
            add_user(&users, name, "pw", Role::Write, &["t".into()]).unwrap();
        }
        let mut options = tierlog_auth::Options::default();
        options.users_file = has_users.then_some(users);
        let server = Server::starting(Auth::open(options).unwrap(), |_| ()).await.opened_on(storage.clone());

        let transactions = storage.transactions().unwrap();
        let producer =
            transactions.init_producer("id", Some("owner"), Duration::from_secs(600), None).await.unwrap();
        let producer = TransactionalProducer { id: "id".into(), user: Some("owner".into()), producer };
        let mut fixture = Self { server, storage, producer, _directory: directory };
        fixture.transact(2, Some(Decision::Commit)).await;
        fixture.transact(2, Some(Decision::Abort)).await;
        fixture.transact(2, None).await;
        fixture
    }

    async fn transact(&mut self, records: usize, decision: Option<Decision>) {
        let protocol = TransactionProtocol::Implicit;
        let transactions = self.storage.transactions().unwrap();
        let shard = self.storage.topic("t").await.unwrap().shard(0).unwrap().id;
        transactions.begin_in(&self.producer, protocol, &[shard]).await.remove(0).unwrap();
        let sequence =
            Sequence { producer: self.producer.producer.id, epoch: self.producer.producer.epoch, first: 0 };
        let batch = batch(&vec![Record::new("v").with_key("k"); records], Codec::None, Some(sequence))
            .in_transaction();
        self.storage.append(&[Append { shard, batch }]).await.places.remove(0).unwrap();
        if let Some(decision) = decision {
            self.producer.producer = transactions.end(&self.producer, protocol, decision).await.unwrap();
        }
    }

    async fn offsets(&self, query: &str) -> Vec<u64> {
        let page = self.server.get(&format!("/v1/topics/t/records?{query}")).await.json();
        let mut offsets = Vec::from_iter(
            page["records"].as_array().unwrap().iter().map(|it| it["offset"].as_u64().unwrap()),
        );
        offsets.sort_unstable();
        offsets
    }

    async fn lag_from(&self, offset: u64) -> (u64, bool) {
        self.storage.commit_offset("g", "t", "0", Offset(offset)).await.unwrap();
        let group = self.server.client.group("g").await.unwrap();
        (group.lag, group.upper_bound)
    }
}

#[tokio::test]
async fn every_way_of_reading_shows_committed_records_unless_asked_for_more() {
    let fixture = Fixture::start(false).await;
    for query in ["", "key=k", "order=newest", "order=oldest&key=k", "from=@0"] {
        assert_eq!(fixture.offsets(query).await, [0, 1], "{query}");
        assert_eq!(fixture.offsets(&format!("{query}&uncommitted")).await, [0, 1, 3, 4, 6, 7], "{query}");
    }
    for (query, end) in [("", 6), ("&uncommitted", 8)] {
        assert_eq!(
            fixture.server.get(&format!("/v1/topics/t/offsets?at=latest{query}")).await.json()[0]["offset"],
            end
        );
    }
}

#[tokio::test]
async fn counts_and_lag_are_exact_or_say_that_they_are_not() {
    let mut fixture = Fixture::start(false).await;
    let client = fixture.server.client.clone();
    let partition = client.topic("t").await.unwrap().partitions.remove(0);
    assert_eq!(
        (partition.end, partition.high_watermark, partition.records),
        (Offset(6), Some(Offset(8)), Some(2))
    );
    assert_eq!(fixture.lag_from(2).await, (2, true));

    let transactions = fixture.storage.transactions().unwrap();
    let next = transactions.end(&fixture.producer, TransactionProtocol::Implicit, Decision::Commit).await;
    fixture.producer.producer = next.unwrap();
    assert_eq!([fixture.lag_from(1).await, fixture.lag_from(8).await], [(3, false), (0, false)]);
    let listed = client.topics().await.unwrap().remove(0);
    assert_eq!((listed.records, listed.upper_bound), (4, false));

    fixture.transact(10_000, Some(Decision::Abort)).await;
    let listed = client.topics().await.unwrap().remove(0);
    assert_eq!((listed.records, listed.upper_bound), (10_010, true));
}

#[tokio::test]
async fn an_open_transaction_is_listed_and_aborted_by_its_own_user_only() {
    let fixture = Fixture::start(true).await;
    let login =
        |name| Client::new(&format!("http://{name}:pw@{}", fixture.server.address), ClientOptions::default());
    let [owner, other] = ["owner", "other"].map(|name| login(name).unwrap());
    assert_eq!(other.transactions().await.unwrap(), []);
    assert_eq!(other.abort_transaction("id").await.unwrap_err().code(), "forbidden");
    let open = other.transactions_in("t").await.unwrap().remove(0);
    assert_eq!((open.first, open.id, open.hanging), (Offset(6), None, false));

    let listed = owner.transactions().await.unwrap().remove(0);
    assert_eq!((&*listed.state, &listed.partitions["t"][..]), ("Ongoing", &[0][..]));
    assert_eq!(owner.transaction("none").await.unwrap_err().code(), "unknown_transaction");
    for expected in [1, 0] {
        assert_eq!(owner.abort_transaction("id").await.unwrap().aborted, expected);
    }
    assert_eq!(owner.transactions_in("t").await.unwrap(), []);
    assert_eq!(owner.topics().await.unwrap()[0].records, 2);
}

#[tokio::test]
async fn a_transaction_that_its_coordinator_knows_does_not_hang() {
    let fixture = Fixture::start(false).await;
    assert_eq!(fixture.server.client.abort_hanging("t").await.unwrap().aborted, 0);
    assert!(fixture.server.get("/metrics").await.body.contains("\ntierlog_open_transactions 1\n"));
}
