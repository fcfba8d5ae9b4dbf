//go:build !race

package closedts_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"closedts"
	"closedts/internal/emptycall"
)

// A table is the one that each language times: ranges that one node leads, closed up to about now.
type table struct {
	node   *closedts.Node
	ranges []closedts.Range
	first  closedts.State
	order  [1 << 18]uint32
}

func newTable(t testing.TB, count int) *table {
	cluster := must(closedts.NewCluster(1))
	it := &table{node: must(cluster.Node(1)), ranges: make([]closedts.Range, count)}
	t.Cleanup(func() { it.node.Close(); cluster.Close() })
	acquire := closedts.Acquire(must(it.node.RangeLease(time.Hour)))
	for id := count - 1; id >= 0; id-- {
		it.first = closedts.NewState(closedts.RangeID(id))
		it.ranges[id] = must(it.node.Open(&it.first, regional))
		command := must(it.ranges[id].Command(acquire))
		must(it.first.Apply(&command))
		ok(it.ranges[id].Applied(&it.first))
	}
	ok(cluster.Tick())
	for i := range it.order {
		it.order[i] = uint32(rand.IntN(count))
	}
	return it
}

func (it *table) check(turn int) {
	must(it.ranges[it.order[turn%len(it.order)]].Check(closedts.At(1)))
}

func (it *table) write() {
	w := must(it.ranges[0].Write(1))
	command := must(w.Propose())
	must(it.first.Apply(&command))
	ok(it.ranges[0].Applied(&it.first))
}

func TestACheckAndAWriteAllocateNothing(t *testing.T) {
	it := newTable(t, 10)
	checks, verdicts := []closedts.Check{{Range: 1, Read: closedts.At(1)}}, make([]closedts.Verdict, 0, 1)
	equal(t, testing.AllocsPerRun(100, func() { it.check(0); it.write(); must(it.node.Check(checks, verdicts)) }), 0)
}

func BenchmarkEmptyCall(b *testing.B) {
	for range b.N {
		emptycall.Make()
	}
}

func BenchmarkTable(b *testing.B) {
	for _, count := range []int{1000, 1_000_000} {
		it := newTable(b, count)
		b.Run(fmt.Sprint(count, "/check"), func(b *testing.B) {
			for turn := range b.N {
				it.check(turn)
			}
		})
		checks, verdicts := make([]closedts.Check, len(it.order)), make([]closedts.Verdict, 0, 256)
		for i, id := range it.order {
			checks[i] = closedts.Check{Range: closedts.RangeID(id), Read: closedts.At(1)}
		}
		b.Run(fmt.Sprint(count, "/batched"), func(b *testing.B) {
			for turn := 0; turn < b.N; turn += 256 {
				must(it.node.Check(checks[turn%len(checks):][:256], verdicts))
			}
		})
		b.Run(fmt.Sprint(count, "/write"), func(b *testing.B) {
			for range b.N {
				it.write()
			}
		})
	}
}
