//! Groups' committed offsets.

use tierlog_core::ErrorKind::{InvalidName, TooLarge, UnknownShard};
use tierlog_core::{Commit, Offset, Result, ShardId, TopicChange, limits};

use super::subject::*;

super::cases![
    a_group_keeps_its_last_offset_in_each_shard,
    commits_keep_their_epoch_and_metadata,
    a_commit_reads_back_with_no_later_epoch_than_the_record_before_it,
    a_commit_is_all_or_nothing,
    a_group_goes_with_its_last_commit,
    commits_go_with_their_topic,
    odd_group_names_stay_data,
];

async fn commit(subject: &Subject, group: &str, commits: &[(ShardId, Option<Commit>)]) -> Result<()> {
    subject.commit_group(group, commits.to_vec()).await?.await
}

async fn places(subject: &Subject, group: &str) -> Vec<String> {
    let offsets = subject.get_offset_by_group(group).await.unwrap();
    offsets.iter().map(|it| format!("{}/{}={}", it.namespace, it.shard, it.offset)).collect()
}

fn start() -> Option<Commit> {
    Some(Commit::at(Offset(0)))
}

async fn a_group_keeps_its_last_offset_in_each_shard(subject: &mut Subject) {
    for (namespace, shard) in [("n", "a"), ("n", "b"), ("m", "a")] {
        subject.create_shard(namespace, shard).await.unwrap();
        subject.batch_write(namespace, shard, &numbered(0..9)).await.unwrap();
    }
    for (group, namespace, shard, offset) in
        [("h", "n", "a", 1), ("g", "n", "b", 9), ("g", "m", "a", 9), ("g", "n", "b", 2)]
    {
        subject.commit_offset(group, namespace, shard, Offset(offset)).await.unwrap();
    }
    while subject.next_stage().await {
        assert_eq!(subject.groups().await.unwrap(), ["g", "h"]);
        assert_eq!(places(subject, "g").await, ["m/a=9", "n/b=2"]);
        assert_eq!(places(subject, "h").await, ["n/a=1"]);
        assert!(places(subject, "unknown").await.is_empty());
    }
}

async fn commits_keep_their_epoch_and_metadata(subject: &mut Subject) {
    let [a, b] = subject.create("t", &[]).await;
    subject.put(batch(b, &numbered(0..3))).await.unwrap();
    let epoch = Some(subject.bounds(b).await.unwrap().epoch);
    let full =
        Commit { offset: Offset(3), epoch, metadata: "é\0".repeat(limits::COMMIT_METADATA_BYTES / 3) };
    commit(subject, "g", &[(b, Some(full.clone())), (a, start())]).await.unwrap();
    while subject.next_stage().await {
        assert_eq!(subject.group_commits("g").await.unwrap(), [(a, start().unwrap()), (b, full.clone())]);
    }
}

async fn a_commit_reads_back_with_no_later_epoch_than_the_record_before_it(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    subject.put(batch(shard, &numbered(0..3))).await.unwrap();
    let written_in = Some(subject.bounds(shard).await.unwrap().epoch);
    subject.reopen().await;
    subject.put(batch(shard, &numbered(3..6))).await.unwrap();
    let present = Some(subject.bounds(shard).await.unwrap().epoch);
    commit(subject, "g", &[(shard, Some(Commit { epoch: present, ..Commit::at(Offset(3)) }))]).await.unwrap();
    let expected = Commit { epoch: written_in, ..Commit::at(Offset(3)) };
    while subject.next_stage().await {
        assert_eq!(subject.group_commits("g").await.unwrap(), [(shard, expected.clone())]);
    }
}

async fn a_commit_is_all_or_nothing(subject: &mut Subject) {
    let [a, b] = subject.create("t", &[]).await;
    let oversized =
        Commit { metadata: "m".repeat(limits::COMMIT_METADATA_BYTES + 1), ..Commit::at(Offset(0)) };
    assert_fails(commit(subject, "g", &[(a, start()), (b, Some(oversized))]).await, TooLarge);
    assert_fails(commit(subject, "g", &[(a, start()), (ShardId(1 << 40), start())]).await, UnknownShard);
    for name in [String::new(), "g".repeat(limits::GROUP_NAME_BYTES + 1)] {
        assert_fails(commit(subject, &name, &[(a, start())]).await, InvalidName);
    }
    commit(subject, "g", &[]).await.unwrap();
    while subject.next_stage().await {
        assert_eq!(subject.groups().await, Ok(vec![]));
    }
}

async fn a_group_goes_with_its_last_commit(subject: &mut Subject) {
    let [a, b] = subject.create("t", &[]).await;
    for group in ["gone", "kept"] {
        commit(subject, group, &[(a, start()), (b, start())]).await.unwrap();
    }
    subject.cool().await;
    commit(subject, "gone", &[(a, None), (b, None)]).await.unwrap();
    commit(subject, "kept", &[(a, None)]).await.unwrap();
    while subject.next_stage().await {
        assert_eq!(subject.groups().await.unwrap(), ["kept"]);
        assert_eq!(places(subject, "kept").await, ["t/1=0"]);
        assert_eq!(subject.group_commits("gone").await, Ok(vec![]));
    }
}

async fn commits_go_with_their_topic(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    commit(subject, "g", &[(shard, start())]).await.unwrap();
    subject.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    subject.create::<1>("t", &[]).await;
    while subject.next_stage().await {
        assert_eq!(subject.groups().await, Ok(vec![]));
        assert_eq!(subject.group_commits("g").await, Ok(vec![]));
    }
}

async fn odd_group_names_stay_data(subject: &mut Subject) {
    subject.create::<1>("t", &[]).await;
    let longest = "g".repeat(limits::GROUP_NAME_BYTES);
    let mut all: Vec<_> = ODD.iter().copied().chain([&*longest]).collect();
    all.sort_unstable();
    subject.batch_write("t", "0", &numbered(0..all.len() as u64)).await.unwrap();
    for (offset, group) in (0..).zip(&all) {
        subject.commit_offset(group, "t", "0", Offset(offset)).await.unwrap();
    }
    while subject.next_stage().await {
        assert_eq!(subject.groups().await.unwrap(), all);
        for (offset, group) in (0..).zip(&all) {
            assert_eq!(places(subject, group).await, [format!("t/0={offset}")]);
        }
    }
}
