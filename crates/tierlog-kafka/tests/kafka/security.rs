//! Logins, roles and TLS. The mechanisms themselves are tested in `tierlog-auth`.

use std::path::PathBuf;
use std::sync::Arc;

use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeClusterRequest, DescribeLogDirsRequest, LeaveGroupRequest,
    ListConfigResourcesRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    leave_group_request,
};
use tierlog_auth::{Auth, Role, add_user, remove_user};
use tokio::net::TcpStream;

use crate::client::framed;
use crate::consumer_groups;
use crate::faulty::Faulty;
use crate::prelude::*;
use crate::transactions::{self, Life};

const DENIED: Result<(), Code> = Err(Code::TopicAuthorizationFailed);

/// Topics `t` and `other`. `reader`, `writer` and `admin` have that role for `t…`, and `root` has every right.
pub struct SecureServer {
    server: Server,
    auth: Auth,
    users: PathBuf,
    _directory: tempfile::TempDir,
}

impl SecureServer {
    pub async fn start() -> Self {
        Self::over(async |storage, auth| Server::over(Arc::new(storage), auth, Default::default()).await)
            .await
    }

    /// The same with no faults to inject, and all that the engine can do.
    pub async fn whole() -> Self {
        Self::over(Server::over_engine_of).await
    }

