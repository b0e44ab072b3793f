"""Renews and releases decode's leases at prefill.

Each prefill worker is served by a thread of its own for as long as there is work for it. So neither
a long step here nor a frozen prefill lets another lease run out.
"""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass

from .._cluster import Cluster
from .._errors import Error, ExpiredError, NotFoundError
from ._handshake import link
from ._log import log
from ._ticket import Endpoint, Ticket

_RENEWALS_PER_LEASE = 4
_RETRY_SECONDS = 0.05


@dataclass
class _Errand:
    renew_every: float | None
    """None for a release."""
    retry_until: float
    due: float | None = 0.0
    """None once it is over."""


class Keeper:
    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self._changed = threading.Condition()
        self._errands: dict[Endpoint, dict[str, _Errand]] = {}

    def want(self, ticket: Ticket, wanted: bool) -> None:
        """Keeps renewing the ticket's leases, or else releases them. Does not wait."""
        every = max(ticket.seconds / _RENEWALS_PER_LEASE, _RETRY_SECONDS) if wanted else None
        with self._changed:
            for worker in ticket.workers:
                if worker not in self._errands:
                    self._errands[worker] = {}
                    threading.Thread(
                        target=self._serve, args=(worker,), name="xlane-leases", daemon=True
                    ).start()
                self._errands[worker][ticket.key] = _Errand(every, time.monotonic() + self._timeout)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            for errands in self._errands.values():
                errands.clear()
            self._changed.notify_all()

    def _serve(self, worker: Endpoint) -> None:
        while due := self._await_due(worker):
            try:
                link(self._cluster, worker, self._timeout)
                while due:
                    key, errand = due[-1]
                    errand.due = self._run(worker, key, errand)
                    due.pop()
            except Error as error:
                # A lease that cannot be released expires, and a load reports its own failure.
                log.debug("xlane cannot tend its leases at %s: %s", worker.address, error)
                for _, errand in due:
                    errand.due = _next_renewal(errand)

    def _await_due(self, worker: Endpoint) -> list[tuple[str, _Errand]]:
        """Empty once none is left, and then the next errand gets a new thread."""
        with self._changed:
            while True:
                errands = self._errands[worker]
                times = {
                    key: errand.due for key, errand in errands.items() if errand.due is not None
                }
                if not times:
                    del self._errands[worker]
                    return []
                self._errands[worker] = {key: errands[key] for key in times}
                now = time.monotonic()
                if due := [(key, errands[key]) for key, at in times.items() if at <= now]:
                    return due
                self._changed.wait(min(times.values()) - now)

    def _run(self, worker: Endpoint, key: str, errand: _Errand) -> float | None:
        """Gives the time when it is due again."""
        ask = self._cluster.renew if errand.renew_every else self._cluster.release
        try:
            ask(worker.id, key, self._timeout)
        except ExpiredError:
            return None
        except NotFoundError:
            # The ticket has overtaken its offer.
            if not errand.renew_every and time.monotonic() < errand.retry_until:
                return time.monotonic() + _RETRY_SECONDS
        return _next_renewal(errand)


def _next_renewal(errand: _Errand) -> float | None:
    return None if errand.renew_every is None else time.monotonic() + errand.renew_every
