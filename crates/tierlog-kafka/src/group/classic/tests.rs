//! Members that join, leave and die in every state, on a clock that the tests move.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tierlog_server::GroupState;
use tokio::time::Instant;

use super::*;
use super::{EMPTY_TIME, INITIAL_REBALANCE_DELAY, REJOIN_TIME};
use crate::error::Code;
use crate::group::CONSUMER;
use crate::group::messages::{PendingResponse, SyncResult};
use crate::limits;

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(30);
const ROOM: usize = 1 << 30;

struct Fixture {
    group: ClassicGroup,
    now: Instant,
    issued: u32,
}

fn profile(instance_id: Option<&str>, protocols: &[&str]) -> MemberMetadata {
    MemberMetadata {
        instance_id: instance_id.map(str::to_owned),
        client_id: String::new(),
        host: Ipv4Addr::LOCALHOST.into(),
        user: None,
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: CONSUMER.to_owned(),
        protocols: protocols.iter().map(|name| (name.to_string(), Bytes::new())).collect(),
    }
}

fn answer<T>(pending: &mut PendingResponse<T>) -> Option<Result<T, Code>> {
    pending.now_or_never()
}

impl Fixture {
    fn new() -> Self {
        let now = Instant::now();
        Self { group: ClassicGroup::new(now, Duration::ZERO), now, issued: 0 }
    }

    /// A stable group of `m1`, which leads, and `m2`, in generation 2.
    fn of_two(second_instance: Option<&str>) -> Self {
        let mut fixture = Self::new();
        let _waits = [fixture.join("", None), fixture.join("", second_instance), fixture.join("m1", None)];
        fixture.sync("m1", 2, &["m1", "m2"]).unwrap();
        fixture
    }

    /// New members are named `m1`, `m2` and so on.
    fn try_join(
        &mut self,
        id: &str,
        asks_for_id_first: bool,
        profile: MemberMetadata,
    ) -> Result<PendingResponse<JoinResult>, Code> {
        if id.is_empty() {
            self.issued += 1;
        }
        let request = JoinRequest { member_id: id.to_owned(), asks_for_id_first, profile };
        self.group.join(request, &format!("m{}", self.issued), ROOM, self.now)
    }

    fn join(&mut self, id: &str, instance_id: Option<&str>) -> PendingResponse<JoinResult> {
        self.try_join(id, false, profile(instance_id, &["range"])).unwrap()
    }

    /// Each of `members` is assigned its place in that list.
    fn sync(
        &mut self,
        id: &str,
        generation: i32,
        members: &[&str],
    ) -> Result<PendingResponse<SyncResult>, Code> {
        let places = Vec::from_iter(0..=u8::MAX);
        let assignments = members.iter().copied().zip(places.chunks(1)).collect();
        let request = SyncRequest { assignments, ..SyncRequest::default() };
        self.group.sync(Caller::new(id, None, generation), &request, ROOM, self.now)
    }

    fn heartbeat(&mut self, id: &str, generation: i32) -> Result<(), Code> {
        self.group.heartbeat(Caller::new(id, None, generation), self.now)
    }

    /// Moves the clock as the coordinator does: from deadline to deadline.
    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.group.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            if !self.group.tick(self.now) {
                self.group = ClassicGroup::new(self.now, self.group.initial_delay);
            }
            assert!(self.group.next_deadline().is_none_or(|next| next > self.now), "a tick must move on");
        }
        self.now = end;
    }

    fn ids(&self) -> Vec<&str> {
        self.group.members().map(|(id, _)| id.as_str()).collect()
    }
}

#[test]
fn only_the_first_members_of_an_empty_group_wait_for_others() {
    let mut fixture = Fixture::new();
    fixture.group.initial_delay = INITIAL_REBALANCE_DELAY;
    let mut first = fixture.join("", None);
    fixture.pass(INITIAL_REBALANCE_DELAY / 2);
    let _second = fixture.join("", None);
    assert!(answer(&mut first).is_none());
    fixture.pass(INITIAL_REBALANCE_DELAY / 2);
    assert_eq!(answer(&mut first).unwrap().unwrap().members.len(), 2);

    fixture.group.leave("m2", None, fixture.now).unwrap();
    assert_eq!(answer(&mut fixture.join("m1", None)).unwrap().unwrap().generation, 2);
}

#[test]
fn a_member_that_was_only_given_its_id_holds_nobody_up() {
    let mut fixture = Fixture::of_two(None);
    assert_eq!(fixture.try_join("", true, profile(None, &["range"])).err(), Some(Code::MemberIdRequired));
    assert_eq!(fixture.heartbeat("m1", 2), Ok(()));
    fixture.group.leave("m2", None, fixture.now).unwrap();
    assert_eq!(answer(&mut fixture.join("m1", None)).unwrap().unwrap().generation, 3);
    fixture.pass(SESSION);
    assert_eq!(fixture.try_join("m3", true, profile(None, &["range"])).err(), Some(Code::UnknownMemberId));
}

