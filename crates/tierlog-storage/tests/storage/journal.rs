//! The `journal` back end, against a real HTTP server over the memory back end.

use std::sync::{Arc, OnceLock};

use tempfile::TempDir;
use tierlog_auth::{Auth, Role, add_user};
use tierlog_server::{GroupDirectory, LiveGroup};
use tierlog_storage::{
    Append, Commit, Cursor, ErrorKind, MemoryAdapter, Offset, Query, Record, Remedy, Want, conformance, parts,
};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::relay::{Mode, Relay};
use crate::support::*;

#[derive(Debug)]
struct NoMembers;

impl GroupDirectory for NoMembers {
    fn active_groups(&self) -> Vec<String> {
        Vec::new()
    }

    fn describe(&self, _: &str) -> Option<LiveGroup> {
        None
    }
}

pub struct Broker {
    pub address: String,
    storage: Store,
    _stop: DropGuard,
}

impl Broker {
    pub fn start(auth: Auth) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let stop = CancellationToken::new();
        let storage: Store = Arc::new(MemoryAdapter::new(64 << 20));
        let listener = TcpListener::from_std(listener).unwrap();
        let slot = OnceLock::from(storage.clone());
        let options = tierlog_http::Options::default();
        tokio::spawn(tierlog_http::serve(
            listener,
            slot.into(),
            auth,
            Arc::new(NoMembers),
            options,
            stop.clone(),
        ));
        Self { address, storage, _stop: stop.drop_guard() }
    }
}

fn lines(address: &str) -> String {
    format!("storage_type = 'journal'\njournal_addr = '{address}'\n")
}

async fn behind_a_relay(timeout: &str) -> (Broker, Relay, Store) {
    let broker = Broker::start(Auth::default());
    let relay = Relay::to(&broker.address).await;
    let store = open_with_shard(&format!("{}request_timeout = '{timeout}'", lines(&relay.address))).await;
    (broker, relay, store)
}

#[tokio::test]
async fn journal_conforms() {
    let fixture = |broker: Broker| Configured { lines: lines(&broker.address), _backing: broker };
    assert_eq!(conformance::run(|| fixture(Broker::start(Auth::default()))).await, []);
}

#[tokio::test]
async fn it_outlasts_its_broker() {
    let (_broker, relay, store) = behind_a_relay("2s").await;
    outages_are_retriable_and_work_resumes(&store, &relay).await;
}

#[tokio::test]
async fn records_share_their_round_trips() {
    let (_broker, relay, store) = behind_a_relay("1m").await;
    a_batch_takes_few_round_trips(&store, &relay).await;
}

#[tokio::test]
async fn a_write_whose_answers_are_lost_lands_once() {
    let (broker, relay, store) = behind_a_relay("1m").await;
    // Enough for several requests, so that the retry has to carry on from the middle.
    let many = vec![Record::new("x".repeat(100_000)); 30];
    for (records, total) in [(&[Record::new("one")][..], 1), (&many, 31)] {
        relay.set(Mode::LoseAnswers(b"{\"append\""));
        assert_eq!(store.batch_write("n", "s", records).await.unwrap_err().remedy(), Remedy::Retry);
        assert!(values(&broker.storage).await.len() > total - records.len(), "the broker took it");

        relay.set(Mode::Up);
        let offsets = store.batch_write("n", "s", records).await.unwrap();
        assert!(offsets.iter().map(|offset| offset.0 as usize).eq(total - records.len()..total));
        assert_eq!(values(&broker.storage).await.len(), total);
    }
    assert_eq!(store.write("n", "s", Record::new("one")).await, Ok(Offset(31)), "equal, but no retry");
}

