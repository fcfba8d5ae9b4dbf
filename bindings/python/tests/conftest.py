import pytest
from closedts import Cluster, Command, Keeper, LeaseRecord, Locks, RangeState


class Member:
    def __init__(self, node, shared, has_locks):
        self.node, self.keeper = node, Keeper(node, shared=shared)
        self.locks = Locks(node) if has_locks else None
        self.states = {7: RangeState(7)}
        self.ranges = {7: node.open(self.states[7], "regional")}
        if has_locks:
            self.locks.set(self.ranges[7], self.states[7], [])

    def apply(self, entry, changes):
        command = Command.decode(entry)
        replica, state = self.ranges[command.range], self.states[command.range]
        applied = state.apply(command)
        if right := applied.split_off:
            self.states[right.range], self.ranges[right.range] = right, replica.open_right(applied)
        if applied.merged:
            state.absorb(command, self.states.pop(applied.merged))
        if self.locks:
            self.locks.applied(replica, state, changes or [])
        else:
            replica.applied(state)
        if applied.merged:
            self.ranges[applied.merged].remove()


class Scene:
    """A store of two nodes, whose log commits at once. Node 1 leads range 7."""

    def __init__(self, shared=False, has_locks=False):
        self.cluster = Cluster(2)
        self.members = [Member(self.cluster.node(id), shared, has_locks) for id in (1, 2)]
        self.leader, self.follower = self.members
        self.records = {id: LeaseRecord(id) for id in (1, 2)}
        self.elect(7, 1)

    def elect(self, range_id, leader):
        for member in self.members:
            member.keeper.set_leader(member.ranges[range_id], leader)
        self.run(0.1)

    def run(self, seconds=3.2):
        for _ in range(round(seconds * 100)):
            self.commit()
            self.cluster.advance(0.01)

    def commit(self):
        for proposer in self.members:
            while duty := proposer.keeper.try_next():
                if duty.request:
                    self.records[duty.request.holder].apply(duty.request)
                for member in self.members:
                    if duty.request:
                        member.node.observe(self.records[duty.request.holder])
                    else:
                        member.apply(duty.command.encode(), duty.data)

    def write(self, range_id=7, at=None):
        with self.leader.ranges[range_id].write(at or self.cluster.now()) as write:
            self.leader.keeper.propose(write, None)
        return write.timestamp

    def step(self, range_id, step, *changes):
        self.leader.keeper.propose_step(self.leader.ranges[range_id], step, changes)
        self.commit()


@pytest.fixture
def scene(request):
    return Scene(**getattr(request, "param", {}))
