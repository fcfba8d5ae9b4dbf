//! Raft's messages, as calls within the process. closedts adds none.

use std::{collections::BTreeMap, error::Error, io, sync::Arc};

use openraft::{
    BasicNode, RaftNetworkFactory,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, v2::RaftNetworkV2},
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
    type_config::alias::VoteOf,
};
use parking_lot::Mutex;

use crate::store::{Backup, Data, Raft, Types};

type Answer<T> = Result<T, RPCError<Types>>;

/// The nodes that are running.
#[derive(Clone, Default)]
pub struct Network(pub Arc<Mutex<BTreeMap<u64, Raft>>>);

pub struct Connection {
    network: Network,
    to: u64,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Connection;

    async fn new_client(&mut self, to: u64, _: &BasicNode) -> Connection {
        Connection { network: self.clone(), to }
    }
}

impl Connection {
    fn peer(&self) -> Result<Raft, Unreachable<Types>> {
        let peer = self.network.0.lock().get(&self.to).cloned();
        peer.ok_or_else(|| unreachable(io::Error::other("the node is down")))
    }
}

impl RaftNetworkV2<Types> for Connection {
    type SnapshotData = Data;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        Ok(self.peer()?.append_entries(request).await.map_err(unreachable)?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        Ok(self.peer()?.vote(request).await.map_err(unreachable)?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        Ok(self.peer()?.handle_transfer_leader(request).await.map_err(unreachable)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Backup,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self.peer()?.install_full_snapshot(vote, snapshot).await.map_err(unreachable)?)
    }
}

fn unreachable(error: impl Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&error)
}
