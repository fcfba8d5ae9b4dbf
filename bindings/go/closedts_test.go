package closedts_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"closedts"
)

const pastTheLag = 3200 * time.Millisecond

func TestAFollowerServesAWriteOnceItIsClosed(t *testing.T) {
	for _, leases := range []closedts.Leases{{}, {Shared: true}, {WithoutClosing: true}} {
		s := newScene(t, leases, false)
		follower, written := s.follower.ranges[7], s.write(7, s.Now())
		refusal := failsWith(t, second(follower.Check(closedts.At(written))), closedts.ErrNotClosed)
		equal(t, refusal.Newest, follower.Closed())
		equal(t, failsWith(t, second(follower.Write(1)), closedts.ErrNotLeaseholder).Leaseholder, 1)

		s.run(pastTheLag)
		newest := must(follower.Check(closedts.At(written)))
		equal(t, must(s.follower.Negotiate(written, 7)), newest)
		equal(t, must(follower.Explain()).Newest, newest)
		locking := closedts.Read{Timestamp: written, Kind: closedts.Locking}
		verdicts := must(s.follower.Check([]closedts.Check{{Range: 7, Read: closedts.At(written)}, {Range: 7, Read: locking}, {Range: 9, Read: closedts.At(1)}}, nil))
		equal(t, [3]closedts.Verdict(verdicts), [3]closedts.Verdict{{Newest: newest}, {Code: closedts.ErrLeaseholderOnly}, {Code: closedts.ErrNoReplica}})

		s.elect(7, 2)
		w := must(follower.Write(1))
		equal(t, w.WasMoved() && w.Timestamp() > newest, true)
		w.Abort()
	}
}

func TestASplitsRightSideKeepsItsParentsPromiseAndMergesBack(t *testing.T) {
	s := newScene(t, closedts.Leases{}, false)
	s.run(pastTheLag)
	served, watch := s.follower.ranges[7].Closed(), must(s.follower.Watch(7))
	defer watch.Close()
	s.step(7, closedts.Split(8))
	s.elect(8, 1)
	equal(t, s.write(8, 1) > served, true)
	for _, err := range watch.Timestamps(t.Context()) {
		failsWith(t, err, closedts.ErrRangeChanged)
	}

	s.commit()
	s.step(8, closedts.Freeze(s.leader.states[7]))
	failsWith(t, second(s.leader.ranges[8].Write(1)), closedts.ErrFrozen)
	s.step(7, closedts.Merge(s.leader.states[8]))
	failsWith(t, second(s.follower.ranges[8].Check(closedts.At(1))), closedts.ErrNoReplica)
	equal(t, s.follower.states[7].Info().Generation, must(s.follower.ranges[7].Generation()))
}

func TestAReplicaServesNothingUntilItsSnapshotIsWhole(t *testing.T) {
	s := newScene(t, closedts.Leases{}, false)
	follower, full := s.follower.ranges[7], errors.New("the disk is full")
	var state closedts.State
	ok(state.UnmarshalBinary(must(s.leader.states[7].MarshalBinary())))
	equal(t, follower.InstallSnapshot(&state, func() error { return full }), full)
	failsWith(t, second(follower.Check(closedts.At(1))), closedts.ErrNoReplica)
	ok(follower.InstallSnapshot(&state, func() error { return nil }))
	must(follower.Check(closedts.At(1)))
}

func TestALockHoldsReadsBackUntilItEnds(t *testing.T) {
	s := newScene(t, closedts.Leases{}, true)
	follower, w := s.follower.ranges[7], must(s.leader.ranges[7].Write(s.Now()))
	at, key := w.Timestamp(), []byte("key")
	ok(s.leader.keeper.Propose(&w, []closedts.Lock{closedts.Taken(key, closedts.Transaction{Low: 1}, at)}))
	s.run(pastTheLag)
	equal(t, failsWith(t, second(follower.Check(closedts.At(at))), closedts.ErrLocked).Newest, at-1)
	must(follower.Check(closedts.Read{Timestamp: at, IgnoreLocks: true}))
	s.step(7, closedts.ResolveLocks(), closedts.Raised(closedts.Transaction{Low: 1}, at+5))
	equal(t, follower.Resolved(), at+4)
	s.step(7, closedts.ResolveLocks(), closedts.Ended(key))
	equal(t, follower.Resolved(), follower.Closed())
}

func TestThePresentWaitsForEarlierWritesOnEitherReplica(t *testing.T) {
	s := newScene(t, closedts.Leases{}, false)
	written := s.write(7, s.Now())
	request := must(s.follower.RequestPresent(7))
	defer request.Close()
	ok(s.Advance(0))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	err := second(request.Ready(ended))
	equal(t, failsWith(t, err, closedts.ErrPending).Leaseholder, 1)
	equal(t, errors.Is(err, context.Canceled), true)
	failsWith(t, second(s.leader.ranges[7].Route(ended, closedts.At(written))), closedts.ErrPending)

	s.run(10 * time.Millisecond)
	at := must(request.Ready(t.Context()))
	limits := must(request.Confirm(s.follower.states[7]))
	equal(t, at >= written && limits.Retry(at, at+1, written) > at && limits.Retry(at, limits.Global+1, written) == 0, true)
	uncertainty := closedts.OfTransaction(written, time.Millisecond)
	permit := must(s.leader.ranges[7].Route(t.Context(), uncertainty.ReadAt(written)))
	equal(t, uncertainty.Limits(permit).Global, written.Add(time.Millisecond))
}

