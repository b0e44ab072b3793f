"""A KV connector for vLLM, which hands caches from prefill instances to decode instances.

Prefill keeps a finished request's blocks under a lease, and answers with a ticket for them. A proxy
passes that to decode, which pulls the blocks and ends the lease. Only `_connector` and `_pool`
import vLLM or torch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._connector import XlaneConnector

__all__ = ["XlaneConnector"]


def __getattr__(name: str) -> type:
    if name != "XlaneConnector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._connector import XlaneConnector

    return XlaneConnector
