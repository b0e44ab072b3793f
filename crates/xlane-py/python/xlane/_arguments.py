"""Turns what callers pass into what the extension module takes, or says why it cannot."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InvalidArgumentError, WrongTypeError
from ._native import DTYPE_SIZES

DEFAULT_TIMEOUT = 30.0

Access = Literal["none", "read", "write", "read_write"]
Priority = Literal["bulk", "urgent"]
Span = Union[range, tuple[int, int]]
"""From a start up to, but not including, an end."""
Shape = Union[int, Sequence[int]]
Integers = Union[ArrayLike, Sequence[int], Sequence[Sequence[int]]]

T = TypeVar("T")


def instance(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise WrongTypeError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def credentials(secret: str | bytes | None, tls: bool | None) -> tuple[bytes | None, bool | None]:
    text = secret.encode() if isinstance(secret, str) else secret
    return text, None if tls is None else instance("tls", tls, bool)


def natural(name: str, value: Any, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise WrongTypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number < 0:
        raise InvalidArgumentError(f"{name} cannot be negative, and is {number}")
    if number >> bits:
        raise InvalidArgumentError(f"{name} must be under 2**{bits}, and is {number}")
    return number


def shape(value: Shape) -> tuple[int, ...]:
    lengths = value if isinstance(value, Sequence) else [value]
    return tuple(natural("shape", length, 40) for length in lengths)


def span(name: str, value: Span | None, bits: int) -> tuple[int, int] | None:
    if value is None:
        return None
    if isinstance(value, range) and value.step == 1:
        value = value.start, value.stop
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        raise WrongTypeError(f"{name} must be a range with no step, or (start, end): {value!r}")
    return natural(name, value[0], bits), natural(name, value[1], bits)


def integers(name: str, values: Integers, columns: int | None, bits: int) -> NDArray[Any]:
    """A list, or rows of `columns`, as a contiguous array of unsigned integers."""
    wanted = f"{name} must be " + (
        f"rows of {columns} integers" if columns else "a list of integers"
    )
    try:
        array = np.asarray(values)
        if array.dtype.kind in "fO" and isinstance(values, (list, tuple)):
            # NumPy makes floats of a mixture of signed and unsigned, which would lose digits.
            exact = np.asarray(values, dtype=object)
            array = np.array(
                [natural(f"a value in {name}", value, bits) for value in exact.flat],
                dtype=np.uint64,
            )
            array = array.reshape(exact.shape)
    except InvalidArgumentError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise WrongTypeError(f"{wanted}: {error}") from None
    row = (columns,) if columns else ()
    if array.shape == (0,):
        return np.empty((0, *row), dtype=f"uint{bits}")
    if array.dtype.kind not in "iu":
        raise WrongTypeError(f"{wanted}, not of {array.dtype}")
    if array.ndim == 0 or array.shape[1:] != row:
        raise InvalidArgumentError(f"{wanted}, and has the shape {array.shape}")
    if array.size:
        natural(f"a value in {name}", array.min(), bits)
        natural(f"a value in {name}", array.max(), bits)
    return np.require(array, f"uint{bits}", ["C_CONTIGUOUS", "ALIGNED"])


def pieces(values: Integers) -> NDArray[Any]:
    """The extension module calls this for piece lists that it cannot take as they are."""
    return integers("pieces", values, 3, 64)


def blocks(values: Integers) -> bytes:
    return integers("blocks", values, None, 32).tobytes()


def dtype_name(dtype: Any) -> str:
    """The name of a NumPy or torch dtype, or of one given by name."""
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPE_SIZES and dtype is not None:
        try:
            name = str(np.dtype(dtype))
        except TypeError:
            name = str(dtype)
    if name not in DTYPE_SIZES:
        raise InvalidArgumentError(f"dtype {name} is not one of {', '.join(DTYPE_SIZES)}")
    return name


def dtype_size(name: str) -> int:
    return DTYPE_SIZES[name]
