from collections.abc import Coroutine, Generator, Sequence
from os import PathLike
from types import GenericAlias
from typing import Any, Generic, Self, TypeVar, final

from typing_extensions import disjoint_base

__all__ = [
    "Applied",
    "Cluster",
    "Command",
    "Duty",
    "Explanation",
    "Keeper",
    "Lease",
    "LeaseRecord",
    "LeaseRequest",
    "Limits",
    "Lock",
    "LockEnded",
    "LockRaised",
    "Locks",
    "Node",
    "OwnLease",
    "OwnRange",
    "OwnState",
    "Pending",
    "Permit",
    "Range",
    "RangeState",
    "Read",
    "Replica",
    "Request",
    "Router",
    "Snapshot",
    "Status",
    "Step",
    "Submitted",
    "Uncertainty",
    "Write",
    "_Poller",
    "from_hybrid",
    "from_oracle",
    "log_to_stderr",
    "to_oracle",
]

_T = TypeVar("_T")

@final
class Pending(Generic[_T]):
    """Something that has yet to happen. Call `wait`, or await it, from one thread or task. It gives
    its result once, and one that happens many times is iterated, with `for` or `async for`."""

    def wait(self, timeout: float | None = None) -> _T:
        """Blocks for at most so many seconds, with the interpreter released. It may be called
        again after a timeout."""
    def wait_async(self, timeout: float | None = None) -> Coroutine[Any, Any, _T]:
        """The same, on asyncio."""
    def __await__(self) -> Generator[Any, None, _T]: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> _T: ...
    def __aiter__(self) -> Self: ...
    def __anext__(self) -> Coroutine[Any, Any, _T]: ...
    def _poll(self, poller: _Poller, token: int) -> tuple[_T] | None: ...
    @classmethod
    def __class_getitem__(cls, key: object) -> GenericAlias: ...

@final
class _Poller:
    def __new__(cls) -> Self: ...
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

