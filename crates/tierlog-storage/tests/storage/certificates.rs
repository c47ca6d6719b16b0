//! Keys and certificates as people make and save them, in each place that loads one.
//!
//! The cluster's links and etcd's client get their settings from the same function as the commands' client.

use std::process::{Child, Command, Stdio};

use tierlog_http::{Client, ClientOptions};

use crate::journal::Broker;
use crate::openssl::{Openssl, SELF_SIGNED};
use crate::s3::server::Server;
use crate::support::{open_with, skip, until};

const SIGNED: &str = "sign -extfile <(echo $IP)";
const FROM_NOTEPAD: &str =
    r"for f in cert.pem key.pem ca.pem; do sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' $f; done";

/// What the commands' client and the bucket's client, which trust `ca.pem`, say to a server with `cert.pem`.
async fn verdicts(openssl: &Openssl) -> [Result<(), String>; 2] {
    let auth = openssl.auth().unwrap();
    let server = Server::with_tls(auth.tls().unwrap().clone()).await;
    let broker = Broker::start(auth);
    let url = format!("https://{}", broker.address);
    // A second broker must hear a running one, whatever its certificate, or it would claim the log and fence it.
    until(async || {
        tierlog_http::claim_at(&server.endpoint.url).await;
        !server.calls().is_empty()
    })
    .await;

    let mut options = ClientOptions::default();
    options.ca_file = Some(openssl.path("ca.pem"));
    let command = async { Client::new(&url, options)?.status().await }.await;
    let place = server.endpoint.place().with(|options| options.bucket.ca_file = Some(openssl.path("ca.pem")));
    let bucket = tierlog_storage::open(place.new_disk()).await;
    [
        command.map(drop).map_err(|error| error.to_string()),
        bucket.map(drop).map_err(|error| error.to_string()),
    ]
}

