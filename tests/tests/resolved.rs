//! Locks, and the resolved timestamp.

use std::{
    collections::BTreeMap,
    pin::pin,
    time::{Duration, Instant},
};

use closedts_node::{
    Applied, Command, Duty, Keeper, Lai, Lock, LockChange, Locks, LocksUnknown, Node, NodeId,
    Range, RangeId, Read, Refusal, Route, Settings, Timestamp, Unavailable, WatchEnded,
    own::{Floor, OwnLease, OwnState, Term},
    testing::Cluster,
};
use closedts_tests::{
    cluster::{PATIENCE, cluster, eventually, new_node, planned},
    promise::{GLOBAL, REGIONAL, lead},
    replicated::{LEASE, Replicated},
    scene::ms,
    store::{RUNTIME, block_on, read},
};
use closedts_wire::api::{self, verdict::Outcome};
use futures_util::{FutureExt, StreamExt};
use proptest::prelude::*;

const ONE: RangeId = RangeId(1);
/// The lag, and a tick.
const CLOSES: Duration = Duration::from_millis(3100);

/// Node 1 leads range 1, and transaction 77 has had a lock on `a` for long enough to be closed.
fn locked() -> (Cluster, Replicated, Timestamp) {
    let cluster = Cluster::new(3);
    let mut range = Replicated::with_locks(0, 1, REGIONAL, &cluster.nodes());
    let lock = range.lock(b"a", 77);
    cluster.advance(CLOSES);
    (cluster, range, lock)
}

fn lock_a(timestamp: Timestamp) -> Lock<'static> {
    Lock { key: b"a", transaction: 77, timestamp }
}

#[test]
fn resolved_is_what_every_read_goes_by_unless_it_asks_for_closed() {
    let (cluster, mut range, lock) = locked();
    let (node, follower, read, resolved) =
        (cluster.node(2), range.replicas[1].clone(), Read::at(lock), lock.previous());
    assert_eq!(
        (follower.resolved(), follower.check(&Read::at(resolved))),
        (resolved, Ok(resolved))
    );
    assert_eq!(
        [follower.check(&read), node.check(ONE, &read)],
        [Err(Refusal::Locked { resolved }); 2]
    );
    assert!(matches!(follower.route(&read), Route::Redirect { .. }));
    assert_eq!(node.negotiate(&[ONE], Timestamp::NONE), Ok(resolved));
    let mut feed = pin!(node.watch(&[ONE]));
    assert_eq!(feed.next().now_or_never(), Some(Some(Ok(resolved))));
    assert_eq!(feed.next().now_or_never(), None);
    let _timer = RUNTIME.enter();
    let mut wait = pin!(follower.wait(&read, Instant::now() + PATIENCE));
    assert_eq!(wait.as_mut().now_or_never(), None);

    let closed = follower.closed();
    assert!(closed > lock && matches!(follower.ignoring_locks().route(&read), Route::Follower));
    assert_eq!(follower.ignoring_locks().wait_blocking(&read, Instant::now()), Ok(closed));
    assert_eq!(node.ignoring_locks().check(ONE, &read), Ok(closed));
    assert_eq!(node.ignoring_locks().negotiate(&[ONE], lock), Ok(closed));
    assert_eq!(
        pin!(node.ignoring_locks().watch(&[ONE])).next().now_or_never(),
        Some(Some(Ok(closed)))
    );

    range.resolve(LockChange::Ended(b"a"));
    assert_eq!(
        (wait.now_or_never(), feed.next().now_or_never()),
        (Some(Ok(closed)), Some(Some(Ok(closed))))
    );
}

#[test]
fn resolved_waits_are_woken_by_the_end_of_a_lock() {
    let (_cluster, mut range, lock) = locked();
    let follower = range.replicas[1].clone();
    let (polled, is_polled) = std::sync::mpsc::channel();
    let waiting = RUNTIME.spawn(async move {
        let read = Read::at(lock);
        let mut wait = pin!(follower.wait(&read, Instant::now() + 2 * PATIENCE));
        assert!(futures_util::future::poll_immediate(&mut wait).await.is_none());
        polled.send(()).unwrap();
        wait.await
    });
    is_polled.recv().unwrap();
    range.resolve(LockChange::Ended(b"a"));
    assert!(block_on(waiting).unwrap().is_ok());
}

