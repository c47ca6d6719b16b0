//! The users as last loaded, and the checking of their passwords.
//!
//! An account lives for as long as its entry in the file stays the same. Its session is revoked when the entry
//! changes or is removed.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use serde_json::json;
use subtle::ConstantTimeEq;
use tierlog_core::{Result, Token};
use tokio::sync::Semaphore;

use crate::audit::Audit;
use crate::throttle::Throttle;
use crate::users_file::{Entry, UsersFile};
use crate::verifier::{Hash, Verifier};
use crate::watched::Watched;
use crate::{Refusal, Session};

pub(crate) struct Account {
    entry: Entry,
    session: Session,
    /// A keyed hash of the password, once one has been found right. It makes the next check cheap.
    known_password: OnceLock<Vec<u8>>,
}

impl Account {
    pub(crate) fn session(&self) -> &Session {
        &self.session
    }
}

#[derive(Default)]
struct Loaded {
    accounts: HashMap<String, Arc<Account>>,
    decoy_secret: String,
}

pub(crate) struct Users {
    file: Watched<1>,
    throttle: Throttle,
    loaded: RwLock<Loaded>,
    /// The key of each `known_password`. It never leaves this process.
    pepper: Token,
    /// Hashing gets at most a quarter of the cores, or one.
    hashers: Arc<Semaphore>,
}

impl Users {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let users = Self {
            file: Watched::new([path]),
            throttle: Throttle::new(),
            loaded: RwLock::default(),
            pepper: Token::random(),
            hashers: Arc::new(Semaphore::new((cores / 4).max(1))),
        };
        // Those that are there at the start are no change.
        users.reload(&Audit::default())?;
        Ok(users)
    }

    pub(crate) fn throttle(&self) -> &Throttle {
        &self.throttle
    }

    pub(crate) fn reload(&self, audit: &Audit) -> Result<()> {
        self.file.refresh(|contents| {
            let file = UsersFile::parse(&self.file.paths()[0], &contents[0])?;
            tracing::info!(users = file.users.len(), "loaded the users file");
            let mut loaded = self.loaded.write();
            let outdated = loaded.accounts.extract_if(|name, old| file.users.get(name) != Some(&old.entry));
            for (name, account) in outdated {
                account.session.revoke();
                if !file.users.contains_key(&name) {
                    audit.user_change("remove_user", json!({"name": name}));
                }
            }
            for (name, entry) in file.users {
                loaded.accounts.entry(name).or_insert_with_key(|name| {
                    let user = entry.user(name);
                    audit.user_change("set_user", json!(user));
                    Arc::new(Account { entry, session: Session::new(user), known_password: OnceLock::new() })
                });
            }
            loaded.decoy_secret = file.decoy_secret;
            Ok(())
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.loaded.read().accounts.is_empty()
    }

    pub(crate) fn iterations(&self) -> BTreeMap<String, [u32; 2]> {
        let iterations =
            |entry: &Entry| [Hash::Sha256, Hash::Sha512].map(|hash| entry.verifier(hash).iterations.get());
        self.loaded
            .read()
            .accounts
            .iter()
            .map(|(name, account)| (name.clone(), iterations(&account.entry)))
            .collect()
    }

    /// The session of a user that has proved its name in another way, if it is listed.
    pub(crate) fn session_of(&self, name: &str) -> Option<Session> {
        self.loaded.read().accounts.get(name).map(|account| account.session.clone())
    }

    /// The verifier to check against, which is a decoy if there is no such account.
    pub(crate) fn find(&self, name: &str, hash: Hash) -> (Verifier, Option<Arc<Account>>) {
        let loaded = self.loaded.read();
        // It is made for a known user too, so that the time taken does not show which names exist.
        let decoy = Verifier::decoy(hash, &loaded.decoy_secret, name);
        let account = loaded.accounts.get(name).cloned();
        let verifier = match &account {
            Some(account) => account.entry.verifier(hash).clone(),
            None => decoy,
        };
        (verifier, account)
    }

    pub(crate) async fn login(&self, name: &str, password: &[u8], peer: IpAddr) -> Result<Session, Refusal> {
        self.throttle.attempt(peer, name, self.check_password(name, password)).await
    }

    async fn check_password(&self, name: &str, password: &[u8]) -> Option<Session> {
        let (verifier, account) = self.find(name, Hash::Sha256);
        let offered = Hash::Sha256.hmac(&self.pepper.0.to_le_bytes(), password);
        let known = account.as_ref().and_then(|account| account.known_password.get());
        if !known.is_some_and(|known| known.ct_eq(&offered).into()) {
            // A client that disconnects drops this future, while the hashing goes on. So the hashing holds the permit.
            let permit = self.hashers.clone().acquire_owned().await.ok()?;
            let password = password.to_vec();
            let hashing = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                verifier.accepts_password(Hash::Sha256, &password)
            });
            let is_accepted = hashing.await.ok()?;
            if !is_accepted {
                return None;
            }
        }
        let account = account.filter(|account| !account.session.is_revoked())?;
        account.known_password.get_or_init(|| offered);
        Some(account.session.clone())
    }
}
