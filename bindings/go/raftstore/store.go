package main

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"closedts"
)

const (
	rangeID        = 1
	requestTimeout = time.Second
)

// A version is one value of a key. Every value that a client writes is unique.
type version struct {
	Key, Value                string
	Timestamp, LocalTimestamp closedts.Timestamp
}

// An entry is one of Raft's. It has no version if its command is the keeper's own.
type entry struct {
	Command []byte
	Version *version
}

// A result is the newest version at or below a read's timestamp.
type result struct {
	Value      string
	AsFollower bool
}

// A store keeps its data in memory, and replays its log at each start.
type store struct {
	node       *closedts.Node
	replica    closedts.Range
	keeper     *closedts.Keeper[version]
	skipsCheck bool
	outcomes   sync.Map // For each version that is proposed, where its client hears whether it applied.

	mutex    sync.RWMutex // A read lock is a storage snapshot.
	state    closedts.State
	versions map[string][]version
}

func newStore(node *closedts.Node, skipsCheck bool) (s *store, err error) {
	s = &store{node: node, skipsCheck: skipsCheck, state: closedts.NewState(rangeID), versions: map[string][]version{}}
	if s.replica, err = node.Open(&s.state, closedts.Settings{Policy: "regional"}); err != nil {
		return nil, err
	}
	s.keeper, err = closedts.NewKeeper[version](node, closedts.Leases{})
	return s, err
}

func (s *store) setLeader(leader uint64) error {
	if leader == 0 {
		return s.keeper.ClearLeader(s.replica)
	}
	return s.keeper.SetLeader(s.replica, closedts.NodeID(leader))
}

func (s *store) doDuties(ctx context.Context, r *replication) {
	for duty := range s.keeper.Duties(ctx) {
		switch duty.Kind {
		case closedts.DutyPropose:
			r.propose(ctx, must(json.Marshal(entry{must(duty.Command.MarshalBinary()), duty.Data})))
		case closedts.DutyStepDown:
			r.stepDown(ctx)
		}
	}
}

func (s *store) apply(data []byte) error {
	var e entry
	var command closedts.Command
	if err := errors.Join(json.Unmarshal(data, &e), command.UnmarshalBinary(e.Command)); err != nil {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	applied, rejection := s.state.Apply(&command)
	if rejection != nil && !errors.Is(rejection, closedts.ErrRejected) {
		return rejection
	}
	if applied.Kind == closedts.AppliedWrite {
		s.versions[e.Version.Key] = append(s.versions[e.Version.Key], *e.Version)
		must(0, s.node.Audit(&command))
	}
	if e.Version != nil {
		if outcome, found := s.outcomes.LoadAndDelete(*e.Version); found {
			outcome.(chan error) <- rejection
		}
	}
	return s.replica.Applied(&s.state)
}

func (s *store) put(ctx context.Context, request *http.Request) (any, error) {
	w, err := s.replica.Write(s.node.Now())
	if err != nil {
		return nil, err
	}
	defer w.Abort()
	key := request.PathValue("key")
	// An earlier leader's clock may have been ahead.
	if err := w.MoveAbove(s.newest(key, math.MaxUint64).Timestamp); err != nil {
		return nil, err
	}
	written, outcome := version{key, request.FormValue("value"), w.Timestamp(), w.LocalTimestamp()}, make(chan error, 1)
	s.outcomes.Store(written, outcome)
	defer s.outcomes.Delete(written)
	if err := s.keeper.Propose(&w, written); err != nil {
		return nil, err
	}
	select {
	case err := <-outcome:
		return written, errors.Join(err, s.node.WaitUntil(ctx, written.Timestamp))
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *store) readAt(ctx context.Context, request *http.Request) (any, error) {
	at, err := strconv.ParseUint(request.FormValue("time"), 10, 64)
	var permit *closedts.Permit
	if err == nil && !s.skipsCheck {
		permit, err = s.replica.Route(ctx, closedts.At(closedts.Timestamp(at)))
	}
	return result{s.newest(request.PathValue("key"), closedts.Timestamp(at)).Value, permit == nil}, err
}

func (s *store) readPresent(ctx context.Context, request *http.Request) (any, error) {
	key := request.PathValue("key")
	if s.skipsCheck {
		return result{s.newest(key, math.MaxUint64).Value, true}, nil
	}
	present, err := s.node.RequestPresent(rangeID)
	if err != nil {
		return nil, err
	}
	defer present.Close()
	for {
		at, err := present.Ready(ctx)
		if err != nil {
			return nil, err
		}
		retry, err := s.uncertain(present, key, at)
		if err != nil {
			return nil, err
		}
		if retry == 0 {
			_, notLeaseholder := s.replica.LeaseExpiration()
			return result{s.newest(key, at).Value, notLeaseholder != nil}, s.node.WaitUntil(ctx, at)
		}
		if err := present.Retry(retry); err != nil {
			return nil, err
		}
	}
}

// uncertain gives the timestamp to read again at, if a later version may have been written before the read began.
func (s *store) uncertain(present *closedts.Request, key string, at closedts.Timestamp) (retry closedts.Timestamp, err error) {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	limits, err := present.Confirm(&s.state)
	for _, v := range s.versions[key] {
		if v.Timestamp > at {
			retry = max(retry, limits.Retry(at, v.Timestamp, v.LocalTimestamp))
		}
	}
	return retry, err
}

func (s *store) newest(key string, at closedts.Timestamp) version {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	var newest version
	for _, v := range s.versions[key] {
		if newest.Timestamp <= v.Timestamp && v.Timestamp <= at {
			newest = v
		}
	}
	return newest
}

func (s *store) allVersions(context.Context, *http.Request) (any, error) {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	return slices.Concat(slices.Collect(maps.Values(s.versions))...), nil
}

// answering serves a call's result as JSON, and its error as text.
type answering func(context.Context, *http.Request) (any, error)

func (call answering) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(request.Context(), requestTimeout)
	defer cancel()
	if answer, err := call(ctx, request); err != nil {
		http.Error(response, err.Error(), http.StatusServiceUnavailable)
	} else {
		_ = json.NewEncoder(response).Encode(answer) // It fails only if the client has gone.
	}
}
