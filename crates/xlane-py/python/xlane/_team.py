from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, Literal

from . import _native
from ._arguments import instance, natural
from ._errors import InvalidArgumentError
from ._lifetime import Closing

Op = Literal["sum", "prod", "min", "max", "avg", "and", "or", "xor"]


class Team(Closing):
    """Some of a heap's ranks, in an order. Its members make its calls in the same order.

    Buffers are contiguous NumPy arrays, CPU tensors or the like, symmetric or not, of any shape.
    They may overlap. Where `out` can be left out, the call then works in place. A `root` is a place
    in the team. Reductions give every member the same bits.

    If the members disagree, or one's arguments are wrong, all get an error and the team lives on.
    After a timeout, Ctrl-C or the loss of a member, it is of no further use.
    """

    def __init__(self, native: _native.Team, siblings: weakref.WeakSet[Team]) -> None:
        self._native = native
        self._siblings = siblings
        siblings.add(self)

    @property
    def rank(self) -> int:
        """This rank's place in the team."""
        return self._native.rank

    @property
    def ranks(self) -> int:
        return len(self._native.members)

    @property
    def members(self) -> list[int]:
        """Each member's rank in the heap."""
        return self._native.members

    def barrier(self) -> None:
        """Waits until every member has called this."""
        self._native.barrier()

    def all_reduce(self, src: Any, out: Any = None, *, op: Op = "sum") -> None:
        """Combines the members' `src`, element by element, into every member's `out`."""
        self._native.run("all_reduce", src, out, op, None)

    def reduce(self, src: Any, out: Any = None, *, root: int, op: Op = "sum") -> None:
        """Like `all_reduce`, into the `out` of `root`. No other is written."""
        self._native.run("reduce", src, out, op, root)

    def reduce_scatter(self, src: Any, out: Any, *, op: Op = "sum") -> None:
        """Cuts `src` into a block for each member, and combines the `i`-th blocks on member `i`."""
        self._native.run("reduce_scatter", src, out, op, None)

    def all_gather(self, src: Any, out: Any) -> None:
        """Fills `out`, which is `ranks` times as long, with every member's `src` in order."""
        self._native.run("all_gather", src, out, None, None)

    def all_gather_uneven(self, src: Any, out: Any) -> list[int]:
        """Packs sources of different lengths at the start of `out`, and returns the lengths."""
        return self._native.all_gather_uneven(src, out)

    def broadcast(self, src: Any, out: Any = None, *, root: int) -> None:
        """Copies the `src` of `root` to every member's `out`."""
        self._native.run("broadcast", src, out, None, root)

    def all_to_all(self, src: Any, out: Any = None) -> None:
        """Block `j` of member `i`'s `src` becomes block `i` of member `j`'s `out`."""
        self._native.run("all_to_all", src, out, None, None)

    def split_strided(self, start: int, stride: int, size: int) -> Team | None:
        """The team of `size` members, from `start` on and `stride` apart; None for the others."""
        with self._checking():
            start, size = natural("start", start, 32), natural("size", size, 32)
            natural("the length of a stride", abs(instance("stride", stride, int)), 31)
        native = self._native.split_strided(start, stride, size)
        return native and Team(native, self._siblings)

    def split_2d(self, columns: int) -> tuple[Team, Team]:
        """Lays the members out in rows of `columns`, and gives this rank's row and its column."""
        with self._checking():
            columns = natural("columns", columns, 32)
        row, column = self._native.split_2d(columns)
        return Team(row, self._siblings), Team(column, self._siblings)

    def close(self) -> None:
        """Leaves the team, as dropping it does. This waits for nobody."""
        self._native.close()

    def __repr__(self) -> str:
        return f"<xlane.Team of ranks {self.members}>"

    @contextlib.contextmanager
    def _checking(self) -> Iterator[None]:
        """Around the checks before a collective call, so that all members hear if one fails."""
        try:
            yield
        except InvalidArgumentError as error:
            self._native.refuse(str(error))
            raise
