//! Moving partitions off a log that this broker leads, so that a move which cannot finish leaves them writable.
//!
//! A move copies no records. The old log closes the partitions and archives what it has, and a catalog entry then
//! assigns them to the new log. Until that entry is sent, the move can be abandoned. Afterwards it cannot, because a
//! request that failed may still land, and both logs would then give out the same offsets.
//!
//! | The bucket becomes unreachable | Then |
//! |---|---|
//! | For either broker, before the partitions are closed | The move fails |
//! | For either, before the catalog entry is sent | The move fails, and they are reopened |
//! | For this one, after that | They stay closed, and another broker writes the entry |
//! | For the new leader, before it has read the entry | They wait for it to reach the bucket |

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tierlog_bucket::{CatalogLog, Move};
use tierlog_core::{Error, ErrorKind, LogId, PartitionId, Remedy, Result, err};
use tierlog_engine::Engine;
use tierlog_engine::cluster::OutgoingMove;
use tierlog_runtime::Host;
use tokio::time::{sleep, timeout};

use crate::catalog::CatalogPublisher;
use crate::metadata::Registration;
use crate::net::{CATALOG_END, Request};
use crate::peers::Peers;
use crate::state::SharedState;

/// How long another broker has to show that it reaches the bucket, or to write a catalog entry.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long this broker tries to write the entry, before it asks the others to.
const DELEGATE_AFTER: Duration = Duration::from_secs(2);
/// How long the caller waits for a move that can no longer be abandoned.
const FINISH_TIMEOUT: Duration = Duration::from_secs(30);
/// The version of the brokers' protocol that has `RecordMoves`, and in which a move may be abandoned.
const REVERSIBLE_MOVES: u16 = 2;

pub struct Mover {
    pub engine: Arc<Engine>,
    pub host: Host,
    pub state: Arc<SharedState>,
    pub peers: Arc<Peers>,
    pub publisher: Arc<CatalogPublisher>,
}

impl Mover {
    /// Moves each partition from `log` to the log beside it. The work runs in a task of its own, so that a caller
    /// which disconnects does not leave partitions closed.
    pub async fn move_out(self: &Arc<Self>, log: LogId, moves: Vec<(PartitionId, LogId)>) -> Result<()> {
        let outgoing = self.state.leadership(log)?.log().outgoing_move();
        self.host.run(self.clone().run_move(outgoing, moves)).await
    }

    async fn run_move(
        self: Arc<Self>,
        mut outgoing: OutgoingMove,
        moves: Vec<(PartitionId, LogId)>,
    ) -> Result<()> {
        let id = self.state.broker_id();
        let cannot_archive = |error: Error| match error.kind() {
            ErrorKind::Unavailable => error.context(format_args!("broker {id} cannot archive")),
            _ => error,
        };
        outgoing.prepare(&moves).await.map_err(cannot_archive).map_err(abandoned)?;
        self.check_new_leaders(&moves).await.map_err(abandoned)?;

        // Archiving can take long, so the new leaders are checked again just before the point of no return.
        let ready = match outgoing.close(&moves).await {
            Ok(()) => self.check_new_leaders(&moves).await,
            Err(error) => Err(cannot_archive(error)),
        };
        let Err(error) = ready else { return self.finish(outgoing).await };

        // Reopening is safe only if any next leader takes the precaution in `supervisor::open` before it finishes a
        // move that it finds half made. One of the first release does not. If it then died, a longer replica in which
        // the partitions had taken writes again could be elected, and the same offsets would be in two logs.
        let may_abandon = self.state.view().brokers_except(id).all(has_reversible_moves);
        if outgoing.is_empty() || (may_abandon && outgoing.reopen().await.is_ok()) {
            return Err(abandoned(error));
        }
        // The first error is the one that says what went wrong.
        let _ = self.finish(outgoing).await;
        Err(error.context("the move was interrupted, and may yet finish"))
    }

    /// A leader that cannot read the catalog would never learn that it has been given a partition, and nobody would
    /// serve that partition.
    async fn check_new_leaders(&self, moves: &[(PartitionId, LogId)]) -> Result<()> {
        let check = async |log: LogId| {
            let view = self.state.view();
            let leader = view
                .serving_leader(log)
                .ok_or_else(|| err!(NotOwner, "log {log} is not served at present"))?;
            self.check_reaches_bucket(leader).await
        };
        let logs = BTreeSet::from_iter(moves.iter().map(|(_, to)| *to));
        try_join_all(logs.into_iter().map(check)).await?;
        Ok(())
    }

    pub async fn check_reaches_bucket(&self, broker: &Registration) -> Result<()> {
        let id = broker.id();
        let read_catalog = async {
            if id == self.state.broker_id() {
                self.engine.refresh_catalog().await
            } else {
                self.peers.ask(broker, &Request::ReadCatalog(CATALOG_END)).await
            }
        };
        let timed_out = |_| Err(err!(Unavailable, "it has not read the bucket in {PEER_TIMEOUT:?}"));
        let outcome = timeout(PEER_TIMEOUT, read_catalog).await.unwrap_or_else(timed_out);
        outcome.map_err(|error| err!(Unavailable, "broker {id} cannot take partitions at present: {error}"))
    }

    /// Gets the catalog entry written, by this broker or another. That goes on after the caller has timed out.
    async fn finish(self: &Arc<Self>, outgoing: OutgoingMove) -> Result<()> {
        let mover = self.clone();
        let finish = async move {
            let recorded = tokio::select! {
                biased;
                recorded = outgoing.finish() => recorded,
                () = mover.delegate_catalog_entry(&outgoing) => Ok(()),
            };
            mover.publisher.announce().await;
            recorded
        };
        timeout(FINISH_TIMEOUT, self.host.run(finish)).await.unwrap_or_else(|_| {
            let id = self.state.broker_id();
            Err(err!(
                Unavailable,
                "the partitions take no writes until broker {id} can finish their move in the bucket"
            ))
        })
    }

    /// Resolves once another broker has written the entry. None is asked unless the partitions are fully archived,
    /// because after the move their old records are read from the archives alone.
    async fn delegate_catalog_entry(&self, outgoing: &OutgoingMove) {
        let Some(moves) = outgoing.archived_moves() else { return std::future::pending().await };
        let transactions_and_sources = Move::transactions_and_sources(&moves);
        let request = Request::RecordMoves(moves, transactions_and_sources);
        loop {
            sleep(DELEGATE_AFTER).await;
            let view = self.state.view();
            for peer in view.brokers_except(self.state.broker_id()) {
                if has_reversible_moves(peer)
                    && let Ok(Ok(())) = timeout(PEER_TIMEOUT, self.peers.ask::<()>(peer, &request)).await
                {
                    return;
                }
            }
        }
    }

    /// Writes the catalog entry for a broker that cannot. A move is made once, however many brokers write it.
    pub async fn record_moves(&self, moves: Vec<Move>) -> Result<()> {
        let record = |catalog: Arc<CatalogLog>| async move {
            // An older catalog may lack the assignment that the move ends, and would skip the move as already made.
            catalog.refresh().await?;
            catalog.record_moves(&moves).await
        };
        self.engine.with_catalog(record).await?;
        self.publisher.announce().await;
        Ok(())
    }
}

fn has_reversible_moves(broker: &Registration) -> bool {
    broker.protocol.contains(&REVERSIBLE_MOVES)
}

/// Adds that nothing has moved. That is not certain if the log has closed, since its next leader finishes the move.
fn abandoned(error: Error) -> Error {
    match error.remedy() {
        Remedy::Retry => error.context("the move has failed, and writes go on"),
        _ => error,
    }
}
