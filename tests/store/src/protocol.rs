//! What clients and nodes say to a node: length-prefixed postcard messages over TCP.

use std::{
    io::{Read, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use closedts_node::{NodeId, RangeId, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const MAX_MESSAGE_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Put {
        key: String,
        value: String,
    },
    Get {
        key: String,
        at: ReadTime,
    },
    /// Reads the keys in `start..end` at the newest timestamp that this node can serve them all at.
    Scan {
        start: String,
        end: String,
        max_staleness: Duration,
    },
    /// One step of a transaction, on one of its accounts.
    Transact {
        account: String,
        transaction: u64,
        step: TransactionStep,
    },
    /// Reads accounts at one timestamp, on this node. Each row's value is a balance.
    Balances {
        accounts: Vec<String>,
        at: Freshness,
    },
    /// Gets any number of replies: the accounts' rows, as this node comes to have them, each time with
    /// a timestamp that no later row is at or below. It ends when one of their ranges changes.
    Feed {
        accounts: Vec<String>,
    },
    /// Changes the range that holds the key.
    Change {
        key: String,
        change: Change,
    },
    Status,
    /// Every version that this node has.
    Dump,
    /// From another node. It gets no reply.
    Raft {
        range: RangeId,
        clock: Timestamp,
        message: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ReadTime {
    AsOf(Timestamp),
    /// The present, by the server's clock. Only the leaseholder can serve it.
    Now,
    /// The present, by this reading of the client's clock. Followers of a lead range can serve it.
    Transaction(Timestamp),
    /// On this node, once the leaseholder has closed this timestamp, or else its present.
    OnRequest(Option<Timestamp>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Freshness {
    /// The newest timestamp that this node can serve as it is.
    Resolved,
    /// As [`ReadTime::OnRequest`].
    OnRequest(Option<Timestamp>),
}

/// A transaction locks its first account, which is its primary, and then the others. It raises, commits
/// or aborts the primary first, since that lock and its row are the transaction's record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TransactionStep {
    Lock {
        primary: String,
        amount: i64,
    },
    /// It will not commit below this.
    Raise(Timestamp),
    /// The primary commits here or above, and its reply says where the others must.
    Commit(Timestamp),
    Abort,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Start a new range at the key.
    Split,
    /// Merge into the left neighbour.
    Merge,
    Transfer(NodeId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    Written(Timestamp),
    Rows {
        at: Timestamp,
        rows: Vec<Version>,
        served_as: Role,
    },
    Changed,
    Status(Status),
    Redirect(NodeId),
    /// Nothing was done.
    Refused(String),
    /// It may have been done, or may yet be.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Follower,
    Leaseholder,
    /// The leaseholder, at a closed timestamp, as any follower could have.
    LeaseholderAsFollower,
}

/// Of two versions with one timestamp, the greater value is the newer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub key: String,
    pub timestamp: Timestamp,
    pub value: String,
    pub local_timestamp: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub ranges: Vec<RangeStatus>,
    /// Raft messages sent for ranges, which leaves out the lease records' group.
    pub range_messages: u64,
    /// Neither in holdover nor fenced, and confirmed.
    pub clock_is_sound: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangeStatus {
    pub id: RangeId,
    pub start: String,
    pub policy: String,
    pub leaseholder: Option<NodeId>,
    pub closed: Timestamp,
}

impl Version {
    /// For an account's row: its transaction, and what that added.
    pub fn transfer(&self) -> Option<(u64, i64)> {
        let (transaction, amount) = self.value.split_once(':')?;
        Some((transaction.parse().ok()?, amount.parse().ok()?))
    }
}

pub fn send(stream: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let body = postcard::to_stdvec(message)?;
    Ok(stream.write_all(&[&(body.len() as u64).to_be_bytes(), &body[..]].concat())?)
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> Result<T> {
    let (mut length, mut body) = ([0; 8], Vec::new());
    stream.read_exact(&mut length)?;
    let length = u64::from_be_bytes(length);
    ensure!(length <= MAX_MESSAGE_BYTES, "a message of {length} bytes is too long");
    ensure!(
        stream.take(length).read_to_end(&mut body)? as u64 == length,
        "the message was cut short"
    );
    Ok(postcard::from_bytes(&body)?)
}
