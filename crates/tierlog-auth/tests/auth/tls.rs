use std::fs;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use tierlog_auth::{Auth, Options};

/// Whether a client that trusts only `certificate` can connect.
async fn presents(auth: &Auth, certificate: &CertificateDer<'static>) -> bool {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    #[allow(deprecated)]
    let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let (client_end, server_end) = tokio::io::duplex(1 << 16);
    let connect = tokio_rustls::TlsConnector::from(Arc::new(config))
        .connect("localhost".try_into().unwrap(), client_end);
    let (connected, _accepted) = tokio::join!(connect, auth.tls().unwrap().accept(server_end));
    connected.is_ok()
}

#[tokio::test]
async fn a_new_certificate_is_used_once_its_key_is_there_too() {
    let directory = tempfile::tempdir().unwrap();
    let cert = directory.path().join("cert.pem");
    let key = directory.path().join("key.pem");
    let generate = || rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let old = generate();
    let new = generate();
    fs::write(&cert, old.cert.pem()).unwrap();
    fs::write(&key, old.signing_key.serialize_pem()).unwrap();
    let mut options = Options::default();
    options.tls_cert = Some(cert.clone());
    assert!(Auth::open(options.clone()).unwrap_err().to_string().contains("tls.key"));
    options.tls_key = Some(key.clone());
    let auth = Auth::open(options).unwrap();

    fs::write(&cert, new.cert.pem()).unwrap();
    auth.reload();
    assert!(auth.problems()[0].contains("the last good certificate"));
    assert!(presents(&auth, old.cert.der()).await);

    fs::write(&key, new.signing_key.serialize_pem()).unwrap();
    auth.reload();
    assert_eq!(auth.problems(), [""; 0]);
    assert!(presents(&auth, new.cert.der()).await);
    assert!(!presents(&auth, old.cert.der()).await);
}
