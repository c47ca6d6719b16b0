//! [`Rights`]: the one place that decides what a client may do, on Kafka and on HTTP.

mod auditing;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::access::{AccessRules, Operation, Permission, QuotaKind, Resource, ResourceType};
use tierlog_core::{AccessStore, Result, StorageAdapter};

use crate::audit::Actor;
use crate::{Auth, Origin, Role, Session, Turn};

/// A session, under the ACLs and quotas of one moment.
#[derive(Clone, Debug)]
pub struct Rights {
    auth: Auth,
    session: Session,
    origin: Origin,
    rules: Arc<AccessRules>,
    /// It is a super user, or the broker has no way to log in.
    is_unrestricted: bool,
}

/// Why something is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// By an ACL, or because the client is unrestricted. Nothing more is to be checked.
    Outright,
    /// By its role alone. A group must then also be the user's by its members or commits, and a transactional id by who
    /// first took it.
    ByRole,
}

/// A refusal, with text that is fit to send to the client.
#[derive(Clone, Debug)]
pub struct Denied {
    /// What the client may not touch.
    pub resource_type: ResourceType,
    message: String,
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl Rights {
    /// With only its role so far: [`refresh`](Self::refresh) it before each request.
    pub fn new(auth: &Auth, session: Session, origin: Origin) -> Self {
        let is_unrestricted = session.user().is_none_or(|user| auth.is_super_user(&user.name));
        Self { auth: auth.clone(), session, origin, rules: Arc::default(), is_unrestricted }
    }

    /// Takes the rules that are in force now. If those cannot be read, the request must be refused.
    pub fn refresh(&mut self, storage: &dyn StorageAdapter) -> Result<()> {
        match storage.access_store().map(AccessStore::rules) {
            Some(Ok(rules)) => self.rules = rules,
            Some(Err(error)) if !self.is_unrestricted => return Err(error),
            _ => {}
        }
        Ok(())
    }

    /// Its login.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The ACLs and quotas that it goes by.
    pub fn rules(&self) -> &Arc<AccessRules> {
        &self.rules
    }

    /// Decides whether the client may do something that it has asked for. A refusal goes in the audit log.
    pub fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<Grant, Denied> {
        self.grant(operation, resource).ok_or_else(|| self.refuse(operation, resource))
    }

    /// The same with no entry in the audit log, for leaving things out of a listing.
    pub fn grant(&self, operation: Operation, resource: Resource<'_>) -> Option<Grant> {
        let Some(user) = self.session.user().filter(|_| !self.is_unrestricted) else {
            return Some(Grant::Outright);
        };
        match self.rules.permission(&user.name, self.origin.host, operation, resource) {
            Some(Permission::Deny) => None,
            Some(Permission::Allow) => Some(Grant::Outright),
            None => user.role_allows(operation, resource).then_some(Grant::ByRole),
        }
    }

    /// Whether there is such a [grant](Self::grant).
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.grant(operation, resource).is_some()
    }

    /// Whether an ACL denies it.
    pub fn is_denied(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.rules.permission(self.session.name(), self.origin.host, operation, resource)
            == Some(Permission::Deny)
    }

    /// Puts a refusal in the audit log. It is for the checks that follow [`Grant::ByRole`].
    pub fn refuse(&self, operation: Operation, resource: Resource<'_>) -> Denied {
        self.auth.audit().refusal(self.actor(), operation, resource);
        let name = self.session.name();
        let lacks = match (resource, operation) {
            (Resource::Topic(_), Operation::Read | Operation::Describe | Operation::DescribeConfigs) => {
                "the read role"
            }
            (Resource::Topic(_), Operation::Write) => "the write role",
            (Resource::Cluster, Operation::IdempotentWrite) => "the write role",
            (Resource::Topic(_), _) | (Resource::Cluster, Operation::Alter | Operation::AlterConfigs) => {
                "the admin role"
            }
            _ => "a role",
        };
        let message = if self.is_denied(operation, resource) {
            format!("an ACL denies the user {name:?} {operation} on {resource}")
        } else {
            format!("the user {name:?} lacks {lacks} for {resource}, or an ACL that allows {operation} on it")
        };
        Denied { resource_type: resource.parts().0, message }
    }

    /// To create a topic, Kafka takes an ACL on the topic or one on the cluster.
    pub fn authorize_creating(&self, topic: &str) -> Result<(), Denied> {
        if self.grant(Operation::Create, Resource::Cluster) == Some(Grant::Outright) {
            return Ok(());
        }
        self.authorize(Operation::Create, Resource::Topic(topic)).map(drop)
    }

