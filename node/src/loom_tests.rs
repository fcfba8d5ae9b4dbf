//! Every interleaving of the store's threads with a tick, or with each other.

use loom::thread;

use crate::{
    LeaseRecord, Lock, LockChange, Locks, NodeId, Read, Timestamp,
    fixture::{Leaseholder, NOW, SECOND, closed},
    replicated::Action,
};

/// A node does not fit on loom's default stack.
fn model(test: fn()) {
    loom::model(move || {
        thread::Builder::new().stack_size(1 << 16).spawn(test).unwrap().join().unwrap()
    });
}

#[test]
fn a_write_is_moved_above_a_tick_or_holds_it_back() {
    model(|| {
        let mut it = Leaseholder::new();
        let range = it.range.clone();
        let writer = thread::spawn(move || range.write(Timestamp(150)).unwrap().into_owned());
        let closed = closed(&it.tick(200));
        assert!(writer.join().unwrap().timestamp() > closed);
    });
}

#[test]
fn so_is_a_write_older_than_the_one_that_made_the_range_due() {
    model(|| {
        let mut it = Leaseholder::new();
        let range = it.range.clone();
        let _later = range.write(Timestamp(900)).unwrap().into_owned();
        let writer = thread::spawn(move || {
            [170, 150].map(|at| range.write(Timestamp(at)).unwrap().into_owned())
        });
        let closed = closed(&it.tick(200));
        assert!(writer.join().unwrap().iter().all(|write| write.timestamp() > closed));
    });
}

#[test]
fn a_write_never_slips_between_the_tracker_and_the_log() {
    model(|| {
        let mut it = Leaseholder::new();
        let write = it.range.write(Timestamp(150)).unwrap().into_owned();
        let writer = thread::spawn(move || write.propose_without_closing().unwrap());
        assert_eq!(closed(&it.tick(200)), Timestamp(149));
        _ = writer.join().unwrap();
    });
}

#[test]
fn a_transfer_carries_all_that_a_tick_closes() {
    model(|| {
        let mut it = Leaseholder::new();
        let (range, lease) = (it.range.clone(), it.node.range_lease(SECOND));
        let store = thread::spawn(move || range.transfer(lease).unwrap());
        let closed = closed(&it.tick(200));
        let action = store.join().unwrap().action;
        assert!(matches!(action, Action::NewLease { floor, .. } if floor >= closed));
    });
}

#[test]
fn a_replica_removed_during_a_tick_does_not_close_past_its_write() {
    model(|| {
        let mut it = Leaseholder::new();
        let range = it.range.clone();
        let _may_still_apply =
            range.write(Timestamp(150)).unwrap().propose_without_closing().unwrap();
        let store = thread::spawn(move || range.remove());
        assert!(closed(&it.tick(200)) < Timestamp(150));
        store.join().unwrap();
    });
}

#[test]
fn an_ended_epoch_never_gets_the_next_ones_expiration() {
    model(|| {
        let mut record = LeaseRecord::new(NodeId(1));
        let Leaseholder { node, range, .. } = Leaseholder::with_lease(|node| {
            record.apply(&node.heartbeat(SECOND)).unwrap();
            node.observe(&record);
            node.shared_lease(node.id()).unwrap()
        });
        let ends = range.lease_status().unwrap();
        record.apply(&node.replace_shared_lease(9 * SECOND)).unwrap();
        let store = thread::spawn(move || node.observe(&record));
        let reader = thread::spawn(move || range.lease_status());
        assert!(reader.join().unwrap().ok().is_none_or(|expiration| expiration == ends));
        store.join().unwrap();
    });
}

#[test]
fn resolved_never_passes_a_lock_whose_command_closes_above_it() {
    model(|| {
        let mut locks = None;
        let mut it = Leaseholder::with_lease(|node| {
            locks = Some(Locks::new(node));
            node.range_lease(SECOND)
        });
        let (locks, range) = (locks.unwrap(), it.range.clone());
        locks.set(&range, &it.state, &[]);
        let write = range.write(Timestamp(150)).unwrap();
        let lock = Lock { key: b"key", transaction: 1, timestamp: write.timestamp() };
        let taking = write.propose_without_closing().unwrap();
        it.tick(200);
        let closing = range.write(NOW).unwrap().propose().unwrap();
        for command in [taking, closing] {
            _ = it.state.apply(&command).unwrap();
        }
        let reader = thread::spawn(move || range.check(&Read::at(lock.timestamp)));
        locks.applied(&it.range, &it.state, &[LockChange::Taken(lock)]).unwrap();
        assert!(reader.join().unwrap().is_err());
        assert_eq!(it.range.resolved(), Timestamp(149));
    });
}
