"""Passes the library's logs to `logging`, under the logger "xlane".

Its threads never wait for the interpreter lock: they queue records, and a thread here takes them.
"""

from __future__ import annotations

import atexit
import logging
import os
import select
import threading
import warnings

from . import _native

_logs: _native.Logs | None = None


def start() -> None:
    """For the constructors that users call. It also warns them of unknown `XLANE_*` variables."""
    global _logs
    for warning in _native.unknown_variables():
        # It points here and not at the caller, so that `warnings` shows each only once.
        warnings.warn(warning, RuntimeWarning, stacklevel=1)
    if _logs is None:
        _logs = _native.Logs()
        threading.Thread(target=_follow, args=(_logs,), name="xlane-logs", daemon=True).start()


def _follow(logs: _native.Logs) -> None:
    poller = select.poll()
    poller.register(logs.fileno(), select.POLLIN)
    while poller.poll():
        _forward(logs)


def _forward(logs: _native.Logs) -> None:
    for level, source, message in logs.take():
        logging.getLogger(f"xlane.{source}").log(level, "%s", message)


@atexit.register
def _flush() -> None:
    if _logs is not None:
        _forward(_logs)


def _forget() -> None:
    global _logs
    _logs = None


os.register_at_fork(after_in_child=_forget)
