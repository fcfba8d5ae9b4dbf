//! Why a replica has the closed timestamp that it has.

use closedts_receiver::{Origin, Progress, Statement};
use closedts_wire::{NodeId, Promise, RangeId, Reason, Timestamp};

use super::{Explanation, Peer, Status, status::reason_name, view::span};
use crate::{receiving::Unanswered, transport::Parts};

/// Two heartbeats have not come.
const SILENT_SECONDS: f64 = 0.6;
/// Beyond two ticks and the clocks' offset.
const STALLED_SECONDS: f64 = 0.5;

const SUSPECTS_NAMED: usize = 10;
const UNHEARD: &str = "It names no followers and no peer is known, so no other node hears of it.";

type Cause = (&'static str, String);

impl Parts {
    pub(crate) async fn explain(&self, range: RangeId) -> Explanation {
        self.explain_once_asked(range, self.receiving.ask_store([range]).await)
    }

    pub(crate) fn explain_once_asked(
        &self,
        range: RangeId,
        asked: Result<(), Unanswered>,
    ) -> Explanation {
        let status = &self.status();
        let (replica, origins) = self.receiving.describe(range);
        let leader = leader(&origins);
        let (cause, sentence) = match (replica, leader) {
            (None, _) => no_replica(status, asked),
            (Some(replica), Some((sender, statement))) => led(status, replica, sender, statement),
            (Some(_), None) => unled(status, !origins.is_empty()),
        };
        let is_unheard =
            status.unheard_ranges > 0 && self.sending.publisher.lock().names_no_followers(range);
        let (cause, sentence) = match (is_unheard, cause) {
            // With no way to find any, the node is meant to be alone.
            (true, "none") if self.endpoint.membership().borrow().has_peers() => {
                ("no_followers", UNHEARD.into())
            }
            (true, _) => (cause, format!("{sentence} {UNHEARD}")),
            (false, _) => (cause, sentence),
        };
        Explanation {
            range_id: range.0,
            applied_lai: replica.map(|replica| replica.applied.0),
            closed: replica.map_or(0, |replica| replica.closed.0),
            source: replica.map_or("-".into(), |replica| origin(replica, &origins)),
            cause: cause.into(),
            sentence,
            violation: status
                .audit
                .iter()
                .flat_map(|audit| &audit.recent)
                .rfind(|found| found.range_id == range.0)
                .cloned(),
            sender: leader.map(|(sender, _)| sender.0),
        }
    }
}

/// While a lease moves two senders name the range. The one that is closing it matters more.
fn leader(origins: &[Origin]) -> Option<(NodeId, &Statement)> {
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

fn no_replica(status: &Status, asked: Result<(), Unanswered>) -> Cause {
    if asked.is_err() {
        let sentence = "This node's store does not answer its sidecar, so its replica is unknown.";
        return ("stalled_store", sentence.into());
    }
    let why = if status.store_reporting {
        "its store has not reported one"
    } else {
        "no store is reporting to its sidecar"
    };
    ("no_replica", format!("This node has no replica of the range: {why}."))
}

fn led(status: &Status, replica: Progress, sender: NodeId, statement: &Statement) -> Cause {
    if let Some(peer) = status.peers.iter().find(|peer| peer.node_id == sender.0 && is_silent(peer))
    {
        return (
            "silent_peer",
            format!(
                "Node {sender} leads it, but has been silent for {}.",
                span(peer.last_message_age_seconds)
            ),
        );
    }
    let (policy, promise) = match statement {
        Statement::Active(reason) => return (reason_name(*reason), held(sender, *reason)),
        Statement::Stopped(..) => {
            return (reason_name(Reason::LeaseExpired), held(sender, Reason::LeaseExpired));
        }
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
    let group =
        status.groups.iter().find(|group| group.sender == sender.0 && group.policy == *policy);
    let allowed = STALLED_SECONDS + 2.0 * status.interval_seconds + status.max_clock_offset_seconds;
    match group.and_then(|group| group.lag_seconds) {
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
                span(lag)
            ),
        ),
        _ => (
            "none",
            format!("Nothing holds it back: it follows node {sender}'s policy {policy:?}."),
        ),
    }
}

fn held(sender: NodeId, reason: Reason) -> String {
    match reason {
        Reason::WriteInFlight => format!("A write in flight on node {sender} holds it back."),
        Reason::Frozen => {
            format!("A freeze holds it back: node {sender} has it frozen for a merge.")
        }
        Reason::LeaseTransfer => format!("A lease transfer from node {sender} holds it back."),
        Reason::LeaseExpired => format!(
            "The lease of node {sender} has expired, or ends before the policy's timestamp."
        ),
        Reason::Unspecified => format!("Node {sender} reports it as active, and gives no reason."),
    }
}

/// The table does not remember who made a kept promise, so any silent peer may be the leaseholder.
fn unled(status: &Status, was_promised: bool) -> Cause {
    let silent: Vec<_> = status
        .peers
        .iter()
        .filter(|peer| is_silent(peer))
        .map(|peer| peer.node_id.to_string())
        .collect();
    let suspects = match &silent[..] {
        [] => "it has no leaseholder, or that node's store is detached or does not list this node as a follower".into(),
        [only] => format!("node {only} is silent, and may be its leaseholder"),
        many if many.len() > SUSPECTS_NAMED => format!("{} nodes are silent, and one may be its leaseholder", many.len()),
        several => format!("nodes {} are silent, and one may be its leaseholder", several.join(", ")),
    };
    (
        if was_promised && !silent.is_empty() { "silent_peer" } else { "no_sender" },
        format!("No sender names the range: {suspects}."),
    )
}

fn is_silent(peer: &Peer) -> bool {
    peer.wanted && (!peer.receiving || peer.last_message_age_seconds > Some(SILENT_SECONDS))
}
