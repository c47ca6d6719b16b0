//! Requests to the members of etcd, through its JSON gateway: which member is asked, the login, and what a failure
//! means.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Response, StatusCode, Url};
use rustls::ClientConfig;
use serde_json::{Value, json};
use tierlog_core::{Error, ErrorKind, Result, err};
use tokio::time::timeout;

const MAX_ANSWER_BYTES: usize = 16 << 20;

/// A member's place in `cluster.etcd`.
pub type MemberIndex = usize;

pub struct Gateway {
    http: reqwest::Client,
    endpoints: Vec<String>,
    /// The member that is asked first.
    preferred: AtomicUsize,
    credentials: Option<(String, String)>,
    login: Mutex<Login>,
}

#[derive(Clone)]
enum Login {
    NotTried,
    /// etcd has authentication off. A refusal shows when it has been turned on.
    NotNeeded,
    Token(String),
}

impl Gateway {
    pub fn new(
        endpoints: Vec<String>,
        credentials: Option<(String, String)>,
        tls: ClientConfig,
    ) -> Result<Self> {
        let is_url = |endpoint: &String| Url::parse(endpoint).is_ok_and(|url| url.has_host());
        if endpoints.is_empty() || !endpoints.iter().all(is_url) {
            return Err(err!(Config, "cluster.etcd takes URLs such as http://127.0.0.1:2379"));
        }
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| err!(Config, "cannot set up a client of etcd: {error}"))?;
        Ok(Self { http, endpoints, preferred: 0.into(), credentials, login: Mutex::new(Login::NotTried) })
    }

    pub fn member_count(&self) -> usize {
        self.endpoints.len()
    }

    pub fn preferred(&self) -> MemberIndex {
        self.preferred.load(Ordering::Relaxed)
    }

    pub fn prefer(&self, member: MemberIndex) {
        self.preferred.store(member, Ordering::Relaxed);
    }

    /// Asks the preferred member. After a failure the next one is preferred.
    pub async fn call(&self, path: &str, body: &Value, time: Duration) -> Result<Value> {
        let member = self.preferred();
        let outcome = timeout(time, self.call_member(member, path, body)).await;
        outcome.unwrap_or_else(|_| Err(self.timed_out(member, time))).inspect_err(|_| {
            // Of several calls that fail at one member, only the first moves on, or they would skip healthy ones.
            let next = (member + 1) % self.member_count();
            let _ = self.preferred.compare_exchange(member, next, Ordering::Relaxed, Ordering::Relaxed);
        })
    }

    /// Asks one member, with no deadline.
    pub async fn call_member(&self, member: MemberIndex, path: &str, body: &Value) -> Result<Value> {
        let response = self.send(member, path, body).await?;
        self.read_answer(member, response).await?.into_result(&self.endpoints[member])
    }

    /// Logs in first if need be, and again if the token has expired.
    pub async fn send(&self, member: MemberIndex, path: &str, body: &Value) -> Result<Response> {
        let Some(credentials) = &self.credentials else {
            return self.post(member, path, body, &Login::NotNeeded).await;
        };
        let known = self.login.lock().clone();
        if !matches!(known, Login::NotTried) {
            let response = self.post(member, path, body, &known).await?;
            if !response.status().is_client_error() {
                return Ok(response);
            }
        }
        let login = self.log_in(member, credentials).await?;
        self.login.lock().clone_from(&login);
        self.post(member, path, body, &login).await
    }

    async fn log_in(&self, member: MemberIndex, (name, password): &(String, String)) -> Result<Login> {
        let body = json!({"name": name, "password": password});
        let response = self.post(member, "auth/authenticate", &body, &Login::NotNeeded).await?;
        let answer = self.read_answer(member, response).await?;
        // The usual way to turn authentication on is to give every client its login first.
        if answer.message().is_some_and(|message| message.contains("authentication is not enabled")) {
            return Ok(Login::NotNeeded);
        }
        let answer = answer.into_result(&self.endpoints[member])?;
        Ok(Login::Token(answer["token"].as_str().unwrap_or_default().to_owned()))
    }

    async fn post(&self, member: MemberIndex, path: &str, body: &Value, login: &Login) -> Result<Response> {
        let mut request = self.http.post(format!("{}/v3/{path}", self.endpoints[member]));
        if let Login::Token(token) = login {
            request = request.header("authorization", token);
        }
        request.body(body.to_string()).send().await.map_err(|error| self.unreachable(member, &error))
    }

    async fn read_answer(&self, member: MemberIndex, mut response: Response) -> Result<Answer> {
        let mut body = Vec::new();
        while body.len() <= MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(member, &error))?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Answer { status: response.status(), body })
    }

    pub fn timed_out(&self, member: MemberIndex, waited: Duration) -> Error {
        err!(Unavailable, "etcd at {} gave no answer in {waited:?}", self.endpoints[member])
    }

    pub fn unreachable(&self, member: MemberIndex, error: &reqwest::Error) -> Error {
        let endpoint = &self.endpoints[member];
        let cause = match tierlog_tls::failure(error) {
            Some(refusal @ rustls::Error::AlertReceived(_)) => {
                let why = tierlog_tls::explain(refusal, "cluster.etcd_ca_file");
                format!("{why}; see cluster.etcd_cert and cluster.etcd_key")
            }
            Some(failure) => tierlog_tls::explain(failure, "cluster.etcd_ca_file"),
            None => {
                let causes =
                    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
                let cause = causes.last().unwrap_or(error).to_string();
                // Under TLS 1.3 etcd judges a certificate after our side of the handshake has ended, and its reset
                // of the connection can overtake the alert that says why.
                let may_be_refusal =
                    endpoint.starts_with("https") && !error.is_connect() && !error.is_timeout();
                if may_be_refusal {
                    format!(
                        "{cause}; if it demands a client certificate, see cluster.etcd_cert and cluster.etcd_key"
                    )
                } else {
                    cause
                }
            }
        };
        err!(Unavailable, "cannot reach etcd at {endpoint}: {cause}")
    }
}