#[test]
fn resolved_feed_stops_for_a_lock_that_is_taken_after_it_began() {
    let cluster = Cluster::new(3);
    let mut range = Replicated::with_locks(0, 1, REGIONAL, &cluster.nodes());
    cluster.advance(CLOSES);
    let mut feed = pin!(cluster.node(2).watch(&[ONE]));
    assert!(feed.next().now_or_never().is_some());
    let lock = range.lock(b"a", 77);
    cluster.advance(CLOSES);
    assert_eq!(feed.next().now_or_never(), Some(Some(Ok(lock.previous()))));
}

#[test]
fn resolved_feed_stops_for_a_lock_in_a_range_that_stays_in_its_group() {
    let cluster = Cluster::new(3);
    let ranges = [1, 2].map(|id| Replicated::with_locks(0, id, REGIONAL, &cluster.nodes()));
    cluster.advance(CLOSES);
    let mut feed = pin!(cluster.node(2).watch(&[ONE, RangeId(2)]));
    assert!(feed.next().now_or_never().is_some());
    let lock = cluster.now();
    ranges[1].tell(.., &[LockChange::Taken(lock_a(lock))]);
    cluster.advance(CLOSES);
    assert_eq!(feed.next().now_or_never(), Some(Some(Ok(lock.previous()))));
}

#[test]
fn resolved_command_is_neither_moved_nor_rejected_and_is_stored_as_before() {
    let (cluster, mut range, _) = locked();
    let command = range.leaseholder().resolve_locks().unwrap();
    // While it is under way, closing goes on.
    let before = range.replicas[1].closed();
    cluster.advance(CLOSES);
    assert_eq!(range.replicas[1].closed(), before + CLOSES);
    let stored = Command::decode(&command.encode()).unwrap();
    assert!(matches!(range.state.apply(&stored), Ok(Applied::Other)));
    range.tell(.., &[LockChange::Ended(b"a")]);
    // The test cluster panics if its auditor finds a broken promise.
    cluster.nodes().iter().for_each(|node| node.audit(&stored));
    cluster.advance(CLOSES);
    assert_eq!(range.replicas[1].resolved(), before + 2 * CLOSES);
}

#[test]
fn resolved_command_keeps_its_lai_when_the_keeper_supersedes_it() {
    let (cluster, range, _) = locked();
    let (keeper, mut duties) = Keeper::new(&cluster.node(1));
    keeper.set_leader(range.leaseholder(), Some(NodeId(1)));
    keeper.propose_with(range.leaseholder(), "commit", Range::resolve_locks).unwrap();
    let mut lais = Vec::new();
    while lais.len() < 2 && cluster.now() < range.replicas[1].closed() + LEASE {
        while let Some(Duty::Propose(command, data)) = duties.try_next() {
            lais.extend(command.lai().map(|lai| (lai, data)));
        }
        cluster.advance(ms(50));
    }
    assert_eq!(lais[..2], [(Lai(2), Some("commit")), (Lai(3), None)]);
}

#[test]
fn resolved_command_is_refused_without_the_lease_and_once_a_freeze_is_proposed() {
    let (_cluster, mut left, _) = locked();
    assert_eq!(left.replicas[1].resolve_locks(), Err(Unavailable::LeaseholderIs(NodeId(1))));
    let right = left.split(2);
    let _freeze = right.leaseholder().freeze(&left.state).unwrap();
    assert_eq!(right.leaseholder().resolve_locks(), Err(Unavailable::Frozen));
}

#[test]
fn resolved_keeps_up_with_a_transaction_that_raises_its_lock_for_a_minute() {
    let cluster = Cluster::new(3);
    let mut range = Replicated::with_locks(0, 1, REGIONAL, &cluster.nodes());
    for second in 0..60u8 {
        range.lock(&[second], 77);
        range.resolve(LockChange::Raised { transaction: 77, timestamp: cluster.now() });
        cluster.advance(ms(1000));
        assert_eq!(range.replicas[1].resolved(), range.replicas[1].closed());
    }
    cluster.advance(ms(10_000));
    let explanation = range.replicas[1].explain();
    assert_eq!((&*explanation.cause, explanation.closed), ("lock", range.replicas[1].resolved()));
    assert!(
        explanation
            .sentence
            .starts_with("Transaction 77 holds it back: it has had a lock here for 70.0 s"),
        "{explanation}"
    );
}

