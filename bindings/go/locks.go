package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"runtime"
	"unsafe"
)

// Locks tell a node of its store's transactions, so that follower reads go by the resolved timestamp.
type Locks struct{ object }

// NewLocks must be called before the node opens any replica. Each then resolves nothing until [Locks.Set].
func NewLocks(node *Node) (*Locks, error) {
	o, err := newObject(func(h *u64, e *cError) cCode { return C.closedts_locks_new(node.handle, h, e) })
	if err != nil {
		return nil, err
	}
	return &Locks{o}, nil
}

// A Transaction is the store's name for one, of up to 128 bits.
type Transaction struct{ High, Low uint64 }

// A Lock is an open lock, or what an applied command did to one.
type Lock struct {
	change      C.uint32_t
	key         []byte
	transaction Transaction
	timestamp   Timestamp
}

// Taken is a lock whose transaction commits at or above the timestamp. A new one's is that of its [Write].
func Taken(key []byte, transaction Transaction, t Timestamp) Lock {
	return Lock{C.CLOSEDTS_LOCK_TAKEN, key, transaction, t}
}

// Raised says that the transaction's record forbids it to commit below the timestamp.
func Raised(transaction Transaction, t Timestamp) Lock {
	return Lock{C.CLOSEDTS_LOCK_RAISED, nil, transaction, t}
}

// Ended says that the key's lock was committed or aborted.
func Ended(key []byte) Lock { return Lock{change: C.CLOSEDTS_LOCK_ENDED, key: key} }

// Applied takes the place of [Range.Applied], with what the commands did to locks. After [ErrLocksUnknown], call
// [Locks.Set] with the same state.
func (l *Locks) Applied(r Range, state *State, changes ...Lock) error {
	return withLocks(changes, func(all *C.closedts_lock, n C.size_t, e *cError) cCode {
		return C.closedts_locks_applied(l.handle, &r.c, &state.c, all, n, e)
	})
}

// Set gives a replica all of its [Taken] locks, as they are in the state: after it is opened, and after a snapshot.
func (l *Locks) Set(r Range, state *State, locks ...Lock) error {
	return withLocks(locks, func(all *C.closedts_lock, n C.size_t, e *cError) cCode {
		return C.closedts_locks_set(l.handle, &r.c, &state.c, all, n, e)
	})
}

// AppliedOwn takes the place of [OwnRange.Applied]. Call it before any other report with a later index.
func (l *Locks) AppliedOwn(r OwnRange, index LAI, changes ...Lock) error {
	return withLocks(changes, func(all *C.closedts_lock, n C.size_t, e *cError) cCode {
		return C.closedts_locks_applied_own(l.handle, &r.own, u64(index), all, n, e)
	})
}

// SetOwn is Set for an [OwnRange]. Call it after a split, a freeze, a thaw and a merge too.
func (l *Locks) SetOwn(r OwnRange, index LAI, locks ...Lock) error {
	return withLocks(locks, func(all *C.closedts_lock, n C.size_t, e *cError) cCode {
		return C.closedts_locks_set_own(l.handle, &r.own, u64(index), all, n, e)
	})
}

func withLocks(locks []Lock, call func(*C.closedts_lock, C.size_t, *cError) cCode) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	all := make([]C.closedts_lock, len(locks))
	for i, lock := range locks {
		key := pinned(&pinner, (*C.uint8_t)(unsafe.SliceData(lock.key)))
		all[i] = C.closedts_lock{
			change: lock.change, key: key, key_length: C.size_t(len(lock.key)),
			transaction: u64(lock.transaction.Low), transaction_high: u64(lock.transaction.High), timestamp: u64(lock.timestamp),
		}
	}
	return do(func(e *cError) cCode { return call(unsafe.SliceData(all), C.size_t(len(all)), e) })
}
