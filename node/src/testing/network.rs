//! Nodes and their transports as the real state machines, with every message moved by hand.
//!
//! [`Cluster`](super::Cluster) is built on this, and so is the project's simulator, which needs to
//! stop between any two messages. It is no part of the public API.
#![allow(missing_docs)]

mod clocks;
mod streams;

use std::{collections::VecDeque, time::Duration};

use closedts_receiver::{Findings, Ingest, Receiver};
use closedts_sender::Publisher;
use closedts_wire::{
    Declined, Interner, NodeId, PeerMessage, Settings, Sizes, Target, Tick, TickReply, Timestamp,
    api,
    feed::{Consumer, Feeding, Subscription},
};
use prost::Message;

use self::clocks::{Comparison, Machine};
pub use self::streams::{Stream, next_update};
use crate::{Driver, Node};

/// The default policies: one that lags, and one that leads.
pub const REGIONAL: &str = "regional";
pub const GLOBAL: &str = "global";

/// Hosts are numbered from 0, and have node ids in the same order.
pub struct Network {
    pub hosts: Vec<Host>,
    pub(super) receivers: Vec<Receiver>,
    /// What the next tick asks for, in nanoseconds from the clock.
    pub offsets: Vec<(&'static str, i64)>,
    /// What each tick gives as the time between ticks.
    pub interval: Duration,
    /// How often a table has been told that a lease holds its own group back.
    pub groups_stopped: u64,
    max_offset: Duration,
    sizes: Sizes,
    incarnations: u64,
}

/// Where a host's transport runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// In another process: messages are encoded, and the node keeps a copy of the table.
    Sidecar,
    /// In the store's process: the two share one table, and start and stop together.
    Embedded,
}

pub struct Host {
    pub node: Node,
    pub mode: Mode,
    pub(super) driver: Driver,
    pub machine: Machine,
    comparison: Comparison,
    pub publisher: Publisher,
    /// To each host, this one included, while connected.
    streams: Vec<Option<Stream>>,
    attached: Option<Attachment>,
    /// What its store has said in reply to other stores, and has yet to be taken.
    replies: Vec<PeerMessage>,
}

/// What lasts as long as a store stays attached.
#[derive(Default)]
struct Attachment {
    /// The `Follow` call, which an embedded store does without.
    follow: Option<Subscription>,
    /// Sent, and yet to be published.
    replies: VecDeque<TickReply>,
    interner: Interner<Settings>,
}

impl Network {
    /// Every store is attached to a sidecar, and every stream is up. With `steady_from`, the hosts
    /// also have steady clocks that start then, so that steps are noticed and clocks are compared.
    pub fn new(
        size: usize,
        max_offset: Duration,
        [lag, lead]: [Duration; 2],
        steady_from: Option<Timestamp>,
    ) -> Self {
        let modes = vec![Mode::Sidecar; size];
        let offsets = vec![(REGIONAL, -(lag.as_nanos() as i64)), (GLOBAL, lead.as_nanos() as i64)];
        Self {
            offsets,
            ..Self::mixed(NodeId(0), &modes, Sizes::default(), max_offset, steady_from)
        }
    }

    /// The same, with a mode for each host, and with no offsets yet.
    pub fn mixed(
        first: NodeId,
        modes: &[Mode],
        sizes: Sizes,
        max_offset: Duration,
        steady_from: Option<Timestamp>,
    ) -> Self {
        let host = |(id, &mode)| {
            let id = NodeId(id);
            let machine = steady_from.map(Machine::with_steady_clock).unwrap_or_default();
            let (node, driver) = start_node(id, 0, &machine, max_offset, sizes);
            let mut host = Host {
                node,
                mode,
                driver,
                comparison: Comparison::new(&machine, modes.len(), max_offset),
                machine,
                publisher: publisher_with(sizes),
                streams: modes.iter().map(|_| None).collect(),
                attached: None,
                replies: Vec::new(),
            };
            let receiver = host.new_receiver(sizes);
            (host, receiver)
        };
        let (hosts, receivers) = (first.0..).zip(modes).map(host).unzip();
        let mut network = Self {
            hosts,
            receivers,
            offsets: Vec::new(),
            interval: Duration::from_millis(10),
            groups_stopped: 0,
            max_offset,
            sizes,
            incarnations: 0,
        };
        network.reconnect_all();
        network
    }

    pub fn set_wall(&self, host: usize, reading: Timestamp) {
        self.hosts[host].machine.set_wall(reading);
    }

    /// An embedded transport restarts with its node.
    pub fn restart_node(&mut self, id: usize) {
        self.detach(id);
        self.incarnations += 1;
        let host = &mut self.hosts[id];
        (host.node, host.driver) = start_node(
            host.node.id(),
            self.incarnations,
            &host.machine,
            self.max_offset,
            self.sizes,
        );
        if host.mode == Mode::Embedded {
            self.restart_transport(id);
        }
    }

