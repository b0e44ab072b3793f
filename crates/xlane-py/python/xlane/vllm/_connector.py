"""The class that vLLM loads. It translates vLLM's calls for a `Scheduler` or a `Worker`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import vllm
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorRole,
    KVConnectorTransferResults,
)
from vllm.v1.core.kv_cache_utils import generate_block_hash_extra_keys
from vllm.v1.metrics.cache_hit_source import CacheHitSource
from vllm.v1.request import RequestStatus

from ._layout import Layout
from ._log import log
from ._pool import PooledZeros
from ._scheduler import Scheduler
from ._settings import Settings
from ._step import Plan
from ._support import model_traits, refuse_unsupported
from ._ticket import Endpoint, digest
from ._worker import Worker

_COMPLETED = RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED


@dataclass
class _PlanMetadata(KVConnectorMetadata):
    plan: Plan


@dataclass
class _EndpointMetadata(KVConnectorHandshakeMetadata):
    endpoint: Endpoint


def _digest_prompt(request: Any) -> str:
    tokens = request.num_prompt_tokens
    rest, _ = generate_block_hash_extra_keys(request, 0, tokens, 0)
    return digest(request.all_token_ids[:tokens], rest)


class XlaneConnector(KVConnectorBase_V1):
    """Hands KV caches from prefill to decode. The scheduler has one, and so has each worker."""

    _cache_hit_source = CacheHitSource.P2P
    _scheduler: Scheduler
    _worker: Worker

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        refuse_unsupported(vllm_config, kv_cache_config)
        transfer, (group,) = vllm_config.kv_transfer_config, kv_cache_config.kv_cache_groups
        self._settings = Settings.parse(transfer.kv_connector_extra_config)
        # vLLM later adds the layers that only share another's cache.
        self._layers = list(group.layer_names)
        self._failed_blocks: set[int] = set()
        if role == KVConnectorRole.SCHEDULER:
            self._scheduler = Scheduler(
                engine=transfer.engine_id,
                block_tokens=group.kv_cache_spec.block_size,
                lease=self._settings.kv_lease_duration,
                sends=transfer.is_kv_producer,
                receives=transfer.is_kv_consumer,
                digest=_digest_prompt,
            )

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: Any) -> str | None:
        """Head-major, so that ranks of unequal groups exchange whole heads, not single tokens."""
        model = vllm_config.model_config
        return None if model is None or model.use_mla else "LBHNC"

    # In the scheduler

    def set_xfer_handshake_metadata(self, metadata: dict[int, _EndpointMetadata]) -> None:
        self._scheduler.workers = tuple(metadata[rank].endpoint for rank in range(len(metadata)))

    def on_new_request(self, request: Any) -> None:
        self._scheduler.arrived(request)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        tokens = self._scheduler.loadable(request, num_computed_tokens)
        return tokens, tokens > 0

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._scheduler.allocated(request, blocks.get_block_ids()[0], num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> _PlanMetadata:
        return _PlanMetadata(self._scheduler.take_plan())

    def update_connector_output(self, connector_output: Any) -> None:
        self._scheduler.loaded(connector_output.finished_recving or ())

    def request_finished(
        self, request: Any, block_ids: list[int]
    ) -> tuple[bool, dict[str, Any] | None]:
        params = self._scheduler.finished(request, block_ids, request.status in _COMPLETED)
        return params is not None, params

    def has_pending_push_work(self) -> bool:
        return self._scheduler.has_plan()

    # In a worker

    def get_mem_pool_context(self) -> PooledZeros | None:
        if self._vllm_config.device_config.device_type != "cpu":
            return None
        return PooledZeros(self._kv_cache_config.kv_cache_tensors[0].size)

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        config, rank = self._vllm_config, get_tensor_model_parallel_rank()
        model, ranks = config.model_config, config.parallel_config.tensor_parallel_size
        layout = Layout.of(
            [kv_caches[name] for name in self._layers],
            blocks=self._kv_cache_config.num_blocks,
            heads=1 if model.use_mla else model.get_total_num_kv_heads(),
            rank=rank,
            ranks=ranks,
        )
        index = config.parallel_config.data_parallel_index * ranks + rank
        self._worker = Worker(self._settings.for_worker(index), layout, self._traits())
        log.info("xlane listens on %s", self._worker.endpoint.address)

    def get_handshake_metadata(self) -> _EndpointMetadata:
        return _EndpointMetadata(self._worker.endpoint)

    def bind_connector_metadata(self, connector_metadata: _PlanMetadata) -> None:
        super().bind_connector_metadata(connector_metadata)
        self._worker.begin_step(connector_metadata.plan)

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        progress = self._worker.end_step()
        self._failed_blocks |= progress.failed_blocks
        return KVConnectorTransferResults(
            finished_sending=progress.sent,
            finished_recving=progress.loaded,
            failed_recving=progress.failed,
        )

    def get_block_ids_with_load_errors(self) -> set[int]:
        failed, self._failed_blocks = self._failed_blocks, set()
        return failed

    def shutdown(self) -> None:
        if hasattr(self, "_worker"):
            self._worker.close()

    # No transfer is tied to a forward pass.

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None: ...

    def wait_for_layer_load(self, layer_name: str) -> None: ...

    def save_kv_layer(
        self, layer_name: str, kv_layer: Any, attn_metadata: Any, **kwargs: Any
    ) -> None: ...

    def wait_for_save(self) -> None: ...

    def _traits(self) -> dict[str, object]:
        modules = self._vllm_config.compilation_config.static_forward_context
        attention = [modules[name] for name in self._layers]
        return {
            **model_traits(self._vllm_config, self._settings.model),
            "vLLM version": vllm.__version__,
            "attention back end": sorted(
                {each.get_attn_backend().get_name() for each in attention}
            ),
            # On the CPU, each instruction set packs a block in its own way.
            "attention instruction set": getattr(attention[0], "isa", None),
        }
