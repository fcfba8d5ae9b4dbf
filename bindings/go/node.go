package closedts

/*
#include <closedts.h>
#cgo noescape closedts_clock_now
#cgo nocallback closedts_clock_now
*/
import "C"

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"time"
	"unsafe"
)

// Options say how a [Node] starts.
type Options struct {
	// The same as its transport's.
	ID NodeID
	// How far apart the cluster's clocks may be.
	MaxClockOffset time.Duration
	// If set, a transport of any other cluster refuses the node.
	Cluster string
	// Whether [Node.Audit] and [OwnRange.Audit] do anything.
	Audit bool
}

// A Node is one run of a storage node. Closing it stops its transport, and its ranges then refuse everything.
type Node struct {
	object
	ignoreLocks C.bool
}

// NewNode starts a run on the system's clock. Call [Node.Connect] or [Node.Embed] next.
func NewNode(options Options) (*Node, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	c := C.closedts_node_options{id: u64(options.ID), max_clock_offset_nanos: nanos(options.MaxClockOffset), audit: C.bool(options.Audit)}
	var err error
	if c.cluster, err = optionalString(&pinner, options.Cluster); err != nil {
		return nil, err
	}
	return newNode(func(h *u64, e *cError) cCode { return C.closedts_node_new(&c, h, e) })
}

func newNode(call func(*u64, *cError) cCode) (*Node, error) {
	o, err := newObject(call)
	if err != nil {
		return nil, err
	}
	return &Node{object: o}, nil
}

func optionalString(pinner *runtime.Pinner, s string) (*C.char, error) {
	if s == "" {
		return nil, nil
	}
	chars, err := cString(s)
	return pinned(pinner, chars), err
}

// Connect has the node talk to the sidecar on this Unix socket, which need not exist yet.
func (n *Node) Connect(socket string) error {
	return withString(socket, func(s *C.char, e *cError) cCode { return C.closedts_node_connect(n.handle, s, e) })
}

// Embed runs the transport in this process, from the config file that a sidecar would have.
func (n *Node) Embed(configFile string) error {
	return withString(configFile, func(s *C.char, e *cError) cCode { return C.closedts_node_embed(n.handle, s, e) })
}

// A Peer is one node of the store's own membership.
type Peer struct {
	Node NodeID
	// A host and a port.
	Address string
	// What its certificate must carry, if not the config's default.
	Name string
}

// SetPeers gives the transport the store's own membership, in place of the last.
func (n *Node) SetPeers(peers ...Peer) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	all := make([]C.closedts_peer, len(peers))
	for i, peer := range peers {
		address, badAddress := cString(peer.Address)
		name, badName := optionalString(&pinner, peer.Name)
		if err := errors.Join(badAddress, badName); err != nil {
			return err
		}
		all[i] = C.closedts_peer{node: u64(peer.Node), address: pinned(&pinner, address), name: name}
	}
	return do(func(e *cError) cCode {
		return C.closedts_node_set_peers(n.handle, unsafe.SliceData(all), C.size_t(len(all)), e)
	})
}

// UseOwnTimestampCache is for a store that remembers reads by key. A leaseholder's read then no longer
// moves every later write of its range.
func (n *Node) UseOwnTimestampCache() error {
	return do(func(e *cError) cCode { return C.closedts_node_use_own_timestamp_cache(n.handle, e) })
}

// Audit passes a command that applied to the transport's auditor.
func (n *Node) Audit(command *Command) error {
	return do(func(e *cError) cCode { return C.closedts_node_audit(n.handle, &command.c, e) })
}

// A Status says how a node stands with its transport and its peers' clocks.
type Status struct {
	ID NodeID
	// Tells this run of the node from its others.
	Incarnation    uint64
	MaxClockOffset time.Duration
	// The time between ticks, once a transport is attached and has ticked.
	Interval time.Duration
	// Most peers disagree with the node's clock.
	Fenced bool
	// Present-time reads await a peer's word on the clock.
	Unconfirmed bool
	// All that is wrong, such as a stuck range, a sentence each.
	Problems []string
}

// Status says how the node stands.
func (n *Node) Status() (Status, error) {
	c, err := get(func(s *C.closedts_status, e *cError) cCode { return C.closedts_node_status(n.handle, s, e) })
	if err != nil {
		return Status{}, err
	}
	problems, err := longText(func(t *C.char, room C.size_t, length *C.size_t, e *cError) cCode {
		return C.closedts_node_problems(n.handle, t, room, length, e)
	})
	return Status{
		NodeID(c.id), uint64(c.incarnation), time.Duration(c.max_clock_offset_nanos), time.Duration(c.interval_nanos),
		bool(c.is_fenced), bool(c.is_unconfirmed), strings.FieldsFunc(problems, func(r rune) bool { return r == '\n' }),
	}, err
}

// Metrics gives an embedded transport's, in Prometheus's text format.
func (n *Node) Metrics() (string, error) {
	return longText(func(t *C.char, room C.size_t, length *C.size_t, e *cError) cCode {
		return C.closedts_node_metrics(n.handle, t, room, length, e)
	})
}

func longText(call func(*C.char, C.size_t, *C.size_t, *cError) cCode) (string, error) {
	for room := C.size_t(1 << 12); ; {
		chars := make([]C.char, room)
		length, err := get(func(length *C.size_t, e *cError) cCode { return call(&chars[0], room, length, e) })
		if length < room {
			return text(chars), err
		}
		room = 2 * length
	}
}

// Now gives a reading of the node's clock, above every earlier one, or 0 once the node is closed.
func (n *Node) Now() Timestamp {
	var now u64
	C.closedts_clock_now(n.handle, &now, nil)
	return Timestamp(now)
}

// Stamp gives a reading to stamp a request with, for any node to serve, if the clock can be trusted.
func (n *Node) Stamp() (Timestamp, error) {
	return number[Timestamp](func(t *u64, e *cError) cCode { return C.closedts_clock_stamp(n.handle, t, e) })
}

// ObserveClock takes a reading of another node's clock. Never pass a closed timestamp or a write's.
func (n *Node) ObserveClock(reading Timestamp) error {
	return do(func(e *cError) cCode { return C.closedts_clock_observe(n.handle, u64(reading), e) })
}

// WaitUntil waits for the clock to reach a timestamp. Call it before acknowledging a write, or answering a
// read that was retried, since either may be in the future.
func (n *Node) WaitUntil(ctx context.Context, t Timestamp) error {
	for {
		pause, err := get(func(p *u64, e *cError) cCode { return C.closedts_clock_pause_for(n.handle, u64(t), p, e) })
		if pause == 0 {
			return err
		}
		select {
		case <-time.After(time.Duration(pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// LogToStderr has the library log from now on, at a level such as "warn". It logs nothing otherwise.
func LogToStderr(level string) error {
	return withString(level, func(s *C.char, e *cError) cCode { return C.closedts_log_to_stderr(s, e) })
}
