"""The connector's logger. It is a child of vLLM's, as no other reaches a server's log."""

import logging

from .._native import escaped


def _escape(record: logging.LogRecord) -> bool:
    """Requests' ids and tickets come from whoever calls the server."""
    record.msg, record.args = escaped(record.getMessage()), None
    return True


log = logging.getLogger("vllm.xlane")
log.addFilter(_escape)
