"""What passes between the scheduler and its workers in one step of the engine."""

from __future__ import annotations

from dataclasses import dataclass, field

from ._ticket import Ticket


@dataclass(frozen=True)
class Offer:
    request: str
    ticket: Ticket
    blocks: list[int]


@dataclass(frozen=True)
class Load:
    request: str
    ticket: Ticket
    blocks: list[int]
    skipped: int
    """How many of the prompt's blocks come before these, and are here already."""


@dataclass
class Plan:
    """Goes to every worker."""

    offers: list[Offer] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    cancels: list[str] = field(default_factory=list)
    wanted: dict[Ticket, bool] = field(default_factory=dict)
    """Leases at prefill to renew from now on, or else to release."""


@dataclass
class Progress:
    """Comes from each worker. vLLM acts on a request once all of them have named it."""

    sent: set[str] = field(default_factory=set)
    """Requests whose lease has ended."""
    loaded: set[str] = field(default_factory=set)
    """Requests whose load has ended, well or not."""
    failed: set[str] = field(default_factory=set)
    failed_blocks: set[int] = field(default_factory=set)