struct Answer {
    status: StatusCode,
    body: Vec<u8>,
}

impl Answer {
    /// A call that streams has its result, or its error, one level down.
    fn object(&self) -> Option<Value> {
        let mut whole: Value = serde_json::from_slice(&self.body).ok()?;
        let wrapper = ["result", "error"].into_iter().find(|name| whole[name].is_object());
        Some(match wrapper {
            Some(name) => whole[name].take(),
            None => whole,
        })
    }

    fn message(&self) -> Option<String> {
        self.object()?["message"].as_str().map(str::to_owned)
    }

    fn into_result(self, endpoint: &str) -> Result<Value> {
        let status = self.status;
        if let Some(result) =
            self.object().filter(|result| status.is_success() && result["header"].is_object())
        {
            return Ok(result);
        }
        // A stream that has begun reports its error under the status 200.
        let is_refusal = status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS;
        let kind = if is_refusal { ErrorKind::Config } else { ErrorKind::Unavailable };
        let Some(message) = self.message() else { return Err(self.not_the_gateway(endpoint)) };
        let advice = if message.contains("authentication handshake failed") {
            "; its gateway connects to it with its own --cert-file, which must also be for clientAuth and come \
             from its --trusted-ca-file"
        } else if is_refusal {
            "; check cluster.etcd_user and its rights"
        } else {
            ""
        };
        Err(Error::new(kind, format_args!("etcd at {endpoint} answers {message:?}{advice}")))
    }

    fn not_the_gateway(&self, endpoint: &str) -> Error {
        let status = self.status;
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            err!(Unavailable, "{endpoint} answers {status}, and not as etcd does")
        } else if status == StatusCode::NOT_FOUND {
            err!(
                Config,
                "{endpoint} has no JSON gateway. If it is etcd's client port, turn on enable-grpc-gateway, which a \
                 configuration file can leave off"
            )
        } else if self.body.starts_with(b"CommonName of client") {
            err!(
                Config,
                "etcd at {endpoint} has authentication on, and its gateway then refuses a client certificate with a \
                 common name. Make cluster.etcd_cert without one, and log in with cluster.etcd_user"
            )
        } else {
            err!(Config, "{endpoint} answers {status}, and not as etcd does")
        }
    }
}
