//! Keys and certificates as people make and save them, in each place that loads one.
//!
//! The cluster's links and etcd's client get their settings from the same function as the commands' client.

use tierlog_http::{Client, ClientOptions};

use crate::journal::Broker;
use crate::openssl::{Openssl, SELF_SIGNED};
use crate::s3::server::Server;
use crate::support::until;

const SIGNED: &str = "sign -extfile <(echo $IP)";
const FROM_NOTEPAD: &str =
    r"for f in cert.pem key.pem ca.pem; do sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' $f; done";

/// What the commands' client and the bucket's client, which trust `ca.pem`, say to a server with `cert.pem`.
async fn verdicts(openssl: &Openssl) -> [Result<(), String>; 2] {
    let auth = openssl.auth().unwrap();
    let server = Server::with_tls(auth.tls().unwrap().clone()).await;
    let broker = Broker::start(auth);
    let url = format!("https://{}", broker.address);
    // A second broker must hear a running one, whatever its certificate, or it would take the log.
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
