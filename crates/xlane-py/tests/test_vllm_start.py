"""What the vLLM connector takes and refuses when it starts."""

from __future__ import annotations

import subprocess
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

import xlane
from xlane.vllm._layout import Layout
from xlane.vllm._settings import Settings
from xlane.vllm._support import model_traits, refuse_unsupported


def vllm_config(speculation: str | None = None, sleeps: bool = False, **sizes: int) -> Any:
    sizes = {"pipeline": 1, "prefill_context": 1, "decode_context": 1, **sizes}
    return SimpleNamespace(
        parallel_config=SimpleNamespace(
            **{f"{kind}_parallel_size": n for kind, n in sizes.items()}
        ),
        speculative_config=speculation and SimpleNamespace(method=speculation),
        cache_config=SimpleNamespace(cache_dtype="auto", kv_cache_layout="LBHNC"),
        model_config=SimpleNamespace(
            enable_sleep_mode=sleeps,
            model="/models/a",
            revision="r1",
            dtype="torch.bfloat16",
            quantization=None,
            hf_text_config=None,
        ),
    )


def cache_config(
    kind: str = "FullAttentionSpec", groups: int = 1, tokens_per_state: int = 1
) -> Any:
    spec = type(kind, (), {"tokens_per_state": tokens_per_state})()
    return SimpleNamespace(kv_cache_groups=groups * [SimpleNamespace(kv_cache_spec=spec)])


def test_only_the_connector_itself_imports_vllm_or_torch() -> None:
    script = """
import sys
sys.modules.update(vllm=None, torch=None)
import xlane.vllm._scheduler, xlane.vllm._worker
print("imported")
xlane.vllm.XlaneConnector
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert "ModuleNotFoundError: import of vllm" in result.stderr


@pytest.mark.parametrize(
    ("config", "caches", "message"),
    [
        (vllm_config(pipeline=2), cache_config(), "pipeline_parallel_size 2"),
        (vllm_config(decode_context=2), cache_config(), "decode_context_parallel_size 2"),
        (vllm_config(prefill_context=2), cache_config(), "prefill_context_parallel_size 2"),
        (vllm_config(speculation="eagle"), cache_config(), "speculative decoding by 'eagle'"),
        (vllm_config(sleeps=True), cache_config(), "sleep mode"),
        (vllm_config(), cache_config(groups=2), "2 groups of KV caches"),
        (vllm_config(), cache_config("MambaSpec"), "of the kind MambaSpec"),
        (vllm_config(), cache_config("SlidingWindowSpec"), "of the kind SlidingWindowSpec"),
        (
            vllm_config(),
            cache_config("MLAAttentionSpec", tokens_per_state=4),
            "4 tokens in a state",
        ),
    ],
)
def test_what_is_not_supported_is_named(config: Any, caches: Any, message: str) -> None:
    refuse_unsupported(vllm_config(speculation="ngram"), cache_config("MLAAttentionSpec"))
    with pytest.raises(xlane.UnsupportedError, match=message):
        refuse_unsupported(config, caches)


def test_a_name_stands_for_a_model_that_lies_in_two_places() -> None:
    ours, theirs = vllm_config(), vllm_config()
    theirs.model_config.model, theirs.model_config.revision = "/mnt/a", None
    assert model_traits(ours, None) != model_traits(theirs, None)
    assert model_traits(ours, "a") == model_traits(theirs, "a")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(8, 2, 4, 16), (8, 2, 4, 32)], "one dtype and one shape"),
        ([(2, 8, 4, 2, 16)], "of 4 axes"),
        ([(12, 2, 4, 16)], "12 blocks do not divide into the scheduler's 8"),
        ([(8, 3, 4, 16)], "should hold 2 of the model's 4 KV heads, and holds 3"),
    ],
)
def test_tensors_that_cannot_be_described_are_refused(shapes: list[Any], message: str) -> None:
    layers = [np.zeros(shape, np.float16) for shape in shapes]
    with pytest.raises(xlane.UnsupportedError, match=message):
        Layout.of(layers, blocks=8, heads=4, rank=0, ranks=2)


def test_workers_listen_on_loopback_or_take_consecutive_ports() -> None:
    assert Settings.parse({}).for_worker(3) == Settings(listen="127.0.0.1:0", advertise=None)
    settings = Settings.parse({"listen": "[::1]:7000", "advertise": "localhost:9000"})
    assert settings.for_worker(3) == Settings(listen="[::1]:7003", advertise="localhost:9003")
    assert Settings.parse({"metrics": "[::1]:9400"}).for_worker(3).metrics == "[::1]:9403"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lease": 5}, "no setting 'lease'; it has listen, "),
        ({"timeout": 0}, "'timeout' must be seconds"),
        ({"kv_lease_duration": "30"}, "'kv_lease_duration' must be seconds"),
        ({"listen": "localhost"}, "'listen' must be \"host:port\""),
        ({"model": 3}, "'model' must be a string"),
    ],
)
def test_a_bad_setting_is_named(given: dict[str, Any], message: str) -> None:
    with pytest.raises(xlane.InvalidArgumentError, match=message):
        Settings.parse(given)
