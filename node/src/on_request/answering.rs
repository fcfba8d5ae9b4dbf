//! The leaseholder's side: other nodes' requests, from their arrival until they are answered.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
    task::{Poll, Wake, Waker},
};

use closedts_receiver::{Basis, Read};
use closedts_wire::{
    Asker, Body, CloseAnswer, CloseRequest, Closed, Declined, NodeId, PeerMessage, RangeId,
    Timestamp, limits,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Accepted;
use crate::Node;

/// A look at a queue ends after so many requests that must go on waiting, however long the queue is.
const LOOKS: usize = 16;
/// Queues that are looked at between two messages or ticks.
const QUEUES_AT_ONCE: usize = 256;
/// So that one range that is stuck leaves a peer room for its others.
const QUEUE_LENGTH: usize = limits::OPEN_REQUESTS / 4;

pub(crate) struct Answering {
    node: Node,
    /// Requests that writes or locks are in the way of.
    waiting: BTreeMap<Queue, VecDeque<Waiting>>,
    /// Stirred queues that have yet to be looked at.
    to_review: BTreeSet<Queue>,
    /// For each peer, how many of its requests wait or have an answer that is not sent.
    open: BTreeMap<NodeId, usize>,
    /// Answers to requests that had to wait.
    late: BTreeMap<(NodeId, Asker), Late>,
    stirred: Arc<Stirred>,
}

/// Requests that are alike. What is in the way of one is mostly in the way of those that came later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Queue {
    range: RangeId,
    peer: NodeId,
    is_present: bool,
    ignores_locks: bool,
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

/// The queues where a waiting request may now have its answer.
struct Stirred {
    queues: Mutex<BTreeSet<Queue>>,
    has_messages: Arc<Notify>,
}

struct QueueWaker(Queue, Arc<Stirred>);

impl Answering {
    pub(crate) fn new(node: Node) -> Self {
        let has_messages = node.0.has_messages.clone();
        let stirred = Arc::new(Stirred { queues: Mutex::default(), has_messages });
        Self {
            node,
            waiting: BTreeMap::new(),
            to_review: BTreeSet::new(),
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
            let queue = Queue {
                range,
                peer: from.0,
                is_present: timestamp == Timestamp::NONE,
                ignores_locks,
            };
            let replica = self.node.range(range).ok_or(Declined::NoLease);
            let outcome =
                match replica.and_then(|replica| Accepted::new(&replica, &read, basis, now)) {
                    Ok(accepted) => self.answer_or_keep(queue, Waiting { from, number, accepted }),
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
            self.stirred.queues.lock().extend(self.waiting.keys());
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
        !self.to_review.is_empty()
            || !self.stirred.queues.lock().is_empty()
            || self.late.values().any(|late| !late.answers.is_empty())
    }

    fn answer_or_keep(
        &mut self,
        queue: Queue,
        mut request: Waiting,
    ) -> Option<Result<Closed, Declined>> {
        if let Poll::Ready(outcome) = request.accepted.poll(&self.waker(queue)) {
            return Some(outcome);
        }
        let is_long = self.waiting.get(&queue).is_some_and(|waiting| waiting.len() >= QUEUE_LENGTH);
        if is_long || self.open.get(&queue.peer) >= Some(&limits::OPEN_REQUESTS) {
            return Some(Err(Declined::Busy));
        }
        *self.open.entry(queue.peer).or_default() += 1;
        self.waiting.entry(queue).or_default().push_back(request);
        None
    }

    fn review_stirred(&mut self) {
        if self.to_review.is_empty() {
            self.to_review = mem::take(&mut *self.stirred.queues.lock());
        }
        for _ in 0..QUEUES_AT_ONCE {
            let Some(queue) = self.to_review.pop_first() else { return };
            self.review(queue);
        }
    }

    fn review(&mut self, queue: Queue) {
        let Some(mut waiting) = self.waiting.remove(&queue) else { return };
        let (waker, now, mut kept) = (self.waker(queue), self.node.clock().now(), 0);
        while let Some(Waiting { from, number, accepted }) =
            waiting.get_mut(kept).filter(|_| kept < LOOKS)
        {
            let outcome = match accepted.poll(&waker) {
                Poll::Ready(outcome) => outcome,
                // Its asker may have given up, and otherwise asks again.
                Poll::Pending if now >= accepted.accepted_at() + limits::REQUEST_WAIT => {
                    Err(Declined::StillWaiting)
                }
                Poll::Pending => {
                    kept += 1;
                    continue;
                }
            };
            self.late
                .entry(*from)
                .or_default()
                .answers
                .push(CloseAnswer { number: *number, outcome });
            waiting.remove(kept);
        }
        self.waiting.extend((!waiting.is_empty()).then_some((queue, waiting)));
    }

    /// As many as the message has room for.
    fn move_late(&mut self, to: (NodeId, Asker), answers: &mut Vec<CloseAnswer>) {
        let Some(Late { answers: late, .. }) = self.late.get_mut(&to) else { return };
        let count = late.len().min(limits::REQUESTS_PER_MESSAGE.saturating_sub(answers.len()));
        answers.extend(late.drain(..count));
        let open = self.open.remove(&to.0).unwrap_or(0) - count;
        self.open.extend((open > 0).then_some((to.0, open)));
    }

    fn waker(&self, queue: Queue) -> Waker {
        Arc::new(QueueWaker(queue, self.stirred.clone())).into()
    }
}

fn message((peer, asker): (NodeId, Asker), answers: Vec<CloseAnswer>) -> Option<PeerMessage> {
    (!answers.is_empty()).then(|| PeerMessage { peer, body: Body::Answers(asker, answers) })
}

impl Wake for QueueWaker {
    fn wake(self: Arc<Self>) {
        let Self(queue, stirred) = &*self;
        if stirred.queues.lock().insert(*queue) {
            stirred.has_messages.notify_one();
        }
    }
}
