//! Gathers what bears on one range, for [`Facts::explain`].

use std::time::Duration;

use closedts_receiver::explain::{Facts, NoReplica};
use closedts_wire::{Explanation, NodeId, RangeId};

use super::{Peer, Status};
use crate::{admin, receiving::Unanswered, transport::Parts};

/// Two heartbeats have not come.
const SILENT_SECONDS: f64 = 0.6;

impl Parts {
    /// A sidecar may have to wait for its store's answer.
    pub(crate) async fn explain(&self, range: RangeId) -> Explanation {
        let asked = self.receiving.ask_store([range]).await;
        self.facts(range, asked, &self.status()).explain()
    }

    /// The same, with what the auditor has found.
    pub(crate) async fn explain_to_operator(&self, range: RangeId) -> admin::Explanation {
        self.explain_once_asked(range, self.receiving.ask_store([range]).await)
    }

    pub(crate) fn explain_once_asked(
        &self,
        range: RangeId,
        asked: Result<(), Unanswered>,
    ) -> admin::Explanation {
        let status = self.status();
        let Explanation { applied, closed, source, cause, sentence, sender } =
            self.facts(range, asked, &status).explain();
        let mut violations = status.audit.into_iter().flat_map(|audit| audit.recent);
        admin::Explanation {
            range_id: range.0,
            applied_lai: applied.map(|lai| lai.0),
            closed: closed.0,
            source,
            cause,
            sentence,
            violation: violations.rfind(|found| found.range_id == range.0),
            sender: sender.map(|node| node.0),
        }
    }

    pub(crate) fn facts(
        &self,
        range: RangeId,
        asked: Result<(), Unanswered>,
        status: &Status,
    ) -> Facts {
        let (replica, origins) = self.receiving.describe(range);
        let why_none = match asked {
            Err(Unanswered) => NoReplica::Unanswered,
            Ok(()) if status.store_reporting => NoReplica::Unreported,
            Ok(()) => NoReplica::NoStore,
        };
        let silence = |peer: &Peer| {
            (NodeId(peer.node_id), peer.last_message_age_seconds.map(Duration::from_secs_f64))
        };
        let is_unheard =
            status.unheard_ranges > 0 && self.sending.publisher.lock().names_no_followers(range);
        let (table, now) = (&self.receiving.table, self.clock.now().time());
        Facts {
            replica: replica.ok_or(why_none),
            lock: table.replica(range).and_then(|replica| table.oldest_lock(replica)),
            now,
            origins,
            silent: status.peers.iter().filter(|peer| is_silent(peer)).map(silence).collect(),
            tick: self.sending.tick(),
            max_clock_offset: Duration::from_secs_f64(status.max_clock_offset_seconds),
            is_unheard,
            seeks_peers: self.endpoint.membership().borrow().has_peers(),
        }
    }
}

fn is_silent(peer: &Peer) -> bool {
    peer.wanted && (!peer.receiving || peer.last_message_age_seconds > Some(SILENT_SECONDS))
}
