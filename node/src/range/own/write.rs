use closedts_receiver::Woken;
use closedts_wire::{Lai, OracleTimestamp, Timestamp};

use crate::{Range, Unavailable, Write, replica::Replica};

/// A write that is evaluating. It holds closing back until it is submitted or dropped.
#[derive(Debug)]
#[must_use = "dropping a write releases it"]
pub struct OwnWrite<'a>(pub(super) Write<'a>);

/// An entry on its way into the log. It holds closing back until it is given its index and that has
/// applied, or until the next lease.
///
/// Dropping it releases nothing, since the entry may still apply.
#[derive(Debug)]
#[must_use = "the range cannot close past the entry until it is given its index"]
pub struct Submitted {
    range: Range,
    lease_sequence: u64,
    at: Timestamp,
    reshapes: bool,
}

impl OwnWrite<'_> {
    /// See [`Write::timestamp`].
    pub fn timestamp(&self) -> Timestamp {
        self.0.timestamp()
    }

    /// See [`Write::oracle_timestamp`].
    pub fn oracle_timestamp(&mut self) -> Result<OracleTimestamp, Unavailable> {
        self.0.oracle_timestamp()
    }

    /// See [`Write::was_moved`].
    pub fn was_moved(&self) -> bool {
        self.0.was_moved()
    }

    /// See [`Write::local_timestamp`].
    pub fn local_timestamp(&self) -> Timestamp {
        self.0.local_timestamp()
    }

    /// See [`Write::move_above`].
    pub fn move_above(&mut self, version: Timestamp) -> Result<(), Unavailable> {
        self.0.move_above(version)
    }

    /// See [`Write::into_owned`].
    pub fn into_owned(self) -> OwnWrite<'static> {
        OwnWrite(self.0.into_owned())
    }

    /// Call this before the entry is proposed. Entries may then reach the log in any order.
    pub fn submit(mut self) -> Result<Submitted, Unavailable> {
        let (at, mut woken_after_unlocking) = (self.timestamp(), Woken::default());
        self.0.end_evaluation(|range, replica, tracked| {
            // In one step, so that no visit finds it neither evaluating nor proposed.
            replica.release_write(tracked, &mut woken_after_unlocking);
            range.keep_up_with_lead(replica);
            Submitted::new(range, replica, at, false)
        })
    }
}

impl Submitted {
    pub(super) fn new(range: &Range, replica: &mut Replica, at: Timestamp, reshapes: bool) -> Self {
        replica.submit(at, reshapes);
        Self { range: range.clone(), lease_sequence: replica.lease_sequence(), at, reshapes }
    }

    /// The only lease under which the entry may apply.
    pub fn lease_sequence(&self) -> u64 {
        self.lease_sequence
    }

    /// The entry applies at this index or not at all. Say so when the index is known, be that before
    /// or after it applies. To propose it again elsewhere, start a new write.
    pub fn at_index(self, index: Lai) {
        self.place(Some(index));
    }

    /// The entry never reached the log, and never will. A timeout does not show that.
    pub fn refused(self) {
        self.place(None);
    }

    fn place(self, index: Option<Lai>) {
        let (Self { range, lease_sequence, at, reshapes }, mut woken) = (self, Woken::default());
        range.with_any(|replica| {
            // Otherwise it is settled, and one like it is another's.
            if replica.lease_sequence() == lease_sequence {
                replica.place((at, reshapes), index, &range.node.queue, &mut woken);
                // A freeze that did not apply ends here.
                if replica.is_frozen() {
                    woken.append(range.amend(replica, Lai(0), |_| ()));
                }
            }
        });
    }
}
