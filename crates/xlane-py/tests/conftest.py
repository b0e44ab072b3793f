import os
import signal
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import xlane

os.environ["XLANE_SECRET"] = "the tests' secret"
os.environ["UCX_NET_DEVICES"] = "lo"

LONG = 60.0


@pytest.fixture(params=["shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def engine():
    with xlane.Engine(threads=1) as engine:
        yield engine


@pytest.fixture
def link(engine):
    """A peer, its region of counting bytes, and a local region over an array of zeros."""
    with xlane.Engine(threads=1) as owner:
        pool = owner.alloc("kv", 4096)
        np.frombuffer(pool, np.uint8)[:] = np.arange(4096) % 251
        array = np.zeros(4096, np.uint8)
        peer = engine.connect(owner.address)
        local, remote = engine.register("mine", array), peer.region("kv")
        yield SimpleNamespace(
            owner=owner, pool=pool, array=array, peer=peer, local=local, remote=remote
        )


@pytest.fixture
def run_script():
    """Runs Python in a process of its own, which must end cleanly and say nothing on stderr."""

    def run(script, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=LONG, check=False)
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout

    return run


@pytest.fixture
def interrupt():
    """Makes a call that waits, and expects Ctrl-C to end it."""

    def run(wait):
        # The timer is Python code, so it fires only if the wait has released the interpreter lock.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
        try:
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                wait()
        finally:
            timer.cancel()
            timer.join()
            signal.signal(signal.SIGINT, previous)

    return run


@pytest.fixture
def frozen():
    """A cluster in another process, linked over TCP and then stopped: nothing asked of it ends."""
    script = """
        import sys, xlane
        engine = xlane.Engine(transport="tcp")
        engine.alloc("kv", 4096).write(0, b"\\xff" * 4096)
        cluster = xlane.Cluster(engine, 1)
        print(engine.address, flush=True)
        sys.stdin.read()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as child,
        xlane.Engine(transport="tcp", peer_timeout=10 * LONG) as engine,
    ):
        try:
            address, cluster = child.stdout.readline().strip(), xlane.Cluster(engine, 2)
            peer, array = engine.connect(address), np.zeros(4096, np.uint8)
            read = engine.register("mine", array), peer.region("kv"), [(0, 0, 4096)]
            cluster.link(address)
            child.send_signal(signal.SIGSTOP)
            os.waitpid(child.pid, os.WUNTRACED)
            yield SimpleNamespace(
                child=child, engine=engine, cluster=cluster, peer=peer, array=array, read=read
            )
        finally:
            child.kill()
