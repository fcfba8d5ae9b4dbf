//! Every limit that a store, a peer or a config file can meet.

use std::time::Duration;

/// Bytes in one frame between sidecars.
pub const FRAME_BYTES: usize = 1 << 20;
/// Range entries in one frame or `Follow` update. A larger change spans several.
pub const FRAME_ENTRIES: usize = 1 << 14;
/// Bytes in one message from a store to another.
pub const PEER_MESSAGE_BYTES: usize = 256 << 10;
/// Messages that may wait for one link.
pub const PEER_MESSAGES: usize = 64;
/// Bytes of one peer's messages that may wait for the store.
pub const MAILBOX_BYTES: usize = 2 << 20;
/// Requests to close a timestamp, or answers to them, in one message.
pub const REQUESTS_PER_MESSAGE: usize = 1 << 12;
/// Such requests that a node may have open with one leaseholder, and that one keeps waiting for a peer.
pub const OPEN_REQUESTS: usize = 1 << 14;
/// How long a leaseholder keeps one waiting for earlier writes and locks.
pub const REQUEST_WAIT: Duration = Duration::from_secs(1);
/// The least time between two messages of requests to one peer. With a timer's overshoot it is 1 ms.
pub const REQUEST_PAUSE: Duration = Duration::from_micros(850);
/// Replicas whose refusals a router remembers.
pub const ROUTER_REPLICAS: usize = 1 << 14;
/// Commands that may wait for a store to take them from its keeper, for each 64th of its ranges.
pub const QUEUED_PROPOSALS: usize = 1 << 14;
/// Bytes in one gRPC message.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// Entries of one gRPC message that are empty, or hold at most three bytes.
pub const TINY_ENTRIES: usize = 1 << 21;
/// Ranges that one sender may lead.
pub const RANGES_PER_SENDER: usize = 1 << 24;
/// Ranges in one table, from all senders and the store together.
pub const TABLE_RANGES: usize = 1 << 26;
/// Leases that one `Publish` call may hold.
pub const LEASES: usize = 20_000_000;
/// Followers of one range.
pub const FOLLOWERS: usize = 1024;
/// Policies of one node.
pub const POLICIES: usize = 255;
/// Groups of one sender. It gives leases groups of their own until it has 255, and may add policies later.
pub const SENDER_GROUPS: usize = 510;
/// Groups in one table. A sender takes one more than it has, for its active ranges.
pub const TABLE_GROUPS: usize = (1 << 16) - 3;
/// Bytes in the name of a policy or a cluster.
pub const NAME_BYTES: usize = 128;
/// How far ahead of the clock a policy may close.
pub const LEAD: Duration = Duration::from_secs(30);
/// Reads in one `Check`, or ranges in one set.
pub const READS_PER_BATCH: usize = 1 << 20;
/// Calls that may wait for a timestamp at once.
pub const WAITERS: usize = 1 << 18;
/// Ranges in all of those calls together.
pub const WAITED_RANGES: usize = 1 << 24;
/// How long one call may wait.
pub const WAIT: Duration = Duration::from_secs(600);
/// How long a question waits for a store that reports on request.
pub const REPORT_WAIT: Duration = Duration::from_secs(1);
/// `Follow` calls open at once.
pub const FOLLOW_STREAMS: usize = 64;
/// Peers in the config file and the store's list together.
pub const PEERS: usize = 4096;
/// Incoming QUIC connections that have not yet proved who they are.
pub const HANDSHAKES: usize = 1024;
/// Writes that the auditor holds while they await a promise. Any more count as unchecked.
pub const AUDITED_WRITES: usize = 1 << 19;
/// Ranges that the auditor remembers writes and promises of.
pub const AUDITED_RANGES: usize = 1 << 18;
/// Open connections to the API socket, and to the HTTP port.
pub const CONNECTIONS: usize = 512;
/// How long an HTTP connection may send nothing.
pub const HTTP_IDLE: Duration = Duration::from_secs(10);
/// How long a clock that has started or stepped waits for peers to check it.
pub const CLOCK_WAIT: Duration = Duration::from_millis(1500);
/// How old a reading of a peer's clock may be, counted from when it was asked for.
pub const CLOCK_READING_AGE: Duration = Duration::from_secs(2);
/// Log lines that may wait for standard error.
pub const LOG_LINES: usize = 4096;
