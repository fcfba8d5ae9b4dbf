package closedts_test

import (
	"errors"
	"testing"
	"time"

	"closedts"
)

var regional = closedts.Settings{Policy: "regional"}

func must[T any](result T, err error) T {
	ok(err)
	return result
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func failsWith(t *testing.T, err error, code closedts.Code) *closedts.Error {
	t.Helper()
	var failure *closedts.Error
	if !errors.Is(err, code) || !errors.As(err, &failure) {
		t.Fatalf("got %v, and not %v", err, code)
	}
	return failure
}

func second[T any](_ T, err error) error { return err }

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, and not %v", got, want)
	}
}

// A member is one node of a scene's store.
type member struct {
	*closedts.Node
	keeper *closedts.Keeper[[]closedts.Lock]
	locks  *closedts.Locks
	ranges map[closedts.RangeID]closedts.Range
	states map[closedts.RangeID]*closedts.State
}

// A scene is a store of two nodes, whose log commits at once. Node 1 leads range 7.
type scene struct {
	*closedts.Cluster
	leader, follower *member
	records          map[closedts.NodeID]closedts.LeaseRecord
}

func newScene(t testing.TB, leases closedts.Leases, hasLocks bool) *scene {
	s := &scene{Cluster: must(closedts.NewCluster(2)), records: map[closedts.NodeID]closedts.LeaseRecord{}}
	t.Cleanup(func() { s.Close() })
	join := func(id closedts.NodeID) *member {
		node, state := must(s.Node(id)), closedts.NewState(7)
		m := &member{Node: node, keeper: must(closedts.NewKeeper[[]closedts.Lock](node, leases))}
		t.Cleanup(func() { m.keeper.Close(); node.Close() })
		if hasLocks {
			m.locks = must(closedts.NewLocks(node))
		}
		m.ranges = map[closedts.RangeID]closedts.Range{7: must(node.Open(&state, regional))}
		m.states = map[closedts.RangeID]*closedts.State{7: &state}
		if hasLocks {
			ok(m.locks.Set(m.ranges[7], &state))
		}
		s.records[id] = closedts.NewLeaseRecord(id)
		return m
	}
	s.leader, s.follower = join(1), join(2)
	s.elect(7, 1)
	return s
}

func (s *scene) members() []*member { return []*member{s.leader, s.follower} }

func (s *scene) elect(id closedts.RangeID, leader closedts.NodeID) {
	for _, m := range s.members() {
		ok(m.keeper.SetLeader(m.ranges[id], leader))
	}
	s.run(100 * time.Millisecond)
}

func (s *scene) run(d time.Duration) {
	for ; d > 0; d -= 10 * time.Millisecond {
		s.commit()
		ok(s.Advance(10 * time.Millisecond))
	}
}

func (s *scene) commit() {
	for _, proposer := range s.members() {
		for duty, found := proposer.keeper.TryNext(); found; duty, found = proposer.keeper.TryNext() {
			if duty.Kind == closedts.DutyRecord {
				record := s.records[duty.Request.Holder()]
				ok(record.Apply(&duty.Request))
				s.records[duty.Request.Holder()] = record
				ok(errors.Join(s.leader.Observe(&record), s.follower.Observe(&record)))
				continue
			}
			for _, m := range s.members() {
				m.apply(must(duty.Command.MarshalBinary()), duty.Data)
			}
		}
	}
}

func (m *member) apply(entry []byte, changes *[]closedts.Lock) {
	var command closedts.Command
	ok(command.UnmarshalBinary(entry))
	replica, state := m.ranges[command.Range()], m.states[command.Range()]
	switch applied := must(state.Apply(&command)); applied.Kind {
	case closedts.AppliedSplit:
		right := must(applied.RightState())
		m.ranges[applied.Right], m.states[applied.Right] = must(replica.OpenRight(applied)), &right
	case closedts.AppliedMerge:
		ok(state.Absorb(&command, m.states[applied.Right]))
		defer m.ranges[applied.Right].Remove()
	}
	if m.locks != nil && changes != nil {
		ok(m.locks.Applied(replica, state, *changes...))
	} else {
		ok(replica.Applied(state))
	}
}

// write proposes one, which applies at the next commit.
func (s *scene) write(id closedts.RangeID, at closedts.Timestamp) closedts.Timestamp {
	w := must(s.leader.ranges[id].Write(at))
	defer w.Abort()
	ok(s.leader.keeper.Propose(&w, nil))
	return w.Timestamp()
}

func (s *scene) step(id closedts.RangeID, step closedts.Step, changes ...closedts.Lock) {
	ok(s.leader.keeper.ProposeStep(s.leader.ranges[id], step, changes))
	s.commit()
}