#[test]
fn resolved_is_nothing_until_the_store_gives_the_locks_after_a_start_or_a_snapshot() {
    let (cluster, range, lock) = locked();
    let node = cluster.restart(2);
    let locks = Locks::new(&node);
    let follower = node.open(&range.state, &Settings::policy(REGIONAL)).unwrap();
    cluster.advance(ms(100));
    let is_given_them = || {
        assert!(follower.closed() > lock);
        assert_eq!(
            (follower.resolved(), &*follower.explain().cause),
            (Timestamp::NONE, "locks_unknown")
        );
        assert_eq!(
            locks.applied(&follower, &range.state, &[LockChange::Ended(b"a")]),
            Err(LocksUnknown(ONE))
        );
        assert_eq!(follower.resolved(), Timestamp::NONE);
        locks.set(&follower, &range.state, &[lock_a(lock)]);
        assert_eq!(follower.resolved(), lock.previous());
    };
    is_given_them();
    follower.begin_snapshot().finish(&range.state);
    is_given_them();
}

#[test]
fn resolved_forgets_the_locks_if_their_changes_come_out_of_order() {
    let (_cluster, mut range, _) = locked();
    let old = range.state.clone();
    range.lock(b"a", 78);
    assert!(range.locks[1].applied(&range.replicas[1], &old, &[LockChange::Ended(b"a")]).is_err());
    range.locks[1].set(&range.replicas[1], &old, &[]);
    assert_eq!(range.replicas[1].resolved(), Timestamp::NONE);
}

#[test]
#[should_panic = "before opening a replica"]
fn resolved_cannot_be_turned_on_once_a_replica_may_have_served() {
    let cluster = Cluster::new(1);
    let _range = Replicated::led_by(0, 1, REGIONAL, &cluster.nodes());
    Locks::new(&cluster.node(1));
}

#[test]
fn resolved_follows_a_lock_through_a_split_and_a_merge() {
    let (cluster, mut left, lock) = locked();
    let mut feed = pin!(cluster.node(2).watch(&[ONE]));
    let right = left.split(2);
    assert_eq!([&left, &right].map(|side| side.replicas[1].resolved()), [Timestamp::NONE; 2]);
    left.set_locks(&[]);
    right.set_locks(&[lock_a(lock)]);
    assert_eq!(feed.next().now_or_never(), Some(Some(Err(WatchEnded(ONE)))));
    assert_eq!(right.replicas[1].resolved(), lock.previous());

    let generation = left.replicas[1].generation();
    assert!(left.replicas[1].check(&Read::at(lock)).is_ok());
    left.absorb(right);
    // The read that was just allowed finds this in its storage snapshot.
    assert_ne!(left.state.generation(), generation);
    assert_eq!(left.replicas[1].resolved(), Timestamp::NONE);
    left.set_locks(&[lock_a(lock)]);
    assert_eq!(left.replicas[1].resolved(), lock.previous());
}

