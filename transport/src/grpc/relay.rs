//! The `Relay` call: messages between this node's store and the others.

use std::sync::Arc;

use closedts_wire::api;
use futures_util::{Stream, stream};
use tokio::task::{JoinSet, yield_now};
use tonic::{Status, Streaming};

use super::{Api, EMBEDDED, replaced};
use crate::mesh::{Mesh, mailbox::Reader};

impl Api {
    pub(super) fn relay(
        &self,
        outgoing: Streaming<api::PeerMessage>,
    ) -> Result<impl Stream<Item = Result<api::PeerMessage, Status>> + use<>, Status> {
        if self.parts.is_embedded() {
            return Err(Status::failed_precondition(EMBEDDED));
        }
        let (reader, mut sending) = (Arc::new(self.parts.mesh.mailbox.open()), JoinSet::new());
        // In a task of its own: a store may read no more until it has been able to send.
        sending.spawn(send(self.parts.mesh.clone(), reader.clone(), outgoing));
        Ok(stream::try_unfold((reader, sending), |(reader, mut sending)| async {
            let message = tokio::select! {
                Some(Ok(Err(refusal))) = sending.join_next() => return Err(refusal),
                message = reader.next() => message.ok_or_else(|| replaced("Relay"))?,
            };
            Ok(Some((message.into(), (reader, sending))))
        }))
    }
}

async fn send(
    mesh: Arc<Mesh>,
    reader: Arc<Reader>,
    mut outgoing: Streaming<api::PeerMessage>,
) -> Result<(), Status> {
    while let Some(message) = outgoing.message().await? {
        if message.answers_requests {
            reader.answer_requests();
            continue;
        }
        let message = message.try_into();
        mesh.send(
            message.map_err(|error: api::MalformedMessage| {
                Status::invalid_argument(error.to_string())
            })?,
        );
        // So that the link can take it before the next.
        yield_now().await;
    }
    Ok(())
}
