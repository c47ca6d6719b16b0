//! Members that join, leave and die in every state, on a clock that the tests move.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tierlog_server::GroupState::*;
use tokio::time::Instant;

use super::machine::{EMPTY_TIME, GATHER_TIME, REGROUP_TIME};
use super::messages::{Awaited, Share};
use super::*;
use crate::limits;
use crate::refusal::Code;

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(30);
const ROOM: usize = 1 << 30;

struct World {
    group: Group,
    now: Instant,
    issued: u32,
}

fn profile(instance_id: Option<&str>, protocols: &[&str]) -> Profile {
    Profile {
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

fn answer<T>(awaited: &mut Awaited<T>) -> Option<Result<T, Code>> {
    awaited.now_or_never()
}

impl World {
    fn new() -> Self {
        let now = Instant::now();
        Self { group: Group::new(now, Duration::ZERO), now, issued: 0 }
    }

    /// A stable group of `m1`, which leads, and `m2`, in generation 2.
    fn of_two(second_instance: Option<&str>) -> Self {
        let mut world = Self::new();
        let _waits = [world.join("", None), world.join("", second_instance), world.join("m1", None)];
        world.sync("m1", 2, &["m1", "m2"]).unwrap();
        world
    }

    /// New members are named `m1`, `m2` and so on.
    fn offer(
        &mut self,
        id: &str,
        asks_for_id_first: bool,
        profile: Profile,
    ) -> Result<Awaited<Joined>, Code> {
        self.issued += u32::from(id.is_empty());
        let candidate = Candidate { member_id: id.to_owned(), asks_for_id_first, profile };
        self.group.join(candidate, &format!("m{}", self.issued), ROOM, self.now)
    }

    fn join(&mut self, id: &str, instance_id: Option<&str>) -> Awaited<Joined> {
        self.offer(id, false, profile(instance_id, &["range"])).unwrap()
    }

    /// Each of `members` is assigned its place in that list.
    fn sync(&mut self, id: &str, generation: i32, members: &[&str]) -> Result<Awaited<Share>, Code> {
        let places = Vec::from_iter(0..=u8::MAX);
        let assignments = members.iter().copied().zip(places.chunks(1)).collect();
        let proposal = Proposal { assignments, ..Proposal::default() };
        self.group.sync(Caller::new(id, None, generation), &proposal, ROOM, self.now)
    }

    fn beat(&mut self, id: &str, generation: i32) -> Result<(), Code> {
        self.group.heartbeat(Caller::new(id, None, generation), self.now)
    }

    /// Moves the clock as the coordinator does: from deadline to deadline.
    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.group.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            if !self.group.tick(self.now) {
                self.group = Group::new(self.now, self.group.gather_time);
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
    let mut world = World::new();
    world.group.gather_time = GATHER_TIME;
    let mut first = world.join("", None);
    world.pass(GATHER_TIME / 2);
    let _second = world.join("", None);
    assert!(answer(&mut first).is_none());
    world.pass(GATHER_TIME / 2);
    assert_eq!(answer(&mut first).unwrap().unwrap().members.len(), 2);

    world.group.leave("m2", None, world.now).unwrap();
    assert_eq!(answer(&mut world.join("m1", None)).unwrap().unwrap().generation, 2);
}

#[test]
fn a_member_that_was_only_given_its_id_holds_nobody_up() {
    let mut world = World::of_two(None);
    assert_eq!(world.offer("", true, profile(None, &["range"])).err(), Some(Code::MemberIdRequired));
    assert_eq!(world.beat("m1", 2), Ok(()));
    world.group.leave("m2", None, world.now).unwrap();
    assert_eq!(answer(&mut world.join("m1", None)).unwrap().unwrap().generation, 3);
    world.pass(SESSION);
    assert_eq!(world.offer("m3", true, profile(None, &["range"])).err(), Some(Code::UnknownMemberId));
}

#[test]
fn a_follower_that_joins_again_unchanged_starts_no_rebalance_but_the_leader_does() {
    let mut world = World::of_two(None);
    assert_eq!(answer(&mut world.join("m2", None)).unwrap().unwrap().generation, 2);
    assert!(answer(&mut world.join("m1", None)).is_none());
    assert_eq!(world.beat("m2", 2), Err(Code::RebalanceInProgress));
}

#[test]
fn a_changed_subscription_starts_a_rebalance_as_cooperative_assignors_need() {
    let mut world = World::of_two(None);
    let mut changed = profile(None, &["range"]);
    changed.protocols[0].1 = "owns less".into();
    let mut waiting = world.offer("m2", false, changed).unwrap();
    let leader = answer(&mut world.join("m1", None)).unwrap().unwrap();
    assert_eq!(
        (&leader.members[1].2[..], answer(&mut waiting).unwrap().unwrap().members),
        (&b"owns less"[..], vec![])
    );
}

#[test]
fn a_leader_that_never_syncs_is_dropped_though_it_heartbeats() {
    let mut world = World::of_two(None);
    let _waits = [world.join("m1", None), world.join("m2", None)];
    let mut share = world.sync("m2", 3, &[]).unwrap();
    for _ in 0..6 {
        assert_eq!(world.beat("m1", 3), Ok(()));
        world.pass(REBALANCE / 6);
    }
    assert_eq!((answer(&mut share), world.ids()), (Some(Err(Code::RebalanceInProgress)), vec!["m2"]));
}

#[test]
fn a_late_member_is_dropped_unless_it_is_static() {
    for (instance, expected) in [(None, vec!["m1"]), (Some("pod"), vec!["m1", "m2"])] {
        let mut world = World::of_two(instance);
        let mut waiting = world.join("m1", None);
        for _ in 0..6 {
            assert_eq!(world.beat("m2", 2), Err(Code::RebalanceInProgress));
            world.pass(REBALANCE / 6);
        }
        assert_eq!(
            (answer(&mut waiting).unwrap().unwrap().members.len(), world.ids()),
            (expected.len(), expected)
        );
    }
}

#[test]
fn a_new_member_that_hung_up_is_left_out_of_the_generation() {
    let mut world = World::of_two(None);
    drop(world.join("", None));
    let _waits = [world.join("m1", None), world.join("m2", None)];
    assert_eq!((world.group.state(), world.ids()), (CompletingRebalance, vec!["m1", "m2"]));
}

#[test]
fn a_static_member_that_restarts_with_other_topics_starts_a_rebalance() {
    let mut world = World::of_two(Some("pod"));
    let mut other = profile(Some("pod"), &["range"]);
    other.protocols[0].1 = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t");
    let mut first = world.offer("", false, other.clone()).unwrap();
    assert_eq!(world.group.state(), PreparingRebalance);
    let _second = world.offer("", false, other).unwrap();
    assert_eq!((answer(&mut first), world.ids()), (Some(Err(Code::FencedInstanceId)), vec!["m1", "m4"]));
}

#[test]
fn the_assignor_is_the_favourite_among_those_that_all_have() {
    let mut world = World::new();
    let offers: [&[&str]; 3] = [&["old", "a", "b"], &["new", "b", "a"], &["b", "a", "old"]];
    let _waits = offers.map(|protocols| world.offer("", false, profile(None, protocols)));
    assert_eq!(world.offer("", false, profile(None, &["old"])).err(), Some(Code::InconsistentGroupProtocol));
    let mut last = world.offer("m1", false, profile(None, &["old", "a", "b", "c"])).unwrap();
    assert_eq!(answer(&mut last).unwrap().unwrap().protocol, "b");
}

#[test]
fn survivors_are_waited_for_only_until_the_first_generation() {
    let mut world = World::new();
    let survivor = |id| Caller::new(id, None, 7);
    assert!(world.group.expect_survivor(survivor("a"), world.now));
    let mut first = world.join("a", None);
    world.pass(REGROUP_TIME / 2);
    assert!(world.group.expect_survivor(survivor("b"), world.now));
    let _second = world.join("b", None);
    world.pass(REGROUP_TIME / 2);
    let joined = answer(&mut first).unwrap().unwrap();
    assert_eq!((joined.generation, joined.members.len()), (8, 2));
    assert!(!world.group.expect_survivor(survivor("late"), world.now));
}

#[test]
fn members_that_wait_are_sent_to_the_new_coordinator() {
    let mut world = World::of_two(None);
    let mut waiting = world.join("", None);
    assert_eq!(answer(&mut waiting), None);
    world.group.resign();
    assert_eq!(answer(&mut waiting), Some(Err(Code::NotCoordinator)));
}

#[test]
fn members_and_their_bytes_are_bounded() {
    let mut world = World::new();
    let candidate =
        Candidate { member_id: String::new(), asks_for_id_first: false, profile: profile(None, &["a"]) };
    assert_eq!(world.group.join(candidate, "m", 100, world.now).err(), Some(Code::GroupMaxSizeReached));
    let invitations = std::iter::repeat_with(|| world.offer("", true, profile(None, &["a"])).err());
    assert_eq!(
        invitations.take_while(|code| *code == Some(Code::MemberIdRequired)).count(),
        limits::GROUP_MEMBERS
    );
    assert!(world.offer("m1", true, profile(None, &["a"])).is_ok());
}

#[test]
fn an_empty_group_is_forgotten() {
    let mut world = World::of_two(None);
    world.pass(SESSION);
    assert_eq!((world.group.state(), world.group.tick(world.now)), (Empty, true));
    assert!(!world.group.tick(world.now + EMPTY_TIME));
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
    Joining(Awaited<Joined>),
    Syncing(Awaited<Share>),
    Owning(Bytes),
}

impl Consumer {
    fn act(&mut self, world: &mut World) {
        let outcome = match &mut self.step {
            Step::Join => {
                let outcome = world.offer(&self.id, true, profile(self.instance_id.as_deref(), &["range"]));
                if self.id.is_empty() {
                    self.id = format!("m{}", world.issued);
                }
                outcome.map(Step::Joining)
            }
            Step::Joining(awaited) => {
                let Some(outcome) = answer(awaited) else { return };
                outcome.and_then(|joined| {
                    self.generation = joined.generation;
                    let members: Vec<_> = joined.members.iter().map(|member| member.0.as_str()).collect();
                    world.sync(&self.id, joined.generation, &members).map(Step::Syncing)
                })
            }
            Step::Syncing(awaited) => {
                let Some(outcome) = answer(awaited) else { return };
                outcome.map(|share| Step::Owning(share.assignment))
            }
            Step::Owning(share) => {
                world.beat(&self.id, self.generation).map(|()| Step::Owning(share.clone()))
            }
        };
        if matches!(outcome, Err(Code::UnknownMemberId)) {
            self.id.clear();
        }
        self.step = outcome.unwrap_or(Step::Join);
    }
}

/// The shares of those that would be allowed to commit.
fn owners(world: &mut World, consumers: &[Consumer]) -> Vec<Bytes> {
    let owned = consumers.iter().filter_map(|consumer| match &consumer.step {
        Step::Owning(share) => {
            let caller = Caller::new(&consumer.id, None, consumer.generation);
            world.group.check_commit(caller, world.now).is_ok().then(|| share.clone())
        }
        _ => None,
    });
    let mut owned: Vec<_> = owned.collect();
    owned.sort();
    owned
}

#[test]
fn whatever_members_do_no_share_has_two_owners_and_the_group_settles() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new();
        let mut consumers = Vec::new();
        let has_deaths = seed % 2 == 0;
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
                    let _ = world.group.leave(&id, instance_id.as_deref(), world.now);
                }
                3 if has_deaths => drop(consumers.swap_remove(chosen)),
                4 if has_deaths => world.pass(Duration::from_secs(random.u64(..20))),
                5 => consumers[chosen].step = Step::Join,
                _ => consumers[chosen].act(&mut world),
            }
            assert!(owners(&mut world, &consumers).windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}");
        }
        // With nobody dead it settles with no time passing. The dead cost a session, and a rebalance another.
        for _ in 0..30 {
            consumers.iter_mut().for_each(|consumer| consumer.act(&mut world));
            world.pass(Duration::from_secs(has_deaths.into()));
        }
        let expected: Vec<_> = (0..consumers.len() as u8).map(|place| Bytes::from(vec![place])).collect();
        assert_eq!(owners(&mut world, &consumers), expected, "seed {seed}");
    }
}
