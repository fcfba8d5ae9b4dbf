//! A store with its own table reports a replica only while its sidecar is asked about it.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

use closedts_node::{
    Driver, Lai, Node, Range, RangeId, RangeState, Read, Settings, Snapshot, Timestamp,
    transport::{Config, Transport},
};
use closedts_receiver::Ingest;
use closedts_tests::{
    cluster::{PATIENCE, Sidecar, cluster, new_node, planned},
    promise::{REGIONAL, close, lead},
    store::{Call, Report, block_on},
};
use closedts_wire::{
    ReportRequest, Sizes, Tick,
    api::{self, verdict::Outcome},
};
use proptest::{collection::vec, prelude::*};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

fn state(range: u64, lai: u64) -> RangeState {
    RangeState::at(RangeId(range), Lai(lai))
}

fn on_request(sidecar: &Sidecar) -> Report {
    let (requests, stream) = mpsc::channel(1);
    let replies = block_on(sidecar.store().receiver().report(ReceiverStream::new(stream)));
    let mut call = Call { requests, replies: replies.unwrap().into_inner() };
    call.request(api::ReplicaReport { on_request: true, ..Default::default() });
    call.reply();
    call
}

fn next_request(call: &mut Report) -> api::ReportRequest {
    std::iter::repeat_with(|| call.reply().request).flatten().next().unwrap()
}

#[test]
fn the_first_answer_about_a_trailing_replica_is_the_stores_own() {
    let [a, b] = cluster();
    let (node, driver) = new_node(2);
    let [trailing, current] =
        [7, 8].map(|range| node.open(&state(range, 5), &Settings::policy(REGIONAL)).unwrap());
    let (_link, publish) = (driver.connect(b.socket()).unwrap(), a.store().publish());
    let reaches = |closed| {
        current.wait_blocking(&Read::at(Timestamp(closed)), Instant::now() + PATIENCE).unwrap()
    };
    publish.send(lead([(7, 5), (8, 5)]).close(100));
    reaches(100);
    // By the end the sidecar has dropped the promise that the replica can use.
    for lai in 6..=9 {
        publish.send(close(100 * lai).inactive(7, lai));
        reaches(100 * lai);
    }

    let verdict = b.store().verdict(7, 900);
    assert_eq!((verdict.outcome(), verdict.closed, verdict.lai), (Outcome::Behind, 100, 9));
    assert_eq!(trailing.closed(), Timestamp(100));
    assert!(b.cli(&["explain", "8"]).1.contains("node 1's group"));
    assert_eq!(b.store().verdict(99, 1).outcome(), Outcome::NoReplica);

    trailing.applied(&state(7, 9));
    b.store().reaches(7, 900);
}

#[test]
fn the_sidecar_asks_once_and_ends_each_replicas_reports_when_nobody_asks_about_it() {
    let [plan] = planned();
    plan.write_config(&plan.config());
    let sizes = Sizes { reports_quiet: Duration::from_millis(500), ..Sizes::default() };
    let _sidecar =
        Transport::start(Config::load(plan.config_path()).unwrap().sizes(sizes)).unwrap();
    let (mut call, store) = (on_request(&plan), plan.store());

    let watch = thread::scope(|scope| {
        let request = api::WatchRequest { range_ids: vec![7], ..Default::default() };
        let watch = scope.spawn(|| block_on(store.receiver().watch(request)).unwrap());
        let api::ReportRequest { number, range_ids, forget } = next_request(&mut call);
        assert_eq!((range_ids, forget), (vec![7], false));
        let replica = |range_id| api::Replica {
            range_id,
            applied_lai: 5,
            log_closed: 100,
            ..Default::default()
        };
        let replicas = [7, 8].map(replica).into();
        call.request(api::ReplicaReport { replicas, answered: Some(number), ..Default::default() });
        watch.join().unwrap()
    });
    assert_eq!(store.verdict(7, 100).outcome(), Outcome::Serve);

    let mut is_forgotten = |range| {
        let api::ReportRequest { number, range_ids: removed, forget } = next_request(&mut call);
        assert_eq!((&removed, forget), (&vec![range], true));
        call.request(api::ReplicaReport { removed, answered: Some(number), ..Default::default() });
    };
    is_forgotten(8);
    drop(watch);
    is_forgotten(7);
}

