//! A store with leases, a log format and a clock of its own.

use closedts_node::{
    Clock, Lai, Node, NodeId, OracleTimestamp, RangeId, Read, Route, Settings, Timestamp,
    Unavailable,
    own::{Floor, OwnLease, OwnRange, OwnState, Term},
    testing::Cluster,
};
use closedts_tests::{
    cluster::{cluster, eventually},
    promise::{GLOBAL, REGIONAL, lead},
    scene::ms,
};
use futures_util::{FutureExt, StreamExt};
use proptest::prelude::*;

fn blank() -> OwnState {
    OwnState { applied: Lai(0), lease: None, floor: Floor::of_new_keys(), is_frozen: false }
}

fn lease(cluster: &Cluster, sequence: u64, holder: u64, millis: u64) -> OwnLease {
    let (incarnation, term) =
        (cluster.node(holder).incarnation(), Term::Until(cluster.now() + ms(millis)));
    OwnLease { sequence, holder: NodeId(holder), incarnation, term }
}

/// A replica on each node. `holder` has the lease for a minute, from index 1.
fn open(cluster: &Cluster, range: u64, policy: &str, holder: u64) -> [OwnRange; 3] {
    [1, 2, 3].map(|id| {
        let range =
            cluster.node(id).open_own(RangeId(range), blank(), &Settings::policy(policy)).unwrap();
        range.leased(Lai(1), lease(cluster, 1, holder, 60_000), Floor::of_new_keys());
        range
    })
}

fn lowest_write(range: &OwnRange) -> Timestamp {
    range.write(Timestamp(1)).unwrap().timestamp()
}

#[test]
fn an_entry_holds_closing_back_until_its_index_has_applied() {
    let cluster = Cluster::new(3);
    let [leader, current, behind] = open(&cluster, 1, REGIONAL, 1);
    let at = cluster.now();
    let entry = leader.write(at).unwrap().submit().unwrap();
    leader.applied(Lai(7));
    current.applied(Lai(7));
    cluster.advance(ms(4000));
    assert_eq!(current.closed(), at.previous());

    entry.at_index(Lai(9));
    [&leader, &current].iter().for_each(|range| range.applied(Lai(8)));
    cluster.tick();
    assert_eq!(current.closed(), at.previous());
    [&leader, &current].iter().for_each(|range| range.applied(Lai(9)));
    cluster.tick();
    assert!(current.check(&Read::at(at)).is_ok() && behind.check(&Read::at(at)).is_err());
    assert_eq!(behind.explain().cause, "behind");
}

#[test]
fn a_forgotten_entry_holds_until_the_next_lease_and_a_refused_one_does_not() {
    let cluster = Cluster::new(3);
    let [leader, ..] = open(&cluster, 1, REGIONAL, 1);
    leader.write(cluster.now()).unwrap().submit().unwrap().refused();
    let at = cluster.now() + ms(100);
    drop(leader.write(at).unwrap().submit().unwrap());
    cluster.advance(ms(4000));
    assert_eq!(leader.closed(), at.previous());
    leader.leased(Lai(2), lease(&cluster, 2, 1, 60_000), leader.transfer().unwrap());
    cluster.tick();
    assert!(leader.closed() > at);
}

#[test]
fn read_rule_a_leaseholder_read_waits_for_an_entry_with_no_index_yet() {
    let cluster = Cluster::new(3);
    let [leader, ..] = open(&cluster, 1, REGIONAL, 1);
    let entry = leader.write(cluster.now() + ms(5)).unwrap().submit().unwrap();
    let read = Read { uncertainty_limit: cluster.now() + ms(500), ..Read::at(cluster.now()) };
    let Route::Leaseholder(read) = leader.route(&read) else { panic!("node 1 holds the lease") };
    leader.applied(Lai(2));
    assert_eq!(read.try_ready(), Err(Unavailable::WritesInFlight));
    entry.at_index(Lai(2));
    assert!(read.try_ready().is_ok());
}

#[test]
fn transfer_rule_the_floor_covers_all_that_an_own_lease_closed() {
    let cluster = Cluster::new(3);
    let [old, new, follower] = open(&cluster, 1, GLOBAL, 1);
    cluster.tick();
    let carried = old.transfer().unwrap().into_timestamp();
    assert_eq!(old.write(cluster.now()).err(), Some(Unavailable::LeaseChanging));
    cluster.advance(ms(200));
    new.leased(Lai(2), lease(&cluster, 2, 2, 60_000), Floor::from_log(carried));
    assert!(follower.closed() > cluster.now() && lowest_write(&new) > follower.closed());
    assert_eq!(follower.transfer().err(), Some(Unavailable::LeaseholderIs(NodeId(1))));
}

