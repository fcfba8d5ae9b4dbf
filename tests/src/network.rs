//! Nodes and their sidecars as the real state machines, with every message moved by hand.

mod clocks;

use std::{collections::VecDeque, time::Duration};

use closedts_node::{Driver, Node};
use closedts_receiver::{Feed, Findings, FollowerId};
use closedts_sender::Publisher;
use closedts_wire::{NodeId, Timestamp, api};
use prost::Message;

use self::clocks::{Comparison, Machine};
use crate::{
    pipeline::{Stream, publisher},
    promise::{GLOBAL, REGIONAL},
};

/// Hosts are numbered from 0, and that is also their node id.
pub struct Network {
    pub hosts: Vec<Host>,
    feeds: Vec<Feed>,
    /// What the next tick asks for, in nanoseconds from the clock.
    pub offsets: Vec<(&'static str, i64)>,
    max_offset: Duration,
    incarnations: u64,
}

pub struct Host {
    pub node: Node,
    driver: Driver,
    pub machine: Machine,
    comparison: Comparison,
    pub publisher: Publisher,
    /// To each host, this one included, while connected.
    streams: Vec<Option<Stream>>,
    /// The `Follow` call, while the store is attached.
    attached: Option<FollowerId>,
    promises: VecDeque<Vec<u8>>,
}

impl Network {
    /// Every store is attached, and every stream is up. With `steady_from`, the hosts also have steady
    /// clocks that start then, so that steps are noticed and clocks are compared.
    pub fn new(
        size: usize,
        max_offset: Duration,
        [lag, lead]: [Duration; 2],
        steady_from: Option<Timestamp>,
    ) -> Self {
        let host = |id| {
            let machine = steady_from.map(Machine::with_steady_clock).unwrap_or_default();
            let (node, driver) = start_node(id, 0, &machine, max_offset);
            let streams = (0..size).map(|_| None).collect();
            Host {
                node,
                driver,
                comparison: Comparison::new(&machine, size, max_offset),
                machine,
                publisher: publisher(),
                streams,
                attached: None,
                promises: VecDeque::new(),
            }
        };
        let mut network = Self {
            hosts: (0..size).map(host).collect(),
            feeds: (0..size).map(|_| Feed::default()).collect(),
            offsets: vec![(REGIONAL, -(lag.as_nanos() as i64)), (GLOBAL, lead.as_nanos() as i64)],
            max_offset,
            incarnations: 0,
        };
        network.reconnect_all();
        network
    }

    pub fn set_wall(&self, host: usize, reading: Timestamp) {
        self.hosts[host].machine.set_wall(reading);
    }

    pub fn restart_node(&mut self, id: usize) {
        self.detach(id);
        self.incarnations += 1;
        let host = &mut self.hosts[id];
        (host.node, host.driver) =
            start_node(id, self.incarnations, &host.machine, self.max_offset);
    }

    pub fn restart_sidecar(&mut self, host: usize) {
        self.detach(host);
        for other in 0..self.hosts.len() {
            self.disconnect(host, other);
            self.disconnect(other, host);
        }
        (self.hosts[host].publisher, self.feeds[host]) = (publisher(), Feed::default());
        self.hosts[host].comparison =
            Comparison::new(&self.hosts[host].machine, self.hosts.len(), self.max_offset);
        self.hosts.iter_mut().for_each(|other| other.comparison.end_link(host));
    }

    pub fn attach(&mut self, id: usize) {
        let host = &mut self.hosts[id];
        if host.attached.is_none() {
            host.publisher.restart();
            host.driver.attach();
            self.feeds[id].start_audit();
            host.attached = Some(self.feeds[id].subscribe());
        }
    }

    /// Returns whether the store was attached.
    pub fn detach(&mut self, id: usize) -> bool {
        let host = &mut self.hosts[id];
        let Some(follower) = host.attached.take() else { return false };
        self.feeds[id].unsubscribe(follower);
        self.feeds[id].end_audit();
        host.driver.detach();
        host.comparison.end_call();
        host.promises.clear();
        true
    }

    pub fn connect(&mut self, from: usize, to: usize) {
        let Host { publisher, streams, .. } = &mut self.hosts[from];
        streams[to].get_or_insert_with(|| Stream::new(publisher, from as u64, to as u64));
    }