@final
class Node:
    """One run of a storage node, on the system's clock. Call `connect` or `embed` next. Leaving
    a `with` block stops its transport."""

    def __new__(
        cls, id: int, max_clock_offset: float, *, cluster: str | None = None, audit: bool = False
    ) -> Self: ...
    def connect(self, socket: str | PathLike[str]) -> None:
        """Talks to the sidecar on this Unix socket, which need not exist yet."""
    def embed(self, config_file: str | PathLike[str]) -> None:
        """Runs the transport in this process, from the config file that a sidecar would have."""
    def close(self) -> None:
        """Stops the transport. What is closed stays closed."""
    def __enter__(self) -> Self: ...
    def __exit__(self, _kind: object, _error: object, _trace: object, /) -> None: ...
    @property
    def id(self) -> int:
        """The same as its transport's."""
    @property
    def incarnation(self) -> int:
        """Tells this run of the node from its others."""
    @property
    def max_clock_offset(self) -> float:
        """How far apart the cluster's clocks may be."""
    def status(self) -> Status:
        """How the node stands with its transport and its peers' clocks."""
    def metrics(self) -> str:
        """An embedded transport's, in Prometheus's text format."""
    def set_peers(self, peers: Sequence[tuple[int, str, str | None]]) -> None:
        """Gives the transport the store's own membership: each node's id, its host and port, and
        what its certificate must carry if not the default."""
    def use_own_timestamp_cache(self) -> None:
        """For a store that remembers reads by key: a leaseholder's read no longer moves every later
        write of its range."""
    def audit(self, command: Command) -> None:
        """Passes a command that applied to the transport's auditor."""
    def now(self) -> int:
        """A reading of the clock, above every earlier one."""
    def stamp(self) -> int:
        """A reading to stamp a request with, for any node to serve, if the clock can be trusted."""
    def observe_clock(self, reading: int) -> None:
        """Takes a reading of another node's clock. Never pass a closed timestamp or a write's."""
    def reached(self, timestamp: int) -> Pending[None]:
        """The clock's reaching a timestamp. Wait for it before acknowledging a write, or answering a
        read that was retried."""
    def open(self, state: RangeState, policy: str, followers: Sequence[int] = ...) -> Range:
        """Opens a replica: a new range, one from disk, or one that a snapshot created. With no
        followers, every peer hears of it."""
    def open_own(
        self, range: int, state: OwnState, policy: str, followers: Sequence[int] = ...
    ) -> OwnRange:
        """The same for a store with leases and a log format of its own, which has no keeper."""
    def range(self, id: int) -> Range | None:
        """The range's replica, if it is open."""
    def renew_epoch(self, epoch: int, expiration: int) -> None:
        """For a store's own leases: this run's epoch lasts until then."""
    def observe(self, record: LeaseRecord) -> None:
        """Learns of any node's shared lease, once its record is committed. At each start, observe
        every record on disk."""
    def shared_lease(self, holder: int) -> Lease | None:
        """A node's shared lease, if it is valid now."""
    def range_lease(self, seconds: float) -> Lease:
        """A lease of this node's for one range. Just after the transport starts, it blocks for up to
        1.5 s while peers check the clock."""
    def negotiate(self, ranges: Sequence[int], oldest: int, *, ignore_locks: bool = False) -> int:
        """For a bounded-staleness read: the newest timestamp that all the ranges can serve here, if
        it is not older than `oldest`."""
    def watch(self, ranges: Sequence[int], *, ignore_locks: bool = False) -> Pending[int]:
        """For change feeds and backups: iterate it for the lowest timestamp that the ranges can
        serve, each time that it rises. Check after this call which keys they hold. It raises
        `RangeChanged` before a timestamp for any others."""
    def request(
        self, ranges: Sequence[int], read: int | Read, *, ignore_locks: bool = False
    ) -> Request:
        """Has the read's timestamp closed in each of the ranges that cannot serve it yet."""
    def request_present(self, ranges: Sequence[int], *, ignore_locks: bool = False) -> Request:
        """The same for a read of the present, whose timestamp comes from the leaseholders' clocks."""
    def expected_closed(self, policy: str) -> int | None:
        """For routing: a timestamp that healthy followers can be expected to serve under a policy."""

@final
class Status:
    """How a node stands with its transport and its peers' clocks."""

    @property
    def interval(self) -> float | None:
        """The time between ticks, once a transport is attached and has ticked."""
    @property
    def fenced(self) -> bool:
        """Most peers disagree with the node's clock."""
    @property
    def unconfirmed(self) -> bool:
        """Present-time reads await a peer's word on the clock."""
    @property
    def problems(self) -> list[str]:
        """All that is wrong, such as a stuck range, a sentence each."""

def log_to_stderr(level: str) -> None:
    """Has the library log from now on, at a level such as "warn". It logs nothing otherwise."""

def from_oracle(oracle: int) -> int:
    """Converts an oracle's `milliseconds << 18 | logical`, exactly."""

def to_oracle(timestamp: int, *, round_up: bool) -> int:
    """Converts back. Round a closed timestamp down, and a floor up."""

def from_hybrid(wall: int, logical: int, *, for_write: bool) -> int:
    """Converts a (wall, logical) pair, with the rounding that a write or else a read needs."""

@final
class RangeState:
    """What the store keeps with each replica's data, and sends in its snapshots. Apply each
    command to it, commit it with the command's data, and then call `Range.applied`."""

    def __new__(cls, range: int, lai: int = 0) -> Self: ...
    @property
    def range(self) -> int:
        """Whose it is."""
    @property
    def lai(self) -> int:
        """The applied LAI."""
    @property
    def closed(self) -> int:
        """What the applied commands carried."""
    @property
    def generation(self) -> int:
        """Rises with each split, freeze and merge."""
    @property
    def leaseholder(self) -> int | None:
        """Who has the latest lease, which may have expired."""
    @property
    def frozen_for(self) -> int | None:
        """The range that it is frozen to merge into."""
    def is_newer_than(self, other: RangeState) -> bool:
        """Of two ranges' states that share a key, whether this one has held it more recently."""
    def apply(self, command: Command) -> Applied:
        """Applies the next command of the range's log. After `Rejected`, skip the command's data,
        and commit the state all the same."""
    def absorb(self, merge: Command, right: RangeState) -> None:
        """Finishes the merge that was just applied, given this node's state of the right side.
        Delete that state in the same commit, and then remove its replica."""
    def __copy__(self) -> Self: ...
    def encode(self) -> bytes:
        """The bytes that every language gives."""
    @staticmethod
    def decode(data: bytes) -> RangeState:
        """Reads what this release or an earlier one wrote."""

