"""How a peer's end of a transfer is named."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Optional, Union

from . import _arguments, _native
from ._arguments import Integers, Span

Tokens = Union[int, Span]
"""A count of tokens from the start of the first block, or a range of them."""
Window = tuple[Optional[tuple[int, int]], Optional[tuple[int, int]]]


def window(layers: Span | None, tokens: Tokens | None) -> Window:
    if tokens is not None and not isinstance(tokens, (range, tuple, list)):
        tokens = 0, tokens
    return _arguments.span("layers", layers, 32), _arguments.span("tokens", tokens, 64)


@dataclass(frozen=True)
class Key:
    """Names leased blocks. Wherever a key is wanted, a string stands for `Key.request`."""

    name: str
    model: str | None = None

    @classmethod
    def request(cls, name: object) -> Key:
        """The cache of one inference request. A successful pull releases its lease."""
        return cls(str(name))

    @classmethod
    def prefix(cls, name: object, model: object) -> Key:
        """A prefix that many requests to `model` share. Its lease outlasts its readers."""
        return cls(str(name), str(model))

    def __str__(self) -> str:
        return (
            f"request {self.name!r}"
            if self.model is None
            else f"prefix {self.name!r} of {self.model!r}"
        )


def as_key(key: Key | str) -> Key:
    return Key(key) if isinstance(key, str) else _arguments.instance("key", key, Key)


class Remote:
    """A peer's end of a pull or a push. `layers` and `tokens` narrow it, as they do a `Part`."""

    def __init__(self, native: _native.Remote) -> None:
        self._native = native

    @classmethod
    def key(
        cls, peer: int, key: Key | str, *, layers: Span | None = None, tokens: Tokens | None = None
    ) -> Remote:
        """The blocks that `peer` has offered or reserved under `key`."""
        native = _native.Remote.key(_arguments.natural("peer", peer), as_key(key))
        return cls(native.narrow(window(layers, tokens)))

    @classmethod
    def blocks(
        cls,
        peer: int,
        cache: int,
        blocks: Integers,
        *,
        layers: Span | None = None,
        tokens: Tokens | None = None,
    ) -> Remote:
        """Blocks of a paged cache that allows it. No lease keeps them."""
        ids = _arguments.natural("peer", peer), _arguments.natural("cache", cache)
        return cls(
            _native.Remote.blocks(*ids, _arguments.blocks(blocks)).narrow(window(layers, tokens))
        )

    @classmethod
    def slot(
        cls,
        peer: int,
        cache: int,
        batch_index: int,
        *,
        layers: Span | None = None,
        tokens: Tokens | None = None,
    ) -> Remote:
        """A batch slot of a cache that allows it. No lease keeps it."""
        ids = _arguments.natural("peer", peer), _arguments.natural("cache", cache)
        native = _native.Remote.slot(*ids, _arguments.natural("batch_index", batch_index, 32))
        return cls(native.narrow(window(layers, tokens)))

    @classmethod
    def ranges(cls, peer: int, ranges: Iterable[tuple[str, int, int]]) -> Remote:
        """Rows of an exposed region's name, an offset and a length: one for each tensor."""
        rows = [
            (name, _arguments.natural("offset", offset), _arguments.natural("length", length))
            for name, offset, length in ranges
        ]
        return cls(_native.Remote.ranges(_arguments.natural("peer", peer), rows))
