//! The audit log: a line of JSON for logins, refusals, administrative changes and reads.
//!
//! A change has a line of its own, which is written before the client is answered. The others repeat with every request.
//! So the first of a kind is written at once, and the rest are summed into a line a minute.

mod sink;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tierlog_core::access::{Operation, Resource, ResourceType};
use tierlog_core::{NewShards, Result, TopicChange};

use self::sink::Sink;
use crate::Refusal;

const SUM_INTERVAL: Duration = Duration::from_mins(1);
/// With this many sums, new ones leave out the names that a client can make up.
const MAX_SUMS: usize = 50_000;
/// The same for the sums of failed logins, which anybody can cause.
const MAX_FAILED_LOGIN_SUMS: usize = 1000;
/// Longer names are cut short.
const NAME_BYTES: usize = 1024;

/// Where a request comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Origin {
    /// `kafka` or `http`.
    pub protocol: &'static str,
    /// The client's address.
    pub host: IpAddr,
}

#[derive(Clone, Copy)]
pub(crate) struct Actor<'a> {
    pub user: &'a str,
    pub origin: Origin,
}

/// What a line is about. Events that are equal are summed.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize)]
struct Event {
    event: &'static str,
    user: Option<String>,
    #[serde(flatten)]
    origin: Option<Origin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mechanism: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operation: Option<Operation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_type: Option<ResourceType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Sum {
    count: u64,
    #[serde(skip_serializing_if = "is_zero")]
    bytes: u64,
}

#[derive(Serialize)]
struct Change<'a> {
    action: &'a str,
    #[serde(skip_serializing_if = "Value::is_null")]
    details: Value,
}

#[derive(Default)]
pub(crate) struct Audit {
    log: Option<Log>,
    pub refusals: AtomicU64,
    pub failed_logins: AtomicU64,
}

struct Log {
    sink: Sink,
    /// The events that have had a line lately, with what has come since.
    sums: Mutex<HashMap<Event, Sum>>,
    /// These are kept apart, so that they cannot crowd out the others.
    failed_logins: Mutex<HashMap<Event, Sum>>,
    summed_at: Mutex<Instant>,
}

impl Audit {
    /// `-` stands for the broker's own log.
    pub fn open(path: &Path) -> Result<Self> {
        let log = Log {
            sink: Sink::open(path)?,
            sums: Mutex::default(),
            failed_logins: Mutex::default(),
            summed_at: Mutex::new(Instant::now()),
        };
        Ok(Self { log: Some(log), ..Self::default() })
    }

    /// `user` is whom the client claimed to be, if it got that far.
    pub fn login(
        &self,
        user: Option<&str>,
        origin: Origin,
        mechanism: &'static str,
        refusal: Option<Refusal>,
    ) {
        self.failed_logins.fetch_add(refusal.is_some().into(), Ordering::Relaxed);
        self.add(0, || Event {
            event: if refusal.is_some() { "login_failed" } else { "login" },
            user: user.map(shortened),
            origin: Some(origin),
            mechanism: Some(mechanism),
            reason: refusal.map(Refusal::text),
            ..Event::default()
        });
    }

    pub fn refusal(&self, actor: Actor<'_>, operation: Operation, resource: Resource<'_>) {
        self.refusals.fetch_add(1, Ordering::Relaxed);
        self.add(0, || Event { operation: Some(operation), ..Event::of("refused", actor, resource) });
    }

    pub fn read(&self, actor: Actor<'_>, topic: &str, bytes: u64) {
        self.add(bytes, || Event::of("read", actor, Resource::Topic(topic)));
    }

    pub fn commit(&self, actor: Actor<'_>, group: &str) {
        self.add(0, || Event::of("commit", actor, Resource::Group(group)));
    }

    pub fn change(&self, actor: Actor<'_>, action: &str, resource: Resource<'_>, details: Value) {
        if let Some(log) = &self.log {
            log.sink.write(&Event::of("change", actor, resource), &Change { action, details });
        }
    }

    /// A change to the users file. Who made it is not known.
    pub fn user_change(&self, action: &str, details: Value) {
        if let Some(log) = &self.log {
            log.sink.write(&Event { event: "change", ..Event::default() }, &Change { action, details });
        }
    }

