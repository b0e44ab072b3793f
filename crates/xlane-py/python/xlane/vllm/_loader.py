"""Decode's loads. They advance once a step, and never wait for a peer."""

from __future__ import annotations

import time
from concurrent.futures import Future
from dataclasses import dataclass

from .._cache import Cache
from .._cluster import Cluster
from .._errors import DisconnectedError, NotFoundError, StuckError
from .._handles import Transfer
from .._remote import Remote
from ._handshake import Handshakes
from ._layout import Layout
from ._log import log
from ._step import Load, Progress
from ._ticket import Endpoint

_RETRY_SECONDS = 0.005


@dataclass(eq=False)
class _Share:
    """The heads that come from one prefill worker."""

    source: Endpoint
    handshake: Future[None] | None = None
    transfer: Transfer | None = None
    not_before: float = 0.0


@dataclass
class _Loading:
    load: Load
    retry_until: float
    missing: list[_Share] | None = None
    cancelled: bool = False


class Loader:
    def __init__(
        self, cluster: Cluster, cache: Cache, layout: Layout, handshakes: Handshakes, timeout: float
    ) -> None:
        self._cluster = cluster
        self._cache = cache
        self._layout = layout
        self._handshakes = handshakes
        self._timeout = timeout
        self._loads: dict[str, _Loading] = {}
        self._proven: set[Endpoint] = set()

    def add(self, load: Load) -> None:
        self._loads[load.request] = _Loading(load, time.monotonic() + self._timeout)

    def cancel(self, request: str) -> None:
        if request in self._loads:
            self._loads[request].cancelled = True

    def advance(self, progress: Progress) -> None:
        """Each load is reported once, when nothing more can land in its blocks."""
        for request, loading in list(self._loads.items()):
            try:
                if not loading.cancelled and not self._has_arrived(loading):
                    continue
            except StuckError:
                # vLLM cannot be told never to use a block again, so it has to stop.
                raise
            except Exception as error:
                log.error("xlane could not load %s: %s", request, error)
                progress.failed.add(request)
                progress.failed_blocks.update(loading.load.blocks)
            for share in loading.missing or ():
                _stop(share.transfer)
            progress.loaded.add(request)
            del self._loads[request]

    def _has_arrived(self, loading: _Loading) -> bool:
        if loading.missing is None:
            workers = loading.load.ticket.workers
            loading.missing = [_Share(workers[n]) for n in self._layout.spec.sources(len(workers))]
        for share in list(loading.missing):
            if self._advance_share(loading, share):
                loading.missing.remove(share)
        return not loading.missing

    def _advance_share(self, loading: _Loading, share: _Share) -> bool:
        now = time.monotonic()
        if share.transfer is None:
            if now < share.not_before:
                return False
            share.handshake = share.handshake or self._handshakes.start(share.source)
            if not share.handshake.done():
                return False
            share.handshake.result()
        try:
            share.transfer = share.transfer or self._pull(loading.load, share.source)
            if not share.transfer.done():
                return False
            receipt = share.transfer.wait()
        except (NotFoundError, DisconnectedError) as error:
            # A ticket leaves prefill one step before its offer is made, and so may overtake it.
            # And a link may be lost although the worker lives: a new handshake will tell.
            if now > loading.retry_until:
                raise
            if isinstance(error, DisconnectedError):
                self._handshakes.forget(share.source)
            share.handshake, share.transfer, share.not_before = None, None, now + _RETRY_SECONDS
            return False
        if share.source not in self._proven:
            self._proven.add(share.source)
            log.info(
                "xlane has made its first load from %s, by the path %r",
                share.source.address,
                receipt.path,
            )
        return True

    def _pull(self, load: Load, source: Endpoint) -> Transfer:
        tokens = self._layout.tokens(load.skipped, len(load.blocks))
        return self._cluster.pull(
            Remote.key(source.id, load.ticket.key, tokens=tokens),
            self._cache.blocks(self._layout.pages(load.blocks)),
            self._timeout,
            reshard=True,
            keep_lease=True,
        )


def _stop(transfer: Transfer | None) -> None:
    if transfer is not None:
        transfer.cancel()
        error = transfer.report().error
        if isinstance(error, StuckError):
            raise error
