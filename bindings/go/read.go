package closedts

/*
#include <closedts.h>
#cgo noescape closedts_range_check
#cgo nocallback closedts_range_check
#cgo noescape closedts_node_check
#cgo nocallback closedts_node_check
#cgo noescape closedts_range_newest
#cgo nocallback closedts_range_newest
*/
import "C"

import (
	"context"
	"errors"
	"iter"
	"slices"
	"unsafe"
)

// A ReadKind says what a read does. Only a plain one suits a follower.
type ReadKind uint32

const (
	// Plain is read-only and takes no locks, and its client chose its timestamp.
	Plain ReadKind = C.CLOSEDTS_READ_PLAIN
	// Locking takes locks.
	Locking ReadKind = C.CLOSEDTS_READ_LOCKING
	// Writing writes too.
	Writing ReadKind = C.CLOSEDTS_READ_WRITE
	// NonMVCC has no defined result at a past timestamp.
	NonMVCC ReadKind = C.CLOSEDTS_READ_NON_MVCC
	// ServerTimestamp has a timestamp that the serving node chose.
	ServerTimestamp ReadKind = C.CLOSEDTS_READ_SERVER_TIMESTAMP
)

// A Read is one that a replica is asked to serve.
type Read struct {
	Timestamp Timestamp
	// A transaction's global uncertainty limit. See [Uncertainty].
	UncertaintyLimit Timestamp
	Kind             ReadKind
	// For a store that has [Locks], but checks for them itself: go by the closed timestamp.
	IgnoreLocks bool
}

// At gives a plain read, at a timestamp that the client chose.
func At(t Timestamp) Read { return Read{Timestamp: t} }

func (r *Read) c() *C.closedts_read { return (*C.closedts_read)(unsafe.Pointer(r)) }

// A Check is one read of a batch.
type Check struct {
	Range RangeID
	Read  Read
}

// A Verdict is the outcome of a [Check].
type Verdict struct {
	// 0 if the replica may serve the read.
	Code Code
	// The newest timestamp that the replica can serve.
	Newest Timestamp
}

// These have C's layout, so a batch is not copied. The index is out of range if a size differs.
var (
	_ = [1]int{}[unsafe.Sizeof(Check{})-C.sizeof_closedts_check]
	_ = [1]int{}[unsafe.Sizeof(Verdict{})-C.sizeof_closedts_verdict]
)

// Check says whether this replica may serve the read as a follower, and gives the newest timestamp that it can.
// Take the storage snapshot next, and check in it that the keys belong to the range.
func (r Replica) Check(read Read) (Timestamp, error) {
	var newest u64
	var e cError
	if C.closedts_range_check(&r.c, read.c(), &newest, &e) != C.CLOSEDTS_OK {
		return 0, failure(&e)
	}
	return Timestamp(newest), nil
}

// Check checks a batch for the price of one call into C, and appends a verdict for each read.
func (n *Node) Check(checks []Check, verdicts []Verdict) ([]Verdict, error) {
	all := slices.Grow(verdicts, len(checks))[:len(verdicts)+len(checks)]
	in := (*C.closedts_check)(unsafe.Pointer(unsafe.SliceData(checks)))
	out := (*C.closedts_verdict)(unsafe.Pointer(unsafe.SliceData(all[len(verdicts):])))
	var e cError
	if C.closedts_node_check(n.handle, in, C.size_t(len(checks)), out, &e) != C.CLOSEDTS_OK {
		return verdicts, failure(&e)
	}
	return all, nil
}

// Closed gives the replica's closed timestamp, or 0 if it can serve nothing.
func (r Replica) Closed() Timestamp { return r.newest(true) }

// Resolved gives the closed timestamp, or just below the oldest of the store's [Locks] if that is lower.
func (r Replica) Resolved() Timestamp { return r.newest(false) }

func (r Replica) newest(ignoreLocks C.bool) Timestamp {
	var newest u64
	C.closedts_range_newest(&r.c, ignoreLocks, &newest, nil)
	return Timestamp(newest)
}

// Generation is for a store with [Locks]. It reads this before it asks about a read, and serves that only from a
// storage snapshot whose [State] has the same.
func (r Range) Generation() (uint64, error) {
	return number[uint64](func(g *u64, e *cError) cCode { return C.closedts_range_generation(&r.c, g, e) })
}

