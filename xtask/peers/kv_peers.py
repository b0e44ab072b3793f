"""Times xlane, NIXL or Mooncake Transfer Engine between two processes on host memory.

Prints one JSON line per measurement. `cargo xtask compare` starts it, and supplies
the packages and a loopback-only network namespace.
"""

import argparse
import json
import mmap
import multiprocessing
import os
import secrets
import socket
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, ClassVar, TextIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

Options: TypeAlias = argparse.Namespace
Words: TypeAlias = NDArray[np.uint64]
Row: TypeAlias = dict[str, object]
# What a peer needs to reach a target, and a transfer in that peer's own terms.
Card: TypeAlias = bytes | str
Plan: TypeAlias = tuple[Any, ...]

KIB = 1024
HUGE_PAGE = 2 * KIB * KIB
# Spare bytes after every buffer, in which an overrun would show.
GUARD = 8 * KIB

# A workload is a number of blocks per pool and one block size for each pool.
WORKLOADS: dict[str, tuple[int, tuple[int, ...]]] = {
    "r1": (61 * 32, (16 * KIB, 128 * KIB)),
    "small": (65536, (4 * KIB,)),
    "tiny": (65536, (584,)),
    "big": (1, (256 * KIB * KIB,)),
    "ping": (1, (4 * KIB,)),
}
PING_SAMPLES = 2000

# The source's word n is (n + 1) * STEP. It is made and checked in batches that stay in the cache.
STEP = np.uint64(0x9E3779B97F4A7C15)
BATCH = 8 * KIB
RAMP = np.arange(1, BATCH + 1, dtype=np.uint64) * STEP


def permutation(count: int, seed: int) -> Words:
    """Fisher-Yates driven by a 64-bit LCG; limits.c yields the same order."""
    order = list(range(count))
    for i in range(count - 1, 0, -1):
        seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
        j = (seed >> 33) % (i + 1)
        order[i], order[j] = order[j], order[i]
    return np.array(order, dtype=np.uint64)