@final
class Applied:
    """What the store does with a command that applied. If it says nothing and the command
    resolves locks, do that."""

    @property
    def written_at(self) -> int | None:
        """For a write: the timestamp of the command's data."""
    @property
    def split_off(self) -> RangeState | None:
        """For a split: the right side's state. Commit it, and then call `Range.open_right`."""
    @property
    def merged(self) -> int | None:
        """For a merge: the right side. Finish with `RangeState.absorb`."""

@final
class Command:
    """The library's part of one entry in a range's log."""

    @property
    def range(self) -> int:
        """The range whose log it belongs in."""
    @property
    def lai(self) -> int | None:
        """One that changes or renews the lease has none."""
    def encode(self) -> bytes:
        """The bytes that every language gives."""
    @staticmethod
    def decode(data: bytes) -> Command:
        """Reads what this release or an earlier one wrote."""

@final
class Lease:
    """One to acquire, or to transfer a range to."""

    def encode(self) -> bytes:
        """The bytes that every language gives."""
    @staticmethod
    def decode(data: bytes) -> Lease:
        """Reads what this release or an earlier one wrote."""

@final
class LeaseRecord:
    """One node's shared lease. The store replicates each node's, by applying requests to it in
    one order everywhere."""

    def __new__(cls, holder: int) -> Self: ...
    def apply(self, request: LeaseRequest) -> None:
        """Commit the record next, and then have every node observe it."""
    def encode(self) -> bytes:
        """The bytes that every language gives."""
    @staticmethod
    def decode(data: bytes) -> LeaseRecord:
        """Reads what this release or an earlier one wrote."""

@final
class LeaseRequest:
    """A change to a lease record."""

    @property
    def holder(self) -> int:
        """Whose record it changes."""
    def encode(self) -> bytes:
        """The bytes that every language gives."""
    @staticmethod
    def decode(data: bytes) -> LeaseRequest:
        """Reads what this release or an earlier one wrote."""

@final
class Range(Replica):
    """A replica whose store keeps a `RangeState`."""

    def write(self, timestamp: int) -> Write:
        """Starts a write at the timestamp, or just above the range's floor. Then check that its keys
        belong to the range. A retry after a rejection is a new write."""
    def applied(self, state: RangeState) -> None:
        """Reports the replica's state after one or more commands, once a storage snapshot would see
        their effects."""
    def command(self, step: Step) -> Command:
        """Makes a command, for the store to propose. With a keeper, use `Keeper.propose_step`."""
    def is_pending(self, command: Command) -> bool:
        """Whether a command may still apply, as far as this replica has applied."""
    @property
    def generation(self) -> int:
        """A store with locks reads this before it asks about a read, and serves that only from a
        storage snapshot whose state has the same."""
    def open_right(self, split: Applied) -> Range:
        """Opens the right side of a split, with this range's settings and lease."""
    def installing(self, state: RangeState) -> Snapshot:
        """Replace the replica's data in a `with` block on this. It serves nothing meanwhile, and
        after an exception until another is installed."""

@final
class Snapshot:
    """One that is being installed."""

    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, _error: object, _trace: object, /) -> None: ...

