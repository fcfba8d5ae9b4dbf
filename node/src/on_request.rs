//! Closing on request: a follower has the leaseholder accept a read, and then serves the data itself.

mod accepted;
mod answering;
mod grant;

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use closedts_receiver::{Asked, Basis, Read, Refusal, Table, Wait};
use closedts_wire::{Closed, Declined, NodeId, Promise, RangeId, Timestamp};
use futures_util::FutureExt;

pub(crate) use self::answering::Answering;
pub use self::grant::Grant;
use self::{accepted::Accepted, grant::Granted};
use crate::{Node, Range, blocking::block_on, replica::LeaseState};

/// A read that has been put to the leaseholders of its ranges. Dropping it gives it up.
#[must_use = "the read may not be served until it is ready"]
pub struct Request {
    node: Node,
    /// None asks for the present.
    read: Option<Read>,
    basis: Basis,
    /// The ranges that are not ready, the next one last.
    pending: Vec<Part>,
    granted: Vec<Granted>,
    failure: Option<Redirect>,
}

/// Why a [`Request`] is not served here. Unless its cause says to fail the read, send that to the leaseholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("range {range}: {cause}")]
pub struct Redirect {
    /// The first range that is in the way.
    pub range: RangeId,
    /// Who has its lease, as far as is known.
    pub leaseholder: Option<NodeId>,
    /// What is in the way.
    pub cause: Declined,
}

/// One range of a request.
struct Part {
    range: Range,
    leaseholder: NodeId,
    /// A reading of that node's clock from an earlier try of the same read.
    observed: Option<Timestamp>,
    step: Step,
}

enum Step {
    Asked(Asked),
    /// This node is the leaseholder, so the read needs no transport.
    Accepted(Accepted),
    CatchingUp(Closed, Wait<Arc<Table>>),
}

/// Reads that a follower need not wait for a tick to serve. Each takes one round trip to the
/// leaseholders, and concurrent ones share messages.
impl Node {
    /// Has the read's timestamp closed in each of the ranges that cannot serve it yet. Later writes
    /// there land above it.
    pub fn request(&self, ranges: &[RangeId], read: &Read) -> Request {
        Request::new(self, ranges, Some(*read), Basis::Resolved)
    }

    /// The same for a read of the present, whose timestamp comes from the leaseholders' clocks. It sees
    /// every write that was acknowledged before this call, and pushes no writer into the future.
    pub fn request_present(&self, ranges: &[RangeId]) -> Request {
        Request::new(self, ranges, None, Basis::Resolved)
    }
}

impl Request {
    /// Waits until this node can serve the read. It is cancel-safe, and needs tokio's timer.
    pub async fn ready(&mut self, deadline: Instant) -> Result<Grant, Redirect> {
        _ = tokio::time::timeout_at(deadline.into(), poll_fn(|context| self.poll(context))).await;
        self.conclude()
    }

    /// [`ready`](Self::ready), for a plain thread.
    pub fn ready_blocking(&mut self, deadline: Instant) -> Result<Grant, Redirect> {
        block_on(poll_fn(|context| self.poll(context)), deadline);
        self.conclude()
    }

    /// [`ready`](Self::ready), for an event loop: fails with [`Declined::Deadline`] until then.
    pub fn try_ready(&mut self) -> Result<Grant, Redirect> {
        _ = self.poll(&mut Context::from_waker(Waker::noop()));
        self.outcome()
    }

    /// [`ready`](Self::ready), for a caller with a deadline and an executor of its own.
    pub fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<Grant, Redirect>> {
        self.poll(context).map(|()| self.conclude())
    }

    /// What to do if the deadline is now, unless the read is ready.
    pub fn redirect(&self) -> Option<Redirect> {
        let late = |part: &Part| redirect(part.range.id(), part.leaseholder, Declined::Deadline);
        self.failure.or(self.pending.last().map(late))
    }

    pub(crate) fn new(node: &Node, ranges: &[RangeId], read: Option<Read>, basis: Basis) -> Self {
        Self::start(node, ranges.iter().map(|&range| (range, None)), read, basis)
    }

    /// Each range may come with a leaseholder's reading from an earlier try.
    fn start(
        node: &Node,
        ranges: impl Iterator<Item = (RangeId, Option<(NodeId, Timestamp)>)>,
        read: Option<Read>,
        basis: Basis,
    ) -> Self {
        let (pending, granted) = Default::default();
        let mut request = Self { node: node.clone(), read, basis, pending, granted, failure: None };
        let mut ranges = ranges.peekable();
        // One reading for all the ranges that are led here, so that none is uncertain of another's.
        let now = node.clock().now();
        let first = ranges.peek().map(|&(range, _)| range);
        request.failure = match first.ok_or(Declined::NoRanges).and_then(|_| request.check_read()) {
            Ok(()) => {
                ranges.try_for_each(|(range, observed)| request.add(range, observed, now)).err()
            }
            Err(cause) => {
                Some(Redirect { range: first.unwrap_or_default(), leaseholder: None, cause })
            }
        };
        request.pending.retain(|_| request.failure.is_none());
        request.pending.reverse();
        request
    }

