//! Past a limit comes a refusal of that one call or stream. The largest are in the `hardening` binary.

use std::{io::Read, net::TcpStream, os::unix::net::UnixStream};

use closedts_receiver::BadDelta;
use closedts_tests::{
    cluster::{PATIENCE, cluster, eventually},
    pipeline::Follower,
    promise::promise,
    store::block_on,
};
use closedts_wire::{Delta, GroupDelta, GroupId, NodeId, api, limits};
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
        let scale = if documented.ends_with("MiB") { 1 << 20 } else { 1 };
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
    let follow = || block_on(store.receiver().follow(api::FollowRequest {}));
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
    let mut feed = Follower::default().feed;
    (0..limits::POLICIES as u32).for_each(|id| feed.handle_delta(NodeId(0), create(id)).unwrap());
    assert_eq!(feed.handle_delta(NodeId(0), create(999)), Err(BadDelta::TooManyGroups));
    (1..=limits::TABLE_GROUPS as u64)
        .for_each(|sender| feed.handle_delta(NodeId(sender), create(0)).unwrap());
    assert_eq!(feed.handle_delta(NodeId(0), create(0)), Err(BadDelta::TooManyGroups));
}
