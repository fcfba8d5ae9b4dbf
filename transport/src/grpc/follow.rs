//! The `Follow` call.

use std::{pin::Pin, sync::Arc, time::Duration};

use closedts_wire::{
    Timestamp, Update, api,
    feed::{Change, Consumer, HeldTicks, Source},
    limits,
};
use futures_util::{
    Stream, StreamExt,
    future::OptionFuture,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, Sleep, sleep};
use tonic::Status;

use super::Api;
use crate::transport::Parts;

/// With this few senders a message for each costs little, and nothing has to wait.
const FEW_SENDERS: usize = 8;
/// How long a timestamp that leads the clock may be held. The automatic lead's margin covers it.
const LEAD_HOLD: Duration = Duration::from_millis(10);

/// One call's updates, with the idle ticks of many senders merged.
struct Merging {
    parts: Arc<Parts>,
    changes: BoxStream<'static, Arc<Change>>,
    held: HeldTicks,
    /// When what is held goes out, if anything is.
    due: Option<Pin<Box<Sleep>>>,
}

impl Api {
    /// The stream is polled only when the store can take more.
    pub(super) fn follow(
        &self,
        request: api::FollowRequest,
    ) -> Result<impl Stream<Item = Result<api::Update, Status>> + use<>, Status> {
        let permit = self.follow_calls.clone().try_acquire_owned().map_err(|_| {
            let limit = limits::FOLLOW_STREAMS;
            Status::resource_exhausted(format!("at most {limit} Follow calls may be open"))
        })?;
        let changes = self.parts.receiving.receiver.subscribe(Consumer::Local).boxed();
        let updates = if request.merge_ticks {
            let (parts, held) = (self.parts.clone(), HeldTicks::default());
            stream::unfold(Merging { parts, changes, held, due: None }, Merging::next).boxed()
        } else {
            changes.map(|change| change.update().into()).boxed()
        };
        Ok(updates.map(move |update| {
            let _held_until_the_call_ends = &permit;
            Ok(update)
        }))
    }
}

impl Merging {
    async fn next(mut self) -> Option<(api::Update, Self)> {
        loop {
            let change = tokio::select! {
                biased;
                Some(()) = OptionFuture::from(self.due.as_mut()) => {
                    self.due = None;
                    let timestamps = self.held.take_all().into_iter().map(Into::into).collect();
                    return Some((api::Update { timestamps, ..Default::default() }, self));
                }
                change = self.changes.next() => change?,
            };
            let update = change.update();
            let Some(hold) = self.longest_hold(update).filter(|_| self.held.hold(update)) else {
                let timestamps =
                    self.held.take_before(update).into_iter().map(Into::into).collect();
                return Some((api::Update { timestamps, ..update.into() }, self));
            };
            let (due, latest) =
                (self.due.get_or_insert_with(|| Box::pin(sleep(hold))), Instant::now() + hold);
            if latest < due.deadline() {
                due.as_mut().reset(latest);
            }
        }
    }

    fn longest_hold(&self, Update { sender, delta, .. }: &Update) -> Option<Duration> {
        let is_awaited = {
            let receiver = self.parts.receiving.receiver.lock();
            if receiver.ingest().senders() <= FEW_SENDERS {
                return None;
            }
            let now = Timestamp::wall();
            let mut leading = delta.groups.iter().filter(|group| group.closed > now);
            leading.any(|group| receiver.ingest().has_members(*sender, group.id))
        };
        let interval = self.parts.config.borrow().interval;
        Some(if is_awaited { LEAD_HOLD.min(interval) } else { interval })
    }
}
