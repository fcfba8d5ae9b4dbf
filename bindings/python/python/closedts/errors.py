"""One exception for each way in which a call can fail."""

from typing import ClassVar


class Error(Exception):
    """Any failure of the library's."""

    #: The same number as in C and Go.
    code: ClassVar[int]
    #: The range that is in the way, in a call about several.
    range: int | None = None
    #: Where to send the request.
    leaseholder: int | None = None
    #: The newest timestamp that the replica can serve.
    newest: int = 0
    #: A LAI that will suffice.
    lai: int = 0


class TimedOut(Error, TimeoutError):
    """What is awaited has not happened yet."""

    code = 1


class Ended(Error):
    """There will be no more: the keeper has shut down, or the watch named no range."""

    code = 2


class NotClosed(Error):
    """No promise here reaches the read. `newest` is the newest that the replica can serve."""

    code = 3


class Behind(Error):
    """One does, at a LAI that the replica has not applied. It comes with `newest` and `lai`."""

    code = 4


class Locked(Error):
    """A transaction could still commit at or below the read. It comes with `newest`."""

    code = 5


class NoReplica(Error):
    """The node has no replica of the range, or one whose snapshot is half installed."""

    code = 6


class LeaseholderOnly(Error):
    """Only the leaseholder can serve this kind of read."""

    code = 7


class ClockNotTrusted(Error):
    """This node's clock may be wrong. Fail the request, and do not send it on with this node's
    stamp."""

    code = 8


class NotLeaseholder(Error):
    """Send the request to `leaseholder`, which has the lease."""

    code = 9


class NoLease(Error):
    """No valid lease covers the request. With a keeper, try again soon."""

    code = 10


class LeaseChanging(Error):
    """The lease is changing hands. Try again soon."""

    code = 11


class Frozen(Error):
    """The range is frozen for a merge."""

    code = 12


class RangeChanged(Error):
    """The range's keys or lease changed. Find the keys' range again, and start over."""

    code = 13


class TooFarAhead(Error):
    """The timestamp is further in the future than an honest one can be. Fail the request."""

    code = 14


class Busy(Error):
    """A queue or a table is at its limit."""

    code = 15


class KeeperStopped(Error):
    """The keeper has shut down."""

    code = 16


class Unreachable(Error):
    """The leaseholder cannot be asked to close a timestamp. Send the read to `leaseholder`."""

    code = 17


class Rejected(Error):
    """The command or the lease request does not apply, on any replica. Skip its data."""

    code = 18


class BrokenPromise(Error):
    """The command writes where its range has promised not to. The store has a bug, or is
    corrupt."""

    code = 19


class RightSideBehind(Error):
    """Apply more of the right side's log, and then the merge again."""

    code = 20


class MergeRefused(Error):
    """That step of a merge cannot be proposed now."""

    code = 21


class LeaseStillValid(Error):
    """The lease of `leaseholder` has not expired, or has yet to be revoked."""

    code = 22


class LocksUnknown(Error):
    """Give the replica all of its locks."""

    code = 23


class Malformed(Error, ValueError):
    """The bytes are not what they should encode."""

    code = 24


class TransportFailed(Error):
    """The transport cannot start. The message says why."""

    code = 25


class InvalidArgument(Error, ValueError):
    """An argument is null, released, of the wrong kind or out of range."""

    code = 26


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def _new(
    code: int, message: str, range: int | None, leaseholder: int | None, newest: int, lai: int
) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.range, error.leaseholder, error.newest, error.lai = range, leaseholder, newest, lai
    return error
