//! etcd as operators really set it up.

use std::fs;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::cluster::{as_broker, etcd};
use crate::harness::{Broker, Run, serve, wait_for};

/// Writes `ca.pem`, and for each name a certificate from it, `NAME.pem`, with its key in `NAME.key`.
fn issue(directory: &Path, names: &[&str]) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    fs::write(directory.join("ca.pem"), authority.pem()).unwrap();
    for name in names {
        let mut subject = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        subject.distinguished_name.push(DnType::CommonName, *name);
        let key = KeyPair::generate().unwrap();
        let certificate = subject.signed_by(&key, &authority).unwrap();
        fs::write(directory.join(format!("{name}.pem")), certificate.pem()).unwrap();
        fs::write(directory.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

fn assert_serves(broker: &Broker) {
    broker.run("produce t").input("a").ok();
    assert_eq!(broker.run("consume t").ok(), "a\n");
}

#[test]
fn etcd_can_demand_a_client_certificate() {
    let directory = TempDir::new().unwrap();
    issue(directory.path(), &["server", "client"]);
    let demanding =
        "--cert-file server.pem --key-file server.key --client-cert-auth --trusted-ca-file ca.pem";
    let Some((_etcd, url)) = etcd(directory.path(), "https", demanding) else { return };
    let trusting = format!("--set cluster.etcd={url} --set cluster.etcd_ca_file=ca.pem");

    let without = Broker::listening_in(directory.path(), &as_broker(1, &trusting));
    wait_for("the advice", || without.process.stderr().contains("cluster.etcd_cert").then_some(()));
    drop(without);

    let half = format!("{trusting} --set cluster.etcd_cert=client.pem");
    serve(directory.path(), &as_broker(1, &half)).fails_with("set cluster.etcd_key too");
    let whole = format!("{half} --set cluster.etcd_key=client.key");
    assert_serves(&Broker::start_in(directory.path(), &as_broker(1, &whole)));
}

#[test]
fn an_etcd_with_its_gateway_off_is_refused_by_the_settings_name() {
    let directory = TempDir::new().unwrap();
    let Some((_etcd, url)) = etcd(directory.path(), "http", "--enable-grpc-gateway=false") else { return };
    serve(directory.path(), &as_broker(1, &format!("--set cluster.etcd={url}")))
        .fails_with("enable-grpc-gateway");
}

#[test]
fn a_login_can_be_set_before_etcd_turns_authentication_on() {
    let directory = TempDir::new().unwrap();
    let Some((_etcd, url)) = etcd(directory.path(), "http", "") else { return };
    let login =
        format!("--set cluster.etcd={url} --set cluster.etcd_user=root --set cluster.etcd_password=s3cret");
    let first = Broker::start_in(directory.path(), &as_broker(1, &login));
    assert_serves(&first);

    for arguments in ["user add root:s3cret", "auth enable"] {
        Command::new("etcdctl").args(["--endpoints", &url]).args(arguments.split(' ')).ok();
    }
    // The first broker learns of the second only by reading etcd, which now needs its login.
    let _second_broker = Broker::start_in(directory.path(), &as_broker(2, &login));
    let brokers = || first.run("cluster status --json").json()["brokers"].as_array().unwrap().len();
    wait_for("the second broker", || (brokers() == 2).then_some(()));
}