#[test]
fn restart_rule_an_own_lease_is_not_resumed_from_disk_or_from_the_log() {
    let cluster = Cluster::new(3);
    let (old, expiration) = (lease(&cluster, 1, 1, 1000), cluster.now() + ms(1000));
    let node = cluster.restart(1);
    let open =
        |range, state| node.open_own(RangeId(range), state, &Settings::policy(REGIONAL)).unwrap();
    let (from_disk, replayed) =
        (open(1, OwnState { lease: Some(old), ..blank() }), open(2, blank()));
    replayed.leased(Lai(1), old, Floor::of_new_keys());
    let split = |left: &OwnRange, right| {
        left.split_off(Lai(1), (RangeId(right), Lai(1)), Floor::of_new_keys()).unwrap()
    };
    for range in [split(&from_disk, 3), split(&replayed, 4), from_disk, replayed] {
        assert_eq!(range.lease_status(), Err(Unavailable::NoLease));
        range.leased(Lai(2), lease(&cluster, 2, 1, 5000), Floor::after_expiry(expiration));
        assert!(lowest_write(&range) > expiration);
    }
}

#[test]
fn expiration_rule_an_own_lease_closes_only_as_far_as_it_is_renewed() {
    let cluster = Cluster::new(3);
    let (node, start) = (cluster.node(1), cluster.now());
    let ranges = [(1, Term::Until(start + ms(1000))), (2, Term::Epoch(5))].map(|(id, term)| {
        let range = node.open_own(RangeId(id), blank(), &Settings::policy(REGIONAL)).unwrap();
        range.leased(Lai(1), OwnLease { term, ..lease(&cluster, 1, 1, 0) }, Floor::of_new_keys());
        range
    });
    node.renew_epoch(5, start + ms(1000));
    cluster.advance(ms(6000));
    assert!(ranges.iter().all(|range| (start..start + ms(1000)).contains(&range.closed())));
    ranges[0].renewed(Lai(2), start + ms(9000));
    node.renew_epoch(5, start + ms(9000));
    cluster.tick();
    assert!(ranges.iter().all(|range| range.closed() >= start + ms(3000)));
}

#[test]
fn split_rule_an_own_split_closes_nothing_new_at_an_index_before_it() {
    let cluster = Cluster::new(3);
    let [leader, _, behind] = open(&cluster, 1, GLOBAL, 1);
    cluster.tick();
    let mut watch = cluster.node(1).watch(&[RangeId(1)]).boxed();
    let (floor, entry) = leader.split().unwrap();
    let earlier = leader.write(cluster.now()).unwrap();
    let (held_at, earlier) = (earlier.timestamp(), earlier.submit().unwrap());
    cluster.advance(ms(100));
    entry.at_index(Lai(2));
    let right = leader.split_off(Lai(2), (RangeId(2), Lai(5)), floor).unwrap();
    assert!(lowest_write(&right) > behind.closed());
    assert!(watch.next().now_or_never().unwrap().unwrap().is_err());

    cluster.advance(ms(100));
    assert!(leader.closed() < held_at, "a write may still apply to the keys that are left");
    earlier.refused();
    cluster.advance(ms(1000));
    assert!([&leader, &right].iter().all(|range| range.closed() > cluster.now()));
    assert!(behind.closed() < cluster.now());
}

#[test]
fn merge_rule_an_own_merge_writes_above_all_that_the_right_side_closed() {
    let cluster = Cluster::new(3);
    let ([left, ..], [right_here, right, follower]) =
        (open(&cluster, 1, REGIONAL, 1), open(&cluster, 2, GLOBAL, 2));
    cluster.tick();
    let (floor, entry) = right.freeze().unwrap();
    let floor_at = floor.into_timestamp();
    entry.at_index(Lai(2));
    [&right, &follower].iter().for_each(|range| range.frozen(Lai(2), Floor::from_log(floor_at)));
    right.applied(Lai(3));
    assert_eq!(right.freeze().err(), Some(Unavailable::Frozen));
    [&right, &follower].iter().for_each(|range| range.thawed(Lai(4)));
    cluster.advance(ms(1000));

    let (floor, _entry) = right.freeze().unwrap();
    cluster.advance(ms(200));
    left.merge().unwrap().at_index(Lai(2));
    assert_eq!(
        left.freeze().err(),
        Some(Unavailable::RangeChanged),
        "its floor would lack the right side's"
    );
    left.merged(Lai(2), right_here, floor);
    assert!(follower.closed() > cluster.now() && lowest_write(&left) > follower.closed());
    assert!(cluster.node(1).range(RangeId(2)).is_none());
}

#[test]
fn merge_rule_an_own_freeze_binds_for_as_long_as_it_may_apply_and_no_longer() {
    let cluster = Cluster::new(3);
    let [range, ..] = open(&cluster, 1, GLOBAL, 1);
    let (_, entry) = range.freeze().unwrap();
    let earlier =
        OwnState { applied: Lai(2), lease: Some(lease(&cluster, 1, 1, 60_000)), ..blank() };
    range.begin_snapshot().finish(earlier);
    assert_eq!(range.lease_status(), Err(Unavailable::Frozen));
    entry.refused();
    assert!(range.lease_status().is_ok());

    let (_, _lost) = range.freeze().unwrap();
    range.leased(Lai(3), lease(&cluster, 2, 1, 60_000), range.transfer().unwrap());
    assert!(range.lease_status().is_ok());
}

