package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"context"
)

// A Request is a read that has been put to the leaseholders of its ranges, so that this node can serve it
// without waiting for a tick. It serves one goroutine's read, and the caller closes it.
type Request struct{ object }

// Request has the read's timestamp closed in each of the ranges that cannot serve it yet.
func (n *Node) Request(read Read, ranges ...RangeID) (*Request, error) {
	ids, count := numbers(ranges)
	read.IgnoreLocks = read.IgnoreLocks || bool(n.ignoreLocks)
	return n.newRequest(func(h *u64, e *cError) cCode { return C.closedts_node_request(n.handle, ids, count, read.c(), h, e) })
}

// RequestPresent does the same for a read of the present, whose timestamp comes from the leaseholders' clocks.
func (n *Node) RequestPresent(ranges ...RangeID) (*Request, error) {
	ids, count := numbers(ranges)
	return n.newRequest(func(h *u64, e *cError) cCode {
		return C.closedts_node_request_present(n.handle, ids, count, n.ignoreLocks, h, e)
	})
}

func (n *Node) newRequest(call func(*u64, *cError) cCode) (*Request, error) {
	o, err := n.newChild(call)
	if err != nil {
		return nil, err
	}
	return &Request{o}, nil
}

// Ready waits until this node can serve the read, and gives the timestamp to read at. Take the storage snapshot
// next, and confirm each range in it. After an error, send the read to its [Error.Leaseholder].
func (r *Request) Ready(ctx context.Context) (Timestamp, error) {
	at, err := await(ctx, r.life.Done(), func(w *C.closedts_waiting, t *u64, e *cError) cCode {
		return C.closedts_request_ready(r.handle, w, t, e)
	})
	return Timestamp(at), err
}

// Confirm checks that a range's state, as the storage snapshot has it, is of the generation that was asked
// about. It gives the read's uncertainty limits there.
func (r *Request) Confirm(state *State) (Limits, error) {
	return limits(func(l *C.closedts_limits, e *cError) cCode {
		return C.closedts_request_confirm(r.handle, &state.c, l, e)
	})
}

// ConfirmOwn does the same for an [OwnRange], given the index of its last split or merge.
func (r *Request) ConfirmOwn(id RangeID, reshaped LAI) (Limits, error) {
	return limits(func(l *C.closedts_limits, e *cError) cCode {
		return C.closedts_request_confirm_own(r.handle, u64(id), u64(reshaped), l, e)
	})
}

// Retry asks again at the timestamp that [Limits.Retry] gave. Call Ready again, and once the read is served,
// [Node.WaitUntil].
func (r *Request) Retry(at Timestamp) error {
	return do(func(e *cError) cCode { return C.closedts_request_retry(r.handle, u64(at), e) })
}
