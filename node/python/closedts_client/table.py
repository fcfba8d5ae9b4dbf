"""The follower's side: a copy of the sidecar's table, built from its Follow stream."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field

from . import sidecar_pb2 as pb

WAITING_PROMISES = 3


@dataclass
class Group:
    closed: int = 0


@dataclass
class Replica:
    lai: int
    closed: int = 0  # The best usable promise that no longer moves.
    waiting: list[tuple[int, int]] = field(default_factory=list)  # (LAI, timestamp), oldest first.

    def keep(self, lai: int, closed: int) -> None:
        if lai <= self.lai:
            self.closed = max(self.closed, closed)
        elif closed > self.closed:
            # The oldest stay, or a replica that always trails would never advance.
            self.waiting[WAITING_PROMISES - 1 :] = [(lai, closed)]


class Table:
    """Thread-safe. A check and an update exclude each other, so no old LAI meets a newer group."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._replicas: dict[int, Replica] = {}
        self._groups: defaultdict[int, defaultdict[int, Group]] = defaultdict(
            lambda: defaultdict(Group)
        )
        # By range and sender: the group and the LAI.
        self._members: defaultdict[int, dict[int, tuple[Group, int]]] = defaultdict(dict)

    def closed(self, range_id: int) -> int:
        """The newest timestamp that the replica can serve, or 0."""
        with self._lock:
            if (replica := self._replicas.get(range_id)) is None:
                return 0
            members = self._members.get(range_id, {}).values()
            return max([replica.closed, *(g.closed for g, lai in members if lai <= replica.lai)])

    def applied(self, range_id: int, lai: int) -> None:
        with self._lock:
            replica = self._replicas.setdefault(range_id, Replica(lai))
            replica.lai = max(replica.lai, lai)
            waiting, replica.waiting = replica.waiting, []
            for promise in waiting:
                replica.keep(*promise)

    def remove(self, range_id: int) -> None:
        with self._lock:
            self._replicas.pop(range_id, None)

    def lais(self, range_ids: set[int] | None = None) -> dict[int, int]:
        """The applied LAI of those of the ranges that have a replica, or of all."""
        with self._lock:
            wanted = self._replicas if range_ids is None else range_ids
            return {id_: self._replicas[id_].lai for id_ in wanted if id_ in self._replicas}

    def update(self, update: pb.Update) -> None:
        sender = update.sender
        with self._lock:
            if update.restart_all or update.restart:
                self._restart(set(self._groups) if update.restart_all else {sender})
            for range_id in [*update.removed, *(held.range_id for held in update.active)]:
                self._leave(range_id, sender)
            for change in update.groups:
                for range_id, lai in zip(change.range_ids, change.lais, strict=True):
                    self._leave(range_id, sender)
                    self._members[range_id][sender] = (self._groups[sender][change.group], lai)
            for promise in update.promises:
                self._keep(promise.range_id, promise.lai, promise.closed)
            for change in update.groups:
                group = self._groups[sender][change.group]
                group.closed = max(group.closed, change.closed)

    def _restart(self, senders: set[int]) -> None:
        for range_id, members in list(self._members.items()):
            for sender in senders & members.keys():
                self._leave(range_id, sender)
        for sender in senders:
            self._groups.pop(sender, None)

    def _leave(self, range_id: int, sender: int) -> None:
        members = self._members[range_id]
        if member := members.pop(sender, None):
            self._keep(range_id, member[1], member[0].closed)
        if not members:
            del self._members[range_id]

    def _keep(self, range_id: int, lai: int, closed: int) -> None:
        if replica := self._replicas.get(range_id):
            replica.keep(lai, closed)
