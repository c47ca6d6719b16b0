//! The registry's two routes that give a schema, and what each kind of answer means.

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::ACCEPT;
use reqwest::{Response, StatusCode, Url};
use serde::Deserialize;
use tierlog_core::{RegistryOptions, Result, err};
use tierlog_tls::{PemFile, Trust};

use crate::error::undecodable;
use crate::named::check_name;
use crate::schema::{check_totals, too_large};
use crate::{Failure, limits};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A schema is a string in the answer, where escapes make it longer.
const ANSWER_BYTES: usize = 3 * limits::SCHEMA_BYTES;
const CA_SETTING: &str = "schemas.registry_ca_file";
/// The registry's codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];

/// A schema as the registry gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Answer {
    pub(super) schema: String,
    pub(super) schema_type: Option<String>,
    pub(super) references: Option<Vec<Link>>,
}

/// A reference, before it is fetched.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct Link {
    pub(super) name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

pub(super) struct Client {
    http: reqwest::Client,
    /// Without its login, so that it can be shown.
    pub url: Url,
    login: Option<(String, String)>,
}

impl Client {
    pub(super) fn new(options: RegistryOptions) -> Result<Self> {
        let (url, login_in_url) = split_url(&options.url)?;
        let trust = match &options.ca_file {
            Some(path) => Trust::File(PemFile::read(CA_SETTING, path)?),
            None if url.scheme() == "https" => Trust::System,
            None => Trust::Nobody,
        };
        let builder = tierlog_tls::http_client(&[&url], tierlog_tls::client_config(trust, None)?)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        let http = builder.build().map_err(|error| err!(Config, "cannot set up HTTP: {error}"))?;
        Ok(Self { http, url, login: options.login.or(login_in_url) })
    }

    pub(super) async fn by_id(&self, id: u32) -> Result<Answer, Failure> {
        let missing = || undecodable!("the registry has no schema {id}").into();
        // An id is a Java int. A registry answers a larger one as it does an unknown route, which would mean waiting.
        let id = i32::try_from(id).map_err(|_| missing())?;
        self.get(self.route(&["schemas", "ids", &id.to_string()])).await?.ok_or_else(missing)
    }

    pub(super) async fn by_version(&self, link: &Link) -> Result<Answer, Failure> {
        let Link { subject, version, .. } = link;
        let missing =
            || undecodable!("the registry has no version {version} of {subject}, a reference").into();
        // No path can name these.
        if matches!(subject.as_str(), "" | "." | "..") {
            return Err(missing());
        }
        let mut url = self.route(&["subjects", subject, "versions", &version.to_string()]);
        // Old records outlive the subjects that their schemas refer to.
        url.set_query(Some("deleted=true"));
        self.get(url).await?.ok_or_else(missing)
    }

    fn route(&self, segments: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// `None` only if the registry itself says so. A bare 404 is from a wrong URL or a proxy, and says nothing about
    /// the schema.
    async fn get(&self, url: Url) -> Result<Option<Answer>, Failure> {
        let mut request =
            self.http.get(url).header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        match status {
            StatusCode::OK => {
                let body = self.body(response).await?.ok_or_else(too_large)?;
                let answer: Answer = serde_json::from_slice(&body)
                    .map_err(|_| self.unavailable("its answer is not a schema; check its URL"))?;
                let links = answer.references.as_deref().unwrap_or_default();
                check_totals(answer.schema.len(), links.len())?;
                links.iter().try_for_each(|link| check_name(&link.name).and(check_name(&link.subject)))?;
                Ok(Some(answer))
            }
            StatusCode::NOT_FOUND => {
                match serde_json::from_slice(&self.body(response).await?.unwrap_or_default()) {
                    Ok(Refusal { error_code }) if NOT_FOUND.contains(&error_code) => Ok(None),
                    _ => Err(self.unavailable(format_args!("it answers {status}; check its URL"))),
                }
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let advice =
                    if self.login.is_some() { "check the user and password" } else { "it needs a login" };
                Err(self.unavailable(format_args!("it answers {status}; {advice}")))
            }
            _ => Err(self.unavailable(format_args!("it answers {status}"))),
        }
    }

    /// `None` if it is over the limit.
    async fn body(&self, mut response: Response) -> Result<Option<Vec<u8>>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            if body.len() + chunk.len() > ANSWER_BYTES {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body))
    }

    fn unreachable(&self, error: &reqwest::Error) -> Failure {
        if let Some(tls) = tierlog_tls::failure(error) {
            return self.unavailable(tierlog_tls::explain(tls, CA_SETTING));
        }
        if error.is_timeout() {
            return self.unavailable("it does not answer in time");
        }
        let mut cause: &dyn StdError = error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        self.unavailable(cause)
    }

    fn unavailable(&self, why: impl fmt::Display) -> Failure {
        Failure::Unavailable(err!(Unavailable, "cannot use the schema registry at {}: {why}", self.url))
    }
}

/// The URL without its login, and the login. An error does not quote the URL, since that may hold a password.
fn split_url(text: &str) -> Result<(Url, Option<(String, String)>)> {
    let invalid = || {
        err!(
            Config,
            "the schema registry's URL must be http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], with any of /?#@ in \
             the login percent-encoded"
        )
    };
    let mut url = Url::parse(text).map_err(|_| invalid())?;
    // A bare `/`, `?` or `#` in a password ends the host early, and would leave the rest where it is shown.
    let has_stray_part = url.path().contains('@') || url.query().is_some() || url.fragment().is_some();
    if !matches!(url.scheme(), "http" | "https") || has_stray_part {
        return Err(invalid());
    }
    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let has_login = !url.username().is_empty() || url.password().is_some();
    let login = has_login.then(|| (decode(url.username()), decode(url.password().unwrap_or_default())));
    url.set_username("").and(url.set_password(None)).map_err(|()| invalid())?;
    Ok((url, login))
}
