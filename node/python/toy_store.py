"""A toy store of two nodes in one process. Each key is a range, and node 1 leads them all.

Start the two sidecars of `closedts init DIR --nodes 2`, then run `python3 toy_store.py DIR`.
"""

import sys
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from closedts_client import Closer, Node, Write

SECOND = 10**9
LEASE_ID = 1


@dataclass(frozen=True)
class Command:
    key: int
    lai: int
    timestamp: int
    value: str


class NotClosed(Exception):
    """Ask the leaseholder, or try again later."""


class Replicas:
    """One node's data."""

    def __init__(self, node: Node, keys: range) -> None:
        self.node = node
        self.log: deque[Command] = deque()  # Committed, and not yet applied here.
        self._versions: dict[int, list[Command]] = {key: [] for key in keys}
        for key in keys:
            node.applied(key, 0)

    def apply_next(self) -> None:
        command = self.log.popleft()
        versions = self._versions[command.key]
        if not versions or command.lai > versions[-1].lai:
            versions.append(command)
            self.node.applied(command.key, command.lai, command.timestamp)

    def get(self, key: int, timestamp: int) -> str | None:
        if not self.node.can_serve(key, timestamp):
            raise NotClosed
        visible = [
            (v.timestamp, v.lai, v.value) for v in self._versions[key] if v.timestamp <= timestamp
        ]
        return max(visible)[2] if visible else None


class Store:
    """The log is a queue for each node, and the caller decides when entries move along."""

    def __init__(self, folder: Path, keys: range, closer: Closer | None = None) -> None:
        self.leader = Replicas(Node(folder / "node-1.sock", closer=closer, audit=True), keys)
        self.follower = Replicas(Node(folder / "node-2.sock", audit=True), keys)
        self.closer = self.leader.node.closer
        # The toy's one lease is never lost, and its data does not outlive the process.
        self.closer.renew(LEASE_ID, time.time_ns() + 3600 * SECOND)
        for key in keys:
            self.closer.lead(key, policy="regional", lease_id=LEASE_ID, lai=0, floor=0)

    def propose(self, key: int, value: str, timestamp: int) -> tuple[Write, Command]:
        write = self.closer.begin(key, timestamp)
        return write, Command(key, self.closer.propose(write), write.timestamp, value)

    def commit(self, command: Command) -> None:
        """The leader applies it at once, and the follower when it gets round to it."""
        self.leader.log.append(command)
        self.follower.log.append(command)
        self.leader.apply_next()

    def close(self) -> None:
        self.leader.node.close()
        self.follower.node.close()


def main(folder: Path) -> None:
    # Range ids are never reused, so each run takes new ones.
    key = time.time_ns()
    store = Store(folder, range(key, key + 1))
    _, command = store.propose(key, "hello", time.time_ns())
    store.commit(command)
    store.follower.apply_next()
    while not store.follower.node.can_serve(key, command.timestamp):
        if time.time_ns() > command.timestamp + 30 * SECOND:
            sys.exit("the write's timestamp did not close; are both sidecars running?")
        time.sleep(0.05)
    print(f"node 2 served {store.follower.get(key, command.timestamp)!r} as a follower")
    store.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
