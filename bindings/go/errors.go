package closedts

/*
#include <closedts.h>
#cgo noescape closedts_release
#cgo nocallback closedts_release
*/
import "C"

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"time"
	"unsafe"
)

// A Code is a kind of [Error], for [errors.Is].
type Code int32

// The kinds. Each names the fields of [Error] that it sets.
const (
	// What is awaited has not happened yet.
	ErrPending Code = C.CLOSEDTS_PENDING
	// There will be no more: the keeper has shut down, or the watch named no range.
	ErrEnded Code = C.CLOSEDTS_ENDED
	// No promise here reaches the read. Newest is the newest that the replica can serve.
	ErrNotClosed Code = C.CLOSEDTS_NOT_CLOSED
	// One does, at a LAI that the replica has not applied. It comes with Newest and LAI.
	ErrBehind Code = C.CLOSEDTS_BEHIND
	// A transaction could still commit at or below the read. It comes with Newest.
	ErrLocked Code = C.CLOSEDTS_LOCKED
	// The node has no replica of the range, or one whose snapshot is half installed.
	ErrNoReplica Code = C.CLOSEDTS_NO_REPLICA
	// Only the leaseholder can serve this kind of read.
	ErrLeaseholderOnly Code = C.CLOSEDTS_LEASEHOLDER_ONLY
	// This node's clock may be wrong. Fail the request, and do not send it on with this node's stamp.
	ErrClockNotTrusted Code = C.CLOSEDTS_CLOCK_NOT_TRUSTED
	// Send the request to Leaseholder, which has the lease.
	ErrNotLeaseholder Code = C.CLOSEDTS_NOT_LEASEHOLDER
	// No valid lease covers the request. With a keeper, try again soon.
	ErrNoLease Code = C.CLOSEDTS_NO_LEASE
	// The lease is changing hands. Try again soon.
	ErrLeaseChanging Code = C.CLOSEDTS_LEASE_CHANGING
	// The range is frozen for a merge.
	ErrFrozen Code = C.CLOSEDTS_FROZEN
	// The range's keys or lease changed. Find the keys' range again, and start over.
	ErrRangeChanged Code = C.CLOSEDTS_RANGE_CHANGED
	// The timestamp is further in the future than an honest one can be. Fail the request.
	ErrTooFarAhead Code = C.CLOSEDTS_TOO_FAR_AHEAD
	// A queue or a table is at its limit.
	ErrBusy Code = C.CLOSEDTS_BUSY
	// The keeper has shut down.
	ErrKeeperStopped Code = C.CLOSEDTS_KEEPER_STOPPED
	// The leaseholder cannot be asked to close a timestamp. Send the read to Leaseholder.
	ErrUnreachable Code = C.CLOSEDTS_UNREACHABLE
	// The command or the lease request does not apply, on any replica. Skip its data.
	ErrRejected Code = C.CLOSEDTS_REJECTED
	// The command writes where its range has promised not to. The store has a bug, or is corrupt.
	ErrBrokenPromise Code = C.CLOSEDTS_BROKEN_PROMISE
	// Apply more of the right side's log, and then the merge again.
	ErrRightSideBehind Code = C.CLOSEDTS_RIGHT_SIDE_BEHIND
	// That step of a merge cannot be proposed now.
	ErrMergeRefused Code = C.CLOSEDTS_MERGE_REFUSED
	// The lease of Leaseholder has not expired, or has yet to be revoked.
	ErrLeaseStillValid Code = C.CLOSEDTS_LEASE_STILL_VALID
	// Give the replica all of its locks.
	ErrLocksUnknown Code = C.CLOSEDTS_LOCKS_UNKNOWN
	// The bytes are not what they should encode.
	ErrMalformed Code = C.CLOSEDTS_MALFORMED
	// The transport cannot start. The message says why.
	ErrTransport Code = C.CLOSEDTS_TRANSPORT
	// An argument is null, released, of the wrong kind or out of range.
	ErrInvalidArgument Code = C.CLOSEDTS_INVALID_ARGUMENT
	// The library found itself misused, or found a bug of its own. The message says which.
	ErrPanic Code = C.CLOSEDTS_PANIC
)

func (c Code) Error() string { return fmt.Sprintf("closedts error %d", int32(c)) }

// An Error is any failure of the library's. A wait whose context ends gives one that wraps the context's
// error too.
type Error struct {
	Code    Code
	Message string
	// The range that is in the way, in a call about several.
	Range RangeID
	// Where to send the request, if HasLeaseholder.
	Leaseholder    NodeID
	HasLeaseholder bool
	// The newest timestamp that the replica can serve.
	Newest Timestamp
	// A LAI that will suffice.
	LAI LAI

	cause error
}

func (e *Error) Error() string { return e.Message }

// Is reports whether the target is the error's [Code].
func (e *Error) Is(target error) bool { return target == e.Code }

// Unwrap gives the error of the context that ended a wait.
func (e *Error) Unwrap() error { return e.cause }

type (
	cCode  = C.closedts_code
	cError = C.closedts_error
	u64    = C.uint64_t
)

// failure copies the error, so that the original can stay on the stack.
func failure(e *cError) *Error {
	return &Error{
		Code: Code(e.code), Message: text(e.message[:]), Range: RangeID(e._range), Leaseholder: NodeID(e.node),
		HasLeaseholder: bool(e.has_node), Newest: Timestamp(e.timestamp), LAI: LAI(e.lai),
	}
}

func text(chars []C.char) string {
	all := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(chars))), len(chars))
	before, _, _ := bytes.Cut(all, []byte{0})
	return string(before)
}

// do and get make a call that may allocate. The calls of a check or a write are written out instead.
func do(call func(*cError) cCode) error {
	var e cError
	if call(&e) != C.CLOSEDTS_OK {
		return failure(&e)
	}
	return nil
}

func get[T any](call func(*T, *cError) cCode) (T, error) {
	var result T
	err := do(func(e *cError) cCode { return call(&result, e) })
	return result, err
}

func number[T ~uint64](call func(*u64, *cError) cCode) (T, error) {
	result, err := get(call)
	return T(result), err
}

// must is for a call that fails only if it is given a zero value, which is a bug in the program.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func release(handle C.closedts_handle) error {
	var e cError
	if C.closedts_release(handle, &e) != C.CLOSEDTS_OK {
		return failure(&e)
	}
	return nil
}

// cString refuses a zero byte, where C would cut the text short.
func cString(s string) (*C.char, error) {
	if strings.ContainsRune(s, 0) {
		return nil, &Error{Code: ErrInvalidArgument, Message: fmt.Sprintf("%q has a zero byte", s)}
	}
	return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0])), nil
}

func withString(s string, call func(*C.char, *cError) cCode) error {
	chars, err := cString(s)
	if err != nil {
		return err
	}
	return do(func(e *cError) cCode { return call(chars, e) })
}

func numbers[T ~uint64](all []T) (*u64, C.size_t) {
	return (*u64)(unsafe.Pointer(unsafe.SliceData(all))), C.size_t(len(all))
}

// pinned lets a pointer sit in a struct that C is given.
func pinned[T any](pinner *runtime.Pinner, pointer *T) *T {
	if pointer != nil {
		pinner.Pin(pointer)
	}
	return pointer
}

func nanos(d time.Duration) u64 { return u64(max(d, 0)) }