// Wait is like [Replica.Check], but waits until the replica can serve the read. If the context ends first, the
// error is both the refusal and the context's.
func (r Replica) Wait(ctx context.Context, read Read) (Timestamp, error) {
	timestamps, err := get(func(h *u64, e *cError) cCode { return C.closedts_range_wait(&r.c, read.c(), h, e) })
	if err != nil {
		return 0, err
	}
	defer C.closedts_release(timestamps, nil)
	newest, err := nextTimestamp(ctx, r.closed, timestamps)
	if errors.Is(err, ErrPending) {
		if newest, err = r.Check(read); err != nil {
			return 0, endedBy(ctx, err.(*Error))
		}
	}
	return newest, err
}

func nextTimestamp(ctx context.Context, closed <-chan struct{}, timestamps C.closedts_handle) (Timestamp, error) {
	next, err := await(ctx, closed, func(w *C.closedts_waiting, t *u64, e *cError) cCode {
		return C.closedts_timestamps_next(timestamps, w, t, e)
	})
	return Timestamp(next), err
}

// A Permit is proof that the leaseholder may serve a read, for [Uncertainty.Limits].
type Permit struct{ c C.closedts_permit }

// Route returns once this node may serve the read: as a follower, with no permit, or as leaseholder, when the
// earlier writes have applied. Otherwise it fails as a write would.
func (r Replica) Route(ctx context.Context, read Read) (*Permit, error) {
	reading, err := get(func(h *u64, e *cError) cCode { return C.closedts_range_route(&r.c, read.c(), h, e) })
	if reading == 0 {
		return nil, err
	}
	defer C.closedts_release(reading, nil)
	permit, err := await(ctx, r.closed, func(w *C.closedts_waiting, p *C.closedts_permit, e *cError) cCode {
		return C.closedts_reading_ready(reading, w, p, e)
	})
	if err != nil {
		return nil, err
	}
	return &Permit{permit}, nil
}

// IgnoringLocks gives the same node, whose Negotiate, Watch and RequestPresent go by the closed timestamp.
func (n *Node) IgnoringLocks() *Node { return &Node{n.object, true} }

// Negotiate is for a bounded-staleness read. It gives the newest timestamp that all the ranges can serve here,
// if that is not older than oldest.
func (n *Node) Negotiate(oldest Timestamp, ranges ...RangeID) (Timestamp, error) {
	ids, count := numbers(ranges)
	return number[Timestamp](func(t *u64, e *cError) cCode {
		return C.closedts_node_negotiate(n.handle, ids, count, u64(oldest), n.ignoreLocks, t, e)
	})
}

// A Watch follows the lowest timestamp that some ranges can serve, for a change feed or a backup.
type Watch struct{ object }

// Watch starts one, which the caller closes. Check after this call which keys the ranges hold.
func (n *Node) Watch(ranges ...RangeID) (*Watch, error) {
	ids, count := numbers(ranges)
	o, err := n.newChild(func(h *u64, e *cError) cCode { return C.closedts_node_watch(n.handle, ids, count, n.ignoreLocks, h, e) })
	if err != nil {
		return nil, err
	}
	return &Watch{o}, nil
}

// Timestamps gives the timestamp each time that it rises, to one loop at a time. Its last item is an error:
// the context's, or [ErrRangeChanged] before any timestamp for other keys.
func (w *Watch) Timestamps(ctx context.Context) iter.Seq2[Timestamp, error] {
	return func(yield func(Timestamp, error) bool) {
		for {
			next, err := Timestamp(0), ctx.Err()
			if err == nil {
				next, err = nextTimestamp(ctx, w.life.Done(), w.handle)
			}
			if !yield(next, err) || err != nil {
				return
			}
		}
	}
}

// ExpectedClosed is for routing. It gives a timestamp that healthy followers can be expected to serve under a
// policy, or 0 unless the transport is ticking that.
func (n *Node) ExpectedClosed(policy string) (Timestamp, error) {
	var expected u64
	err := withString(policy, func(p *C.char, e *cError) cCode { return C.closedts_node_expected_closed(n.handle, p, &expected, e) })
	return Timestamp(expected), err
}

// An Explanation says why a replica can serve what it can.
type Explanation struct {
	Newest Timestamp
	// What holds it back, as a word for programs, or "none".
	Cause string
	// The same, for a person.
	Sentence string
}

// Explain gives the answer of closedts explain. It asks the transport, and blocks for up to 3 s if a sidecar hangs.
func (r Replica) Explain() (Explanation, error) {
	c, err := get(func(x *C.closedts_explanation, e *cError) cCode { return C.closedts_range_explain(&r.c, x, e) })
	return Explanation{Timestamp(c.newest), text(c.cause[:]), text(c.sentence[:])}, err
}