#[test]
fn snapshot_rule_an_own_snapshot_serves_nothing_until_it_is_finished() {
    let cluster = Cluster::new(3);
    let [leader, follower, _] = open(&cluster, 1, REGIONAL, 1);
    leader.applied(Lai(50));
    cluster.tick();
    let (snapshot, read) = (follower.begin_snapshot(), Read::at(cluster.now() - ms(3000)));
    follower.applied(Lai(50));
    assert!(follower.check(&read).is_err());
    let floor = Floor::from_log(cluster.now() + ms(300));
    snapshot.finish(OwnState {
        applied: Lai(50),
        lease: Some(lease(&cluster, 2, 2, 9000)),
        floor,
        is_frozen: false,
    });
    assert!(follower.check(&read).is_ok() && lowest_write(&follower) > cluster.now() + ms(300));
}

proptest! {
    /// Entries reach the log in any order, learn their index at any time, and the lease moves.
    #[test]
    fn no_own_replica_serves_a_timestamp_that_a_write_it_lacks_is_under(steps in prop::collection::vec((0..7u8, 0..64usize), 0..150)) {
        let cluster = Cluster::new(3);
        let ranges = open(&cluster, 1, GLOBAL, 1);
        // Each entry is a write, or else a lease with its floor. The first is at index 2.
        let mut log: Vec<Result<Timestamp, (OwnLease, Timestamp)>> = Vec::new();
        let (mut applied, mut sequence, mut served) = ([0; 3], 1, Timestamp::NONE);
        let (mut submitted, mut appended) = (Vec::new(), Vec::new());
        for (step, pick) in steps {
            let (host, range) = (pick % 3, &ranges[pick % 3]);
            match step {
                0 | 1 => if let Ok(write) = range.write(cluster.now()) {
                    submitted.push((write.timestamp(), write.submit().unwrap()));
                }
                2 if !submitted.is_empty() => {
                    let (at, entry) = submitted.swap_remove(pick % submitted.len());
                    if entry.lease_sequence() == sequence {
                        prop_assert!(at > served);
                        log.push(Ok(at));
                        appended.push((Lai(log.len() as u64 + 1), entry));
                    }
                }
                3 if !appended.is_empty() => {
                    let (index, entry) = appended.swap_remove(pick % appended.len());
                    entry.at_index(index);
                }
                4 => for entry in &log[applied[host]..] {
                    applied[host] += 1;
                    let index = Lai(applied[host] as u64 + 1);
                    match *entry {
                        Ok(_) => range.applied(index),
                        Err((lease, floor)) => range.leased(index, lease, Floor::from_log(floor)),
                    }
                }
                5 if pick < 16 && applied[host] == log.len() => if let Ok(floor) = range.transfer() {
                    sequence += 1;
                    log.push(Err((lease(&cluster, sequence, pick as u64 / 3 % 3 + 1, 60_000), floor.into_timestamp())));
                }
                _ => cluster.advance(ms(pick as u64)),
            }
            for (range, applied) in ranges.iter().zip(applied) {
                served = served.max(range.closed());
                prop_assert!(log[applied..].iter().flatten().all(|&write| write > range.closed()));
            }
        }
    }
}

#[test]
fn moved_writes_get_an_oracles_timestamps_of_their_own() {
    let cluster = Cluster::new(3);
    let [leader, ..] = open(&cluster, 1, GLOBAL, 1);
    // So that the floor lies past the last logical value of its millisecond.
    cluster.advance(std::time::Duration::from_micros(600));
    cluster.tick();
    let mut writes = [(); 3].map(|()| leader.write(cluster.now()).unwrap());
    let timestamps = writes.each_mut().map(|write| write.oracle_timestamp().unwrap());
    assert!(
        timestamps.is_sorted_by(|a, b| a < b)
            && timestamps[0] > OracleTimestamp::at_or_below(leader.closed())
    );
    assert_eq!(timestamps.map(Timestamp::from), writes.map(|write| write.timestamp()));
}

#[test]
fn an_oracles_timestamps_are_not_taken_for_nanoseconds_in_silence() {
    let [a] = cluster();
    let oracle = || OracleTimestamp::at_or_below(Timestamp::wall()).0;
    let (_node, driver) = Node::new(NodeId(1), Clock::new(move || Timestamp(oracle()), ms(500)));
    assert!(driver.connect(a.socket()).err().unwrap().to_string().contains("ms << 18 | logical"));

    let publish = a.store().publish();
    publish.send(lead([(7, 5)]).close(oracle()));
    eventually("the sidecar says so", || a.log().contains("ms << 18 | logical"));
}
