//! One thread's steps through a replica's transitions.

use std::iter;

use closedts_wire::{Reason, Sizes};

use crate::{
    Lai, RangeId, RangeState, Read, Settings, Timestamp, Unavailable,
    fixture::{Leaseholder, NOW, SECOND, closed},
};

#[test]
fn a_write_holds_closing_back_until_it_applies() {
    let mut it = Leaseholder::new();
    let write = it.range.write(Timestamp(150)).unwrap().into_owned();
    assert_eq!(closed(&it.tick(200)), Timestamp(149));
    let command = write.propose_without_closing().unwrap();
    assert_eq!(it.tick(300)[0].inactive, []);
    it.driver.check_invariants();
    it.apply(&command);
    assert_eq!(it.tick(400)[0].inactive, [(it.range.id(), Lai(1))]);
    it.driver.check_invariants();
}

#[test]
fn a_write_lands_above_what_is_closed() {
    let mut it = Leaseholder::new();
    let closed = closed(&it.tick(200));
    assert_eq!(it.range.write(Timestamp(150)).unwrap().timestamp(), closed.next());
}

#[test]
fn a_surrendered_lease_neither_closes_nor_writes() {
    let mut it = Leaseholder::new();
    _ = it.range.transfer(it.node.range_lease(SECOND)).unwrap();
    it.driver.check_invariants();
    let replies = it.tick(200);
    assert_eq!(replies[0].active[0].reason, Reason::LeaseTransfer);
    assert_eq!(closed(&replies), Timestamp::NONE);
    assert_eq!(it.range.write(NOW).unwrap_err(), Unavailable::LeaseChanging);
}

#[test]
fn only_the_last_batch_of_a_reply_closes() {
    let mut it = Leaseholder::new();
    it.driver = it.driver.with_sizes(Sizes { batch: 1, ..Sizes::default() });
    it.node.open(&RangeState::new(RangeId(8)), &Settings::policy("p")).unwrap();
    it.driver.attach();
    let closes: Vec<_> = it.tick(200).iter().map(|reply| !reply.closed.is_empty()).collect();
    assert_eq!(closes, [false, true]);
}

#[test]
fn a_shared_table_needs_only_refusals_reported() {
    let mut it = Leaseholder::new();
    let _ingest = it.driver.share_table();
    it.driver.attach();
    let command = it.range.write(NOW).unwrap().propose().unwrap();
    it.apply(&command);
    it.range.check(&Read::at(NOW)).unwrap_err();
    it.range.remove();
    it.tick(200);
    let reports: Vec<_> = iter::from_fn(|| it.driver.poll_report()).collect();
    let [report] = &reports[..] else { panic!("{reports:?}") };
    assert_eq!((report.replicas.len(), report.removed.len()), (0, 0));
    assert_eq!(report.refusals.not_closed, 1);
}
