"""Linking with a prefill worker, and making sure that its cache means the same as ours."""

from __future__ import annotations

import json
import threading
import uuid
from collections.abc import Mapping
from concurrent.futures import Future

from .._cluster import Cluster
from .._errors import InvalidArgumentError, StaleError
from ._ticket import Endpoint

_CARD = "vllm/card"
_CARD_BYTES = 65_536


def link(cluster: Cluster, worker: Endpoint, timeout: float) -> None:
    if cluster.link(worker.address, timeout) != worker.id:
        raise StaleError(f"the prefill at {worker.address} has restarted since it computed this")


class Handshakes:
    """Every worker shows a card, its `traits` as JSON, and reads its peers' before it pulls."""

    def __init__(self, cluster: Cluster, traits: Mapping[str, object], timeout: float) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self._made: dict[Endpoint, Future[None]] = {}
        card = json.dumps(traits, default=str).encode()
        self._traits: dict[str, object] = json.loads(card)
        cluster.engine.alloc(_CARD, _CARD_BYTES, access="read").write(0, card.ljust(_CARD_BYTES))

    def start(self, worker: Endpoint) -> Future[None]:
        """Does not wait. Callers share one that is under way, or that has succeeded."""
        self._made = {each: made for each, made in self._made.items() if not _has_failed(made)}
        if worker not in self._made:
            made = self._made[worker] = Future()
            threading.Thread(
                target=self._run, args=(worker, made), name="xlane-link", daemon=True
            ).start()
        return self._made[worker]

    def forget(self, worker: Endpoint) -> None:
        """Its link is lost."""
        if worker in self._made and self._made[worker].done():
            del self._made[worker]

    def _run(self, worker: Endpoint, made: Future[None]) -> None:
        try:
            # Linking comes second, as it proves that the card was this worker's, not a successor's.
            theirs = self._read_card(worker)
            link(self._cluster, worker, self._timeout)
            self._compare(worker, theirs)
        except Exception as error:
            made.set_exception(error)
        else:
            made.set_result(None)

    def _read_card(self, worker: Endpoint) -> dict[str, object]:
        engine, timeout = self._cluster.engine, self._timeout
        with engine.alloc(f"{_CARD}/{uuid.uuid4()}", _CARD_BYTES, access="none") as card:
            with engine.connect(worker.address, timeout) as peer:
                peer.read(card, peer.region(_CARD, timeout), [(0, 0, _CARD_BYTES)], timeout)
            return dict(json.loads(card.read()))

    def _compare(self, worker: Endpoint, theirs: Mapping[str, object]) -> None:
        ours = self._traits
        differences = [
            f"{name} is {theirs.get(name)!r} there and {ours.get(name)!r} here"
            for name in {**ours, **theirs}
            if theirs.get(name) != ours.get(name)
        ]
        if differences:
            raise InvalidArgumentError(
                f"the prefill at {worker.address} does not match: {'; '.join(differences)}"
            )


def _has_failed(made: Future[None]) -> bool:
    return made.done() and made.exception() is not None
