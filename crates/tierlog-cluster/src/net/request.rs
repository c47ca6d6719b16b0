//! What one broker asks of another. Each is answered with a `Result` of the type that its line gives.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tierlog_bucket::Move;
use tierlog_core::batch::TimeRange;
use tierlog_core::format::{AsV1, as_v1};
use tierlog_core::parts::transactions::TransactionsAndSource;
use tierlog_core::{
    Aborted, Bounds, Commit, Isolation, LogId, Offset, PartitionId, RawBounds, Result, Want, err,
};
use tierlog_engine::Lookup;
use tierlog_engine::cluster::Call;

use crate::metadata::SessionId;

/// The version in `Request::ReadCatalog` that stands for the catalog's end.
pub const CATALOG_END: u64 = u64::MAX;

/// One partition's batches and bounds.
pub type WireFetched = Result<(Vec<Bytes>, AsV1<Bounds>)>;
/// The same as they are stored, with the aborted transactions among them.
pub type WireFetchedRaw = Result<(Vec<Bytes>, RawBounds, Vec<Aborted>, u64)>;

/// A request is encoded as its index here, so a new one goes last, with a new version of the protocol. Fields are
/// encoded in order, in answers as well, so a change to any type named here needs a new request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// `()`, again and again for as long as the session lasts.
    Heartbeats,
    /// A `LeaderHistory` with a manifest, and then the connection carries the log.
    Follow(LogId, SessionId),
    /// `LogEnd`: where the log ends on the broker's disk.
    LogEnd(LogId),
    /// `()`, if the broker will take the log in a handover. It is urgent if the present leader is leaving.
    CanLead { log: LogId, is_urgent: bool },
    /// `()`, once it has read the catalog up to this version.
    ReadCatalog(u64),
    /// `()`, once each of these partitions has moved from this log to the one beside it.
    MoveOut(LogId, Vec<(PartitionId, LogId)>),
    /// `()`, once etcd shows that the broker is leaving.
    Drain,

    /// `Vec<Result<Placed>>`, and then `()` once they are durable.
    Append(Vec<(PartitionId, Bytes)>),
    /// `Vec<WireFetched>`.
    Fetch(Vec<Want>, usize),
    /// `()`.
    Wait(Vec<Want>),
    /// `Bounds`.
    Bounds(PartitionId),
    /// `ShardDetails`.
    Describe(PartitionId),
    /// `Offset`.
    Trim(PartitionId, Offset),
    /// `Candidates`.
    FindTerm(Lookup),
    /// `Option<Range<Offset>>`.
    FindTime(PartitionId, Offset, TimeRange),
    /// `ProducerId`.
    NewProducer,
    /// `()`.
    Offload(LogId, bool),

    /// `Vec<String>`, of all the logs that it serves, which must include this one.
    Groups(LogId),
    /// `Vec<(PartitionId, Commit)>`.
    Commits(String),
    /// `()`, once they are durable.
    Commit(String, #[serde(with = "as_v1")] Vec<(PartitionId, Option<Commit>)>),
    /// `Commit`.
    Clamp(PartitionId, #[serde(with = "as_v1")] Commit),
    /// `Vec<String>`.
    ActiveGroups,
    /// `Option<LiveGroup>`.
    LiveGroup(String),

    // Version 2.
    /// `String`: its own figures and problems, as JSON.
    Report,
    /// `()`, once the catalog has these moves, which the caller could not put there itself.
    RecordMoves(Vec<Move>, BTreeMap<PartitionId, TransactionsAndSource>),
    /// `Answer`.
    Call(LogId, Call),
    /// `Vec<WireFetchedRaw>`.
    FetchRaw(Vec<Want>, usize, Isolation),
    /// `()`.
    WaitRaw(Vec<Want>, Isolation),
    /// `RawBounds`.
    RawBounds(PartitionId),
}

impl Request {
    /// Checks that a connection's version of the protocol has this request. A broker without it would hang up, and so
    /// seem dead.
    pub fn check_version(&self, agreed: u16) -> Result<()> {
        let since = match self {
            Self::Report
            | Self::RecordMoves(..)
            | Self::Call(..)
            | Self::FetchRaw(..)
            | Self::WaitRaw(..)
            | Self::RawBounds(_) => 2,
            _ => 1,
        };
        if since <= agreed {
            return Ok(());
        }
        Err(err!(Unsupported, "it needs version {since} of the brokers' protocol, and the link has {agreed}"))
    }
}
