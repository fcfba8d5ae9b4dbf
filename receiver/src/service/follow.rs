//! The `Follow` call.

use closedts_wire::{api, limits, runtime};
use futures_util::{Stream, stream};
use tokio::sync::watch;
use tonic::Status;

use super::Receiver;
use crate::FollowerId;

impl Receiver {
    /// The stream is polled only when the store can take more.
    pub(super) fn follow(self) -> Result<impl Stream<Item = Result<api::Update, Status>>, Status> {
        let mut feed = runtime::lock(&self.0.feed);
        if feed.followers() >= limits::FOLLOW_STREAMS {
            let limit = limits::FOLLOW_STREAMS;
            return Err(Status::resource_exhausted(format!(
                "at most {limit} Follow calls may be open"
            )));
        }
        let id = Some(feed.subscribe());
        let follower = Follower { receiver: self.clone(), id, changed: self.0.changed.subscribe() };
        Ok(stream::unfold(follower, |mut follower| async {
            Some((Ok(follower.next().await?), follower))
        }))
    }
}

struct Follower {
    receiver: Receiver,
    /// Taken only on drop.
    id: Option<FollowerId>,
    changed: watch::Receiver<()>,
}

impl Follower {
    async fn next(&mut self) -> Option<api::Update> {
        loop {
            self.changed.mark_unchanged();
            let update = runtime::lock(&self.receiver.0.feed).poll_update(self.id.as_ref()?);
            match update {
                Some(update) => return Some(update.as_ref().into()),
                None => self.changed.changed().await.ok()?,
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            runtime::lock(&self.receiver.0.feed).unsubscribe(id);
        }
    }
}