#[tokio::test]
async fn usual_keys_and_certificates_work() {
    let mut failures = Vec::new();
    for script in [
        SIGNED.to_owned(),
        format!("{SELF_SIGNED}; cp cert.pem ca.pem"),
        format!("openssl genrsa -traditional -out key.pem 2048; {SELF_SIGNED}; cp cert.pem ca.pem"),
        format!("openssl genpkey -algorithm ed25519 -out key.pem; {SELF_SIGNED}; cp cert.pem ca.pem"),
        format!("{SIGNED}; {FROM_NOTEPAD}"),
        format!("{SIGNED}; for f in cert key ca; do iconv -t utf-16 $f.pem >new; mv new $f.pem; done"),
        format!("{SIGNED}; sed -i 's/^/    /' cert.pem key.pem ca.pem"),
        format!("{SIGNED}; openssl x509 -in ca.pem -outform der -out new; mv new ca.pem"),
        // Joined with no line end between them, the CA first.
        format!("{SIGNED}; printf %s \"$(cat ca.pem)\" \"$(cat cert.pem)\" >new; mv new cert.pem"),
        format!(
            "{SIGNED}; openssl pkcs12 -export -in cert.pem -inkey key.pem -passout pass:x -out both.p12
             openssl pkcs12 -in both.p12 -passin pass:x -nodes -out cert.pem; cp cert.pem key.pem"
        ),
        // A CA of version 1.
        format!(
            "openssl req -new -key ca.key -subj /CN=authority | openssl x509 -req -signkey ca.key -out ca.pem; {SIGNED}"
        ),
    ] {
        let Some(openssl) = Openssl::new() else { return };
        openssl.run(&script);
        let errors = match openssl.auth() {
            Ok(_) => verdicts(&openssl).await.into_iter().filter_map(Result::err).collect(),
            Err(error) => vec![error.to_string()],
        };
        failures.extend(errors.into_iter().map(|error| format!("{script}: {error}")));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[tokio::test]
async fn a_server_that_cannot_be_verified_is_refused_with_the_cause_and_the_mend() {
    let pinned = |arguments: &str| {
        format!(
            "openssl req -x509 -key key.pem -subj /CN=127.0.0.1 -out cert.pem {arguments}; cp cert.pem ca.pem"
        )
    };
    for (script, words) in [
        ("sign".to_owned(), "-extfile <(echo subjectAltName="),
        (pinned(""), "-addext subjectAltName=IP:127.0.0.1"),
        (pinned("-addext subjectAltName=DNS:other.example"), "other.example"),
        (SELF_SIGNED.to_owned(), "is not trusted"),
        (format!("{SELF_SIGNED} -CA ca.pem -CAkey ca.key"), "basicConstraints=CA:FALSE"),
        (format!("{SIGNED} -days -1"), "expired"),
        (format!("{SIGNED} -sha1"), "-sha256"),
        ("sign -extfile <(echo $IP; echo extendedKeyUsage=clientAuth)".to_owned(), "serverAuth"),
        (
            format!("{SIGNED}; openssl req -x509 -key key.pem -subj /CN=authority -out ca.pem"),
            "is not trusted",
        ),
    ] {
        let Some(openssl) = Openssl::new() else { return };
        openssl.run(&script);
        for verdict in verdicts(&openssl).await {
            let line = verdict.expect_err(&script);
            assert!(line.contains(words), "{script}: {line}");
        }
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause_and_the_mend() {
    let encrypt = "-in key.pem -aes256 -passout pass:hunter2 -out new; mv new key.pem";
    for (script, setting, words) in [
        (&*format!("openssl pkey {encrypt}"), "tls.key", "openssl pkey -in"),
        (&format!("openssl ec {encrypt}"), "tls.key", "is encrypted"),
        ("openssl genrsa -out key.pem 1024", "tls.key", "RSA of 2048"),
        ("openssl ecparam -genkey -name secp521r1 -out key.pem", "tls.key", "P-384"),
        ("cp ca.key key.pem", "tls.key", "is not the key of"),
        ("cp cert.pem key.pem", "tls.key", "it holds a certificate"),
        ("cp key.pem cert.pem", "tls.cert", "it holds a private key"),
        ("cp server.csr cert.pem", "tls.cert", "openssl x509 -req"),
        (
            "openssl pkcs12 -export -in cert.pem -inkey key.pem -passout pass:x -out new; mv new cert.pem",
            "tls.cert",
            "openssl pkcs12",
        ),
        ("sed -i '$d' cert.pem", "tls.cert", "cut short"),
        ("sed -i 3d cert.pem", "tls.cert", "damaged"),
        ("echo $(cat key.pem) >new; mv new key.pem", "tls.key", "line breaks"),
        (": >cert.pem", "tls.cert", "it is empty"),
    ] {
        let Some(openssl) = Openssl::new() else { return };
        openssl.run(&format!("{SIGNED}; {script}"));
        let line = openssl.auth().expect_err(script).to_string();
        assert!(line.starts_with(setting) && line.contains(words), "{script}: {line}");
    }
}

/// A MariaDB of its own, which presents `cert.pem`.
struct Mariadb {
    process: Child,
    port: u16,
}

impl Mariadb {
    async fn start(openssl: &Openssl) -> Option<Self> {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let paths =
            [("datadir", "data"), ("socket", "socket"), ("ssl-cert", "cert.pem"), ("ssl-key", "key.pem")];
        openssl.run("mkdir data");
        let server = Command::new("mariadbd")
            .args(["--no-defaults", "--user=root", "--skip-grant-tables", "--innodb-log-file-size=4M"])
            .args(["--bind-address=127.0.0.1", &format!("--port={port}")])
            .args(paths.map(|(option, name)| format!("--{option}={}", openssl.path(name).display())))
            .stderr(Stdio::null())
            .spawn();
        let server = Self { process: server.map_err(|_| skip("mysql")).ok()?, port };
        until(async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        Some(server)
    }
}

impl Drop for Mariadb {
    fn drop(&mut self) {
        // This fails only if it has ended already.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[tokio::test]
async fn mysql_takes_a_ca_file_or_says_what_is_wrong_with_its_certificate() {
    // As MySQL makes one at its first start.
    let generated = "openssl req -new -key key.pem -subj /CN=MySQL_Server_Auto_Generated -out server.csr
        sign -extfile <(echo basicConstraints=CA:FALSE)";
    for (script, refusal) in
        [(SIGNED, None), (generated, Some("-extfile <(echo subjectAltName=IP:127.0.0.1)"))]
    {
        let Some(openssl) = Openssl::new() else { return };
        openssl.run(script);
        let Some(server) = Mariadb::start(&openssl).await else { return };
        openssl.run(FROM_NOTEPAD);
        let address = format!("mysql://root@127.0.0.1:{}/logs", server.port);
        let ca_file = openssl.path("ca.pem");
        let opened = open_with(&format!(
            "storage_type = 'mysql'\nmysql_addr = '{address}'\nmysql_ca_file = {ca_file:?}"
        ))
        .await;
        match (opened, refusal) {
            (Ok(_), None) => {}
            (Err(error), Some(words)) if error.to_string().contains(words) => {}
            (opened, _) => panic!("{script}: {:?}", opened.map(drop)),
        }
    }
}