#[test]
fn a_follower_that_joins_again_unchanged_starts_no_rebalance_but_the_leader_does() {
    let mut fixture = Fixture::of_two(None);
    assert_eq!(answer(&mut fixture.join("m2", None)).unwrap().unwrap().generation, 2);
    assert!(answer(&mut fixture.join("m1", None)).is_none());
    assert_eq!(fixture.heartbeat("m2", 2), Err(Code::RebalanceInProgress));
}

#[test]
fn a_changed_subscription_starts_a_rebalance_as_cooperative_assignors_need() {
    let mut fixture = Fixture::of_two(None);
    let mut changed = profile(None, &["range"]);
    changed.protocols = vec![("range".to_owned(), "owns less".into())];
    let mut waiting = fixture.try_join("m2", false, changed).unwrap();
    let leader = answer(&mut fixture.join("m1", None)).unwrap().unwrap();
    assert_eq!(
        (&leader.members[1].metadata[..], answer(&mut waiting).unwrap().unwrap().members),
        (&b"owns less"[..], vec![])
    );
}

#[test]
fn a_leader_that_never_syncs_is_dropped_though_it_heartbeats() {
    let mut fixture = Fixture::of_two(None);
    let _waits = [fixture.join("m1", None), fixture.join("m2", None)];
    let mut synced = fixture.sync("m2", 3, &[]).unwrap();
    for _ in 0..6 {
        assert_eq!(fixture.heartbeat("m1", 3), Ok(()));
        fixture.pass(REBALANCE / 6);
    }
    assert_eq!((answer(&mut synced), fixture.ids()), (Some(Err(Code::RebalanceInProgress)), vec!["m2"]));
}

#[test]
fn a_late_member_is_dropped_unless_it_is_static() {
    for (instance, expected) in [(None, vec!["m1"]), (Some("pod"), vec!["m1", "m2"])] {
        let mut fixture = Fixture::of_two(instance);
        let mut waiting = fixture.join("m1", None);
        for _ in 0..6 {
            assert_eq!(fixture.heartbeat("m2", 2), Err(Code::RebalanceInProgress));
            fixture.pass(REBALANCE / 6);
        }
        assert_eq!(
            (answer(&mut waiting).unwrap().unwrap().members.len(), fixture.ids()),
            (expected.len(), expected)
        );
    }
}

#[test]
fn a_new_member_that_disconnected_is_left_out_of_the_generation() {
    let mut fixture = Fixture::of_two(None);
    drop(fixture.join("", None));
    let _waits = [fixture.join("m1", None), fixture.join("m2", None)];
    assert_eq!((fixture.group.state(), fixture.ids()), (GroupState::CompletingRebalance, vec!["m1", "m2"]));
}

