package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"runtime"
	"time"
)

// A Router picks where a client sends a read. It needs no [Node].
type Router struct{ object }

// NewRouter makes one, which the caller closes.
func NewRouter() *Router {
	return &Router{must(newObject(func(h *u64, e *cError) cCode { return C.closedts_router_new(h, e) }))}
}

// A Placement says where a range is, as far as a client knows.
type Placement struct {
	Range       RangeID
	Leaseholder NodeID
	Replicas    []NodeID
	// From [Node.ExpectedClosed], or the greatest timestamp for followers that close on request.
	ExpectedClosed Timestamp
}

// SetRoundTrip says how far a node is.
func (r *Router) SetRoundTrip(node NodeID, roundTrip time.Duration) error {
	return do(func(e *cError) cCode {
		return C.closedts_router_set_round_trip(r.handle, u64(node), nanos(roundTrip), e)
	})
}

// Route gives the node to try first: the nearest follower that is expected to serve the read, or else the
// leaseholder. Try the leaseholder next.
func (r *Router) Route(p Placement, read Read) (NodeID, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	replicas, count := numbers(p.Replicas)
	c := C.closedts_placement{u64(p.Range), u64(p.Leaseholder), pinned(&pinner, replicas), count, u64(p.ExpectedClosed)}
	return number[NodeID](func(n *u64, e *cError) cCode { return C.closedts_router_route(r.handle, &c, read.c(), n, e) })
}

// Report says whether a follower served a read. One that keeps refusing is avoided for a while.
func (r *Router) Report(node NodeID, id RangeID, served bool) error {
	return do(func(e *cError) cCode {
		return C.closedts_router_report(r.handle, u64(node), u64(id), C.bool(served), e)
	})
}
