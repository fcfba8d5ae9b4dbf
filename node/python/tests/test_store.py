import random
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from conftest import eventually

import toy_store
from closedts_client import Closer, Node, NotLeaseholder
from closedts_client import sidecar_pb2 as pb
from closedts_client.closer import NEVER
from toy_store import SECOND, Store

KEYS = range(1, 9)
MS = 10**6


def test_the_example_runs(sidecars, capsys):
    toy_store.main(sidecars.folder)
    assert capsys.readouterr().out == "node 2 served 'hello' as a follower\n"


def test_no_follower_read_is_stale_across_sidecar_restarts(sidecars):
    rng, in_flight, committed, reads = random.Random(1), [], [], []

    def step():
        key = rng.choice(KEYS)
        if rng.random() < 0.2:
            asked = time.time_ns() - rng.randrange(200 * MS)
            write, command = store.propose(key, str(rng.random()), asked)
            store.closer.abandon(write)  # Its caller gives up, which must release nothing.
            in_flight.append(command)
        if in_flight and rng.random() < 0.22:
            committed.append(in_flight.pop(0))
            store.commit(committed[-1])
        if store.follower.log and rng.random() < 0.25:
            store.follower.apply_next()
        if closed := store.follower.node.closed(key):
            reads.append((key, closed, store.follower.get(key, closed)))
        return min(map(store.follower.node.closed, KEYS))

    with closing(Store(sidecars.folder, KEYS)) as store:
        for restarted in (1, 2, None):
            goal = time.time_ns() + SECOND
            eventually(lambda goal=goal: step() > goal)
            if restarted:
                assert sidecars.ask(restarted, "status")["audit"]["violations"] == 0
                sidecars.kill(restarted)
                assert all(step() for _ in range(100)), "old timestamps are still served"
                sidecars.start(restarted)
        audit = sidecars.ask(2, "status")["audit"]
        assert audit["checked"] > 0 and audit["violations"] == 0

    writes = sorted(committed + in_flight, key=lambda write: (write.timestamp, write.lai))
    for key, timestamp, value in reads:
        newest = [None, *(w.value for w in writes if w.key == key and w.timestamp <= timestamp)][-1]
        assert value == newest
    assert sum(value is not None for *_, value in reads) > 100


def test_a_store_that_raises_exits_and_stops_promising(sidecars):
    program = f"""
import time
from closedts_client import Node
node = Node({str(sidecars.folder / "node-1.sock")!r})
node.applied(1, 0)
node.closer.renew(1, time.time_ns() + 10**12)
node.closer.lead(1, policy="regional", lease_id=1, lai=0, floor=0)
while not node.closed(1):
    time.sleep(0.01)
raise RuntimeError("the store failed")
"""
    package = Path(__file__).parent.parent
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=package, capture_output=True, timeout=60
    )
    assert done.returncode == 1 and b"the store failed" in done.stderr
    eventually(lambda: not sidecars.ask(1, "status")["store_publishing"])


def test_a_store_on_another_nodes_socket_is_refused(sidecars, caplog):
    with Node(sidecars.folder / "node-1.sock", node_id=2):
        eventually(lambda: "the store is node 2, but this sidecar is node 1" in caplog.text)
        assert not sidecars.ask(1, "status")["store_publishing"]


def test_moved_writes_get_timestamps_of_their_own_and_a_fenced_node_starts_and_closes_nothing():
    closer = Closer()
    closer.renew(1, 1000)
    closer.lead(1, policy="p", lease_id=1, lai=0, floor=100)
    assert [closer.begin(1, asked).timestamp for asked in (102, 5, 5, 5)] == [102, 101, 103, 104]
    closer.fenced = True
    with pytest.raises(NotLeaseholder):
        closer.begin(1, 500)
    assert closer.answer(pb.Tick(targets={"p": pb.Target()}), 500)[-1].closed["p"] == 0


class ReleasesOnTimeout(Closer):
    def abandon(self, write):
        with self._lock:
            self._ranges[write.range_id].writes.discard(write)


class ForgetsDueRanges(Closer):
    def _visit(self, led, promise):
        super()._visit(led, promise)
        led.due = NEVER


class ClosesFirst(Closer):
    def answer(self, tick, now):
        (promise,) = super().answer(tick, now)
        closed = pb.Promise(closed=promise.closed)
        promise.ClearField("closed")
        return [closed, promise]


@pytest.mark.parametrize("closer", [Closer, ReleasesOnTimeout, ForgetsDueRanges, ClosesFirst])
def test_the_auditor_catches_each_slip_and_passes_the_real_closer(sidecars, closer):
    with closing(Store(sidecars.folder, KEYS, closer())) as store:
        eventually(lambda: store.follower.node.closed(1))
        eventually(lambda: all(sidecars.ask(node, "status")["audit"]["on"] for node in (1, 2)))
        # One write makes the range due, while a later one is slow and its caller times out.
        soon = time.time_ns() + SECOND
        _, quick = store.propose(1, "quick", soon)
        write, slow = store.propose(1, "slow", soon + SECOND)
        store.commit(quick)
        store.closer.abandon(write)
        eventually(lambda: store.follower.node.closed(2) > slow.timestamp + 50 * MS)
        store.commit(slow)
        store.follower.apply_next()
        store.follower.apply_next()

        def verdict(node):
            audit = sidecars.ask(node, "status")["audit"]
            return (
                audit
                if audit["violations"] + audit["checked"] == 2 or audit["violations"]
                else None
            )

        for node in (1, 2):
            audit = eventually(lambda node=node: verdict(node))
            if closer is Closer:
                assert audit["violations"] == 0
                continue
            violation = eventually(lambda node=node: last_violation(sidecars, node, slow.lai))
            assert (violation["range_id"], violation["sender"], violation["promise_lai"]) == (
                1,
                1,
                1,
            )
            assert violation["write_timestamp"] == slow.timestamp <= violation["promise_closed"]
            assert "a promise was broken" in sidecars.log(node)


def last_violation(sidecars, node, lai):
    violation = sidecars.ask(node, "explain", "1")["violation"]
    return violation if violation and violation["write_lai"] == lai else None
