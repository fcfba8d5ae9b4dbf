//! For a store with leases and a log format of its own. Its log index serves as the LAI.

use closedts_bindings::{Code, Failure};
use closedts_node::{
    Lai, NodeId, RangeId, Timestamp,
    own::{Floor, OwnLease, OwnSnapshot, OwnState, OwnWrite, Submitted, Term},
};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, insert_exclusive, take, with_node},
    node::closedts_settings,
    pointers::{Out, given},
    values::closedts_own_range,
    writes::closedts_write,
};

/// One of the store's leases.
#[repr(C)]
pub struct closedts_own_lease {
    /// Rises with each new lease of the range, from 1. 0 means that there has been none.
    pub sequence: u64,
    /// The node that holds it.
    pub holder: u64,
    /// That of the run that it is for. A run must never use an earlier one's lease.
    pub incarnation: u64,
    /// Whether `term` is an epoch of `closedts_node_renew_epoch`.
    pub is_epoch: bool,
    /// Its expiration, or its epoch.
    pub term: u64,
}

/// A replica as it stands on disk, or in a snapshot.
#[repr(C)]
pub struct closedts_own_state {
    /// The last log index that it has applied.
    pub applied: u64,
    /// The latest lease, which may have expired.
    pub lease: closedts_own_lease,
    /// The greatest floor that its entries have carried, or 0 for keys that have never had a lease.
    pub floor: u64,
    /// Whether it is frozen for a merge.
    pub is_frozen: bool,
}

/// An entry on its way into the log. It holds closing back until it is placed. Releasing it does not
/// end that.
#[repr(C)]
pub struct closedts_submitted {
    /// For `closedts_submitted_at_index` or `closedts_submitted_refused`.
    pub handle: closedts_handle,
    /// The only lease under which the entry may apply.
    pub lease_sequence: u64,
    /// For a split or a freeze: the floor that the entry must carry.
    pub floor: u64,
}

impl closedts_own_lease {
    fn lease(&self) -> OwnLease {
        let &Self { sequence, holder, incarnation, is_epoch, term } = self;
        let term = if is_epoch { Term::Epoch(term) } else { Term::Until(Timestamp(term)) };
        OwnLease { sequence, holder: NodeId(holder), incarnation, term }
    }
}

impl closedts_own_state {
    fn state(&self) -> OwnState {
        let lease = (self.lease.sequence > 0).then(|| self.lease.lease());
        OwnState {
            applied: Lai(self.applied),
            lease,
            floor: carried(self.floor),
            is_frozen: self.is_frozen,
        }
    }
}

fn carried(floor: u64) -> Floor {
    Floor::from_log(Timestamp(floor))
}

fn submitted((floor, entry): (Floor, Submitted)) -> Result<closedts_submitted, Failure> {
    Ok(closedts_submitted {
        lease_sequence: entry.lease_sequence(),
        floor: floor.into_timestamp().0,
        handle: insert_exclusive(entry)?,
    })
}

/// Opens a replica. A lease in the state is never resumed. Use a keeper or these calls on a node, and
/// not both.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_open_own(
    node: closedts_handle,
    state: Option<&closedts_own_state>,
    id: u64,
    settings: Option<&closedts_settings>,
    range: Out<'_, closedts_own_range>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(range, error, || {
        with_node(node, |host| {
            closedts_own_range::new(
                node,
                &host.node.open_own(
                    RangeId(id),
                    given(state)?.state(),
                    &closedts_settings::get(settings)?,
                )?,
            )
        })
    })
}

/// Says that this run's epoch lasts until then, once the store has committed that.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_renew_epoch(
    node: closedts_handle,
    epoch: u64,
    expiration: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_node(node, |host| Ok(host.node.renew_epoch(epoch, Timestamp(expiration)))))
}

/// Passes a write that applied to the transport's auditor. Splits need no such call.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_audit(
    range: Option<&closedts_own_range>,
    index: u64,
    timestamp: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        closedts_own_range::with(range, |range| Ok(range.audit(Lai(index), Timestamp(timestamp))))
    })
}

/// Reports entries that changed neither the lease nor the range's keys. Like each report, it must wait
/// until a storage snapshot would see the index.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_applied(
    range: Option<&closedts_own_range>,
    index: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || closedts_own_range::with(range, |range| Ok(range.applied(Lai(index)))))
}

/// Reports a new lease. `floor` is the range's, with the one that this entry carried, or for a takeover
/// the last lease's final expiration.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_leased(
    range: Option<&closedts_own_range>,
    index: u64,
    lease: Option<&closedts_own_lease>,
    floor: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        closedts_own_range::with(range, |range| {
            Ok(range.leased(Lai(index), given(lease)?.lease(), carried(floor)))
        })
    })
}

/// Reports a later expiration for the latest lease.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_renewed(
    range: Option<&closedts_own_range>,
    index: u64,
    expiration: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        closedts_own_range::with(
            range,
            |range| Ok(range.renewed(Lai(index), Timestamp(expiration))),
        )
    })
}

