//! One member of a classic group.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::error::Code;
use crate::group::consumer_protocol::{self, CONSUMER};
use crate::group::messages::{JoinResult, Responder, SyncResult};

/// What a member costs besides its text and bytes, counting its id.
pub const MEMBER_BYTES: usize = 1024;

/// What a member said of itself when it last joined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberMetadata {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: IpAddr,
    pub user: Option<String>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// Assignors with their subscriptions, the favourite first. Never empty.
    pub protocols: Vec<(String, Bytes)>,
}

impl MemberMetadata {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    /// The topics that it subscribes to, if it is a consumer.
    pub fn topics(&self) -> Option<BTreeSet<&str>> {
        if self.protocol_type != CONSUMER {
            return None;
        }
        let (_, metadata) = self.protocols.first()?;
        consumer_protocol::subscription(metadata)
    }

    pub fn weight(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, metadata)| 64 + name.len() + metadata.len());
        let instance_id = self.instance_id.as_ref().map_or(0, String::len);
        MEMBER_BYTES + 2 * instance_id + self.protocol_type.len() + protocols.sum::<usize>()
    }
}

#[derive(Debug)]
pub struct Member {
    pub profile: MemberMetadata,
    pub assignment: Bytes,
    /// Whether it has yet to be part of a generation.
    pub(super) is_new: bool,
    pub(super) joining: Option<Responder<JoinResult>>,
    pub(super) syncing: Option<Responder<SyncResult>>,
    last_heartbeat: Instant,
}

impl Member {
    pub(super) fn new(profile: MemberMetadata, now: Instant) -> Self {
        Self {
            profile,
            assignment: Bytes::new(),
            is_new: true,
            joining: None,
            syncing: None,
            last_heartbeat: now,
        }
    }

    pub(super) fn renew_session(&mut self, now: Instant) {
        self.last_heartbeat = now;
    }

    /// When its session ends. A member that waits for the group cannot heartbeat, and needn't.
    pub(super) fn expiry(&self) -> Option<Instant> {
        (self.joining.is_none() && self.syncing.is_none())
            .then(|| self.last_heartbeat + self.profile.session_timeout)
    }

    /// Answers its waiting JoinGroup or SyncGroup with an error.
    pub(super) fn fail_waits(&mut self, code: Code) {
        if let Some(responder) = self.joining.take() {
            responder.send(Err(code));
        }
        if let Some(responder) = self.syncing.take() {
            responder.send(Err(code));
        }
    }
}
