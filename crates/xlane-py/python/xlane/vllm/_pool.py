"""Puts vLLM's cache in pooled memory, which a decode on the same host reads with a plain copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable

import torch
from torch.overrides import TorchFunctionMode

from .._region import pooled


class PooledZeros(TorchFunctionMode):
    """While it is entered, `torch.zeros` of exactly `nbytes` bytes on the host gives pooled ones.

    torch has no allocator for the host that Python can replace, so this answers the one call by
    which vLLM allocates its cache. Should that call change, the cache is in ordinary memory.
    """

    def __init__(self, nbytes: int) -> None:
        super().__init__()
        self._nbytes = nbytes

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        on_host = {"dtype": torch.int8, "device": torch.device("cpu")}
        if function is torch.zeros and args == (self._nbytes,) and kwargs == on_host:
            return torch.from_dlpack(pooled(self._nbytes)).view(torch.int8)
        return function(*args, **kwargs)
