"""What a cluster tells its user. The extension module makes these, and more fields may come."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Union

from ._errors import Error
from ._native import Receipt
from ._remote import Key

Role = Literal["prompt", "decoder", "mix"]


@dataclass(frozen=True)
class LinkInfo:
    """A link as it stood at one moment; as an event, one that came up, is closing or has ended."""

    peer: int | None
    """The peer's cluster id, once it has said who it is."""
    role: Role | None
    address: str
    state: Literal["init", "link", "idle", "serving", "unlink", "error", "destroyed"]
    open_requests: int
    error: Error | None


@dataclass(frozen=True)
class Request:
    """A pull or a push, as one of its two clusters sees it."""

    id: int
    peer: int
    operation: Literal["pull", "push"]
    asked_here: bool
    key: Key | None
    cache: int | None
    """This cluster's cache. None for ranges of regions, and for a request that it refused."""
    blocks: list[int]


@dataclass(frozen=True)
class Accepted:
    """A peer's request has passed its checks. No data has moved yet."""

    request: Request


@dataclass(frozen=True)
class LayersArrived:
    """Layers of the request with this id have arrived here."""

    request: int
    layers: range


@dataclass(frozen=True)
class Report:
    """A request has ended, and no longer touches this cluster's memory. Each has exactly one."""

    request: Request
    receipt: Receipt | None
    error: Error | None
    untrusted_blocks: list[int]
    """All the blocks here that a failed request was to fill."""


@dataclass(frozen=True)
class LeaseReport:
    """A lease has ended, and its blocks are the owner's again. Each has exactly one."""

    key: Key
    cache: int
    blocks: list[int]
    reservation: bool
    end: Literal["released", "filled", "expired", "withdrawn", "failed"]
    error: Error | None
    untrusted_blocks: list[int]
    """All the blocks of a reservation that was not filled."""


Event = Union[LinkInfo, Accepted, LayersArrived, Report, LeaseReport]


@dataclass(frozen=True)
class PhaseStats:
    """The figures for one phase of the work with one peer. Times are in seconds."""

    count: int
    errors: int
    bytes: int
    min: float
    max: float
    total: float
    p50: float
    p90: float
    p99: float
