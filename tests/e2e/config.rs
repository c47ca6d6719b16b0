//! Commands that are given the broker's own settings.

use std::fs;

use crate::harness::{Broker, MEMORY, Run, assert_contains, tierlog};

#[test]
fn the_settings_say_where_the_broker_is() {
    let broker = Broker::start("");
    let everywhere = broker.http.replace("127.0.0.1", "0.0.0.0");
    fs::write(broker.directory.join("b.toml"), format!("http.listen = '{everywhere}'")).unwrap();
    let run = |command: &str| tierlog(&broker.directory, &format!("{command} --config b.toml"));
    for command in ["topic create t", "produce t", "consume t --group g", "group describe g", "offload"] {
        run(command).input("a\n").ok();
    }
    assert_eq!(run("status --json").json()["topics"], 1);
    assert_eq!(broker.run("consume t").ok(), "a\n");

    let other = Broker::start(MEMORY);
    assert_eq!(run(&format!("status --json --server {}", other.http)).json()["topics"], 0);

    fs::write(broker.directory.join("b.toml"), "http.listen = '127.0.0.1:0'").unwrap();
    run("status").fails_with("--server");
}

#[test]
fn the_settings_say_that_the_broker_speaks_tls() {
    let directory = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(directory.path().join("cert.pem"), made.cert.pem()).unwrap();
    fs::write(directory.path().join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    let broker = Broker::start_in(directory.path(), "--set tls.cert=cert.pem --set tls.key=key.pem");
    let settings = format!("http.listen = '{}'\ntls.cert = 'cert.pem'\ntls.key = 'key.pem'", broker.http);
    fs::write(directory.path().join("b.toml"), settings).unwrap();
    let status = tierlog(directory.path(), "status --json --config b.toml").json();
    assert_eq!(status["ready"], true);
}

#[test]
fn the_settings_say_where_the_users_are() {
    let directory = tempfile::tempdir().unwrap();
    let run = |command: &str| tierlog(directory.path(), command);
    fs::write(directory.path().join("b.toml"), "auth.users_file = 'people.toml'").unwrap();
    run("user add ada --role admin --password-stdin --config b.toml").input("secret").ok();
    assert_contains(&run("user list --file people.toml").ok(), "ada");

    fs::write(directory.path().join("b.toml"), "").unwrap();
    run("user list --config b.toml").fails_with("auth.users_file");
}