class Layout:
    """Byte offsets of every block on both sides, with the pools interleaved."""

    def __init__(self, workload: str) -> None:
        count, sizes = WORKLOADS[workload]
        self.pools: list[tuple[int, int, dict[str, Words]]] = []
        self.bytes = 0
        for n, size in enumerate(sizes):
            slots = {"src": permutation(count, 2 * n + 1), "dst": permutation(count, 2 * n + 2)}
            self.pools.append((self.bytes, size, slots))
            self.bytes += count * size
        self.lengths = np.tile(np.array(sizes, dtype=np.uint64), count)

    def offsets(self, side: str) -> Words:
        columns = [base + slots[side] * size for base, size, slots in self.pools]
        return np.stack(columns, axis=1).ravel()

    def arrived(self, words: Words) -> bool:
        """Whether `words` holds the source pattern in destination order."""
        for base, size, slots in self.pools:
            # Long blocks are cut into rows, and short ones are taken many at a time.
            width = min(size // 8, BATCH)
            cuts = np.arange(0, size // 8, width, dtype=np.uint64)
            src, dst = (
                np.add.outer(slots[side] * (size // 8), cuts).ravel() for side in ("src", "dst")
            )
            rows = words[base // 8 :][: len(dst) * width].reshape(-1, width)
            for at in range(0, len(dst), BATCH // width):
                batch = slice(at, at + BATCH // width)
                want = pattern(base // 8 + src[batch], width)
                if not np.array_equal(rows[dst[batch] // width], want):
                    return False
        return True


def pattern(starts: Words, width: int) -> Words:
    """A row of the source's words from each of `starts`, of at most a batch."""
    return starts[:, np.newaxis] * STEP + RAMP[:width]


class Buffer:
    """Memory that is touched in advance: xlane's pooled kind, or else the process's own."""

    def __init__(self, size: int, pooled: bool) -> None:
        raw = (self.pooled if pooled else self.private)(size + GUARD)
        self.size = size
        self.words, self.guard = raw[:size].view(np.uint64), raw[size : size + GUARD]
        self.words[:] = 0
        self.address: int = self.words.ctypes.data

    @staticmethod
    def private(size: int) -> NDArray[np.uint8]:
        """On huge pages, where the kernel allows."""
        mapping = mmap.mmap(-1, size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        mapping.madvise(mmap.MADV_HUGEPAGE)
        raw = np.frombuffer(mapping, dtype=np.uint8)
        return raw[-raw.ctypes.data % HUGE_PAGE :]

    @staticmethod
    def pooled(size: int) -> NDArray[np.uint8]:
        import xlane

        return np.asarray(xlane.pooled(size))


class Xlane:
    """xlane with its default settings, through the blocking calls."""

    TIMEOUT = 30.0

    def __init__(self, name: str, options: Options) -> None:
        if options.transport == "cma":
            raise SystemExit("xlane chooses cma by itself; ask for shm")
        import xlane

        # The namespace has every port free, and a restarted target must get its old one.
        listen = "127.0.0.1:18000" if name == "target" else "127.0.0.1:0"
        self.engine = xlane.Engine(listen, options.transport, secret=options.secret)

    def register(self, buffer: Buffer) -> int:
        """Returns what transfers call the buffer's first byte, as the peers' methods do."""
        self.region = self.engine.register("kv", buffer.words)
        return 0

    def deregister(self) -> None:
        self.region.close()

    def card(self) -> Card:
        return self.engine.address

    def connect(self, card: Card) -> None:
        self.link = self.engine.connect(str(card))
        self.remote = self.link.region("kv")

    def disconnect(self) -> None:
        self.link.close()

    def prepare(self, op: str, local: Words, remote: Words, lengths: Words) -> Plan:
        return getattr(self.link, op), self.remote, np.stack([local, remote, lengths], axis=1)

    def transfer(self, plan: Plan, timeout: float | None = None) -> None:
        call, remote, pieces = plan
        self.receipt = call(self.region, remote, pieces, timeout or self.TIMEOUT)


class Nixl:
    """NIXL's UCX backend, driven through prepared descriptor lists."""

    # UCX passes over shared memory when asked to detect peer failure, unless told otherwise.
    TUNED: ClassVar[dict[str, dict[str, str]]] = {
        "shm": {"UCX_TLS": "posix,sysv", "UCX_MM_ERROR_HANDLING": "y"},
        "cma": {"UCX_TLS": "posix,sysv,cma", "UCX_MM_ERROR_HANDLING": "y"},
        "tcp": {"UCX_TLS": "tcp", "UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"},
    }

    def __init__(self, name: str, options: Options) -> None:
        if not options.stock:
            for key, value in self.TUNED[options.transport].items():
                os.environ.setdefault(key, value)
        from nixl_cu12 import _bindings as api

        config = api.nixlAgentConfig()
        # The initiator makes progress by polling; a second spinner only takes a core.
        config.useProgThread = name == "target" or options.stock
        config.pthrDelay = options.nixl_delay_us
        self.api = api
        self.engine = api.nixlAgent(name, config)
        self.engine.createBackend("UCX", {"ucx_error_handling_mode": options.nixl_errors})

    def register(self, buffer: Buffer) -> int:
        rows = [(buffer.address, buffer.size, 0, "")]
        self.region = self.api.nixlRegDList(self.api.DRAM_SEG, rows)
        self.engine.registerMem(self.region, [])
        return buffer.address

    def deregister(self) -> None:
        self.engine.deregisterMem(self.region, [])

    def card(self) -> Card:
        metadata: bytes = self.engine.getLocalMD()
        return metadata

    def connect(self, card: Card) -> None:
        self.remote = self.engine.loadRemoteMD(card)

    def disconnect(self) -> None:
        self.engine.invalidateRemoteMD(self.remote)

    def prepare(self, op: str, local: Words, remote: Words, lengths: Words) -> Plan:
        def prepared(owner: Any, addresses: Words) -> tuple[Any, NDArray[np.int32]]:
            # Like a serving engine: describe the cache once, in address order,
            # then name blocks by index in each request.
            order = np.argsort(addresses)
            rows = np.stack([addresses[order], lengths[order], np.zeros_like(lengths)], axis=1)
            descs = self.api.nixlXferDList(self.api.DRAM_SEG, rows)
            return self.engine.prepXferDlist(owner, descs, []), np.argsort(order).astype(np.int32)

        code = self.api.NIXL_WRITE if op == "write" else self.api.NIXL_READ
        return (code, *prepared(self.api.NIXL_INIT_AGENT, local), *prepared(self.remote, remote))

    def transfer(self, plan: Plan, timeout: float | None = None) -> None:
        engine, pending = self.engine, self.api.NIXL_IN_PROG
        deadline = timeout and time.monotonic() + timeout
        request = engine.makeXferReq(*plan, "", [], False)
        status = engine.postXferReq(request, "")
        while status == pending and not (deadline and time.monotonic() > deadline):
            status = engine.getXferStatus(request)
        engine.releaseXferReq(request)
        if status == pending:
            raise TimeoutError("still in progress at the caller's deadline; request released")
        if status != self.api.NIXL_SUCCESS:
            raise RuntimeError(str(status))


class Mooncake:
    """Mooncake's TCP transport with peer-to-peer metadata, through the batch call."""

    TUNED: ClassVar[dict[str, str]] = {
        "MC_TCP_ENABLE_CONNECTION_POOL": "1",
        "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
        "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535",
        "MC_TCP_ADMISSION_TIMEOUT_MS": "60000",
        "MC_TCP_SLICE_SIZE": str(KIB * KIB),
    }

    def __init__(self, name: str, options: Options) -> None:
        if options.transport != "tcp":
            raise SystemExit("the Mooncake wheel has no shared-memory transport")
        os.environ.setdefault("MC_FORCE_TCP", "1")
        os.environ.setdefault("MC_LOG_LEVEL", "WARNING")
        if not options.stock:
            for key, value in self.TUNED.items():
                os.environ.setdefault(key, value)
        from mooncake.engine import TransferEngine

        self.engine = TransferEngine()
        self.check(self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""))

    @staticmethod
    def check(code: int) -> None:
        if code != 0:
            raise RuntimeError(f"returned {code}")

    def register(self, buffer: Buffer) -> int:
        self.region = buffer.address
        self.check(self.engine.register_memory(buffer.address, buffer.size))
        return buffer.address

    def deregister(self) -> None:
        self.check(self.engine.unregister_memory(self.region))

    def card(self) -> Card:
        return f"127.0.0.1:{self.engine.get_rpc_port()}"

    def connect(self, card: Card) -> None:
        self.remote = card

    def disconnect(self) -> None:
        """Mooncake's Python interface has no such call."""

    def prepare(self, op: str, local: Words, remote: Words, lengths: Words) -> Plan:
        call = getattr(self.engine, f"batch_transfer_sync_{op}")
        return call, local.tolist(), remote.tolist(), lengths.tolist()

    def transfer(self, plan: Plan, timeout: float | None = None) -> None:
        """`timeout` is unused: Mooncake takes its own from MC_TRANSFER_TIMEOUT."""
        self.check(plan[0](self.remote, *plan[1:]))


PEERS: dict[str, type[Xlane | Nixl | Mooncake]] = {
    "xlane": Xlane,
    "nixl": Nixl,
    "mooncake": Mooncake,
}


class Side:
    """One engine with one registered buffer."""

    def __init__(self, name: str, options: Options, workload: str) -> None:
        self.layout = Layout(workload)
        self.buffer = Buffer(self.layout.bytes, options.pooled)
        self.peer = PEERS[options.peer](name, options)
        self.base = self.peer.register(self.buffer)

    def describe(self) -> tuple[Card, int]:
        return self.peer.card(), self.base

    def route(self) -> Row:
        """The path of the last transfer, for the one engine that says."""
        return {"path": self.peer.receipt.path} if isinstance(self.peer, Xlane) else {}

    def fill(self) -> None:
        words = self.buffer.words
        for at in range(0, len(words), BATCH):
            words[at : at + BATCH] = pattern(np.array([at], dtype=np.uint64), len(words) - at)

    def set(self, word: int) -> None:
        self.buffer.words[:] = word

    def count(self, word: int) -> int:
        """Bytes of the buffer that hold the 8-byte value `word`."""
        return 8 * int(np.count_nonzero(self.buffer.words == np.uint64(word)))

    def arrived(self) -> bool:
        return self.layout.arrived(self.buffer.words)

    def deregister(self) -> None:
        self.peer.deregister()

    def cpu_seconds(self) -> float:
        return time.process_time()

    def plan(self, op: str, remote_base: int) -> Plan:
        src, dst = self.layout.offsets("src"), self.layout.offsets("dst")
        local, remote = (src, dst) if op == "write" else (dst, src)
        return self.peer.prepare(op, local + self.base, remote + remote_base, self.layout.lengths)


def serve(pipe: Connection, side_class: type[Side], options: Options, workload: str) -> None:
    os.dup2(2, 1)  # Keeps library logs out of the JSON stream.
    side = side_class("target", options, workload)
    try:
        while True:
            method, args = pipe.recv()
            pipe.send(getattr(side, method)(*args))
    except EOFError:
        os._exit(0)


class Target:
    """A Side in a child process; method calls travel over a pipe."""

    def __init__(self, options: Options, workload: str, side_class: type[Side] = Side) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=serve, args=(theirs, side_class, options, workload), daemon=True
        )
        self.process.start()
        theirs.close()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*args: object) -> Any:
            self.pipe.send((method, args))
            return self.pipe.recv()

        return call


def timed(action: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    action(*args)
    return time.perf_counter() - start


def spread(key: str, values: list[float]) -> Row:
    return {
        key: round(statistics.median(values), 3),
        "min": round(min(values), 3),
        "max": round(max(values), 3),
        "runs": len(values),
    }


def measure(options: Options, target: Target) -> tuple[Side, Row]:
    op, workload = options.op, options.workload
    shape = workload if workload in WORKLOADS else "ping"
    me = Side("initiator", options, shape)
    source, sink = (me, target) if op == "write" else (target, me)
    source.fill()
    card, base = target.describe()

    start = time.perf_counter()
    me.peer.connect(card)
    plan = me.plan(op, base)
    first = timed(me.peer.transfer, plan)
    since_start = time.perf_counter() - start
    if options.idle_caller:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))

    result: Row
    if workload == "connect":
        result = {"us": round(since_start * 1e6)}
    elif workload == "idle":
        time.sleep(0.5)
        before = me.cpu_seconds(), target.cpu_seconds()
        wall = timed(time.sleep, 2)
        result = {
            "initiator_cpu_percent": round(100 * (me.cpu_seconds() - before[0]) / wall, 3),
            "target_cpu_percent": round(100 * (target.cpu_seconds() - before[1]) / wall, 3),
        }
    elif workload == "ping":
        sink.set(0)
        runs = [
            [timed(me.peer.transfer, plan) * 1e6 for _ in range(PING_SAMPLES)]
            for _ in range(options.runs)
        ]
        result = spread("us", [statistics.median(run) for run in runs])
        result["p99_us"] = round(float(np.percentile(runs, 99)), 3)
    else:
        sink.set(0)
        seconds = [timed(me.peer.transfer, plan) for _ in range(options.runs)]
        result = spread("gbps", [me.layout.bytes / s / 1e9 for s in seconds])
        result["first_gbps"] = round(me.layout.bytes / first / 1e9, 3)

    result = {"bytes": me.layout.bytes, "descs": len(me.layout.lengths), **me.route(), **result}
    return me, {**result, "verified": sink.arrived()}


def common_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peer", choices=PEERS, required=True)
    parser.add_argument("--transport", choices=["shm", "cma", "tcp"], default="tcp")
    parser.add_argument("--op", choices=["read", "write"], default="write")
    parser.add_argument("--pooled", action="store_true", help="use memory that xlane allocates")
    parser.add_argument("--stock", action="store_true", help="leave the peer's tuning alone")
    parser.add_argument("--nixl-errors", choices=["peer", "none"], default="peer")
    parser.add_argument(
        "--nixl-delay-us", type=int, default=0, help="progress thread sleep; 0 spins"
    )
    parser.set_defaults(secret=secrets.token_hex())
    return parser


def claim_stdout() -> TextIO:
    """Refuses a routed network, then keeps standard output for JSON alone."""
    with open("/proc/net/route") as routes:
        routed = len(routes.readlines()) > 1
    if routed or "lo" not in [name for _, name in socket.if_nameindex()]:
        sys.exit("the peers listen on every interface; start this through `cargo xtask compare`")
    out = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    return out


def main() -> None:
    parser = common_arguments(__doc__)
    parser.add_argument("--workload", choices=[*WORKLOADS, "connect", "idle"], required=True)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--idle-caller",
        action="store_true",
        help="run the polling caller at idle priority so that I/O threads get the cores",
    )
    options = parser.parse_args()
    out = claim_stdout()

    row = {key: getattr(options, key) for key in ("peer", "transport", "op", "workload")}
    if options.stock:
        row["transport"] = "stock"
    target = Target(options, options.workload if options.workload in WORKLOADS else "ping")
    try:
        _engine_kept_alive, result = measure(options, target)
    except Exception as error:
        result = {"error": f"{type(error).__name__}: {error}", "verified": False}
    print(json.dumps({**row, **result}), file=out)
    target.process.kill()
    target.process.join()
    os._exit(0 if result["verified"] else 1)


if __name__ == "__main__":
    main()