@final
class Step:
    """A command that is not a write, yet to be made."""

    @staticmethod
    def split(right: int) -> Step:
        """Splits a new range off the right end. Its id must never have been used."""
    @staticmethod
    def freeze(left: RangeState) -> Step:
        """The first step of a merge, on the right side."""
    @staticmethod
    def merge(right: RangeState) -> Step:
        """The second, on the left side, once the right is frozen."""
    @staticmethod
    def abort_merge() -> Step:
        """On the left side: no merge that has been started can apply after it."""
    @staticmethod
    def thaw(own: RangeState, left: RangeState) -> Step:
        """Ends a range's freeze, once its merge cannot apply."""
    @staticmethod
    def resolve_locks() -> Step:
        """Commits, aborts or raises locks. Closing neither moves nor rejects it."""
    @staticmethod
    def transfer(to: Lease) -> Step:
        """Hands the range over, under this lease."""
    @staticmethod
    def acquire(lease: Lease) -> Step:
        """Gives this node the lease, in a store with no keeper."""
    @staticmethod
    def renew(seconds: float) -> Step:
        """Extends a per-range lease, in a store with no keeper."""
    @staticmethod
    def supersede() -> Step:
        """Keeps any earlier proposal from applying after it, in a store with no keeper."""

@final
class Write:
    """One that is evaluating. It holds closing back until it is proposed, or its `with` block
    ends."""

    @property
    def timestamp(self) -> int:
        """The timestamp to write at. Wait for `Node.reached` before acknowledging the write."""
    @property
    def local_timestamp(self) -> int:
        """The leaseholder's clock. Store it with the value, for `Limits.retry`."""
    @property
    def was_moved(self) -> bool:
        """Whether the timestamp is above the one that was asked for."""
    def move_above(self, version: int) -> None:
        """Moves the write above a version that its key already has, unless it is there."""
    def oracle_timestamp(self) -> int:
        """The timestamp to write at, for a store that uses an oracle's. That may move the write."""
    def abort(self) -> None:
        """Gives the write up, unless it has been ended."""
    def __enter__(self) -> Self: ...
    def __exit__(self, _kind: object, _error: object, _trace: object, /) -> None: ...
    def propose(self, *, closes: bool = True) -> Command:
        """Without a keeper: takes the next LAI. Commands must reach the log in the order of their
        LAIs."""
    def submit(self) -> Submitted:
        """For an `OwnRange`'s write: call it before the entry is proposed."""

@final
class Keeper(Generic[_T]):
    """Keeps the lease of each range with its Raft leader. With `shared`, one lease covers all
    the node's ranges. Leaving a `with` block shuts it down."""

    def __new__(
        cls, node: Node, *, shared: bool = False, lease_seconds: float | None = None
    ) -> Self: ...
    def set_leader(self, range: Range, leader: int | None) -> None:
        """Says who leads the range's Raft group. Call it on every node, after opening and after each
        change."""
    def propose(self, write: Write, data: _T, *, closes: bool = True) -> None:
        """Proposes a write, which then comes out of `duties` with the data, in the right order."""
    def propose_step(self, range: Range, step: Step, data: _T) -> None:
        """The same, for any other command."""
    def duties(self) -> Pending[Duty[_T]]:
        """Iterate it in one thread or task, until the keeper has shut down. No lease is renewed
        while nobody does."""
    def try_next(self) -> Duty[_T] | None:
        """The next duty that is due, for a test that moves a `Cluster`'s time."""
    def shut_down(self) -> None:
        """Gives up every lease, so that nobody need wait for it. Keep doing the duties until they
        end."""
    def __enter__(self) -> Self: ...
    def __exit__(self, _kind: object, _error: object, _trace: object, /) -> None: ...
    @classmethod
    def __class_getitem__(cls, key: object) -> GenericAlias: ...

@final
class Duty(Generic[_T]):
    """Something for the store to do, which one of its properties gives. Do them in order. One
    that fails needs no retry and no report."""

    @property
    def command(self) -> Command | None:
        """Propose this to its range's log. Wait only until Raft has queued it."""
    @property
    def data(self) -> _T | None:
        """The store's part of that command, unless it is the keeper's own."""
    @property
    def step_down(self) -> int | None:
        """Have Raft pick another leader for this range."""
    @property
    def request(self) -> LeaseRequest | None:
        """Replicate this. It comes only where some node uses shared leases."""
    @classmethod
    def __class_getitem__(cls, key: object) -> GenericAlias: ...

