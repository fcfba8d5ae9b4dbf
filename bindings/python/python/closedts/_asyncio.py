"""Waits on asyncio. Each loop watches one descriptor, for any number of them."""

import asyncio
import itertools
import weakref
from typing import TypeVar

from ._native import Pending, _Poller
from .errors import Ended

T = TypeVar("T")

_tokens = itertools.count()
_wakeups: (
    "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, tuple[_Poller, dict[int, asyncio.Event]]]"
)
_wakeups = weakref.WeakKeyDictionary()


def _wake(poller: _Poller, events: dict[int, asyncio.Event]) -> None:
    for token in poller.take():
        if token in events:
            events[token].set()


async def wait(pending: "Pending[T]", timeout: float | None) -> T:
    loop = asyncio.get_running_loop()
    if loop not in _wakeups:
        poller, events = _wakeups[loop] = (_Poller(), {})
        loop.add_reader(poller.fileno(), _wake, poller, events)
    poller, events = _wakeups[loop]
    token = next(_tokens)
    woken = events[token] = asyncio.Event()
    try:
        async with asyncio.timeout(timeout) as deadline:
            while (ready := pending._poll(poller, token)) is None:
                await woken.wait()
                woken.clear()
            return ready[0]
    except TimeoutError:
        if not deadline.expired():
            raise
    finally:
        del events[token]
    # It says what is in the way.
    return pending.wait(0)


async def wait_for_item(pending: "Pending[T]") -> T:
    try:
        return await wait(pending, None)
    except Ended:
        raise StopAsyncIteration from None