    /// Writes the sums if they are due, and follows a file that has been rotated. It fails while lines are being lost.
    pub fn tend(&self) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let reopened = log.sink.reopen_if_moved();
        if log.summed_at.lock().elapsed() >= SUM_INTERVAL {
            self.flush();
        }
        reopened.and(log.sink.check())
    }

    /// Writes the sums now.
    pub fn flush(&self) {
        let Some(log) = &self.log else { return };
        *log.summed_at.lock() = Instant::now();
        let mut due = Vec::new();
        for sums in [&log.sums, &log.failed_logins] {
            sums.lock().retain(|event, sum| {
                let has_recurred = sum.count > 0;
                if has_recurred {
                    due.push((event.clone(), std::mem::take(sum)));
                }
                has_recurred
            });
        }
        for (event, sum) in due {
            log.sink.write(&event, &sum);
        }
    }

    fn add(&self, bytes: u64, event: impl FnOnce() -> Event) {
        let Some(log) = &self.log else { return };
        let mut event = event();
        let (mut sums, max_sums) = match event.event {
            "login_failed" => (log.failed_logins.lock(), MAX_FAILED_LOGIN_SUMS),
            _ => (log.sums.lock(), MAX_SUMS),
        };
        if sums.len() >= max_sums && !sums.contains_key(&event) {
            event.leave_out_chosen_names();
        }
        if let Some(sum) = sums.get_mut(&event) {
            sum.count += 1;
            sum.bytes += bytes;
            return;
        }
        sums.insert(event.clone(), Sum::default());
        drop(sums);
        log.sink.write(&event, &Sum { count: 1, bytes });
    }
}

impl Event {
    fn of(event: &'static str, actor: Actor<'_>, resource: Resource<'_>) -> Self {
        let (resource_type, name) = resource.parts();
        Self {
            event,
            user: Some(shortened(actor.user)),
            origin: Some(actor.origin),
            resource_type: Some(resource_type),
            resource: Some(shortened(name)),
            ..Self::default()
        }
    }

    /// A read keeps its names. They are of a topic that exists and a user that has logged in, and a flood of other
    /// events must not hide them.
    fn leave_out_chosen_names(&mut self) {
        match self.event {
            "login_failed" => (self.user, self.origin) = (None, None),
            "refused" | "commit" => self.resource = None,
            _ => {}
        }
    }
}

/// A change's action, its topic and its details.
pub(crate) fn describe(change: &TopicChange) -> (&'static str, &str, Value) {
    let partitions = |shards: &NewShards| match shards {
        NewShards::UpTo(count) => json!(count),
        NewShards::Named(name) => json!(name),
        _ => Value::Null,
    };
    match change {
        TopicChange::Create { topic, shards, settings } => {
            let settings = Value::from_iter(settings.iter());
            ("create_topic", topic, json!({"partitions": partitions(shards), "settings": settings}))
        }
        TopicChange::Grow { topic, shards } => {
            ("add_partitions", topic, json!({"partitions": partitions(shards)}))
        }
        TopicChange::Configure { topic, values, reset_others } => {
            let settings = Value::from_iter(values.iter().map(|(name, value)| (name, json!(value))));
            ("alter_topic", topic, json!({"settings": settings, "reset_others": reset_others}))
        }
        TopicChange::Delete { topic } => ("delete_topic", topic, Value::Null),
        TopicChange::Restore { topic } => ("restore_topic", topic, Value::Null),
        TopicChange::DeleteShard { topic, shard } => ("delete_partition", topic, json!({"partition": shard})),
        _ => ("change_topic", "", Value::Null),
    }
}

fn shortened(name: &str) -> String {
    name[..name.floor_char_boundary(NAME_BYTES)].to_owned()
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_failed_logins_is_bounded_and_hides_no_refusal() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let audit = Audit::open(file.path()).unwrap();
        let origin = Origin { protocol: "http", host: [127, 0, 0, 1].into() };
        for number in 0..3 * MAX_FAILED_LOGIN_SUMS {
            audit.login(Some(&number.to_string()), origin, "PLAIN", Some(Refusal::Credentials));
        }
        audit.refusal(Actor { user: "ana", origin }, Operation::Read, Resource::Topic("orders"));
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(text.lines().count(), MAX_FAILED_LOGIN_SUMS + 2);
        assert!(text.lines().last().unwrap().contains(r#""resource":"orders""#));
    }
}
