//! Reads that go by the closed timestamp, though the store tells of locks.

use std::time::Instant;

use closedts_receiver::{Basis, Read, Refusal, TooStale, WatchEnded};
use closedts_wire::{RangeId, Timestamp};
use futures_util::Stream;

use crate::{Node, Range, Request, Route, own::OwnRange};

/// The reads of a [`Range`] or a [`Node`], for a caller that checks each key for a lock itself.
#[derive(Clone, Copy)]
pub struct IgnoringLocks<'a, T>(&'a T);

impl Range {
    /// Reads that go by the closed timestamp, where the node has [`Locks`](crate::Locks).
    pub fn ignoring_locks(&self) -> IgnoringLocks<'_, Self> {
        IgnoringLocks(self)
    }
}

impl OwnRange {
    /// See [`Range::ignoring_locks`].
    pub fn ignoring_locks(&self) -> IgnoringLocks<'_, Range> {
        IgnoringLocks(&self.0)
    }
}

impl Node {
    /// Reads that go by the closed timestamp, where the node has [`Locks`](crate::Locks).
    pub fn ignoring_locks(&self) -> IgnoringLocks<'_, Self> {
        IgnoringLocks(self)
    }
}

impl IgnoringLocks<'_, Range> {
    /// See [`Range::route`].
    pub fn route(self, read: &Read) -> Route {
        self.0.route_by(read, Basis::Closed)
    }

    /// See [`Range::check`].
    #[inline(always)]
    pub fn check(self, read: &Read) -> Result<Timestamp, Refusal> {
        self.0.check_by(read, Basis::Closed)
    }

    /// See [`Range::wait`].
    pub async fn wait(self, read: &Read, deadline: Instant) -> Result<Timestamp, Refusal> {
        self.0.wait_by(read, deadline, Basis::Closed).await
    }

    /// See [`Range::ready`].
    pub async fn ready(self, read: &Read) -> Result<Timestamp, Refusal> {
        self.0.ready_by(read, Basis::Closed).await
    }

    /// See [`Range::wait_blocking`].
    pub fn wait_blocking(self, read: &Read, deadline: Instant) -> Result<Timestamp, Refusal> {
        self.0.wait_blocking_by(read, deadline, Basis::Closed)
    }
}

impl IgnoringLocks<'_, Node> {
    /// See [`Node::check`].
    #[inline]
    pub fn check(self, range: RangeId, read: &Read) -> Result<Timestamp, Refusal> {
        self.0.check_by(range, read, Basis::Closed)
    }

    /// See [`Node::negotiate`].
    pub fn negotiate(self, ranges: &[RangeId], oldest: Timestamp) -> Result<Timestamp, TooStale> {
        self.0.negotiate_by(ranges, oldest, Basis::Closed)
    }

    /// See [`Node::watch`].
    pub fn watch(
        self,
        ranges: &[RangeId],
    ) -> impl Stream<Item = Result<Timestamp, WatchEnded>> + use<> {
        self.0.0.table.watch(ranges, Basis::Closed)
    }

    /// See [`Node::request`].
    pub fn request(self, ranges: &[RangeId], read: &Read) -> Request {
        Request::new(self.0, ranges, Some(*read), Basis::Closed)
    }

    /// See [`Node::request_present`].
    pub fn request_present(self, ranges: &[RangeId]) -> Request {
        Request::new(self.0, ranges, None, Basis::Closed)
    }
}
