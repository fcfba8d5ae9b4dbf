package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
)

// waits is the process's one poller. A goroutine parks on its descriptor, and wakes the waits' goroutines.
var waits = sync.OnceValues(startPoller)

type poller struct {
	handle    C.closedts_handle
	lastToken atomic.Uint64
	wakeups   sync.Map // By token.
}

func startPoller() (*poller, error) {
	handle, err := get(func(h *u64, e *cError) cCode { return C.closedts_poller_new(h, e) })
	if err != nil {
		return nil, err
	}
	descriptor := must(get(func(d *C.int, e *cError) cCode { return C.closedts_poller_descriptor(handle, d, e) }))
	p := &poller{handle: handle}
	// The goroutine keeps the file for ever, so the descriptor is never closed under the library.
	file, err := os.NewFile(uintptr(descriptor), "closedts poller").SyscallConn()
	if err != nil {
		return nil, err
	}
	go func() { panic(file.Read(p.wakeAll)) }()
	return p, nil
}

// wakeAll takes every token, as the runtime's edge-triggered poller needs, and asks to be called again.
func (p *poller) wakeAll(uintptr) bool {
	var tokens [256]u64
	for count := C.size_t(1); count > 0; {
		count = must(get(func(n *C.size_t, e *cError) cCode {
			return C.closedts_poller_take(p.handle, &tokens[0], C.size_t(len(tokens)), n, e)
		}))
		for _, token := range tokens[:count] {
			if wakeup, ok := p.wakeups.Load(token); ok {
				select {
				case wakeup.(chan struct{}) <- struct{}{}:
				default:
				}
			}
		}
	}
	return false
}

// await makes the call until it is no longer pending, the context ends, or closed does.
func await[T any](ctx context.Context, closed <-chan struct{}, call func(*C.closedts_waiting, *T, *cError) cCode) (result T, err error) {
	p, err := waits()
	if err != nil {
		return result, err
	}
	waiting, wakeup := C.closedts_waiting{poller: p.handle, token: u64(p.lastToken.Add(1))}, make(chan struct{}, 1)
	p.wakeups.Store(waiting.token, wakeup)
	defer p.wakeups.Delete(waiting.token)
	for {
		var e cError
		switch call(&waiting, &result, &e) {
		case C.CLOSEDTS_OK:
			return result, nil
		case C.CLOSEDTS_PENDING:
		default:
			return result, failure(&e)
		}
		select {
		case <-wakeup:
		case <-closed:
			return result, &Error{Code: ErrInvalidArgument, Message: "it was closed during the wait"}
		case <-ctx.Done():
			return result, endedBy(ctx, failure(&e))
		}
	}
}

func endedBy(ctx context.Context, e *Error) error {
	e.cause = ctx.Err()
	e.Message = fmt.Sprintf("%s: %v", e.Message, e.cause)
	return e
}

// An object is a handle whose release ends the waits on it, and on what was made from it.
type object struct {
	handle C.closedts_handle
	life   context.Context
	end    context.CancelFunc
}

func newObject(call func(*u64, *cError) cCode) (object, error) {
	return object{life: context.Background()}.newChild(call)
}

func (o object) newChild(call func(*u64, *cError) cCode) (object, error) {
	handle, err := get(call)
	if err != nil {
		return object{}, err
	}
	life, end := context.WithCancel(o.life)
	return object{handle, life, end}, nil
}

// Close frees it. Any later call fails, a second Close too.
func (o object) Close() error {
	err := release(o.handle)
	if err == nil {
		o.end()
	}
	return err
}
