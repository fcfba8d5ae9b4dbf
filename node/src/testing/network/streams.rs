//! What would cross a socket: each is encoded, and decoded again.

use std::collections::VecDeque;

use closedts_receiver::Receiver;
use closedts_sender::Publisher;
use closedts_wire::{
    Delta, NodeId, Sizes, Update, api,
    codec::{Decoder, Encoder, Message},
    feed::{Change, Consumer, Feeding, Subscription},
};
use prost::bytes::Bytes;

/// A sender's stream to one follower.
pub struct Stream {
    sender: NodeId,
    pub subscription: Subscription,
    frame_entries: usize,
    pub wire: Wire,
    /// The parts on their way to the sender's own table, for which nothing is encoded.
    local: Option<VecDeque<Delta>>,
}

impl Stream {
    pub fn new(publisher: &mut Publisher, from: u64, to: u64) -> Self {
        let consumer = if from == to { Consumer::Local } else { Consumer::Peer(NodeId(to)) };
        Self {
            sender: NodeId(from),
            subscription: publisher.feed().subscribe(consumer),
            frame_entries: Sizes::default().frame,
            wire: Wire::default(),
            local: (from == to).then(VecDeque::new),
        }
    }

    pub fn with_frame(self, frame_entries: usize) -> Self {
        Self { frame_entries, ..self }
    }

    /// Delivers the next frame, and returns what it said.
    pub fn step(&mut self, publisher: &mut Publisher, receiver: &mut Receiver) -> Option<Delta> {
        let delta = self.receive().or_else(|| {
            self.send(&*publisher.poll_change(self.subscription)?);
            self.receive()
        })?;
        receiver.handle_delta(self.sender, delta.clone()).unwrap();
        Some(delta)
    }

    pub fn flush(&mut self, publisher: &mut Publisher, receiver: &mut Receiver) -> Vec<Delta> {
        std::iter::from_fn(|| self.step(publisher, receiver)).collect()
    }

    fn send(&mut self, change: &Change) {
        match &mut self.local {
            Some(parts) => parts.extend(change.update().delta.clone().split(self.frame_entries)),
            None => self.wire.send(change, self.frame_entries),
        }
    }

    fn receive(&mut self) -> Option<Delta> {
        self.local.as_mut().map_or_else(|| self.wire.receive(), VecDeque::pop_front)
    }
}

/// One direction of a stream, with the frames that are in flight.
#[derive(Default)]
pub struct Wire {
    encoder: Encoder,
    decoder: Decoder,
    frames: VecDeque<Bytes>,
    pub bytes: usize,
}

impl Wire {
    pub fn send(&mut self, change: &Change, frame_entries: usize) {
        for body in change.frames(frame_entries) {
            let frame = Bytes::from([&self.encoder.header(body)[..], body].concat());
            self.bytes += frame.len();
            self.frames.push_back(frame.slice(4..));
        }
    }

    pub fn receive(&mut self) -> Option<Delta> {
        match self.decoder.decode(self.frames.pop_front()?) {
            Ok(Some(Message::Delta(delta))) => Some(delta),
            other => panic!("expected a delta, got {other:?}"),
        }
    }
}

/// The next item of a `Follow` call, as the store gets it.
pub fn next_update(receiver: &mut Receiver, call: Subscription) -> Option<Update> {
    let change = receiver.poll_change(call)?;
    Some(api::Update::from(change.update()).try_into().unwrap())
}
