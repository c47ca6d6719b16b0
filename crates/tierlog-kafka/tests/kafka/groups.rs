//! Groups over the wire. The state machine's own tests cover the orders in which members come and go.

use std::sync::Arc;

use kafka_protocol::messages::{
    JoinGroupResponse, LeaveGroupRequest, OffsetCommitResponse, OffsetFetchRequest, SyncGroupResponse,
};
use tierlog_core::err;
use tierlog_server::{GroupDirectory, GroupState};

use crate::prelude::*;

async fn send_heartbeat(client: &mut Client, member: &JoinGroupResponse) -> Result<(), Code> {
    code(client.call(4, heartbeat("g", member)).await.error_code)
}

/// Has both join and sync, and gives their answers. The first leads.
async fn pair(server: &Server, first: &mut Client, second: &mut Client) -> [JoinGroupResponse; 2] {
    let alone = first.lead("g", "t").await;
    second.send(3, join("g", "", "t")).await;
    until(async || send_heartbeat(first, &alone).await == Err(Code::RebalanceInProgress)).await;
    assert_eq!(first.commit(commit_as(&alone, 1)).await, Ok(()));
    let leader = first.call(3, join("g", &alone.member_id, "t")).await;
    let follower = second.receive().await;
    second.send(3, sync("g", &follower)).await;
    assert_eq!(server.groups.describe("g").unwrap().state, GroupState::CompletingRebalance);
    let assignments: [SyncGroupResponse; 2] =
        [first.call(3, sync("g", &leader)).await, second.receive().await];
    assert_ne!(assignments[0].assignment, assignments[1].assignment);
    assert_eq!(first.commit(commit_as(&alone, 2)).await, Err(Code::IllegalGeneration));
    [leader, follower]
}

#[tokio::test]
async fn two_members_share_a_topic_and_the_directory_shows_it() {
    let server = Server::start().await;
    pair(&server, &mut server.client().await, &mut server.client().await).await;
    let group = server.groups.describe("g").unwrap();
    assert_eq!((group.state, group.protocol.as_str()), (GroupState::Stable, "range"));
    let assignments: Vec<_> = group.members.into_iter().flat_map(|member| member.assignment).collect();
    assert_eq!(assignments, [("t".to_owned(), vec![0]), ("t".to_owned(), vec![1])]);
    assert_eq!(
        (server.groups.active_groups(), server.groups.is_active("other")),
        (vec!["g".to_owned()], false)
    );
}

#[tokio::test]
async fn a_silent_member_is_dropped_by_the_clock_alone() {
    let server = Server::start().await;
    let mut client = server.client().await;
    client.lead("patient", "t").await;
    let member = client.call(3, join("g", "", "t").with_session_timeout_ms(1000)).await;
    until(async || !server.groups.is_active("g")).await;
    assert_eq!(send_heartbeat(&mut client, &member).await, Err(Code::UnknownMemberId));
    assert_eq!(client.commit(commit_as(&member, 1)).await, Err(Code::UnknownMemberId));
}

#[tokio::test]
async fn members_commit_and_rejoin_across_a_restart() {
    let old = Server::start().await;
    let members = pair(&old, &mut old.client().await, &mut old.client().await).await;
    let server =
        Server::over(Arc::new(old.finish().await.reopened()), Default::default(), Default::default()).await;

    let mut clients = Vec::new();
    for (member, offset) in members.iter().zip(10..) {
        let mut client = server.client().await;
        assert_eq!(send_heartbeat(&mut client, member).await, Err(Code::RebalanceInProgress));
        assert_eq!(client.commit(commit_as(member, offset)).await, Ok(()));
        clients.push(client);
    }
    for (client, member) in clients.iter_mut().zip(&members) {
        client.send(5, join("g", &member.member_id, "t")).await;
    }
    for (client, member) in clients.iter_mut().zip(&members) {
        let joined: JoinGroupResponse = client.receive().await;
        assert_eq!(
            (joined.generation_id, joined.member_id),
            (member.generation_id + 1, member.member_id.clone())
        );
    }
    assert_eq!(clients[0].commit(commit_as(&members[0], 0)).await, Err(Code::IllegalGeneration));
    assert_eq!(clients[0].committed("g").await, Ok(vec![("t".into(), 11)]));
}

#[tokio::test]
async fn a_member_that_was_removed_before_a_restart_cannot_move_a_commit_back() {
    let old = Server::start().await;
    let mut client = old.client().await;
    let removed = client.lead("g", "t").await;
    let leave =
        LeaveGroupRequest::default().with_group_id(text("g")).with_member_id(removed.member_id.clone());
    assert_eq!(client.call(1, leave).await.error_code, 0);
    let new_member = client.lead("g", "t").await;
    assert_eq!(client.commit(commit_as(&new_member, 50)).await, Ok(()));

    let storage = Arc::new(old.finish().await.reopened());
    let server = Server::over(storage, Default::default(), Default::default()).await;
    let mut client = server.client().await;
    for stale in [10, -1] {
        assert_eq!(client.commit(commit_as(&removed, stale)).await, Err(Code::UnknownMemberId));
    }
    assert_eq!(client.committed("g").await, Ok(vec![("t".into(), 50)]));

    // Once the later generation has been seen, the earlier one commits nothing.
    assert_eq!(client.commit(commit_as(&new_member, 60)).await, Ok(()));
    assert_eq!(client.commit(commit_as(&removed, 70)).await, Err(Code::UnknownMemberId));
    assert_eq!(client.committed("g").await, Ok(vec![("t".into(), 60)]));
}

