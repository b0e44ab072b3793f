from __future__ import annotations

from typing import Literal

from . import _native
from ._arguments import DEFAULT_TIMEOUT, Integers, Priority
from ._handles import Pending
from ._lifetime import Closing
from ._native import Receipt, RemoteRegion
from ._region import Region


class Peer(_native.Transfers, Closing):
    """A link to another engine. It works both ways, and any number of threads may share it.

    A transfer's `pieces` are rows of a local offset, a remote offset and a length. A contiguous
    array of 64-bit integers is used as it is; any other integers, or lists, are converted first.
    An "urgent" transfer overtakes "bulk" ones. `notify` reaches the peer after all the data has.
    """

    def __init__(self, native: _native.Peer, engine: object) -> None:
        self._native = native
        self._engine = engine

    @property
    def address(self) -> str:
        return self._native.address

    @property
    def transport(self) -> Literal["shm", "tcp", "ucx", "hixl"]:
        """What the link runs on. Each transfer's `Receipt.path` says more."""
        return self._native.transport

    @property
    def encrypted(self) -> bool:
        """Whether all that the link carries goes through TLS. Shared memory never does."""
        return self._native.encrypted

    def region(self, name: str, timeout: float = DEFAULT_TIMEOUT) -> RemoteRegion:
        """Looks up the peer's region called `name`."""
        return self._native.region(name, timeout)

    def start_read(
        self,
        local: Region,
        remote: RemoteRegion,
        pieces: Integers,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        notify: bytes | None = None,
        priority: Priority = "bulk",
    ) -> Pending[Receipt]:
        """Starts a `read`."""
        return Pending(
            self._native.start((False, local, remote, pieces, timeout, notify, priority)), self
        )

    def start_write(
        self,
        local: Region,
        remote: RemoteRegion,
        pieces: Integers,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        notify: bytes | None = None,
        priority: Priority = "bulk",
    ) -> Pending[Receipt]:
        """Starts a `write`. Leave the source's bytes alone until it has ended."""
        return Pending(
            self._native.start((True, local, remote, pieces, timeout, notify, priority)), self
        )

    def notify(self, payload: bytes, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Gives the peer a notification with no data, and waits until it has arrived."""
        self._native.notify(payload, timeout)

    def check(self) -> None:
        """Raises what ended the link, if this end knows it to have ended."""
        self._native.check()

    def close(self) -> None:
        """Closes the link, and fails its transfers."""
        self._native.close()

    def __repr__(self) -> str:
        return f"<xlane.Peer at {self.address}, by {self.transport}>"
