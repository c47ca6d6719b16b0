//! Members of both protocols that join, leave, miss replies and die, on a clock that the tests move.

use std::net::Ipv4Addr;

use bytes::Bytes;
use futures_util::FutureExt;

use super::*;
use crate::group::consumer_protocol::{self, CONSUMER};
use crate::group::messages::{PendingResponse, SyncResult};
use crate::group::{Group, JoinRequest, JoinResult, MemberMetadata, SyncRequest};

const SESSION: Duration = Duration::from_secs(45);
const REBALANCE: Duration = Duration::from_secs(60);
const ROOM: usize = 1 << 30;
const TOPIC: TopicId = TopicId(7);

struct Fixture {
    group: Group,
    partitions: u32,
    now: Instant,
    issued: u32,
}

/// A client that follows one of the protocols.
#[derive(Default)]
struct Consumer {
    id: String,
    instance_id: Option<String>,
    epoch: i32,
    owned: BTreeSet<u32>,
    classic: Option<Step>,
}

enum Step {
    Join,
    Joining(PendingResponse<JoinResult>),
    Syncing(PendingResponse<SyncResult>),
    Consuming,
}

impl Fixture {
    fn new(partitions: u32) -> Self {
        let now = Instant::now();
        Self { group: Group::new(now), partitions, now, issued: 0 }
    }

    fn found(&self) -> Found {
        Found {
            topics: [("t".to_owned(), Some(TopicInfo { id: TOPIC, partitions: self.partitions }))].into(),
            matches: None,
        }
    }

    fn consumer(&mut self) -> Consumer {
        self.issued += 1;
        Consumer { id: format!("m{}", self.issued), ..Consumer::default() }
    }

    fn send(&mut self, consumer: &Consumer, epoch: i32) -> Result<HeartbeatResult, Code> {
        let heartbeat = Heartbeat {
            member_id: consumer.id.clone(),
            epoch,
            instance_id: consumer.instance_id.clone(),
            rack_id: None,
            client_id: String::new(),
            host: Ipv4Addr::LOCALHOST.into(),
            user: None,
            session_timeout: SESSION,
            interval: Duration::from_secs(5),
            rebalance_timeout: Some(REBALANCE),
            names: Some(["t".to_owned()].into()),
            pattern: None,
            assignor: None,
            owned: Some(
                consumer.owned.iter().filter(|_| epoch != 0).map(|number| (TOPIC, *number)).collect(),
            ),
        };
        let outcome = self.group.consumer_heartbeat(heartbeat, self.found(), ROOM, self.now);
        self.group.settle(self.now);
        outcome.map_err(|error| error.code)
    }

    fn act(&mut self, consumer: &mut Consumer) {
        if consumer.classic.is_some() {
            return self.act_classic(consumer);
        }
        let result = self.send(consumer, consumer.epoch).ok();
        consumer.epoch = result.as_ref().map_or(0, |result| result.epoch);
        consumer.owned =
            result.and_then(|it| it.assignment).into_iter().flatten().map(|(_, number)| number).collect();
    }

