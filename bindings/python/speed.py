"""The Python calls that bindings/bench times. Each figure includes the loop around the call."""

import random
import timeit
from collections.abc import Callable

from closedts import Cluster, RangeState, Step

CALLS = 1 << 18


def time_table(count: int) -> None:
    cluster = Cluster(1)
    node, ranges = cluster.node(1), []
    acquire = Step.acquire(node.range_lease(3600))
    for range_id in range(count):
        state = RangeState(range_id)
        last = node.open(state, "regional")
        state.apply(last.command(acquire))
        last.applied(state)
        ranges.append(last)
    cluster.tick()
    chosen, at = random.choices(ranges, k=CALLS), last.closed

    def checks() -> None:
        for replica in chosen:
            replica.check(at)

    def writes() -> None:
        for _ in range(CALLS):
            with last.write(at) as write:
                state.apply(write.propose())
            last.applied(state)

    calls: dict[str, Callable[[], None]] = {"check": checks, "write": writes}
    for name, call in calls.items():
        best = min(timeit.repeat(call, number=1, repeat=15))
        print(f"Python {count}/{name} {best / CALLS * 1e9:.1f} ns")


time_table(1000)
time_table(1_000_000)