    /// Returns whether the host has one.
    pub fn restart_sidecar(&mut self, host: usize) -> bool {
        let has_one = self.hosts[host].mode == Mode::Sidecar;
        if has_one {
            self.restart_transport(host);
        }
        has_one
    }

    fn restart_transport(&mut self, id: usize) {
        self.detach(id);
        let size = self.hosts.len();
        for other in 0..size {
            self.disconnect(id, other);
            self.disconnect(other, id);
        }
        let host = &mut self.hosts[id];
        host.publisher = publisher_with(self.sizes);
        self.receivers[id] = host.new_receiver(self.sizes);
        host.comparison = Comparison::new(&host.machine, size, self.max_offset);
        self.hosts.iter_mut().for_each(|other| other.comparison.end_link(id));
    }

    pub fn attach(&mut self, id: usize) {
        let (host, receiver) = (&mut self.hosts[id], &mut self.receivers[id]);
        if host.attached.is_none() {
            drop(host.publisher.restart());
            host.driver.attach();
            receiver.start_audit();
            let follow =
                (host.mode == Mode::Sidecar).then(|| receiver.feed().subscribe(Consumer::Local));
            host.attached = Some(Attachment { follow, ..Attachment::default() });
        }
    }

    /// Returns whether the store was attached.
    pub fn detach(&mut self, id: usize) -> bool {
        let (host, receiver) = (&mut self.hosts[id], &mut self.receivers[id]);
        let Some(attachment) = host.attached.take() else { return false };
        attachment.follow.inspect(|&call| receiver.feed().unsubscribe(call));
        receiver.end_audit();
        host.driver.detach();
        host.comparison.end_call();
        true
    }

    /// Turns the auditors off for good, as a store has them by default. No store may detach after this.
    pub fn end_audits(&mut self) {
        self.receivers.iter_mut().for_each(Receiver::end_audit);
    }

    pub fn connect(&mut self, from: usize, to: usize) {
        let receiver = self.hosts[to].node.id();
        let Host { node, publisher, streams, .. } = &mut self.hosts[from];
        streams[to].get_or_insert_with(|| {
            Stream::new(publisher, node.id().0, receiver.0).with_frame(self.sizes.frame)
        });
    }

