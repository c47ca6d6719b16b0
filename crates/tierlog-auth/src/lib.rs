//! Who may connect and what they may do: users, roles, SASL and TLS, the same for Kafka and for HTTP.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! A server holds an [`Auth`]. For each connection it does the handshake of [`Auth::tls`], if there is one,
//! and gets a [`Session`]: from [`Auth::anonymous`], or else from [`Auth::login`] or a [`Sasl`] exchange. It
//! asks the session before each request, and closes the connection when [`Session::revoked`] resolves.
//!
//! Invariants:
//!
//! - No password is stored or logged.
//! - A wrong password and an unknown user get the same messages after the same delay.
//! - With a users file nobody is anonymous, even if the file goes missing or lists nobody.
//! - A file that cannot be reloaded changes nothing, and is named in [`Auth::problems`].

mod auth;
mod refusal;
mod sasl;
mod scram;
mod session;
mod throttle;
mod tls;
mod users;
mod users_file;
mod verifier;
mod watched;

pub use auth::{Auth, Options};
pub use refusal::Refusal;
pub use sasl::{Mechanism, Sasl, Step};
pub use session::{Role, Session, User};
pub use tokio_rustls::TlsAcceptor;
pub use users_file::{add_user, list_users, remove_user};