    /// The same for a topic that a write or a lookup creates, which the write role may do too.
    pub fn may_auto_create(&self, topic: &str) -> bool {
        let resource = Resource::Topic(topic);
        let is_denied =
            self.is_denied(Operation::Create, resource) || self.is_denied(Operation::Write, resource);
        self.grant(Operation::Create, Resource::Cluster) == Some(Grant::Outright)
            || self.may(Operation::Create, resource)
            || (self.has_role(Role::Write, topic) && !is_denied)
    }

    /// Whether it may write to some topic.
    pub fn is_a_producer(&self) -> bool {
        self.may(Operation::IdempotentWrite, Resource::Cluster)
            || self.rules.allow_some(
                self.session.name(),
                self.origin.host,
                Operation::Write,
                ResourceType::Topic,
            )
    }

    /// That is all that a producer id takes.
    pub fn authorize_producer_id(&self) -> Result<(), Denied> {
        if self.is_a_producer() {
            Ok(())
        } else {
            Err(self.refuse(Operation::IdempotentWrite, Resource::Cluster))
        }
    }

    /// Listing ACLs or quotas shows others' topics and names. So of the roles, only admin for all topics may.
    pub fn authorize_listing_rules(&self, operation: Operation) -> Result<(), Denied> {
        match self.authorize(operation, Resource::Cluster)? {
            Grant::ByRole if !self.has_role_everywhere(Role::Admin) => {
                Err(self.refuse(operation, Resource::Cluster))
            }
            _ => Ok(()),
        }
    }

    /// Whether it has at least this role for a topic, whatever the ACLs say.
    pub fn has_role(&self, role: Role, topic: &str) -> bool {
        self.is_unrestricted || self.session.user().is_some_and(|user| user.has_role(role, topic))
    }

    /// The same for some topics.
    pub fn has_role_somewhere(&self, role: Role) -> bool {
        self.is_unrestricted || self.session.user().is_some_and(|user| user.role >= role)
    }

    /// The same for all topics.
    pub fn has_role_everywhere(&self, role: Role) -> bool {
        self.is_unrestricted || self.session.user().is_some_and(|user| user.has_role_everywhere(role))
    }

    /// Whether this role for all topics is sure to hold, with no ACL that could take from it.
    pub fn is_certain_of(&self, role: Role) -> bool {
        self.is_unrestricted || (self.has_role_everywhere(role) && self.rules.acls().len() == 0)
    }

    /// Whether it may see a transactional id that belongs to `owner`.
    pub fn may_see_transaction(&self, id: &str, owner: Option<&str>) -> bool {
        match self.grant(Operation::Describe, Resource::TransactionalId(id)) {
            Some(Grant::ByRole) => self.has_role_everywhere(Role::Read) || owner == Some(self.session.name()),
            grant => grant.is_some(),
        }
    }

    fn actor(&self) -> Actor<'_> {
        Actor { user: self.session.name(), origin: self.origin }
    }
}

/// Quotas.
impl Rights {
    /// The most to read for one reply. Under a quota that is a second's worth, so that the client's pauses are short.
    pub fn max_reply_bytes(&self, client_id: &str, asked_bytes: usize) -> usize {
        let quotas = [QuotaKind::Fetch, QuotaKind::Bucket]
            .map(|kind| self.rules.quota(kind, self.session.name(), client_id));
        let rates = quotas.into_iter().flatten().map(|quota| quota.rate);
        rates.fold(asked_bytes as u64, u64::min) as usize
    }

    /// Counts bytes against a quota, unless their turn would be further off than `longest_wait`.
    pub fn take_turn(&self, kind: QuotaKind, client_id: &str, bytes: u64, longest_wait: Duration) -> Turn {
        match self.rules.quota(kind, self.session.name(), client_id) {
            Some(quota) => {
                self.auth.meters().take_turn(kind, quota, self.session.name(), client_id, bytes, longest_wait)
            }
            None => Turn::AT_ONCE,
        }
    }

    /// The same for a read, of which `archived_bytes` came from the bucket. One with none of those never waits for the
    /// bucket's quota, so a backfill does not hold up the same user's other consumers.
    pub fn take_turn_to_read(
        &self,
        client_id: &str,
        bytes: u64,
        archived_bytes: u64,
        longest_wait: Duration,
    ) -> Turn {
        let mut turn = Turn::AT_ONCE;
        for (kind, bytes) in [(QuotaKind::Bucket, archived_bytes), (QuotaKind::Fetch, bytes)] {
            if bytes > 0 && turn.is_granted {
                turn = turn.and(self.take_turn(kind, client_id, bytes, longest_wait));
            }
        }
        turn
    }
}
