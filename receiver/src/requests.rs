//! A follower's side of closing on request: what it has asked leaseholders, and what they answered.

use std::{
    collections::{BTreeMap, VecDeque},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use closedts_wire::{
    Asker, Body, CloseAnswer, CloseRequest, Closed, Declined, NodeId, PeerMessage, RangeId,
    Timestamp, limits,
};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{Basis, Read, Woken};

/// One asker's open requests.
///
/// Each read has a request of its own, whose number is never used again. So it can take no answer
/// that was given before it began. Reads share only the messages.
pub struct Requests {
    asker: Asker,
    state: Mutex<State>,
    /// Tells whoever sends the messages that there are some.
    ring: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    is_connected: bool,
    last_number: u64,
    open: HashMap<u64, Open>,
    /// Only those with a request that is open or unsent.
    leaseholders: BTreeMap<NodeId, Leaseholder>,
}

#[derive(Default)]
struct Leaseholder {
    open: usize,
    /// Some may have been given up since.
    unsent: VecDeque<u64>,
}

struct Open {
    leaseholder: NodeId,
    request: CloseRequest,
    outcome: Option<Result<Closed, Declined>>,
    waker: Option<Waker>,
}

/// A request that is open. It resolves to the answer, unless that is lost. Dropping it gives it up.
#[must_use = "dropping a request gives it up"]
pub struct Asked {
    requests: Arc<Requests>,
    number: u64,
}

impl Requests {
    /// It refuses every request until it is [connected](Self::set_connected). `ring` is called, with no
    /// lock held, when there may be something new to [take](Self::take).
    pub fn new(asker: Asker, ring: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { asker, state: Mutex::default(), ring: Box::new(ring) })
    }

    /// Whose answers these are.
    pub fn asker(&self) -> Asker {
        self.asker
    }

    /// Says whether anything sends the messages. When that ends, so does each open request.
    pub fn set_connected(&self, is_connected: bool) {
        let mut woken_after_unlocking = Woken::default();
        let mut state = self.state.lock();
        state.is_connected = is_connected;
        for open in state.open.values_mut().filter(|_| !is_connected) {
            open.outcome.get_or_insert(Err(Declined::Unreachable));
            woken_after_unlocking.extend(open.waker.take());
        }
    }

    /// Asks for a read's timestamp, or for the leaseholder's present if it has none.
    pub fn ask(
        self: &Arc<Self>,
        leaseholder: NodeId,
        range: RangeId,
        read: &Read,
        basis: Basis,
    ) -> Result<Asked, Declined> {
        let mut state = self.state.lock();
        let State { is_connected: true, last_number, open, leaseholders } = &mut *state else {
            return Err(Declined::Unreachable);
        };
        let queue = leaseholders.entry(leaseholder).or_default();
        if queue.open.max(queue.unsent.len()) >= limits::OPEN_REQUESTS {
            return Err(Declined::Busy);
        }
        *last_number += 1;
        let (number, is_first) = (*last_number, queue.unsent.is_empty());
        queue.open += 1;
        queue.unsent.push_back(number);
        let Read { timestamp, uncertainty_limit, .. } = *read;
        let ignores_locks = basis == Basis::Closed;
        let request = CloseRequest { number, range, timestamp, uncertainty_limit, ignores_locks };
        open.insert(number, Open { leaseholder, request, outcome: None, waker: None });
        drop(state);
        if is_first {
            (self.ring)();
        }
        Ok(Asked { requests: self.clone(), number })
    }

    /// One message for each leaseholder that has yet to be asked something. There may be more.
    pub fn take(&self) -> Vec<PeerMessage> {
        let State { open, leaseholders, .. } = &mut *self.state.lock();
        let mut messages = Vec::new();
        leaseholders.retain(|&peer, queue| {
            let batch = queue.unsent.drain(..queue.unsent.len().min(limits::REQUESTS_PER_MESSAGE));
            let requests: Vec<_> = batch
                .filter_map(|number| open.get(&number).filter(|open| open.outcome.is_none()))
                .map(|open| open.request)
                .collect();
            if !requests.is_empty() {
                messages.push(PeerMessage { peer, body: Body::Requests(self.asker, requests) });
            }
            queue.open > 0 || !queue.unsent.is_empty()
        });
        messages
    }

    /// Whether [`take`](Self::take) has more.
    pub fn has_unsent(&self) -> bool {
        self.state.lock().leaseholders.values().any(|queue| !queue.unsent.is_empty())
    }

    /// Takes a peer's answers. It ignores any that are repeated, or are not to a request that it was sent.
    pub fn handle_answers(&self, peer: NodeId, asker: Asker, answers: &[CloseAnswer]) {
        let (mut woken_after_unlocking, mut asks_again) = (Woken::default(), false);
        let mut state = self.state.lock();
        let State { open, leaseholders, .. } = &mut *state;
        for &CloseAnswer { number, outcome } in answers.iter().filter(|_| asker == self.asker) {
            let is_awaited = |open: &&mut Open| open.leaseholder == peer && open.outcome.is_none();
            let Some(open) = open.get_mut(&number).filter(is_awaited) else { continue };
            let unsent = &mut leaseholders.entry(peer).or_default().unsent;
            if outcome == Err(Declined::StillWaiting) && unsent.len() < limits::OPEN_REQUESTS {
                unsent.push_back(number);
                asks_again = true;
            } else {
                open.outcome = Some(outcome.and_then(|closed| covering(&open.request, closed)));
                woken_after_unlocking.extend(open.waker.take());
            }
        }
        drop(state);
        if asks_again {
            (self.ring)();
        }
    }
}

