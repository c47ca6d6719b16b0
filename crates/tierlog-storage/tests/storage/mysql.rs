//! The `mysql` back end, on the server that `TIERLOG_TEST_MYSQL` names as `mysql://user:password@host:port`.
//!
//! It must be a server for tests: each one leaves a database behind.

use mysql_async::prelude::Queryable;
use tierlog_storage::{
    Append, ErrorKind, Offset, Record, Remedy, ShardId, Token, TopicChange, batch, conformance, now_ms, parts,
};
use tokio_stream::StreamExt;

use crate::relay::{Mode, Relay};
use crate::support::*;
use crate::tables;

struct Database {
    login: String,
    address: String,
    name: String,
}

impl Database {
    fn new() -> Option<Self> {
        let url = std::env::var("TIERLOG_TEST_MYSQL").map_err(|_| skip("mysql")).ok()?;
        let (login, address) = url.rsplit_once('@').unwrap();
        Some(Self {
            login: login.into(),
            address: address.into(),
            name: format!("tierlog-test-{}", Token::random()),
        })
    }

    fn lines_at(&self, address: &str) -> String {
        format!("storage_type = 'mysql'\nmysql_addr = '{}@{address}/{}'\n", self.login, self.name)
    }

    fn lines(&self) -> String {
        self.lines_at(&self.address)
    }

    async fn behind_a_relay(&self, timeout: &str) -> (Relay, Store) {
        // Creating the tables can take longer than a short timeout.
        open_with_shard(&self.lines()).await.close().await.unwrap();
        let relay = Relay::to(&self.address).await;
        let lines = format!("{}request_timeout = '{timeout}'", self.lines_at(&relay.address));
        (relay, open_with(&lines).await.unwrap())
    }

    /// The first number that a statement gives, if any.
    async fn run(&self, sql: &str) -> Option<usize> {
        let url = format!("{}@{}/{}?prefer_socket=false", self.login, self.address, self.name);
        mysql_async::Conn::from_url(url).await.unwrap().query_first(sql).await.unwrap()
    }

    async fn rows(&self, table: &str) -> usize {
        self.run(&format!("SELECT COUNT(*) FROM tierlog_{table}")).await.unwrap()
    }
}

#[tokio::test]
async fn mysql_conforms() {
    let Some(_) = Database::new() else { return };
    assert_eq!(
        conformance::run(|| Configured { lines: Database::new().unwrap().lines(), _backing: () }).await,
        []
    );
}

#[tokio::test]
async fn it_keeps_a_log_in_tables() {
    let Some(a) = Database::new() else { return };
    let Some(b) = Database::new() else { return };
    let Some(c) = Database::new() else { return };
    let store = open_with(&a.lines()).await.unwrap();
    tables::what_it_cannot_do_is_refused_by_name(&store).await;
    tables::long_indexes_answer_as_a_scan_does(&store).await;
    tables::retention_trims_by_age_and_by_size(&b.lines()).await;
    tables::many_shards_outlast_a_restart(&c.lines()).await;
    assert!(c.rows("catalog").await < 10);

    store.commit_offset("g", "t", "1", Offset(400)).await.unwrap();
    store.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    for table in ["shards", "batches", "terms", "zones", "commits"] {
        until(async || a.rows(table).await == 0).await;
    }
}

#[tokio::test]
async fn two_adapters_on_one_database_never_share_an_offset() {
    let Some(database) = Database::new() else { return };
    let lines = database.lines();
    let stores = <[_; 2]>::from(tokio::try_join!(open_with(&lines), open_with(&lines)).unwrap());
    assert_eq!(stores[0].info().cluster_id, stores[1].info().cluster_id);
    stores[0].create_shard("n", "s").await.unwrap();
    let mut subscription = stores[1].clone().subscribe("n", "s", Offset(0)).await.unwrap();
    let (streamed, written) = tokio::join!(subscription.next(), async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        stores[0].write("n", "s", Record::new("first")).await
    });
    assert_eq!(Ok(streamed.unwrap().unwrap().offset), written);

    let mut writers = tokio::task::JoinSet::new();
    for (writer, store) in stores.iter().cycle().take(8).cloned().enumerate() {
        writers.spawn(async move {
            let mut written = Vec::new();
            for value in (0..25).map(|number| format!("{writer}-{number}")) {
                written.push((store.write("n", "s", Record::new(value.clone())).await.unwrap().0, value));
            }
            written
        });
    }
    let mut written = writers.join_all().await.concat();
    written.sort();
    assert!(written.iter().map(|(offset, _)| *offset).eq(1..=200));
    assert!(values(&stores[0]).await[1..].iter().eq(written.iter().map(|(_, value)| value)));
}

#[tokio::test]
async fn it_outlasts_its_server() {
    let Some(database) = Database::new() else { return };
    let (relay, store) = database.behind_a_relay("3s").await;
    outages_are_retriable_and_work_resumes(&store, &relay).await;
}

#[tokio::test]
async fn records_share_their_round_trips() {
    let Some(database) = Database::new() else { return };
    let (relay, store) = database.behind_a_relay("1m").await;
    a_batch_takes_few_round_trips(&store, &relay).await;
}

