//! [`Auth`], the object that the servers share. It opens and reloads the files, and leaves passwords to `users`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Problems, Result, err};

use crate::tls::Tls;
use crate::users::Users;
use crate::{Refusal, Session, TlsAcceptor};

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

/// The `auth` and `tls` settings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The users file. With one, every client must log in.
    pub users_file: Option<PathBuf>,
    /// Whether a listener may go without users. `None` allows that on loopback only.
    pub allow_anonymous: Option<bool>,
    /// The PEM certificate chain. With one, every listener speaks TLS.
    pub tls_cert: Option<PathBuf>,
    /// Its PEM private key.
    pub tls_key: Option<PathBuf>,
}

/// The users and the certificate. Clones share them. The default has neither.
#[derive(Clone, Default)]
pub struct Auth(Arc<Shared>);

#[derive(Default)]
struct Shared {
    users: Option<Users>,
    allow_anonymous: Option<bool>,
    tls: Option<Tls>,
    problems: Problems,
    /// Held through a reload, so that an older outcome is never reported after a newer one.
    reloading: Mutex<()>,
}

impl Auth {
    /// Reads the files. A thread of its own then reloads them twice a second, until the last clone is dropped.
    pub fn open(options: Options) -> Result<Self> {
        let tls = match (options.tls_cert, options.tls_key) {
            (Some(cert), Some(key)) => Some(Tls::open(cert, key)?),
            (None, None) => None,
            _ => return Err(err!(Config, "TLS needs both tls.cert and tls.key, and only one is set")),
        };
        let users = options.users_file.map(Users::open).transpose()?;
        if users.is_some() && options.allow_anonymous == Some(true) {
            tracing::warn!(
                "auth.users_file is set, so every client must log in despite auth.allow_anonymous"
            );
        }
        let has_files = users.is_some() || tls.is_some();
        let Options { allow_anonymous, .. } = options;
        let shared = Arc::new(Shared { users, allow_anonymous, tls, ..Shared::default() });
        if has_files {
            let shared = Arc::downgrade(&shared);
            let watch = move || {
                while let Some(shared) = shared.upgrade() {
                    // This drops `shared` before the sleep, so that the thread does not keep it alive.
                    Self(shared).reload();
                    std::thread::sleep(RELOAD_INTERVAL);
                }
            };
            let thread = std::thread::Builder::new().name("auth-reload".into()).spawn(watch);
            thread.map_err(|error| err!(Unavailable, "cannot start a thread: {error}"))?;
        }
        Ok(Self(shared))
    }

    /// Checks that a listener may be opened at this address. Call it for each before serving any.
    pub fn check_listener(&self, address: SocketAddr) -> Result<()> {
        let loopback = address.ip().to_canonical().is_loopback();
        let has_users = self.users().is_some_and(|users| !users.is_empty());
        if has_users && !loopback && self.tls().is_none() {
            tracing::warn!("passwords and records reach {address} unencrypted: set tls.cert and tls.key");
        }
        if has_users || self.0.allow_anonymous.unwrap_or(loopback) {
            return Ok(());
        }
        let cause = if loopback { "anonymous clients are forbidden" } else { "other machines can reach it" };
        Err(err!(
            Config,
            "the listener on {address} has no users, and {cause}: add one with `tierlog user add` and set \
             auth.users_file, or set auth.allow_anonymous = true"
        ))
    }

    /// The acceptor that does the handshake, if listeners speak TLS. It always has the newest certificate. The
    /// caller puts a timeout on the handshake.
    pub fn tls(&self) -> Option<&TlsAcceptor> {
        self.0.tls.as_ref().map(Tls::acceptor)
    }

    /// The session of a client that has not logged in, or `None` if it must.
    pub fn anonymous(&self) -> Option<Session> {
        self.users().is_none().then_some(Session::ANONYMOUS)
    }

    /// Checks a password, off the calling thread. Repeating a right one costs microseconds; a refusal comes
    /// after a delay. A broker without users takes any name and password.
    pub async fn login(&self, name: &str, password: &[u8], peer: IpAddr) -> Result<Session, Refusal> {
        match self.users() {
            Some(users) => users.login(name, password, peer).await,
            None => Ok(Session::ANONYMOUS),
        }
    }

    /// Reads the files now, blocking. If one is damaged, what was last loaded from it stays in use.
    pub fn reload(&self) {
        let _reloading = self.0.reloading.lock();
        let report = |job, consequence, outcome: Result<()>| match outcome {
            Ok(()) => self.0.problems.clear(job),
            Err(error) => self.0.problems.report(job, format!("{error}; {consequence}")),
        };
        if let Some(users) = self.users() {
            report("reloading users", "the last good users stay in force", users.reload());
        }
        if let Some(tls) = &self.0.tls {
            report("reloading TLS", "the last good certificate stays in use", tls.reload());
        }
    }

    /// A line for each file that cannot be reloaded at present.
    pub fn problems(&self) -> Vec<String> {
        self.0.problems.list()
    }

    pub(crate) fn users(&self) -> Option<&Users> {
        self.0.users.as_ref()
    }
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auth")
            .field("users", &self.users().is_some())
            .field("tls", &self.tls().is_some())
            .finish()
    }
}
