//! Who may connect and what they may do: logins, roles, ACLs, quotas and the audit log, the same for Kafka and for HTTP.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! A server holds an [`Auth`]. For each connection it does the handshake of [`Auth::acceptor`], if its listener has one,
//! and gets a [`Session`]: from [`Auth::greet`], or else from a password, a token or a [`Sasl`] exchange. For each
//! request it takes the session's [`Rights`], and asks [`Rights::authorize`]. It closes the connection when
//! [`Session::revoked`] resolves.
//!
//! Invariants:
//!
//! - No password or token is stored or logged.
//! - A wrong password and an unknown user get the same messages after the same delay.
//! - Once there is any way to log in, no client has every right for not using it, even if the users file goes missing.
//! - A file or a key set that cannot be reloaded changes nothing, and is named in [`Auth::problems`].
//! - A deny wins over every allow and every role. Only a super user is above it.

mod audit;
mod auth;
mod certificate;
mod meter;
mod oauth;
mod refusal;
mod rights;
mod role;
mod sasl;
mod scram;
mod security;
mod session;
mod throttle;
mod tls;
mod users;
mod users_file;
mod verifier;
mod watched;

pub use audit::Origin;
pub use auth::{Auth, Counts, Options};
pub use meter::Turn;
pub use oauth::{MAX_TOKEN_BYTES, OAuthOptions};
pub use refusal::Refusal;
pub use rights::{Denied, Grant, Rights};
pub use role::{Role, User};
pub use sasl::{Sasl, Step};
pub use security::{Mechanism, Security};
pub use session::Session;
pub use tokio_rustls::TlsAcceptor;
pub use users_file::{add_user, list_users, remove_user};
pub use verifier::{Hash, Proofs};