/// Each role has a user of its name, limited to `eu.`. The namespaces are `eu.orders` and `us.orders`.
async fn guarded_broker() -> (Broker, TempDir) {
    let directory = TempDir::new().unwrap();
    let mut options = tierlog_auth::Options::default();
    let [users, cert, key] = ["users", "cert.pem", "key.pem"].map(|name| directory.path().join(name));
    for role in [Role::Read, Role::Write, Role::Admin] {
        add_user(&users, &role.to_string(), "hunter2", role, &["eu.".into()]).unwrap();
    }
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(&cert, made.cert.pem())
        .and(std::fs::write(&key, made.signing_key.serialize_pem()))
        .unwrap();
    options.users_file = Some(users);
    options.tls_cert = Some(cert);
    options.tls_key = Some(key);
    let broker = Broker::start(Auth::open(options).unwrap());
    for namespace in ["eu.orders", "us.orders"] {
        broker.storage.create_shard(namespace, "s").await.unwrap();
        broker.storage.write(namespace, "s", Record::new("v")).await.unwrap();
        broker.storage.commit_offset(namespace, namespace, "s", Offset(1)).await.unwrap();
    }
    (broker, directory)
}

fn login(broker: &Broker, directory: &TempDir, user: &str, password: &str) -> String {
    let start = lines(&format!("https://{}", broker.address));
    let ca_file = directory.path().join("cert.pem");
    format!("{start}journal_ca_file = {ca_file:?}\njournal_user = '{user}'\njournal_password = '{password}'")
}

#[tokio::test]
async fn a_bad_login_or_address_is_named_without_its_password() {
    let (broker, directory) = guarded_broker().await;
    let address = &broker.address;
    for (lines, words) in [
        (login(&broker, &directory, "read", "hunter2!"), "password"),
        (lines(&format!("https://read:hunter2@{address}")), "is not trusted"),
        (lines(&format!("ftp://read:hunter2@{address}")), "is not a URL"),
        (lines(&format!("https://read:1/hunter2@{address}")), "%2F"),
        (format!("{}journal_password = 'hunter2'", lines(address)), "journal_user"),
    ] {
        let message = refusal(&lines, ErrorKind::Config).await;
        assert!(message.contains(words), "{message}");
    }
}

#[tokio::test]
async fn a_user_gets_only_their_role_and_their_topics() {
    let (broker, directory) = guarded_broker().await;
    let foreign = broker.storage.topic("us.orders").await.unwrap();
    let hidden = foreign.shard(0).unwrap().id;
    for (user, rights) in
        [("read", [true, false, false]), ("write", [true, true, false]), ("admin", [true; 3])]
    {
        let store = open_with(&login(&broker, &directory, user, "hunter2")).await.unwrap();
        let calls = async |namespace| {
            [
                store.read_by_offset(namespace, "s", Offset(0), EVERYTHING).await.is_ok(),
                store.write(namespace, "s", Record::new("v")).await.is_ok(),
                store.create_shard(namespace, user).await.is_ok(),
            ]
        };
        assert_eq!((calls("eu.orders").await, calls("us.orders").await), (rights, [false; 3]), "{user}");
        assert_eq!(store.groups().await.unwrap(), ["eu.orders"]);
        assert_eq!(store.group_commits("us.orders").await, Ok(vec![]));
        assert!(store.list_shard(None).await.unwrap().iter().all(|it| it.namespace == "eu.orders"));

        let batch = parts::pack(&foreign, &[Record::new("v")], 0).next().unwrap().unwrap().finish().unwrap();
        let by_id = [
            store.topic_by_id(foreign.id).await.is_ok(),
            store.bounds(hidden).await.is_ok(),
            store.describe_shard(hidden).await.is_ok(),
            store.trim(hidden, Offset(1)).await.is_ok(),
            store.first_at_time(hidden, 0).await.is_ok(),
            store.latest_in_time(hidden).await.is_ok(),
            store.fetch(&[Want::new(hidden, Offset(0), 1)], 1).await[0].is_ok(),
            store.append(&[Append { shard: hidden, batch }]).await.places[0].is_ok(),
            store.search(&foreign, &Query::default(), Cursor::default(), EVERYTHING).await.is_ok(),
            store.commit_group("new", vec![(hidden, Some(Commit::at(Offset(0))))]).await.is_ok(),
        ];
        assert_eq!(by_id, [false; 10], "{user}");
    }
}
