//! Files as people save them. Stores from the real keytool and openssl are in `tests/mirror/test_logins.py`.

use std::sync::Arc;

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};

use super::Login;

const PLAIN: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n";
const JAAS: &str = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required";

/// What PLAIN sends, with `|` for NUL.
fn sent(text: &str) -> String {
    let (login, warnings) = Login::parse(text).unwrap();
    assert_eq!(warnings, [""; 0], "{text}");
    String::from_utf8(login.sasl.unwrap().begin().1).unwrap().replace('\0', "|")
}

fn error(text: &str) -> String {
    Login::parse(text).err().unwrap_or_else(|| panic!("{text} was taken")).to_string()
}

#[test]
fn javas_syntax_is_read_however_it_is_saved() {
    let text = format!(
        "\u{feff}# C:\\users \\\n! x\n\n  security.protocol : sasl_plaintext \nsasl.mechanism GSSAPI\n\
         sasl.mechanism plain\n{JAAS} \\ \n  username = 'ada' /* x */ \\\n\tpassword\\=\"a b;#\\u00e9\";"
    );
    for line_end in ["\n", "\r\n", "\r"] {
        assert_eq!(sent(&text.replace('\n', line_end)), "|ada|a b;#é");
    }
    let (login, _) = Login::parse("bootstrap.servers=SSL://a\\:1, b:2,\nclient.id=\\ud83d\\ude9a").unwrap();
    assert_eq!(login.bootstrap.as_deref(), Some("a:1,b:2"));
    assert_eq!(login.client_id.as_deref(), Some("🚚"));
}

