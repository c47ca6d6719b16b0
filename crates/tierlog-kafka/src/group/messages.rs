//! What members say to a group, and what it answers.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::MemberMetadata;
use crate::error::Code;

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

impl<'a> Caller<'a> {
    pub fn new(member_id: &'a str, instance_id: Option<&'a str>, generation: i32) -> Self {
        Self { member_id, instance_id, generation }
    }
}

/// Which commits a caller may make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MayCommit {
    Anything,
    /// None that lowers or removes a commit.
    OnlyForward,
}

/// A request to join.
#[derive(Clone, Debug)]
pub struct JoinRequest {
    /// Empty if it has none yet.
    pub member_id: String,
    /// Whether a new dynamic member is first only given its id, so that a retry does not add a second member.
    pub asks_for_id_first: bool,
    pub profile: MemberMetadata,
}

/// The answer to a join.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinResult {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    /// Empty except for the leader.
    pub members: Vec<JoinedMember>,
    /// For a static leader that came back to a stable group: the id that it had. The assignment stands.
    pub replaced_leader: Option<String>,
}

/// A member, as the group's leader is told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedMember {
    pub member_id: String,
    pub instance_id: Option<String>,
    /// Its subscription.
    pub metadata: Bytes,
}

/// A request to sync. Only the leader's has assignments.
#[derive(Debug, Default)]
pub struct SyncRequest<'a> {
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

/// The answer to a sync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyncResult {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

/// An answer that may come later. If its [`Responder`] is dropped, the member is told to join again.
#[derive(Debug)]
pub struct PendingResponse<T>(oneshot::Receiver<Result<T, Code>>);

#[derive(Debug)]
pub struct Responder<T>(oneshot::Sender<Result<T, Code>>);

pub fn response_channel<T>() -> (Responder<T>, PendingResponse<T>) {
    let (sender, receiver) = oneshot::channel();
    (Responder(sender), PendingResponse(receiver))
}

impl<T> Responder<T> {
    pub fn send(self, answer: Result<T, Code>) {
        // The member may have disconnected.
        let _ = self.0.send(answer);
    }

    pub fn is_disconnected(&self) -> bool {
        self.0.is_closed()
    }
}

impl<T> PendingResponse<T> {
    pub fn now(answer: Result<T, Code>) -> Self {
        let (responder, pending) = response_channel();
        responder.send(answer);
        pending
    }
}

impl<T> Future for PendingResponse<T> {
    type Output = Result<T, Code>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or(Err(Code::RebalanceInProgress)))
    }
}
