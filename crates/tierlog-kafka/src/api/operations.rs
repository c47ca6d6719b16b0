//! A user's rights as Kafka's *authorized operations*, by which consoles decide which actions to offer.
//!
//! Each is a set of bits, numbered like Kafka's `AclOperation`. A read-only broker offers no change.

use tierlog_core::access::Operation::{
    Alter, AlterConfigs, ClusterAction, Create, Delete, Describe, DescribeConfigs, IdempotentWrite, Read,
    Write,
};
use tierlog_core::access::{Operation, Resource};

use crate::session::Session;

pub fn on_topic(session: &Session, topic: &str) -> i32 {
    let topic = Resource::Topic(topic);
    allowed(session, topic, &[Read, Describe, DescribeConfigs])
        | allowed_changes(session, topic, &[Write, Create, Delete, Alter, AlterConfigs])
}

/// A read-only broker's groups are its own, so they can be changed there too.
pub fn on_group(session: &Session, group: &str, may_delete: bool) -> i32 {
    allowed(session, Resource::Group(group), &[Read, Describe, DescribeConfigs, AlterConfigs])
        | if may_delete { bit(Delete) } else { 0 }
}

/// As in Kafka, only a user that may describe the cluster is told any.
pub fn on_cluster(session: &Session) -> i32 {
    if !session.rights().may(Describe, Resource::Cluster) {
        return 0;
    }
    allowed(session, Resource::Cluster, &[Describe, DescribeConfigs])
        | allowed_changes(
            session,
            Resource::Cluster,
            &[IdempotentWrite, Create, Alter, AlterConfigs, ClusterAction],
        )
}

fn allowed_changes(session: &Session, resource: Resource<'_>, operations: &[Operation]) -> i32 {
    if session.broker.storage.info().read_only { 0 } else { allowed(session, resource, operations) }
}

fn allowed(session: &Session, resource: Resource<'_>, operations: &[Operation]) -> i32 {
    operations.iter().copied().filter(|operation| session.rights().may(*operation, resource)).map(bit).sum()
}

fn bit(operation: Operation) -> i32 {
    1 << operation as i32
}