    /// It is eager: it gives up everything when it joins. As a leader it deals the partitions out.
    fn act_classic(&mut self, consumer: &mut Consumer) {
        let now = self.now;
        let outcome = match consumer.classic.take().unwrap() {
            Step::Join => {
                consumer.owned.clear();
                let profile = MemberMetadata {
                    instance_id: consumer.instance_id.clone(),
                    client_id: String::new(),
                    host: Ipv4Addr::LOCALHOST.into(),
                    user: None,
                    session_timeout: SESSION,
                    rebalance_timeout: REBALANCE,
                    protocol_type: CONSUMER.to_owned(),
                    protocols: vec![(
                        "deal".to_owned(),
                        Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\0\0\0\0"),
                    )],
                };
                let request =
                    JoinRequest { member_id: consumer.id.clone(), asks_for_id_first: false, profile };
                if consumer.id.is_empty() {
                    consumer.id = self.consumer().id;
                }
                self.group.join(request, self.found(), &consumer.id, ROOM, now).map(Step::Joining)
            }
            Step::Joining(mut pending) => match (&mut pending).now_or_never() {
                None => Ok(Step::Joining(pending)),
                Some(joined) => joined.and_then(|joined| {
                    consumer.epoch = joined.generation;
                    let share =
                        |place| (place as u32..self.partitions).step_by(joined.members.len()).collect();
                    let shares = (0..joined.members.len()).map(|place| vec![("t".to_owned(), share(place))]);
                    let shares =
                        Vec::from_iter(shares.map(|share| consumer_protocol::encode_assignment(&share)));
                    let ids = joined.members.iter().map(|member| member.member_id.as_str());
                    let assignments = ids.zip(shares.iter().map(|share| &share[..])).collect();
                    let request = SyncRequest { assignments, ..SyncRequest::default() };
                    self.group.sync(consumer.caller(), &request, ROOM, now).map(Step::Syncing)
                }),
            },
            Step::Syncing(mut pending) => match (&mut pending).now_or_never() {
                None => Ok(Step::Syncing(pending)),
                Some(synced) => synced.map(|synced| {
                    let topics = consumer_protocol::assignment(&synced.assignment).unwrap_or_default();
                    consumer.owned = topics.into_iter().flat_map(|(_, numbers)| numbers).collect();
                    Step::Consuming
                }),
            },
            Step::Consuming => self.group.classic_heartbeat(consumer.caller(), now).map(|()| Step::Consuming),
        };
        if matches!(outcome, Err(Code::UnknownMemberId)) {
            consumer.id.clear();
            consumer.owned.clear();
        }
        consumer.classic = Some(outcome.unwrap_or(Step::Join));
        self.group.settle(now);
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.group.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            if !self.group.tick(self.now) {
                self.group = Group::new(self.now);
            }
            self.group.settle(self.now);
        }
        self.now = end;
    }

    fn run(&mut self, consumers: &mut [Consumer], seconds: u32) {
        for _ in 0..seconds {
            consumers.iter_mut().for_each(|consumer| self.act(consumer));
            self.pass(Duration::from_secs(1));
        }
    }

    fn restart(&mut self) {
        let records = self.group.records();
        let restored = if records.is_empty() {
            Group::new(self.now)
        } else {
            Group::restore(&records, self.now).unwrap()
        };
        assert_eq!(restored.records(), records);
        std::mem::replace(&mut self.group, restored).resign();
    }

    fn commit(&mut self, consumer: &Consumer, number: u32) -> Result<(), Code> {
        self.group.check_commit(consumer.caller(), &[(TOPIC, number)], self.now)
    }

    /// The partitions that consumers have and may commit, in order.
    fn in_force(&mut self, consumers: &[Consumer]) -> Vec<u32> {
        let owned = consumers
            .iter()
            .flat_map(|consumer| consumer.owned.iter().map(move |number| (consumer, *number)));
        let mut numbers =
            Vec::from_iter(owned.filter(|(it, number)| self.commit(it, *number).is_ok()).map(|(_, it)| it));
        numbers.sort_unstable();
        numbers
    }

    /// A stable group of two with two partitions each.
    fn of_two() -> (Self, [Consumer; 2]) {
        let mut fixture = Self::new(4);
        let mut consumers = [fixture.consumer(), fixture.consumer()];
        fixture.run(&mut consumers, 4);
        (fixture, consumers)
    }
}

impl Consumer {
    fn classic() -> Self {
        Self { classic: Some(Step::Join), ..Self::default() }
    }

    fn caller(&self) -> Caller<'_> {
        Caller::new(&self.id, self.instance_id.as_deref(), self.epoch)
    }
}

#[test]
fn a_partition_goes_to_its_next_member_only_once_the_last_has_given_it_up() {
    let mut fixture = Fixture::new(2);
    let [mut first, mut second] = [fixture.consumer(), fixture.consumer()];
    fixture.act(&mut first);
    fixture.act(&mut second);
    let told = fixture.send(&first, first.epoch).unwrap();
    assert_eq!((told.epoch, told.assignment.unwrap().len()), (first.epoch, 1));
    fixture.act(&mut second);
    assert_eq!((second.owned.len(), fixture.group.summary().state), (0, "Reconciling"));
    assert_eq!(fixture.commit(&first, 1), Ok(()));

    fixture.act(&mut first);
    fixture.act(&mut first);
    fixture.act(&mut second);
    assert_eq!((first.owned.len(), second.owned.len(), fixture.group.summary().state), (1, 1, "Stable"));
}

#[test]
fn a_commit_with_an_earlier_epoch_is_good_for_the_partitions_held_since_then() {
    let (mut fixture, [first, second]) = Fixture::of_two();
    fixture.send(&second, -1).unwrap();
    assert!(fixture.send(&first, first.epoch).unwrap().epoch > first.epoch);
    assert_eq!(fixture.commit(&first, *first.owned.first().unwrap()), Ok(()));
    assert_eq!(fixture.commit(&first, *second.owned.first().unwrap()), Err(Code::StaleMemberEpoch));
    assert_eq!(fixture.commit(&second, *second.owned.first().unwrap()), Err(Code::UnknownMemberId));
}

#[test]
fn a_member_that_missed_replies_goes_on_unless_it_claims_what_is_not_its_own() {
    let (mut fixture, [mut first, second]) = Fixture::of_two();
    for _ in 0..2 {
        fixture.partitions += 2;
        assert!(fixture.send(&first, first.epoch).unwrap().epoch > first.epoch);
    }
    first.owned.extend(&second.owned);
    assert_eq!(fixture.send(&first, first.epoch), Err(Code::FencedMemberEpoch));
    assert_eq!(fixture.send(&second, second.epoch + 9), Err(Code::FencedMemberEpoch));
}