#[tokio::test]
async fn a_producers_batch_whose_commit_was_in_doubt_lands_once() {
    let Some(database) = Database::new() else { return };
    let (relay, store) = database.behind_a_relay("1m").await;
    let topic = store.topic("n").await.unwrap();
    let producer = store.new_producer_id().await.unwrap();
    let builder = parts::pack(&topic, &[Record::new("once")], 0).next().unwrap().unwrap();
    let batch =
        builder.finish_with(batch::Codec::None, Some(batch::Sequence { producer, epoch: 0, first: 0 }));
    let appends = [Append { shard: topic.shard(0).unwrap().id, batch: batch.unwrap() }];

    relay.set(Mode::LoseAnswers(b"COMMIT"));
    assert_eq!(store.append(&appends).await.places[0].as_ref().unwrap_err().remedy(), Remedy::Retry);
    until(async || database.rows("batches").await == 1).await;
    relay.set(Mode::Up);
    assert_eq!(store.append(&appends).await.places[0].as_ref().unwrap().base_offset, Offset(0));
    assert_eq!(values(&store).await, ["once"]);
}

#[tokio::test]
async fn a_transaction_that_fails_at_any_statement_leaves_nothing() {
    let Some(database) = Database::new() else { return };
    let store = open_with_shard(&database.lines()).await;
    for event in [
        "INSERT ON tierlog_batches",
        "INSERT ON tierlog_terms",
        "INSERT ON tierlog_shards",
        "UPDATE ON tierlog_meta",
    ] {
        database
            .run(&format!("CREATE TRIGGER fault BEFORE {event} FOR EACH ROW SIGNAL SQLSTATE '45000'"))
            .await;
        assert!(store.write("n", "s", Record::new("lost").with_key("k")).await.is_err(), "{event}");
        database.run("DROP TRIGGER fault").await;
        assert_eq!((database.rows("batches").await, database.rows("terms").await), (0, 0), "{event}");
    }
    assert_eq!(store.write("n", "s", Record::new("kept")).await, Ok(Offset(0)));
}

#[tokio::test]
async fn what_is_wrong_with_the_database_is_named() {
    let Some(database) = Database::new() else { return };
    let store = open_with(&database.lines()).await.unwrap();
    tables::create(&store, "t", 1, &[("max.message.bytes", "32MiB")]).await.unwrap();
    let packet_bytes = database.run("SELECT @@max_allowed_packet").await.unwrap().min(32 << 20);
    store.write("t", "0", Record::new(vec![1; packet_bytes - 1200])).await.unwrap();
    assert_eq!(store.read_by_offset("t", "0", Offset(0), EVERYTHING).await.unwrap().len(), 1);
    let records = [Record::new("before"), Record::new(vec![1; packet_bytes]), Record::new("after")];
    let oversized = store.batch_write("t", "0", &records).await.unwrap_err();
    assert_eq!(oversized.kind(), ErrorKind::TooLarge, "{oversized}");
    assert_eq!(store.list_shard(None).await.unwrap()[0].end_offset, Offset(1));

    database.run("DELETE FROM tierlog_batches").await;
    assert_eq!(
        store.read_by_offset("t", "0", Offset(0), EVERYTHING).await.unwrap_err().kind(),
        ErrorKind::Damaged
    );
    store.close().await.unwrap();
    database.run("UPDATE tierlog_meta SET schema_version = 2").await;
    assert!(refusal(&database.lines(), ErrorKind::Unsupported).await.contains("schema version 2"));

    let stranger = Database { login: "mysql://stranger:hunter2".into(), ..database };
    assert!(refusal(&stranger.lines(), ErrorKind::Config).await.contains("stranger"));
}

#[tokio::test]
async fn a_bad_address_is_named_without_its_password() {
    // It hangs up on everyone, so it never connects to anything.
    let relay = Relay::to("").await;
    relay.set(Mode::Down);
    for (url, kind, words) in [
        ("mysql://u:hunter2@HERE/db", ErrorKind::Unavailable, &*relay.address),
        ("mysql://u:hunter2@HERE", ErrorKind::Config, "needs a database"),
        ("mysql://u:hunter2/db", ErrorKind::Config, "is not a URL"),
        ("hunter2://u@HERE/db", ErrorKind::Config, "is not a URL"),
        ("mysql://u:1/hunter2@HERE/db", ErrorKind::Config, "%2F"),
        ("mysql://u@HERE/db?password=hunter2", ErrorKind::Config, "parameter"),
        ("", ErrorKind::Config, "needs a storage.mysql_addr"),
    ] {
        let url = url.replace("HERE", &relay.address);
        let message = refusal(&format!("storage_type = 'mysql'\nmysql_addr = '{url}'"), kind).await;
        assert!(message.contains(words), "{message}");
    }
}

#[tokio::test]
async fn batches_from_a_clock_that_was_ahead_go_with_the_next_that_expires() {
    const HOUR_MS: i64 = 3_600_000;
    let Some(database) = Database::new() else { return };
    let store = open_with(&database.lines()).await.unwrap();
    store.create_shard("t", "0").await.unwrap();
    for _ in 0..8 {
        store.write("t", "0", Record::new("a")).await.unwrap();
    }
    let next_year = now_ms() + 9000 * HOUR_MS;
    let expired = now_ms() - 2 * HOUR_MS;
    let times = format!("IF(end_offset <= 3, {next_year}, {expired}) WHERE end_offset <= 6");
    database.run(&format!("UPDATE tierlog_batches SET broker_ms = {times}")).await;
    database.run(&format!("UPDATE tierlog_shards SET first_ms = {next_year}")).await;

    let values = vec![("retention.ms".to_owned(), Some("1h".to_owned()))];
    store
        .change_topic(TopicChange::Configure { topic: "t".into(), values, reset_others: false })
        .await
        .unwrap();
    until(async || store.bounds(ShardId(0)).await.unwrap().first == Offset(6)).await;
}