#[test]
fn resolved_works_for_a_store_with_its_own_log_format() {
    let cluster = Cluster::new(1);
    let (node, locks) = (cluster.node(1), Locks::new(&cluster.node(1)));
    let blank =
        OwnState { applied: Lai(0), lease: None, floor: Floor::of_new_keys(), is_frozen: false };
    let range = node.open_own(ONE, blank, &Settings::policy(REGIONAL)).unwrap();
    let term = Term::Until(cluster.now() + LEASE);
    range.leased(
        Lai(1),
        OwnLease { sequence: 1, holder: node.id(), incarnation: node.incarnation(), term },
        Floor::of_new_keys(),
    );
    locks.set_own(&range, Lai(1), &[]);
    let write = range.write(cluster.now()).unwrap();
    let lock = write.timestamp();
    write.submit().unwrap().at_index(Lai(2));
    locks.applied_own(&range, Lai(2), &[LockChange::Taken(lock_a(lock))]).unwrap();
    cluster.advance(CLOSES);
    assert_eq!(
        (range.resolved(), range.index(), range.resolve_locks()),
        (lock.previous(), Lai(2), Ok(1))
    );
    locks.applied_own(&range, Lai(3), &[LockChange::Ended(b"a")]).unwrap();
    assert!(range.resolved() > lock);

    // A request waits for the entry that has no index yet, and for no later one.
    let submit = || {
        let write = range.write(node.clock().now()).unwrap();
        (write.timestamp(), write.submit().unwrap())
    };
    let ((_, earlier), mut request, (later, entry)) =
        (submit(), node.request_present(&[ONE]), submit());
    assert!(request.try_ready().is_err());
    earlier.at_index(Lai(4));
    range.applied(Lai(4));
    let grant = request.try_ready().unwrap();
    entry.refused();
    assert!(grant.timestamp() < later);
    assert!(grant.confirm_own(ONE, Lai(4)).is_ok() && grant.confirm_own(ONE, Lai(5)).is_err());
}

proptest! {
    #[test]
    fn resolved_is_just_below_the_lowest_commit_of_any_open_lock(
        steps in prop::collection::vec((0..3, 0..6u8, 0..3u128, 2..40u64), 0..60),
    ) {
        let cluster = Cluster::new(1);
        let mut range = Replicated::with_locks(0, 1, GLOBAL, &cluster.nodes());
        cluster.advance(ms(100));
        let (mut owners, mut lowest) = (BTreeMap::new(), BTreeMap::new());
        for (kind, key, transaction, at) in steps {
            let (key, timestamp) = ([key], Timestamp(at));
            if kind != 1 {
                owners.remove(&key);
                lowest.retain(|id, _| owners.values().any(|owner| owner == id));
            }
            range.resolve(match kind {
                0 => {
                    owners.insert(key, transaction);
                    lowest.entry(transaction).and_modify(|low: &mut u64| *low = at.min(*low)).or_insert(at);
                    LockChange::Taken(Lock { key: &key, transaction, timestamp })
                }
                1 => {
                    lowest.entry(transaction).and_modify(|low| *low = at.max(*low));
                    LockChange::Raised { transaction, timestamp }
                }
                _ => LockChange::Ended(&key),
            });
            let expected = lowest.values().min().map_or(range.replicas[0].closed(), |low| Timestamp(low - 1));
            prop_assert_eq!(range.replicas[0].resolved(), expected);
        }
    }
}

/// Has the leaseholder serve a read just ahead of its clock.
fn serve(node: &Node, range: &Range) -> Timestamp {
    let at = node.clock().now() + ms(100);
    let Route::Leaseholder(read) = range.route(&Read::at(at)) else { panic!("it has the lease") };
    read.try_ready().map(|_| at).unwrap()
}

fn lowest_write(range: &Range) -> Timestamp {
    range.write(Timestamp(1)).unwrap().timestamp()
}

#[test]
fn resolved_store_with_its_own_cache_has_no_write_moved_by_an_unrelated_read() {
    let moved = [false, true].map(|has_own| {
        let cluster = Cluster::new(1);
        let (node, range) = (cluster.node(1), Replicated::led_by(0, 1, REGIONAL, &cluster.nodes()));
        if has_own {
            node.use_own_timestamp_cache();
        }
        let is_moved = |_: &_| {
            let began = node.clock().now();
            serve(&node, range.leaseholder());
            range.leaseholder().write(began).unwrap().was_moved()
        };
        (0..200).filter(is_moved).count()
    });
    assert_eq!(moved, [200, 0]);
}

