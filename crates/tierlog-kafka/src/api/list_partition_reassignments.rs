//! ListPartitionReassignments, which `kafka-topics --describe` asks. There never are any.

use kafka_protocol::messages::ListPartitionReassignmentsResponse;

use super::prelude::*;

api!(ListPartitionReassignments, 0..=0, &[I32, Nullable(&Structs(&[Str, Array(&I32)]))]);

async fn handle(_: &mut Session, call: Call) -> Outcome {
    call.reply(&ListPartitionReassignmentsResponse::default().with_error_message(None))
}