@disjoint_base
class Replica:
    """This node's copy of a range, as far as reads need it. It refuses everything once it is
    removed."""

    @property
    def id(self) -> int:
        """The range's."""
    def check(self, read: int | Read, *, ignore_locks: bool = False) -> int:
        """Raises unless this replica may serve the read as a follower. Take the storage snapshot
        next, and check in it that the keys belong to the range. It gives the newest timestamp
        that the replica can serve."""
    def ready(self, read: int | Read, *, ignore_locks: bool = False) -> Pending[int]:
        """The replica's becoming able to serve the read. A wait that times out gives what `check`
        then does."""
    def route(self, read: int | Read, *, ignore_locks: bool = False) -> Pending[Permit | None]:
        """This node's being able to serve the read: as a follower, with no permit, or as
        leaseholder, once the earlier writes have applied. Otherwise it raises as a write would."""
    @property
    def closed(self) -> int:
        """The closed timestamp, or 0 if the replica can serve nothing."""
    @property
    def resolved(self) -> int:
        """That, or just below the oldest of the store's locks if that is lower."""
    def explain(self) -> Explanation:
        """The answer of `closedts explain`. It asks the transport, and blocks for up to 3 s if a
        sidecar hangs."""
    def lease_expiration(self) -> int:
        """The lease's, if this node could start a write now."""
    def configure(self, policy: str, followers: Sequence[int] = ...) -> None:
        """Changes the range's policy or followers."""
    def remove(self) -> None:
        """Forgets the replica. Call it before its data is deleted, or after a merge took that over."""

@final
class Explanation:
    """Why a replica can serve what it can."""

    @property
    def newest(self) -> int:
        """The newest timestamp that it can serve."""
    @property
    def cause(self) -> str:
        """What holds it back, as a word for programs, or "none"."""
    @property
    def sentence(self) -> str:
        """The same, for a person."""

@final
class Read:
    """One that is not just a timestamp. `Uncertainty.read_at` makes one of the present. A read
    that locks, writes or has no defined result in the past is `leaseholder_only`."""

    def __new__(
        cls, timestamp: int, *, uncertainty_limit: int = 0, leaseholder_only: bool = False
    ) -> Self: ...
    @property
    def timestamp(self) -> int:
        """The timestamp to read at."""

@final
class Uncertainty:
    """How far above its timestamp a request may find values that were written before it began.
    Keep it across the request's retries."""

    @staticmethod
    def of_transaction(first: int, max_offset: float) -> Uncertainty:
        """A transaction's, from its first timestamp."""
    @staticmethod
    def of_stamp(node: int, stamp: int, max_offset: float) -> Uncertainty:
        """That of any other request that a node stamped with its clock, from the first stamp."""
    def observed(self, node: int, reading: int) -> Self:
        """With a reading of a node's clock that was taken after the request began."""
    def read_at(self, timestamp: int) -> Read:
        """The request's read at a timestamp."""
    def limits(self, permit: Permit | None) -> Limits:
        """Those on the leaseholder, given its permit, or on a follower, given none."""

@final
class Permit:
    """Proof that the leaseholder may serve a read."""

@final
class Limits:
    """The uncertainty interval of one read on one replica."""

    @property
    def global_limit(self) -> int:
        """No value above this is uncertain."""
    def retry(self, read: int, value: int, written: int) -> int | None:
        """If a value is uncertain to a read, the timestamp to retry the read at. `written` is the
        write's `local_timestamp`."""