#[test]
fn a_static_member_that_restarts_with_other_topics_starts_a_rebalance() {
    let mut fixture = Fixture::of_two(Some("pod"));
    let mut other = profile(Some("pod"), &["range"]);
    other.protocols = vec![("range".to_owned(), Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t"))];
    let mut first = fixture.try_join("", false, other.clone()).unwrap();
    assert_eq!(fixture.group.state(), GroupState::PreparingRebalance);
    let _second = fixture.try_join("", false, other).unwrap();
    assert_eq!((answer(&mut first), fixture.ids()), (Some(Err(Code::FencedInstanceId)), vec!["m1", "m4"]));
}

#[test]
fn the_assignor_is_the_favourite_among_those_that_all_have() {
    let mut fixture = Fixture::new();
    let offers: [&[&str]; 3] = [&["old", "a", "b"], &["new", "b", "a"], &["b", "a", "old"]];
    let _waits = offers.map(|protocols| fixture.try_join("", false, profile(None, protocols)));
    assert_eq!(
        fixture.try_join("", false, profile(None, &["old"])).err(),
        Some(Code::InconsistentGroupProtocol)
    );
    let mut last = fixture.try_join("m1", false, profile(None, &["old", "a", "b", "c"])).unwrap();
    assert_eq!(answer(&mut last).unwrap().unwrap().protocol, "b");
}

#[test]
fn survivors_are_waited_for_only_until_the_first_generation() {
    let mut fixture = Fixture::new();
    let survivor = |id| Caller::new(id, None, 7);
    assert!(fixture.group.expect_survivor(survivor("a"), fixture.now));
    let mut first = fixture.join("a", None);
    fixture.pass(REJOIN_TIME / 2);
    assert!(fixture.group.expect_survivor(survivor("b"), fixture.now));
    let _second = fixture.join("b", None);
    fixture.pass(REJOIN_TIME / 2);
    let joined = answer(&mut first).unwrap().unwrap();
    assert_eq!((joined.generation, joined.members.len()), (8, 2));
    assert!(!fixture.group.expect_survivor(survivor("late"), fixture.now));
}

#[test]
fn members_that_wait_are_sent_to_the_new_coordinator() {
    let mut fixture = Fixture::of_two(None);
    let mut waiting = fixture.join("", None);
    assert_eq!(answer(&mut waiting), None);
    fixture.group.resign();
    assert_eq!(answer(&mut waiting), Some(Err(Code::NotCoordinator)));
}

#[test]
fn members_and_their_bytes_are_bounded() {
    let mut fixture = Fixture::new();
    let request =
        JoinRequest { member_id: String::new(), asks_for_id_first: false, profile: profile(None, &["a"]) };
    assert_eq!(fixture.group.join(request, "m", 100, fixture.now).err(), Some(Code::GroupMaxSizeReached));
    let requests = std::iter::repeat_with(|| fixture.try_join("", true, profile(None, &["a"])).err());
    assert_eq!(
        requests.take_while(|code| *code == Some(Code::MemberIdRequired)).count(),
        limits::GROUP_MEMBERS
    );
    assert!(fixture.try_join("m1", true, profile(None, &["a"])).is_ok());
}

#[test]
fn an_empty_group_is_forgotten() {
    let mut fixture = Fixture::of_two(None);
    fixture.pass(SESSION);
    assert_eq!((fixture.group.state(), fixture.group.tick(fixture.now)), (GroupState::Empty, true));
    assert!(!fixture.group.tick(fixture.now + EMPTY_TIME));
}

/// A client that follows the protocol.
struct Consumer {
    instance_id: Option<String>,
    id: String,
    generation: i32,
    step: Step,
}

enum Step {
    Join,
    Joining(PendingResponse<JoinResult>),
    Syncing(PendingResponse<SyncResult>),
    Consuming(Bytes),
}

impl Consumer {
    fn act(&mut self, fixture: &mut Fixture) {
        let outcome = match &mut self.step {
            Step::Join => {
                let outcome =
                    fixture.try_join(&self.id, true, profile(self.instance_id.as_deref(), &["range"]));
                if self.id.is_empty() {
                    self.id = format!("m{}", fixture.issued);
                }
                outcome.map(Step::Joining)
            }
            Step::Joining(pending) => {
                let Some(outcome) = answer(pending) else { return };
                outcome.and_then(|joined| {
                    self.generation = joined.generation;
                    let members: Vec<_> =
                        joined.members.iter().map(|member| member.member_id.as_str()).collect();
                    fixture.sync(&self.id, joined.generation, &members).map(Step::Syncing)
                })
            }
            Step::Syncing(pending) => {
                let Some(outcome) = answer(pending) else { return };
                outcome.map(|synced| Step::Consuming(synced.assignment))
            }
            Step::Consuming(assignment) => {
                fixture.heartbeat(&self.id, self.generation).map(|()| Step::Consuming(assignment.clone()))
            }
        };
        if matches!(outcome, Err(Code::UnknownMemberId)) {
            self.id.clear();
        }
        self.step = outcome.unwrap_or(Step::Join);
    }
}

/// The assignments of those that would be allowed to commit.
fn assignments_in_force(fixture: &mut Fixture, consumers: &[Consumer]) -> Vec<Bytes> {
    let owned = consumers.iter().filter_map(|consumer| match &consumer.step {
        Step::Consuming(assignment) => {
            let caller = Caller::new(&consumer.id, None, consumer.generation);
            fixture.group.check_commit(caller, fixture.now).is_ok().then(|| assignment.clone())
        }
        _ => None,
    });
    let mut owned: Vec<_> = owned.collect();
    owned.sort();
    owned
}

#[test]
fn whatever_members_do_no_partition_has_two_consumers_and_the_group_settles() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fixture = Fixture::new();
        let mut consumers = Vec::new();
        let has_crashes = seed % 2 == 0;
        for _ in 0..150 {
            let chosen = random.usize(..consumers.len().max(1));
            match random.u8(..20) {
                0..=1 => {
                    let instance_id = random.bool().then(|| format!("pod-{}", random.u8(..3)));
                    consumers
                        .retain(|old: &Consumer| instance_id.is_none() || old.instance_id != instance_id);
                    consumers.push(Consumer {
                        instance_id,
                        id: String::new(),
                        generation: -1,
                        step: Step::Join,
                    });
                }
                _ if consumers.is_empty() => {}
                2 => {
                    let Consumer { id, instance_id, .. } = consumers.swap_remove(chosen);
                    let _ = fixture.group.leave(&id, instance_id.as_deref(), fixture.now);
                }
                3 if has_crashes => drop(consumers.swap_remove(chosen)),
                4 if has_crashes => fixture.pass(Duration::from_secs(random.u64(..20))),
                5 => consumers[chosen].step = Step::Join,
                _ => consumers[chosen].act(&mut fixture),
            }
            assert!(
                assignments_in_force(&mut fixture, &consumers).windows(2).all(|pair| pair[0] != pair[1]),
                "seed {seed}"
            );
        }
        // With nobody dead it settles with no time passing. The dead cost a session, and a rebalance another.
        for _ in 0..30 {
            for consumer in &mut consumers {
                consumer.act(&mut fixture);
            }
            fixture.pass(if has_crashes { Duration::from_secs(1) } else { Duration::ZERO });
        }
        let expected: Vec<_> = (0..consumers.len() as u8).map(|place| Bytes::from(vec![place])).collect();
        assert_eq!(assignments_in_force(&mut fixture, &consumers), expected, "seed {seed}");
    }
}
