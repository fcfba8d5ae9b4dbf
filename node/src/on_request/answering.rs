//! The leaseholder's side: other nodes' requests, from their arrival until they are answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    task::{Poll, Wake, Waker},
};

use closedts_receiver::{Basis, Read};
use closedts_wire::{
    Asker, Body, CloseAnswer, CloseRequest, Closed, Declined, NodeId, PeerMessage, RangeId, limits,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Accepted;
use crate::Node;

pub(crate) struct Answering {
    node: Node,
    /// Requests that writes or locks are in the way of.
    waiting: BTreeMap<RangeId, Vec<Waiting>>,
    /// For each peer, how many of its requests wait or have an answer that is not sent.
    open: BTreeMap<NodeId, usize>,
    /// Answers to requests that had to wait.
    late: BTreeMap<(NodeId, Asker), Late>,
    stirred: Arc<Stirred>,
}

struct Waiting {
    from: (NodeId, Asker),
    number: u64,
    accepted: Accepted,
}

#[derive(Default)]
struct Late {
    answers: Vec<CloseAnswer>,
    /// The asker has just had a reply. If it is busy it soon gets another, which these can ride with.
    expects_ride: bool,
}

/// The ranges where a waiting request may now have its answer.
struct Stirred {
    ranges: Mutex<BTreeSet<RangeId>>,
    has_messages: Arc<Notify>,
}

struct RangeWaker(RangeId, Arc<Stirred>);

impl Answering {
    pub(crate) fn new(node: Node) -> Self {
        let has_messages = node.0.has_messages.clone();
        let stirred = Arc::new(Stirred { ranges: Mutex::default(), has_messages });
        Self {
            node,
            waiting: BTreeMap::new(),
            open: BTreeMap::new(),
            late: BTreeMap::new(),
            stirred,
        }
    }

    /// Returns the answers that are ready, to be sent at once.
    pub(crate) fn handle_requests(
        &mut self,
        from: (NodeId, Asker),
        requests: &[CloseRequest],
    ) -> Option<PeerMessage> {
        // One reading for all, so that a read of several ranges here has one present.
        let (now, mut answers) = (self.node.clock().now(), Vec::with_capacity(requests.len()));
        for &CloseRequest { number, range, timestamp, uncertainty_limit, ignores_locks } in requests
        {
            let read = Read { uncertainty_limit, ..Read::at(timestamp) };
            let basis = Basis::ignoring_locks_if(ignores_locks);
            let replica = self.node.range(range).ok_or(Declined::NoLease);
            let outcome =
                match replica.and_then(|replica| Accepted::new(&replica, &read, basis, now)) {
                    Ok(accepted) => self.answer_or_keep(range, Waiting { from, number, accepted }),
                    Err(declined) => Some(Err(declined)),
                };
            answers.extend(outcome.map(|outcome| CloseAnswer { number, outcome }));
        }
        self.review_stirred();
        if !answers.is_empty() && self.open.contains_key(&from.0) {
            self.late.entry(from).or_default().expects_ride = true;
            self.move_late(from, &mut answers);
        }
        message(from, answers)
    }

    /// No event marks the end of a lease, or of the time that a request may wait.
    pub(crate) fn handle_tick(&mut self) {
        if !self.waiting.is_empty() {
            self.stirred.ranges.lock().extend(self.waiting.keys());
            self.stirred.has_messages.notify_one();
        }
    }

    /// One message for each asker that has late answers. There may be more.
    pub(crate) fn take(&mut self) -> Vec<PeerMessage> {
        self.review_stirred();
        let due = self
            .late
            .iter_mut()
            .filter_map(|(&to, late)| (!mem::take(&mut late.expects_ride)).then_some(to));
        let due: Vec<_> = due.collect();
        let take = |to| {
            let mut answers = Vec::new();
            self.move_late(to, &mut answers);
            message(to, answers)
        };
        let messages = due.into_iter().filter_map(take).collect();
        self.late.retain(|_, late| !late.answers.is_empty());
        messages
    }

    pub(crate) fn has_unsent(&self) -> bool {
        self.late.values().any(|late| !late.answers.is_empty())
    }

    fn answer_or_keep(
        &mut self,
        range: RangeId,
        mut request: Waiting,
    ) -> Option<Result<Closed, Declined>> {
        if let Poll::Ready(outcome) = request.accepted.poll(&self.waker(range)) {
            return Some(outcome);
        }
        let open = self.open.entry(request.from.0).or_default();
        if *open >= limits::OPEN_REQUESTS {
            return Some(Err(Declined::Busy));
        }
        *open += 1;
        self.waiting.entry(range).or_default().push(request);
        None
    }

    fn review_stirred(&mut self) {
        let stirred = mem::take(&mut *self.stirred.ranges.lock());
        for range in stirred {
            let Some(mut waiting) = self.waiting.remove(&range) else { continue };
            let (waker, now) = (self.waker(range), self.node.clock().now());
            waiting.retain_mut(|Waiting { from, number, accepted }| {
                let outcome = match accepted.poll(&waker) {
                    Poll::Ready(outcome) => outcome,
                    // Its asker may have given up, and otherwise asks again.
                    Poll::Pending if now >= accepted.accepted_at() + limits::REQUEST_WAIT => {
                        Err(Declined::StillWaiting)
                    }
                    Poll::Pending => return true,
                };
                self.late
                    .entry(*from)
                    .or_default()
                    .answers
                    .push(CloseAnswer { number: *number, outcome });
                false
            });
            self.waiting.extend((!waiting.is_empty()).then_some((range, waiting)));
        }
    }

    /// As many as the message has room for.
    fn move_late(&mut self, to: (NodeId, Asker), answers: &mut Vec<CloseAnswer>) {
        let Some(Late { answers: late, .. }) = self.late.get_mut(&to) else { return };
        let count = late.len().min(limits::REQUESTS_PER_MESSAGE.saturating_sub(answers.len()));
        answers.extend(late.drain(..count));
        let open = self.open.remove(&to.0).unwrap_or(0) - count;
        self.open.extend((open > 0).then_some((to.0, open)));
    }

    fn waker(&self, range: RangeId) -> Waker {
        Arc::new(RangeWaker(range, self.stirred.clone())).into()
    }
}

fn message((peer, asker): (NodeId, Asker), answers: Vec<CloseAnswer>) -> Option<PeerMessage> {
    (!answers.is_empty()).then(|| PeerMessage { peer, body: Body::Answers(asker, answers) })
}

impl Wake for RangeWaker {
    fn wake(self: Arc<Self>) {
        let Self(range, stirred) = &*self;
        if stirred.ranges.lock().insert(*range) {
            stirred.has_messages.notify_one();
        }
    }
}
