"""vLLM's cache, in xlane's terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import UnsupportedError
from .._spec import CacheSpec, Order, Tensor


@dataclass(frozen=True)
class Layout:
    """Each layer is one tensor that holds both keys and values.

    An attention back end may arrange them as it likes within one head of one block, so only whole
    blocks are moved, and only between equal back ends.
    """

    spec: CacheSpec
    tensors: Sequence[Any]
    split: int
    """How many blocks of the tensors make one of the scheduler's."""

    @classmethod
    def of(cls, layers: Sequence[Any], *, blocks: int, heads: int, rank: int, ranks: int) -> Layout:
        """`layers` have the axes `[block, head, token, element]`, in any order in memory.

        `blocks` is the scheduler's count, and `heads` the model's over all ranks.
        """
        kinds = sorted({(tuple(layer.shape), str(layer.dtype)) for layer in layers})
        if len(kinds) != 1 or len(kinds[0][0]) != 4:
            raise UnsupportedError(
                f"xlane needs layers of one dtype and one shape of 4 axes, not {kinds}"
            )
        first = layers[0]
        pages, held, tokens, width = first.shape
        if pages % blocks:
            raise UnsupportedError(
                f"a layer's {pages} blocks do not divide into the scheduler's {blocks}"
            )

        strides = first.stride() if hasattr(first, "stride") else first.strides
        order: Order = "token_major" if strides[1] < strides[2] else "head_major"
        tensors = [Tensor(first.dtype, heads, width)]
        spec = CacheSpec.paged(
            len(layers), tensors, pages, tokens, order=order, rank=rank, ranks=ranks
        )
        if held != len(spec.heads()):
            raise UnsupportedError(
                f"rank {rank} of {ranks} should hold {len(spec.heads())} "
                f"of the model's {heads} KV heads, and holds {held}"
            )
        if order == "token_major":
            layers = [layer.swapaxes(1, 2) for layer in layers]
        return cls(spec, layers, pages // blocks)

    def pages(self, blocks: Iterable[int]) -> list[int]:
        """The tensors' blocks for these of the scheduler's."""
        return [block * self.split + n for block in blocks for n in range(self.split)]

    def tokens(self, first_block: int, blocks: int) -> range:
        """The tokens that a run of a request's blocks has room for."""
        size = self.split * self.spec.block_tokens
        return range(first_block * size, (first_block + blocks) * size)

    def traits(self) -> dict[str, object]:
        """What a peer's must share with it."""
        (tensor,) = self.spec.tensors
        return {
            "cache dtype": tensor.dtype,
            "layers": self.spec.layers,
            "KV heads": tensor.heads,
            "elements per head and token": tensor.head_dim,
            "block size": self.split * self.spec.block_tokens,
            "kernel block size": self.spec.block_tokens,
        }
