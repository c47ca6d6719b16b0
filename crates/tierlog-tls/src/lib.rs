//! Keys, certificates and trust, the same for every server and client in tierlog.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! Invariants:
//!
//! - A file works however an editor has saved it, or its error names the cause and the command that fixes it.
//! - No error repeats any part of a file, since that may be a private key.
//! - A server is trusted only with a certificate that is within its validity period and has its name as a
//!   subjectAltName, unless the client's [`Trust`] says otherwise.

mod client;
mod explain;
mod http;
mod identity;
mod pem;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use client::{Trust, client_config};
pub use explain::{explain, failure};
pub use http::{http_client, is_loopback};
pub use identity::Identity;
pub use pem::PemFile;

/// The cryptography of every connection.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it needs only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Makes that the process's default, unless the program has chosen another. Libraries that take the default
/// panic without one.
pub fn install_provider() {
    // It fails if a default has been installed already.
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}
