//! The calls of `Etcd` as requests to etcd's JSON gateway. Bytes go in base64, and 64-bit numbers as strings.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tierlog_core::{Result, async_trait, err};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::gateway::{Gateway, MemberIndex};
use super::{CompareAndSwap, Condition, Entry, Etcd, Lease, Revision, Snapshot};
use crate::EtcdOptions;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// A renewal must leave time for another within the shortest lease.
const RENEWAL_TIMEOUT: Duration = Duration::from_millis(700);
/// While a renewal has no answer, every member is asked again this often.
const RENEWAL_ROUND: Duration = Duration::from_millis(100);

pub struct EtcdClient {
    gateway: Gateway,
    prefix: String,
}

fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).or(value.as_i64()).unwrap_or(0)
}

fn text(value: &Value) -> Option<String> {
    String::from_utf8(STANDARD.decode(value.as_str().unwrap_or_default()).ok()?).ok()
}

impl EtcdClient {
    pub fn new(EtcdOptions { endpoints, name, login, tls }: EtcdOptions) -> Result<Self> {
        Ok(Self { gateway: Gateway::new(endpoints, login, tls)?, prefix: format!("/{name}/") })
    }

    fn key(&self, key: &str) -> String {
        STANDARD.encode(format!("{}{key}", self.prefix))
    }

    /// Every key with the prefix. The character after `/` is `0`.
    fn all_keys(&self) -> Value {
        let range_end = format!("{}0", self.prefix.trim_end_matches('/'));
        json!({"key": self.key(""), "range_end": STANDARD.encode(range_end)})
    }

    fn snapshot(&self, header: &Value, range: &Value) -> Snapshot {
        let entry = |pair: &Value| {
            let key = text(&pair["key"])?.strip_prefix(&self.prefix)?.to_owned();
            Some((key, Entry { value: text(&pair["value"])?, modified: number(&pair["mod_revision"]) }))
        };
        let entries = range["kvs"].as_array().into_iter().flatten().filter_map(entry).collect();
        Snapshot { revision: number(&header["revision"]), entries }
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value> {
        self.gateway.call(path, &body, REQUEST_TIMEOUT).await
    }

    /// Asks one member to renew a lease, and returns whether it still existed.
    async fn renew_at(&self, member: MemberIndex, lease: Lease, at: Instant) -> (MemberIndex, Result<bool>) {
        sleep_until(at).await;
        let answer =
            self.gateway.call_member(member, "lease/keepalive", &json!({"ID": lease.to_string()})).await;
        (member, answer.map(|answer| number(&answer["TTL"]) > 0))
    }
}

#[async_trait]
impl Etcd for EtcdClient {
    async fn grant(&self, time: Duration) -> Result<Lease> {
        let seconds = time.as_millis().div_ceil(1000) as u64;
        Ok(number(&self.call("lease/grant", json!({"TTL": seconds})).await?["ID"]))
    }

    /// Only etcd's leader renews leases. When it freezes, the other members pass renewals on to it until they have
    /// elected another, and those requests then hang for longer than a lease lasts. The election leaves well under a
    /// second of the lease. So every member is asked again and again, and the first renewal counts.
    async fn renew(&self, lease: Lease) -> Result<bool> {
        let start = Instant::now();
        let deadline = start + RENEWAL_TIMEOUT;
        let preferred = self.gateway.preferred();
        let members = self.gateway.member_count();

        let mut attempts = FuturesUnordered::new();
        attempts.push(self.renew_at(preferred, lease, start));
        let rounds = (1..).map(|round| start + RENEWAL_ROUND * round).take_while(|at| *at < deadline);
        for at in rounds {
            attempts.extend((0..members).map(|member| self.renew_at(member, lease, at)));
        }

        // A member that lacks the lease may be a former leader of etcd that has just woken. So the others get until
        // the deadline to renew it, unless a majority lacks it.
        let mut lacking = BTreeSet::new();
        let mut failure = self.gateway.timed_out(preferred, RENEWAL_TIMEOUT);
        while let Ok(Some((member, outcome))) = timeout_at(deadline, attempts.next()).await {
            match outcome {
                Ok(true) => {
                    self.gateway.prefer(member);
                    return Ok(true);
                }
                Ok(false) => {
                    lacking.insert(member);
                }
                Err(error) => failure = error,
            }
            if lacking.len() > members / 2 {
                break;
            }
        }
        if lacking.is_empty() { Err(failure) } else { Ok(false) }
    }

    async fn revoke(&self, lease: Lease) -> Result<()> {
        self.call("lease/revoke", json!({"ID": lease.to_string()})).await.map(drop)
    }

    async fn read(&self) -> Result<Snapshot> {
        let answer = self.call("kv/range", self.all_keys()).await?;
        Ok(self.snapshot(&answer["header"], &answer))
    }

    async fn changed(&self, after: Revision) -> Result<()> {
        let member = self.gateway.preferred();
        let mut watch = self.all_keys();
        watch["start_revision"] = after.saturating_add(1).to_string().into();
        let mut response = self.gateway.send(member, "watch", &json!({"create_request": watch})).await?;
        // The first line says that the watch has begun. Any more is a change, or the reason that it has ended.
        let mut has_begun = false;
        while let Some(chunk) =
            response.chunk().await.map_err(|error| self.gateway.unreachable(member, &error))?
        {
            let line_end = chunk.iter().position(|byte| *byte == b'\n');
            if has_begun || line_end.is_some_and(|end| end + 1 < chunk.len()) {
                return Ok(());
            }
            has_begun = line_end.is_some();
        }
        Err(err!(Unavailable, "etcd has ended a watch"))
    }

    async fn compare_and_swap(&self, swap: CompareAndSwap) -> Result<(bool, Snapshot)> {
        let compare = swap.conditions.iter().map(|Condition { key, value }| match value {
            Some(value) => json!({"key": self.key(key), "target": "VALUE", "value": STANDARD.encode(value)}),
            None => json!({"key": self.key(key), "target": "CREATE", "create_revision": "0"}),
        });
        let put = json!({
            "key": self.key(&swap.key),
            "value": STANDARD.encode(&swap.value),
            "lease": swap.lease.unwrap_or(0).to_string(),
        });
        let range = json!({"request_range": self.all_keys()});
        let body = json!({
            "compare": Vec::from_iter(compare),
            "success": [{"request_put": put}, range],
            "failure": [range],
        });
        let answer = self.call("kv/txn", body).await?;
        let is_set = answer["succeeded"] == true;
        // On success, the response to the put comes before that to the range.
        let range_index = if is_set { 1 } else { 0 };
        let range = &answer["responses"][range_index]["response_range"];
        Ok((is_set, self.snapshot(&answer["header"], range)))
    }
}
