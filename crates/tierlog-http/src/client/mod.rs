//! A typed client of the API. This file makes requests and reads their errors; the others hold the calls.

mod access;
mod admin;
mod journal;
mod mirror;
mod records;
mod removals;
mod tls;
mod transactions;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, Url};
use rustls::Error::InvalidMessage;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tierlog_core::{Bytes, Token};

pub use self::journal::Remote;
#[doc(hidden)]
pub use self::mirror::Copied;
use crate::error::Failure;
use crate::{ClientError, api};

type Result<T, E = ClientError> = std::result::Result<T, E>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// Well under the time after which a broker closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 512 << 20;

/// How a [`Client`] logs in and whom it trusts.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ClientOptions {
    /// A user's name and password.
    pub login: Option<(String, String)>,
    /// A bearer token, which is used in place of those.
    pub token: Option<String>,
    /// The PEM files of a client certificate and its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// PEM certificates to trust instead of the system's: a private CA, or the broker's own.
    pub ca_file: Option<PathBuf>,
}

/// A client of one broker. Clones share its connections.
///
/// It never retries. An error of kind `Unavailable` leaves it open whether a change was made.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// With no login in it, and no slash at its end.
    base: String,
    login: Option<(String, String)>,
    token: Option<String>,
    uncommitted: bool,
}

impl Client {
    /// A client of the broker at `url`, such as `https://logs.example.com:9640`. It does not connect yet.
    pub fn new(url: &str, options: ClientOptions) -> Result<Self> {
        let wrong =
            || ClientError::new("misconfigured", "the server is not a URL such as http://127.0.0.1:9640");
        let url = if url.contains("://") { Url::parse(url) } else { Url::parse(&format!("http://{url}")) };
        let mut url = url.ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(wrong)?;
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login =
            options.login.or(url.password().map(|password| (decoded(url.username()), decoded(password))));
        url.set_username("").and(url.set_password(None)).map_err(|()| wrong())?;
        url.set_query(None);
        url.set_fragment(None);
        let trust = tls::Trust::new(options.ca_file, url.scheme() == "https");
        Ok(Self {
            http: connector(&url, tls::config(trust, options.certificate)?)?,
            base: url.as_str().trim_end_matches('/').to_owned(),
            login,
            token: options.token,
            uncommitted: false,
        })
    }

    /// If `uncommitted`, its fetches and searches show the records of open and aborted transactions too.
    #[must_use]
    pub fn with_uncommitted(self, uncommitted: bool) -> Self {
        Self { uncommitted, ..self }
    }

    /// Whether they do.
    pub fn reads_uncommitted(&self) -> bool {
        self.uncommitted
    }

    /// A request with no deadline, for a path under `/v1`.
    fn request_without_timeout(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/v1/{path}", self.base));
        match (&self.token, &self.login) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some((name, password))) => request.basic_auth(name, Some(password)),
            (None, None) => request,
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_without_timeout(method, path).timeout(REQUEST_TIMEOUT)
    }

    fn request_with(&self, method: Method, path: &str, body: &impl Serialize) -> RequestBuilder {
        let body = serde_json::to_vec(body).expect("a request has only strings as names");
        self.request(method, path).header(CONTENT_TYPE, "application/json").body(body)
    }

    /// A POST with no deadline.
    fn long_post(&self, path: &str, body: &impl Serialize) -> RequestBuilder {
        let body = serde_json::to_vec(body).expect("a request has only strings as names");
        self.request_without_timeout(Method::POST, path).header(CONTENT_TYPE, "application/json").body(body)
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.json(self.request(Method::GET, path)).await
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        serde_json::from_slice(&self.send(request).await?).map_err(|_| self.unexpected_answer())
    }

    /// The body of a successful answer.
    async fn send(&self, request: RequestBuilder) -> Result<Bytes> {
        let mut answer = request.send().await.map_err(|error| self.unreachable(&error))?;
        let mut body = Vec::with_capacity(answer.content_length().unwrap_or(0).min(64 << 20) as usize);
        while let Some(chunk) = answer.chunk().await.map_err(|error| self.unreachable(&error))? {
            if body.len() + chunk.len() > ANSWER_BYTES {
                return Err(self.unexpected_answer());
            }
            body.extend_from_slice(&chunk);
        }
        let status = answer.status();
        if status.is_success() {
            return Ok(body.into());
        }
        Err(serde_json::from_slice(&body).map(|Failure { error }| error).unwrap_or_else(|_| {
            let code = if status.is_server_error() { "unavailable" } else { "misconfigured" };
            ClientError::new(code, format!("{} answered {status}, and not as tierlog does", self.base))
        }))
    }

    fn unexpected_answer(&self) -> ClientError {
        ClientError::new("misconfigured", format!("{} does not answer as tierlog's HTTP API does", self.base))
    }

    fn unreachable(&self, error: &reqwest::Error) -> ClientError {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let base = &self.base;
        let cause = causes.last().unwrap_or(error);
        let (code, message) = match tierlog_tls::failure(error) {
            Some(InvalidMessage(_)) => ("misconfigured", format!("{base} does not speak TLS: try http://")),
            Some(failure) => {
                let cause = tierlog_tls::explain(failure, "a CA file");
                ("misconfigured", format!("TLS with {base} failed: {cause}"))
            }
            None if error.is_timeout() => {
                ("unavailable", format!("the broker at {base} did not answer in time"))
            }
            None if error.is_connect() => {
                ("unavailable", format!("cannot reach a broker at {base}: {cause}"))
            }
            None => ("unavailable", format!("the connection to {base} failed: {cause}")),
        };
        ClientError::new(code, message)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("base", &self.base).finish_non_exhaustive()
    }
}

/// TLS that trusts the certificates in a PEM file, or else the system's if `is_used`, as a [`Client`] does.
pub fn trusting(ca_file: Option<PathBuf>, is_used: bool) -> Result<rustls::ClientConfig> {
    tls::config(tls::Trust::new(ca_file, is_used), None)
}

/// The token of the claim that the broker at `url` holds on its log, if one answers there within a second.
///
/// Any certificate is accepted: nothing secret is sent, and the token itself shows who is answering.
pub async fn claim_at(url: &str) -> Option<Token> {
    let url = Url::parse(&format!("{}/healthz", url.trim_end_matches('/'))).ok()?;
    let request = connector(&url, tls::config(tls::Trust::Anybody, None).ok()?)
        .ok()?
        .get(url)
        .timeout(Duration::from_secs(1));
    let answer = request.send().await.ok()?;
    u128::from_str_radix(answer.headers().get(api::CLAIM_HEADER)?.to_str().ok()?, 16).ok().map(Token)
}

fn connector(url: &Url, tls: rustls::ClientConfig) -> Result<reqwest::Client> {
    let builder = tierlog_tls::http_client(&[url], tls)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT);
    builder.build().map_err(|error| ClientError::new("misconfigured", format!("cannot set up HTTP: {error}")))
}

/// Bytes as they go in a query.
fn escaped(bytes: impl AsRef<[u8]>) -> String {
    percent_encode(bytes.as_ref(), NON_ALPHANUMERIC).to_string()
}

/// The path of a topic or a group, and then `rest`.
fn path(collection: &str, name: &str, rest: impl fmt::Display) -> Result<String> {
    if name.is_empty() {
        return Err(ClientError::new("invalid_name", format!("the names of {collection} cannot be empty")));
    }
    let prefix = if api::is_dots(name) { "~" } else { "" };
    Ok(format!("{collection}/{prefix}{}{rest}", escaped(name)))
}