    async fn over(serve: impl AsyncFnOnce(Faulty, Auth) -> Server) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let users = directory.path().join("users");
        for (name, role) in [("reader", Role::Read), ("writer", Role::Write), ("admin", Role::Admin)] {
            add_user(&users, name, "password", role, &["t".to_owned()]).unwrap();
        }
        add_user(&users, "root", "password", Role::Admin, &[]).unwrap();
        let mut options = tierlog_auth::Options::default();
        options.users_file = Some(users.clone());
        let auth = Auth::open(options).unwrap();
        let server = serve(Faulty::new().await, auth.clone()).await;
        server.create("t", 1).await;
        server.create("other", 1).await;
        Self { server, auth, users, _directory: directory }
    }

    async fn attempt(&self, mechanism: &str, message: String) -> (Client, SaslAuthenticateResponse) {
        let mut client = self.server.client().await;
        assert_eq!(client.call(1, handshake(mechanism)).await.error_code, 0);
        let response =
            client.call(2, SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await;
        (client, response)
    }

    pub async fn login(&self, user: &str) -> Client {
        let (client, response) = self.attempt("PLAIN", format!("\0{user}\0password")).await;
        assert_eq!(response.error_code, 0);
        client
    }
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

#[tokio::test]
async fn nothing_but_a_small_login_is_served_before_one() {
    let secure = SecureServer::start().await;
    let mut client = secure.server.client().await;
    assert!(client.is_served().await);
    client.send(12, metadata(&["t"])).await;
    assert_eq!(client.frame().await, None);

    let (mut halfway, challenge) = secure.attempt("SCRAM-SHA-512", "n,,n=root,r=nonce".into()).await;
    assert!(challenge.auth_bytes.starts_with(b"r=nonce"));
    halfway.send(12, metadata(&["t"])).await;
    assert_eq!(halfway.frame().await, None);

    let mut large = secure.server.client().await;
    large.write(&5000u32.to_be_bytes()).await;
    assert_eq!(large.frame().await, None);
}

#[tokio::test]
async fn a_client_that_never_logs_in_is_closed() {
    let secure = SecureServer::start().await;
    tokio::time::pause();
    let mut client = secure.server.client().await;
    let start = tokio::time::Instant::now();
    assert!(tokio::io::AsyncReadExt::read_u8(&mut client.stream).await.is_err());
    assert!(start.elapsed() < tierlog_kafka::Options::default().idle_timeout);
}

#[tokio::test]
async fn a_failed_login_ends_the_connection_and_does_not_say_which_part_was_wrong() {
    let secure = SecureServer::start().await;
    let (wrong, unknown) = tokio::join!(
        secure.attempt("PLAIN", "\0root\0wrong".into()),
        secure.attempt("PLAIN", "\0nobody\0password".into())
    );
    let (_, wrong_response) = &wrong;
    let (_, unknown_response) = &unknown;
    assert_eq!(wrong_response, unknown_response);
    for (mut client, response) in [wrong, unknown] {
        assert_eq!(
            (code(response.error_code), client.frame().await),
            (Err(Code::SaslAuthenticationFailed), None)
        );
    }
}

#[tokio::test]
async fn a_login_out_of_order_or_by_an_unknown_mechanism_is_refused() {
    let secure = SecureServer::start().await;
    let unknown = secure.server.client().await.call(1, handshake("GSSAPI")).await;
    assert_eq!(
        (code(unknown.error_code), unknown.mechanisms.len()),
        (Err(Code::UnsupportedSaslMechanism), 3)
    );
    let early = secure.server.client().await.call(2, SaslAuthenticateRequest::default()).await;
    let again = secure.login("reader").await.call(1, handshake("PLAIN")).await;
    assert_eq!([early.error_code, again.error_code].map(code), [Err(Code::IllegalSaslState); 2]);
}

#[tokio::test]
async fn every_version_of_sasl_authenticate_logs_in() {
    let secure = SecureServer::start().await;
    for version in 0..=2 {
        let mut client = secure.server.client().await;
        client.call(1, handshake("PLAIN")).await;
        client
            .call(version, SaslAuthenticateRequest::default().with_auth_bytes("\0reader\0password".into()))
            .await;
        assert_eq!(client.topic_names().await, ["t"]);
    }
}

#[tokio::test]
async fn after_the_oldest_handshake_the_login_comes_bare() {
    let secure = SecureServer::start().await;
    let mut client = secure.server.client().await;
    client.call(0, handshake("PLAIN")).await;
    client.write(&framed(b"\0reader\0password")).await;
    assert_eq!(client.frame().await, Some(Bytes::new()));
    assert_eq!(client.topic_names().await, ["t"]);
}

#[tokio::test]
async fn every_act_on_a_topic_needs_its_role_and_its_prefix() {
    let secure = SecureServer::start().await;
    let users = [("reader", Role::Read), ("writer", Role::Write), ("admin", Role::Admin)];
    for ((user, role), topic) in users.into_iter().flat_map(|user| [(user, "other"), (user, "t")]) {
        let mut client = secure.login(user).await;
        let id = uuid::Uuid::from_u128(secure.server.storage.topic(topic).await.unwrap().id.0);
        let mut fetch_by_id = fetch(topic, &[(0, 0)]);
        let mut epoch = end_of_epoch(1);
        fetch_by_id.topics[0].topic_id = id;
        epoch.topics[0].topic = text(topic);
        let reads = [
            client.call(12, metadata(&[topic])).await.topics[0].error_code,
            client.call(12, fetch_by_id.clone()).await.responses[0].partitions[0].error_code,
            client.call(13, fetch_by_id).await.responses[0].partitions[0].error_code,
            client.call(7, list_offsets(topic, 0, -1)).await.topics[0].partitions[0].error_code,
            client.call(4, epoch).await.topics[0].partitions[0].error_code,
            client.call(4, describe_configs(2, topic, &[])).await.results[0].error_code,
            client.call(0, describe_producers(topic)).await.topics[0].partitions[0].error_code,
            client.call(8, commit("g", topic, 0)).await.topics[0].partitions[0].error_code,
        ];
        let writes = [client.call(9, produce(topic, 0, batch(&["a"]))).await.responses[0]
            .partition_responses[0]
            .error_code];
        client.commit(commit("g", "t", 0)).await.unwrap();
        let changes = [
            client.call(0, delete_offset("g", topic)).await.topics[0].partitions[0].error_code,
            client.call(7, create_topic(&format!("{topic}2"), 1, &[])).await.topics[0].error_code,
            client.call(3, grow(topic, 5)).await.results[0].error_code,
            client.call(2, replace_configs(topic, "retention.ms", "1")).await.responses[0].error_code,
            client.call(1, edit_config(topic, 0, "retention.ms", "1")).await.responses[0].error_code,
            client.call(2, delete_records(topic, 0)).await.topics[0].partitions[0].error_code,
            client.call(5, delete_topic(topic)).await.responses[0].error_code,
        ];
        for (needed, codes) in [(Role::Read, &reads[..]), (Role::Write, &writes), (Role::Admin, &changes)] {
            let expected = if topic == "t" && role >= needed { Ok(()) } else { DENIED };
            assert_eq!(
                Vec::from_iter(codes.iter().map(|one| code(*one))),
                vec![expected; codes.len()],
                "{user} {topic}"
            );
        }
    }
}

#[tokio::test]
async fn others_topics_are_not_listed_and_only_a_writer_creates_by_asking() {
    let secure = SecureServer::start().await;
    let mut reader = secure.login("reader").await;
    let mut writer = secure.login("writer").await;
    assert_eq!(reader.topic_names().await, ["t"]);
    assert_eq!(
        reader.call(4, DescribeLogDirsRequest::default().with_topics(None)).await.results[0].topics.len(),
        1
    );
    assert_eq!(
        reader
            .call(1, ListConfigResourcesRequest::default().with_resource_types(vec![2]))
            .await
            .config_resources
            .len(),
        1
    );
    assert_eq!(code(reader.call(4, idempotent()).await.error_code), Err(Code::ClusterAuthorizationFailed));
    assert_eq!(
        code(reader.call(12, metadata(&["t2"])).await.topics[0].error_code),
        Err(Code::UnknownTopicOrPartition)
    );
    let asked = writer.call(12, metadata(&["t2", "other2"])).await;
    assert_eq!([code(asked.topics[0].error_code), code(asked.topics[1].error_code)], [Ok(()), DENIED]);
}

#[tokio::test]
async fn a_user_is_kept_out_of_groups_that_read_others_topics() {
    let secure = SecureServer::start().await;
    let mut root = secure.login("root").await;
    let mut admin = secure.login("admin").await;
    root.call(5, join("live", "", "other").with_group_instance_id(Some(text("pod")))).await;
    root.lead("shared", "t").await;
    for (group, topic) in [("stored", "other"), ("mixed", "other"), ("mixed", "t"), ("own", "t")] {
        root.commit(commit(group, topic, 1)).await.unwrap();
    }

    let denied = Err(Code::GroupAuthorizationFailed);
    assert_eq!(admin.group_names().await, ["mixed", "own", "shared"]);
    for group in ["live", "stored"] {
        assert_eq!(code(admin.call(5, join(group, "", "t")).await.error_code), denied);
        assert_eq!(code(admin.call(5, describe_group(group)).await.groups[0].error_code), denied);
    }
    let pod = leave_group_request::MemberIdentity::default().with_group_instance_id(Some(text("pod")));
    let eviction = LeaveGroupRequest::default().with_group_id(text("live")).with_members(vec![pod]);
    assert_eq!(code(admin.call(4, eviction.clone()).await.error_code), denied);
    assert_eq!(root.call(4, eviction).await.members[0].error_code, 0);
    assert_eq!(admin.committed("mixed").await, Ok(vec![("t".into(), 1)]));
    assert_eq!(code(admin.call(2, delete_group("mixed")).await.results[0].error_code), denied);
    assert_eq!(
        code(secure.login("writer").await.call(2, delete_group("own")).await.results[0].error_code),
        denied
    );
    assert_eq!(admin.call(2, delete_group("own")).await.results[0].error_code, 0);
}

#[tokio::test]
async fn transactional_ids_and_patterns_keep_to_their_users() {
    let mut secure = SecureServer::start().await;
    secure.server = Server::over_engine_of(secure.server.storage.reopened(), secure.auth.clone()).await;
    let [mut reader, mut writer, mut admin] =
        [secure.login("reader").await, secure.login("writer").await, secure.login("admin").await];
    let denied = Err(Code::TransactionalIdAuthorizationFailed);
    assert_eq!(code(reader.call(4, transactions::init("id")).await.error_code), denied);
    let life = Life::start(&mut writer).await;
    assert_eq!(code(admin.call(4, transactions::init("id")).await.error_code), denied);
    assert_eq!(code(admin.call(5, life.end(false)).await.error_code), denied);
    assert_eq!(placed(&admin.call(12, life.produce(0, 0, "a")).await).map(drop), denied);
    assert_eq!(code(admin.call(0, transactions::describe()).await.transaction_states[0].error_code), denied);

    let everything = consumer_groups::joining("m", &[]).with_subscribed_topic_regex(Some(text(".*")));
    assert_eq!(consumer_groups::assigned(&reader.call(1, everything).await), Ok(Some(1)));
    let named = reader.call(1, consumer_groups::joining("n", &["other"])).await;
    assert_eq!(code(named.error_code), Err(Code::TopicAuthorizationFailed));
    assert_eq!(
        code(writer.call(1, consumer_groups::beat("m", -1)).await.error_code),
        Err(Code::UnknownMemberId)
    );
}

#[tokio::test]
async fn a_removed_user_loses_its_connections_even_in_a_long_poll() {
    let secure = SecureServer::start().await;
    let mut idle = secure.login("reader").await;
    let mut polling = secure.login("reader").await;
    let mut other = secure.login("writer").await;
    polling.send(12, long_poll(&[(0, 0)])).await;
    until(async || secure.server.storage.waits() == 1).await;
    remove_user(&secure.users, "reader").unwrap();
    secure.auth.reload();
    assert_eq!((idle.frame().await, polling.frame().await, other.is_served().await), (None, None, true));
}

#[tokio::test]
async fn tls_carries_large_requests_and_replies_and_refuses_plain_text() {
    let directory = tempfile::tempdir().unwrap();
    let mut options = tierlog_auth::Options::default();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let write = |name: &str, pem: String| {
        std::fs::write(directory.path().join(name), pem).unwrap();
        Some(directory.path().join(name))
    };
    options.tls_cert = write("cert", made.cert.pem());
    options.tls_key = write("key", made.signing_key.serialize_pem());
    let server =
        Server::over(Arc::new(Faulty::new().await), Auth::open(options).unwrap(), Default::default()).await;
    server.create("t", 1).await;
    let mut plain = server.client().await;
    plain.send(0, ApiVersionsRequest::default()).await;
    let mut heard = Vec::new();
    let _ = tokio::io::AsyncReadExt::read_to_end(&mut plain.stream, &mut heard).await;
    assert!(heard.len() < 16, "at most a TLS alert");

    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "the workspace's rustls has only ring")]
    let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let socket = TcpStream::connect(server.address).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut client = Client::over(connector.connect("localhost".try_into().unwrap(), socket).await.unwrap());
    let value = "x".repeat(1_000_000);
    for offset in 0..8 {
        assert_eq!(client.produce(0, batch(&[&value])).await, Ok(offset));
    }
    assert!(fetched(&client.call(12, fetch("t", &[(0, 0)])).await) == [values(&[value.as_str(); 8])]);
}

