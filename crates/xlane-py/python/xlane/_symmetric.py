"""What a symmetric array holds, and how its bytes are given to the caller."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arguments, _native
from ._arguments import Shape
from ._errors import InvalidArgumentError
from ._region import dense_view


@dataclass(frozen=True)
class Form:
    """A shape and a dtype: NumPy's for a NumPy array, or a name for an `Array`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any] | str

    @classmethod
    def for_numpy(cls, shape: Shape, dtype: Any) -> Form:
        try:
            known = np.dtype(dtype)
        except (TypeError, ValueError):
            message = f"NumPy has no dtype {dtype}; for torch's and for bfloat16, use Heap.array"
            raise InvalidArgumentError(message) from None
        if known.hasobject or not known.itemsize:
            raise InvalidArgumentError(f"a symmetric array cannot hold dtype {known}")
        return cls(_arguments.shape(shape), known)

    @classmethod
    def like(cls, array: Any, shape: Shape | None = None) -> Form:
        known = array if isinstance(array, np.ndarray) else _native.borrow(array)
        return cls(known.shape if shape is None else _arguments.shape(shape), known.dtype)

    def __post_init__(self) -> None:
        _arguments.natural("an array's size in bytes", self.nbytes, 63)

    @property
    def nbytes(self) -> int:
        dtype = self.dtype
        size = _arguments.dtype_size(dtype) if isinstance(dtype, str) else dtype.itemsize
        return size * math.prod(self.shape)

    def over(self, memory: _native.Array) -> Any:
        if isinstance(self.dtype, str):
            return dense_view(memory, self.dtype, self.shape)
        return np.ndarray(self.shape, self.dtype, np.asarray(memory))

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"
