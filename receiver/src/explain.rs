//! Why a replica has the closed timestamp that it has.

use std::{collections::BTreeMap, time::Duration};

use closedts_wire::{Explanation, NodeId, OldestLock, Promise, Reason, Tick, Timestamp};

use crate::{Origin, Progress, Statement};

/// Beyond two ticks and the clocks' offset.
const STALLED: Duration = Duration::from_millis(500);

const SUSPECTS_NAMED: usize = 10;
const UNHEARD: &str = "It names no followers and no peer is known, so no other node hears of it.";

type Cause = (&'static str, String);

/// What a node knows that bears on one range.
pub struct Facts {
    /// Where its replica stands.
    pub replica: Result<Progress, NoReplica>,
    /// That replica's oldest lock.
    pub lock: Option<OldestLock>,
    /// The time.
    pub now: Timestamp,
    /// Where its promises come from.
    pub origins: Vec<Origin>,
    /// The peers that should be heard and are not, each with how long that has been, if it ever was.
    pub silent: BTreeMap<NodeId, Option<Duration>>,
    /// The tick that this node's store would be sent now.
    pub tick: Tick,
    /// How far apart the clocks may be.
    pub max_clock_offset: Duration,
    /// It is led here, names no followers, and no peer is known.
    pub is_unheard: bool,
    /// Whether the node has a way to find any peer. If not, it is meant to be alone.
    pub seeks_peers: bool,
}

/// Why a node knows of no replica.
#[derive(Clone, Copy)]
pub enum NoReplica {
    /// Its store has not reported one.
    Unreported,
    /// No store is reporting.
    NoStore,
    /// Its store was asked, and did not answer.
    Unanswered,
}

impl Facts {
    /// Names the one thing that most holds the replica back.
    pub fn explain(&self) -> Explanation {
        let leader = leader(&self.origins);
        let closed = self.replica.map_or(Timestamp::NONE, |replica| replica.closed);
        let lock = self.lock.filter(|lock| lock.timestamp <= closed);
        let (cause, sentence) = match (self.replica, lock, leader) {
            (Err(why), ..) => no_replica(why),
            (Ok(_), Some(lock), _) => self.locked(lock),
            (Ok(replica), None, Some((sender, statement))) => self.led(replica, sender, statement),
            (Ok(_), None, None) => self.unled(),
        };
        let (cause, sentence) = match (self.is_unheard, cause) {
            (true, "none") if self.seeks_peers => ("no_followers", UNHEARD.into()),
            (true, _) => (cause, format!("{sentence} {UNHEARD}")),
            (false, _) => (cause, sentence),
        };
        let replica = self.replica.ok();
        Explanation {
            applied: replica.map(|replica| replica.applied),
            closed: lock.map_or(closed, |lock| lock.timestamp.previous()),
            source: replica.map_or("-".into(), |replica| origin(replica, &self.origins)),
            cause: cause.into(),
            sentence,
            sender: leader.map(|(sender, _)| sender),
        }
    }

    fn locked(&self, lock: OldestLock) -> Cause {
        if lock.timestamp == OldestLock::UNKNOWN.timestamp {
            let sentence = "The store has yet to say which locks the replica has, as it must after a start, a snapshot, a split or a merge.";
            return ("locks_unknown", sentence.into());
        }
        let OldestLock { timestamp, transaction, since } = lock;
        let name = match u64::try_from(transaction) {
            Ok(short) => short.to_string(),
            Err(_) => format!("{transaction:032x}"),
        };
        let since = if since == Timestamp::NONE { timestamp } else { since };
        let age = span(Some(self.now.since(since).as_secs_f64()));
        let sentence = format!(
            "Transaction {name} holds it back: it has had a lock here for {age}, and may still commit at {timestamp}."
        );
        ("lock", sentence)
    }

    fn led(&self, replica: Progress, sender: NodeId, statement: &Statement) -> Cause {
        if let Some(silence) = self.silent.get(&sender) {
            let silence = span(silence.as_ref().map(Duration::as_secs_f64));
            return (
                "silent_peer",
                format!("Node {sender} leads it, but has been silent for {silence}."),
            );
        }
        let (policy, promise) = match statement {
            Statement::Active(reason) => return held(sender, *reason),
            Statement::Stopped(..) => return held(sender, Reason::LeaseExpired),
            Statement::Member(policy, promise) => (policy, promise),
        };
        if promise.lai > replica.applied {
            let (needed, behind) = (promise.lai, promise.lai.0 - replica.applied.0);
            let commands = if behind == 1 { "command" } else { "commands" };
            return (
                "behind",
                format!(
                    "The replica is {behind} {commands} behind: node {sender} is closing it at LAI {needed}."
                ),
            );
        }
        let allowed = STALLED + 2 * self.tick.interval + self.max_clock_offset;
        match self.tick.targets.get(policy).map(|target| target.timestamp.since(promise.closed)) {
            _ if promise.closed == Timestamp::NONE => (
                "stalled_store",
                format!("The store on node {sender} has yet to close policy {policy:?}."),
            ),
            None => (
                "none",
                format!(
                    "It follows node {sender}'s policy {policy:?}, which this node's config lacks, so check how old it is."
                ),
            ),
            lag if lag > Some(allowed) => (
                "stalled_store",
                format!(
                    "The store on node {sender} has left policy {policy:?} {} behind its target, as this node's config gives it.",
                    span(lag.as_ref().map(Duration::as_secs_f64))
                ),
            ),
            _ => (
                "none",
                format!("Nothing holds it back: it follows node {sender}'s policy {policy:?}."),
            ),
        }
    }

    /// The table does not remember who made a kept promise, so any silent peer may be the leaseholder.
    fn unled(&self) -> Cause {
        let silent: Vec<_> = self.silent.keys().map(NodeId::to_string).collect();
        let suspects = match &silent[..] {
        [] => "it has no leaseholder, or that node's store is detached or does not list this node as a follower".into(),
        [only] => format!("node {only} is silent, and may be its leaseholder"),
        many if many.len() > SUSPECTS_NAMED => format!("{} nodes are silent, and one may be its leaseholder", many.len()),
        several => format!("nodes {} are silent, and one may be its leaseholder", several.join(", ")),
    };
        (
            if !self.origins.is_empty() && !silent.is_empty() {
                "silent_peer"
            } else {
                "no_sender"
            },
            format!("No sender names the range: {suspects}."),
        )
    }
}

/// While a lease moves two senders name the range. The one that is closing it matters more.
pub(crate) fn leader(origins: &[Origin]) -> Option<(NodeId, &Statement)> {
    let senders = origins.iter().filter_map(|origin| match origin {
        Origin::Sender(sender, statement) => Some((*sender, statement)),
        Origin::Kept(_) => None,
    });
    senders.max_by_key(|(_, statement)| match statement {
        Statement::Member(_, promise) => (Some(promise.closed), true),
        Statement::Stopped(..) => (None, false),
        Statement::Active(reason) => {
            (None, !matches!(reason, Reason::LeaseExpired | Reason::LeaseTransfer))
        }
    })
}

fn origin(replica: Progress, origins: &[Origin]) -> String {
    let backs =
        |promise: &Promise| promise.lai <= replica.applied && promise.closed >= replica.closed;
    let side = origins.iter().find_map(|origin| match origin {
        Origin::Sender(sender, Statement::Member(policy, promise)) if backs(promise) => {
            Some(format!("node {sender}'s group {policy:?}, at LAI {}", promise.lai))
        }
        Origin::Kept(promise) | Origin::Sender(_, Statement::Stopped(promise))
            if backs(promise) =>
        {
            Some(format!("a promise for this range alone, at LAI {}", promise.lai))
        }
        _ => None,
    });
    if replica.closed == Timestamp::NONE {
        "-".into()
    } else {
        side.unwrap_or("the range's log".into())
    }
}

fn no_replica(why: NoReplica) -> Cause {
    let why = match why {
        NoReplica::Unreported => "its store has not reported one",
        NoReplica::NoStore => "no store is reporting to its sidecar",
        NoReplica::Unanswered => {
            let sentence =
                "This node's store does not answer its sidecar, so its replica is unknown.";
            return ("stalled_store", sentence.into());
        }
    };
    ("no_replica", format!("This node has no replica of the range: {why}."))
}

fn held(sender: NodeId, reason: Reason) -> Cause {
    let sentence = match reason {
        Reason::WriteInFlight => format!("A write in flight on node {sender} holds it back."),
        Reason::Frozen => {
            format!("A freeze holds it back: node {sender} has it frozen for a merge.")
        }
        Reason::LeaseTransfer => format!("A lease transfer from node {sender} holds it back."),
        Reason::LeaseExpired => format!(
            "The lease of node {sender} has expired, or ends before the policy's timestamp."
        ),
        Reason::Unspecified => format!("Node {sender} reports it as active, and gives no reason."),
    };
    (reason.name(), sentence)
}

/// A number of seconds, for a person.
pub fn span(seconds: Option<f64>) -> String {
    match seconds {
        None => "-".into(),
        Some(seconds) if seconds.abs() < 1.0 => format!("{:.1} ms", seconds * 1e3),
        Some(seconds) => format!("{seconds:.1} s"),
    }
}
