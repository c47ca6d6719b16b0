//! A user's rights as Kafka's *authorized operations*, by which consoles decide which actions to offer.
//!
//! Each is a set of bits, numbered like Kafka's `AclOperation`. A read-only broker offers no change.

use tierlog_auth::Role;

use crate::session::Session;

const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const CREATE: i32 = 1 << 5;
const DELETE: i32 = 1 << 6;
const ALTER: i32 = 1 << 7;
const DESCRIBE: i32 = 1 << 8;
const CLUSTER_ACTION: i32 = 1 << 9;
const DESCRIBE_CONFIGS: i32 = 1 << 10;
const ALTER_CONFIGS: i32 = 1 << 11;
const IDEMPOTENT_WRITE: i32 = 1 << 12;

/// On a topic that the user may read.
pub fn on_topic(session: &Session, topic: &str) -> i32 {
    let mut operations = READ | DESCRIBE | DESCRIBE_CONFIGS;
    if takes_changes(session) && session.access.may(Role::Write, topic) {
        operations |= WRITE;
    }
    if takes_changes(session) && session.access.may(Role::Admin, topic) {
        operations |= CREATE | DELETE | ALTER | ALTER_CONFIGS;
    }
    operations
}

/// On a group that the user may use. A read-only broker's groups are its own, so they can be deleted there too.
pub fn on_group(may_delete: bool) -> i32 {
    let operations = READ | DESCRIBE | DESCRIBE_CONFIGS;
    if may_delete { operations | DELETE | ALTER_CONFIGS } else { operations }
}

pub fn on_cluster(session: &Session) -> i32 {
    let mut operations = DESCRIBE | DESCRIBE_CONFIGS;
    if takes_changes(session) && session.access.may_somewhere(Role::Write) {
        operations |= IDEMPOTENT_WRITE;
    }
    if takes_changes(session) && session.access.may_everywhere(Role::Admin) {
        operations |= CREATE | ALTER | ALTER_CONFIGS | CLUSTER_ACTION;
    }
    operations
}

fn takes_changes(session: &Session) -> bool {
    !session.broker.storage.info().read_only
}
