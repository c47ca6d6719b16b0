use std::fs;
use std::time::Duration;

use tempfile::TempDir;
use tierlog_auth::{Auth, Role, add_user, remove_user};
use tierlog_core::{Commit, Cursor, ErrorKind, Offset, Query, ReadLimit, Result, StorageAdapter};
use tierlog_http::{Client, ClientError, ClientOptions, Point, claim_at};

use crate::harness::*;

/// `read:pw`.
const AS_READER: &str = "Authorization: Basic cmVhZDpwdw==";

/// Each role has a user of its name, limited to `eu.`; `root` has no limit. The topics are `eu.orders` and `us.orders`.
async fn server_with_users() -> (Server, TempDir) {
    let directory = TempDir::new().unwrap();
    let mut options = tierlog_auth::Options::default();
    let path = directory.path().join("users");
    for role in [Role::Read, Role::Write, Role::Admin] {
        add_user(&path, &role.to_string(), "pw", role, &["eu.".into()]).unwrap();
    }
    add_user(&path, "root", "pw", Role::Admin, &[]).unwrap();
    options.users_file = Some(path);
    let server = Server::starting(Auth::open(options).unwrap(), |_| ()).await.opened();
    (server.with_topic("eu.orders", 1).await.with_topic("us.orders", 1).await, directory)
}

fn client(server: &Server, login: &str) -> Client {
    Client::new(&format!("http://{login}@{}", server.address), ClientOptions::default()).unwrap()
}

#[tokio::test]
async fn only_the_probes_need_no_login() {
    let (server, _directory) = server_with_users().await;
    let document = server.ask("GET /openapi.json", &[AS_READER], "").await.json();
    for (path, item) in document["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            let answer = server.ask(&request, &[], "").await;
            assert_eq!(
                answer.status,
                if ["/healthz", "/readyz"].contains(&&**path) { 200 } else { 401 },
                "{request}"
            );
        }
    }
    assert!(server.get("/nothing").await.head.contains("www-authenticate: Basic"));
    let wrong = client(&server, "root:secret");
    let unknown = client(&server, "nobody:secret");
    let refusal = wrong.status().await.unwrap_err();
    assert_eq!((refusal.code(), &refusal), ("unauthorized", &unknown.status().await.unwrap_err()));
    assert!(!format!("{wrong:?}{refusal}").contains("secret"));
}

/// How many of the calls are allowed. They are in order of the role that they need, so the allowed ones must come
/// first.
async fn rights(client: &Client, topic: &str) -> usize {
    fn allowed<T>(result: Result<T, ClientError>) -> bool {
        result.err().is_none_or(|error| error.code() != "forbidden")
    }
    let calls = [
        allowed(client.topic(topic).await),
        allowed(client.search(topic, &Query::default(), Cursor::default(), ReadLimit::default()).await),
        allowed(client.fetch(topic, &[], 1, Duration::ZERO).await),
        allowed(client.offsets(topic, Point::Latest, None).await),
        allowed(client.producers(topic, 0).await),
        allowed(client.commit("g", &[(topic, 0, Some(Commit::at(Offset(0))))]).await),
        allowed(client.commit("g", &[(topic, 0, None)]).await),
        allowed(client.topic_for_writing(topic).await),
        allowed(client.append(topic, &[(0, one("a"))]).await),
        allowed(client.reset_group("g", Some(topic), None, Point::Latest, false).await),
        allowed(client.trim(topic, 0, Offset(0)).await),
        allowed(client.alter_topic(topic, Some(2), &[]).await),
        allowed(client.restore_topic(topic).await),
        allowed(client.delete_topic(topic).await),
        allowed(client.create_topic(topic, None, &[]).await),
    ];
    assert!(calls.is_sorted_by(|a, b| a >= b), "{topic}: {calls:?}");
    calls.iter().filter(|allowed| **allowed).count()
}

