package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"runtime"
	"time"
)

// A Step is a command that is not a write, yet to be made.
type Step struct {
	kind             C.uint32_t
	number           u64
	state, neighbour State
	lease            Lease
}

// Split splits a new range off the right end. Its id must never have been used.
func Split(right RangeID) Step { return Step{kind: C.CLOSEDTS_STEP_SPLIT, number: u64(right)} }

// Freeze is the first step of a merge, on the right side.
func Freeze(left *State) Step { return Step{kind: C.CLOSEDTS_STEP_FREEZE, state: *left} }

// Merge is the second, on the left side, once the right is frozen.
func Merge(right *State) Step { return Step{kind: C.CLOSEDTS_STEP_MERGE, state: *right} }

// AbortMerge is for the left side. No merge that has been started can apply after it.
func AbortMerge() Step { return Step{kind: C.CLOSEDTS_STEP_ABORT_MERGE} }

// Thaw ends a range's freeze, once its merge cannot apply.
func Thaw(own, left *State) Step {
	return Step{kind: C.CLOSEDTS_STEP_THAW, state: *own, neighbour: *left}
}

// ResolveLocks commits, aborts or raises locks. Closing neither moves nor rejects it.
func ResolveLocks() Step { return Step{kind: C.CLOSEDTS_STEP_RESOLVE_LOCKS} }

// Transfer hands the range over, under this lease.
func Transfer(to Lease) Step { return Step{kind: C.CLOSEDTS_STEP_TRANSFER, lease: to} }

// Acquire gives this node the lease, in a store with no keeper.
func Acquire(lease Lease) Step { return Step{kind: C.CLOSEDTS_STEP_ACQUIRE, lease: lease} }

// Renew extends a per-range lease, in a store with no keeper.
func Renew(length time.Duration) Step {
	return Step{kind: C.CLOSEDTS_STEP_RENEW, number: nanos(length)}
}

// Supersede keeps any earlier proposal from applying after it, in a store with no keeper.
func Supersede() Step { return Step{kind: C.CLOSEDTS_STEP_SUPERSEDE} }

func (s Step) with(call func(*C.closedts_step, *cError) cCode) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&s)
	return do(func(e *cError) cCode {
		return call(&C.closedts_step{s.kind, s.number, &s.state.c, &s.neighbour.c, &s.lease.c}, e)
	})
}
