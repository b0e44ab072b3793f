"""Calls the connector's scheduler and workers in the order that vLLM does, over NumPy caches."""

from __future__ import annotations

import json
import pickle
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from xlane.vllm._layout import Layout
from xlane.vllm._scheduler import Scheduler
from xlane.vllm._settings import Settings
from xlane.vllm._ticket import digest
from xlane.vllm._worker import Worker

BLOCKS = 32


@dataclass
class Request:
    request_id: str
    prompt: list[int]
    kv_transfer_params: Any
    blocks: list[int] = field(default_factory=list)

    @property
    def num_prompt_tokens(self) -> int:
        return len(self.prompt)


@dataclass(frozen=True)
class Shape:
    layers: int = 3
    heads: int = 4
    width: int = 8
    block_tokens: int = 4
    dtype: str = "int32"
    ranks: int = 1
    split: int = 1
    memory: str = "LBHNC"
    """The axes of the one allocation: layer, block, head, token (N) and element (C)."""


class Instance:
    def __init__(
        self,
        shape: Shape,
        seed: int,
        *,
        model: str = "tiny",
        sends: bool = True,
        receives: bool = True,
        **settings: Any,
    ) -> None:
        self.shape = shape
        parsed = Settings.parse(settings)
        self.caches = [self._allocate() for _ in range(shape.ranks)]
        self._layouts = [
            Layout.of(list(cache), blocks=BLOCKS, heads=shape.heads, rank=rank, ranks=shape.ranks)
            for rank, cache in enumerate(self.caches)
        ]
        self.workers = [
            Worker(parsed.for_worker(rank), layout, {"model": model})
            for rank, layout in enumerate(self._layouts)
        ]
        self.scheduler = Scheduler(
            engine="engine",
            block_tokens=shape.block_tokens,
            lease=parsed.kv_lease_duration,
            sends=sends,
            receives=receives,
            digest=lambda request: digest(request.prompt, None),
        )
        self.scheduler.workers = tuple(worker.endpoint for worker in self.workers)
        self._free = np.random.default_rng(seed).permutation(BLOCKS).tolist()
        self._sent: Counter[str] = Counter()
        self._loaded: Counter[str] = Counter()
        self.held: set[str] = set()
        """Requests whose blocks may not be freed yet."""
        self.failed: set[str] = set()
        self.failed_blocks: set[int] = set()

    def prefill(self, name: str, prompt: list[int]) -> Any:
        """Gives what a proxy would pass on. The offer is made in the next step."""
        request = Request(name, prompt, {"do_remote_decode": True, "remote_host": None})
        self.scheduler.arrived(request)
        self.admit(request)
        for cache, layout in zip(self.caches, self._layouts):
            for position in range(len(prompt)):
                cache[self._place(request, position)] = self._values(layout, prompt, position)
        params = self.scheduler.finished(request, request.blocks, completed=True)
        if params is not None:
            self.held.add(name)
        return json.loads(json.dumps(params))

    def receive(self, name: str, prompt: list[int], params: Any) -> Request:
        request = Request(name, prompt, params)
        self.scheduler.arrived(request)
        return request

    def admit(self, request: Request, cached: int = 0) -> int:
        """Gives the request blocks, and one to spare, and says how many tokens will be loaded."""
        to_load = self.scheduler.loadable(request, cached)
        count = -(-len(request.prompt) // self.shape.block_tokens) + 1
        request.blocks = [self._free.pop() for _ in range(count)]
        self.scheduler.allocated(request, request.blocks, to_load)
        if to_load:
            self.held.add(request.request_id)
        return to_load

    def abort(self, request: Request) -> None:
        assert self.scheduler.finished(request, request.blocks, completed=False) is None

    def step(self) -> None:
        """Like vLLM, it takes none while it is idle."""
        if not self.held and not self.scheduler.has_plan():
            return
        plan = pickle.dumps(self.scheduler.take_plan())
        for worker in self.workers:
            worker.begin_step(pickle.loads(plan))
            progress = worker.end_step()
            self._sent.update(progress.sent)
            self._loaded.update(progress.loaded)
            self.failed |= progress.failed
            self.failed_blocks |= progress.failed_blocks
            assert progress.sent | progress.loaded <= self.held, "vLLM asserts this too"
        for counts in self._sent, self._loaded:
            ended = [name for name, count in counts.items() if count == len(self.workers)]
            self.held.difference_update(ended)
            if counts is self._loaded:
                self.scheduler.loaded(ended)
            for name in ended:
                del counts[name]

    def has_cache_of(self, request: Request, cached: int = 0) -> bool:
        """Whether the tokens after the `cached` ones are there, and nothing else was touched."""
        for cache, layout in zip(self.caches, self._layouts):
            expected = np.zeros_like(cache)
            for position in range(cached, len(request.prompt)):
                expected[self._place(request, position)] = self._values(
                    layout, request.prompt, position
                )
            if not np.array_equal(cache, expected):
                return False
        return True

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    def _allocate(self) -> NDArray[Any]:
        shape = self.shape
        sizes = {
            "L": shape.layers,
            "B": BLOCKS * shape.split,
            "H": max(shape.heads // shape.ranks, 1),
            "N": shape.block_tokens // shape.split,
            "C": shape.width,
        }
        memory = np.zeros([sizes[axis] for axis in shape.memory], shape.dtype)
        return memory.transpose([shape.memory.index(axis) for axis in sizes])

    def _place(self, request: Request, position: int) -> tuple[slice, int, slice, int]:
        block, offset = divmod(position, self.shape.block_tokens)
        slot = request.blocks[block] * self.shape.block_tokens + offset
        page, token = divmod(slot, self.shape.block_tokens // self.shape.split)
        return slice(None), page, slice(None), token

    def _values(self, layout: Layout, prompt: list[int], position: int) -> NDArray[Any]:
        """Different for each token, layer, head and element."""
        size = self.shape.layers, self.shape.heads, self.shape.width
        values = np.random.default_rng(prompt[: position + 1]).integers(1, 30_000, size)
        return values[:, list(layout.spec.heads())]


def run(*instances: Instance, until: Callable[[], object] | None = None) -> None:
    """Steps them all, by default until none holds a request. The deadline only ends a hang."""
    deadline = time.monotonic() + 60
    while not (until() if until else all(not instance.held for instance in instances)):
        assert time.monotonic() < deadline, [instance.held for instance in instances]
        for instance in instances:
            instance.step()
        time.sleep(0.001)