    fn check_read(&self) -> Result<(), Declined> {
        let is_trusted = match &self.read {
            Some(read) if !read.suits_a_request() || read.timestamp == Timestamp::NONE => {
                return Err(Declined::LeaseholderOnly);
            }
            Some(read) => self.node.0.check_clock(read).is_ok(),
            // Its timestamp is not from this clock, but a retry would wait on it.
            None => self.node.clock().stamp().is_ok(),
        };
        if is_trusted { Ok(()) } else { Err(Declined::ClockNotTrusted) }
    }

    fn add(
        &mut self,
        id: RangeId,
        observed: Option<(NodeId, Timestamp)>,
        now: Timestamp,
    ) -> Result<(), Redirect> {
        let fail = |leaseholder, cause| Redirect { range: id, leaseholder, cause };
        let range = self.node.range(id).ok_or(fail(None, Declined::NoReplica))?;
        // Before the check, so that a snapshot with this generation is one that the check was about.
        let standing = range.with_any(|replica| {
            let is_leased = replica.lease_state() != LeaseState::NeverLeased;
            let holder = is_leased.then(|| replica.holder(self.node.id()));
            (replica.generation(), replica.applied().lai, holder)
        });
        let (generation, lai, holder) = standing.ok_or(fail(None, Declined::NoReplica))?;
        match self.read.map(|read| (read, range.check_uncounted(&read, self.basis))) {
            Some((read, Ok(_))) => {
                let promise = Promise { lai, closed: read.timestamp };
                let closed = Closed { promise, generation, ..Closed::default() };
                self.granted.push(Granted { range: id, closed, observed: None });
                return Ok(());
            }
            Some((_, Err(Refusal::NoReplica))) => return Err(fail(holder, Declined::NoReplica)),
            _ => {}
        }
        let leaseholder = holder.ok_or(fail(None, Declined::NoLease))?;
        let read = self.read.unwrap_or(Read::at(Timestamp::NONE));
        let step = match leaseholder == self.node.id() {
            true => Accepted::new(&range, &read, self.basis, now).map(Step::Accepted),
            false => self.node.0.requests.ask(leaseholder, id, &read, self.basis).map(Step::Asked),
        };
        let step = step.map_err(|cause| redirect(id, leaseholder, cause))?;
        let observed =
            observed.filter(|&(node, _)| node == leaseholder).map(|(_, reading)| reading);
        self.pending.push(Part { range, leaseholder, observed, step });
        Ok(())
    }

    /// Every range has been asked already, so they can be awaited one at a time.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let (Some(part), None) = (self.pending.last_mut(), self.failure) {
            match ready!(part.poll(self.basis, context)) {
                Ok(closed) => {
                    let reading =
                        part.observed.map_or(closed.clock, |first| first.min(closed.clock));
                    let observed = Some((part.leaseholder, reading));
                    self.granted.push(Granted { range: part.range.id(), closed, observed });
                    self.pending.pop();
                }
                Err(cause) => {
                    self.failure = Some(redirect(part.range.id(), part.leaseholder, cause))
                }
            }
        }
        self.pending.clear();
        Poll::Ready(())
    }

    fn conclude(&self) -> Result<Grant, Redirect> {
        let outcome = self.outcome();
        self.node.0.telemetry.count_request(outcome.is_ok());
        outcome
    }

    fn outcome(&self) -> Result<Grant, Redirect> {
        match self.redirect() {
            Some(redirect) => Err(redirect),
            None => Ok(Grant::new(self.node.clone(), self.read, self.basis, self.granted.clone())),
        }
    }
}

impl Part {
    fn poll(&mut self, basis: Basis, context: &mut Context<'_>) -> Poll<Result<Closed, Declined>> {
        let closed = match &mut self.step {
            Step::Asked(asked) => ready!(asked.poll_unpin(context))?,
            Step::Accepted(accepted) => ready!(accepted.poll(context.waker()))?,
            Step::CatchingUp(closed, wait) => {
                let is_ready = ready!(wait.poll_unpin(context));
                return Poll::Ready(if is_ready { Ok(*closed) } else { Err(Declined::NoReplica) });
            }
        };
        let wait = self.range.node.table.follow_answer(self.range.replica_id, &closed, basis);
        self.step = Step::CatchingUp(closed, wait);
        self.poll(basis, context)
    }
}

fn redirect(range: RangeId, asked: NodeId, cause: Declined) -> Redirect {
    Redirect { range, leaseholder: Some(cause.leaseholder().unwrap_or(asked)), cause }
}
