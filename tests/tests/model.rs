//! Senders, the codec, the table and a copy of it, held against a plain list of every promise made.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use closedts_receiver::{Basis, Ingest, WatchEnded};
use closedts_sender::Publisher;
use closedts_tests::{
    pipeline::{Follower, Stream, Wakes, next_update, publisher_with, tiny_sizes},
    promise::{Draft, GLOBAL, REGIONAL, promise},
};
use closedts_wire::{
    Lai, NodeId, Promise, RangeId, Sizes, Timestamp, api,
    feed::{Consumer, Feeding, Subscription},
};
use futures_util::{StreamExt, stream::BoxStream};
use proptest::{collection::vec, prelude::*};

const RANGES: u64 = 4;
const FOLLOWER: u64 = 9;

/// The contract, read literally: every Promise visits every range.
#[derive(Clone, Default)]
struct Naive {
    leases: BTreeMap<u64, u64>,
    /// The declaration, the last LAI, and whether it is inactive.
    ranges: BTreeMap<u64, (api::Range, u64, bool)>,
    closed: BTreeMap<String, u64>,
}

impl Naive {
    /// The (range, LAI, T) that are promised, or `None` if the Promise is bad.
    fn apply(&mut self, promise: &api::Promise) -> Option<Vec<(u64, u64, u64)>> {
        let mut made = Vec::new();
        self.leases.extend(promise.leases.iter().map(|lease| (lease.lease_id, lease.expiration)));
        self.ranges.retain(|id, _| !promise.dropped.contains(id));
        for range in &promise.ranges {
            let lai = self.ranges.get(&range.range_id).map_or(0, |old| old.1);
            self.ranges.insert(range.range_id, (range.clone(), lai, false));
        }
        for active in &promise.active {
            let (range, lai, inactive) = self.ranges.get_mut(&active.range_id)?;
            *inactive = false;
            if active.closed != 0 {
                *lai = Some(active.lai).filter(|new| new >= lai)?;
                let expiration = self.leases.get(&range.lease_id).unwrap_or(&0);
                made.push((range.range_id, *lai, active.closed.min(expiration.saturating_sub(1))));
            }
        }
        for named in &promise.inactive {
            let in_both = promise.active.iter().any(|active| active.range_id == named.range_id);
            let (_, lai, inactive) = self.ranges.get_mut(&named.range_id).filter(|_| !in_both)?;
            (*lai, *inactive) = (Some(named.lai).filter(|new| new >= lai)?, true);
        }
        self.closed.extend(promise.closed.clone());
        made.extend(self.standing());
        let passed = self.closed.values().min().copied().unwrap_or(0);
        self.leases
            .retain(|id, end| *end >= passed || self.ranges.values().any(|r| r.0.lease_id == *id));
        Some(made)
    }

    fn standing(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        self.ranges.iter().filter_map(|(&id, (range, lai, inactive))| {
            let closed = *self.closed.get(&range.policy)?;
            (*inactive && closed < *self.leases.get(&range.lease_id)?).then_some((id, *lai, closed))
        })
    }

