package closedts

/*
#include <closedts.h>
#cgo noescape closedts_range_applied
#cgo nocallback closedts_range_applied
#cgo noescape closedts_range_id
#cgo nocallback closedts_range_id
*/
import "C"

import (
	"runtime"
)

// A Replica is this node's copy of a range, as far as reads need it. It is a small value, which may be copied.
// It refuses everything once it is removed, or its node is closed.
type Replica struct {
	c      C.closedts_range
	closed <-chan struct{}
}

// A Range is a [Replica] whose store keeps a [State].
type Range struct{ Replica }

// Settings say how a range closes, and who hears of it.
type Settings struct {
	// From the transport's config.
	Policy string
	// The nodes with a replica. With none, every peer hears of the range.
	Followers []NodeID
}

func (s Settings) with(call func(*C.closedts_settings, *cError) cCode) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	followers, count := numbers(s.Followers)
	return withString(s.Policy, func(policy *C.char, e *cError) cCode {
		return call(&C.closedts_settings{pinned(&pinner, policy), pinned(&pinner, followers), count}, e)
	})
}

// Open opens a replica: a new range, one from disk, or one that a snapshot created.
func (n *Node) Open(state *State, settings Settings) (Range, error) {
	var c C.closedts_range
	err := settings.with(func(s *C.closedts_settings, e *cError) cCode {
		return C.closedts_node_open(n.handle, &state.c, s, &c, e)
	})
	return Range{Replica{c, n.life.Done()}}, err
}

// Range gives the range's replica, if it is open.
func (n *Node) Range(id RangeID) (Range, error) {
	c, err := get(func(r *C.closedts_range, e *cError) cCode { return C.closedts_node_range(n.handle, u64(id), r, e) })
	return Range{Replica{c, n.life.Done()}}, err
}

// ID gives the range's id, or 0 once the node is closed.
func (r Replica) ID() RangeID {
	var id u64
	C.closedts_range_id(&r.c, &id, nil)
	return RangeID(id)
}

// Configure changes the range's policy or followers.
func (r Replica) Configure(settings Settings) error {
	return settings.with(func(s *C.closedts_settings, e *cError) cCode { return C.closedts_range_configure(&r.c, s, e) })
}

// LeaseExpiration gives the lease's, if this node could start a write now.
func (r Replica) LeaseExpiration() (Timestamp, error) {
	return number[Timestamp](func(t *u64, e *cError) cCode { return C.closedts_range_lease_expiration(&r.c, t, e) })
}

// Remove forgets the replica. Call it before its data is deleted, or after a merge took that over.
func (r Replica) Remove() error {
	return do(func(e *cError) cCode { return C.closedts_range_remove(&r.c, e) })
}

// Applied reports the replica's state after one or more commands. Call it once a storage snapshot would see
// their effects, and not before.
func (r Range) Applied(state *State) error {
	var e cError
	if C.closedts_range_applied(&r.c, &state.c, &e) != C.CLOSEDTS_OK {
		return failure(&e)
	}
	return nil
}

// OpenRight opens the right side of a split, with this range's settings and lease.
func (r Range) OpenRight(split Applied) (Range, error) {
	c, err := get(func(right *C.closedts_range, e *cError) cCode {
		return C.closedts_range_open_right(&r.c, split.newRange, right, e)
	})
	return Range{Replica{c, r.closed}}, err
}

// InstallSnapshot has the replica serve nothing while install replaces its data. If that fails, it goes on
// serving nothing until another snapshot is installed.
func (r Range) InstallSnapshot(state *State, install func() error) error {
	snapshot, err := get(func(h *u64, e *cError) cCode { return C.closedts_range_begin_snapshot(&r.c, h, e) })
	return finishSnapshot(snapshot, err, install, func(e *cError) cCode { return C.closedts_snapshot_finish(snapshot, &state.c, e) })
}

func finishSnapshot(snapshot C.closedts_handle, begun error, install func() error, finish func(*cError) cCode) error {
	if begun != nil {
		return begun
	}
	defer C.closedts_release(snapshot, nil)
	if err := install(); err != nil {
		return err
	}
	return do(finish)
}

// IsPending says whether a command may still apply, as far as this replica has applied.
func (r Range) IsPending(command *Command) (bool, error) {
	pending, err := get(func(b *C.bool, e *cError) cCode { return C.closedts_range_is_pending(&r.c, &command.c, b, e) })
	return bool(pending), err
}

// Command makes a command, for the store to propose. With a keeper, use [Keeper.ProposeStep].
func (r Range) Command(step Step) (Command, error) {
	var c C.closedts_command
	err := step.with(func(s *C.closedts_step, e *cError) cCode { return C.closedts_range_command(&r.c, s, &c, e) })
	return Command{c}, err
}