/// Reports a split, with the floor that its entry carried. The right side's log starts at
/// `right_index`.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_split_off(
    range: Option<&closedts_own_range>,
    index: u64,
    right_id: u64,
    right_index: u64,
    floor: u64,
    right: Out<'_, closedts_own_range>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(right, error, || {
        let node = given(range)?.range.node;
        closedts_own_range::with(range, |range| {
            closedts_own_range::new(
                node,
                &range.split_off(
                    Lai(index),
                    (RangeId(right_id), Lai(right_index)),
                    carried(floor),
                )?,
            )
        })
    })
}

/// Reports a freeze, with the floor that its entry carried.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_frozen(
    range: Option<&closedts_own_range>,
    index: u64,
    floor: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        closedts_own_range::with(range, |range| Ok(range.frozen(Lai(index), carried(floor))))
    })
}

/// Reports the end of a freeze, once its merge can no longer apply.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_thawed(
    range: Option<&closedts_own_range>,
    index: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || closedts_own_range::with(range, |range| Ok(range.thawed(Lai(index)))))
}

/// Reports a merge, with the right side's floor as of its freeze. That replica must have applied all of
/// its log, and is removed.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_merged(
    range: Option<&closedts_own_range>,
    index: u64,
    right: Option<&closedts_own_range>,
    floor: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let right = closedts_own_range::with(right, |right| Ok(right.clone()))?;
        closedts_own_range::with(range, |range| Ok(range.merged(Lai(index), right, carried(floor))))
    })
}

/// The last index that has been reported. A store with locks reads it before it asks about a read, and
/// serves that only from a storage snapshot with no later merge.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_index(
    range: Option<&closedts_own_range>,
    index: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(index, error, || closedts_own_range::with(range, |range| Ok(range.index().0)))
}

/// Call this before a snapshot starts to replace the replica's data.
///
/// Any thread. The caller finishes or releases `snapshot`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_begin_snapshot(
    range: Option<&closedts_own_range>,
    snapshot: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(snapshot, error, || {
        closedts_own_range::with(range, |range| insert_exclusive(range.begin_snapshot()))
    })
}

/// Call this once the snapshot's data is visible.
///
/// Any thread. It releases `snapshot`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_snapshot_finish(
    snapshot: closedts_handle,
    state: Option<&closedts_own_state>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let state = given(state)?.state();
        Ok(take::<OwnSnapshot>(snapshot)?.finish(state))
    })
}

/// As `closedts_range_write`.
///
/// Any thread. The caller submits or releases `write`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_write(
    range: Option<&closedts_own_range>,
    timestamp: u64,
    write: Out<'_, closedts_write>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(write, error, || {
        closedts_own_range::with(range, |range| {
            let write = range.write(Timestamp(timestamp))?.into_owned();
            let (timestamp, local_timestamp, was_moved) =
                (write.timestamp().0, write.local_timestamp().0, write.was_moved());
            Ok(closedts_write {
                handle: insert_exclusive(write)?,
                timestamp,
                local_timestamp,
                was_moved,
            })
        })
    })
}

/// Call this before the write's entry is proposed. Entries may then reach the log in any order.
///
/// Any thread. It releases `write`, and the caller places `entry`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_write_submit(
    write: Option<&closedts_write>,
    entry: Out<'_, closedts_submitted>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(entry, error, || {
        submitted((
            Floor::of_new_keys(),
            take::<OwnWrite<'static>>(given(write)?.handle)?.submit()?,
        ))
    })
}

/// Stops closing and serving under this lease for good. The entry that starts the next lease must carry
/// the floor.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_transfer(
    range: Option<&closedts_own_range>,
    floor: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(floor, error, || {
        closedts_own_range::with(range, |range| Ok(range.transfer()?.into_timestamp().0))
    })
}

/// Call this before a split's entry is proposed.
///
/// Any thread. The caller places `entry`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_split(
    range: Option<&closedts_own_range>,
    entry: Out<'_, closedts_submitted>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(entry, error, || closedts_own_range::with(range, |range| submitted(range.split()?)))
}

/// Call this on a merge's right side, before the freeze's entry is proposed.
///
/// Any thread. The caller places `entry`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_freeze(
    range: Option<&closedts_own_range>,
    entry: Out<'_, closedts_submitted>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(entry, error, || closedts_own_range::with(range, |range| submitted(range.freeze()?)))
}

/// Call this on a merge's left side, before the merge's entry is proposed.
///
/// Any thread. The caller places `entry`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_merge(
    range: Option<&closedts_own_range>,
    entry: Out<'_, closedts_submitted>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(entry, error, || {
        closedts_own_range::with(range, |range| submitted((Floor::of_new_keys(), range.merge()?)))
    })
}

/// Call this before an entry that commits, aborts or raises locks is proposed. It applies only under
/// the lease whose sequence this gives.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_own_resolve_locks(
    range: Option<&closedts_own_range>,
    lease_sequence: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(lease_sequence, error, || {
        closedts_own_range::with(range, |range| Ok(range.resolve_locks()?))
    })
}

/// Places the entry: it applies at this index or not at all.
///
/// Any thread. It releases `entry`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_submitted_at_index(
    entry: closedts_handle,
    index: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || Ok(take::<Submitted>(entry)?.at_index(Lai(index))))
}

/// Places the entry: it never reached the log, and never will. A timeout does not show that.
///
/// Any thread. It releases `entry`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_submitted_refused(
    entry: closedts_handle,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || Ok(take::<Submitted>(entry)?.refused()))
}
