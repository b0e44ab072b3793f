"""What a user may put in `kv_connector_extra_config`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from .._errors import InvalidArgumentError

MAX_SECONDS = 86_400


def is_seconds(value: object) -> bool:
    return (
        isinstance(value, (int, float)) and not isinstance(value, bool) and 0 < value <= MAX_SECONDS
    )


@dataclass(frozen=True)
class Settings:
    listen: str = "127.0.0.1:0"
    advertise: str | None = None
    transport: Literal["auto", "shm", "tcp", "ucx"] | None = None
    kv_lease_duration: float = 30.0
    timeout: float = 30.0
    model: str | None = None
    metrics: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Settings:
        known = [field.name for field in fields(cls)]
        for name, value in given.items():
            if name not in known:
                raise InvalidArgumentError(
                    f"xlane has no setting {name!r}; it has {', '.join(known)}"
                )
            if name in ("kv_lease_duration", "timeout"):
                valid, wanted = is_seconds(value), f"seconds, above 0 and at most {MAX_SECONDS}"
            elif name in ("listen", "advertise", "metrics"):
                valid, wanted = _is_address(value), '"host:port"'
            else:
                valid, wanted = isinstance(value, str), "a string"
            if not valid:
                raise InvalidArgumentError(
                    f"xlane's setting {name!r} must be {wanted}, not {value!r}"
                )
        return cls(**given)

    def for_worker(self, index: int) -> Settings:
        """The workers of one instance take consecutive ports."""
        advertise = self.advertise and _shift_port(self.advertise, index)
        metrics = self.metrics and _shift_port(self.metrics, index)
        listen = _shift_port(self.listen, index)
        return replace(self, listen=listen, advertise=advertise, metrics=metrics)


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


def _is_address(value: object) -> bool:
    return isinstance(value, str) and ":" in value and value.rpartition(":")[2].isdecimal()


def _shift_port(address: str, by: int) -> str:
    host, port = split_address(address)
    return f"{host}:{port and port + by}"
