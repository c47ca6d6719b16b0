//! Keys and certificates, made by the real `openssl`.

use std::path::PathBuf;
use std::process::Command;

use tierlog_auth::{Auth, Options};

use crate::support::skip;

/// What most guides give. It marks the certificate as a CA.
pub const SELF_SIGNED: &str = "openssl req -x509 -key key.pem -subj /CN=broker -out cert.pem \
    -addext subjectAltName=IP:127.0.0.1";

/// A directory with a CA (`ca.pem`, `ca.key`), a server's `key.pem`, and its request `server.csr`.
pub struct Openssl(tempfile::TempDir);

impl Openssl {
    pub fn new() -> Option<Self> {
        Command::new("openssl").arg("version").output().map_err(|_| skip("openssl")).ok()?;
        let openssl = Self(tempfile::tempdir().unwrap());
        openssl.run(
            "openssl ecparam -genkey -name prime256v1 -out ca.key
             openssl req -x509 -key ca.key -subj /CN=authority -out ca.pem
             openssl ecparam -genkey -name prime256v1 -out key.pem
             openssl req -new -key key.pem -subj /CN=127.0.0.1 -out server.csr",
        );
        Some(openssl)
    }

    /// Runs a script in the directory. `sign` signs the request, and `$IP` names the server.
    pub fn run(&self, script: &str) {
        let prelude = "IP=subjectAltName=IP:127.0.0.1
            sign() { openssl x509 -req -in server.csr -CA ca.pem -CAkey ca.key -CAcreateserial -out cert.pem \"$@\"; }";
        let mut bash = Command::new("bash");
        let ran =
            bash.args(["-ec", &format!("{prelude}\n{script}")]).current_dir(self.0.path()).output().unwrap();
        assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// What a broker's listeners make of `cert.pem` and `key.pem`.
    pub fn auth(&self) -> tierlog_storage::Result<Auth> {
        let mut options = Options::default();
        options.tls_cert = Some(self.path("cert.pem"));
        options.tls_key = Some(self.path("key.pem"));
        Auth::open(options)
    }
}
