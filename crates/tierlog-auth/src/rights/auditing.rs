//! What a client's requests put in the audit log.
//!
//! A change may land though it fails, or though its client has hung up. So every change that was not plainly refused gets
//! a line, with `"outcome": "unknown"` if it was not seen to succeed.

use std::sync::Arc;

use serde_json::{Value, json};
use tierlog_core::access::{AccessChange, AccessRequest, QuotaName, Resource};
use tierlog_core::{Remedy, Result, StorageAdapter, Topic, TopicChange, err};

use super::Rights;

impl Rights {
    /// Whether there is an audit log.
    pub fn is_audited(&self) -> bool {
        self.auth.has_audit_log()
    }

    /// Notes that it has been sent records of a topic.
    pub fn note_read(&self, topic: &str, bytes: u64) {
        if bytes > 0 {
            self.auth.audit().read(self.actor(), topic, bytes);
        }
    }

    /// Notes that it sets a group's offsets from outside the group. Some consumers always do, so these are summed.
    pub fn note_commit(&self, group: &str) {
        self.auth.audit().commit(self.actor(), group);
    }

    /// Notes an administrative change that it has made, or set going.
    pub fn note_change(&self, action: &str, resource: Resource<'_>, details: Value) {
        self.auth.audit().change(self.actor(), action, resource, details);
    }

    /// Makes a change that the caller has authorized, and notes it. `details` is an object, or null.
    pub async fn audited<T>(
        &self,
        action: &str,
        resource: Resource<'_>,
        details: Value,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let made =
            unless_in_doubt(change, || self.note_change(action, resource, in_doubt(details.clone()))).await?;
        self.note_change(action, resource, details);
        Ok(made)
    }

    /// The same for a change to a topic.
    pub async fn change_topic(
        &self,
        storage: &dyn StorageAdapter,
        change: TopicChange,
    ) -> Result<Arc<Topic>> {
        let (action, topic, details) = crate::audit::describe(&change);
        self.audited(action, Resource::Topic(topic), details, storage.change_topic(change.clone())).await
    }

    /// The same for ACLs or quotas, each of which gets a line.
    pub async fn change_rules(
        &self,
        storage: &dyn StorageAdapter,
        request: AccessRequest,
    ) -> Result<AccessChange> {
        let back_end = storage.info().storage_type;
        let store = storage.access_store();
        let store =
            store.ok_or_else(|| err!(Unsupported, "the {back_end} back end keeps no ACLs or quotas"))?;
        let note_planned = || self.note_rules(&self.rules.plan(&request).unwrap_or_default(), in_doubt);
        let change = unless_in_doubt(store.change(request.clone()), note_planned).await?;
        self.note_rules(&change, |details| details);
        Ok(change)
    }

    fn note_rules(&self, change: &AccessChange, mark: fn(Value) -> Value) {
        for (action, acls) in [("add_acl", &change.added), ("remove_acl", &change.removed)] {
            for acl in acls {
                self.note_change(action, Resource::Cluster, mark(json!(acl)));
            }
        }
        for (entity, kind, rate) in &change.quotas {
            let (user, client_id) = (name_of(&entity.user), name_of(&entity.client_id));
            let details = json!({"user": user, "client_id": client_id, kind.name(): rate});
            self.note_change("set_quota", Resource::Cluster, mark(details));
        }
    }
}

/// Awaits a change, and calls `note` if it is given up, or fails in a way that may have left it made.
async fn unless_in_doubt<T>(change: impl Future<Output = Result<T>>, note: impl FnOnce()) -> Result<T> {
    struct OnDrop<F: FnOnce()>(Option<F>);

    impl<F: FnOnce()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            if let Some(note) = self.0.take() {
                note();
            }
        }
    }

    let mut doubt = OnDrop(Some(note));
    let outcome = change.await;
    if outcome.as_ref().err().is_none_or(|error| error.remedy() == Remedy::FixRequest) {
        doubt.0 = None;
    }
    outcome
}

fn in_doubt(mut details: Value) -> Value {
    details["outcome"] = "unknown".into();
    details
}

/// As Kafka's tools show it.
fn name_of(name: &Option<QuotaName>) -> Option<&str> {
    name.as_ref().map(|name| match name {
        QuotaName::Default => "<default>",
        QuotaName::Named(name) => name,
    })
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::time::Duration;

    use super::*;
    use crate::{Auth, Options, Origin, Session};

    #[tokio::test(start_paused = true)]
    async fn a_change_that_may_have_landed_has_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let auth = Auth::open(Options { audit_log: Some(file.path().into()), ..Options::default() }).unwrap();
        let origin = Origin { protocol: "http", host: [127, 0, 0, 1].into() };
        let rights = Rights::new(&auth, Session::UNRESTRICTED, origin);
        for (action, outcome) in [
            ("made", Ok(())),
            ("refused", Err(err!(InvalidRequest, "no"))),
            ("failed", Err(err!(Unavailable, "perhaps"))),
        ] {
            let _ = rights.audited(action, Resource::Cluster, Value::Null, ready(outcome)).await;
        }
        let endless = rights.audited::<()>("abandoned", Resource::Cluster, Value::Null, pending());
        tokio::time::timeout(Duration::from_secs(1), endless).await.unwrap_err();

        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let noted = Value::from_iter(lines.map(|line| json!([line["action"], line["details"]["outcome"]])));
        assert_eq!(noted, json!([["made", null], ["failed", "unknown"], ["abandoned", "unknown"]]));
    }
}