/// A store that answers by its own code may have closed less than it was asked to.
fn covering(request: &CloseRequest, closed: Closed) -> Result<Closed, Declined> {
    let is_covered = match request.timestamp == Timestamp::NONE {
        true => closed.uncertainty_limit >= closed.promise.closed,
        false => {
            closed.promise.closed >= request.timestamp
                && closed.uncertainty_limit >= request.uncertainty_limit
        }
    };
    if is_covered { Ok(closed) } else { Err(Declined::Unsupported) }
}

impl Future for Asked {
    type Output = Result<Closed, Declined>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // It is swapped with the last one, so that neither is cloned or dropped under the lock.
        let mut waker = Some(context.waker().clone());
        let mut state = self.requests.state.lock();
        let open = state.open.get_mut(&self.number).expect("it is open until it is dropped");
        std::mem::swap(&mut open.waker, &mut waker);
        open.outcome.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        let _dropped_after_unlocking = {
            let State { open, leaseholders, .. } = &mut *self.requests.state.lock();
            open.remove(&self.number).inspect(|open| {
                leaseholders.entry(open.leaseholder).and_modify(|queue| queue.open -= 1);
            })
        };
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use closedts_wire::{Lai, Promise};
    use futures_util::FutureExt;

    use super::*;

    /// What a read at 100, uncertain up to 150, makes of an answer from `peer` when it asked node 1.
    fn outcome(peer: u64, closed: u64, limit: u64) -> Option<Result<(), Declined>> {
        let requests = Requests::new(Asker(1), || ());
        requests.set_connected(true);
        let read = Read { uncertainty_limit: Timestamp(150), ..Read::at(Timestamp(100)) };
        let asked = requests.ask(NodeId(1), RangeId(7), &read, Basis::Resolved).unwrap();
        let promise = Promise { lai: Lai(1), closed: Timestamp(closed) };
        let closed = Closed { promise, uncertainty_limit: Timestamp(limit), ..Closed::default() };
        let answer = CloseAnswer { number: asked.number, outcome: Ok(closed) };
        requests.handle_answers(NodeId(peer), requests.asker(), &[answer]);
        asked.now_or_never().map(|outcome| outcome.map(drop))
    }

    #[test]
    fn on_request_an_answer_counts_only_from_the_node_asked_and_if_it_covers_the_read() {
        assert_eq!(outcome(1, 100, 150), Some(Ok(())));
        assert_eq!(outcome(2, 100, 150), None);
        assert_eq!(outcome(1, 99, 150), Some(Err(Declined::Unsupported)));
        assert_eq!(outcome(1, 100, 149), Some(Err(Declined::Unsupported)));
    }
}
