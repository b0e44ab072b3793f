"""Memory that an engine can move bytes to and from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _native
from ._errors import InvalidArgumentError
from ._lifetime import Closing


def pooled(nbytes: int) -> _native.Array:
    """Zeroed bytes of the kind that `Engine.alloc` makes, with no engine and no name.

    Build arrays or tensors on them. Any engine that registers those finds that they are pooled,
    and so peers on this host read them at full speed.
    """
    return _native.pooled(_arguments.natural("nbytes", nbytes))


def dense_view(
    memory: _native.Array, dtype: str, shape: Sequence[int], offset: int = 0
) -> _native.Array:
    """Elements of `dtype` from `offset` in `memory`, with no gaps and in C's order."""
    size = _arguments.dtype_size(dtype)
    strides = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if any(stride >> 63 for stride in strides):
        raise InvalidArgumentError(f"the shape {shape} is too large")
    return memory._view(dtype, shape, strides, offset)


class Region(_native.Exporter, Closing):
    """Memory that peers can look up by name. It lasts until it, or its engine, is closed.

    It offers its bytes with no copy through the buffer protocol and DLPack. Such a view keeps the
    memory alive, even after `close`.
    """

    def __init__(self, native: _native.Region, forget: Callable[[Region], None]) -> None:
        self._native = native
        self._forget = forget

    @property
    def name(self) -> str:
        return self._native.name

    @property
    def nbytes(self) -> int:
        return self._native.nbytes

    @property
    def device(self) -> str:
        """Where it is: "host", "ascend:N" or "cuda:N"."""
        return self._native.device

    def array(
        self, dtype: Any = "uint8", shape: int | Sequence[int] | None = None, offset: int = 0
    ) -> _native.Array:
        """A typed view from `offset`, by default to the end, for NumPy or `torch.from_dlpack`."""
        name = _arguments.dtype_name(dtype)
        size, offset = _arguments.dtype_size(name), _arguments.natural("offset", offset)
        if shape is None:
            shape = max(self.nbytes - offset, 0) // size
        return dense_view(self._native.array(), name, _arguments.shape(shape), offset)

    def read(self, offset: int = 0, nbytes: int | None = None) -> bytes:
        """A copy of some bytes, by default to the end. This also works on a device."""
        offset = _arguments.natural("offset", offset)
        nbytes = max(self.nbytes - offset, 0) if nbytes is None else nbytes
        return self._native.read(offset, _arguments.natural("nbytes", nbytes))

    def write(self, offset: int, data: Any) -> None:
        """Copies the bytes of `data` in. This also works on a device."""
        self._native.write(_arguments.natural("offset", offset), data)

    def close(self) -> None:
        """Fails its transfers, frees its name and lets go of the registered object.

        After this nothing lands in the memory, and no peer accepts what is stored there.
        """
        self._native.close()
        self._forget(self)

    def __len__(self) -> int:
        return self.nbytes

    def __dlpack__(self, **options: Any) -> object:
        return self._native.array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._native.array().__dlpack_device__()

    def __repr__(self) -> str:
        return f"<xlane.Region {self.name!r}: {self.nbytes} bytes on {self.device}>"

    def _exported(self) -> NDArray[Any]:
        """`Exporter` passes the buffer protocol on to this."""
        # `frombuffer`, in NumPy and torch, lets go of the buffer and keeps only this object.
        self._lent = self._native.array()
        return np.asarray(self._lent)
