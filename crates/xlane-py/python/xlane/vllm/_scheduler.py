"""The half in vLLM's scheduler: it decides what is offered, loaded and released, and does no I/O.

Prefill does not know how many ranks will read its blocks. So no pull ends a lease: decode releases
it, once, when none of its requests has a use for it any more.
"""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Callable, Protocol

from .._errors import Error
from ._log import log
from ._step import Load, Offer, Plan
from ._ticket import Endpoint, Ticket


class Request(Protocol):
    """What is needed of vLLM's."""

    request_id: str
    num_prompt_tokens: int
    kv_transfer_params: Any


@dataclass
class _Claim:
    ticket: Ticket
    checked: bool = False
    loading: bool = False


class Scheduler:
    def __init__(
        self,
        *,
        engine: str,
        block_tokens: int,
        lease: float,
        sends: bool,
        receives: bool,
        digest: Callable[[Any], str],
    ) -> None:
        self.workers: tuple[Endpoint, ...] = ()
        """This instance's own, once they have started."""
        self._engine = engine
        self._block_tokens = block_tokens
        self._lease = lease
        self._sends = sends
        self._receives = receives
        self._digest = digest
        self._plan = Plan()
        self._claims: dict[str, _Claim] = {}
        # The samples of a request with `n` above 1 share a ticket.
        self._claimants: Counter[Ticket] = Counter()

    def arrived(self, request: Request) -> None:
        """From now on its lease is renewed, however long it waits for blocks here."""
        if not _asks(request, "do_remote_prefill"):
            return
        try:
            ticket = Ticket.from_params(request.kv_transfer_params)
        except Error as error:
            log.warning("xlane loads nothing for %s: %s", request.request_id, error)
            return
        self._claims[request.request_id] = _Claim(ticket)
        self._claimants[ticket] += 1
        self._plan.wanted[ticket] = True

    def loadable(self, request: Request, cached: int) -> int:
        """How many tokens can be loaded after the `cached` ones, which fill whole blocks."""
        claim = self._claims.get(request.request_id)
        if claim is None:
            return 0
        if not claim.checked and (objection := self._objection(request, claim.ticket)):
            log.warning("xlane loads nothing for %s: %s", request.request_id, objection)
            self._drop(request.request_id)
            return 0
        claim.checked = True
        missing = request.num_prompt_tokens - cached
        # vLLM computes the last token in any case.
        return missing if missing > 1 else 0

    def allocated(self, request: Request, blocks: Sequence[int], to_load: int) -> None:
        """It has `blocks` from its first token on, and awaits its last `to_load` tokens."""
        claim = self._claims.get(request.request_id)
        if claim is None:
            return
        if not to_load:
            self._drop(request.request_id)
            return
        skipped = (request.num_prompt_tokens - to_load) // self._block_tokens
        empty = self._of_prompt(request, blocks)[skipped:]
        self._plan.loads.append(Load(request.request_id, claim.ticket, empty, skipped))
        claim.loading = True

    def loaded(self, requests: Iterable[str]) -> None:
        """Every worker has ended these loads. One that failed is not tried again."""
        for request in requests:
            self._drop(request)

    def finished(
        self, request: Request, blocks: Sequence[int], completed: bool
    ) -> dict[str, Any] | None:
        """Gives the params for decode if the blocks are offered, and so must not be freed yet."""
        claim = self._claims.get(request.request_id)
        if claim is not None and claim.loading:
            self._plan.cancels.append(request.request_id)
        else:
            self._drop(request.request_id)

        if not completed or not _asks(request, "do_remote_decode"):
            return None
        if not self._sends:
            log.warning("xlane offers nothing for %s: kv_role is kv_consumer", request.request_id)
            return None
        ticket = Ticket(self.workers, uuid.uuid4().hex, self._digest(request), self._lease)
        offer = Offer(request.request_id, ticket, self._of_prompt(request, blocks))
        self._plan.offers.append(offer)
        return ticket.to_params(self._engine, request.request_id, offer.blocks)

    def has_plan(self) -> bool:
        """Whether the engine must take a step, even with no request left."""
        return self._plan != Plan()

    def take_plan(self) -> Plan:
        plan, self._plan = self._plan, Plan()
        return plan

    def _objection(self, request: Request, ticket: Ticket) -> str | None:
        if not self._receives:
            return "kv_role is kv_producer"
        if ticket.prompt != self._digest(request):
            return "its kv_transfer_params were made for another prompt"
        return None

    def _of_prompt(self, request: Request, blocks: Sequence[int]) -> list[int]:
        return list(blocks[: -(-request.num_prompt_tokens // self._block_tokens)])

    def _drop(self, request: str) -> None:
        claim = self._claims.pop(request, None)
        if claim is None:
            return
        self._claimants[claim.ticket] -= 1
        if not self._claimants[claim.ticket]:
            del self._claimants[claim.ticket]
            self._plan.wanted[claim.ticket] = False


def _asks(request: Request, flag: str) -> bool:
    params = request.kv_transfer_params
    return isinstance(params, dict) and bool(params.get(flag))