#[tokio::test]
async fn each_role_does_just_its_part_within_its_prefix() {
    let (server, _directory) = server_with_users().await;
    for (user, inside, outside) in [("read", 6, 0), ("write", 9, 0), ("admin", 15, 0), ("root", 15, 15)] {
        let client = client(&server, &format!("{user}:pw"));
        assert_eq!(
            [rights(&client, "eu.orders").await, rights(&client, "us.orders").await],
            [inside, outside],
            "{user}"
        );
        assert_eq!(client.new_producer_id().await.is_ok(), user != "read");
        assert_eq!(client.offload(false).await.is_ok(), user == "root");
    }
    for request in
        ["POST /v1/topics/eu.orders/records", "GET /v1/topics/us.orders/stream", "GET /v1/topics/us.none"]
    {
        server.ask(request, &[AS_READER], "").await.is_error(403, "forbidden", "the user \"read\" lacks");
    }
}

#[tokio::test]
async fn other_users_topics_show_in_no_listing_suggestion_or_group() {
    let (server, _directory) = server_with_users().await;
    let server = server.with_topic("us.secrets", 1).await;
    for (group, topic) in [("both", "eu.orders"), ("both", "us.orders"), ("us.group", "us.orders")] {
        server.storage.commit_offset(group, topic, "0", Offset(0)).await.unwrap();
    }
    server.members.set("live", vec!["eu.orders", "us.orders"]);
    for path in [
        "topics",
        "topics/eu.secrets",
        "groups",
        "groups/both",
        "groups/live",
        "groups/eu.group",
        "groups/both/offsets",
    ] {
        let body = server.ask(&format!("GET /v1/{path}"), &[AS_READER], "").await.body;
        assert!(body.contains("eu.") && !body.contains("us."), "{body}");
    }
    let intrusion = [("eu.orders", 0, Some(Commit::at(Offset(0))))];
    assert_eq!(
        client(&server, "admin:pw").commit("us.group", &intrusion).await.unwrap_err().code(),
        "forbidden"
    );
    assert_eq!(client(&server, "admin:pw").delete_group("both").await.unwrap_err().code(), "forbidden");
    client(&server, "root:pw").delete_group("both").await.unwrap();
}