#[test]
fn a_member_may_join_again_with_its_id_while_it_is_revoking() {
    let (mut fixture, [first, second]) = Fixture::of_two();
    let mut all = [first, second, fixture.consumer(), fixture.consumer()];
    fixture.run(&mut all[2..], 1);
    fixture.send(&all[0], all[0].epoch).unwrap();
    all[0].epoch = 0;
    fixture.run(&mut all, 4);
    assert!(all.iter().all(|consumer| consumer.owned.len() == 1));
}

#[test]
fn a_member_that_keeps_what_it_must_give_up_is_removed_though_it_heartbeats() {
    let mut fixture = Fixture::new(2);
    let [mut stuck, mut waiting] = [fixture.consumer(), fixture.consumer()];
    fixture.act(&mut stuck);
    for _ in 0..3 {
        fixture.act(&mut waiting);
        fixture.send(&stuck, stuck.epoch).unwrap();
        fixture.pass(REBALANCE / 3);
    }
    fixture.act(&mut waiting);
    assert_eq!((fixture.send(&stuck, stuck.epoch), waiting.owned.len()), (Err(Code::UnknownMemberId), 2));
}

#[test]
fn a_static_member_of_either_protocol_comes_back_to_its_partitions_and_a_duplicate_is_refused() {
    let mut fixture = Fixture::new(4);
    let pod = || Some("pod".to_owned());
    let mut consumers = [Consumer { instance_id: pod(), ..Consumer::classic() }, fixture.consumer()];
    fixture.run(&mut consumers, 10);
    let [mut last, other] = consumers;
    for _ in 0..2 {
        let mut next = Consumer { instance_id: pod(), ..fixture.consumer() };
        fixture.act(&mut next);
        assert_eq!((&next.owned, next.epoch), (&last.owned, other.epoch));
        assert_eq!(fixture.commit(&last, 0), Err(Code::FencedInstanceId));
        let duplicate = Consumer { instance_id: pod(), ..fixture.consumer() };
        assert_eq!(fixture.send(&duplicate, 0), Err(Code::UnreleasedInstanceId));
        fixture.send(&next, LEAVE_FOR_A_WHILE).unwrap();
        last = next;
    }
}

#[test]
fn a_group_rolls_from_one_protocol_to_the_other_and_back() {
    let mut fixture = Fixture::new(6);
    let mut consumers = [(); 3].map(|()| Consumer::classic());
    fixture.run(&mut consumers, 10);
    for (is_classic, group_type) in [(false, "consumer"), (true, "classic")] {
        for index in 0..3 {
            fixture.group.leave(&consumers[index].id, None, fixture.now).unwrap();
            fixture.group.settle(fixture.now);
            consumers[index] = if is_classic { Consumer::classic() } else { fixture.consumer() };
            fixture.run(&mut consumers, 15);
            assert_eq!(fixture.in_force(&consumers), [0, 1, 2, 3, 4, 5]);
            assert!(consumers.iter().all(|consumer| consumer.owned.len() == 2));
        }
        assert_eq!(fixture.group.summary().group_type, group_type);
    }
}

#[test]
fn a_restart_changes_nothing_for_either_protocol() {
    for classic_members in 0..=2 {
        let mut fixture = Fixture::new(4);
        let mut consumers = [0, 1]
            .map(|index| if index < classic_members { Consumer::classic() } else { fixture.consumer() });
        fixture.run(&mut consumers, 10);
        let view = |all: &[Consumer]| {
            Vec::from_iter(all.iter().map(|it| (it.id.clone(), it.epoch, it.owned.clone())))
        };
        let before = view(&consumers);
        fixture.restart();
        fixture.run(&mut consumers, 100);
        assert_eq!((view(&consumers), fixture.in_force(&consumers)), (before, vec![0, 1, 2, 3]));
    }
}

#[test]
fn whatever_happens_no_partition_has_two_consumers_and_the_group_settles() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fixture = Fixture::new(5);
        let mut consumers: Vec<Consumer> = Vec::new();
        for _ in 0..200 {
            let chosen = random.usize(..consumers.len().max(1));
            match random.u8(..30) {
                0 => consumers.push(fixture.consumer()),
                1 => consumers.push(if seed % 2 == 0 { Consumer::classic() } else { fixture.consumer() }),
                _ if consumers.is_empty() => {}
                2 => drop(consumers.swap_remove(chosen)),
                3 => {
                    let _ = fixture.group.leave(&consumers.swap_remove(chosen).id, None, fixture.now);
                    fixture.group.settle(fixture.now);
                }
                4 => fixture.pass(Duration::from_secs(random.u64(..30))),
                5 => fixture.restart(),
                6 if seed % 2 == 1 => fixture.partitions += 1,
                // The reply is lost.
                7 if consumers[chosen].classic.is_none() => {
                    drop(fixture.send(&consumers[chosen], consumers[chosen].epoch))
                }
                _ => fixture.act(&mut consumers[chosen]),
            }
            assert!(fixture.in_force(&consumers).windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}");
        }
        fixture.run(&mut consumers, 130);
        let all = if consumers.is_empty() { 0 } else { fixture.partitions };
        assert_eq!(fixture.in_force(&consumers), Vec::from_iter(0..all), "seed {seed}");
    }
}