#[test]
fn resolved_store_with_its_own_cache_still_hands_on_what_it_served() {
    let scene = || {
        let cluster = Cluster::new(2);
        cluster.node(1).use_own_timestamp_cache();
        let range = Replicated::led_by(0, 1, REGIONAL, &cluster.nodes());
        (cluster, range)
    };
    let (cluster, mut range) = scene();
    let served = serve(&cluster.node(1), range.leaseholder());
    range.commit(&range.leaseholder().transfer(cluster.node(2).range_lease(LEASE)).unwrap(), &[]);
    assert!(lowest_write(&range.replicas[1]) > served);

    let (cluster, mut left) = scene();
    let served = serve(&cluster.node(1), left.leaseholder());
    let right = left.split(2);
    assert!(lowest_write(right.leaseholder()) > served);

    cluster.advance(ms(200));
    let served = serve(&cluster.node(1), right.leaseholder());
    left.absorb(right);
    assert!(lowest_write(left.leaseholder()) > served);
}

#[test]
fn resolved_over_grpc_goes_by_the_last_lock_that_was_reported() {
    let [sidecar] = cluster();
    let store = sidecar.store();
    let (publish, mut report) = (store.publish(), store.report([]));
    let mut tell = |lock: Option<u64>| {
        let lock = lock.map(|timestamp| api::OldestLock {
            timestamp,
            transaction: 0xab,
            transaction_high: 1,
            since: 0,
        });
        let replica = api::Replica {
            range_id: 7,
            applied_lai: 5,
            log_closed: 0,
            oldest_lock: lock.map(Box::new),
        };
        report.request(api::ReplicaReport { replicas: vec![replica], ..Default::default() });
        report.reply();
    };
    tell(Some(60));
    publish.send(lead([(7, 5)]).close(100));
    store.reaches(7, 59);
    assert_eq!(store.verdict(7, 60).outcome(), Outcome::Locked);
    let explained = sidecar.cli(&["explain", "7"]).1;
    assert!(
        explained.contains("Transaction 000000000000000100000000000000ab holds it back"),
        "{explained}"
    );
    let [mut feed, _] = [(false, 59), (true, 100)].map(|(ignore_locks, expected)| {
        let (mut client, range_ids) = (store.receiver(), vec![7]);
        let check =
            api::CheckRequest { reads: vec![read(7, 1)], ignore_locks, ..Default::default() };
        assert_eq!(block_on(client.check(check)).unwrap().get_ref().verdicts[0].closed, expected);
        let negotiate =
            api::NegotiateRequest { range_ids: range_ids.clone(), oldest: 1, ignore_locks };
        assert_eq!(block_on(client.negotiate(negotiate)).unwrap().get_ref().timestamp, expected);
        let mut feed = block_on(client.watch(api::WatchRequest { range_ids, ignore_locks }))
            .unwrap()
            .into_inner();
        assert_eq!(block_on(feed.message()).unwrap().unwrap().closed, expected);
        feed
    });
    // A later lock, an earlier one from a merge, one that names no timestamp, and none.
    for (lock, resolved) in [(Some(80), 79), (Some(40), 39), (Some(0), 0), (None, 100)] {
        tell(lock);
        assert_eq!(store.verdict(7, 1).closed, resolved);
    }
    eventually("the feed moves on", || block_on(feed.message()).unwrap().unwrap().closed == 100);

    tell(Some(60));
    let waiting = std::thread::spawn({
        let store = store.clone();
        move || store.check(&[read(7, 90)], PATIENCE).unwrap()[0].outcome()
    });
    eventually("it waits", || sidecar.metric("closedts_waiters", &[]) == Some(2.0));
    tell(None);
    assert_eq!(waiting.join().unwrap(), Outcome::Serve);
}

#[test]
fn resolved_reaches_the_sidecar_of_a_store_that_links_the_library() {
    let [mut sidecar] = planned();
    sidecar.settings += "\n[policies.now]\nlag = \"0s\"";
    sidecar.start();
    let (node, driver) = new_node(1);
    let _link = driver.connect(sidecar.socket()).unwrap();
    let mut range = Replicated::with_locks(0, 7, "now", &[node]);
    let (lock, store) = (range.lock(b"a", 77), sidecar.store());
    eventually("it is closed", || store.verdict(7, lock.0).outcome() == Outcome::Locked);
    assert!(range.replicas[0].explain().sentence.starts_with("Transaction 77 holds it back"));
    range.resolve(LockChange::Ended(b"a"));
    assert_eq!(store.check(&[read(7, lock.0)], PATIENCE).unwrap()[0].outcome(), Outcome::Serve);
}
