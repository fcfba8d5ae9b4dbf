//! Talks to a running sidecar.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use closedts_wire::{
    api::{self, receiver_client::ReceiverClient},
    grpc::endpoint,
    limits,
};
use tonic::transport::Channel;

use closedts_transport::admin::{self, admin_client::AdminClient};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Client {
    socket: PathBuf,
    channel: Channel,
}

impl Client {
    /// Connects at the first call. It must be made within a tokio runtime.
    pub fn new(socket: &Path) -> Result<Self> {
        Ok(Self { socket: socket.into(), channel: endpoint(socket)?.connect_lazy() })
    }

    pub async fn status(&self) -> Result<admin::Status> {
        self.answer(self.admin().get_status(admin::StatusRequest {})).await
    }

    pub async fn explain(&self, range_id: u64) -> Result<admin::Explanation> {
        self.answer(self.admin().explain(admin::ExplainRequest { range_id })).await
    }

    pub async fn check(&self, read: api::Read) -> Result<api::Verdict> {
        let request = api::CheckRequest { reads: vec![read], wait: None, ..Default::default() };
        let response =
            self.answer(ReceiverClient::new(self.channel.clone()).check(request)).await?;
        response.verdicts.first().copied().context("the sidecar gave no verdict")
    }

    fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel.clone()).max_decoding_message_size(limits::MESSAGE_BYTES)
    }

    async fn answer<T>(
        &self,
        call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
    ) -> Result<T> {
        let cause = match tokio::time::timeout(TIMEOUT, call).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            Ok(Err(status)) => status.message().to_owned(),
            Err(_) => format!("nothing came back within {TIMEOUT:?}"),
        };
        Err(anyhow!(
            "no sidecar answers on {}: {cause}\nStart one with `closedts run --config FILE`, and check \
             that its api_socket is this path and that you are in the socket's group.",
            self.socket.display()
        ))
    }
}
