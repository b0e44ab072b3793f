"""A real vLLM server on the CPU, and what a client and an operator can see of it.

Run as a script, it downloads the model, which a server with no network cannot do.
"""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK_TOKENS = 32
BLOCKS = 128
PATIENCE = 900
"""Seconds. It only ends a run that has hung."""

ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_RPC_BASE_PATH": "/dev/shm",
}
OPTIONS = {
    "host": "127.0.0.1",
    # Two ways to batch one prompt round differently, and bfloat16 would let that change a token.
    "dtype": "float32",
    "block-size": BLOCK_TOKENS,
    "num-gpu-blocks-override": BLOCKS,
    "kv-cache-memory-bytes": 2**28,
    "max-model-len": 2048,
}


def wait_until(what: str, holds: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"after {seconds} s, it is still not so that {what}")
        time.sleep(0.05)


class Call:
    """A completion request that has been sent."""

    def __init__(self, port: int, body: dict[str, Any]) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        headers = {"Content-Type": "application/json"}
        self._connection.request("POST", "/v1/completions", json.dumps(body), headers)

    def answer(self, status: int = 200) -> Any:
        with contextlib.closing(self._connection):
            response = self._connection.getresponse()
            body = response.read()
        assert response.status == status, f"status {response.status}, not {status}: {body!r}"
        return json.loads(body)

    def abort(self) -> None:
        """vLLM aborts a request whose client hangs up."""
        self._connection.close()


class Server:
    def __init__(self, log: Path, port: int, options: dict[str, Any]) -> None:
        self._log = log
        self._port = port
        words = [f"--{name}={value}" for name, value in (OPTIONS | options).items()]
        # The `vllm` command fails where its distribution has another name, as `vllm-cpu` has.
        program = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"]
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [*program, f"--model={MODEL}", f"--port={port}", "--enforce-eager", *words],
                env=os.environ | ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait_until_up(self) -> None:
        def is_up() -> bool:
            assert self._process.poll() is None, f"vLLM has exited; see {self._log}"
            with contextlib.suppress(ConnectionError):
                self._get("/health")
                return True
            return False

        wait_until(f"{self._log.stem} is up", is_up, PATIENCE)
        # The first request compiles kernels, which can take longer than a lease.
        self.send(prompt="Hello", max_tokens=2, temperature=0, logprobs=5).answer()

    def send(self, **body: Any) -> Call:
        return Call(self._port, body)

    def metric(self, name: str, label: str = "") -> float:
        rows = re.findall(rf"^vllm:{name}\{{(.*)\}} (\S+)$", self._get("/metrics"), re.MULTILINE)
        (value,) = [value for labels, value in rows if label in labels]
        return float(value)

    def free_blocks(self) -> int:
        # vLLM sets one block aside.
        return round((1 - self.metric("kv_cache_usage_perc")) * (BLOCKS - 1))

    def logged(self, text: str) -> list[str]:
        return [line for line in self._log.read_text().splitlines() if text in line]

    def signal(self, number: signal.Signals) -> None:
        """Reaches the API server, the engine and every worker."""
        os.killpg(self._process.pid, number)

    def kill(self) -> None:
        if self._process.returncode is None:
            self.signal(signal.SIGKILL)
            self._process.wait()

    def _get(self, path: str) -> str:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request("GET", path)
            return connection.getresponse().read().decode()


if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
