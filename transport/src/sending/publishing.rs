use std::{sync::Arc, time::Instant};

use closedts_sender::{BadReply, Policies};
use closedts_wire::{NodeId, OracleTimestamp, Tick, TickReply};
use tokio::{
    sync::watch,
    time::{Interval, MissedTickBehavior},
};
use tracing::warn;

use super::Sending;
use crate::{bulk, clock::next_tick_of, turns::Turn};

/// One store's run of ticks and replies, whether over gRPC or in this process.
pub(crate) struct Publishing {
    sending: Arc<Sending>,
    turn: Turn,
    policies: watch::Receiver<Policies>,
    /// Made by whoever first waits for a tick, so that it runs on that caller's runtime.
    interval: Option<Interval>,
    /// A store that has not answered its last tick is sent no other, which it would only skip.
    is_answered: bool,
    /// Whether a reply has given a timestamp yet.
    has_closed: bool,
}

impl Publishing {
    /// Replaces the store that was publishing, and forgets all that it said.
    pub(crate) fn begin(sending: &Arc<Sending>) -> Self {
        // Under one lock, so that no reply of the old store's can follow the restart.
        let (turn, forgotten) =
            sending.publish(|publisher| (sending.publishers.take(), publisher.restart()));
        bulk::aside(|| drop(forgotten));
        let policies = sending.policies.subscribe();
        Self {
            sending: sending.clone(),
            turn,
            policies,
            interval: None,
            is_answered: false,
            has_closed: false,
        }
    }

    /// The first tick comes at once. There is none after a newer store has begun. It is cancel-safe.
    pub(crate) async fn next_tick(&mut self) -> Option<Tick> {
        let Some(interval) = &mut self.interval else {
            self.interval = Some(interval_of(self.sending.node, &self.policies.borrow()));
            return Some(self.sending.tick());
        };
        loop {
            tokio::select! {
                biased;
                () = self.turn.ended() => return None,
                Ok(()) = self.policies.changed() => *interval = interval_of(self.sending.node, &self.policies.borrow()),
                _ = interval.tick() => if std::mem::take(&mut self.is_answered) {
                    return Some(self.sending.tick());
                }
            }
        }
    }

    /// Has another tick come, for a store that was not handed the last one.
    pub(crate) fn skip_tick(&mut self) {
        self.is_answered = true;
    }

    /// Publishes all of a reply or none of it, and nothing once a newer store has begun.
    pub(crate) fn publish(&mut self, reply: TickReply) -> Result<(), BadReply> {
        let Sending { clock, counters, .. } = &*self.sending;
        let (start, now) = (Instant::now(), clock.now().time());
        if let Some(&closed) = reply.closed.values().next()
            && !std::mem::replace(&mut self.has_closed, true)
            && OracleTimestamp::is_unconverted(closed, now)
        {
            warn!(%closed, "the store's timestamps look like an oracle's `ms << 18 | logical`, and not nanoseconds; until it converts them, every lag and lead is 3.8 times too long");
        }
        let published = self.sending.publish(|publisher| match self.turn.is_open() {
            true => bulk::work(reply.entries(), || publisher.handle_reply(reply, now)),
            false => Ok(()),
        });
        match &published {
            Ok(()) => counters.tick_seconds.record(start.elapsed()),
            Err(error) => {
                counters.replies_refused.increment(1);
                warn!(%error, "refused a Promise");
            }
        }
        self.is_answered = true;
        published
    }
}

fn interval_of(node: NodeId, policies: &Policies) -> Interval {
    let period = policies.interval();
    let mut interval = tokio::time::interval_at(next_tick_of(node, period), period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
    interval
}
