from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, Literal, cast

from numpy.typing import DTypeLike, NDArray

from . import _arguments, _logs, _native
from ._arguments import Shape, credentials, instance, natural
from ._atomics import Atomic, Lock
from ._errors import InvalidArgumentError
from ._lifetime import Closing, close_at_exit
from ._symmetric import Form
from ._team import Team

Comparison = Literal["==", "!=", ">", ">=", "<", "<="]


def unique_id(address: str | None = None) -> str:
    """Names a new job. Make it once, and hand it to every rank's `Heap`.

    Ranks on several hosts need the `address`, a `HOST:PORT`, at which rank 0 will listen.
    """
    return _native.unique_id(None if address is None else instance("address", address, str))


def _ranks(ranks: Iterable[int]) -> list[int]:
    return [natural("a rank", rank, 32) for rank in ranks]


class Heap(Closing):
    """One rank's end of a symmetric heap: all ranks hold the same arrays, and reach each other's.

    The job is the one that `xlane run`, torchrun, mpirun or srun started, unless `unique_id`,
    `rank` and `ranks` are given. `nbytes` bounds each rank's arrays, and takes no memory until they
    are made. With a `device`, there is a second heap of `device_nbytes` there. `timeout` bounds
    each wait for a rank that is slow, by default to `XLANE_HEAP_TIMEOUT` or else 5 minutes; a death
    is noticed at once. `name` tells apart heaps that start at the same time. `secret` and `tls` are
    as for an `Engine`.

    Every rank must make the *collective* calls, in the same order. Wherever a symmetric array is
    needed, a slice or a tensor of one will do. An *element* is a slice of one integer, as `x[3:4]`.
    """

    rank: int
    ranks: int
    world: Team
    """The team of all ranks. The heap's own collective calls count as its calls."""

    def __init__(
        self,
        nbytes: int = 1 << 30,
        *,
        unique_id: str | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        timeout: float | None = None,
        name: str = "",
        secret: str | bytes | None = None,
        tls: bool | None = None,
        device: str | None = None,
        device_nbytes: int = 1 << 30,
    ) -> None:
        job = None
        if unique_id is not None and rank is not None and ranks is not None:
            id = instance("unique_id", unique_id, str)
            job = id, natural("rank", rank, 32), natural("ranks", ranks, 32)
        elif (unique_id, rank, ranks) != (None, None, None):
            raise InvalidArgumentError("give all of unique_id, rank and ranks, or none of them")
        _logs.start()
        self._native = _native.Heap(
            job,
            natural("nbytes", nbytes),
            None if device is None else (device, natural("device_nbytes", device_nbytes)),
            instance("name", name, str),
            credentials(secret, tls),
            timeout,
        )
        self._teams: weakref.WeakSet[Team] = weakref.WeakSet()
        self.world = Team(self._native.world(), self._teams)
        self.rank, self.ranks = self.world.rank, self.world.ranks
        close_at_exit(self)

    # Arrays

    def empty(self, shape: Shape, dtype: DTypeLike = float) -> NDArray[Any]:
        """A symmetric array with unspecified contents. Collective."""
        return self._for_numpy("empty", shape, dtype)

    def zeros(self, shape: Shape, dtype: DTypeLike = float) -> NDArray[Any]:
        """A symmetric array of zeros. Collective."""
        return self._for_numpy("zeros", shape, dtype)

    def array(self, shape: Shape, dtype: Any, *, on_device: bool = False) -> _native.Array:
        """Like `zeros`, for `torch.from_dlpack`: of any dtype that torch has too. Collective."""
        with self.world._checking():
            form = Form(_arguments.shape(shape), _arguments.dtype_name(dtype))
        memory = self._native.allocate(f"array of {form}", form.nbytes, True, bool(on_device))
        return cast(_native.Array, form.over(memory))

    def realloc(self, array: Any, shape: Shape) -> Any:
        """A new array that starts with the elements of `array`, which it frees. Collective.

        It is a NumPy array if `array` is, and otherwise an `Array`.
        """
        with self.world._checking():
            form = Form.like(array, shape)
        return form.over(self._native.realloc(array, str(form), form.nbytes))

    def free(self, array: Any) -> None:
        """Refuses all further one-sided operations on `array`. Collective.

        Freed or not, its memory is reused only once no rank has a view of it.
        """
        self._native.free(array)

    def view(self, array: Any, rank: int) -> Any:
        """The copy of a contiguous `array` on `rank`, for loads and stores of your own.

        It is a NumPy array if `array` is, and otherwise an `Array`.
        """
        return Form.like(array).over(self._native.view(array, rank))

    # One-sided operations

    def put(self, dst: Any, src: Any, rank: int) -> None:
        """Copies `src` to the symmetric `dst` on `rank`. On return `src` may be reused.

        They have one dtype, and either one shape and any strides, or one size and no gaps.
        """
        self._native.put(dst, src, rank)

    def get(self, dst: Any, src: Any, rank: int) -> None:
        """Copies the symmetric `src` on `rank` to `dst`. See `put`."""
        self._native.get(dst, src, rank)

    def put_signal(
        self, dst: Any, src: Any, rank: int, signal: Any, value: int = 1, *, add: bool = False
    ) -> None:
        """A `put`, which then sets the element `signal` on `rank` to `value`, or adds that.

        Whoever sees the element change sees the data.
        """
        _native.Element(self._native, signal, rank).signal_put(dst, src, value, add)

    def wait_until(
        self,
        element: Any,
        comparison: Comparison,
        value: int,
        *,
        timeout: float | None = None,
        writers: Iterable[int] | None = None,
    ) -> int:
        """Waits until this rank's `element` compares so with `value`, and returns what did.

        It fails if any rank is gone, or with `writers`, if one of those is.
        """
        native = _native.Element(self._native, element, self.rank)
        ranks = None if writers is None else _ranks(writers)
        return native.wait_until(comparison, value, timeout, ranks)

    def test(self, element: Any, comparison: Comparison, value: int) -> bool:
        """Whether this rank's `element` compares so with `value` now."""
        return _native.Element(self._native, element, self.rank).test(comparison, value)

    def atomic(self, element: Any, rank: int) -> Atomic:
        """The `element` on `rank`, for atomic operations."""
        return Atomic(_native.Element(self._native, element, rank))

    def lock(self, element: Any) -> Lock:
        """The lock in a 64-bit `element`, which starts as 0 and is used for nothing else."""
        return Lock(_native.Element(self._native, element, self.rank))

    def fence(self) -> None:
        """Puts that this thread made before arrive ahead of those that it makes after."""
        self._native.fence()

    def quiet(self) -> None:
        """Waits until this thread's puts have all arrived."""
        self._native.quiet()

    # Ranks

    def barrier(self) -> None:
        """Waits until every rank has called this. What each wrote before it, all then see."""
        self._native.barrier()

    def neighbours(self) -> list[int]:
        """The ranks on this one's host, itself among them. Only their memory can be viewed."""
        return self._native.neighbours()

    def survivors(self) -> list[int]:
        """The ranks that have neither died nor left, as of now."""
        return self._native.survivors()

    def team_of(self, members: Iterable[int]) -> Team:
        """The team of `members`. Collective over them alone, so it is how survivors carry on."""
        return Team(self._native.team_of(_ranks(members)), self._teams)

    def close(self) -> None:
        """Waits until every rank has called this, and leaves the job. Collective.

        The heap is closed even if this fails, as it does when a rank is gone. Arrays stay valid.
        """
        self._end(together=True)

    def leave(self) -> None:
        """Closes the heap at once, which fails the other ranks' waits for this one."""
        self._end(together=False)

    def __exit__(self, *exception: object) -> None:
        self._end(together=exception[0] is None)

    def __repr__(self) -> str:
        return f"<xlane.Heap: rank {self.rank} of {self.ranks}>"

    def _close_at_exit(self) -> None:
        self.leave()

    def _end(self, together: bool) -> None:
        try:
            self._native.close(together)
        finally:
            # A team keeps every rank's memory mapped.
            for team in list(self._teams):
                team.close()

    def _for_numpy(self, call: str, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        with self.world._checking():
            form = Form.for_numpy(shape, dtype)
        memory = self._native.allocate(f"{call} of {form}", form.nbytes, call == "zeros", False)
        return cast(NDArray[Any], form.over(memory))
