"""A cluster's caches, and parts of them."""

from __future__ import annotations

from typing import Callable

from . import _arguments, _native
from ._arguments import Access, Integers, Span
from ._errors import OutOfBoundsError
from ._lifetime import Closing
from ._remote import Tokens, Window, window
from ._spec import CacheSpec


class Part:
    """Some blocks, or one batch slot, of one of this cluster's caches.

    It covers all their layers and tokens unless `layers` or `tokens` narrows it. Where only one
    end of a transfer gives tokens, as many are taken from the start of the other. Where only one
    gives layers, the other takes all its own if they are as many, else those of the same numbers.
    """

    def __init__(self, cache: Cache, blocks: bytes | int, narrowed: Window) -> None:
        self._native = cache._native, blocks, narrowed


class Cache(Closing):
    """A KV cache. It lasts until it, or its cluster, is closed."""

    def __init__(
        self, id: int, spec: CacheSpec, native: _native.Cache, forget: Callable[[Cache], None]
    ) -> None:
        self.id = id
        self.spec = spec
        self._native = native
        self._forget = forget

    def blocks(
        self, blocks: Integers, *, layers: Span | None = None, tokens: Tokens | None = None
    ) -> Part:
        """These blocks of a paged cache, in the order of their tokens."""
        return Part(self, _arguments.blocks(blocks), window(layers, tokens))

    def slot(
        self, batch_index: int, *, layers: Span | None = None, tokens: Tokens | None = None
    ) -> Part:
        """The slot at `batch_index`."""
        return Part(
            self, _arguments.natural("batch_index", batch_index, 32), window(layers, tokens)
        )

    def tensor(self, layer: int, tensor: int = 0) -> _native.Array:
        """A view of a layer's `tensor`-th tensor, for `numpy.asarray` or `torch.from_dlpack`."""
        layer, tensor = _arguments.natural("layer", layer), _arguments.natural("tensor", tensor)
        layers, tensors = self.spec.layers, len(self.spec.tensors)
        if layer >= layers or tensor >= tensors:
            raise OutOfBoundsError(
                f"there is no tensor {tensor} of layer {layer} in {layers} layers of {tensors}"
            )
        return self._native.tensor(layer * tensors + tensor)

    def allow(self, access: Access) -> None:
        """Lets peers read or write its blocks by its id, with no lease. At first they cannot."""
        self._native.allow(access)

    def close(self) -> None:
        """Withdraws its leases, fails its requests and lets go of its tensors."""
        self._native.close()
        self._forget(self)

    def __repr__(self) -> str:
        return f"<xlane.Cache {self.id}: {self.spec}>"
