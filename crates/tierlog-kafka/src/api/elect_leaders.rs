//! ElectLeaders. It elects nobody, and says why: a partition's first replica is its leader, leadership goes back to the
//! preferred broker by itself, and an unclean election is of a whole log.

use kafka_protocol::messages::elect_leaders_response::{
    ElectLeadersResponse, PartitionResult, ReplicaElectionResult,
};
use kafka_protocol::messages::{ElectLeadersRequest, TopicName};

use super::prelude::*;
use crate::broker::{MaybePartition, find_partition};

api!(ElectLeaders, 0..=2, &[Since(1, &I8), Nullable(&Structs(&[Str, Array(&I32)])), I32]);

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: ElectLeadersRequest = call.decode()?;
    let is_for_all = request.topic_partitions.is_none();
    let mut allowed =
        session.authorize(Operation::Alter, Resource::Cluster).and(match request.election_type {
            PREFERRED | UNCLEAN => Ok(()),
            _ => Err(ApiError::new(Code::InvalidRequest, "an election is preferred or unclean")),
        });
    let asked: Vec<(TopicName, Vec<i32>)> = match request.topic_partitions {
        Some(named) => named.into_iter().map(|asked| (asked.topic, asked.partitions)).collect(),
        None => {
            let topics = session.broker.storage.topics().await.map_err(ApiError::from);
            allowed = allowed.and(topics.clone().map(drop));
            let topics = topics.into_iter().flatten().filter(|_| allowed.is_ok());
            topics
                .map(|it| (TopicName(it.name.clone().into()), (0..it.partition_count() as i32).collect()))
                .collect()
        }
    };

    let mut response = ElectLeadersResponse::default();
    for (name, numbers) in asked {
        let topic = session.unchecked_topic(&name).await;
        let mut result = ReplicaElectionResult::default().with_topic(name);
        for number in numbers {
            let partition_id = allowed.clone().and_then(|()| find_partition(&topic, number));
            let answer = async { elect(session, partition_id?, request.election_type).await }.await;
            if !is_for_all || answer.code() != Code::ElectionNotNeeded.code() {
                let partition = PartitionResult::default().with_partition_id(number);
                result
                    .partition_result
                    .push(partition.with_error_code(answer.code()).with_error_message(answer.message()));
            }
        }
        response.replica_election_results.push(result);
    }
    if call.version() >= 1 {
        response.error_code = allowed.code();
    }
    call.reply(&response)
}

async fn elect(session: &Session, partition_id: MaybePartition, election_type: i8) -> ApiResult {
    if session.routing.leader(&session.broker, partition_id).await.is_some() {
        return Err(Code::ElectionNotNeeded.into());
    }
    Err(match election_type {
        PREFERRED => ApiError::new(
            Code::PreferredLeaderNotAvailable,
            "the partition has no leader; tierlog cluster status says what its log waits for",
        ),
        _ => ApiError::new(
            Code::EligibleLeadersNotAvailable,
            "an unclean election is of a whole log, with all its partitions: use tierlog cluster takeover",
        ),
    })
}
