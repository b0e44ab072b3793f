"""Work that is under way. It goes on to its end or its timeout even if its handle is dropped."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Generator
from typing import Any, Callable, Generic, Protocol, TypeVar, cast

from . import _arguments, _awaiting, _native
from ._arguments import DEFAULT_TIMEOUT
from ._errors import TimeoutError, WrongTypeError
from ._lifetime import Closing
from ._native import Receipt
from ._remote import Key
from ._reports import LeaseReport, Report

T = TypeVar("T")


class Pending(Generic[T]):
    """An operation that can be polled, waited for, cancelled, or awaited under asyncio.

    Ctrl-C during `wait`, or cancelling the task that awaits it, cancels the operation.
    """

    def __init__(
        self,
        handle: _native.Handle,
        owner: object,
        convert: Callable[[Any], T] = lambda value: value,
    ) -> None:
        self._handle = handle
        self._owner = owner
        self._convert = convert

    def done(self, within: float = 0.0) -> bool:
        """Whether it has ended, well or not, after waiting at most `within` seconds."""
        return self._handle.ends_within(within)

    def wait(self) -> T:
        """Waits until it has ended, which is by its timeout, and gives its result or raises."""
        return self._convert(self._ending())

    def cancel(self) -> None:
        """Stops it, unless it has ended. When this returns, it no longer uses local memory."""
        self._handle.cancel()

    def __await__(self) -> Generator[Any, None, T]:
        try:
            yield from _awaiting.ended(self._handle).__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self.wait()

    def _ending(self) -> Any:
        try:
            self._handle.ends_within(math.inf)
        except BaseException:
            self.cancel()
            raise
        return self._handle.ending()


def _receipt(report: Report) -> Receipt:
    if report.error is not None:
        raise report.error
    return cast(Receipt, report.receipt)


class Transfer(Pending[Receipt]):
    """A pull or a push between caches."""

    def __init__(self, id: int, handle: _native.Handle, cluster: object) -> None:
        super().__init__(handle, cluster, _receipt)
        self.id = id
        """Its `Request.id` in this cluster's events."""

    def report(self) -> Report:
        """Waits until it has ended, and says how, with the blocks that cannot be trusted."""
        return cast(Report, self._ending())

    def wait_layer(self, layer: int, timeout: float = math.inf) -> None:
        """Waits until a pull has brought this layer of the destination. Raises if it has failed."""
        self._handle.wait_layer(_arguments.natural("layer", layer, 32), timeout)


class Lease:
    """An offer or a reservation. Its blocks are the owner's again once it has ended, not before."""

    def __init__(self, key: Key, handle: _native.Handle, cluster: object) -> None:
        self.key = key
        self._handle = handle
        self._cluster = cluster

    def done(self, within: float = 0.0) -> bool:
        """Whether it has ended, after waiting at most `within` seconds."""
        return self._handle.ends_within(within)

    def wait(self, timeout: float = math.inf) -> LeaseReport:
        """Waits until it has ended. It goes on after a timeout or Ctrl-C."""
        if not self.done(timeout):
            raise TimeoutError(f"the lease on {self.key} has not ended after {timeout} s")
        return cast(LeaseReport, self._handle.ending())

    def wait_layer(self, layer: int, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Waits until a layer of a reservation is whole. Raises if the reservation has failed.

        If the lease then ends any other way than "filled", discard what was made from the layer.
        """
        self._handle.wait_layer(_arguments.natural("layer", layer, 32), timeout)

    def renew(self) -> None:
        """Starts its duration again."""
        self._handle.renew()

    def withdraw(self) -> LeaseReport:
        """Ends it now, unless it has ended, and waits until its transfers have stopped."""
        self._handle.cancel()
        return self.wait()

    def __await__(self) -> Generator[Any, None, LeaseReport]:
        yield from _awaiting.ended(self._handle).__await__()
        return self.wait()

    def __repr__(self) -> str:
        return f"<xlane.Lease on {self.key}>"


class DeviceEvent(Protocol):
    """Such as `torch.cuda.Event` or `torch.npu.Event`."""

    def query(self) -> bool: ...


class Layers(Closing):
    """Says when each layer of a layer-wise push may leave, in any order.

    Each method raises if the push has failed, so that the caller can stop computing.
    """

    def __init__(self, native: _native.Layers, cluster: object) -> None:
        self._native = native
        self._cluster = cluster

    def computed(self, layer: int) -> None:
        """`layer` is computed, and will not change. This does not wait for it to move."""
        self._native.computed(_arguments.natural("layer", layer, 32))

    def after(self, layer: int, event: DeviceEvent) -> None:
        """`layer` is computed once `event`, which has already been recorded, is complete."""
        self.when(layer, event.query)

    def when(self, layer: int, is_computed: Callable[[], object]) -> None:
        """`layer` is computed once `is_computed()` is true. Another thread calls that again and
        again, so it must not block. If it raises, the push fails.
        """
        if not callable(is_computed):
            raise WrongTypeError(f"is_computed must be callable, not {type(is_computed).__name__}")
        self._native.when(_arguments.natural("layer", layer, 32), is_computed)

    def close(self) -> None:
        """Says that no more layers will be named. If some never were, the push fails."""
        self._native.close()
