package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"cmp"
)

// An OwnRange is a [Replica] whose store has leases and a log format of its own. Its log index serves as the LAI.
// Each report must wait until a storage snapshot would see its index.
type OwnRange struct {
	Replica
	own C.closedts_own_range
}

// A Floor covers all that was closed or served for some keys. An entry that hands keys on must carry it, and the
// range's replicated state keeps the greatest. A takeover's is the last lease's final expiration.
type Floor Timestamp

// An OwnLease is one of the store's leases.
type OwnLease struct {
	// Rises with each new lease of the range, from 1.
	Sequence uint64
	Holder   NodeID
	// The [Status.Incarnation] of the run that it is for. A run must never use an earlier one's lease.
	Incarnation uint64
	// It ends at this expiration, or if that is 0, with this epoch of [Node.RenewEpoch].
	Until Timestamp
	Epoch uint64
}

// An OwnState is a replica as it stands on disk, or in a snapshot.
type OwnState struct {
	Applied LAI
	// The latest, or the zero value if there has been none.
	Lease  OwnLease
	Floor  Floor
	Frozen bool
}

func (l OwnLease) c() *C.closedts_own_lease {
	return &C.closedts_own_lease{
		sequence: u64(l.Sequence), holder: u64(l.Holder), incarnation: u64(l.Incarnation),
		is_epoch: l.Until == 0, term: cmp.Or(u64(l.Until), u64(l.Epoch)),
	}
}

func (s OwnState) c() *C.closedts_own_state {
	return &C.closedts_own_state{applied: u64(s.Applied), lease: *s.Lease.c(), floor: u64(s.Floor), is_frozen: C.bool(s.Frozen)}
}

// OpenOwn opens a replica. A lease in the state is never resumed. Use a [Keeper] or this on a node, and not both.
func (n *Node) OpenOwn(id RangeID, state OwnState, settings Settings) (OwnRange, error) {
	var c C.closedts_own_range
	err := settings.with(func(s *C.closedts_settings, e *cError) cCode {
		return C.closedts_node_open_own(n.handle, state.c(), u64(id), s, &c, e)
	})
	return OwnRange{Replica{c._range, n.life.Done()}, c}, err
}

// RenewEpoch says that this run's epoch lasts until then, once the store has committed that.
func (n *Node) RenewEpoch(epoch uint64, expiration Timestamp) error {
	return do(func(e *cError) cCode { return C.closedts_node_renew_epoch(n.handle, u64(epoch), u64(expiration), e) })
}

// Applied reports entries that changed neither the lease nor the range's keys.
func (r OwnRange) Applied(index LAI) error {
	return do(func(e *cError) cCode { return C.closedts_own_applied(&r.own, u64(index), e) })
}

// Audit passes a write that applied to the transport's auditor. Splits need no such call.
func (r OwnRange) Audit(index LAI, written Timestamp) error {
	return do(func(e *cError) cCode { return C.closedts_own_audit(&r.own, u64(index), u64(written), e) })
}

// Leased reports a new lease. The floor is the range's, with this entry's.
func (r OwnRange) Leased(index LAI, lease OwnLease, floor Floor) error {
	return do(func(e *cError) cCode { return C.closedts_own_leased(&r.own, u64(index), lease.c(), u64(floor), e) })
}

// Renewed reports a later expiration for the latest lease.
func (r OwnRange) Renewed(index LAI, expiration Timestamp) error {
	return do(func(e *cError) cCode { return C.closedts_own_renewed(&r.own, u64(index), u64(expiration), e) })
}

// Frozen reports a freeze, with the floor that its entry carried.
func (r OwnRange) Frozen(index LAI, floor Floor) error {
	return do(func(e *cError) cCode { return C.closedts_own_frozen(&r.own, u64(index), u64(floor), e) })
}

// Thawed reports the end of a freeze, once its merge can no longer apply.
func (r OwnRange) Thawed(index LAI) error {
	return do(func(e *cError) cCode { return C.closedts_own_thawed(&r.own, u64(index), e) })
}

// Merged reports a merge, with the right side's floor as of its freeze. It removes that replica.
func (r OwnRange) Merged(index LAI, right OwnRange, floor Floor) error {
	return do(func(e *cError) cCode { return C.closedts_own_merged(&r.own, u64(index), &right.own, u64(floor), e) })
}

