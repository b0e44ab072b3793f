"""Closing things: at the end of a `with` block, and before the interpreter exits."""

from __future__ import annotations

import atexit
import contextlib
import os
import weakref
from abc import abstractmethod
from typing import TypeVar

from ._errors import Error

Self = TypeVar("Self")


class Closing:
    """A context manager that calls `close`."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _close_at_exit(self) -> None:
        self.close()


_open: weakref.WeakSet[Closing] = weakref.WeakSet()


def close_at_exit(owner: Closing) -> None:
    """Its threads must stop before the interpreter frees the arrays that they copy."""
    _open.add(owner)


@atexit.register
def _close_all() -> None:
    for owner in list(_open):
        with contextlib.suppress(Error):
            owner._close_at_exit()


os.register_at_fork(after_in_child=_open.clear)
