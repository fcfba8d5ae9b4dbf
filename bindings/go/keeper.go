package closedts

/*
#include <closedts.h>
#cgo noescape closedts_keeper_propose
#cgo nocallback closedts_keeper_propose
*/
import "C"

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// Leases say which leases a [Keeper] takes. The zero value is a lease for each range, of the default length.
type Leases struct {
	// One lease covers all of a node's ranges. The store replicates each node's [LeaseRecord].
	Shared bool
	Length time.Duration
	// Put no closed timestamps on commands, and leave all closing to the transport.
	WithoutClosing bool
}

// A Keeper keeps the lease of each range with its Raft leader. T is the store's own part of a log entry.
type Keeper[T any] struct {
	object
	closes   C.bool
	lastData atomic.Uint64
	data     sync.Map // What the library has a number for.
	taking   chan struct{}
}

// NewKeeper gives the node its one keeper.
func NewKeeper[T any](node *Node, leases Leases) (*Keeper[T], error) {
	o, err := newKeeper(node, leases)
	if err != nil {
		return nil, err
	}
	return &Keeper[T]{object: o, closes: C.bool(!leases.WithoutClosing), taking: make(chan struct{}, 1)}, nil
}

func newKeeper(node *Node, leases Leases) (object, error) {
	return node.newChild(func(h *u64, e *cError) cCode {
		return C.closedts_keeper_new(node.handle, C.bool(leases.Shared), nanos(leases.Length), h, e)
	})
}

// SetLeader says who leads the range's Raft group. Call it on every node, after opening and after each change.
func (k *Keeper[T]) SetLeader(r Range, leader NodeID) error {
	return do(func(e *cError) cCode { return C.closedts_keeper_set_leader(k.handle, &r.c, (*u64)(&leader), e) })
}

// ClearLeader says that no leader is known.
func (k *Keeper[T]) ClearLeader(r Range) error {
	return do(func(e *cError) cCode { return C.closedts_keeper_set_leader(k.handle, &r.c, nil, e) })
}

// Propose proposes a write, which then comes out of [Keeper.Duties] with the data, in the right order.
func (k *Keeper[T]) Propose(w *Write, data T) error {
	return k.withData(data, func(number u64) error {
		c := w.c
		var e cError
		return w.ended(C.closedts_keeper_propose(k.handle, &c, k.closes, number, &e), &e)
	})
}

// ProposeStep does the same for any other command.
func (k *Keeper[T]) ProposeStep(r Range, step Step, data T) error {
	return k.withData(data, func(number u64) error {
		return step.with(func(s *C.closedts_step, e *cError) cCode {
			return C.closedts_keeper_propose_step(k.handle, &r.c, s, number, e)
		})
	})
}

func (k *Keeper[T]) withData(data T, propose func(u64) error) error {
	number := u64(k.lastData.Add(1))
	k.data.Store(number, &data)
	err := propose(number)
	if err != nil {
		k.data.Delete(number)
	}
	return err
}

// A DutyKind says what a [Duty] asks for.
type DutyKind uint32

const (
	// DutyPropose proposes Command to the log of Range. Wait only until Raft has queued it.
	DutyPropose DutyKind = C.CLOSEDTS_DUTY_PROPOSE
	// DutyStepDown has Raft pick another leader for Range.
	DutyStepDown DutyKind = C.CLOSEDTS_DUTY_STEP_DOWN
	// DutyRecord replicates Request. It comes only where some node uses shared leases.
	DutyRecord DutyKind = C.CLOSEDTS_DUTY_RECORD
)

// A Duty is something for the store to do. Do them in order. One that fails needs no retry and no report.
type Duty[T any] struct {
	Kind    DutyKind
	Range   RangeID
	Command Command
	// The store's part of the command, or nil if that is the keeper's own.
	Data    *T
	Request LeaseRequest
}

// Duties gives each duty as it comes, until the context ends or the keeper has shut down or is closed, or its node
// is. No lease is renewed while nobody takes them. A second loop gets none until the first has ended.
func (k *Keeper[T]) Duties(ctx context.Context) iter.Seq[Duty[T]] {
	return func(yield func(Duty[T]) bool) {
		select {
		case k.taking <- struct{}{}:
			defer func() { <-k.taking }()
		case <-ctx.Done():
		}
		for ctx.Err() == nil {
			duty, err := await(ctx, k.life.Done(), k.next)
			if err != nil && !errors.Is(err, ErrEnded) && !errors.Is(err, ErrInvalidArgument) && ctx.Err() == nil {
				slog.Error("closedts: the keeper's duties have stopped, so its leases will lapse", "error", err)
			}
			if err != nil || !yield(k.duty(&duty)) {
				return
			}
		}
	}
}

// TryNext gives the next duty that is due, for a test that moves a [Cluster]'s time. Do not mix it with Duties.
func (k *Keeper[T]) TryNext() (Duty[T], bool) {
	var duty C.closedts_duty
	if k.next(nil, &duty, nil) != C.CLOSEDTS_OK {
		return Duty[T]{}, false
	}
	return k.duty(&duty), true
}

// ShutDown gives up every lease, so that nobody need wait for it. Keep doing the duties until they end.
func (k *Keeper[T]) ShutDown() error {
	return do(func(e *cError) cCode { return C.closedts_keeper_shut_down(k.handle, e) })
}

func (k *Keeper[T]) next(waiting *C.closedts_waiting, duty *C.closedts_duty, e *cError) cCode {
	return C.closedts_keeper_next(k.handle, waiting, duty, e)
}

func (k *Keeper[T]) duty(c *C.closedts_duty) Duty[T] {
	duty := Duty[T]{Kind: DutyKind(c.kind), Range: RangeID(c._range), Command: Command{c.command}, Request: LeaseRequest{c.request}}
	if c.has_data {
		data, _ := k.data.LoadAndDelete(c.data)
		duty.Data = data.(*T)
	}
	return duty
}
