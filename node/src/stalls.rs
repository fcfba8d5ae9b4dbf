//! The ranges that are not getting anywhere, as ticks and the keeper find them.

use std::{collections::BTreeMap, fmt, time::Duration};

use closedts_wire::{RangeId, Timestamp};
use parking_lot::Mutex;

/// Anything shorter is routine.
const SHORTEST: Duration = Duration::from_millis(500);
/// A status names this many, and looks at no more than `SCANNED`, since ticks wait for the lock.
const NAMED: usize = 100;
const SCANNED: usize = 10_000;

/// A range, led or leased here, that has been stuck for half a second or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    /// Why.
    pub cause: StallCause,
    /// For how long.
    pub lasted: Duration,
}

/// Why a range is stuck. It displays as a phrase for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the phrases explain them")]
pub enum StallCause {
    #[error("a write was started, and has been neither proposed nor dropped")]
    WriteEvaluating,
    #[error("a command was proposed, and has not applied")]
    CommandUnapplied,
    #[error("it is frozen for a merge")]
    Frozen,
    #[error("this node gave its lease up, and has applied no new one")]
    LeaseChanging,
    #[error("this node is its leader, and has no lease")]
    NoLease,
}

/// Who found a stall. Each keeps its own entries up, and where both have one, the keeper's is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reporter {
    Ticks,
    Keeper,
}

#[derive(Default)]
pub(crate) struct Stalls(Mutex<BTreeMap<(RangeId, Reporter), (StallCause, Timestamp)>>);

impl Stalls {
    /// Call it when the cause changes.
    pub(crate) fn set(
        &self,
        range: RangeId,
        by: Reporter,
        cause: Option<StallCause>,
        now: Timestamp,
    ) {
        match cause {
            Some(cause) => self.0.lock().insert((range, by), (cause, now)),
            None => self.0.lock().remove(&(range, by)),
        };
    }

    pub(crate) fn clear(&self, by: Reporter) {
        self.0.lock().retain(|&(_, reporter), _| reporter != by);
    }

    pub(crate) fn list(&self, now: Timestamp) -> BTreeMap<RangeId, Stall> {
        let stalls = self.0.lock();
        let all = stalls.iter().take(SCANNED);
        let all = all.map(|(&(range, _), &(cause, since))| {
            (range, Stall { cause, lasted: now.since(since) })
        });
        all.filter(|(_, stall)| stall.lasted >= SHORTEST).take(NAMED).collect()
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "for {:.1?}, {}", self.lasted, self.cause)
    }
}
