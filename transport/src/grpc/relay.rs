//! The `Relay` call: messages between this node's store and the others.

use std::future::ready;

use closedts_wire::{api, limits};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tonic::{Status, Streaming};

use super::{Api, EMBEDDED};

impl Api {
    pub(super) fn relay(
        &self,
        outgoing: Streaming<api::PeerMessage>,
    ) -> Result<impl Stream<Item = Result<api::PeerMessage, Status>> + use<>, Status> {
        if self.parts.is_embedded() {
            return Err(Status::failed_precondition(EMBEDDED));
        }
        let mesh = self.parts.mesh.clone();
        let incoming = mesh.messages().map(|message| Ok(message.into()));
        // It gives no item, except the error that ends the call.
        let sending = outgoing.try_filter_map(move |message| {
            if message.body.len() > limits::PEER_MESSAGE_BYTES {
                let limit = limits::PEER_MESSAGE_BYTES;
                return ready(Err(Status::invalid_argument(format!(
                    "a body has at most {limit} bytes"
                ))));
            }
            mesh.send(message.into());
            ready(Ok(None))
        });
        Ok(stream::select(sending, incoming))
    }
}
