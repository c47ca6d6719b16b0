//! Replica assignments in CreateTopics and CreatePartitions.
//!
//! A partition's replicas are those of its log, so an assignment places nothing. It is still checked as Kafka checks
//! it, since one that makes no sense shows that the request was meant for another cluster or another topic.

use std::collections::BTreeSet;

use kafka_protocol::messages::BrokerId;

use crate::error::{ApiError, ApiResult, Code};
use crate::session::Session;

pub fn invalid(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(Code::InvalidReplicaAssignment, why)
}

/// Checks each partition's list of brokers.
pub fn check_brokers<'a>(
    session: &Session,
    assignments: impl IntoIterator<Item = &'a [BrokerId]>,
) -> ApiResult {
    let known = Vec::from_iter(session.routing.brokers().into_iter().map(|broker| broker.id.0));
    for brokers in assignments {
        if brokers.is_empty() {
            return Err(invalid("a partition is assigned to no broker"));
        }
        let mut seen = BTreeSet::new();
        for BrokerId(id) in brokers {
            if !known.contains(id) {
                return Err(invalid(format_args!("there is no broker {id}; the brokers are {known:?}")));
            }
            if !seen.insert(id) {
                return Err(invalid(format_args!("a partition is assigned to broker {id} twice")));
            }
        }
    }
    Ok(())
}
