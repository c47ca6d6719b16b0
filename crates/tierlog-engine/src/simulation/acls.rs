//! An administrator that adds and removes ACLs, and what brokers must then go by.

use std::collections::{BTreeMap, BTreeSet};

use tierlog_core::StorageAdapter;
use tierlog_core::access::{AccessRequest, Acl, Operation, Pattern, Permission, ResourceType};

/// Each ACL is added once and removed once at most, so a change that fails and lands late can undo no other.
#[derive(Default)]
pub struct AclAdmin {
    added: usize,
    /// Whether each ACL exists, if its last change was acknowledged.
    certain: BTreeMap<Acl, bool>,
}

impl AclAdmin {
    /// Makes one change. It may be given up at any point.
    pub async fn step(&mut self, broker: &dyn StorageAdapter, random: &mut fastrand::Rng) {
        let existing =
            Vec::from_iter(self.certain.iter().filter(|(_, exists)| **exists).map(|(acl, _)| acl.clone()));
        let (acl, adds) = match random.choice(existing).filter(|_| random.u8(..3) == 0) {
            Some(acl) => (acl, false),
            None => (self.new_acl(), true),
        };
        let request = if adds { AccessRequest::AddAcls } else { AccessRequest::RemoveExactAcls };
        self.certain.remove(&acl);
        if broker.access_store().unwrap().change(request(vec![acl.clone()])).await.is_ok() {
            self.certain.insert(acl, adds);
        }
    }

    /// Gives `false` if the broker says that it cannot read the rules, and so refuses its clients.
    #[must_use]
    pub fn check(&self, broker: &dyn StorageAdapter) -> bool {
        let Ok(rules) = broker.access_store().unwrap().rules() else { return false };
        let in_force = BTreeSet::from_iter(rules.acls());
        for (acl, exists) in &self.certain {
            assert_eq!(in_force.contains(acl), *exists, "an acknowledged change of {acl:?} does not hold");
        }
        true
    }

    fn new_acl(&mut self) -> Acl {
        self.added += 1;
        Acl {
            resource_type: ResourceType::Topic,
            name: format!("topic-{}", self.added),
            pattern: Pattern::Literal,
            principal: "User:ana".to_owned(),
            host: "*".to_owned(),
            operation: Operation::Read,
            permission: Permission::Deny,
        }
    }
}