#[tokio::test]
async fn a_slow_commit_does_not_overwrite_that_of_the_member_which_replaced_it() {
    let server = Server::start().await;
    let mut slow = server.client().await;
    let member = slow.lead("g", "t").await;
    let (release, released) = tokio::sync::oneshot::channel();
    server.storage.faults.lock().slow_commit = Some(released);
    slow.send(8, commit_as(&member, 50)).await;
    until(async || server.storage.faults.lock().slow_commit.is_none()).await;

    let mut client = server.client().await;
    let leave = LeaveGroupRequest::default().with_group_id(text("g")).with_member_id(member.member_id);
    assert_eq!(client.call(1, leave).await.error_code, 0);
    let new_member = client.lead("g", "t").await;
    client.send(8, commit_as(&new_member, 60)).await;
    // A round trip on another connection gives that commit the time to overtake.
    assert!(server.client().await.is_served().await);
    release.send(()).unwrap();
    let _: [OffsetCommitResponse; 2] = [slow.receive().await, client.receive().await];
    assert_eq!(client.committed("g").await, Ok(vec![("t".into(), 60)]));
}

#[tokio::test]
async fn a_static_leader_comes_back_without_a_rebalance_and_fences_its_old_member_id() {
    for version in [5, 9] {
        let mut client = Server::start().await.client().await;
        let request = join("g", "", "t").with_group_instance_id(Some(text("pod-0")));
        let first = client.call(version, request.clone()).await;
        let assignment = client.call(3, sync("g", &first)).await.assignment;
        let second = client.call(version, request).await;
        assert_eq!((second.generation_id, second.skip_assignment), (1, version == 9));
        assert_eq!(&second.leader, if version == 9 { &second.member_id } else { &first.member_id });
        assert_eq!(client.call(3, sync("g", &second).with_assignments(vec![])).await.assignment, assignment);
        let stale = heartbeat("g", &first).with_group_instance_id(Some(text("pod-0")));
        assert_eq!(code(client.call(4, stale).await.error_code), Err(Code::FencedInstanceId));
    }
}

#[tokio::test]
async fn an_active_group_keeps_its_commits_from_outsiders() {
    let server = Server::start().await;
    let mut client = server.client().await;
    server.create("other", 1).await;
    for topic in ["t", "other"] {
        assert_eq!(client.commit(commit("g", topic, 3)).await, Ok(()));
    }
    client.lead("g", "t").await;
    assert_eq!(client.commit(commit("g", "t", 0)).await, Err(Code::UnknownMemberId));
    assert_eq!(code(client.call(2, delete_group("g")).await.results[0].error_code), Err(Code::NonEmptyGroup));
    for (topic, expected) in [("t", Err(Code::GroupSubscribedToTopic)), ("other", Ok(()))] {
        assert_eq!(
            code(client.call(0, delete_offset("g", topic)).await.topics[0].partitions[0].error_code),
            expected
        );
    }
    assert_eq!(client.committed("g").await, Ok(vec![("t".into(), 3)]));
    assert_eq!(code(client.call(0, delete_offset("none", "t")).await.error_code), Err(Code::GroupIdNotFound));
}

#[tokio::test]
async fn a_commit_is_answered_only_when_it_is_durable() {
    let server = Server::start().await;
    let mut client = server.client().await;
    server.storage.durable.send_replace(Some(Err(err!(Unavailable, "the bucket is down"))));
    assert_eq!(client.commit(commit("g", "t", 1)).await, Err(Code::CoordinatorNotAvailable));
}

#[tokio::test]
async fn bad_requests_to_groups_get_kafkas_errors() {
    let mut client = Server::start().await.client().await;
    client.lead("g", "t").await;
    let joins = [
        (join("", "", "t"), Code::InvalidGroupId),
        (join(&"g".repeat(1025), "", "t"), Code::InvalidGroupId),
        (join("g", "stranger", "t"), Code::UnknownMemberId),
        (join("g", "", "t").with_session_timeout_ms(-5), Code::InvalidSessionTimeout),
        (join("g", "", "t").with_protocols(vec![]), Code::InconsistentGroupProtocol),
        (join("g", "", "t").with_protocol_type(text("connect")), Code::InconsistentGroupProtocol),
    ];
    for (request, expected) in joins {
        assert_eq!(code(client.call(9, request).await.error_code), Err(expected));
    }
    let mut too_long = commit("h", "t", 1);
    too_long.topics[0].partitions[0].committed_metadata = Some(text(&"m".repeat(4097)));
    assert_eq!(client.commit(too_long).await, Err(Code::OffsetMetadataTooLarge));
    assert_eq!(client.commit(commit("h", "missing", 1)).await, Err(Code::UnknownTopicOrPartition));
    assert_eq!(client.group_names().await, ["g"]);
}

#[tokio::test]
async fn a_commit_keeps_its_metadata_and_epoch_through_restart_and_restore_until_it_is_deleted() {
    let mut server = Server::start().await;
    let mut client = server.client().await;
    client.produce(0, batch(&["a", "b"])).await.unwrap();
    for group in ["kept", "deleted"] {
        client.commit(commit(group, "t", 1)).await.unwrap();
    }
    assert_eq!(client.call(2, delete_group("deleted")).await.results[0].error_code, 0);
    for restart in [Restart::Stopped, Restart::Replaced, Restart::Replaced] {
        server = server.after(restart).await;
        let mut client = server.client().await;
        let request = OffsetFetchRequest::default().with_group_id(text("kept")).with_topics(None);
        let found = client.call(7, request).await.topics.remove(0).partitions.remove(0);
        assert_eq!(
            (found.committed_offset, found.committed_leader_epoch, found.metadata),
            (1, 1, Some(text("note")))
        );
        assert_eq!(client.group_names().await, ["kept"]);
        server.storage.offload(true).await.unwrap();
    }
}
