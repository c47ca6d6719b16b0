//! Starting and stopping, whatever the back end.

use std::fs;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

#[test]
fn either_signal_stops_it_and_every_line_of_a_json_log_is_json() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut broker = Broker::start("");
        broker.process.signal(signal);
        assert!(broker.process.wait().success());
        let log = broker.process.stderr();
        let messages: Vec<_> =
            log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["message"].take()).collect();
        assert_eq!(messages, ["listening", "ready", "stopping", "stopped"]);
    }
}

#[test]
fn the_audit_log_can_go_to_the_brokers_own() {
    let broker = Broker::start("--set auth.audit_log=-");
    broker.run("topic create orders").ok();
    assert_contains(&broker.process.stderr(), "create_topic");
}

#[test]
fn a_taken_port_is_one_line_and_storage_is_not_touched() {
    let directory = TempDir::new().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    for key in ["kafka.listen", "http.listen"] {
        let mut process = serve(directory.path(), &format!("--set {key}={address}")).start();
        let line =
            process.fails_with(&format!("cannot listen on \"{address}\" ({key}): the port is in use; stop"));
        assert_eq!(process.stderr().trim_end(), line);
    }
    assert!(!directory.path().join("data").exists());
}

#[test]
fn a_bad_setting_is_named_with_the_layer_that_it_came_from() {
    let directory = TempDir::new().unwrap();
    let serve = |arguments| serve(directory.path(), arguments);
    fs::write(directory.path().join("a.toml"), "[kafka]\nlisen = 1").unwrap();
    serve("--config a.toml").fails_with("\"kafka.lisen\" (\"a.toml\" line 2); did you mean kafka.listen?");
    serve("--config b.toml").fails_with("cannot read the configuration file \"b.toml\"");
    serve("--set storage.durability=synk").fails_with("storage.durability (--set): \"synk\" is not one of");
    serve("")
        .env("TIERLOG_CACHE__MEMORY_SIZE", "lots")
        .fails_with("(the variable TIERLOG_CACHE__MEMORY_SIZE)");
    serve("--set http.listen=0.0.0.0:0").fails_with("auth.allow_anonymous");
    serve("--read-only --set storage.storage_type=memory").fails_with("no bucket to read");
}

#[test]
fn set_overrides_variables_which_override_the_file() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("a.toml"), "storage.storage_type = 's3'\nlog.format = 'text'").unwrap();
    let mut command = serve(directory.path(), &format!("--config a.toml {MEMORY}"));
    command.env("TIERLOG_STORAGE__STORAGE_TYPE", "minio").env("TIERLOG_LOG__FORMAT", "json");
    assert_eq!(command.start().logged("ready")["storage"], "memory");
}

#[test]
fn each_listener_advertises_its_own_address() {
    let listeners =
        "--set kafka.listen=127.0.0.1:0,127.0.0.1:0 --set kafka.advertise=127.0.0.1:1,127.0.0.1:2";
    let mut broker = Broker::start(listeners);
    for advertised in ["127.0.0.1:1", "127.0.0.1:2"] {
        let Some(mut list) = kcat(&broker, "-L -J") else { return };
        assert_eq!(list.json()["brokers"][0]["name"], advertised);
        broker.kafka.remove(0);
    }
}

#[test]
fn users_log_in_with_their_roles() {
    let directory = TempDir::new().unwrap();
    let user = |arguments: &str| tierlog(directory.path(), &format!("user {arguments} --file users.toml"));
    user("add ada --role admin").fails_with("--password-stdin");
    user("add ada --role admin --password-stdin").input("s3cret\r\n").ok();
    user("add bob --role read --topics shop. --password-stdin").input("s3cret").ok();
    assert_eq!(user("list").ok(), "USER  ROLE   TOPICS\nada   admin  *\nbob   read   shop.*\n");
    assert_eq!(user("list --json").json()[1]["topics"][0], "shop.");

    let broker = Broker::start_in(directory.path(), "--set auth.users_file=users.toml");
    let run_as = |name, arguments| {
        let mut command = broker.run(arguments);
        command.env("TIERLOG_USER", name).env("TIERLOG_PASSWORD", "s3cret");
        command
    };
    broker.run("topic list").fails_with("TIERLOG_USER");
    run_as("ada", "produce shop.orders").input("paid").ok();
    assert_eq!(run_as("bob", "consume shop.orders").ok(), "paid\n");
    run_as("bob", "produce shop.orders").input("forged").fails_with("bob");

    user("remove bbo").fails_with("did you mean \"bob\"?");
    user("remove bob").ok();
    wait_for("the reload", || (!run_as("bob", "topic list").start().wait().success()).then_some(()));
}

#[test]
fn dev_prints_its_addresses_and_leaves_nothing_behind_however_it_ends() {
    for signal in [Signal::TERM, Signal::KILL] {
        let directory = TempDir::new().unwrap();
        let entries = || fs::read_dir(directory.path()).unwrap().count();
        let mut process = serve(directory.path(), "--dev").start();
        let addresses: Value = wait_for("the addresses", || serde_json::from_str(&process.stdout()).ok());
        TcpStream::connect(addresses["kafka"].as_str().unwrap()).unwrap();
        let server = addresses["http"].as_str().unwrap();
        tierlog(directory.path(), &format!("produce t --server {server}")).input("a").ok();
        assert_eq!(entries(), 1);
        process.signal(signal);
        wait_for("the directory to go", || (entries() == 0).then_some(()));
        assert_eq!(process.wait_for_stdout().lines().count(), 1);
    }
}
