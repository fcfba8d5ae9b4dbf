package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"closedts"

	"github.com/anishathalye/porcupine"
)

var rounds = flag.Int("rounds", 1, "how many times each fault strikes the leaseholder, and a follower")

// A fault outlasts a lease, so that another node takes over.
const faultLength = 2 * time.Second

// An operation is a client's write or read. A read of the present has no timestamp.
type operation struct {
	key, value      string
	isWrite, failed bool
	timestamp       closedts.Timestamp
	asFollower      bool
	began, ended    time.Time
}

// A run has clients that use a cluster, and records all that they see.
type run struct {
	*cluster
	t            *testing.T
	lastValue    atomic.Int64
	acknowledged [nodes]atomic.Int64
	mutex        sync.Mutex
	history      []operation
}

func (r *run) client(ctx context.Context, node, kind int) {
	for pace := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-pace {
		o := operation{key: fmt.Sprint("k", rand.N(4)), isWrite: kind == 0, began: time.Now()}
		var written version
		var read result
		var err error
		switch kind {
		case 0:
			o.value = fmt.Sprint(r.lastValue.Add(1))
			if err = r.call(node, "POST", "/put/"+o.key+"?value="+o.value, &written); err == nil {
				o.timestamp = written.Timestamp
				r.acknowledged[node].Add(1)
			}
		case 1:
			o.timestamp = closedts.Timestamp(time.Now().Add(-rand.N(600 * time.Millisecond)).UnixNano())
			err = r.call(node, "GET", fmt.Sprint("/at/", o.key, "?time=", o.timestamp), &read)
		default:
			err = r.call(node, "GET", "/present/"+o.key, &read)
		}
		if o.ended, o.failed = time.Now(), err != nil; !o.isWrite {
			o.value, o.asFollower = read.Value, read.AsFollower
		}
		if o.isWrite || !o.failed {
			r.mutex.Lock()
			r.history = append(r.history, o)
			r.mutex.Unlock()
		}
	}
}

func (r *run) eventually(what string, holds func() bool) {
	for deadline, pace := time.Now().Add(time.Minute), time.Tick(20*time.Millisecond); !holds(); <-pace {
		if time.Now().After(deadline) {
			r.t.Fatal("it never came true that ", what)
		}
	}
}

// leaseholder waits until some node has acknowledged 30 more writes.
func (r *run) leaseholder() (node int) {
	for node := range nodes {
		r.acknowledged[node].Store(0)
	}
	r.eventually("writes work", func() bool {
		node = (node + 1) % nodes
		return r.acknowledged[node].Load() >= 30
	})
	return node
}

func (r *run) cut(links ...*[nodes]atomic.Bool) func(int) {
	return func(node int) {
		for _, isCut := range links {
			isCut[node].Store(true)
			defer isCut[node].Store(false)
		}
		time.Sleep(faultLength)
	}
}

func (r *run) pause(node int) {
	must(0, r.processes[node].Process.Signal(syscall.SIGSTOP))
	time.Sleep(faultLength)
	must(0, r.processes[node].Process.Signal(syscall.SIGCONT))
}

func (r *run) crash(node int) {
	r.kill(r.t, node)
	time.Sleep(rand.N(faultLength))
	r.start(node)
}

func (r *run) handOver(from int) {
	to := (from + 1) % nodes
	r.acknowledged[to].Store(0)
	r.eventually("the lease moves", func() bool {
		return r.call(to, "POST", "/lead", new(any)) == nil && r.acknowledged[to].Load() > 0
	})
}

// under runs the clients while faults does its work. It gives how many reads at a timestamp were wrong, and
// whether the writes and the reads of the present are linearizable.
func under(t *testing.T, faults func(*run), flags ...string) (stale int, linearizable bool) {
	r := &run{cluster: newCluster(t, flags...), t: t}
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for client := range 3 * nodes {
		clients.Go(func() { r.client(ctx, client%nodes, client/nodes) })
	}
	faults(r)
	last := r.leaseholder()
	stop()
	clients.Wait()
	// Once a later write has applied, no earlier one still can.
	var versions []version
	r.eventually("the last write applies", func() bool {
		last = (last + 1) % nodes
		return r.call(last, "POST", "/put/last?value=last", new(any)) == nil && r.call(last, "GET", "/versions", &versions) == nil
	})
	return r.check(versions)
}

func (r *run) check(versions []version) (stale int, linearizable bool) {
	written, keys := map[string]closedts.Timestamp{}, map[string][]version{}
	for _, v := range versions {
		written[v.Value], keys[v.Key] = v.Timestamp, append(keys[v.Key], v)
	}
	present, counts := map[string][]porcupine.Operation{}, map[string]int{}
	for _, o := range r.history {
		call := porcupine.Operation{Input: o, Call: int64(o.began.Sub(r.history[0].began)), Return: int64(o.ended.Sub(r.history[0].began))}
		kind := map[bool]string{true: "present", false: "past"}[o.timestamp == 0] + map[bool]string{true: " on a follower"}[o.asFollower]
		switch at, applied := written[o.value]; {
		case o.failed && !applied:
			continue
		case o.failed:
			kind, call.Return = "write in doubt", math.MaxInt64
		case o.isWrite:
			if kind = "write"; at != o.timestamp {
				r.t.Errorf("an acknowledged write was lost or moved: %+v", o)
			}
		case o.timestamp != 0:
			missed := func(v version) bool { return at < v.Timestamp && v.Timestamp <= o.timestamp }
			if at > o.timestamp || (!applied && o.value != "") || slices.ContainsFunc(keys[o.key], missed) {
				stale++
			}
			counts[kind]++
			continue
		}
		counts[kind]++
		present[o.key] = append(present[o.key], call)
	}
	r.t.Logf("%v, of which %d were stale", counts, stale)
	if counts["present on a follower"] == 0 || counts["past on a follower"] == 0 {
		r.t.Error("followers served too little to show anything")
	}
	register := porcupine.Model{
		Init: func() any { return "" },
		Step: func(value, input, _ any) (bool, any) {
			o := input.(operation)
			return o.isWrite || o.value == value, o.value
		},
	}
	for _, calls := range present {
		if !porcupine.CheckOperations(register, calls) {
			return stale, false
		}
	}
	return stale, true
}

func TestNoReadIsStaleUnderFaults(t *testing.T) {
	stale, linearizable := under(t, func(r *run) {
		faults := []func(int){r.crash, r.pause, r.handOver, r.cut(&r.raftCut), r.cut(&r.transportCut), r.cut(&r.raftCut, &r.transportCut)}
		for range *rounds {
			for _, strike := range rand.Perm(2 * len(faults)) {
				faults[strike/2]((r.leaseholder() + strike%2) % nodes)
			}
		}
	})
	if stale > 0 || !linearizable {
		t.Fatalf("%d stale reads; linearizable: %v", stale, linearizable)
	}
}

func TestBothChecksFailWithoutTheFollowerCheck(t *testing.T) {
	stale, linearizable := under(t, func(r *run) { r.cut(&r.raftCut)((r.leaseholder() + 1) % nodes) }, "-skip-follower-check")
	if stale == 0 || linearizable {
		t.Fatalf("%d stale reads; linearizable: %v", stale, linearizable)
	}
}
