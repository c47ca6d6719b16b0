//! Requests to a REST catalog: its address, its login, and what its replies mean.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;
use tierlog_core::{Error, err};
use tierlog_tls::{PemFile, Trust};
use url::{Url, form_urlencoded};

use crate::args::CatalogArgs;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_MESSAGE_CHARS: usize = 300;

pub struct Client {
    http: reqwest::Client,
    /// With `v1` at its end.
    pub root: Url,
    token: Option<String>,
    /// Where to get a token, and the form to send there.
    oauth: Option<(Url, String)>,
}

pub struct Reply {
    pub status: StatusCode,
    /// Null if it is not JSON.
    pub body: Value,
}

impl Client {
    pub fn new(url: &str, args: &CatalogArgs) -> Result<Self> {
        let root = join(&web_url(url).context("--catalog")?, &["v1"]);
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let mut oauth = None;
        if let Some(credential) = given(&args.catalog_credential) {
            let (id, secret) = credential.split_once(':').context("--catalog-credential takes ID:SECRET")?;
            let form = form_urlencoded::Serializer::new(String::new())
                .append_pair("grant_type", "client_credentials")
                .append_pair("client_id", id)
                .append_pair("client_secret", secret)
                .append_pair("scope", &args.catalog_scope)
                .finish();
            let url =
                args.catalog_oauth_url.as_deref().map(web_url).transpose().context("--catalog-oauth-url")?;
            oauth = Some((url.unwrap_or_else(|| join(&root, &["oauth", "tokens"])), form));
        }
        let urls: Vec<&Url> = oauth.iter().map(|(url, _)| url).chain([&root]).collect();
        let trust = match &args.catalog_ca_file {
            Some(path) => Trust::SystemAndFile(PemFile::read("--catalog-ca-file", path)?),
            None if urls.iter().any(|url| url.scheme() == "https") => Trust::System,
            None => Trust::Nobody,
        };
        let builder = tierlog_tls::http_client(&urls, tierlog_tls::client_config(trust, None)?)
            .user_agent(concat!("tierlog-export/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        Ok(Self { http: builder.build()?, root, token: given(&args.catalog_token), oauth })
    }

    /// A GET, or a POST of `body`. An error of the kind `Unavailable` leaves open whether it was carried out.
    pub async fn request(&mut self, url: &Url, body: Option<&Value>) -> Result<Reply, Error> {
        let mut may_renew = self.oauth.is_some();
        if may_renew && self.token.is_none() {
            self.renew_token().await?;
            may_renew = false;
        }
        loop {
            let mut request = match body {
                Some(body) => self
                    .http
                    .post(url.clone())
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.to_string()),
                None => self.http.get(url.clone()),
            };
            if let Some(token) = &self.token {
                request = request.bearer_auth(token);
            }
            let reply = send(request).await?;
            // 419 is the catalog's own code for a token that has expired.
            if !matches!(reply.status.as_u16(), 401 | 419) || !std::mem::take(&mut may_renew) {
                return Ok(reply);
            }
            self.renew_token().await?;
        }
    }

    async fn renew_token(&mut self) -> Result<(), Error> {
        let Some((url, form)) = &self.oauth else { return Ok(()) };
        let request = self.http.post(url.clone()).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let reply = send(request.body(form.clone())).await?;
        let token = reply.body["access_token"].as_str().filter(|_| reply.status.is_success());
        let refused = || err!(Config, "no token is given for --catalog-credential: {}", reply.status);
        self.token = Some(token.ok_or_else(refused)?.to_owned());
        Ok(())
    }
}

impl Reply {
    /// The body of a success.
    pub fn success(self) -> Result<Value, Error> {
        match self.status.as_u16() {
            200..300 => Ok(self.body),
            401 | 403 | 419 => {
                Err(err!(Config, "{}; check --catalog-token or --catalog-credential", self.describe()))
            }
            _ => Err(err!(Config, "{}", self.describe())),
        }
    }

    fn describe(&self) -> String {
        let message = self.body["error"]["message"].as_str().unwrap_or_default();
        let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
        format!("the catalog answers {} {message:?}", self.status)
    }
}

async fn send(request: RequestBuilder) -> Result<Reply, Error> {
    let failed = |error: reqwest::Error| match tierlog_tls::failure(&error) {
        Some(cause) => err!(Config, "the catalog: {}", tierlog_tls::explain(cause, "--catalog-ca-file")),
        None if error.is_builder() => err!(Config, "--catalog-token cannot be sent in a header"),
        None => err!(Unavailable, "{:#}", anyhow::Error::from(error)),
    };
    let mut response = request.send().await.map_err(failed)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_REPLY_BYTES {
            return Err(err!(TooLarge, "the catalog's reply is over {} MiB", MAX_REPLY_BYTES >> 20));
        }
    }
    let reply = Reply { status: response.status(), body: serde_json::from_slice(&bytes).unwrap_or_default() };
    match reply.status.as_u16() {
        408 | 429 | 500.. => Err(err!(Unavailable, "{}", reply.describe())),
        _ => Ok(reply),
    }
}

/// Each segment is percent-encoded, so that a name stays one segment.
pub fn join(url: &Url, segments: &[&str]) -> Url {
    let mut url = url.clone();
    url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().extend(segments);
    url
}

/// The text is not repeated in errors, as it may hold a secret.
fn web_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("it is not a URL that starts with http:// or https://")?;
    ensure!(url.username().is_empty() && url.password().is_none(), "it cannot hold a login");
    Ok(url)
}
