//! Builds a store's reply to a tick in one line, as the gRPC message or as the plain type.

use closedts_wire::{Interner, Reason, TickReply, api};

pub use crate::network::{GLOBAL, REGIONAL};

#[derive(Clone, Default)]
pub struct Draft(pub api::Promise);

pub fn promise() -> Draft {
    Draft::default()
}

/// Declares regional ranges under a lease that never expires, each inactive at its LAI.
pub fn lead(ranges: impl IntoIterator<Item = (u64, u64)>) -> Draft {
    let draft = promise().lease(1, u64::MAX);
    ranges
        .into_iter()
        .fold(draft, |draft, (id, lai)| draft.range(id, REGIONAL, 1).inactive(id, lai))
}

pub fn close(timestamp: u64) -> Draft {
    promise().close(timestamp)
}

impl Draft {
    pub fn into_reply(self) -> TickReply {
        self.0.into_reply(&mut Interner::default())
    }

    pub fn lease(mut self, lease_id: u64, expiration: u64) -> Self {
        self.0.leases.push(api::Lease { lease_id, expiration });
        self
    }

    pub fn dropped(mut self, range: u64) -> Self {
        self.0.dropped.push(range);
        self
    }

    pub fn range(mut self, range_id: u64, policy: &str, lease_id: u64) -> Self {
        self.0.ranges.push(api::Range {
            range_id,
            policy: policy.into(),
            lease_id,
            followers: vec![],
        });
        self
    }

    /// Of the range that was declared last.
    pub fn followers(mut self, nodes: &[u64]) -> Self {
        self.0.ranges.last_mut().expect("a range is declared").followers = nodes.into();
        self
    }

    pub fn active(self, range: u64) -> Self {
        self.active_at(range, 0, 0)
    }

    pub fn active_at(mut self, range_id: u64, lai: u64, closed: u64) -> Self {
        self.0.active.push(api::ActiveRange {
            range_id,
            reason: Reason::WriteInFlight as i32,
            lai,
            closed,
        });
        self
    }

    pub fn inactive(mut self, range_id: u64, lai: u64) -> Self {
        self.0.inactive.push(api::InactiveRange { range_id, lai });
        self
    }

    pub fn close(self, timestamp: u64) -> Self {
        self.close_policy(REGIONAL, timestamp)
    }

    pub fn close_policy(mut self, policy: &str, timestamp: u64) -> Self {
        self.0.closed.insert(policy.into(), timestamp);
        self
    }
}
