//! One ACL, and the filters that select some. The words and numbers are Kafka's.
//!
//! ACLs are stored as they are here, with each variant as its index. So a new variant goes last.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, err, limits};

/// The name of the one resource of the type `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";
/// As a literal name, a host or a user, it matches all.
pub(super) const WILDCARD: &str = "*";
const USER_PREFIX: &str = "User:";

/// Declares an enum whose variants have Kafka's numbers, and are read from their names in any case and spelling.
macro_rules! kafka_enum {
    ($(#[$doc:meta])* $name:ident, $what:literal, { $($variant:ident = $code:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "these are Kafka's names")]
        pub enum $name {
            $($variant = $code),*
        }

        impl $name {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The one with this number in Kafka's protocol.
            pub fn from_code(code: i8) -> Result<Self> {
                let found = Self::ALL.iter().copied().find(|it| *it as i8 == code);
                found.ok_or_else(|| err!(InvalidRequest, "{code} is not the number of {}: use {}", $what, Self::names()))
            }

            fn names() -> String {
                [$(stringify!($variant)),*].join(", ")
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let letters = text.trim().replace(['-', '_'], "");
                let found = Self::ALL.iter().copied().find(|it| it.to_string().eq_ignore_ascii_case(&letters));
                let shown = &text[..text.floor_char_boundary(100)];
                found.ok_or_else(|| err!(InvalidRequest, "{shown:?} is not {}: use {}", $what, Self::names()))
            }
        }
    };
}

kafka_enum! {
    /// What a client does to a resource.
    Operation, "an operation", {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
        DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
    }
}

kafka_enum! {
    /// What kind of thing a resource is.
    ResourceType, "a type of resource", { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5 }
}

kafka_enum! {
    /// How an ACL's name is matched.
    Pattern, "a type of pattern", { Literal = 3, Prefixed = 4 }
}

kafka_enum! {
    /// What an ACL does.
    Permission, "a permission", { Deny = 2, Allow = 3 }
}

/// What an operation is done to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are Kafka's names")]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    /// Its type and its name.
    pub fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
        }
    }
}

/// As in a sentence. The name is quoted, and cut short if it is long.
impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, name) = match self {
            Self::Topic(name) => ("topic", name),
            Self::Group(name) => ("group", name),
            Self::TransactionalId(name) => ("transactional id", name),
            Self::Cluster => return f.write_str("the cluster"),
        };
        write!(f, "the {what} {:?}", &name[..name.floor_char_boundary(300)])
    }
}

impl Operation {
    /// Whether an ACL for this operation allows `other` too.
    pub fn implies(self, other: Self) -> bool {
        let describes = matches!(self, Self::Read | Self::Write | Self::Delete | Self::Alter);
        self.is_or_has(other)
            || (describes && other == Self::Describe)
            || (self == Self::AlterConfigs && other == Self::DescribeConfigs)
    }

    /// Whether an ACL for this operation denies `other`. A deny implies nothing.
    pub fn is_or_has(self, other: Self) -> bool {
        self == other || self == Self::All
    }
}

/// Allows or denies one operation, to a principal from a host, on the resources that a name matches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    /// The type of those resources.
    pub resource_type: ResourceType,
    /// Their name or its start. The literal name `*` matches all.
    pub name: String,
    /// Which of the two it is.
    pub pattern: Pattern,
    /// `User:` and a user's name, or `User:*`.
    pub principal: String,
    /// An IP address, a network such as `10.0.0.0/8`, or `*`.
    pub host: String,
    /// The operation.
    pub operation: Operation,
    /// Whether it is allowed or denied.
    pub permission: Permission,
}

impl Acl {
    /// Refuses an ACL that could never match. As a deny, it would seem to protect something, and not do so.
    pub fn check(&self) -> Result<()> {
        let problem = if self.name.len().max(self.principal.len()) > limits::ACL_NAME_BYTES {
            &format!("a name or a principal has at most {} bytes", limits::ACL_NAME_BYTES)
        } else if self.name.is_empty() {
            "a resource's name cannot be empty"
        } else if self.resource_type == ResourceType::Cluster && self.name != CLUSTER_NAME {
            "the cluster's name is kafka-cluster"
        } else if self.user().is_none_or(str::is_empty) {
            "a principal is User: and a name, or User:*"
        } else if self.host != WILDCARD && self.network().is_none() {
            "a host is an IP address, a network such as 10.0.0.0/8, or *"
        } else {
            return Ok(());
        };
        Err(err!(InvalidRequest, "{problem}"))
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.principal.strip_prefix(USER_PREFIX)
    }

    /// The addresses that its host stands for, unless that is `*`.
    pub(super) fn network(&self) -> Option<IpNet> {
        let address = self.host.parse::<IpAddr>().map(|address| address.to_canonical().into());
        address.ok().or_else(|| self.host.parse().ok())
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.name.len() + self.principal.len() + self.host.len()
    }

    fn applies_to(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == name || self.name == WILDCARD,
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }
}

/// Selects the ACLs that meet each condition which is given.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "they are those of an ACL")]
pub struct AclFilter {
    pub resource_type: Option<ResourceType>,
    pub name: Option<String>,
    pub pattern: NameFilter,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

/// How a filter's name selects ACLs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NameFilter {
    /// Those with that very name, whatever their pattern.
    #[default]
    Any,
    /// Those that apply to a resource with that name.
    Match,
    /// Those with that very name, and this pattern.
    Only(Pattern),
}

impl AclFilter {
    /// Whether it selects an ACL.
    pub fn matches(&self, acl: &Acl) -> bool {
        let has_name = match self.pattern {
            NameFilter::Match => self.name.as_ref().is_none_or(|name| acl.applies_to(name)),
            NameFilter::Only(pattern) if pattern != acl.pattern => false,
            NameFilter::Any | NameFilter::Only(_) => self.name.as_ref().is_none_or(|name| *name == acl.name),
        };
        has_name
            && self.resource_type.is_none_or(|it| it == acl.resource_type)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
            && self.principal.as_ref().is_none_or(|it| *it == acl.principal)
            && self.host.as_ref().is_none_or(|it| *it == acl.host)
    }
}