    /// Returns whether the stream was up.
    pub fn disconnect(&mut self, from: usize, to: usize) -> bool {
        let Some(stream) = self.hosts[from].streams[to].take() else { return false };
        self.hosts[from].publisher.feed().unsubscribe(stream.subscription);
        self.receivers[to].restart(self.hosts[from].node.id());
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
            (name.into(), Target { offset_nanos, ..Target::default() })
        };
        let targets = self.offsets.iter().map(target).collect();
        let tick = Tick { targets, interval: self.interval, ..Tick::default() };
        if self.hosts[host].attached.is_some() {
            self.hosts[host].driver.handle_tick(&tick);
        }
    }

    /// The node sends its next reply, if it has one.
    pub fn answer(&mut self, host: usize) -> Option<TickReply> {
        let Host { driver, attached, .. } = &mut self.hosts[host];
        while let Some(report) = driver.poll_report() {
            let names_replicas = !report.replicas.is_empty() || !report.removed.is_empty();
            assert!(!names_replicas, "nobody has asked for a report");
        }
        let reply = driver.poll_reply()?;
        let attachment = attached.as_mut().expect("only an attached node replies");
        attachment.replies.push_back(reply.clone());
        Some(reply)
    }

    /// The transport takes in the replies that were sent.
    pub fn publish(&mut self, host: usize) {
        let Host { publisher, mode, attached: Some(attachment), .. } = &mut self.hosts[host] else {
            return;
        };
        for mut reply in attachment.replies.drain(..) {
            if *mode == Mode::Sidecar {
                let bytes = api::Promise::from(reply).encode_to_vec();
                reply = api::Promise::decode(&*bytes).unwrap().into_reply(&mut attachment.interner);
            }
            publisher.handle_reply(reply, Timestamp::NONE).expect("the library keeps the contract");
        }
    }

    /// Readies one frame for a stream that is behind, and does not deliver it. Returns whether it was.
    pub fn catch_up_stream(&mut self, from: usize, to: usize) -> bool {
        let Host { publisher, streams, .. } = &mut self.hosts[from];
        streams[to].as_ref().is_some_and(|stream| catch_up(publisher, stream.subscription))
    }

    /// The same, for the host's `Follow` call.
    pub fn catch_up_follow(&mut self, id: usize) -> bool {
        self.hosts[id].follow_call().is_some_and(|call| catch_up(&mut self.receivers[id], call))
    }

    /// Delivers one frame. Returns whether there was one.
    pub fn deliver(&mut self, from: usize, to: usize) -> bool {
        let Host { publisher, streams, .. } = &mut self.hosts[from];
        let receiver = &mut self.receivers[to];
        let delta = streams[to].as_mut().and_then(|stream| stream.step(publisher, receiver));
        let groups = delta.iter().flat_map(|delta| &delta.groups);
        self.groups_stopped +=
            groups.filter(|group| group.lease_expired == Some(true)).count() as u64;
        delta.is_some()
    }

    /// The node's copy of the table takes one update. Returns whether there was one.
    pub fn follow(&mut self, id: usize) -> bool {
        let (host, receiver) = (&mut self.hosts[id], &mut self.receivers[id]);
        if receiver.ingest().needs_sweep() {
            receiver.sweep();
        }
        let update = host.follow_call().and_then(|call| next_update(receiver, call));
        update.map(|update| host.driver.handle_update(update).unwrap()).is_some()
    }

    /// The transport takes in the writes that its node has applied. Returns all that it has found.
    pub fn audit(&mut self, id: usize) -> &Findings {
        let (host, receiver) = (&mut self.hosts[id], &mut self.receivers[id]);
        if let Some(writes) = host.attached.as_ref().and_then(|_| host.driver.poll_audit()) {
            receiver.audit(&writes);
        }
        receiver.findings()
    }

    /// Takes the messages that the host's store has for others. They are lost if it is detached.
    pub fn take_messages(&mut self, host: usize) -> Vec<PeerMessage> {
        let Host { driver, attached, replies, .. } = &mut self.hosts[host];
        let mut messages = std::mem::take(replies);
        messages.extend(driver.poll_messages());
        while driver.has_messages() {
            messages.extend(driver.poll_messages());
        }
        messages.retain(|_| attached.is_some());
        messages
    }

    /// Returns whether the message could reach its store. Requests that cannot are declined, as a
    /// transport would.
    pub fn deliver_message(
        &mut self,
        from: usize,
        PeerMessage { peer, body }: PeerMessage,
    ) -> bool {
        let to = self.hosts.iter().position(|host| host.node.id() == peer);
        let why = match to.filter(|&to| self.is_connected(from, to)) {
            Some(to) if self.hosts[to].attached.is_some() => {
                let message = PeerMessage { peer: self.hosts[from].node.id(), body };
                let Host { driver, replies, .. } = &mut self.hosts[to];
                replies.extend(driver.handle_message(message));
                return true;
            }
            Some(_) => Declined::Unsupported,
            None => Declined::Unreachable,
        };
        body.decline(why)
            .and_then(|body| self.hosts[from].driver.handle_message(PeerMessage { peer, body }));
        false
    }

    pub fn is_connected(&self, from: usize, to: usize) -> bool {
        self.hosts[from].streams[to].is_some()
    }

    /// A whole tick, as far as the publisher. Returns the replies.
    pub fn close(&mut self, host: usize) -> Vec<TickReply> {
        self.begin_tick(host);
        let replies = std::iter::from_fn(|| self.answer(host)).collect();
        self.publish(host);
        replies
    }

    /// Delivers all that one host has sent, as far as the table that the other's node reads.
    pub fn flush(&mut self, from: usize, to: usize) {
        while self.deliver(from, to) {}
        while self.follow(to) {}
    }

    /// Every node ticks, and everything is delivered. Returns the replies.
    pub fn tick_all(&mut self) -> Vec<TickReply> {
        let hosts = 0..self.hosts.len();
        let replies = hosts.clone().flat_map(|host| self.close(host)).collect();
        hosts.clone().for_each(|from| hosts.clone().for_each(|to| self.flush(from, to)));
        replies
    }

    pub fn check_invariants(&self) {
        self.hosts.iter().for_each(|host| host.driver.check_invariants());
    }
}

impl Host {
    fn new_receiver(&mut self, sizes: Sizes) -> Receiver {
        match self.mode {
            Mode::Sidecar => Receiver::new(Ingest::default(), sizes),
            Mode::Embedded => Receiver::new(self.driver.share_table(), sizes),
        }
    }

    fn follow_call(&self) -> Option<Subscription> {
        self.attached.as_ref()?.follow
    }
}

pub fn publisher_with(sizes: Sizes) -> Publisher {
    let mut publisher = Publisher::new(sizes);
    publisher.add_policy(REGIONAL);
    publisher.add_policy(GLOBAL);
    publisher
}

fn catch_up(source: &mut impl Feeding, subscription: Subscription) -> bool {
    let is_behind = source.feed().is_behind(subscription);
    source.catch_up(subscription);
    is_behind
}

fn start_node(
    id: NodeId,
    incarnation: u64,
    machine: &Machine,
    max_offset: Duration,
    sizes: Sizes,
) -> (Node, Driver) {
    let (node, mut driver) = Node::with_incarnation(id, incarnation, machine.clock(max_offset));
    driver.check_clock();
    (node, driver.with_audit().with_sizes(sizes))
}
