//! The `Attach` call: who the store is, and what its clock reads.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use closedts_wire::{Identity, api};
use futures_util::{Stream, StreamExt, stream};
use tonic::{Status, Streaming};
use tracing::warn;

use super::{Api, EMBEDDED, replaced};
use crate::{bulk, sending::Attachment, transport::Parts};

/// A refused store tries again many times a second.
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// The last refusal that was logged.
pub(super) type RefusalLog = Option<(String, Instant)>;

/// One accepted call.
struct Call {
    parts: Arc<Parts>,
    attachment: Attachment,
    requests: Streaming<api::AttachRequest>,
}

impl Api {
    pub(super) fn attach(
        self,
        requests: Streaming<api::AttachRequest>,
    ) -> impl Stream<Item = Result<api::PeerClocks, Status>> {
        // Inside the stream, because some clients send nothing until the call has been answered.
        stream::once(self.accept(requests)).flat_map(|accepted| match accepted {
            Ok((first, call)) => {
                stream::iter([Ok(first)]).chain(stream::try_unfold(call, Call::next)).boxed()
            }
            Err(status) => stream::iter([Err(status)]).boxed(),
        })
    }

    async fn accept(
        self,
        mut requests: Streaming<api::AttachRequest>,
    ) -> Result<(api::PeerClocks, Call), Status> {
        let first = requests.message().await?.unwrap_or_default();
        let identity = Identity::from(first.identity.clone().unwrap_or_default());
        let checked = match self.parts.is_embedded() {
            true => Err(EMBEDDED.into()),
            false => {
                self.parts.config.borrow().check_store(&identity).map_err(|(_, problem)| problem)
            }
        };
        checked.map_err(|problem| self.refuse(problem))?;
        let attachment = Attachment::begin(&self.parts.sending, identity.max_clock_offset);
        let mut call = Call { parts: self.parts, attachment, requests };
        Ok((call.answer(first)?, call))
    }

    fn refuse(&self, problem: String) -> Status {
        self.parts.counters.stores_refused.increment(1);
        let mut complained = self.refused_stores.lock();
        let quiet =
            |last: &String| if *last == problem { COMPLAIN_EVERY } else { COMPLAIN_EVERY / 60 };
        if complained.as_ref().is_none_or(|(last, then)| then.elapsed() >= quiet(last)) {
            warn!(problem, "refused a store");
            *complained = Some((problem.clone(), Instant::now()));
        }
        Status::failed_precondition(problem)
    }
}

impl Call {
    async fn next(mut self) -> Result<Option<(api::PeerClocks, Self)>, Status> {
        let request = tokio::select! {
            () = self.attachment.replaced() => return Err(replaced("Attach")),
            request = self.requests.message() => request?,
        };
        request.map(|request| Ok((self.answer(request)?, self))).transpose()
    }

    fn answer(&mut self, request: api::AttachRequest) -> Result<api::PeerClocks, Status> {
        // First, so that the answer counts them among the peers that could check the clock.
        let set = |peers: api::PeerList| bulk::aside(|| self.parts.set_store_peers(peers.into()));
        let refused = request
            .peers
            .filter(|_| self.attachment.is_current())
            .and_then(|peers| set(peers).err());
        let clocks = self.attachment.compare(request.clock.map(Into::into));
        let clocks = clocks.ok_or_else(|| replaced("Attach"))?;
        Ok(api::PeerClocks {
            peers_refused: refused.map(|error| error.to_string()),
            ..clocks.into()
        })
    }
}
