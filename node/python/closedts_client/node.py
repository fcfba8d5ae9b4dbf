"""Keeps a closer and a table attached to the sidecar, on threads of their own."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator

import grpc

from . import sidecar_pb2 as pb
from . import sidecar_pb2_grpc as rpc
from .closer import Closer
from .table import Table

CHANNEL_OPTIONS = [
    # grpcio's own authority for a Unix socket is one that the server refuses.
    ("grpc.default_authority", "localhost"),
    # A shared subchannel would remember its back-off from one attempt to the next.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 64 << 20),
]
PAUSE_SECONDS = 0.05
BATCH = 65536

log = logging.getLogger(__name__)


class Node:
    """A store's link to its sidecar. No method waits for the sidecar, except `close`.

    A sidecar that is not `node_id` of `cluster` refuses it. `max_clock_offset` is in nanoseconds.
    Without a `clock` it closes by the sidecar's time, which follows no step of the wall clock.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str],
        *,
        closer: Closer | None = None,
        clock: Callable[[], int] | None = None,
        audit: bool = False,
        node_id: int | None = None,
        cluster: str | None = None,
        max_clock_offset: int = 0,
    ) -> None:
        self.closer = closer or Closer()
        self._table = Table()
        self._target, self._clock, self._audit = f"unix:{os.path.abspath(socket)}", clock, audit
        self._identity = pb.Identity(
            node_id=node_id, cluster=cluster, max_clock_offset_nanos=max_clock_offset
        )
        self.clock_status = pb.ClockStatus()  # As of the last tick.
        self._lock = threading.Lock()
        self._unreported: set[int] = set()
        self._removed: set[int] = set()
        self._unaudited = pb.AppliedWrites()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._stay_attached, name="closedts", daemon=True)
        self._thread.start()

    def applied(self, range_id: int, lai: int, write_timestamp: int | None = None) -> None:
        """Call it for each replica at the start, and once a read would see each command."""
        self.closer.applied(range_id, lai)
        self._table.applied(range_id, lai)
        with self._lock:
            self._unreported.add(range_id)
            if self._audit and write_timestamp is not None:
                if len(self._unaudited.writes) < BATCH:
                    self._unaudited.writes.add(
                        range_id=range_id, lai=lai, timestamp=write_timestamp
                    )
                else:
                    self._unaudited.skipped = min(self._unaudited.skipped + 1, 2**32 - 1)

    def remove(self, range_id: int) -> None:
        self._table.remove(range_id)
        with self._lock:
            self._removed.add(range_id)

    def closed(self, range_id: int) -> int:
        """The newest timestamp that this replica can serve as a follower, or 0."""
        return self._table.closed(range_id)

    def can_serve(self, range_id: int, timestamp: int, uncertainty_limit: int = 0) -> bool:
        """For a plain read. Ask first, then take the storage snapshot and check the keys in it."""
        # The wall clock may have stamped a read of the present, and may be wrong or behind.
        status = self.clock_status
        if uncertainty_limit and (status.fenced or status.unconfirmed or status.holdover_nanos < 0):
            return False
        return timestamp > 0 and max(timestamp, uncertainty_limit) <= self.closed(range_id)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def __enter__(self) -> "Node":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stay_attached(self) -> None:
        last_error = None
        while not self._closing.is_set():
            error = self._converse()
            self._set_clock_status(pb.ClockStatus())
            if error and error != last_error:
                log.warning("timestamps do not close until the sidecar is back: %s", error)
            last_error = error
            self._closing.wait(PAUSE_SECONDS)

    def _converse(self) -> str | None:
        """Runs the calls until one ends, and then ends them all. Returns the error."""
        ended = threading.Event()
        outcomes: queue.SimpleQueue[str | None] = queue.SimpleQueue()

        def start(call: Callable[[], object]) -> threading.Thread:
            def run() -> None:
                try:
                    call()
                    outcomes.put(None)
                except Exception as error:
                    outcomes.put(describe(error))

            # Any other kind of thread would keep a store that has failed alive, and promising.
            thread = threading.Thread(target=run, name="closedts", daemon=True)
            thread.start()
            return thread

        def attach() -> None:
            answers = rpc.NodeStub(channel).Attach(self._introduction(ended))
            # No other call is opened before this is accepted, since one would end another store's.
            next(answers)
            receiver = rpc.ReceiverStub(channel)
            calls: list[Callable[[], object]] = [
                lambda: self._publish(rpc.SenderStub(channel)),
                lambda: self._follow(receiver),
                lambda: sum(1 for _ in receiver.Report(self._reports(ended))),
            ]
            if self._audit:
                calls.append(lambda: receiver.Audit(self._writes(ended)))
            threads.extend(map(start, calls))
            next(answers, None)

        threads: list[threading.Thread] = []
        with grpc.insecure_channel(self._target, CHANNEL_OPTIONS) as channel:
            attached = start(attach)
            while outcomes.empty() and not self._closing.wait(PAUSE_SECONDS):
                pass
            ended.set()
        attached.join()
        for thread in threads:
            thread.join()
        return None if self._closing.is_set() else outcomes.get()

    def _introduction(self, ended: threading.Event) -> Iterator[pb.AttachRequest]:
        yield pb.AttachRequest(identity=self._identity)
        ended.wait()

    def _publish(self, sender: rpc.SenderStub) -> None:
        # Each tick waits for the answer to the last, so at most one answer is ever queued.
        answers: queue.SimpleQueue[list[pb.Promise] | None] = queue.SimpleQueue()
        ticks = sender.Publish(promise for answer in iter(answers.get, None) for promise in answer)
        try:
            for count, tick in enumerate(ticks):
                if count == 0:
                    self.closer.attach()
                self._set_clock_status(tick.clock)
                answers.put(self.closer.answer(tick, self._now(tick)))
        finally:
            answers.put(None)

    def _set_clock_status(self, status: pb.ClockStatus) -> None:
        self.clock_status, self.closer.fenced = status, status.fenced

    def _now(self, tick: pb.Tick) -> int:
        if self._clock:
            return self._clock()
        sidecars = (target.timestamp - target.offset_nanos for target in tick.targets.values())
        return min(time.time_ns(), *sidecars)

    def _follow(self, receiver: rpc.ReceiverStub) -> None:
        for update in receiver.Follow(pb.FollowRequest()):
            self._table.update(update)

    def _reports(self, ended: threading.Event) -> Iterator[pb.ReplicaReport]:
        """They serve only the sidecar's own Check, and `closedts explain`."""
        changed: set[int] | None = None
        while not ended.wait(PAUSE_SECONDS):
            replicas = [
                pb.Replica(range_id=id_, applied_lai=lai)
                for id_, lai in self._table.lais(changed).items()
            ]
            for start in range(0, len(replicas), BATCH):
                yield pb.ReplicaReport(replicas=replicas[start : start + BATCH])
            with self._lock:
                changed, self._unreported = self._unreported | self._removed, set()
                removed, self._removed = self._removed, set()
            if removed:
                yield pb.ReplicaReport(removed=removed)

    def _writes(self, ended: threading.Event) -> Iterator[pb.AppliedWrites]:
        while not ended.wait(PAUSE_SECONDS):
            with self._lock:
                batch, self._unaudited = self._unaudited, pb.AppliedWrites()
            yield batch


def describe(error: BaseException) -> str:
    return str(error.details() if isinstance(error, grpc.RpcError) else repr(error))
