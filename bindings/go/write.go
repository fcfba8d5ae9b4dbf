package closedts

/*
#include <closedts.h>
#cgo noescape closedts_release
#cgo nocallback closedts_release
#cgo noescape closedts_range_write
#cgo nocallback closedts_range_write
#cgo noescape closedts_write_move_above
#cgo nocallback closedts_write_move_above
#cgo noescape closedts_write_propose
#cgo nocallback closedts_write_propose
*/
import "C"

import (
	"log/slog"
	"runtime"
	"sync"
)

// A Write is one that is evaluating. It holds closing back until it is proposed or aborted, so defer
// [Write.Abort]. One that is forgotten is aborted when it is garbage collected, and logged with [slog].
// Pass it by pointer: a copy that is kept can hide a later write that is forgotten.
type Write struct {
	c     C.closedts_write
	guard *guard
}

// A guard notices that its write has become unreachable. Guards are reused, so a write allocates nothing.
type guard struct {
	handle, timestamp u64
	// The runtime packs small objects with no pointers together, and may then never finalize them.
	_ *byte
}

var guards = sync.Pool{New: func() any {
	g := new(guard)
	runtime.SetFinalizer(g, func(g *guard) {
		if C.closedts_release(u64(g.handle), nil) == C.CLOSEDTS_OK {
			slog.Error("closedts: a Write was neither proposed nor aborted, and held its range back", "timestamp", g.timestamp)
		}
	})
	return g
}}

func guarded(c *C.closedts_write) Write {
	g := guards.Get().(*guard)
	g.handle, g.timestamp = c.handle, c.timestamp
	return Write{*c, g}
}

// ended takes the outcome of a call that ends the write. Only the first of those gets past the handle, so a
// copy of the write cannot give the guard back twice.
func (w *Write) ended(code cCode, e *cError) error {
	if code != C.CLOSEDTS_INVALID_ARGUMENT {
		w.giveGuardBack()
	}
	if code != C.CLOSEDTS_OK {
		return failure(e)
	}
	return nil
}

// A write that has ended must not keep its guard reachable, or that could not notice the next one forgotten.
func (w *Write) giveGuardBack() {
	if w.guard != nil {
		guards.Put(w.guard)
		w.guard = nil
	}
}

// Write starts a write at the timestamp, or just above the range's floor. Then check that its keys belong to
// the range. A retry after a rejection is a new write.
func (r Range) Write(at Timestamp) (Write, error) {
	var c C.closedts_write
	var e cError
	if C.closedts_range_write(&r.c, u64(at), &c, &e) != C.CLOSEDTS_OK {
		return Write{}, failure(&e)
	}
	return guarded(&c), nil
}

// Timestamp gives the timestamp to write at. Call [Node.WaitUntil] before acknowledging the write.
func (w *Write) Timestamp() Timestamp { return Timestamp(w.c.timestamp) }

// LocalTimestamp gives the leaseholder's clock. Store it with the value, for [Limits.Retry].
func (w *Write) LocalTimestamp() Timestamp { return Timestamp(w.c.local_timestamp) }

// WasMoved says whether the timestamp is above the one that was asked for.
func (w *Write) WasMoved() bool { return bool(w.c.was_moved) }

// MoveAbove moves the write above a version that its key already has, unless it is there.
func (w *Write) MoveAbove(version Timestamp) error {
	c := w.c
	var e cError
	if C.closedts_write_move_above(&c, u64(version), &e) != C.CLOSEDTS_OK {
		return failure(&e)
	}
	w.c = c
	return nil
}

// OracleTimestamp gives the timestamp to write at, for a store that uses an oracle's. That may move the write.
func (w *Write) OracleTimestamp() (uint64, error) {
	c := w.c
	oracle, err := number[uint64](func(t *u64, e *cError) cCode { return C.closedts_write_oracle_timestamp(&c, t, e) })
	w.c = c
	return oracle, err
}

// Abort gives the write up. It does nothing to one that has been proposed or aborted.
func (w *Write) Abort() {
	if C.closedts_release(w.c.handle, nil) == C.CLOSEDTS_OK {
		w.giveGuardBack()
	}
}

// Propose takes the next LAI, in a store with no keeper. Commands must reach the log in the order of their LAIs.
func (w *Write) Propose() (Command, error) { return w.propose(true) }

// ProposeWithoutClosing is like [Write.Propose], but leaves all closing to the transport.
func (w *Write) ProposeWithoutClosing() (Command, error) { return w.propose(false) }

func (w *Write) propose(closes C.bool) (command Command, err error) {
	c := w.c
	var e cError
	err = w.ended(C.closedts_write_propose(&c, closes, &command.c, &e), &e)
	return command, err
}