    /// Returns whether the stream was up.
    pub fn disconnect(&mut self, from: usize, to: usize) -> bool {
        let Some(stream) = self.hosts[from].streams[to].take() else { return false };
        self.hosts[from].publisher.unsubscribe(stream.consumer);
        self.feeds[to].restart(NodeId(from as u64));
        true
    }

    pub fn reconnect_all(&mut self) {
        for from in 0..self.hosts.len() {
            self.attach(from);
            (0..self.hosts.len()).for_each(|to| self.connect(from, to));
        }
    }

    /// The node raises its floors. It looks at no range until `answer`.
    pub fn begin_tick(&mut self, host: usize) {
        let target = |&(name, offset_nanos): &(&str, i64)| {
            (name.into(), api::Target { timestamp: 0, offset_nanos })
        };
        let tick = api::Tick {
            targets: self.offsets.iter().map(target).collect(),
            interval_nanos: 10_000_000,
            clock: None,
        };
        if self.hosts[host].attached.is_some() {
            self.hosts[host].driver.handle_tick(&tick);
        }
    }

    /// The node sends its next Promise, if it has one.
    pub fn answer(&mut self, host: usize) -> Option<api::Promise> {
        let Host { driver, promises, .. } = &mut self.hosts[host];
        while driver.poll_report().is_some() {}
        driver.poll_promise().inspect(|promise| promises.push_back(promise.encode_to_vec()))
    }

    /// The sidecar takes in the Promises that were sent.
    pub fn publish(&mut self, host: usize) {
        let Host { publisher, promises, .. } = &mut self.hosts[host];
        for bytes in promises.drain(..) {
            let promise = api::Promise::decode(&*bytes).unwrap();
            publisher
                .handle_promise(promise, Timestamp::NONE)
                .expect("the library keeps the contract");
        }
    }

    /// Delivers one frame. Returns whether there was one.
    pub fn deliver(&mut self, from: usize, to: usize) -> bool {
        let Host { publisher, streams, .. } = &mut self.hosts[from];
        streams[to]
            .as_mut()
            .and_then(|stream| stream.step(publisher, &mut self.feeds[to]))
            .is_some()
    }

    /// The node's copy of the table takes one update. Returns whether there was one.
    pub fn follow(&mut self, id: usize) -> bool {
        let (host, feed) = (&mut self.hosts[id], &mut self.feeds[id]);
        if feed.ingest().needs_sweep() {
            feed.sweep();
        }
        let update = host.attached.as_ref().and_then(|follower| feed.poll_update(follower));
        let update = update.map(|update| api::Update::from(&*update).try_into().unwrap());
        update.map(|update| host.driver.handle_update(update).unwrap()).is_some()
    }

    /// The sidecar takes in the writes that its node has applied. Returns all that it has found.
    pub fn audit(&mut self, id: usize) -> &Findings {
        let (host, feed) = (&mut self.hosts[id], &mut self.feeds[id]);
        let writes = host
            .attached
            .as_ref()
            .and_then(|_| host.driver.poll_audit())
            .unwrap_or_default()
            .writes;
        writes.iter().for_each(|write| feed.audit(write.into()));
        feed.findings()
    }

    /// A whole tick, as far as the sidecar. Returns the Promises.
    pub fn close(&mut self, host: usize) -> Vec<api::Promise> {
        self.begin_tick(host);
        let promises = std::iter::from_fn(|| self.answer(host)).collect();
        self.publish(host);
        promises
    }

    /// Delivers all that one host has sent, as far as the other's copy of the table.
    pub fn flush(&mut self, from: usize, to: usize) {
        while self.deliver(from, to) {}
        while self.follow(to) {}
    }

    /// Every node ticks, and everything is delivered. Returns the Promises.
    pub fn tick_all(&mut self) -> Vec<api::Promise> {
        let hosts = 0..self.hosts.len();
        let promises = hosts.clone().flat_map(|host| self.close(host)).collect();
        hosts.clone().for_each(|from| hosts.clone().for_each(|to| self.flush(from, to)));
        promises
    }
}

fn start_node(
    id: usize,
    incarnation: u64,
    machine: &Machine,
    max_offset: Duration,
) -> (Node, Driver) {
    let (node, mut driver) =
        Node::with_incarnation(NodeId(id as u64), incarnation, machine.clock(max_offset));
    driver.check_clock();
    (node, driver.with_audit())
}
