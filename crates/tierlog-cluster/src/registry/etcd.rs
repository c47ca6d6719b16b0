//! etcd, through its JSON gateway. Bytes go in base64, and 64-bit numbers as strings.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use reqwest::{Response, Url};
use serde_json::{Value, json};
use tierlog_core::{Error, ErrorKind, Result, async_trait, err};
use tokio::time::timeout;

use super::{Lease, Registry, Revision, Snapshot, Swap};
use crate::EtcdOptions;

/// A renewal must leave time for another try, at the next endpoint, within the shortest lease.
const RENEWAL_TIME: Duration = Duration::from_millis(700);
const REQUEST_TIME: Duration = Duration::from_secs(3);
const ANSWER_BYTES: usize = 16 << 20;

pub struct Etcd {
    http: reqwest::Client,
    endpoints: Vec<String>,
    /// Counts failures. It picks the endpoint.
    turn: AtomicUsize,
    prefix: String,
    login: Option<(String, String)>,
    token: Mutex<Option<String>>,
}

fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).or(value.as_i64()).unwrap_or(0)
}

fn text(value: &Value) -> Option<String> {
    String::from_utf8(STANDARD.decode(value.as_str().unwrap_or_default()).ok()?).ok()
}

fn unreachable(endpoint: &str, error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    err!(Unavailable, "cannot reach etcd at {endpoint}: {}", causes.last().unwrap_or(error))
}

impl Etcd {
    pub fn new(EtcdOptions { endpoints, name, login, tls }: EtcdOptions) -> Result<Self> {
        let mut builder = reqwest::Client::builder().tls_backend_preconfigured(tls);
        builder = builder.no_proxy().redirect(reqwest::redirect::Policy::none());
        let http =
            builder.build().map_err(|error| err!(Config, "cannot set up a client of etcd: {error}"))?;
        let is_url = |endpoint: &String| Url::parse(endpoint).is_ok_and(|url| url.has_host());
        if endpoints.is_empty() || !endpoints.iter().all(is_url) {
            return Err(err!(Config, "cluster.etcd takes URLs such as http://127.0.0.1:2379"));
        }
        Ok(Self {
            http,
            endpoints,
            turn: 0.into(),
            prefix: format!("/{name}/"),
            login,
            token: Mutex::default(),
        })
    }

    fn key(&self, key: &str) -> String {
        STANDARD.encode(format!("{}{key}", self.prefix))
    }

    /// Every key with the prefix. The character after `/` is `0`.
    fn everything(&self) -> Value {
        json!({"key": self.key(""), "range_end": STANDARD.encode(format!("{}0", self.prefix.trim_end_matches('/')))})
    }

    fn snapshot(&self, header: &Value, range: &Value) -> Snapshot {
        let entry = |pair: &Value| {
            let key = text(&pair["key"])?.strip_prefix(&self.prefix)?.to_owned();
            Some((key, (text(&pair["value"])?, number(&pair["mod_revision"]))))
        };
        let entries = range["kvs"].as_array().into_iter().flatten().filter_map(entry).collect();
        Snapshot { revision: number(&header["revision"]), entries }
    }

