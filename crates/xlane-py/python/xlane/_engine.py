from __future__ import annotations

import weakref
from typing import Any, Literal

from . import _arguments, _logs, _native
from ._arguments import DEFAULT_TIMEOUT, Access
from ._handles import Pending
from ._lifetime import Closing, close_at_exit
from ._peer import Peer
from ._region import Region


class Engine(Closing):
    """Listens on one port, holds regions, and moves bytes between them and its peers'.

    `listen` is where it listens; port 0 takes any free one. `advertise` is the address that it
    gives out, if that differs. Peers must hold the same `secret`: by default `XLANE_SECRET`, or
    else a file that is made for each user. `threads` move bytes, by default one for each core up
    to 8. A peer that is silent for `peer_timeout` is disconnected. As a `transport`, "ucx" (for
    host memory) or "hixl" (for that of Ascend NPUs) has to be asked for at both ends.

    `tls` encrypts TCP links, and peers must choose alike. By default it is off, unless `XLANE_TLS`
    is 1. `transport`, `threads` and `peer_timeout` too come from variables when they are left out:
    `XLANE_TRANSPORT`, `XLANE_THREADS` and `XLANE_PEER_TIMEOUT`. The transport is otherwise "auto".
    """

    def __init__(
        self,
        listen: str = "127.0.0.1:0",
        transport: Literal["auto", "shm", "tcp", "ucx", "hixl"] | None = None,
        *,
        advertise: str | None = None,
        secret: str | bytes | None = None,
        tls: bool | None = None,
        threads: int | None = None,
        peer_timeout: float | None = None,
        caller_path: Literal["auto", "cma", "ring"] = "auto",
        device_path: Literal["auto", "ipc", "staged"] = "auto",
    ) -> None:
        _logs.start()
        self._native = _native.Engine(
            _arguments.instance("listen", listen, str),
            advertise,
            _arguments.credentials(secret, tls),
            None if threads is None else _arguments.natural("threads", threads),
            peer_timeout,
            (transport, caller_path, device_path),
        )
        self._regions: set[Region] = set()
        self._clusters: weakref.WeakSet[Closing] = weakref.WeakSet()
        close_at_exit(self)

    @property
    def address(self) -> str:
        """What peers connect to, as "host:port"."""
        return self._native.address

    def alloc(
        self, name: str, nbytes: int, *, access: Access = "read_write", device: str = "host"
    ) -> Region:
        """A zeroed region. On the host it is pooled, the fastest kind for peers on this host.

        `access` is what peers may do with it.
        """
        nbytes = _arguments.natural("nbytes", nbytes)
        return self._keep(self._native.alloc(name, nbytes, access, device))

    def register(self, name: str, memory: Any, *, access: Access = "read_write") -> Region:
        """A region over the caller's `memory`: any writable, contiguous buffer or DLPack tensor.

        Nothing is copied. The region keeps `memory` alive, and it must not be resized meanwhile.
        """
        return self._keep(self._native.register(name, _native.borrow(memory), access))

    def connect(self, address: str, timeout: float = DEFAULT_TIMEOUT) -> Peer:
        """A new link to the engine at "host:port". It fails at once if nothing listens there."""
        return self.start_connect(address, timeout).wait()

    def start_connect(self, address: str, timeout: float = DEFAULT_TIMEOUT) -> Pending[Peer]:
        """Starts a `connect`."""
        handle = self._native.start_connect(_arguments.instance("address", address, str), timeout)
        return Pending(handle, self, lambda native: Peer(native, self))

    def peers(self) -> list[Peer]:
        """The links that are up, whichever end made them."""
        return [Peer(native, self) for native in self._native.peers()]

    def notifications(self, timeout: float = 0.0) -> list[tuple[str, bytes]]:
        """Waits for a notification, and takes all that have come, each with its sender's address.

        The list is empty at the timeout.
        """
        return self._native.notifications(timeout)

    def stats(self) -> dict[str, int]:
        """Counts since it started, and of what is open now."""
        return self._native.stats()

    def close(self) -> None:
        """Closes its cluster, links and regions, and ends its threads."""
        for cluster in list(self._clusters):
            cluster.close()
        self._native.close()
        for region in list(self._regions):
            region.close()

    def __repr__(self) -> str:
        return f"<xlane.Engine at {self.address}>"

    def _keep(self, native: _native.Region) -> Region:
        # Were the reference strong, a dropped engine would wait for the cycle collector.
        regions = weakref.ref(self._regions)
        region = Region(native, lambda closed: (regions() or set()).discard(closed))
        self._regions.add(region)
        return region
