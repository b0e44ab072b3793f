"""Which configurations of vLLM the connector takes, and which two of them can exchange caches."""

from __future__ import annotations

from typing import Any

from .._errors import UnsupportedError

# By exact name, as a subclass may keep state that is not one row for each token.
_CACHE_KINDS = "FullAttentionSpec", "MLAAttentionSpec"
# The others have a draft model, whose cache depends on more than the prompt.
_SPECULATION = "ngram", "ngram_gpu", "suffix"


def refuse_unsupported(config: Any, caches: Any) -> None:
    """Takes vLLM's `VllmConfig` and `KVCacheConfig`."""
    parallel, speculation = config.parallel_config, config.speculative_config
    for kind in "pipeline", "prefill_context", "decode_context":
        size = getattr(parallel, f"{kind}_parallel_size")
        _require(size == 1, f"{kind}_parallel_size {size}")
    if speculation is not None:
        _require(
            speculation.method in _SPECULATION, f"speculative decoding by {speculation.method!r}"
        )
    _require(not config.model_config.enable_sleep_mode, "sleep mode, which unmaps the cache")

    groups = caches.kv_cache_groups
    _require(len(groups) == 1, f"a model with {len(groups)} groups of KV caches")
    spec = groups[0].kv_cache_spec
    _require(type(spec).__name__ in _CACHE_KINDS, f"a KV cache of the kind {type(spec).__name__}")
    _require(
        spec.tokens_per_state == 1, f"a KV cache with {spec.tokens_per_state} tokens in a state"
    )


def model_traits(config: Any, name: str | None) -> dict[str, object]:
    """What decides a cache's contents. `name` stands in for the model's path and revision."""
    model = config.model_config
    return {
        "model": name or model.model,
        "revision": None if name else model.revision,
        "dtype": str(model.dtype).removeprefix("torch."),
        "quantization": model.quantization,
        "rope_parameters": getattr(model.hf_text_config, "rope_parameters", None),
        "kv_cache_dtype": config.cache_config.cache_dtype,
        "cache layout": config.cache_config.kv_cache_layout,
    }


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise UnsupportedError(f"XlaneConnector does not support {otherwise}")
