//! Users and their roles. A role is a preset of allow rules, which ACLs add to.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Error, err};

/// What a user may do to its topics. Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Nothing but what its ACLs allow.
    None,
    /// See topics, read records, join groups and commit offsets.
    Read,
    /// Write records too, to a topic that the write itself creates if the broker allows that.
    Write,
    /// Create, alter, trim, delete and restore topics too, and delete groups.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut roles = [Self::None, Self::Read, Self::Write, Self::Admin].into_iter();
        let role = roles.find(|role| role.to_string().eq_ignore_ascii_case(text));
        role.ok_or_else(|| err!(Config, "{text:?} is not a role: use none, read, write or admin"))
    }
}

/// A user, without its secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct User {
    /// Its name.
    pub name: String,
    /// Its role.
    pub role: Role,
    /// The prefixes of the topics that the role holds for. With none, it holds for all.
    pub topics: Vec<String>,
}

impl User {
    /// Whether it has at least this role for a topic, which need not exist.
    pub(crate) fn has_role(&self, role: Role, topic: &str) -> bool {
        self.role >= role
            && (self.topics.is_empty() || self.topics.iter().any(|prefix| topic.starts_with(prefix)))
    }

    /// Whether it has at least this role for every topic.
    pub(crate) fn has_role_everywhere(&self, role: Role) -> bool {
        self.role >= role && self.topics.is_empty()
    }

    /// Prefixes say nothing of groups and transactional ids. For those this is only the first check: see
    /// [`Grant::ByRole`](crate::Grant::ByRole).
    pub(crate) fn role_allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        use Operation::{AlterConfigs, Delete, Describe, DescribeConfigs, IdempotentWrite, Read, Write};
        match (resource, operation) {
            (Resource::Topic(topic), Read | Describe | DescribeConfigs) => self.has_role(Role::Read, topic),
            (Resource::Topic(topic), Write) => self.has_role(Role::Write, topic),
            (Resource::Topic(topic), _) => self.has_role(Role::Admin, topic),
            (Resource::Group(_), AlterConfigs) => self.has_role_everywhere(Role::Admin),
            (Resource::Group(_), Read | Describe | DescribeConfigs | Delete) => self.role >= Role::Read,
            (Resource::TransactionalId(_), Describe) => self.role >= Role::Read,
            (Resource::TransactionalId(_), Write) => self.role >= Role::Write,
            (Resource::Cluster, Describe | DescribeConfigs) => self.role >= Role::Read,
            (Resource::Cluster, IdempotentWrite) => self.role >= Role::Write,
            _ => self.has_role_everywhere(Role::Admin),
        }
    }
}