// SplitOff reports a split, with the floor that its entry carried, and gives the right side.
func (r OwnRange) SplitOff(index LAI, right RangeID, rightIndex LAI, floor Floor) (OwnRange, error) {
	c, err := get(func(o *C.closedts_own_range, e *cError) cCode {
		return C.closedts_own_split_off(&r.own, u64(index), u64(right), u64(rightIndex), u64(floor), o, e)
	})
	return OwnRange{Replica{c._range, r.closed}, c}, err
}

// Index gives the last index that has been reported. A store with [Locks] reads it before it asks about a read, and
// serves that only from a storage snapshot with no later merge.
func (r OwnRange) Index() (LAI, error) {
	return number[LAI](func(i *u64, e *cError) cCode { return C.closedts_own_index(&r.own, i, e) })
}

// InstallSnapshot is as [Range.InstallSnapshot].
func (r OwnRange) InstallSnapshot(state OwnState, install func() error) error {
	snapshot, err := get(func(h *u64, e *cError) cCode { return C.closedts_own_begin_snapshot(&r.own, h, e) })
	return finishSnapshot(snapshot, err, install, func(e *cError) cCode { return C.closedts_own_snapshot_finish(snapshot, state.c(), e) })
}

// Write is as [Range.Write]. End it with [Write.Submit] or [Write.Abort].
func (r OwnRange) Write(at Timestamp) (Write, error) {
	c, err := get(func(w *C.closedts_write, e *cError) cCode { return C.closedts_own_write(&r.own, u64(at), w, e) })
	if err != nil {
		return Write{}, err
	}
	return guarded(&c), nil
}

// Submit is for the write of an [OwnRange], before its entry is proposed. Entries may reach the log in any order.
func (w *Write) Submit() (Submitted, error) {
	c := w.c
	var entry C.closedts_submitted
	var e cError
	err := w.ended(C.closedts_write_submit(&c, &entry, &e), &e)
	return Submitted{uint64(entry.lease_sequence), Floor(entry.floor), entry.handle}, err
}

// Transfer stops closing and serving under this lease for good. The entry that starts the next carries the floor.
func (r OwnRange) Transfer() (Floor, error) {
	return number[Floor](func(f *u64, e *cError) cCode { return C.closedts_own_transfer(&r.own, f, e) })
}

// ResolveLocks comes before an entry that commits, aborts or raises locks. That applies only under the lease whose
// sequence this gives.
func (r OwnRange) ResolveLocks() (uint64, error) {
	return number[uint64](func(s *u64, e *cError) cCode { return C.closedts_own_resolve_locks(&r.own, s, e) })
}

// Split comes before a split's entry, which carries the floor.
func (r OwnRange) Split() (Submitted, error) {
	return submitted(func(s *C.closedts_submitted, e *cError) cCode { return C.closedts_own_split(&r.own, s, e) })
}

// Freeze comes before the entry that freezes a merge's right side, which carries the floor.
func (r OwnRange) Freeze() (Submitted, error) {
	return submitted(func(s *C.closedts_submitted, e *cError) cCode { return C.closedts_own_freeze(&r.own, s, e) })
}

// Merge comes before a merge's entry, on the left side.
func (r OwnRange) Merge() (Submitted, error) {
	return submitted(func(s *C.closedts_submitted, e *cError) cCode { return C.closedts_own_merge(&r.own, s, e) })
}

// A Submitted is an entry on its way into the log. It holds closing back until it is placed, or until the next lease.
type Submitted struct {
	// The only lease under which the entry may apply.
	LeaseSequence uint64
	// For a split or a freeze.
	Floor  Floor
	handle C.closedts_handle
}

func submitted(call func(*C.closedts_submitted, *cError) cCode) (Submitted, error) {
	c, err := get(call)
	return Submitted{uint64(c.lease_sequence), Floor(c.floor), c.handle}, err
}

// AtIndex places the entry: it applies at this index or not at all.
func (s Submitted) AtIndex(index LAI) error {
	return do(func(e *cError) cCode { return C.closedts_submitted_at_index(s.handle, u64(index), e) })
}

// Refused places the entry: it never reached the log, and never will. A timeout does not show that.
func (s Submitted) Refused() error {
	return do(func(e *cError) cCode { return C.closedts_submitted_refused(s.handle, e) })
}

// Abandon frees an entry whose fate will never be known. It goes on holding closing back until the next lease.
func (s Submitted) Abandon() error { return release(s.handle) }
