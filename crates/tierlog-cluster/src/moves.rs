//! Moving partitions off a log that this broker serves, so that a move which cannot finish leaves them open.
//!
//! | When the bucket goes | Then |
//! |---|---|
//! | For either broker, before the partitions are closed | The move fails |
//! | For either, before the catalog entry is sent | The move fails, and they are opened again |
//! | For this one, after that | The entry may yet land, so they stay closed, and another broker writes it |
//! | For the new leader, before it has read the entry | They wait for it to reach the bucket |

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tierlog_bucket::Move;
use tierlog_core::{Error, ErrorKind, LogId, PartitionId, Remedy, Result, err};
use tierlog_engine::member::OutgoingMove;
use tokio::time::{sleep, timeout};

use crate::net::Request;
use crate::node::Node;
use crate::record::Member;

/// How long another broker has to show that it reaches the bucket, or to write a catalog entry.
const ASKING: Duration = Duration::from_secs(5);
/// How long this broker tries to write the entry, before it asks the others to.
const RECORDING: Duration = Duration::from_secs(2);
/// How long the caller waits for a move that can only go forward.
const FINISHING: Duration = Duration::from_secs(30);
/// The version of the brokers' protocol that has `RecordMoves`, and in which a move may be given up.
const REVERSIBLE_MOVES: u16 = 2;

fn has_reversible_moves(member: &Member) -> bool {
    member.protocol.contains(&REVERSIBLE_MOVES)
}

/// Says that nothing has moved, unless the log has closed: its next leader finishes what this one had begun.
fn given_up(error: Error) -> Error {
    match error.remedy() {
        Remedy::Retry => error.context("the move has failed, and writes go on"),
        _ => error,
    }
}

impl Node {
    /// It goes on if its caller does not wait.
    pub async fn move_out(self: &Arc<Self>, log: LogId, moves: Vec<(PartitionId, LogId)>) -> Result<()> {
        let outgoing_move = self.lead(log)?.owned.outgoing_move();
        self.host.run(self.clone().carry_out_move(outgoing_move, moves)).await
    }

    async fn carry_out_move(
        self: Arc<Self>,
        mut outgoing_move: OutgoingMove,
        moves: Vec<(PartitionId, LogId)>,
    ) -> Result<()> {
        let cannot_archive = |error: Error| match error.kind() {
            ErrorKind::Unavailable => error.context(format_args!("broker {} cannot archive", self.id())),
            _ => error,
        };
        outgoing_move.prepare(&moves).await.map_err(cannot_archive).map_err(given_up)?;
        self.check_new_leaders(&moves).await.map_err(given_up)?;

        let ready = match outgoing_move.close(&moves).await {
            Ok(()) => self.check_new_leaders(&moves).await,
            Err(error) => Err(cannot_archive(error)),
        };
        let Err(error) = ready else { return self.finish_move(outgoing_move).await };
        // A successor of an earlier release would finish a move that it found half made, and yet let a longer copy
        // of the log, in which the partitions have taken writes again, count after it.
        let may_give_up = self.other_members().iter().all(has_reversible_moves);
        if outgoing_move.is_empty() || (may_give_up && outgoing_move.reopen().await.is_ok()) {
            return Err(given_up(error));
        }
        let _the_first_error_says_why = self.finish_move(outgoing_move).await;
        Err(error.context("the move was interrupted, and may yet finish"))
    }

    /// A broker that cannot read the catalog would never learn that it has been given a partition.
    async fn check_new_leaders(self: &Arc<Self>, moves: &[(PartitionId, LogId)]) -> Result<()> {
        let check = async |log: LogId| {
            let leader = self.board.view.borrow().server(log).cloned();
            let leader = leader.ok_or_else(|| err!(NotOwner, "log {log} is not served at present"))?;
            self.check_reaches_the_bucket(&leader).await
        };
        let logs = BTreeSet::from_iter(moves.iter().map(|(_, to)| *to));
        try_join_all(logs.into_iter().map(check)).await.map(drop)
    }

    pub async fn check_reaches_the_bucket(self: &Arc<Self>, member: &Member) -> Result<()> {
        let broker = member.broker.node_id;
        let read_the_catalog = async {
            if broker == self.id() {
                self.read_catalog_up_to(u64::MAX).await
            } else {
                self.ask(member, &Request::Catalog(u64::MAX)).await
            }
        };
        let late = |_| Err(err!(Unavailable, "it has not read the bucket in {ASKING:?}"));
        let outcome = timeout(ASKING, read_the_catalog).await.unwrap_or_else(late);
        outcome
            .map_err(|error| err!(Unavailable, "broker {broker} cannot take partitions at present: {error}"))
    }

    /// It goes on after its caller has been told that it is late.
    async fn finish_move(self: &Arc<Self>, outgoing_move: OutgoingMove) -> Result<()> {
        let node = self.clone();
        let finish = async move {
            let recorded = tokio::select! {
                biased;
                recorded = outgoing_move.finish() => recorded,
                () = node.have_another_record(&outgoing_move) => Ok(()),
            };
            node.announce().await;
            recorded
        };
        timeout(FINISHING, self.host.run(finish)).await.unwrap_or_else(|_| {
            Err(err!(
                Unavailable,
                "the partitions take no writes until broker {} can finish their move in the bucket",
                self.id()
            ))
        })
    }

    async fn have_another_record(self: &Arc<Self>, outgoing_move: &OutgoingMove) {
        let Some(moves) = outgoing_move.archived_moves() else { return std::future::pending().await };
        let request = Request::RecordMoves(moves);
        loop {
            sleep(RECORDING).await;
            for member in self.other_members().into_iter().filter(has_reversible_moves) {
                if let Ok(Ok(())) = timeout(ASKING, self.ask::<()>(&member, &request)).await {
                    return;
                }
            }
        }
    }

    /// Writes the catalog entry for a broker that cannot. A move is made once, however many write it.
    pub async fn record_moves(self: &Arc<Self>, moves: Vec<Move>) -> Result<()> {
        let record = |catalog: Arc<tierlog_bucket::CatalogLog>| async move {
            // An older catalog may lack the stay that ends, and would take the move for one that has been made.
            catalog.refresh().await?;
            catalog.record(&moves).await
        };
        self.engine.with_catalog(record).await?;
        self.announce().await;
        Ok(())
    }
}
