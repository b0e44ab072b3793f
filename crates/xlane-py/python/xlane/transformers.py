"""Disaggregated generation with Hugging Face transformers.

One process calls `prefill`, which sends each layer's keys and values as soon as they are computed.
Another reserves a slot, calls `receive` to get it as a cache for its model, and decodes.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers import DynamicCache

from . import Cache, CacheSpec, Cluster, Layers, Lease, Remote, Tensor
from ._errors import InvalidArgumentError, RevokedError, UnsupportedError

__all__ = ["cache_spec", "prefill", "receive"]


def cache_spec(model: Any, slots: int, tokens: int) -> CacheSpec:
    """A cache for `model` with `slots` prompts of up to `tokens` tokens."""
    config = model.config.get_text_config(decoder=True)
    kinds = set(getattr(config, "layer_types", None) or [])
    if others := kinds - {"full_attention", "sliding_attention"}:
        raise UnsupportedError(f"the model has layers with no keys and values: {sorted(others)}")
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    tensor = Tensor(model.dtype, heads, head_dim)
    return CacheSpec.slots(
        config.num_hidden_layers, [tensor] * 2, slots, tokens, order="head_major"
    )


def prefill(
    model: Any,
    input_ids: Any,
    cluster: Cluster,
    cache: Cache,
    to: Remote,
    *,
    slot: int = 0,
    timeout: float = 300.0,
) -> Any:
    """Runs one prompt through `model`, pushing each layer from `slot` of `cache` as it is computed.

    Returns the model's output once the peer has all layers. `timeout` includes the computing.
    """
    if input_ids.ndim != 2 or input_ids.shape[0] != 1:
        raise InvalidArgumentError(
            f"input_ids must be one prompt, [1, tokens], not {list(input_ids.shape)}"
        )
    push, layers = cluster.push_layers(cache.slot(slot, tokens=input_ids.shape[1]), to, timeout)
    # Later releases of transformers have renamed the argument.
    takes_cache = "cache" in inspect.signature(model.forward).parameters
    past = {"cache" if takes_cache else "past_key_values": _Streaming(cache, slot, layers)}
    try:
        with layers, torch.no_grad():
            output = model(input_ids, use_cache=True, **past)
    except BaseException:
        push.cancel()
        raise
    push.wait()
    return output


def receive(cache: Cache, lease: Lease, tokens: int, *, slot: int = 0, device: Any = None) -> Any:
    """Waits until the reservation of `slot` is filled, and copies its `tokens` for the model.

    Each layer is copied, to `device` if given, while later ones are on their way. The slot is
    free again afterwards, even if this fails.
    """
    past = DynamicCache()
    try:
        for layer in range(cache.spec.layers):
            lease.wait_layer(layer, float("inf"))
            keys, values = (part.to(device) for part in _views(cache, layer, slot, tokens))
            past.update(keys, values, layer)
        report = lease.wait()
    finally:
        lease.withdraw()
    if report.end != "filled":
        raise report.error or RevokedError(f"the lease on {lease.key} ended as {report.end}")
    if report.cache != cache.id or report.blocks != [slot]:
        raise InvalidArgumentError(
            f"the lease on {lease.key} is not on slot {slot} of cache {cache.id}"
        )
    return past


def _views(cache: Cache, layer: int, slot: int, tokens: int) -> list[Any]:
    return [torch.from_dlpack(cache.tensor(layer, n))[slot : slot + 1, :, :tokens] for n in (0, 1)]


class _Streaming(DynamicCache):  # type: ignore[misc]
    """The model hands each layer's keys and values to its cache as it computes them."""

    def __init__(self, cache: Cache, slot: int, layers: Layers) -> None:
        super().__init__()
        self._stream: tuple[Cache, int, Layers] | None = cache, slot, layers

    def update(self, keys: Any, values: Any, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        if self._stream is not None:
            self._send(*self._stream, layer_idx, (keys, values))
            # The caller may go on to decode with this object.
            if layer_idx == self._stream[0].spec.layers - 1:
                self._stream = None
        return super().update(keys, values, layer_idx, *args, **kwargs)

    @staticmethod
    def _send(
        cache: Cache, slot: int, layers: Layers, layer: int, computed: tuple[Any, Any]
    ) -> None:
        for view, tensor in zip(_views(cache, layer, slot, computed[0].shape[2]), computed):
            if (view.shape, view.dtype) != (tensor.shape, tensor.dtype):
                raise InvalidArgumentError(
                    f"layer {layer} is {tensor.dtype} {list(tensor.shape)} in the model, "
                    f"and {view.dtype} {list(view.shape)} in the cache"
                )
            view.copy_(tensor)
        if view.device.type == "cpu":
            layers.computed(layer)
        else:
            copied = torch.Event(view.device)
            copied.record()
            layers.after(layer, copied)
