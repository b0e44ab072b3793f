"""Lets asyncio wait for handles, with one descriptor for each loop and no thread."""

from __future__ import annotations

import asyncio
import itertools
import weakref

from . import _native

_tokens = itertools.count()


class _Waiters:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _native.Bell()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for token in self.bell.take():
            future = self.futures.get(token)
            if future is not None and not future.done():
                future.set_result(None)


# A loop holds its own waiters, through its reader.
_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Waiters]]
_by_loop = weakref.WeakKeyDictionary()


async def ended(handle: _native.Handle) -> None:
    if handle.ends_within(0):
        return
    loop = asyncio.get_running_loop()
    waiters = _by_loop[loop]() if loop in _by_loop else None
    if waiters is None:
        waiters = _Waiters(loop)
        _by_loop[loop] = weakref.ref(waiters)
    token = next(_tokens)
    waiters.futures[token] = loop.create_future()
    try:
        handle.ring_at_end(waiters.bell, token)
        await waiters.futures[token]
    finally:
        del waiters.futures[token]