    fn is_followed(&self, id: u64) -> bool {
        let followers = &self.ranges[&id].0.followers;
        followers.is_empty() || followers.contains(&FOLLOWER)
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Each item is a kind of entry, a range and two small numbers.
    Publish(usize, Vec<(u8, u64, u64, u64)>),
    IdleTicks(usize),
    NewCall(usize),
    Reconnect(usize),
    Deliver(usize),
    DeliverOneFrame(usize),
    /// Readies a frame for a stream that is behind, and leaves it in the queue.
    CatchUp(usize),
    Follow,
    FollowOneUpdate,
    FollowAnew,
    Sweep,
    Apply(u64, u64),
    Remove(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let sender = || 0..2usize;
    prop_oneof![
        24 => (sender(), vec((0..10u8, 0..RANGES, 0..4u64, 0..60u64), 0..5)).prop_map(|(s, e)| Step::Publish(s, e)),
        1 => sender().prop_map(Step::IdleTicks),
        1 => sender().prop_map(Step::NewCall),
        1 => sender().prop_map(Step::Reconnect),
        4 => sender().prop_map(Step::Deliver),
        10 => sender().prop_map(Step::DeliverOneFrame),
        2 => sender().prop_map(Step::CatchUp),
        3 => Just(Step::Follow),
        6 => Just(Step::FollowOneUpdate),
        1 => Just(Step::FollowAnew),
        1 => Just(Step::Sweep),
        6 => (0..RANGES, 0..3u64).prop_map(|(range, by)| Step::Apply(range, by)),
        1 => (0..RANGES).prop_map(Step::Remove),
    ]
}

fn sizes() -> impl Strategy<Value = Sizes> {
    let tiny = vec(1..=4usize, 6).prop_map(|mut sizes| tiny_sizes(|| sizes.pop().unwrap()));
    prop_oneof![1 => Just(Sizes::default()), 3 => tiny]
}

struct World {
    sizes: Sizes,
    senders: Vec<(Naive, Publisher, Stream)>,
    follower: Follower,
    copy: (Ingest, Subscription),
    now: u64,
    made: Vec<(u64, u64, u64)>,
    /// Those made while the follower was in the range's audience.
    addressed: Vec<(u64, u64, u64)>,
    /// The applied LAI, and the closed timestamps that were last seen in the table and its copy.
    replicas: BTreeMap<u64, (u64, [u64; 2])>,
    watch: Option<Watch>,
}

/// A watch of the replicas that the table had when it began.
struct Watch {
    ranges: Vec<RangeId>,
    items: BoxStream<'static, Result<Timestamp, WatchEnded>>,
    last: u64,
    /// Those since it was last found to have no item.
    wakes: Option<Arc<Wakes>>,
}

impl World {
    fn new(sizes: Sizes) -> Self {
        let sender = |id| {
            let mut publisher = publisher_with(sizes);
            let stream = Stream::new(&mut publisher, id, FOLLOWER).with_frame(sizes.frame);
            (Naive::default(), publisher, stream)
        };
        let mut follower = Follower::new(sizes);
        let copy = (Ingest::default(), follower.receiver.feed().subscribe(Consumer::Local));
        Self {
            sizes,
            senders: (0..2).map(sender).collect(),
            follower,
            copy,
            now: 1,
            made: vec![],
            addressed: vec![],
            replicas: BTreeMap::new(),
            watch: None,
        }
    }

    fn draft(&mut self, sender: usize, entries: &[(u8, u64, u64, u64)]) -> Draft {
        self.now += 1;
        let (now, known) = (self.now, &self.senders[sender].0.ranges);
        entries.iter().fold(promise(), |draft, &(kind, range, small, large)| {
            let lai = (known.get(&range).map_or(0, |range| range.1) + small)
                .saturating_sub(u64::from(large == 0));
            let followers = [&[][..], &[FOLLOWER, 3], &[FOLLOWER], &[3]][small as usize];
            match kind {
                0 => draft.lease(small % 2, now + large),
                1 => draft.dropped(range),
                2 | 3 => draft
                    .range(range, [REGIONAL, GLOBAL][large as usize / 30], large % 2)
                    .followers(followers)
                    .inactive(range, lai),
                4 => draft.active_at(range, lai, (now + large) * (large % 2)),
                5 | 6 => draft.inactive(range, lai),
                7 => draft.range(range, REGIONAL, small % 2),
                8 => draft.close(now),
                _ => draft.close_policy(GLOBAL, now + 10),
            }
        })
    }

    fn run(&mut self, step: &Step) {
        match *step {
            Step::Publish(sender, ref entries) => {
                let draft = self.draft(sender, entries);
                let (naive, publisher, _) = &mut self.senders[sender];
                let mut next = naive.clone();
                let made = next.apply(&draft.0);
                assert_eq!(
                    publisher.handle_reply(draft.into_reply(), Timestamp::NONE).is_ok(),
                    made.is_some()
                );
                if let Some(made) = made {
                    *naive = next;
                    self.addressed.extend(made.iter().filter(|made| naive.is_followed(made.0)));
                    self.made.extend(made);
                }
            }
            Step::IdleTicks(sender) => {
                (0..20).for_each(|_| self.run(&Step::Publish(sender, vec![(8, 0, 0, 0)])))
            }
            Step::NewCall(sender) => {
                self.senders[sender].0 = Naive::default();
                drop(self.senders[sender].1.restart());
            }
            Step::Reconnect(sender) => {
                let (_, publisher, stream) = &mut self.senders[sender];
                publisher.feed().unsubscribe(stream.subscription);
                *stream =
                    Stream::new(publisher, sender as u64, FOLLOWER).with_frame(self.sizes.frame);
                self.follower.receiver.restart(NodeId(sender as u64));
            }
            Step::Deliver(sender) => {
                let (_, publisher, stream) = &mut self.senders[sender];
                stream.flush(publisher, &mut self.follower.receiver);
            }
            Step::DeliverOneFrame(sender) => {
                let (_, publisher, stream) = &mut self.senders[sender];
                stream.step(publisher, &mut self.follower.receiver);
            }
            Step::CatchUp(sender) => {
                let (_, publisher, stream) = &mut self.senders[sender];
                publisher.catch_up(stream.subscription);
            }
            Step::Follow => while self.follow_one_update() {},
            Step::FollowOneUpdate => _ = self.follow_one_update(),
            Step::FollowAnew => {
                self.follower.receiver.feed().unsubscribe(self.copy.1);
                self.copy.0.restart_all();
                self.copy.1 = self.follower.receiver.feed().subscribe(Consumer::Local);
            }
            Step::Sweep => {
                self.follower.sweep();
                self.copy.0.sweep();
            }
            Step::Apply(range, by) => {
                let (lai, _) = self.replicas.entry(range).or_default();
                *lai += by;
                for table in [self.follower.table(), self.copy.0.table()] {
                    table
                        .report(RangeId(range), Promise { lai: Lai(*lai), closed: Timestamp::NONE })
                        .unwrap();
                }
            }
            Step::Remove(range) => {
                self.replicas.remove(&range);
                for table in [self.follower.table(), self.copy.0.table()] {
                    table.replica(RangeId(range)).inspect(|&replica| drop(table.remove(replica)));
                }
            }
        }
        self.check_safety();
        self.check_watch();
    }

    /// It is woken for each rise of the lowest closed timestamp, and gives exactly that.
    fn check_watch(&mut self) {
        if self.watch.is_none() && self.replicas.len() > 1 {
            let ranges: Vec<_> = self.replicas.keys().copied().map(RangeId).collect();
            let items = self.follower.table().watch(&ranges, Basis::Resolved).boxed();
            self.watch = Some(Watch { ranges, items, last: 0, wakes: None });
        }
        let Some(Watch { ranges, items, last, wakes }) = &mut self.watch else { return };
        let closed = |range: &RangeId| self.replicas.get(&range.0).map(|replica| replica.1[0]);
        let lowest = ranges.iter().map(closed).min().flatten();
        let expected = match lowest {
            None => Poll::Ready(None),
            Some(lowest) if lowest > *last => Poll::Ready(Some(lowest)),
            Some(_) => Poll::Pending,
        };
        let was_woken = wakes.take().is_none_or(|wakes| wakes.count() > 0);
        assert!(was_woken || expected.is_pending(), "the watch missed {lowest:?}");
        let fresh = Arc::new(Wakes::default());
        let item = items.poll_next_unpin(&mut Context::from_waker(&Waker::from(fresh.clone())));
        assert_eq!(item.map(|item| item.unwrap().ok().map(|closed| closed.0)), expected);
        match expected {
            Poll::Pending => *wakes = Some(fresh),
            Poll::Ready(Some(lowest)) => *last = lowest,
            Poll::Ready(None) => self.watch = None,
        }
    }

    fn follow_one_update(&mut self) -> bool {
        let update = next_update(&mut self.follower.receiver, self.copy.1);
        update.map(|update| self.copy.0.handle_update(update).unwrap()).is_some()
    }

    fn check_safety(&mut self) {
        for (range, (applied, before)) in self.replicas.clone() {
            let now = [self.follower.table(), self.copy.0.table()]
                .map(|table| table.closed(table.replica(RangeId(range)).unwrap()).unwrap().0);
            for (before, now) in before.into_iter().zip(now) {
                assert!(
                    now <= best(&self.made, range, applied),
                    "range {range} closed {now}, which was never promised"
                );
                assert!(now >= before, "range {range} went down");
            }
            self.replicas.insert(range, (applied, now));
        }
    }

    fn deliver_all(&mut self) {
        [Step::Deliver(0), Step::Deliver(1), Step::Follow].iter().for_each(|step| self.run(step));
    }
}

fn best(promises: &[(u64, u64, u64)], range: u64, applied: u64) -> u64 {
    promises
        .iter()
        .filter(|made| made.0 == range && made.1 <= applied)
        .map(|made| made.2)
        .max()
        .unwrap_or(0)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn whatever_is_lost_nothing_unpromised_closes_and_the_newest_state_arrives(sizes in sizes(), steps in vec(step(), 0..200)) {
        let mut world = World::new(sizes);
        steps.iter().for_each(|step| world.run(step));
        world.deliver_all();
        (0..RANGES).for_each(|range| world.run(&Step::Apply(range, 10_000)));
        for (range, _, closed) in world.senders.iter().flat_map(|(naive, ..)| naive.standing().filter(|made| naive.is_followed(made.0))) {
            prop_assert!(world.replicas[&range].1.iter().all(|&seen| seen >= closed));
        }
    }

    #[test]
    fn a_follower_that_keeps_up_has_all_that_it_was_promised(sizes in sizes(), steps in vec(step(), 0..200)) {
        let mut world = World::new(sizes);
        (0..RANGES).for_each(|range| world.run(&Step::Apply(range, 10_000)));
        world.deliver_all();
        for step in steps.iter().filter(|step| !matches!(step, Step::Remove(_))) {
            world.run(step);
            world.deliver_all();
            for range in 0..RANGES {
                let [table, copy] = world.replicas[&range].1;
                prop_assert!(table == copy && table >= best(&world.addressed, range, u64::MAX));
            }
        }
    }
}