#[tokio::test]
async fn a_removed_user_loses_its_streams_and_connections_and_a_damaged_file_is_reported() {
    let (server, directory) = server_with_users().await;
    let mut stream = server.open("GET /v1/topics/eu.orders/stream", &[AS_READER], "").await;
    let mut idle = server.connect(&format!("GET /v1/topics HTTP/1.1\r\n{AS_READER}\r\n\r\n")).await;
    stream.expect("200 OK").await;
    idle.expect("eu.orders").await;
    remove_user(&directory.path().join("users"), "read").unwrap();
    stream.answer().await.is_error(200, "unauthorized", "removed");
    idle.rest().await;
    assert_eq!(client(&server, "read:pw").topics().await.unwrap_err().code(), "unauthorized");

    fs::write(directory.path().join("users"), "[").unwrap();
    until(async || client(&server, "root:pw").status().await.unwrap().problems.len() == 1).await;
    assert_eq!(server.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_page_on_another_origin_can_neither_read_nor_change_anything() {
    let server = Server::start().await;
    let own = format!("Origin: http://{}", server.address);
    let foreign: [(&[&str], _); 6] = [
        (&["Origin: https://other.example", "Content-Type: text/plain"], "cross_origin"),
        (&["Origin: null"], "cross_origin"),
        (&["Origin: http://127.0.0.1:1"], "cross_origin"),
        (&["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: script"], "cross_origin"),
        (&["Sec-Fetch-Site: same-site"], "cross_origin"),
        (&["Host: other.example:9640", "Origin: http://other.example:9640"], "unknown_host"),
    ];
    for (headers, code) in foreign {
        for request in ["GET /v1/status", "POST /v1/topics/t/records", "OPTIONS /v1/topics"] {
            let answer = server.ask(request, headers, "{}").await;
            answer.is_error(403, code, "");
            assert!(!answer.head.contains("access-control"));
        }
    }
    let link = ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"];
    for form in [link, ["User-Agent: Mozilla/5.0", "Content-Type: application/x-www-form-urlencoded"]] {
        server.ask("POST /v1/topics/t/records", &form, "{}").await.is_error(403, "cross_origin", "");
    }
    assert_eq!(server.client.topics().await, Ok(vec![]));

    assert!(server.ask("GET /v1/status", &link, "").await.head.contains("frame-ancestors 'none'"));
    for header in [&own, "Sec-Fetch-Site: same-origin", "Host: localhost:9640", "Content-Type: text/plain"] {
        assert_eq!(server.ask("POST /v1/topics/t/records", &[header], "{}").await.status, 200, "{header}");
    }
}

#[tokio::test]
async fn tls_works_with_a_private_ca_or_a_self_signed_certificate_and_says_what_is_wrong() {
    let directory = TempDir::new().unwrap();
    let save = |name: &str, pem: String| {
        Some(directory.path().join(name)).inspect(|path| fs::write(path, pem).unwrap())
    };
    let params = |is_ca: bool| {
        let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(rcgen::DnType::CommonName, is_ca.to_string());
        params.is_ca =
            if is_ca { rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained) } else { rcgen::IsCa::NoCa };
        params
    };
    let [key, ca_key, stranger_key] = [(); 3].map(|()| rcgen::KeyPair::generate().unwrap());
    let ca = rcgen::CertifiedIssuer::self_signed(params(true), ca_key).unwrap();
    let mut expired = params(true);
    expired.not_after = rcgen::date_time_ymd(2000, 1, 1);
    let [own, expired, stranger] = [(params(true), &key), (expired, &key), (params(true), &stranger_key)]
        .map(|(it, key)| it.self_signed(key).unwrap().pem());
    let signed = params(false).signed_by(&key, &ca).unwrap().pem();

    for (presented, trusted, works) in [
        (&signed, &ca.pem(), true),
        (&own, &own, true),
        (&signed, &stranger, false),
        (&own, &stranger, false),
        (&expired, &expired, false),
    ] {
        let mut tls = tierlog_auth::Options::default();
        tls.tls_cert = save("cert", presented.clone());
        tls.tls_key = save("key", key.serialize_pem());
        let server = Server::starting(Auth::open(tls).unwrap(), |_| ()).await.opened();
        let mut options = ClientOptions::default();
        options.ca_file = save("ca", trusted.clone());
        let url = format!("https://{}", server.address);
        let status = Client::new(&url, options).unwrap().status().await;
        assert_eq!(
            status.map(drop).map_err(|error| error.kind()),
            if works { Ok(()) } else { Err(ErrorKind::Config) }
        );
        assert_eq!(server.client.status().await.unwrap_err().code(), "tls_required");
        until(async || claim_at(&url).await.is_some()).await;
    }
}

#[tokio::test]
async fn a_token_has_its_users_rights_until_it_is_ended_or_the_user_is_removed() {
    let (server, directory) = server_with_users().await;
    let log_in = async || {
        let answer = server.ask("POST /v1/session", &[AS_READER], "").await.json();
        format!("Authorization: Bearer {}", answer["token"].as_str().unwrap())
    };
    let first = log_in().await;
    let second = log_in().await;
    let ask = async |request, token: &str| server.ask(request, &[token], "").await;
    assert_eq!(ask("GET /v1/session", &first).await.json()["user"]["name"], "read");
    ask("GET /v1/topics/us.orders", &first).await.is_error(403, "forbidden", "read");
    ask("POST /v1/session", &first).await.is_error(400, "invalid_request", "password");

    assert_eq!(ask("DELETE /v1/session", &first).await.status, 204);
    ask("GET /v1/session", &first).await.is_error(401, "unauthorized", "log in again");
    assert_eq!(ask("GET /v1/session", &second).await.status, 200);
    remove_user(&directory.path().join("users"), "read").unwrap();
    until(async || server.open("GET /v1/session", &[&second], "").await.rest().await.contains(" 401 ")).await;
}

#[tokio::test]
async fn metrics_name_no_topic_that_the_user_may_not_read() {
    let (server, _directory) = server_with_users().await;
    let commits = ["eu.orders", "us.orders"].map(|topic| (topic, 0, Some(Commit::at(Offset(0)))));
    client(&server, "root:pw").commit("g", &commits).await.unwrap();
    let metrics = server.ask("GET /metrics", &[AS_READER], "").await.body;
    assert!(metrics.contains("eu.orders") && !metrics.contains("us.orders"), "{metrics}");
}