    /// Makes a request at the present endpoint. After a failure the next has its turn.
    async fn call(&self, path: &str, body: Value, patience: Duration) -> Result<Value> {
        let turn = self.turn.load(Ordering::Relaxed);
        let endpoint = &self.endpoints[turn % self.endpoints.len()];
        let request = async { Self::answer(endpoint, self.send(endpoint, path, &body).await?).await };
        let late = |_| Err(err!(Unavailable, "etcd at {endpoint} gave no answer in {patience:?}"));
        timeout(patience, request).await.unwrap_or_else(late).inspect_err(|_| {
            let _another_has_moved_on_otherwise =
                self.turn.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed);
        })
    }

    /// Logs in first if need be, and again if the token has expired.
    async fn send(&self, endpoint: &str, path: &str, body: &Value) -> Result<Response> {
        let post = async |path: &str, body: &Value, token: Option<&String>| {
            let request = self.http.post(format!("{endpoint}/v3/{path}")).body(body.to_string());
            let request =
                token.into_iter().fold(request, |request, token| request.header("authorization", token));
            request.send().await.map_err(|error| unreachable(endpoint, &error))
        };
        let Some((name, password)) = &self.login else { return post(path, body, None).await };
        let known = self.token.lock().clone();
        if known.is_some() {
            let answer = post(path, body, known.as_ref()).await?;
            if !answer.status().is_client_error() {
                return Ok(answer);
            }
        }
        let login = post("auth/authenticate", &json!({"name": name, "password": password}), None).await?;
        let token = Self::answer(endpoint, login).await?["token"].as_str().map(str::to_owned);
        self.token.lock().clone_from(&token);
        post(path, body, token.as_ref()).await
    }

    async fn answer(endpoint: &str, mut response: Response) -> Result<Value> {
        let mut body = Vec::new();
        while body.len() <= ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| unreachable(endpoint, &error))?
        {
            body.extend_from_slice(&chunk);
        }
        let (status, answer) =
            (response.status(), serde_json::from_slice::<Value>(&body).unwrap_or_default());
        // A call that streams has its answer, or its error, one level down.
        let answer = [&answer["result"], &answer["error"], &answer].into_iter().find(|it| it.is_object());
        let kind = if status.is_server_error() || status == 429 {
            ErrorKind::Unavailable
        } else {
            ErrorKind::Config
        };
        match answer {
            Some(answer) if status.is_success() && answer["header"].is_object() => Ok(answer.clone()),
            Some(answer) if answer["message"].is_string() => {
                let hint =
                    if kind == ErrorKind::Config { "; check cluster.etcd_user and its rights" } else { "" };
                Err(Error::new(kind, format_args!("etcd at {endpoint} answers {}{hint}", answer["message"])))
            }
            _ => Err(Error::new(kind, format_args!("{endpoint} answers {status}, and not as etcd does"))),
        }
    }
}

#[async_trait]
impl Registry for Etcd {
    async fn grant(&self, time: Duration) -> Result<Lease> {
        let seconds = time.as_millis().div_ceil(1000) as u64;
        Ok(number(&self.call("lease/grant", json!({"TTL": seconds}), REQUEST_TIME).await?["ID"]))
    }

    async fn renew(&self, lease: Lease) -> Result<bool> {
        Ok(number(
            &self.call("lease/keepalive", json!({"ID": lease.to_string()}), RENEWAL_TIME).await?["TTL"],
        ) > 0)
    }

    async fn revoke(&self, lease: Lease) -> Result<()> {
        self.call("lease/revoke", json!({"ID": lease.to_string()}), REQUEST_TIME).await.map(drop)
    }

    async fn read(&self) -> Result<Snapshot> {
        let answer = self.call("kv/range", self.everything(), REQUEST_TIME).await?;
        Ok(self.snapshot(&answer["header"], &answer))
    }

    async fn changed(&self, after: Revision) -> Result<()> {
        let endpoint = &self.endpoints[self.turn.load(Ordering::Relaxed) % self.endpoints.len()];
        let mut watch = self.everything();
        watch["start_revision"] = after.saturating_add(1).to_string().into();
        let mut response = self.send(endpoint, "watch", &json!({"create_request": watch})).await?;
        // The first line says that the watch has begun. Any more is a change, or the reason that it has ended.
        let mut has_begun = false;
        while let Some(chunk) = response.chunk().await.map_err(|error| unreachable(endpoint, &error))? {
            let line_end = chunk.iter().position(|byte| *byte == b'\n');
            if has_begun || line_end.is_some_and(|end| end + 1 < chunk.len()) {
                return Ok(());
            }
            has_begun = line_end.is_some();
        }
        Err(err!(Unavailable, "etcd at {endpoint} has ended a watch"))
    }

    async fn swap(&self, Swap { expected, key, value, lease }: Swap) -> Result<(bool, Snapshot)> {
        let compare = expected.iter().map(|(key, value)| match value {
            Some(value) => json!({"key": self.key(key), "target": "VALUE", "value": STANDARD.encode(value)}),
            None => json!({"key": self.key(key), "target": "CREATE", "create_revision": "0"}),
        });
        let put = json!({"key": self.key(&key), "value": STANDARD.encode(value), "lease": lease.unwrap_or(0).to_string()});
        let range = json!({"request_range": self.everything()});
        let body = json!({"compare": Vec::from_iter(compare), "success": [{"request_put": put}, range], "failure": [range]});
        let answer = self.call("kv/txn", body, REQUEST_TIME).await?;
        let is_set = answer["succeeded"] == true;
        Ok((
            is_set,
            self.snapshot(&answer["header"], &answer["responses"][usize::from(is_set)]["response_range"]),
        ))
    }
}
