//! [`Auth`], the object that the servers share. It opens and reloads the files.

mod listeners;
mod logins;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::access::QuotaKind;
use tierlog_core::{Problems, Result, err};

use crate::audit::Audit;
use crate::meter::Meters;
use crate::oauth::OAuth;
use crate::tls::{ClientCertificate, Tls};
use crate::users::Users;
use crate::{OAuthOptions, TlsAcceptor};

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

/// The `auth` and `tls` settings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The users file. With one, every client must log in.
    pub users_file: Option<PathBuf>,
    /// Whether a listener may go without logins. `None` allows that on loopback, if the broker has no way to log in.
    pub allow_anonymous: Option<bool>,
    /// The users that may do everything, whatever the ACLs say.
    pub super_users: Vec<String>,
    /// Logins by token.
    pub oauth: OAuthOptions,
    /// The audit log's file, or `-` for the broker's log.
    pub audit_log: Option<PathBuf>,
    /// The PEM certificate chain. With one, a listener speaks TLS by default.
    pub tls_cert: Option<PathBuf>,
    /// Its PEM private key.
    pub tls_key: Option<PathBuf>,
    /// The PEM authorities whose certificates are logins.
    pub tls_client_ca: Option<PathBuf>,
    /// Whether such a certificate names its user by its common name, and not by its whole subject.
    pub names_by_common_name: bool,
}

/// What has happened since the start.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// Logins that failed.
    pub failed_logins: u64,
    /// Operations that were refused.
    pub refusals: u64,
    /// How long each kind of quota has held clients back.
    pub throttled: [(QuotaKind, Duration); QuotaKind::ALL.len()],
}

/// The ways to log in, the certificate, the quotas' meters and the audit log. Clones share them. The default has no
/// login, certificate or log.
#[derive(Clone, Default)]
pub struct Auth(Arc<Shared>);

#[derive(Default)]
struct Shared {
    options: Options,
    users: Option<Users>,
    oauth: Option<OAuth>,
    tls: Option<Tls>,
    audit: Audit,
    meters: Meters,
    problems: Problems,
    /// Held through a reload, so that an older outcome is never reported after a newer one.
    reloading: Mutex<()>,
}

impl Auth {
    /// Reads the files. A thread of its own then reloads them twice a second, until the last clone is dropped.
    pub fn open(options: Options) -> Result<Self> {
        let tls = match (options.tls_cert.clone(), options.tls_key.clone(), options.tls_client_ca.clone()) {
            (Some(cert), Some(key), client_ca) => Some(Tls::open(cert, key, client_ca)?),
            (None, None, None) => None,
            (None, None, Some(_)) => return Err(err!(Config, "tls.client_ca needs tls.cert and tls.key")),
            _ => return Err(err!(Config, "TLS needs both tls.cert and tls.key, and only one is set")),
        };
        let problems = Problems::default();
        let users = options.users_file.clone().map(Users::open).transpose()?;
        let oauth = OAuth::open(options.oauth.clone(), &problems)?;
        let audit = options.audit_log.as_deref().map(Audit::open).transpose()?;
        let has_files = users.is_some() || tls.is_some() || oauth.is_some() || audit.is_some();
        let audit = audit.unwrap_or_default();
        let auth =
            Self(Arc::new(Shared { options, users, oauth, tls, audit, problems, ..Shared::default() }));
        if has_files {
            let shared = Arc::downgrade(&auth.0);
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
        Ok(auth)
    }

    /// Reads the files now, blocking. If one is damaged, what was last loaded from it stays in use.
    pub fn reload(&self) {
        let _reloading = self.0.reloading.lock();
        let report = |job, consequence, outcome: Result<()>| match outcome {
            Ok(()) => self.0.problems.clear(job),
            Err(error) => self.0.problems.report(job, format!("{error}; {consequence}")),
        };
        if let Some(users) = self.users() {
            report("reloading users", "the last good users stay in force", users.reload(self.audit()));
        }
        if let Some(tls) = &self.0.tls {
            report("reloading TLS", "the last good certificate stays in use", tls.reload());
        }
        if let Some(oauth) = &self.0.oauth {
            report("reloading the issuer's keys", "the known keys stay in use", oauth.reload());
        }
        report("auditing", "the audit log may lack lines", self.audit().tend());
    }

    /// Writes what the audit log has summed so far. Call it at a stop.
    pub fn flush_audit_log(&self) {
        self.audit().flush();
    }

    /// A line for each file that cannot be reloaded at present.
    pub fn problems(&self) -> Vec<String> {
        self.0.problems.list()
    }

    /// For the metrics.
    pub fn counts(&self) -> Counts {
        Counts {
            failed_logins: self.audit().failed_logins.load(Ordering::Relaxed),
            refusals: self.audit().refusals.load(Ordering::Relaxed),
            throttled: self.meters().waited(),
        }
    }

    /// Whether there is any way to log in. If not, every client may do everything, and ACLs have no effect.
    pub fn has_logins(&self) -> bool {
        self.0.users.is_some() || self.0.oauth.is_some() || self.has_client_ca()
    }

    /// For each user in the users file, the iterations of its SHA-256 and SHA-512 verifiers.
    pub fn scram_iterations(&self) -> BTreeMap<String, [u32; 2]> {
        self.users().map(Users::iterations).unwrap_or_default()
    }

    /// An acceptor that asks for no certificate of the client's, if the broker has one of its own.
    pub fn tls(&self) -> Option<TlsAcceptor> {
        self.0.tls.as_ref().map(|tls| tls.acceptor(ClientCertificate::Unwanted))
    }

    pub(crate) fn users(&self) -> Option<&Users> {
        self.0.users.as_ref()
    }

    pub(crate) fn audit(&self) -> &Audit {
        &self.0.audit
    }

    pub(crate) fn has_audit_log(&self) -> bool {
        self.0.options.audit_log.is_some()
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.0.meters
    }

    pub(crate) fn is_super_user(&self, name: &str) -> bool {
        self.0.options.super_users.iter().any(|it| it.strip_prefix("User:").unwrap_or(it) == name)
    }

    fn has_client_ca(&self) -> bool {
        self.0.tls.as_ref().is_some_and(Tls::has_client_ca)
    }
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auth")
            .field("logins", &self.has_logins())
            .field("tls", &self.0.tls.is_some())
            .finish()
    }
}
