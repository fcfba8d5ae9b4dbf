//! Past a limit comes a refusal of that one call or stream. The largest are in the `hardening` binary.

use std::{io::Read, net::TcpStream, os::unix::net::UnixStream, time::Duration};

use closedts_receiver::{BadDelta, TableFull};
use closedts_tests::{
    cluster::{PATIENCE, cluster, eventually, planned},
    pipeline::{Follower, Pair},
    promise::{Draft, REGIONAL, close, lead, promise},
    store::{block_on, read},
};
use closedts_transport::{Config, Transport};
use closedts_wire::{
    Delta, GroupDelta, GroupId, NodeId, Promise, RangeId, Reason, Sizes, api, limits,
};
use tonic::Code;

#[test]
fn the_docs_give_every_limit() {
    let read = |path| {
        std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let (code, docs) = (read("wire/src/limits.rs"), read("docs/limits.md"));
    for constant in code.lines().filter_map(|line| line.strip_prefix("pub const ")) {
        let (name, value) = constant.split_once(':').unwrap();
        let row =
            docs.lines().find_map(|row| row.strip_prefix(&format!("| `{name}` | "))).expect(name);
        let documented = row.split(" |").next().unwrap();
        let scale = match documented.rsplit(' ').next() {
            Some("MiB") => 1 << 20,
            Some("KiB") => 1 << 10,
            _ => 1,
        };
        let numbers = |text: &str| -> Vec<u64> {
            text.replace([',', '_'], "")
                .split(|c: char| !c.is_ascii_digit())
                .flat_map(str::parse)
                .collect()
        };
        let value = match numbers(value)[..] {
            [plain] => plain,
            [base, shift] => base << shift,
            [base, shift, less] => (base << shift) - less,
            _ => panic!("{constant}"),
        };
        assert_eq!(numbers(documented)[0] * scale, value, "{name}");
    }
}

#[test]
fn a_message_too_large() {
    let [a] = cluster();
    let mut publish = a.store().publish();
    publish.send(promise().range(7, &"x".repeat(limits::MESSAGE_BYTES), 1));
    let status = publish.failure();
    assert!(status.code() == Code::OutOfRange && status.message().contains("67108864"), "{status}");
    assert!(!a.store().publish().reply().targets.is_empty());
}

#[test]
fn a_follow_call_too_many() {
    let [a] = cluster();
    let store = a.store();
    let follow = || block_on(store.receiver().follow(api::FollowRequest::default()));
    let mut open: Vec<_> = (0..limits::FOLLOW_STREAMS).map(|_| follow().unwrap()).collect();
    assert_eq!(follow().unwrap_err().message(), "at most 64 Follow calls may be open");
    open.pop();
    eventually("there is room again", || follow().is_ok());
}

#[test]
fn a_connection_too_many() {
    let [a] = cluster();
    let mut earlier = a.store().publish();
    let held: Vec<_> =
        (0..limits::CONNECTIONS).map(|_| UnixStream::connect(a.socket()).unwrap()).collect();
    let mut last = held.last().unwrap();
    last.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(last.read(&mut [0]).unwrap(), 0);
    assert!(!earlier.reply().targets.is_empty());
    drop(held);
    let idle: Vec<_> =
        (0..limits::CONNECTIONS).map(|_| TcpStream::connect(a.http).unwrap()).collect();
    idle[0].set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!((&idle[0]).read(&mut [0]).unwrap(), 0, "an idle HTTP connection is closed");
    eventually("both have room again", || {
        a.get("/healthz").is_some() && a.cli(&["status"]).0 == Some(0)
    });
}

#[test]
fn a_group_too_many() {
    let create = |id| Delta {
        groups: vec![GroupDelta { create: Some("p".into()), ..GroupDelta::new(GroupId(id)) }],
        ..Delta::default()
    };
    let mut receiver = Follower::default().receiver;
    let mut send = |sender, delta| receiver.handle_delta(NodeId(sender), delta);
    (0..limits::SENDER_GROUPS as u32).for_each(|id| send(0, create(id)).unwrap());
    assert_eq!(send(0, create(999)), Err(BadDelta::TooManyGroups));
    (1..=limits::TABLE_GROUPS as u64).for_each(|sender| send(sender, create(0)).unwrap());
    assert_eq!(send(0, create(0)), Err(BadDelta::TooManyGroups));
    send(1, Delta::restart()).unwrap();
    assert_eq!(send(0, create(0)), Ok(()), "an ended group's slot is used again");
}

#[test]
fn a_lease_that_finds_no_group_left_shares_its_policys_and_still_stops_when_it_lapses() {
    let own_groups = limits::POLICIES as u64 - 2; // The pair has two policies.
    let ids = || 1..=own_groups + 2;
    let sizes = Sizes { own_group: 1, ..Sizes::default() };
    let mut pair = Pair::with_sizes(sizes, ids().map(|range| (range, 5)));
    let leased = |draft: Draft, id| draft.lease(id, 200).range(id, REGIONAL, id).inactive(id, 5);
    pair.send(ids().fold(close(100), leased));
    assert_eq!(pair.send(close(200)).iter().map(Delta::entries).sum::<usize>(), 2);
    assert!(ids().all(|range| pair.closed(range) == 100));
    pair.send(ids().fold(close(300), |draft, id| draft.lease(id, 400)));
    assert!(ids().all(|range| pair.closed(range) == 300));
}

#[test]
fn a_range_too_many_for_the_table() {
    let mut pair = Pair::with_sizes(Sizes { table_ranges: 3, ..Sizes::default() }, [(1, 5)]);
    pair.send(lead([(1, 5), (2, 5), (3, 5)]).close(100));
    let table = pair.follower.table().clone();
    assert_eq!(table.report(RangeId(4), Promise::default()), Err(TableFull(3)));
    let stranger = Delta { active: vec![(RangeId(4), Reason::Frozen)], ..Delta::default() };
    let refused = pair.follower.receiver.handle_delta(NodeId(9), stranger);
    assert_eq!(refused, Err(BadDelta::TableFull(TableFull(3))));
    pair.send(close(200).dropped(3));
    assert!(table.report(RangeId(4), Promise::default()).is_ok());
    assert_eq!((pair.closed(1), pair.closed(4), table.ranges()), (200, 0, 3));
}

#[test]
fn a_replica_too_many_ends_its_report_call() {
    let [a] = planned();
    a.write_config(&a.config());
    let sizes = Sizes { table_ranges: 3, ..Sizes::default() };
    let _transport = Transport::start(Config::load(a.config_path()).unwrap().sizes(sizes)).unwrap();
    let store = a.store();
    let mut report = store.report([(1, 5), (2, 5), (3, 5)]);
    let replicas = vec![api::Replica { range_id: 4, ..Default::default() }];
    report.request(api::ReplicaReport { replicas, ..Default::default() });
    let status = report.failure();
    assert_eq!(
        (status.code(), status.message()),
        (Code::ResourceExhausted, "a table holds at most 3 ranges")
    );
    let (publish, _report) = (store.publish(), store.report([(4, 5)]));
    publish.send(lead([(4, 5)]).close(100));
    store.reaches(4, 100);
}

#[test]
fn an_empty_entry_too_many() {
    let [a] = cluster();
    let (store, _report) = (a.store(), a.store().report([(7, 5)]));
    let leases =
        |count| api::Promise { leases: vec![Default::default(); count], ..Default::default() };
    let numbers = api::Promise { dropped: vec![1; 2 * limits::TINY_ENTRIES], ..Default::default() };
    for message in [leases(limits::TINY_ENTRIES + 1), numbers] {
        let mut publish = store.publish();
        publish.request(message);
        let status = publish.failure();
        assert_eq!(
            (status.code(), status.message()),
            (
                Code::InvalidArgument,
                "a message has at most 2097152 entries that are empty or nearly so"
            )
        );
    }
    let publish = store.publish();
    publish.request(leases(limits::TINY_ENTRIES));
    publish.send(lead([(7, 5)]).close(100));
    store.reaches(7, 100);
}

#[test]
fn a_waited_range_too_many() {
    let [a] = cluster();
    let (store, _report) = (a.store(), a.store().report([(7, 5)]));
    let watch = |ranges| {
        block_on(
            store
                .receiver()
                .watch(api::WatchRequest { range_ids: vec![7; ranges], ..Default::default() }),
        )
    };
    let check = |wait| store.check(&[read(7, 1); 2], Duration::from_millis(wait));
    let batches = limits::WAITED_RANGES / limits::READS_PER_BATCH;
    let mut open: Vec<_> = (1..batches).map(|_| watch(limits::READS_PER_BATCH).unwrap()).collect();
    open.push(watch(limits::READS_PER_BATCH - 1).unwrap());
    for status in [watch(2).unwrap_err(), check(1).unwrap_err()] {
        assert_eq!(
            (status.code(), status.message()),
            (
                Code::ResourceExhausted,
                "the calls that wait may name at most 16777216 ranges in all"
            )
        );
    }
    assert!(watch(1).is_ok() && check(0).is_ok(), "one fits, and the other does not wait");
    open.pop();
    eventually("there is room again", || check(1).is_ok());
}
