"""What travels from prefill to decode, through a proxy, as `kv_transfer_params`."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError, VersionMismatchError
from ._settings import is_seconds, split_address

VERSION = 1
ID_BITS = 53
"""Some proxies read every JSON number as a double, which holds no more."""


@dataclass(frozen=True)
class Endpoint:
    """One life of one worker: its id is drawn at each start."""

    address: str
    id: int


@dataclass(frozen=True)
class Ticket:
    """Names the blocks that the workers of a prefill instance keep for one request."""

    workers: tuple[Endpoint, ...]
    """In the order of their tensor-parallel ranks."""
    serial: str
    prompt: str
    """The `digest` of what the blocks were computed from."""
    seconds: float
    """How long the lease lasts, from each renewal."""

    @property
    def key(self) -> str:
        # With the digest in it, an edited ticket cannot pass one prompt's blocks for another's.
        return f"{self.serial}/{self.prompt}"

    def to_params(self, engine: str, request: str, blocks: Sequence[int]) -> dict[str, Any]:
        """Decode reads only the first and the last. The rest are what routers expect to find."""
        host, port = split_address(self.workers[0].address)
        return {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "remote_engine_id": engine,
            "remote_request_id": request,
            "remote_block_ids": [list(blocks)],
            "remote_host": host.strip("[]"),
            "remote_port": port,
            "tp_size": len(self.workers),
            "xlane": {
                "version": VERSION,
                "workers": [[worker.address, worker.id] for worker in self.workers],
                "serial": self.serial,
                "prompt": self.prompt,
                "seconds": self.seconds,
            },
        }

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Ticket:
        """These come in an HTTP request, so nothing about them is taken for granted."""
        ours = params.get("xlane")
        if not isinstance(ours, dict):
            raise InvalidArgumentError(
                "kv_transfer_params has no 'xlane' object; prefill must use XlaneConnector too, "
                "and the proxy must pass on all that prefill returns"
            )
        if ours.get("version") != VERSION:
            raise VersionMismatchError(
                f"the ticket's version is {ours.get('version')!r} at prefill and {VERSION} here"
            )
        checks = {
            "workers": _are_workers,
            "serial": _is_word,
            "prompt": _is_word,
            "seconds": is_seconds,
        }
        for name, is_valid in checks.items():
            if not is_valid(ours.get(name)):
                raise InvalidArgumentError(
                    f"kv_transfer_params.xlane.{name} cannot be {ours.get(name)!r:.100}"
                )
        workers = tuple(Endpoint(*worker) for worker in ours["workers"])
        return cls(workers, ours["serial"], ours["prompt"], ours["seconds"])


def digest(tokens: Sequence[int], rest: object) -> str:
    """Stands for a prompt. The `rest` is all else that its cache depends on, such as images."""
    hasher = hashlib.blake2b(f"{len(tokens)} {rest!r}".encode(), digest_size=16)
    hasher.update(np.asarray(tokens, dtype="<i8").tobytes())
    return hasher.hexdigest()


def _is_word(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and 0 < len(value) <= 64


def _are_workers(value: object) -> bool:
    return isinstance(value, list) and 0 < len(value) <= 1024 and all(map(_is_worker, value))


def _is_worker(value: object) -> bool:
    if not isinstance(value, list) or [type(each) for each in value] != [str, int]:
        return False
    address, id = value
    return bool(address.isascii() and len(address) <= 300 and 0 <= id < 2**ID_BITS)
