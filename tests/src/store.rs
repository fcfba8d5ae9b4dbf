//! Plays a storage node over gRPC, from a plain thread.

use std::{sync::LazyLock, time::Duration};

use closedts_wire::{
    api::{
        self, node_client::NodeClient, receiver_client::ReceiverClient, sender_client::SenderClient,
    },
    grpc, limits,
};
use tokio::{runtime::Runtime, sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming, transport::Channel};

use crate::{
    cluster::{PATIENCE, Sidecar, eventually},
    promise::Draft,
};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { timeout(PATIENCE, future).await }).expect("it finishes in time")
}

#[derive(Clone)]
pub struct Store(pub Channel);

/// One bidirectional call. Dropping it ends it.
pub struct Call<Request, Reply> {
    pub requests: mpsc::Sender<Request>,
    pub replies: Streaming<Reply>,
}

pub type Publish = Call<api::Promise, api::Tick>;
pub type Report = Call<api::ReplicaReport, api::ReportAck>;

pub fn read(range_id: u64, timestamp: u64) -> api::Read {
    api::Read { range_id, timestamp, ..Default::default() }
}

impl Sidecar {
    pub fn store(&self) -> Store {
        Store(block_on(grpc::endpoint(&self.socket()).unwrap().connect()).unwrap())
    }
}

impl Store {
    pub fn receiver(&self) -> ReceiverClient<Channel> {
        ReceiverClient::new(self.0.clone()).max_decoding_message_size(limits::MESSAGE_BYTES)
    }

    pub fn publish(&self) -> Publish {
        let (requests, stream) = mpsc::channel(1);
        let replies =
            block_on(SenderClient::new(self.0.clone()).publish(ReceiverStream::new(stream)));
        Call { requests, replies: replies.unwrap().into_inner() }
    }

    pub fn relay(&self) -> Call<api::PeerMessage, api::PeerMessage> {
        let (requests, stream) = mpsc::channel(1);
        let replies = block_on(NodeClient::new(self.0.clone()).relay(ReceiverStream::new(stream)));
        Call { requests, replies: replies.unwrap().into_inner() }
    }

    /// Starts a `Report` call with these (range, LAI).
    pub fn report(&self, replicas: impl IntoIterator<Item = (u64, u64)>) -> Report {
        let (requests, stream) = mpsc::channel(1);
        let replies = block_on(self.receiver().report(ReceiverStream::new(stream)));
        let mut call = Call { requests, replies: replies.unwrap().into_inner() };
        call.applied(replicas);
        call
    }

    pub fn check(&self, reads: &[api::Read], wait: Duration) -> Result<Vec<api::Verdict>, Status> {
        let request = api::CheckRequest {
            reads: reads.into(),
            wait: Some(wait.try_into().unwrap()),
            ..Default::default()
        };
        block_on(self.receiver().check(request)).map(|response| response.into_inner().verdicts)
    }

    pub fn verdict(&self, range: u64, timestamp: u64) -> api::Verdict {
        self.check(&[read(range, timestamp)], Duration::ZERO).unwrap()[0]
    }

    /// Waits for the range to close the timestamp, and no more than that.
    #[track_caller]
    pub fn reaches(&self, range: u64, timestamp: u64) {
        eventually(&format!("range {range} closes {timestamp}"), || {
            self.verdict(range, 1).closed >= timestamp
        });
        assert_eq!(self.verdict(range, 1).closed, timestamp);
    }
}

impl<Request, Reply> Call<Request, Reply> {
    pub fn request(&self, request: Request) {
        assert!(block_on(self.requests.send(request)).is_ok(), "the call has ended");
    }

    pub fn reply(&mut self) -> Reply {
        block_on(self.replies.message()).unwrap().expect("the call goes on")
    }

    /// Reads on until the call fails.
    pub fn failure(&mut self) -> Status {
        loop {
            match block_on(self.replies.message()) {
                Ok(reply) => assert!(reply.is_some(), "the call ended well"),
                Err(status) => return status,
            }
        }
    }
}

impl Publish {
    pub fn send(&self, draft: Draft) {
        self.request(draft.0);
    }
}

impl Report {
    pub fn applied(&mut self, replicas: impl IntoIterator<Item = (u64, u64)>) {
        let replica = |(range_id, applied_lai)| api::Replica {
            range_id,
            applied_lai,
            log_closed: 0,
            ..Default::default()
        };
        self.request(api::ReplicaReport {
            removed: vec![],
            replicas: replicas.into_iter().map(replica).collect(),
            ..Default::default()
        });
        self.reply();
    }
}