func TestAStoreWithItsOwnLeasesClosesBehindItsLog(t *testing.T) {
	cluster := must(closedts.NewCluster(2))
	defer cluster.Close()
	var ranges [2]closedts.OwnRange
	lease := closedts.OwnLease{Sequence: 1, Holder: 1, Until: cluster.Now().Add(time.Hour)}
	for i := range ranges {
		node := must(cluster.Node(closedts.NodeID(i + 1)))
		defer node.Close()
		if i == 0 {
			lease.Incarnation = must(node.Status()).Incarnation
		}
		ranges[i] = must(node.OpenOwn(7, closedts.OwnState{}, regional))
		ok(ranges[i].Leased(1, lease, 0))
	}
	w := must(ranges[0].Write(cluster.Now()))
	ok(must(w.Submit()).AtIndex(2))
	ok(ranges[0].Applied(2))
	ok(cluster.Advance(pastTheLag))
	equal(t, failsWith(t, second(ranges[1].Check(closedts.At(w.Timestamp()))), closedts.ErrBehind).LAI, 2)
	ok(ranges[1].Applied(2))
	equal(t, closedts.Timestamp(must(ranges[0].Transfer())) >= must(ranges[1].Check(closedts.At(w.Timestamp()))), true)
}

func TestTheRouterAvoidsAFollowerThatRefuses(t *testing.T) {
	router := closedts.NewRouter()
	defer router.Close()
	ok(errors.Join(router.SetRoundTrip(1, time.Second), router.SetRoundTrip(2, time.Millisecond)))
	placement := closedts.Placement{Range: 7, Leaseholder: 1, Replicas: []closedts.NodeID{1, 2}, ExpectedClosed: 100}
	equal(t, must(router.Route(placement, closedts.At(100))), 2)
	for range 10 {
		ok(router.Report(2, 7, false))
	}
	equal(t, must(router.Route(placement, closedts.At(100))), 1)
}

// watchedContext tells when a wait has come to its select.
type watchedContext struct {
	context.Context
	parked func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.parked()
	return c.Context.Done()
}

func TestTenThousandWaitsTakeAFewThreads(t *testing.T) {
	s := newScene(t, closedts.Leases{}, false)
	read, threads := closedts.At(s.Now()), pprof.Lookup("threadcreate")
	before := threads.Count()
	var parked, served sync.WaitGroup
	for range 10_000 {
		parked.Add(1)
		served.Add(1)
		go func() {
			defer served.Done()
			must(s.follower.ranges[7].Wait(watchedContext{t.Context(), sync.OnceFunc(parked.Done)}, read))
		}()
	}
	parked.Wait()
	s.run(pastTheLag)
	served.Wait()
	if made := threads.Count() - before; made > 500 {
		t.Fatalf("they took %d threads", made)
	}
}

func TestClosingANodeEndsItsWaitsAndRefusesItsCalls(t *testing.T) {
	s := newScene(t, closedts.Leases{}, false)
	follower := s.follower.ranges[7]
	watch := must(s.follower.Watch(7))
	defer watch.Close()
	closing := watchedContext{t.Context(), sync.OnceFunc(func() { go s.follower.Close() })}
	failsWith(t, second(follower.Wait(closing, closedts.At(s.Now()))), closedts.ErrInvalidArgument)
	failsWith(t, second(follower.Check(closedts.At(1))), closedts.ErrInvalidArgument)
	for _, err := range watch.Timestamps(t.Context()) {
		equal(t, err == nil || errors.Is(err, closedts.ErrInvalidArgument), true)
	}
	for range s.follower.keeper.Duties(t.Context()) {
	}
	failsWith(t, s.follower.Close(), closedts.ErrInvalidArgument)
}

func TestWritesAndChecksMayComeFromAnyGoroutine(t *testing.T) {
	s := newScene(t, closedts.Leases{}, false)
	before := s.leader.states[7].Info().LAI
	for range 200 {
		go func() {
			must(s.follower.ranges[7].Check(closedts.At(1)))
			s.write(7, 1)
		}()
	}
	for duty := range s.leader.keeper.Duties(t.Context()) {
		s.leader.apply(must(duty.Command.MarshalBinary()), nil)
		if s.leader.states[7].Info().LAI == before+200 {
			break
		}
	}
	equal(t, s.leader.states[7].Info().LAI, before+200)
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAForgottenWriteIsReportedAndHoldsNothingBack(t *testing.T) {
	logged := make(lines, 10)
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(logged, nil)))
	s := newScene(t, closedts.Leases{}, false)
	at, ended := s.Now(), must(s.leader.ranges[7].Write(1))
	ended.Abort()
	defer runtime.KeepAlive(&ended)
	must(s.leader.ranges[7].Write(at))
	for len(logged) == 0 {
		runtime.GC()
	}
	equal(t, strings.Contains(<-logged, "neither proposed nor aborted"), true)
	s.run(pastTheLag)
	must(s.follower.ranges[7].Check(closedts.At(at)))
}

func TestMistakesAreErrors(t *testing.T) {
	s := newScene(t, closedts.Leases{}, false)
	w := must(s.leader.ranges[7].Write(1))
	copied := w
	w.Abort()
	failsWith(t, s.leader.keeper.Propose(&copied, nil), closedts.ErrInvalidArgument)
	failsWith(t, second(closedts.Range{}.Write(1)), closedts.ErrInvalidArgument)
	failsWith(t, s.leader.ranges[7].Applied(new(closedts.State)), closedts.ErrInvalidArgument)
	failsWith(t, new(closedts.Command).UnmarshalBinary([]byte{0xff}), closedts.ErrMalformed)
	failsWith(t, s.leader.ranges[7].Configure(closedts.Settings{Policy: "a\x00b"}), closedts.ErrInvalidArgument)
	failsWith(t, second(s.Node(3)), closedts.ErrInvalidArgument)
}
