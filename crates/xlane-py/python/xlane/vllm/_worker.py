"""The half in each of vLLM's workers: it owns an engine, and carries out the scheduler's plans."""

from __future__ import annotations

import secrets
from collections.abc import Mapping

from .._cluster import Cluster
from .._engine import Engine
from .._errors import StuckError
from .._handles import Lease
from .._lifetime import Closing
from .._metrics import serve_metrics
from ._handshake import Handshakes
from ._keeper import Keeper
from ._layout import Layout
from ._loader import Loader
from ._log import log
from ._settings import Settings
from ._step import Plan, Progress
from ._ticket import ID_BITS, Endpoint


class Worker(Closing):
    """`traits` are what a peer must share with it, besides the layout's."""

    def __init__(self, settings: Settings, layout: Layout, traits: Mapping[str, object]) -> None:
        self._engine = Engine(settings.listen, settings.transport, advertise=settings.advertise)
        self._cluster = Cluster(self._engine, secrets.randbits(ID_BITS))
        self._cache = self._cluster.register(0, layout.spec, layout.tensors)
        self._layout = layout
        self._leases: dict[str, Lease] = {}
        handshakes = Handshakes(self._cluster, {**traits, **layout.traits()}, settings.timeout)
        self._loader = Loader(self._cluster, self._cache, layout, handshakes, settings.timeout)
        self._keeper = Keeper(self._cluster, settings.timeout)
        self.endpoint = Endpoint(self._cluster.address, self._cluster.id)
        self._metrics = serve_metrics(settings.metrics) if settings.metrics else None
        if self._metrics is not None:
            log.info("xlane has metrics at http://%s/metrics", self._metrics.address)

    def begin_step(self, plan: Plan) -> None:
        """Comes before the model runs, so that no peer has to wait for that."""
        for offer in plan.offers:
            part = self._cache.blocks(self._layout.pages(offer.blocks))
            self._leases[offer.request] = self._cluster.offer(
                offer.ticket.key, part, offer.ticket.seconds
            )
        if self._layout.spec.rank == 0:
            for ticket, wanted in plan.wanted.items():
                self._keeper.want(ticket, wanted)
        for load in plan.loads:
            self._loader.add(load)
        for request in plan.cancels:
            self._loader.cancel(request)

    def end_step(self) -> Progress:
        """Starts the loads that can start, and says what has ended since the last step."""
        progress = Progress()
        self._loader.advance(progress)
        progress.sent = {request for request, lease in self._leases.items() if lease.done()}
        for request in progress.sent:
            report = self._leases.pop(request).wait()
            if isinstance(report.error, StuckError):
                raise report.error
            if report.end == "expired":
                log.warning(
                    "xlane frees the blocks of %s: their lease has expired",
                    request,
                )
        return progress

    def close(self) -> None:
        self._keeper.close()
        self._engine.close()
        if self._metrics is not None:
            self._metrics.close()