#[tokio::test]
async fn authorized_operations_are_the_users_own() {
    // Kafka's numbers: 3 read, 4 write, 5 create, 6 delete, 7 alter, 8 describe, 9 cluster action, 10 describe
    // configs, 11 alter configs, 12 idempotent write.
    let numbers = |bits: i32| Vec::from_iter((0..32).filter(|number| bits & (1 << number) != 0));
    let secure = SecureServer::start().await;
    assert_eq!(secure.login("root").await.commit(commit("g", "t", 0)).await, Ok(()));
    let cases: [(&str, [&[i32]; 3]); 4] = [
        ("reader", [&[3, 8, 10], &[3, 8, 10], &[8, 10]]),
        ("writer", [&[3, 4, 8, 10], &[3, 8, 10], &[8, 10, 12]]),
        ("admin", [&[3, 4, 5, 6, 7, 8, 10, 11], &[3, 6, 8, 10], &[8, 10, 12]]),
        ("root", [&[3, 4, 5, 6, 7, 8, 10, 11], &[3, 6, 8, 10, 11], &[5, 7, 8, 9, 10, 11, 12]]),
    ];
    for (user, [on_topic, on_group, on_cluster]) in cases {
        let mut client = secure.login(user).await;
        let request = metadata(&["t"])
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(true);
        let listed = client.call(10, request).await;
        assert_eq!(numbers(listed.topics[0].topic_authorized_operations), on_topic, "{user}");
        assert_eq!(numbers(listed.cluster_authorized_operations), on_cluster, "{user}");

        let request = DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        assert_eq!(
            numbers(client.call(1, request).await.cluster_authorized_operations),
            on_cluster,
            "{user}"
        );

        let described = client.call(5, describe_group("g").with_include_authorized_operations(true)).await;
        assert_eq!(numbers(described.groups[0].authorized_operations), on_group, "{user}");

        let unasked = client.call(12, metadata(&["t"])).await;
        assert_eq!(unasked.topics[0].topic_authorized_operations, i32::MIN);
    }
}
