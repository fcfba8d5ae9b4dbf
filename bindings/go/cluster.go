package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"time"
)

// A Cluster is connected nodes in one process, for a store's own tests. Time stands still until the test moves
// it. The policy "regional" lags by 3 s, and "global" leads.
type Cluster struct{ object }

// NewCluster makes nodes with ids from 1.
func NewCluster(nodes int) (*Cluster, error) {
	o, err := newObject(func(h *u64, e *cError) cCode { return C.closedts_cluster_new(u64(nodes), h, e) })
	if err != nil {
		return nil, err
	}
	return &Cluster{o}, nil
}

// Node gives the current run of a node, which the caller closes.
func (c *Cluster) Node(id NodeID) (*Node, error) {
	return newNode(func(h *u64, e *cError) cCode { return C.closedts_cluster_node(c.handle, u64(id), false, h, e) })
}

// Restart starts a new run of a node, with no replicas.
func (c *Cluster) Restart(id NodeID) (*Node, error) {
	return newNode(func(h *u64, e *cError) cCode { return C.closedts_cluster_node(c.handle, u64(id), true, h, e) })
}

// Now gives the true time, or 0 once the cluster is closed.
func (c *Cluster) Now() Timestamp {
	var now u64
	C.closedts_cluster_now(c.handle, &now, nil)
	return Timestamp(now)
}

// Advance moves every clock on, with a tick at each 50 ms. With 0, it only delivers the messages between nodes.
func (c *Cluster) Advance(d time.Duration) error {
	return do(func(e *cError) cCode { return C.closedts_cluster_advance(c.handle, nanos(d), e) })
}

// Tick has every node close what it can now, and delivers that.
func (c *Cluster) Tick() error {
	return do(func(e *cError) cCode { return C.closedts_cluster_tick(c.handle, e) })
}

// Crash stops a node's transport without a word.
func (c *Cluster) Crash(id NodeID) error {
	return do(func(e *cError) cCode { return C.closedts_cluster_crash(c.handle, u64(id), e) })
}

// DriftClock moves one node's clocks ahead of the others'.
func (c *Cluster) DriftClock(id NodeID, ahead time.Duration) error {
	return do(func(e *cError) cCode { return C.closedts_cluster_drift_clock(c.handle, u64(id), nanos(ahead), e) })
}

// Partition cuts these nodes off from the rest, in place of any earlier partition. With none, it heals.
func (c *Cluster) Partition(side ...NodeID) error {
	ids, count := numbers(side)
	return do(func(e *cError) cCode { return C.closedts_cluster_partition(c.handle, ids, count, e) })
}

// IsConnected says whether both nodes are running, and on the same side of any partition.
func (c *Cluster) IsConnected(one, other NodeID) (bool, error) {
	connected, err := get(func(b *C.bool, e *cError) cCode {
		return C.closedts_cluster_is_connected(c.handle, u64(one), u64(other), b, e)
	})
	return bool(connected), err
}

// SetPolicy adds or changes a policy, which leads the clock if the offset is positive and otherwise lags.
func (c *Cluster) SetPolicy(name string, offset time.Duration) error {
	return withString(name, func(s *C.char, e *cError) cCode {
		return C.closedts_cluster_set_policy(c.handle, s, C.int64_t(offset), e)
	})
}
