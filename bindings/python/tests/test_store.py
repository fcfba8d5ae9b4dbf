import copy
import re
from pathlib import Path

import pytest
from closedts import (
    Cluster,
    Command,
    Lock,
    LockEnded,
    LockRaised,
    Node,
    OwnLease,
    OwnState,
    RangeState,
    Read,
    Router,
    Step,
    Uncertainty,
    errors,
)


@pytest.mark.parametrize("scene", [{}, {"shared": True}], indirect=True)
def test_a_follower_serves_a_write_once_it_is_closed(scene):
    follower, written = scene.follower.ranges[7], scene.write()
    with pytest.raises(errors.NotClosed) as refusal:
        follower.check(written)
    assert refusal.value.newest == follower.closed < written
    with pytest.raises(errors.NotLeaseholder) as redirect:
        follower.write(1)
    assert redirect.value.leaseholder == 1

    scene.run()
    newest = follower.check(written)
    assert newest == scene.follower.node.negotiate([7], written) == follower.explain().newest
    with pytest.raises(errors.LeaseholderOnly):
        follower.check(Read(written, leaseholder_only=True))
    scene.elect(7, 2)
    with follower.write(1) as write:
        assert write.was_moved and write.timestamp > newest


def test_no_write_is_accepted_past_the_lease(scene):
    scene.cluster.advance(10)
    with pytest.raises(errors.NoLease):
        scene.write()


def test_a_write_that_fails_holds_nothing_back(scene):
    with pytest.raises(KeyError), scene.leader.ranges[7].write(scene.cluster.now()) as write:
        raise KeyError
    scene.run()
    assert scene.follower.ranges[7].check(write.timestamp)
    with pytest.raises(errors.InvalidArgument):
        write.propose()


def test_a_splits_right_side_keeps_its_parents_promise_and_merges_back(scene):
    scene.run()
    served, watch = scene.follower.ranges[7].closed, scene.follower.node.watch([7])
    assert next(watch) == served
    scene.step(7, Step.split(8))
    scene.elect(8, 1)
    assert scene.write(8, at=1) > served
    with pytest.raises(errors.RangeChanged):
        next(watch)

    scene.commit()
    scene.step(8, Step.freeze(scene.leader.states[7]))
    assert scene.follower.states[8].frozen_for == 7
    scene.step(7, Step.merge(scene.leader.states[8]))
    with pytest.raises(errors.NoReplica):
        scene.follower.ranges[8].check(1)


def test_a_replica_serves_nothing_until_its_snapshot_is_whole(scene):
    follower, state = scene.follower.ranges[7], copy.copy(scene.leader.states[7])
    with pytest.raises(OSError), follower.installing(state):
        raise OSError("the disk is full")
    assert follower.closed == 0
    with follower.installing(RangeState.decode(state.encode())):
        assert follower.closed == 0
    assert follower.check(1)


@pytest.mark.parametrize("scene", [{"has_locks": True}], indirect=True)
def test_a_lock_holds_reads_back_until_it_ends(scene):
    follower, transaction = scene.follower.ranges[7], 1 << 100
    with scene.leader.ranges[7].write(scene.cluster.now()) as write:
        scene.leader.keeper.propose(write, [Lock(b"key", transaction, write.timestamp)])
    scene.run()
    with pytest.raises(errors.Locked):
        follower.check(write.timestamp)
    assert follower.check(write.timestamp, ignore_locks=True) == follower.closed
    scene.step(7, Step.resolve_locks(), LockRaised(transaction, write.timestamp + 5))
    assert follower.resolved == write.timestamp + 4
    scene.step(7, Step.resolve_locks(), LockEnded(b"key"))
    assert follower.resolved == follower.closed


def test_the_present_waits_for_earlier_writes_on_either_replica(scene):
    written, request = scene.write(), scene.follower.node.request_present([7])
    uncertainty = Uncertainty.of_transaction(written, 0.001)
    routed = scene.leader.ranges[7].route(uncertainty.read_at(written))
    scene.cluster.advance(0)
    with pytest.raises(TimeoutError) as late:
        request.ready().wait(0)
    assert late.value.leaseholder == 1
    with pytest.raises(TimeoutError):
        routed.wait(0)

    scene.run(0.01)
    at, limits = request.ready().wait(), request.confirm(scene.follower.states[7])
    assert at >= written and limits.retry(at, at + 1, written) > at
    assert limits.retry(at, limits.global_limit + 1, written) is None
    assert uncertainty.limits(routed.wait()).global_limit == written + 1_000_000


def test_a_store_with_its_own_leases_closes_behind_its_log():
    cluster = Cluster(2)
    leader, follower = (
        cluster.node(id).open_own(7, OwnState(0, None, 0), "regional") for id in (1, 2)
    )
    for replica in leader, follower:
        replica.leased(
            1, OwnLease(1, 1, cluster.node(1).incarnation, until=cluster.now() + 10**12), 0
        )
    with leader.write(cluster.now()) as write:
        write.submit().at_index(2)
    leader.applied(2)
    cluster.advance(3.2)
    with pytest.raises(errors.Behind) as behind:
        follower.check(write.timestamp)
    follower.applied(behind.value.lai)
    assert leader.transfer() >= follower.check(write.timestamp)

    # The test cluster fails at a broken promise, here one that a split's right side inherits.
    follower.split_off(3, 8, 3, follower.closed).audit(4, write.timestamp)
    with pytest.raises(BaseException, match="range 7: node 1 promised no write"):
        cluster.advance(0.1)


def test_the_router_avoids_a_follower_that_refuses():
    router = Router()
    router.set_round_trip(1, 1)
    router.set_round_trip(2, 0.001)
    assert router.route(100, 7, 1, [1, 2], 100) == [2, 1]
    for _ in range(10):
        router.refused(2, 7)
    assert router.route(100, 7, 1, [1, 2], 100) == [1]


def test_mistakes_name_their_cause(scene):
    with pytest.raises(errors.Malformed):
        Command.decode(b"\xff")
    with pytest.raises(errors.TransportFailed, match="no such file"):
        Node(1, 0.5).embed("no such file")
    with pytest.raises(ValueError, match="no node 3"):
        scene.cluster.node(3)
    for seconds in 0, -1, float("nan"), float("inf"):
        with pytest.raises(ValueError):
            Node(1, seconds)
    with pytest.raises(OverflowError):
        scene.follower.ranges[7].check(-1)


def test_each_code_of_the_header_has_its_exception():
    header = (Path(__file__).parents[2] / "c/include/closedts.h").read_text()
    codes = {
        int(code): name.title().replace("_", "")
        for name, code in re.findall(r"CLOSEDTS_(\w+) = (\d+),", header)
    }
    renamed = {"TimedOut": "Pending", "TransportFailed": "Transport"}
    ours = {
        kind.code: renamed.get(kind.__name__, kind.__name__)
        for kind in errors.Error.__subclasses__()
    }
    assert codes == ours | {0: "Ok", 27: "Panic"}
