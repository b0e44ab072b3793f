"""What a cache holds, wherever it lies."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from . import _arguments, _native

Order = Literal["token_major", "head_major"]


@dataclass(frozen=True, init=False)
class Tensor:
    """One of the tensors that each layer has, such as its keys or its values.

    `dtype` is NumPy's, torch's, or a name such as "bfloat16". `heads` counts the model's KV heads
    over all tensor-parallel ranks.
    """

    dtype: str
    heads: int
    head_dim: int

    def __init__(self, dtype: Any, heads: int, head_dim: int) -> None:
        vars(self).update(
            dtype=_arguments.dtype_name(dtype),
            heads=_arguments.natural("heads", heads, 32),
            head_dim=_arguments.natural("head_dim", head_dim, 32),
        )

    @classmethod
    def latent(cls, dtype: Any, width: int) -> Tensor:
        """A tensor that every rank holds whole, such as MLA's latent vector."""
        return cls(dtype, 1, width)


@dataclass(frozen=True)
class CacheSpec:
    """The shape of a cache on one rank. Make one with `paged` or `slots`.

    A "token_major" block is `[token, head, element]` (NHD), and a "head_major" one is
    `[head, token, element]` (HND). It holds the heads of `rank`, of `ranks` tensor-parallel ranks.
    """

    kind: Literal["paged", "slots"]
    layers: int
    tensors: tuple[Tensor, ...]
    blocks: int
    """Blocks, or batch slots."""
    block_tokens: int
    """Tokens in a block, or in a batch slot."""
    order: Order = "token_major"
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        for name in "layers", "blocks", "block_tokens", "rank", "ranks":
            vars(self)[name] = _arguments.natural(name, getattr(self, name), 32)
        vars(self)["tensors"] = tuple(
            _arguments.instance("a tensor", tensor, Tensor) for tensor in self.tensors
        )
        _native.Spec(self)

    @classmethod
    def paged(
        cls,
        layers: int,
        tensors: Iterable[Tensor],
        blocks: int,
        block_tokens: int,
        *,
        order: Order = "token_major",
        rank: int = 0,
        ranks: int = 1,
    ) -> CacheSpec:
        """`layers` layers, each with `tensors`, in `blocks` blocks of `block_tokens` tokens."""
        return cls("paged", layers, tuple(tensors), blocks, block_tokens, order, rank, ranks)

    @classmethod
    def slots(
        cls,
        layers: int,
        tensors: Iterable[Tensor],
        slots: int,
        slot_tokens: int,
        *,
        order: Order = "token_major",
        rank: int = 0,
        ranks: int = 1,
    ) -> CacheSpec:
        """`layers` layers, each with `tensors`, in a batch of `slots` slots of `slot_tokens`."""
        return cls("slots", layers, tuple(tensors), slots, slot_tokens, order, rank, ranks)

    def heads(self, tensor: int = 0) -> range:
        """The heads of a layer's `tensor`-th tensor that this rank holds."""
        return range(*_native.Spec(self).heads(_arguments.natural("tensor", tensor)))

    def shape(self, tensor: int = 0) -> tuple[int, int, int, int]:
        """The shape of a layer's `tensor`-th tensor on this rank: blocks first, then in `order`."""
        tokens, heads = self.block_tokens, len(self.heads(tensor))
        outer, inner = (tokens, heads) if self.order == "token_major" else (heads, tokens)
        return self.blocks, outer, inner, self.tensors[tensor].head_dim

    def sources(self, ranks: int) -> list[int]:
        """The ranks to pull from, of a peer group of `ranks`, to get all of this rank's heads."""
        return _native.Spec(self).sources(_arguments.natural("ranks", ranks, 32))

    def destinations(self, ranks: int) -> list[int]:
        """The ranks, of a peer group of `ranks`, that have this one among their `sources`."""
        return _native.Spec(self).destinations(_arguments.natural("ranks", ranks, 32))
