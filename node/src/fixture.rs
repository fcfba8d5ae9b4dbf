//! A node with one range and a clock that stands still, for the unit tests and the loom models.

use std::{iter, time::Duration};

use closedts_wire::{Target, Tick, TickReply};

use crate::{
    Clock, Command, Driver, Lease, Node, NodeId, Range, RangeId, RangeState, Settings, Timestamp,
};

pub(crate) const NOW: Timestamp = Timestamp(1000);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// A range that is led here, and has been published as inactive at about 100.
pub(crate) struct Leaseholder {
    pub(crate) node: Node,
    pub(crate) driver: Driver,
    pub(crate) range: Range,
    pub(crate) state: RangeState,
}

impl Leaseholder {
    pub(crate) fn new() -> Self {
        Self::with_lease(|node| node.range_lease(SECOND))
    }

    pub(crate) fn with_lease(lease: impl FnOnce(&Node) -> Lease) -> Self {
        let (node, driver) = Node::new(NodeId(1), Clock::new(|| NOW, Duration::ZERO));
        let (state, lease) = (RangeState::new(RangeId(7)), lease(&node));
        let range = node.open(&state, &Settings::policy("p")).unwrap();
        let acquire = range.acquire(lease).unwrap();
        let mut this = Self { node, driver, range, state };
        this.apply(&acquire);
        this.driver.attach();
        assert_eq!(this.tick(100)[0].inactive.len(), 1);
        this
    }

    pub(crate) fn apply(&mut self, command: &Command) {
        _ = self.state.apply(command).unwrap();
        self.range.applied(&self.state);
    }

    /// The answer to a tick that closes about `closing`. Each reading moves the clock on by one.
    pub(crate) fn tick(&mut self, closing: u64) -> Vec<TickReply> {
        let target = Target { offset_nanos: closing as i64 - NOW.0 as i64, ..Target::default() };
        self.driver
            .handle_tick(&Tick { targets: [("p".into(), target)].into(), ..Tick::default() });
        iter::from_fn(|| self.driver.poll_reply()).collect()
    }
}

/// What followers may serve after these replies, if the range was inactive before them.
pub(crate) fn closed(replies: &[TickReply]) -> Timestamp {
    let own =
        replies.iter().flat_map(|reply| &reply.active).map(|active| active.promise.closed).next();
    let dropped = replies.iter().any(|reply| !reply.dropped.is_empty());
    own.unwrap_or(if dropped { Timestamp::NONE } else { replies.last().unwrap().closed["p"] })
}