#[test]
fn explain_says_when_the_store_does_not_answer() {
    let [sidecar] = cluster();
    let _silent = on_request(&sidecar);
    assert!(sidecar.cli(&["explain", "7"]).1.contains("store does not answer"));
    assert_eq!(sidecar.store().verdict(7, 1).outcome(), Outcome::NoReplica);
    let watch = block_on(
        sidecar
            .store()
            .receiver()
            .watch(api::WatchRequest { range_ids: vec![7], ..Default::default() }),
    );
    assert_eq!(watch.unwrap_err().code(), tonic::Code::Unavailable);
}

/// A node, and the table of a sidecar that gets its reports one small batch at a time.
struct Reporting {
    node: Node,
    driver: Driver,
    sidecar: Ingest,
    replicas: BTreeMap<u64, (Range, u64, Option<Snapshot>)>,
    /// The ranges that have been asked for, each with the request, and have had a replica ever since.
    wanted: BTreeMap<u64, u64>,
    requests: u64,
    answered: u64,
}

impl Reporting {
    fn step(&mut self, action: u8, id: u64) {
        match (action, self.replicas.get_mut(&id)) {
            (0, None) => {
                let range = self.node.open(&state(id, 1), &Settings::policy(REGIONAL)).unwrap();
                self.replicas.insert(id, (range, 1, None));
            }
            (0, Some((range, lai, snapshot))) => {
                *lai += 1;
                match snapshot.take() {
                    Some(snapshot) => snapshot.finish(&state(id, *lai)),
                    None => range.applied(&state(id, *lai)),
                }
            }
            (1, Some(_)) => self.replicas.remove(&id).unwrap().0.remove(),
            (2, Some((range, _, snapshot @ None))) => *snapshot = Some(range.begin_snapshot()),
            (3..=5, replica) => {
                let (serves, forget) = (replica.is_some_and(|r| r.2.is_none()), action == 5);
                self.requests += 1;
                let (number, ranges) = (self.requests, vec![RangeId(id)]);
                self.driver.handle_report_request(&ReportRequest { number, ranges, forget });
                if serves && !forget {
                    self.wanted.entry(id).or_insert(number);
                }
            }
            (6, _) => self.driver.handle_tick(&Tick::default()),
            _ => _ = self.deliver(),
        }
        if matches!(action, 1 | 2 | 5) {
            self.wanted.remove(&id);
        }
    }

    fn deliver(&mut self) -> bool {
        let Some(report) = self.driver.poll_report() else { return false };
        self.sidecar.table().handle_report(&report).unwrap();
        self.answered = report.answered.unwrap_or(self.answered);
        for (&id, _) in self.wanted.iter().filter(|&(_, &request)| request <= self.answered) {
            assert!(self.sidecar.table().replica(RangeId(id)).is_some(), "{id} was answered");
        }
        true
    }
}

proptest! {
    #[test]
    fn a_sidecar_has_exactly_the_replicas_that_it_asked_for(steps in vec((0..9u8, 0..3u64), 0..80)) {
        let (node, driver) = new_node(1);
        let mut driver = driver.with_sizes(Sizes { batch: 1, ..Sizes::default() });
        driver.attach();
        let (sidecar, replicas, wanted) = Default::default();
        let mut it = Reporting { node, driver, sidecar, replicas, wanted, requests: 0, answered: 0 };
        steps.into_iter().for_each(|(action, id)| it.step(action, id));
        for _ in 0..2 {
            it.driver.handle_tick(&Tick::default());
            while it.deliver() {}
        }

        let table = it.sidecar.table();
        let applied = |replica| (table.range_of(replica).0, table.state(replica).unwrap().applied.0);
        let expected: BTreeSet<_> = it.wanted.keys().map(|id| (*id, it.replicas[id].1)).collect();
        prop_assert_eq!(table.replicas().map(applied).collect::<BTreeSet<_>>(), expected);
        prop_assert_eq!(it.answered, it.requests);
    }
}
