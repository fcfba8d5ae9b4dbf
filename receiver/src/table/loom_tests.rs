//! Every interleaving of a reader with the table's writers.

use std::sync::Arc;

use closedts_wire::{
    Delta, GroupDelta, GroupId, Lai, NodeId, OldestLock, Promise, RangeId, Timestamp,
};
use loom::thread;

use crate::{Basis, Ingest, ReplicaId, Table};

const RANGE: RangeId = RangeId(7);
const SENDER: NodeId = NodeId(1);

fn tick(closed: u64, lai: Option<u64>) -> Delta {
    let group = GroupDelta {
        create: Some("regional".into()),
        added: lai.map(|lai| (RANGE, Lai(lai))).into_iter().collect(),
        closed: Timestamp(closed),
        ..GroupDelta::new(GroupId(0))
    };
    Delta { groups: vec![group], ..Delta::default() }
}

fn applied(lai: u64) -> Promise {
    Promise { lai: Lai(lai), closed: Timestamp::NONE }
}

/// A replica at LAI 5, in a group that has closed 100 at that LAI.
fn member() -> (Ingest, Arc<Table>, ReplicaId) {
    let mut ingest = Ingest::default();
    let table = ingest.table().clone();
    let replica = table.report(RANGE, applied(5)).unwrap();
    ingest.handle_delta(SENDER, tick(100, Some(5))).unwrap();
    (ingest, table, replica)
}

/// loom finds more interleavings if each side gets to go first.
fn race(write: fn(&mut Ingest, ReplicaId), read: fn(&Table, ReplicaId)) {
    loom::model(move || {
        let (mut ingest, table, replica) = member();
        let writer = thread::spawn(move || write(&mut ingest, replica));
        read(&table, replica);
        writer.join().unwrap();
    });
    loom::model(move || {
        let (mut ingest, table, replica) = member();
        let reader = thread::spawn(move || read(&table, replica));
        write(&mut ingest, replica);
        reader.join().unwrap();
    });
}

#[test]
fn a_reader_never_pairs_an_old_lai_with_a_newer_timestamp() {
    race(
        |ingest, _| _ = ingest.handle_delta(SENDER, tick(200, Some(6))).unwrap(),
        |table, replica| assert_eq!(table.closed(replica), Some(Timestamp(100))),
    );
}

#[test]
fn a_reader_never_sees_the_timestamp_of_a_reused_group() {
    race(
        |ingest, _| {
            ingest.handle_delta(SENDER, Delta::restart()).unwrap();
            ingest.sweep();
            ingest.handle_delta(NodeId(2), tick(900, None)).unwrap();
        },
        |table, replica| assert_eq!(table.closed(replica), Some(Timestamp(100))),
    );
}

#[test]
fn closed_never_goes_down_while_the_replica_catches_up() {
    loom::model(|| {
        let (mut ingest, table, replica) = member();
        let store = table.clone();
        let writer =
            thread::spawn(move || ingest.handle_delta(SENDER, tick(200, Some(6))).unwrap());
        let store = thread::spawn(move || store.apply(replica, applied(6)));
        let (first, second) = (table.closed(replica), table.closed(replica));
        assert!(Some(Timestamp(100)) <= first && first <= second);
        writer.join().unwrap();
        store.join().unwrap();
        assert_eq!(table.closed(replica), Some(Timestamp(200)));
    });
}

#[test]
fn a_handle_never_reads_the_replica_that_takes_its_place() {
    race(
        |ingest, replica| {
            ingest.table().remove(replica);
            ingest.table().report(RANGE, Promise { lai: Lai(9), closed: Timestamp(900) }).unwrap();
        },
        |table, replica| assert!(matches!(table.closed(replica), None | Some(Timestamp(100)))),
    );
}

#[test]
fn a_hint_never_leads_to_the_range_that_takes_its_slot() {
    race(
        |ingest, replica| {
            ingest
                .handle_delta(SENDER, Delta { removed: vec![RANGE], ..Delta::default() })
                .unwrap();
            ingest.table().remove(replica);
            let other = Promise { lai: Lai(9), closed: Timestamp(900) };
            assert_eq!(ingest.table().report(RangeId(8), other).unwrap().index(), replica.index());
        },
        // Without the index, whose locks loom does not know.
        |table, _| assert!(table.published_by_hint(RANGE, Basis::Resolved) <= Some(Timestamp(100))),
    );
}

#[test]
fn a_waiter_never_misses_its_tick() {
    race(
        |ingest, _| _ = ingest.handle_delta(SENDER, tick(200, None)).unwrap(),
        |table, replica| {
            // A lost wake-up is a deadlock, which loom reports.
            loom::future::block_on(table.wait(replica, Timestamp(200), Basis::Resolved));
            assert_eq!(table.closed(replica), Some(Timestamp(200)));
        },
    );
}

fn lock_at(timestamp: u64) -> Option<OldestLock> {
    Some(OldestLock { timestamp: Timestamp(timestamp), ..OldestLock::UNKNOWN })
}

fn lock_and_close(ingest: &mut Ingest, replica: ReplicaId) {
    ingest.table().set_oldest_lock(replica, lock_at(150));
    ingest.table().apply(replica, Promise { lai: Lai(6), closed: Timestamp(200) });
}

fn is_below_the_lock(table: &Table, replica: ReplicaId) {
    assert!(table.servable(replica, Basis::Resolved) < Some(Timestamp(150)));
}

#[test]
fn resolved_never_passes_a_replicas_first_lock() {
    race(lock_and_close, is_below_the_lock);
}

#[test]
fn resolved_never_passes_a_later_lock() {
    race(
        |ingest, replica| {
            ingest.table().set_oldest_lock(replica, lock_at(300));
            lock_and_close(ingest, replica);
        },
        is_below_the_lock,
    );
}

#[test]
fn resolved_waiter_never_misses_the_end_of_a_lock() {
    race(
        |ingest, replica| {
            ingest.table().set_oldest_lock(replica, lock_at(50));
            ingest.table().set_oldest_lock(replica, None);
        },
        |table, replica| {
            assert!(loom::future::block_on(table.wait(replica, Timestamp(100), Basis::Resolved)));
        },
    );
}
