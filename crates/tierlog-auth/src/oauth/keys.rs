//! The issuer's public keys, from a JWKS in a file or at a URL. A set that cannot be read leaves the last one in use.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use parking_lot::RwLock;
use serde::Deserialize;
use tierlog_core::{Problems, Result, decode_text, err};
use tierlog_tls::{PemFile, Trust};
use tokio::time::{Instant, sleep, sleep_until};

use crate::watched::Watched;

const JOB: &str = "fetching the issuer's keys";
/// A key that the issuer has withdrawn works for this long at most.
const REFRESH_INTERVAL: Duration = Duration::from_mins(1);
/// Anybody can send a token of an unknown key, and must not be able to flood the issuer through that.
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 1 << 20;
const MAX_KEYS: usize = 100;

pub(super) struct Key {
    id: Option<String>,
    /// The only one that it may be used with, if the set says.
    algorithm: Option<String>,
    pub key: DecodingKey,
}

pub(super) struct Keys {
    known: Arc<RwLock<Arc<[Key]>>>,
    source: Source,
}

enum Source {
    File(Watched<1>),
    Url(Arc<Remote>),
}

struct Remote {
    url: reqwest::Url,
    http: reqwest::Client,
    known: Arc<RwLock<Arc<[Key]>>>,
    problems: Problems,
    /// When the last fetch began. It is held through a fetch.
    fetched_at: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Key {
    pub fn may_have_signed(&self, header: &Header) -> bool {
        let has_id = header.kid.is_none() || self.id.is_none() || header.kid == self.id;
        has_id && self.algorithm.as_ref().is_none_or(|only| only.parse().ok() == Some(header.alg))
    }
}

impl Keys {
    /// A file must be readable now. An issuer may be down: no token is taken until it has answered. With a URL, this
    /// needs a Tokio runtime.
    pub fn open(jwks: &str, ca_file: Option<PathBuf>, problems: &Problems) -> Result<Self> {
        let known = Arc::<RwLock<Arc<[Key]>>>::default();
        if !jwks.starts_with("https://") && !jwks.starts_with("http://") {
            let path = jwks.strip_prefix("file://").unwrap_or(jwks);
            let keys = Self { known, source: Source::File(Watched::new([path.into()])) };
            return keys.reload_file().map(|()| keys);
        }
        let url = jwks.parse().map_err(|error| err!(Config, "auth.oauth_jwks is not a URL: {error}"))?;
        let http = client(&url, ca_file)?;
        let remote = Remote {
            url,
            http,
            known: known.clone(),
            problems: problems.clone(),
            fetched_at: Arc::default(),
        };
        let remote = Arc::new(remote);
        tokio::spawn(keep_fresh(Arc::downgrade(&remote)));
        Ok(Self { known, source: Source::Url(remote) })
    }

    pub fn known(&self) -> Arc<[Key]> {
        self.known.read().clone()
    }

    pub fn reload_file(&self) -> Result<()> {
        let Source::File(watched) = &self.source else { return Ok(()) };
        watched.refresh(|contents| {
            let path = &watched.paths()[0];
            *self.known.write() =
                parse(&contents[0]).map_err(|cause| err!(Config, "{path:?} (auth.oauth_jwks) {cause}"))?;
            Ok(())
        })
    }

    /// Reads the set again, for a token that no known key has signed.
    pub async fn look_for_new(&self) {
        match &self.source {
            // The thread that reloads files reports a failure.
            Source::File(_) => drop(self.reload_file()),
            Source::Url(remote) => remote.fetch_after(Instant::now()).await,
        }
    }
}

async fn keep_fresh(remote: Weak<Remote>) {
    while let Some(remote) = remote.upgrade() {
        remote.fetch_after(Instant::now()).await;
        drop(remote);
        sleep(REFRESH_INTERVAL).await;
    }
}

impl Remote {
    /// Returns once a fetch that began after `asked_at` has ended. Those who wait together share one.
    async fn fetch_after(self: &Arc<Self>, asked_at: Instant) {
        let mut fetched_at = self.fetched_at.clone().lock_owned().await;
        match *fetched_at {
            Some(at) if at > asked_at => return,
            Some(at) => sleep_until(at + LEAST_INTERVAL).await,
            None => {}
        }
        *fetched_at = Some(Instant::now());
        let remote = self.clone();
        // Others rely on this fetch, so it goes on if the client that caused it hangs up.
        let _ = tokio::spawn(async move {
            remote.refresh().await;
            drop(fetched_at);
        })
        .await;
    }

    async fn refresh(&self) {
        match self.fetch().await {
            Ok(keys) => {
                *self.known.write() = keys;
                self.problems.clear(JOB);
            }
            Err(cause) => {
                self.problems.report(JOB, format!("auth.oauth_jwks {cause}; the known keys stay in use"))
            }
        }
    }

    async fn fetch(&self) -> Result<Arc<[Key]>, String> {
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            format!("cannot be fetched: {}", causes.last().unwrap_or(&error))
        };
        let mut answer = self.http.get(self.url.clone()).send().await.map_err(unreachable)?;
        if !answer.status().is_success() {
            return Err(format!("is answered with {}", answer.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BYTES {
                return Err("is over 1 MiB".to_owned());
            }
        }
        parse(&body)
    }
}

fn client(url: &reqwest::Url, ca_file: Option<PathBuf>) -> Result<reqwest::Client> {
    let trust = match ca_file {
        Some(path) => Trust::File(PemFile::read("auth.oauth_ca_file", &path)?),
        None if url.scheme() == "https" => Trust::System,
        None => Trust::Nobody,
    };
    if url.scheme() == "http" && !tierlog_tls::is_loopback(url) {
        tracing::warn!(
            "auth.oauth_jwks is not https, so whoever can alter its answers can log in as anybody"
        );
    }
    let builder =
        tierlog_tls::http_client(&[url], tierlog_tls::client_config(trust, None)?).timeout(FETCH_TIMEOUT);
    builder.build().map_err(|error| err!(Config, "cannot set up HTTP: {error}"))
}

/// Keys of other kinds and uses are passed over. So is a shared secret, since a key set is public.
fn parse(bytes: &[u8]) -> Result<Arc<[Key]>, String> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }

    let text = decode_text(bytes).map_err(|error| format!("is not text: {error}"))?;
    let set: Set = serde_json::from_str(&text).map_err(|error| {
        format!("is not a JWKS, which is JSON with a list of keys: see line {}", error.line())
    })?;
    let signing_key = |value: serde_json::Value| {
        let algorithm = value.get("alg").and_then(|it| it.as_str()).map(str::to_owned);
        let jwk: Jwk = serde_json::from_value(value).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let signs = jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
        signs.then_some(Key { id: jwk.common.key_id, algorithm, key })
    };
    let keys: Arc<[Key]> = set.keys.into_iter().filter_map(signing_key).collect();
    if !(1..=MAX_KEYS).contains(&keys.len()) {
        return Err(format!("has {} public keys for signing, and needs 1 to {MAX_KEYS}", keys.len()));
    }
    Ok(keys)
}
