//! The cluster's state, and an operator's commands. Each command is answered once it has been carried out.

use axum::Json;
use axum::body::Body;
use serde_json::{Value, json};
use tierlog_auth::Role;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{LogId, NodeId};
use tierlog_server::cluster::{AdminCommand, Cluster, ClusterStatus};

use crate::ClientError;
use crate::api::{Drain, Move, Steps, Takeover};
use crate::server::Result;
use crate::server::call::Call;

fn cluster(call: &Call) -> Result<&dyn Cluster> {
    call.app
        .cluster()
        .ok_or_else(|| ClientError::new("unsupported", "this broker is standalone: cluster.etcd is not set"))
}

async fn execute(call: &Call, command: impl Future<Output = Result<AdminCommand>>) -> Result<Json<Steps>> {
    call.authorize(Operation::Alter, Resource::Cluster)?;
    let cluster = cluster(call)?;
    let command = command.await?;
    // It is noted first, because it goes on if its client hangs up.
    note(call, &command);
    Ok(Json(Steps { steps: cluster.execute(command).await? }))
}

fn note(call: &Call, command: &AdminCommand) {
    let (action, resource, details) = match command {
        AdminCommand::Move { topic, partition, to } => {
            ("move", Resource::Topic(topic), json!({"partition": partition, "to": to}))
        }
        AdminCommand::Drain(node_id) => ("drain", Resource::Cluster, json!({"node_id": node_id})),
        AdminCommand::Rebalance => ("rebalance", Resource::Cluster, Value::Null),
        AdminCommand::Takeover(log) => ("takeover", Resource::Cluster, json!({"log": log})),
    };
    call.rights.note_change(action, resource, details);
}

/// The brokers, each log's leader and followers, and the health of the whole cluster
///
/// Every broker is asked for its report. `health.doubts` says why `health.totals` may be too low.
#[utoipa::path(get, path = "/v1/cluster", responses((status = 200, description = "The cluster", body = Object)))]
pub(super) async fn cluster_status(call: Call) -> Result<Json<ClusterStatus>> {
    call.authorize(Operation::Describe, Resource::Cluster)?;
    let mut status = cluster(&call)?.survey().await;
    if let Some(health) = &mut status.health {
        let own = call.app.auth.problems().into_iter();
        health.problems.extend(own.map(|problem| format!("broker {}: {problem}", status.node_id)));
    }
    if !call.rights.is_certain_of(Role::Read) && !call.rights.may(Operation::Alter, Resource::Cluster) {
        // The full text names topics, which this user may not see. Every user may know that there was a loss.
        for loss in status.logs.iter_mut().filter_map(|log| log.may_have_lost.as_mut()) {
            "a failover may have lost records; a user who may read every topic is told which"
                .clone_into(loss);
        }
    }
    Ok(Json(status))
}

/// Move a partition to another broker, without its history
#[utoipa::path(post, path = "/v1/cluster/move", request_body = Move, responses((status = 200, description = "It is served there", body = Steps)))]
pub(super) async fn move_partition(call: Call, body: Body) -> Result<Json<Steps>> {
    let command = |Move { topic, partition, to }| AdminCommand::Move { topic, partition, to: NodeId(to) };
    execute(&call, async { call.json(body).await.map(command) }).await
}

/// Hand a broker's logs to the others, and give it nothing more until it restarts
#[utoipa::path(post, path = "/v1/cluster/drain", request_body = Drain, responses((status = 200, description = "It has nothing left", body = Steps)))]
pub(super) async fn drain(call: Call, body: Body) -> Result<Json<Steps>> {
    execute(&call, async {
        call.json(body).await.map(|Drain { node_id }| AdminCommand::Drain(NodeId(node_id)))
    })
    .await
}

/// Even out logs and partitions over the brokers
#[utoipa::path(post, path = "/v1/cluster/rebalance", responses((status = 200, description = "They are even", body = Steps)))]
pub(super) async fn rebalance(call: Call, body: Body) -> Result<Json<Steps>> {
    execute(&call, async { call.no_fields(body).await.map(|()| AdminCommand::Rebalance) }).await
}

/// Force an unclean leader election, giving up the records that only the log's last leader has
#[utoipa::path(post, path = "/v1/cluster/takeover", request_body = Takeover, responses((status = 200, description = "It is served", body = Steps)))]
pub(super) async fn take_over(call: Call, body: Body) -> Result<Json<Steps>> {
    let command = |Takeover { log, accept_loss }| match accept_loss {
        true => Ok(AdminCommand::Takeover(LogId(log))),
        false => {
            Err(ClientError::new("invalid_request", "a takeover may lose records: set accept_loss to true"))
        }
    };
    execute(&call, async { call.json(body).await.and_then(command) }).await
}
