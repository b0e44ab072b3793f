"""Move KV caches between the processes and hosts of an LLM service.

An `Engine` moves bytes between regions of memory. A `Cluster` on top of it moves the layers and
blocks of typed caches, under leases. A `Heap` gives the ranks of a job symmetric arrays and
collectives. A `Queue` runs work that a `Scheduler` can suspend for more urgent work. Times are in
seconds, and failures are subclasses of `Error`.
"""

from ._atomics import Atomic, Lock
from ._cache import Cache, Part
from ._cluster import Cluster
from ._engine import Engine
from ._errors import (
    AlreadyExistsError,
    CancelledError,
    ClosedError,
    DeviceError,
    DisconnectedError,
    Error,
    ExpiredError,
    ForkedError,
    InvalidArgumentError,
    LimitExceededError,
    MismatchError,
    NotFoundError,
    OutOfBoundsError,
    OutOfMemoryError,
    PermissionDeniedError,
    ProtocolError,
    RevokedError,
    StaleError,
    StuckError,
    TimeoutError,
    UnauthenticatedError,
    UnconfirmedError,
    UnreachableError,
    UnsupportedError,
    VersionMismatchError,
    WrongTypeError,
)
from ._handles import Layers, Lease, Pending, Transfer
from ._heap import Heap, unique_id
from ._metrics import MetricsServer, metrics, serve_metrics
from ._native import Array, Receipt, RemoteRegion, __version__
from ._peer import Peer
from ._queue import Hints, Queue, Scheduler
from ._region import Region, pooled
from ._remote import Key, Remote
from ._reports import (
    Accepted,
    Event,
    LayersArrived,
    LeaseReport,
    LinkInfo,
    PhaseStats,
    Report,
    Request,
)
from ._spec import CacheSpec, Tensor
from ._team import Team

__all__ = [
    "Accepted",
    "AlreadyExistsError",
    "Array",
    "Atomic",
    "Cache",
    "CacheSpec",
    "CancelledError",
    "ClosedError",
    "Cluster",
    "DeviceError",
    "DisconnectedError",
    "Engine",
    "Error",
    "Event",
    "ExpiredError",
    "ForkedError",
    "Heap",
    "Hints",
    "InvalidArgumentError",
    "Key",
    "Layers",
    "LayersArrived",
    "Lease",
    "LeaseReport",
    "LimitExceededError",
    "LinkInfo",
    "Lock",
    "MetricsServer",
    "MismatchError",
    "NotFoundError",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "Part",
    "Peer",
    "Pending",
    "PermissionDeniedError",
    "PhaseStats",
    "ProtocolError",
    "Queue",
    "Receipt",
    "Region",
    "Remote",
    "RemoteRegion",
    "Report",
    "Request",
    "RevokedError",
    "Scheduler",
    "StaleError",
    "StuckError",
    "Team",
    "Tensor",
    "TimeoutError",
    "Transfer",
    "UnauthenticatedError",
    "UnconfirmedError",
    "UnreachableError",
    "UnsupportedError",
    "VersionMismatchError",
    "WrongTypeError",
    "__version__",
    "metrics",
    "pooled",
    "serve_metrics",
    "unique_id",
]
