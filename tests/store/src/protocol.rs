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
