//! Answering another broker. Nothing that it asks is passed on to a third.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tierlog_core::batch::CheckedBatch;
use tierlog_core::format::{AsV1, Frozen};
use tierlog_core::{Append, Appended, Bytes, PartitionId, Result, StorageAdapter, err};
use tokio::time::{sleep, timeout};

use super::handshake::HANDSHAKE_TIME;
use super::peers::BEAT;
use super::{Request, Stream, Wire, WireFetched};
use crate::face::Face;
use crate::node::Node;

/// Longer than a caller keeps a connection that it does not use.
const IDLE_TIME: Duration = Duration::from_mins(5);

pub async fn attend(node: Arc<Node>, stream: Box<dyn Stream>) -> Result<()> {
    let mut wire = Wire::new(stream);
    let me = node.session().ok().map(|session| session.me);
    let silent = |_| err!(Unavailable, "it fell silent");
    let handshake = node.peers.credentials.answer(&mut wire, &node.options.broker.address, me);
    timeout(HANDSHAKE_TIME, handshake).await.map_err(silent)??;
    let face = Face::local(node);
    loop {
        let request: Request = timeout(IDLE_TIME, wire.receive()).await.map_err(silent)??;
        request.check_version(wire.version())?;
        answer(&face, &mut wire, request).await?;
    }
}

/// Sends what `work` gives. It is given up if the caller hangs up.
async fn reply<T: Serialize>(wire: &mut Wire, work: impl Future<Output = Result<T>>) -> Result<()> {
    let outcome = tokio::select! {
        biased;
        outcome = work => outcome,
        () = wire.receiver.stirs() => return Err(err!(Unavailable, "it hung up")),
    };
    wire.send(&outcome).await
}

/// The same for a type that programs see, which is sent in its frozen form.
async fn reply_frozen<T: Frozen>(wire: &mut Wire, work: impl Future<Output = Result<T>>) -> Result<()> {
    reply(wire, async { work.await.map(AsV1) }).await
}

async fn answer(face: &Face, wire: &mut Wire, request: Request) -> Result<()> {
    let node = &face.node;
    match request {
        Request::Watch => {
            let session = node.session()?;
            while !session.over.is_cancelled() {
                wire.send(&Result::<()>::Ok(())).await?;
                session.over.run_until_cancelled(sleep(BEAT)).await;
            }
            Err(err!(Unavailable, "this session is over"))
        }
        Request::Follow(log, follower) => {
            let fed = async { node.lead(log)?.feed(wire, follower).await }.await;
            let _it_may_have_hung_up = timeout(BEAT, wire.send(&fed)).await;
            fed
        }
        Request::CopyEnd(log) => reply(wire, async { node.desk(log)?.measured_copy() }).await,
        Request::CanTake { log, is_urgent } => reply(wire, node.can_take(log, is_urgent)).await,
        Request::Catalog(version) => reply(wire, node.read_catalog_up_to(version)).await,
        Request::MoveOut(log, moves) => reply(wire, node.move_out(log, moves)).await,
        Request::RecordMoves(moves) => reply(wire, node.record_moves(moves)).await,
        Request::Drain => reply(wire, node.leave()).await,

        Request::Append(batches) => {
            let check = |(partition, bytes): (PartitionId, Bytes)| {
                Ok(Append { shard: partition, batch: CheckedBatch::check(bytes)? })
            };
            let checked =
                node.host.blocking(move || batches.into_iter().map(check).collect::<Result<Vec<_>>>());
            let Appended { places, durable } = face.append(&checked.await?).await;
            wire.send(&Result::<_>::Ok(places)).await?;
            reply(wire, durable).await
        }
        Request::Fetch(wants, max_bytes) => {
            let results = async { face.fetch(&wants, max_bytes).await.into_iter() };
            let to_wire = |result: Result<tierlog_core::Fetched>| -> WireFetched {
                result.map(|it| (it.batches, AsV1(it.bounds)))
            };
            reply(wire, async { Ok(Vec::from_iter(results.await.map(to_wire))) }).await
        }
        Request::Wait(wants) => {
            let wait = async {
                face.wait_for_records(&wants).await;
                Ok(())
            };
            reply(wire, wait).await
        }
        Request::Bounds(partition) => reply_frozen(wire, face.bounds(partition)).await,
        Request::Describe(partition) => reply_frozen(wire, face.describe_shard(partition)).await,
        Request::Trim(partition, before) => reply(wire, face.trim(partition, before)).await,
        Request::FindTerm(lookup) => reply_frozen(wire, face.here(node.engine.look_up(&lookup))).await,
        Request::FindTime(partition, from, times) => {
            reply(wire, face.find_time(partition, from, times)).await
        }
        Request::NewProducer => reply(wire, face.here(node.engine.new_producer_id())).await,
        Request::Offload(log, evict) => reply(wire, face.offload_here(log, evict)).await,

        Request::Groups(log) => reply(wire, face.groups_here(log)).await,
        Request::Commits(group) => reply_frozen(wire, face.here(node.engine.commits_as_made(&group))).await,
        Request::Commit(group, commits) => {
            reply(wire, async { face.commit_group(&group, commits).await?.await }).await
        }
        Request::Clamp(partition, commit) => {
            reply_frozen(wire, face.here(async { node.engine.clamp(partition, &commit) })).await
        }
        Request::ActiveGroups => reply(wire, async { Ok(node.groups.active_groups()) }).await,
        Request::LiveGroup(group) => reply_frozen(wire, node.live_group_here(&group)).await,

        Request::Report => reply(wire, node.answer_with_report()).await,
    }
}
