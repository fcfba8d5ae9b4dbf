//! Other nodes' messages, on their way to this node's store or to its `Check` calls.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::Arc,
};

use closedts_receiver::Requests;
use closedts_wire::{Body, Declined, NodeId, PeerMessage, limits};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::turns::{Turn, Turns};

/// What a message counts for, beyond what it says.
const MESSAGE_BYTES: usize = 128;

/// Each peer has a queue of its own, and they take turns. So one that floods delays and displaces no other.
pub(crate) struct Mailbox {
    /// The transport's own, whose answers go no further.
    pub(crate) requests: Arc<Requests>,
    /// Taken only under `state`.
    readers: Turns,
    state: Mutex<State>,
    has_mail: Notify,
}

#[derive(Default)]
struct State {
    has_reader: bool,
    answers_requests: bool,
    /// None is empty.
    queues: BTreeMap<NodeId, Queue>,
    last_served: NodeId,
}

#[derive(Default)]
struct Queue {
    bodies: VecDeque<Body>,
    bytes: usize,
}

/// A store's turn at its messages. What it has not read when that ends is lost.
pub(crate) struct Reader {
    mailbox: Arc<Mailbox>,
    turn: Turn,
}

impl Mailbox {
    pub(super) fn new(requests: Arc<Requests>) -> Arc<Self> {
        Arc::new(Self {
            requests,
            readers: Turns::default(),
            state: Mutex::default(),
            has_mail: Notify::new(),
        })
    }

    /// Ends the last reader's turn.
    pub(crate) fn open(self: &Arc<Self>) -> Reader {
        let mut state = self.state.lock();
        *state = State { has_reader: true, ..State::default() };
        Reader { mailbox: self.clone(), turn: self.readers.take() }
    }

    /// Returns the reply to requests that the store will not be given.
    pub(crate) fn receive(&self, PeerMessage { peer, body }: PeerMessage) -> Option<Body> {
        if let Body::Answers(asker, answers) = &body
            && *asker == self.requests.asker()
        {
            self.requests.handle_answers(peer, *asker, answers);
            return None;
        }
        let mut state = self.state.lock();
        if !state.has_reader || (matches!(body, Body::Requests(..)) && !state.answers_requests) {
            return body.decline(Declined::Unsupported);
        }
        let queue = state.queues.entry(peer).or_default();
        if queue.bytes >= limits::MAILBOX_BYTES {
            return body.decline(Declined::Busy);
        }
        queue.bytes += size(&body);
        queue.bodies.push_back(body);
        drop(state);
        self.has_mail.notify_waiters();
        None
    }
}

impl Reader {
    /// Has the store given requests from now on.
    pub(crate) fn answer_requests(&self) {
        self.with_state(|state| state.answers_requests = true);
    }

    /// There is none after a newer reader has come. It is cancel-safe.
    pub(crate) async fn next(&self) -> Option<PeerMessage> {
        loop {
            // Before looking, so that a message that comes just after is not slept through.
            let has_mail = self.mailbox.has_mail.notified();
            if let Some(message) = self.with_state(State::pop)? {
                return Some(message);
            }
            tokio::select! {
                biased;
                () = has_mail => {}
                () = self.turn.ended() => {}
            }
        }
    }

    fn with_state<T>(&self, act: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.mailbox.state.lock();
        self.turn.is_open().then(|| act(&mut state))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.with_state(std::mem::take);
    }
}

impl State {
    fn pop(&mut self) -> Option<PeerMessage> {
        let later = self.queues.range((Bound::Excluded(self.last_served), Bound::Unbounded));
        let peer = *later.chain(&self.queues).next()?.0;
        let queue = self.queues.get_mut(&peer)?;
        let body = queue.bodies.pop_front()?;
        queue.bytes -= size(&body);
        if queue.bodies.is_empty() {
            self.queues.remove(&peer);
        }
        self.last_served = peer;
        Some(PeerMessage { peer, body })
    }
}

fn size(body: &Body) -> usize {
    MESSAGE_BYTES
        + match body {
            Body::Bytes(bytes) => bytes.len(),
            Body::Requests(_, requests) => size_of_val(&**requests),
            Body::Answers(_, answers) => size_of_val(&**answers),
        }
}

#[cfg(test)]
mod tests {
    use closedts_wire::{Asker, CloseAnswer, CloseRequest, RangeId};
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn on_request_flood_from_one_peer_is_declined_and_holds_up_no_other() {
        let mailbox = Mailbox::new(Requests::new(Asker(0), || ()));
        let reader = mailbox.open();
        reader.answer_requests();
        let (timestamp, uncertainty_limit) = Default::default();
        let request = CloseRequest {
            number: 7,
            range: RangeId(1),
            timestamp,
            uncertainty_limit,
            ignores_locks: false,
        };
        let send = |peer| {
            mailbox.receive(PeerMessage {
                peer: NodeId(peer),
                body: Body::Requests(Asker(1), vec![request]),
            })
        };
        let reply = (0..limits::MAILBOX_BYTES).find_map(|_| send(1));
        let busy = CloseAnswer { number: 7, outcome: Err(Declined::Busy) };
        assert_eq!((reply, send(2)), (Some(Body::Answers(Asker(1), vec![busy])), None));
        let next = || reader.next().now_or_never().flatten().unwrap().peer.0;
        assert_eq!([next(), next(), next()], [1, 2, 1]);
    }
}
