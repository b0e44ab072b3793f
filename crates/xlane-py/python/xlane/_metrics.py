"""This process's metrics, for Prometheus."""

from __future__ import annotations

from . import _logs, _native
from ._lifetime import Closing

_serving: set[MetricsServer] = set()


def metrics() -> str:
    """The metrics of every engine, cluster, queue and scheduler, in Prometheus' text format."""
    return _native.render_metrics()


def serve_metrics(address: str | int) -> MetricsServer:
    """Serves `metrics` over HTTP at "host:port", or at a port of loopback; 0 takes any free one.

    Callers prove no secret. It goes on until it is closed, whether or not the result is kept, and
    answers even while another thread holds the interpreter lock.
    """
    _logs.start()
    server = MetricsServer(_native.MetricsServer(str(address)))
    _serving.add(server)
    return server


class MetricsServer(Closing):
    """What `serve_metrics` gives."""

    def __init__(self, native: _native.MetricsServer) -> None:
        self._native = native

    @property
    def address(self) -> str:
        """Where it listens, as "host:port"."""
        return self._native.address

    def close(self) -> None:
        self._native.close()
        _serving.discard(self)

    def __repr__(self) -> str:
        return f"<xlane.MetricsServer at http://{self.address}/metrics>"