@final
class Request:
    """A read that has been put to the leaseholders of its ranges, so that this node can serve it
    without waiting for a tick."""

    def ready(self) -> Pending[int]:
        """This node's being able to serve it, at the timestamp that this gives. Take the storage
        snapshot next, and confirm each range in it. After an error or a timeout, send the read to
        the error's `leaseholder`."""
    def confirm(self, state: RangeState) -> Limits:
        """Checks that a range's state, as the storage snapshot has it, is of the generation that was
        asked about."""
    def confirm_own(self, range: int, reshaped: int) -> Limits:
        """The same for an `OwnRange`, given the index of its last split or merge."""
    def retry(self, timestamp: int) -> None:
        """Asks again at the timestamp that `Limits.retry` gave. Wait for `ready` again, and once the
        read is served, for `Node.reached`."""

@final
class Locks:
    """Has a node's follower reads go by the resolved timestamp. Make it before opening any
    replica. Each then resolves nothing until `set`."""

    def __new__(cls, node: Node) -> Self: ...
    def applied(
        self, range: Range, state: RangeState, changes: Sequence[Lock | LockRaised | LockEnded]
    ) -> None:
        """Takes the place of `Range.applied`, with what the commands did to locks. After
        `LocksUnknown`, call `set` with the same state."""
    def set(self, range: Range, state: RangeState, locks: Sequence[Lock]) -> None:
        """Gives a replica all of its locks, as they are in the state: after it is opened, and after
        a snapshot."""
    def applied_own(
        self, range: OwnRange, index: int, changes: Sequence[Lock | LockRaised | LockEnded]
    ) -> None:
        """Takes the place of `OwnRange.applied`. Call it before any other report with a later index."""
    def set_own(self, range: OwnRange, index: int, locks: Sequence[Lock]) -> None:
        """`set`, for an `OwnRange`. Call it after a split, a freeze, a thaw and a merge too."""

@final
class Lock:
    """An open lock. As a change, it replaces any that the key had."""

    @property
    def key(self) -> bytes:
        """Tells it from the range's other locks."""
    @property
    def transaction(self) -> int:
        """The store's name for its transaction, of up to 128 bits."""
    @property
    def timestamp(self) -> int:
        """The transaction commits at or above this. A new lock's is that of its write."""
    def __new__(cls, key: bytes, transaction: int, timestamp: int) -> Self: ...

@final
class LockRaised:
    """A transaction's record forbids it to commit below a timestamp."""

    @property
    def transaction(self) -> int:
        """The transaction."""
    @property
    def timestamp(self) -> int:
        """Its lowest commit timestamp."""
    def __new__(cls, transaction: int, timestamp: int) -> Self: ...

@final
class LockEnded:
    """A key's lock was committed or aborted."""

    @property
    def key(self) -> bytes:
        """The key."""
    def __new__(cls, key: bytes) -> Self: ...

@final
class OwnRange(Replica):
    """A replica whose store has leases and a log format of its own. Its log index serves as the
    LAI, and each report must wait until a storage snapshot would see it. An entry that hands
    keys on carries their floor, and the range's replicated state keeps the greatest."""

    def applied(self, index: int) -> None:
        """Reports entries that changed neither the lease nor the range's keys."""
    def audit(self, index: int, timestamp: int) -> None:
        """Passes a write that applied to the transport's auditor. Splits need no such call."""
    def leased(self, index: int, lease: OwnLease, floor: int) -> None:
        """Reports a new lease. The floor is the range's, with this entry's, or for a takeover the
        last lease's final expiration."""
    def renewed(self, index: int, expiration: int) -> None:
        """Reports a later expiration for the latest lease."""
    def split_off(self, index: int, right: int, right_index: int, floor: int) -> OwnRange:
        """Reports a split, with the floor that its entry carried, and gives the right side."""
    def frozen(self, index: int, floor: int) -> None:
        """Reports a freeze, with the floor that its entry carried."""
    def thawed(self, index: int) -> None:
        """Reports the end of a freeze, once its merge can no longer apply."""
    def merged(self, index: int, right: OwnRange, floor: int) -> None:
        """Reports a merge, with the right side's floor as of its freeze. It removes that replica."""
    @property
    def index(self) -> int:
        """The last that has been reported. A store with locks reads it before it asks about a read,
        and serves that only from a storage snapshot with no later merge."""
    def installing(self, state: OwnState) -> Snapshot:
        """As `Range.installing`."""
    def write(self, timestamp: int) -> Write:
        """As `Range.write`. End it with `Write.submit`."""
    def transfer(self) -> int:
        """Stops closing and serving under this lease for good. The entry that starts the next must
        carry the floor that this gives."""
    def split(self) -> Submitted:
        """Comes before a split's entry, which carries the floor."""
    def freeze(self) -> Submitted:
        """Comes before the entry that freezes a merge's right side, which carries the floor."""
    def merge(self) -> Submitted:
        """Comes before a merge's entry, on the left side."""
    def resolve_locks(self) -> int:
        """Comes before an entry that commits, aborts or raises locks. That applies only under the
        lease whose sequence this gives."""