#[test]
fn a_backslash_means_what_it_does_to_the_client_that_knows_the_property() {
    assert_eq!(sent(&format!(r#"{PLAIN}{JAAS} username=a password="x\\\\y\\"z";"#)), r#"|a|x\y"z"#);
    assert_eq!(sent(&format!("sasl.password=x\\n\\u=\\ \nsasl.username=a\\b\n{PLAIN}")), r"|a\b|x\n\u=\");
}

#[test]
fn what_is_not_supported_is_named_and_no_secret_is() {
    let sasl = |rest: &str| format!("{PLAIN}{rest}");
    let ssl = |rest: &str| format!("security.protocol=SSL\n{rest}");
    for (text, cause) in [
        ("security.protocol=SASL_SSL".to_owned(), "GSSAPI"),
        ("security.protocol=TLS \\\nsasl.password=hunter2".to_owned(), "\"TLS...\""),
        ("hunter2".to_owned(), "no property"),
        (sasl("sasl.mechanism=AWS_MSK_IAM"), "AWS_MSK_IAM"),
        (sasl("sasl.mechanisms=SCRAM-SHA-256"), "differ"),
        (sasl("sasl.login.class=a.B"), "sasl.login.class"),
        (sasl("sasl.password=hunter2"), "sasl.username"),
        (sasl("sasl.jaas.config=a.Krb5LoginModule required;"), "Krb5LoginModule"),
        (sasl(&format!("{JAAS} username=a password=hunter2 tokenauth=\"true\";")), "delegation"),
        (sasl(&format!("{JAAS} username=a password=\"${{file:/hunter2:b}}\";")), "${file:...}"),
        (sasl(&format!("{JAAS} username=a\npassword=hunter2;")), "no password"),
        (sasl(&format!("{JAAS} username=a password=\"hunter2;")), "not closed"),
        (sasl(&format!("{JAAS} username=a password=\"x\"hunter2\";")), "NAME="),
        (sasl(&format!("{JAAS} username=a password=“hunter2”;")), "curly"),
        (ssl("ssl.keystore.password=\\uhunter2"), "line 2"),
        (ssl("ssl.keystore.type=PKCS11"), "PKCS11"),
        (ssl("ssl.ca.pem=-----BEGIN CERTIFICATE-----\nhunter2"), "cut short"),
        (ssl("ssl.ca.location=-----BEGIN PRIVATE KEY-----hunter2"), "path"),
        (ssl("ssl.crl.location=a"), "ssl.crl.location"),
    ] {
        let error = error(&text);
        assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
    }
    let (login, _) = Login::parse(&sasl("sasl.username=a\nsasl.password=hunter2")).unwrap();
    assert!(!format!("{:?}", login.sasl).contains("hunter2"));
}

#[test]
fn what_is_not_followed_is_warned_of() {
    assert_eq!(Login::parse("").unwrap().1, ["it sets nothing, so there is no TLS and no login"]);
    let text = "security.protocl=SSL\nhunter.2\nacks=all\ngroup.id=a\nsasl.username=a\nssl.ca.location=b";
    assert_eq!(
        Login::parse(text).unwrap().1,
        [
            "\"security.protocl\" on line 1 is not a known property; did you mean security.protocol?",
            "line 2 is not a known property; if it continues a line, end that one with \\",
            "a mirror has no use for acks, group.id",
            "security.protocol is PLAINTEXT by default, which ignores sasl.username",
            "security.protocol is PLAINTEXT by default, which ignores ssl.ca.location",
        ]
    );
}

/// A CA, and a certificate that it has signed for the host `kafka`.
struct Issued {
    ca: CertifiedIssuer<'static, KeyPair>,
    certificate: rcgen::Certificate,
    key: KeyPair,
}

impl Issued {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["kafka".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        Self { ca, certificate, key }
    }

    /// Whether a client with these properties accepts a server with this certificate as `host`.
    fn is_trusted(&self, properties: &str, host: &'static str) -> bool {
        let client = Login::parse(&format!("security.protocol=SSL\n{properties}")).unwrap().0.tls.unwrap();
        let key = self.key.serialize_der().try_into().unwrap();
        let server = ServerConfig::builder_with_provider(tierlog_tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![self.certificate.der().clone()], key)
            .unwrap();
        let mut from = Connection::from(ClientConnection::new(client, host.try_into().unwrap()).unwrap());
        let mut to = Connection::from(ServerConnection::new(Arc::new(server)).unwrap());
        while to.is_handshaking() {
            let mut bytes = Vec::new();
            from.write_tls(&mut bytes).unwrap();
            to.read_tls(&mut bytes.as_slice()).unwrap();
            if to.process_new_packets().is_err() {
                return false;
            }
            std::mem::swap(&mut from, &mut to);
        }
        true
    }
}

#[test]
fn without_the_check_of_the_name_the_chain_is_still_checked() {
    let ours = Issued::new();
    let stranger = Issued::new();
    let ca = format!("ssl.truststore.certificates={}\n", ours.ca.pem().replace('\n', " "));
    assert!(ours.is_trusted(&ca, "kafka"));
    assert!(!ours.is_trusted(&ca, "other"));
    for algorithm in ["", "none"] {
        let lax = format!("{ca}ssl.endpoint.identification.algorithm={algorithm}");
        assert!(ours.is_trusted(&lax, "other"));
        assert!(!stranger.is_trusted(&lax, "other"));
    }
    assert!(stranger.is_trusted("enable.ssl.certificate.verification=false", "other"));
}

#[test]
fn pem_in_a_property_needs_no_line_breaks() {
    let issued = Issued::new();
    for line_break in ["", " ", "\\n", "\\\n  "] {
        let inline = |pem: String| pem.trim().replace('\n', line_break);
        let text = format!(
            "security.protocol=SSL\nssl.ca.pem={}\nssl.keystore.key={}\nssl.keystore.certificate.chain={}",
            inline(issued.ca.pem()),
            inline(issued.key.serialize_pem()),
            inline(issued.certificate.pem() + &issued.ca.pem())
        );
        assert!(Login::parse(&text).unwrap().0.tls.unwrap().client_auth_cert_resolver.has_certs());
    }
}

#[test]
fn stores_are_told_by_their_contents() {
    let issued = Issued::new();
    let mut store = KeyStore::new();
    let key = PrivateKey::from_der(&issued.key.serialize_der()).unwrap();
    let chain = [issued.certificate.der(), issued.ca.der()].map(|der| Certificate::from_der(der).unwrap());
    store.add_entry("own", KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new("id", key, chain)));
    let file = tempfile::NamedTempFile::new().unwrap();
    let bytes = store.writer("secret").encryption_iterations(1).mac_iterations(1).write().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let properties = |kind: &str, password: &str| {
        let path = file.path().display();
        format!(
            "security.protocol=SSL\nssl.{kind}.type=JKS\n\
             ssl.{kind}.location={path}\nssl.{kind}.password={password}\n"
        )
    };
    assert!(
        issued.is_trusted(&(properties("truststore", "secret") + &properties("keystore", "secret")), "kafka")
    );
    assert!(
        error(&properties("truststore", "wrong")).contains("ssl.truststore.password is not its password")
    );
    assert!(error(&properties("truststore", "")).contains("ssl.truststore.password is not set"));
    std::fs::write(&file, [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]).unwrap();
    assert!(error(&properties("truststore", "secret")).contains("keytool -importkeystore"));
}
