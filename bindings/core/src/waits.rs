//! Each of the library's waits, as an object that owns what it needs and can be polled any number of times.

use std::{
    future::ready,
    pin::pin,
    task::{Context, Poll},
};

use closedts_node::{
    Duties, Duty, Grant, LeaseholderRead, Node, Permit, Range, RangeId, Read, Request, Timestamp,
    Unavailable,
};
use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, Shared},
    stream::{self, BoxStream},
};

use crate::{Code, Failure};

/// The one timestamp of a wait for a read, or the many of a watch.
pub struct Timestamps(BoxStream<'static, Result<Timestamp, Failure>>);

/// A read that the leaseholder has accepted.
pub struct Reading(Shared<BoxFuture<'static, Result<Permit, Unavailable>>>);

/// A read that has been put to its leaseholders, and then their grant.
pub struct Asking {
    request: Request,
    grant: Option<Grant>,
}

impl Timestamps {
    /// See [`Range::ready`].
    pub fn of_read(range: Range, read: Read, ignore_locks: bool) -> Self {
        let served = async move {
            Ok(if ignore_locks {
                range.ignoring_locks().ready(&read).await?
            } else {
                range.ready(&read).await?
            })
        };
        Self(stream::once(served).boxed())
    }

    /// See [`Node::watch`].
    pub fn of_watch(node: &Node, ranges: &[RangeId], ignore_locks: bool) -> Self {
        let watch = if ignore_locks {
            node.ignoring_locks().watch(ranges).boxed()
        } else {
            node.watch(ranges).boxed()
        };
        Self(watch.err_into().fuse().boxed())
    }

    /// The next one.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Timestamp, Failure>> {
        let ended = || Err(Failure::new(Code::Ended, "there are no more timestamps"));
        self.0.poll_next_unpin(context).map(|next| next.unwrap_or_else(ended))
    }
}

impl Reading {
    /// See [`LeaseholderRead::ready`].
    pub fn new(read: LeaseholderRead) -> Self {
        Self(async move { read.ready().await }.boxed().shared())
    }

    /// Once it is ready, it gives the same again.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Permit, Failure>> {
        let outcome = std::task::ready!(self.0.poll_unpin(context));
        self.0 = ready(outcome).boxed().shared();
        Poll::Ready(Ok(outcome?))
    }
}

impl Asking {
    /// See [`Node::request`]. With no read, it asks for the present.
    pub fn new(node: &Node, ranges: &[RangeId], read: Option<Read>, ignore_locks: bool) -> Self {
        let request = match (read, ignore_locks) {
            (Some(read), false) => node.request(ranges, &read),
            (Some(read), true) => node.ignoring_locks().request(ranges, &read),
            (None, false) => node.request_present(ranges),
            (None, true) => node.ignoring_locks().request_present(ranges),
        };
        Self { request, grant: None }
    }

    /// Gives the timestamp to read at.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Timestamp, Failure>> {
        self.request.poll_ready(context).map(|outcome| Ok(self.grant.insert(outcome?).timestamp()))
    }

    /// For a caller whose deadline has passed: what is in the way, and where to go.
    pub fn pending(&self) -> Failure {
        self.request.redirect().map_or_else(Failure::pending, Failure::from)
    }

    /// It is an error until the request has been ready.
    pub fn grant(&self) -> Result<&Grant, Failure> {
        self.grant.as_ref().ok_or_else(|| Failure::invalid("the request is not ready"))
    }

    /// See [`Grant::retry`]. The request must then be ready again.
    pub fn retry(&mut self, timestamp: Timestamp) -> Result<(), Failure> {
        *self = Self { request: self.grant()?.retry(timestamp), grant: None };
        Ok(())
    }
}

/// See [`Duties::next`].
pub fn poll_duty<T>(
    duties: &mut Duties<T>,
    context: &mut Context<'_>,
) -> Poll<Result<Duty<T>, Failure>> {
    let ended = || Failure::new(Code::Ended, "the keeper has shut down");
    pin!(duties.next()).poll(context).map(|duty| duty.ok_or_else(ended))
}
