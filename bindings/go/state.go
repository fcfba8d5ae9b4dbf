package closedts

/*
#include <closedts.h>
#cgo noescape closedts_state_apply
#cgo nocallback closedts_state_apply
*/
import "C"

import (
	"unsafe"
)

// A State is what the store keeps with each replica's data, and sends in its snapshots. Apply each command
// to it, commit it with the command's data, and then call [Range.Applied].
type State struct{ c C.closedts_state }

// A Command is the library's part of one entry in a range's log.
type Command struct{ c C.closedts_command }

// NewState gives the state of a range that no split made, with no lease and no commands.
func NewState(id RangeID) State { return NewStateAt(id, 0) }

// NewStateAt is for a store that has counted the range's commands until now.
func NewStateAt(id RangeID, lai LAI) State {
	return State{must(get(func(s *C.closedts_state, e *cError) cCode { return C.closedts_state_new(u64(id), u64(lai), s, e) }))}
}

// A StateInfo is what a [State] says.
type StateInfo struct {
	Range RangeID
	LAI   LAI
	// What the applied commands carried.
	Closed Timestamp
	// Rises with each split, freeze and merge.
	Generation uint64
	// Who has the latest lease, if HasLease. It may have expired.
	Leaseholder NodeID
	HasLease    bool
	// The range that it is frozen to merge into, if Frozen.
	FrozenFor RangeID
	Frozen    bool
}

// Info says what the state does. It panics for the zero State.
func (s *State) Info() StateInfo {
	c := must(get(func(i *C.closedts_state_info, e *cError) cCode { return C.closedts_state_describe(&s.c, i, e) }))
	return StateInfo{
		RangeID(c._range), LAI(c.lai), Timestamp(c.closed), uint64(c.generation),
		NodeID(c.leaseholder), bool(c.has_lease), RangeID(c.frozen_for), bool(c.is_frozen),
	}
}

// NewerThan says, of two ranges' states that share a key, whether this one has held it more recently.
func (s *State) NewerThan(other *State) bool {
	return bool(must(get(func(b *C.bool, e *cError) cCode { return C.closedts_state_is_newer_than(&s.c, &other.c, b, e) })))
}

// An AppliedKind says what the store does with a command that applied.
type AppliedKind uint32

const (
	// AppliedOther changed only the library's state. If the command resolves locks, do that.
	AppliedOther AppliedKind = C.CLOSEDTS_APPLIED_OTHER
	// AppliedWrite has its data written at Timestamp.
	AppliedWrite AppliedKind = C.CLOSEDTS_APPLIED_WRITE
	// AppliedSplit moves keys to Right. Commit its RightState, and then call [Range.OpenRight].
	AppliedSplit AppliedKind = C.CLOSEDTS_APPLIED_SPLIT
	// AppliedMerge takes over the keys of Right. Finish it with [State.Absorb].
	AppliedMerge AppliedKind = C.CLOSEDTS_APPLIED_MERGE
)

// Applied is the outcome of a command that applied.
type Applied struct {
	Kind      AppliedKind
	Timestamp Timestamp
	Right     RangeID
	newRange  C.closedts_handle
}

// RightState gives the state to commit for a split's right side.
func (a Applied) RightState() (State, error) {
	c, err := get(func(s *C.closedts_state, e *cError) cCode { return C.closedts_new_range_state(a.newRange, s, e) })
	return State{c}, err
}

// Discard frees a split whose right side will not be opened with [Range.OpenRight], as when replaying a log.
func (a Applied) Discard() { C.closedts_release(a.newRange, nil) }

// Apply applies the next command of the range's log. After [ErrRejected], skip the command's data, and
// commit the state all the same.
func (s *State) Apply(command *Command) (Applied, error) {
	var a C.closedts_applied
	var e cError
	if C.closedts_state_apply(&s.c, &command.c, &a, &e) != C.CLOSEDTS_OK {
		return Applied{}, failure(&e)
	}
	return Applied{AppliedKind(a.kind), Timestamp(a.timestamp), RangeID(a.right), a.new_range}, nil
}

// Absorb finishes the merge that was just applied, given this node's state of the right side. Delete that
// state in the same commit, and then remove its replica.
func (s *State) Absorb(merge *Command, right *State) error {
	return do(func(e *cError) cCode { return C.closedts_state_absorb(&s.c, &merge.c, &right.c, e) })
}

// Range gives the range whose log the command belongs in. It panics for the zero Command.
func (c *Command) Range() RangeID {
	return must(number[RangeID](func(id *u64, e *cError) cCode { return C.closedts_command_range(&c.c, id, e) }))
}

// LAI gives the command's, or 0 if it changes or renews the lease.
func (c *Command) LAI() LAI {
	return must(number[LAI](func(lai *u64, e *cError) cCode { return C.closedts_command_lai(&c.c, lai, e) }))
}

// MarshalBinary gives the bytes that every language does.
func (s State) MarshalBinary() ([]byte, error) {
	return encoded(func(b *C.closedts_bytes, e *cError) cCode { return C.closedts_state_encode(&s.c, b, e) })
}

// UnmarshalBinary reads what this release or an earlier one wrote.
func (s *State) UnmarshalBinary(data []byte) error {
	return decode(data, func(b *C.uint8_t, n C.size_t, e *cError) cCode { return C.closedts_state_decode(b, n, &s.c, e) })
}

// MarshalBinary gives the bytes that every language does.
func (c Command) MarshalBinary() ([]byte, error) {
	return encoded(func(b *C.closedts_bytes, e *cError) cCode { return C.closedts_command_encode(&c.c, b, e) })
}

// UnmarshalBinary reads what this release or an earlier one wrote.
func (c *Command) UnmarshalBinary(data []byte) error {
	return decode(data, func(b *C.uint8_t, n C.size_t, e *cError) cCode { return C.closedts_command_decode(b, n, &c.c, e) })
}

func encoded(call func(*C.closedts_bytes, *cError) cCode) ([]byte, error) {
	c, err := get(call)
	return C.GoBytes(unsafe.Pointer(&c.data), C.int(c.length)), err
}

func decode(data []byte, call func(*C.uint8_t, C.size_t, *cError) cCode) error {
	return do(func(e *cError) cCode { return call((*C.uint8_t)(unsafe.SliceData(data)), C.size_t(len(data)), e) })
}
