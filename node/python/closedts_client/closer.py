"""The leaseholder's side: floors, writes in flight, due ranges and tick replies. It does no I/O."""

import heapq
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from . import sidecar_pb2 as pb

NEVER = 2**64 - 1
LONGEST_LEAD = 30 * 10**9
RANGES_PER_PROMISE = 16384


class NotLeaseholder(Exception):
    """This node does not lead the range, its lease does not cover the write, or it is fenced."""


@dataclass(eq=False)
class Write:
    range_id: int
    timestamp: int
    lai: int | None = None  # Set once it is proposed.


@dataclass(eq=False)
class Led:
    declaration: pb.Range
    lai: int
    floor: int
    declared: bool = False
    due: int = NEVER  # The oldest write after the published LAI.
    last_proposed: int = 0
    newest: int = 0  # No write is above this.
    writes: set[Write] = field(default_factory=set)  # Evaluating, or proposed and not settled.

    def oldest_unapplied(self) -> int:
        return min((write.timestamp for write in self.writes), default=NEVER)

    def has_write_at(self, timestamp: int) -> bool:
        return any(write.timestamp == timestamp for write in self.writes)


class Closer:
    """Thread-safe. One lock makes starting a write atomic against raising the floors."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ranges: dict[int, Led] = {}
        self._floors: defaultdict[str, int] = defaultdict(int)
        # For each policy, a heap of (due, range id).
        self._due: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._leases: dict[int, int] = {}
        self._latest_expiration = 0
        self._renewed: set[int] = set()
        self._dropped: set[int] = set()
        self.fenced = False  # Most peers' clocks are beyond the maximum offset from this node's.

    def renew(self, lease_id: int, expiration: int) -> None:
        """Never renew a lease once another node may have taken any of its ranges."""
        with self._lock:
            self._leases[lease_id] = expiration
            self._latest_expiration = max(self._latest_expiration, expiration)
            self._renewed.add(lease_id)

    def forget_lease(self, lease_id: int) -> None:
        """For a lease that no range has any more."""
        with self._lock:
            self._leases.pop(lease_id, None)
            self._renewed.discard(lease_id)

    def lead(
        self,
        range_id: int,
        *,
        policy: str,
        lease_id: int,
        lai: int,
        floor: int,
        followers: Iterable[int] = (),
    ) -> None:
        """Starts closing a range under a new lease, which no earlier proposal can apply under.

        `floor` is what the last holder's `stop` returned, or else its lease's final expiration.
        """
        range_ = pb.Range(range_id=range_id, policy=policy, lease_id=lease_id, followers=followers)
        with self._lock:
            if range_id in self._ranges:
                raise ValueError(f"range {range_id} is led already; stop it first")
            self._ranges[range_id] = led = Led(range_, lai, floor)
            self._make_due(led, 0)

    def stop(self, range_id: int) -> int:
        """Stops closing a range, and returns the floor that its next holder must start from."""
        with self._lock:
            floor = self._floor(self._led(range_id))
            del self._ranges[range_id]
            self._dropped.add(range_id)
            return floor

    def begin(self, range_id: int, timestamp: int) -> Write:
        """Starts a write at `timestamp`, or moves it to one of its own just above the floor."""
        with self._lock:
            led = self._led(range_id)
            if self.fenced:
                raise NotLeaseholder("this node's clock is beyond the maximum offset")
            if timestamp >= self._leases.get(led.declaration.lease_id, 0):
                raise NotLeaseholder(f"the lease of range {range_id} has expired")
            write = Write(range_id, max(timestamp, self._floor(led) + 1))
            if write.timestamp != timestamp:
                while write.timestamp <= led.newest and led.has_write_at(write.timestamp):
                    write.timestamp += 1
                led.floor = write.timestamp
            led.newest = max(led.newest, write.timestamp)
            led.writes.add(write)
            self._make_due(led, write.timestamp)
            return write

    def propose(self, write: Write) -> int:
        """Takes the next LAI. From here on only `applied` releases the write."""
        with self._lock:
            led = self._led(write.range_id)
            if write not in led.writes or write.lai is not None:
                raise ValueError("the write is over, or has been proposed; begin a new one")
            write.lai = led.last_proposed = max(led.lai, led.last_proposed) + 1
            return write.lai

    def abandon(self, write: Write) -> None:
        """Releases a write unless it was proposed: that one may still apply."""
        with self._lock:
            if write.lai is None and (led := self._ranges.get(write.range_id)):
                led.writes.discard(write)

    def applied(self, range_id: int, lai: int) -> None:
        """Each proposal up to this LAI has applied, or never can."""
        with self._lock:
            if led := self._ranges.get(range_id):
                led.lai = max(led.lai, lai)
                led.writes = {write for write in led.writes if write.lai is None or write.lai > lai}

    def attach(self) -> None:
        """Starts over with a sidecar that knows nothing of this node."""
        with self._lock:
            self._renewed = set(self._leases)
            self._dropped.clear()
            self._due.clear()
            for led in self._ranges.values():
                led.declared, led.due = False, NEVER
                self._make_due(led, 0)

    def answer(self, tick: pb.Tick, now: int) -> list[pb.Promise]:
        """The Promises that answer a tick, in order. A range whose policy it lacks is withheld."""
        with self._lock:
            leases = [pb.Lease(lease_id=id_, expiration=self._leases[id_]) for id_ in self._renewed]
            promises = [pb.Promise(leases=leases, dropped=self._dropped)]
            self._renewed.clear()
            self._dropped.clear()
            closed = {
                name: self._raise_floor(name, now + min(target.offset_nanos, LONGEST_LEAD))
                for name, target in tick.targets.items()
            }
            due = [led for name, floor in closed.items() for led in self._take_due(name, floor)]
            for count, led in enumerate(due, 1):
                self._visit(led, promises[-1])
                if count % RANGES_PER_PROMISE == 0:
                    promises.append(pb.Promise())
            # Last of all, because every range that has not been named by now closes at its old LAI.
            promises[-1].closed.update(closed)
            return promises

    def _raise_floor(self, policy: str, target: int) -> int:
        ceiling = 0 if self.fenced else self._latest_expiration - 1
        self._floors[policy] = max(self._floors[policy], min(target, ceiling))
        return self._floors[policy]

    def _take_due(self, policy: str, floor: int) -> Iterable[Led]:
        heap = self._due[policy]
        while heap and heap[0][0] <= floor:
            due, range_id = heapq.heappop(heap)
            led = self._ranges.get(range_id)
            if led and led.due == due and led.declaration.policy == policy:
                led.due = NEVER
                yield led

    def _visit(self, led: Led, promise: pb.Promise) -> None:
        range_id, oldest = led.declaration.range_id, led.oldest_unapplied()
        if not led.declared:
            promise.ranges.append(led.declaration)
            led.declared = True
        if oldest > self._floors[led.declaration.policy]:
            promise.inactive.add(range_id=range_id, lai=led.lai)
        else:
            reason = pb.ActiveRange.REASON_WRITE_IN_FLIGHT
            promise.active.add(range_id=range_id, reason=reason, lai=led.lai, closed=oldest - 1)
        # A write in flight is after the LAI just published, so the range is due again.
        self._make_due(led, oldest)

    def _make_due(self, led: Led, timestamp: int) -> None:
        if timestamp < led.due:
            led.due = timestamp
            heapq.heappush(self._due[led.declaration.policy], (timestamp, led.declaration.range_id))

    def _floor(self, led: Led) -> int:
        return max(led.floor, self._floors[led.declaration.policy])

    def _led(self, range_id: int) -> Led:
        if range_id not in self._ranges:
            raise NotLeaseholder(f"this node does not lead range {range_id}")
        return self._ranges[range_id]
