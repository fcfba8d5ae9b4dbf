package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"time"
	"unsafe"
)

// An Uncertainty says how far above its timestamp a request may find values that were written before it began.
// Make it once, and keep it across the request's retries.
type Uncertainty struct{ c C.closedts_uncertainty }

// OfTransaction gives a transaction's, from its first timestamp.
func OfTransaction(first Timestamp, maxOffset time.Duration) Uncertainty {
	return Uncertainty{must(get(func(u *C.closedts_uncertainty, e *cError) cCode {
		return C.closedts_uncertainty_of_transaction(u64(first), nanos(maxOffset), u, e)
	}))}
}

// OfStamp gives that of any other request that a node stamped with its clock, from the first stamp.
func OfStamp(node NodeID, stamp Timestamp, maxOffset time.Duration) Uncertainty {
	return Uncertainty{must(get(func(u *C.closedts_uncertainty, e *cError) cCode {
		return C.closedts_uncertainty_of_stamp(u64(node), u64(stamp), nanos(maxOffset), u, e)
	}))}
}

// Observed adds a reading of a node's clock that was taken after the request began.
func (u Uncertainty) Observed(node NodeID, reading Timestamp) Uncertainty {
	err := do(func(e *cError) cCode { return C.closedts_uncertainty_observe(&u.c, u64(node), u64(reading), e) })
	return must(u, err)
}

// ReadAt gives the request's read at a timestamp.
func (u Uncertainty) ReadAt(t Timestamp) Read {
	return must(get(func(r *Read, e *cError) cCode { return C.closedts_uncertainty_read_at(&u.c, u64(t), r.c(), e) }))
}

// Limits gives those on the leaseholder, given its permit, or on a follower, given nil.
func (u Uncertainty) Limits(permit *Permit) Limits {
	return must(limits(func(l *C.closedts_limits, e *cError) cCode {
		return C.closedts_uncertainty_limits(&u.c, (*C.closedts_permit)(unsafe.Pointer(permit)), l, e)
	}))
}

// Limits are the uncertainty interval of one read on one replica.
type Limits struct {
	// No value above this is uncertain.
	Global Timestamp
	// No value is uncertain that the leaseholder wrote after its clock passed this, unless it is 0.
	Local Timestamp
}

func limits(call func(*C.closedts_limits, *cError) cCode) (Limits, error) {
	c, err := get(call)
	return Limits{Timestamp(c.global), Timestamp(c.local)}, err
}

// Retry gives the timestamp to retry a read at if a value is uncertain to it, and otherwise 0. written is the
// [Write.LocalTimestamp] that is stored with the value.
func (l Limits) Retry(read, value, written Timestamp) Timestamp {
	return Timestamp(C.closedts_limits_retry(C.closedts_limits{u64(l.Global), u64(l.Local)}, u64(read), u64(value), u64(written)))
}