@final
class OwnLease:
    """One of the store's leases. Its sequence rises from 1, its incarnation is that of the run
    that it is for, and it ends either at an expiration or with an epoch of
    `Node.renew_epoch`."""

    def __new__(
        cls,
        sequence: int,
        holder: int,
        incarnation: int,
        *,
        until: int | None = None,
        epoch: int | None = None,
    ) -> Self: ...

@final
class OwnState:
    """A replica as it stands on disk, or in a snapshot. The floor is 0 for keys that have never
    had a lease."""

    def __new__(
        cls, applied: int, lease: OwnLease | None, floor: int, *, frozen: bool = False
    ) -> Self: ...

@final
class Submitted:
    """An entry on its way into the log. It holds closing back until it is placed, or until the
    next lease."""

    @property
    def lease_sequence(self) -> int:
        """The only lease under which the entry may apply."""
    @property
    def floor(self) -> int:
        """For a split or a freeze: what the entry must carry."""
    def at_index(self, index: int) -> None:
        """Places the entry: it applies at this index or not at all."""
    def refused(self) -> None:
        """Places the entry: it never reached the log, and never will. A timeout does not show that."""

@final
class Router:
    """Picks where a client sends a read. It needs no node."""

    def __new__(cls) -> Self: ...
    def set_round_trip(self, node: int, seconds: float) -> None:
        """Says how far a node is."""
    def route(
        self,
        read: int | Read,
        range: int,
        leaseholder: int,
        replicas: Sequence[int],
        expected_closed: int | None,
    ) -> list[int]:
        """The nodes to try: the nearest follower that is expected to serve the read, and then the
        leaseholder."""
    def served(self, node: int, range: int) -> None:
        """A follower has served a read."""
    def refused(self, node: int, range: int) -> None:
        """A follower has not. One that keeps refusing is avoided for a while."""

@final
class Cluster:
    """Connected nodes with ids from 1, for tests. Time stands still until the test moves it. The
    policy "regional" lags by 3 s, and "global" leads."""

    def __new__(cls, nodes: int) -> Self: ...
    def node(self, id: int) -> Node:
        """The current run of a node."""
    def restart(self, id: int) -> Node:
        """A new run of a node, with no replicas."""
    def now(self) -> int:
        """The true time."""
    def advance(self, seconds: float) -> None:
        """Moves every clock on, with a tick at each 50 ms. With 0, it only delivers the messages
        between nodes."""
    def tick(self) -> None:
        """Every node closes what it can now, and all of that is delivered."""
    def partition(self, side: Sequence[int]) -> None:
        """Cuts these nodes off from the rest, in place of any earlier partition. With none, it
        heals."""
    def is_connected(self, one: int, other: int) -> bool:
        """Whether both nodes are running, and on the same side of any partition."""
    def crash(self, id: int) -> None:
        """Stops a node's transport without a word."""
    def drift_clock(self, id: int, seconds: float) -> None:
        """Moves one node's clocks ahead of the others'."""
    def set_policy(self, name: str, offset_seconds: float) -> None:
        """Adds or changes a policy, which leads the clock if the offset is positive and otherwise
        lags."""
