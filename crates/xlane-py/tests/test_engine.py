import inspect
import logging
import pickle
import queue
import subprocess
import sys
from logging.handlers import QueueHandler
from pathlib import Path

import numpy as np
import pytest

import xlane


def test_pieces_move_both_ways_with_a_notification(transport):
    with xlane.Engine(listen="127.0.0.1:0", transport=transport) as a, xlane.Engine() as b:
        pool, array = b.alloc("kv", 16), np.arange(16, dtype=np.uint8)
        mine, peer = a.register("other", array), a.connect(b.address, timeout=5.0)
        remote = peer.region("kv")
        pieces = np.array([[0, 12, 4], [8, 0, 2]], dtype=np.uint64)
        receipt = peer.write(mine, remote, pieces, timeout=5.0, notify=b"req-7")
        assert (peer.transport, receipt.bytes, remote.nbytes) == (transport, 6, 16)
        assert bytes(pool) == bytes([8, 9, *[0] * 10, 0, 1, 2, 3])
        assert b.notifications(timeout=60) == [(a.address, b"req-7")]
        assert b.notifications(timeout=0.01) == []

        peer.read(mine, remote, [(14, 0, 2)], priority="urgent")
        assert list(array[13:]) == [13, 8, 9]
        b.peers()[0].notify(bytearray(b"back"))
        assert a.notifications(60) == [(b.address, b"back")]
        assert a.stats()["bytes_read"] == 2


@pytest.mark.parametrize("name", ["read", "write"])
def test_a_blocking_call_takes_what_its_start_takes(name):
    def parameters(method):
        after_self = list(inspect.signature(method).parameters.values())[1:]
        return [(each.name, each.kind, each.default) for each in after_self]

    assert parameters(getattr(xlane.Peer, name)) == parameters(getattr(xlane.Peer, f"start_{name}"))


ROWS = [[0, 100, 5], [20, 7, 3]]


@pytest.mark.parametrize(
    "pieces",
    [
        *(
            np.array(ROWS, dtype)
            for dtype in ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", ">u8"]
        ),
        np.array(ROWS, np.uint64, order="F"),
        np.repeat(np.array(ROWS, np.uint64), 2, axis=0)[::2],
        np.frombuffer(b"\0" + np.array(ROWS, np.uint64).tobytes(), np.uint64, offset=1).reshape(
            2, 3
        ),
        ROWS,
        tuple(map(tuple, ROWS)),
        [[np.uint64(0), np.int64(100), 5], ROWS[1]],
    ],
)
def test_pieces_may_be_any_integers(link, pieces):
    assert link.peer.read(link.local, link.remote, pieces).bytes == 8
    assert list(link.array[:24]) == [100, 101, 102, 103, 104, *[0] * 15, 7, 8, 9, 0]


@pytest.mark.parametrize("pieces", [[], np.empty((0, 3), np.uint64), np.empty((0, 3), np.int8)])
def test_no_pieces_still_notify(link, pieces):
    assert link.peer.write(link.local, link.remote, pieces, notify=b"x").bytes == 0
    assert len(link.owner.notifications(60)) == 1


@pytest.mark.parametrize(
    ("pieces", "error", "words"),
    [
        ([(0, -8, 4)], xlane.InvalidArgumentError, "cannot be negative, and is -8"),
        (np.array([[0, 0, 4], [-1, 0, 0]]), xlane.InvalidArgumentError, "cannot be negative"),
        (np.array([[0, 0, -4]], np.int8), xlane.InvalidArgumentError, "cannot be negative"),
        ([(0, 2**64, 4)], xlane.InvalidArgumentError, "under 2"),
        ([(0, 2**64 - 1, 4)], xlane.OutOfBoundsError, "4096"),
        ([(0, 0, 4), (4093, 0, 4)], xlane.OutOfBoundsError, "4096"),
        ([(0, 0.5, 4)], xlane.WrongTypeError, "must be an integer, not float"),
        (np.ones((1, 3)), xlane.WrongTypeError, "not of float64"),
        (np.ones((1, 3), bool), xlane.WrongTypeError, "not of bool"),
        ([(0, 0, 4), (0, 0)], xlane.WrongTypeError, "rows of 3 integers|not tuple"),
        ([0, 0, 4], xlane.InvalidArgumentError, r"has the shape \(3,\)"),
        (np.ones((3, 2), np.uint64), xlane.InvalidArgumentError, r"has the shape \(3, 2\)"),
        (None, xlane.WrongTypeError, "rows of 3 integers"),
    ],
)
def test_bad_pieces_move_nothing(link, pieces, error, words):
    with pytest.raises(error, match=words):
        link.peer.read(link.local, link.remote, pieces)
    assert not link.array.any()


def test_bad_arguments_say_what_is_wanted(engine, link):
    def read(local=link.local, remote=link.remote, **options):
        link.peer.read(local, remote, ROWS, **options)

    for call, error, words in [
        (lambda: read(local=link.array), xlane.WrongTypeError, "a Region, from"),
        (lambda: read(remote=link.pool), xlane.WrongTypeError, "a RemoteRegion, from"),
        (lambda: read(local=link.pool), xlane.InvalidArgumentError, "engine"),
        (lambda: read(timeout=-1), xlane.InvalidArgumentError, "0 seconds or more, not -1"),
        (lambda: read(timeout=float("nan")), xlane.InvalidArgumentError, "not NaN"),
        (lambda: read(priority="now"), xlane.InvalidArgumentError, '"bulk", "urgent"'),
        (lambda: read(notify="text"), xlane.WrongTypeError, "bytes"),
        (lambda: link.peer.region("absent"), xlane.NotFoundError, "absent"),
        (lambda: engine.alloc("mine", 1), xlane.AlreadyExistsError, "mine"),
        (lambda: engine.alloc("a", -1), xlane.InvalidArgumentError, "negative"),
        (lambda: engine.alloc("a", 0), xlane.InvalidArgumentError, "0 bytes"),
        (lambda: engine.alloc("a", 2**50), xlane.Error, "1125899906842624"),
        (lambda: engine.alloc("a", 1, device="tpu:0"), xlane.Error, "tpu"),
        (lambda: engine.connect("nowhere"), xlane.InvalidArgumentError, "nowhere"),
        (lambda: xlane.Engine(transport="rdma"), xlane.InvalidArgumentError, '"auto", "shm"'),
        (lambda: xlane.Engine(listen=engine.address), xlane.AlreadyExistsError, "port"),
        (
            lambda: xlane.Engine(secret="other").connect(engine.address),
            xlane.UnauthenticatedError,
            "secret",
        ),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_access_is_what_peers_may_do(link):
    link.owner.alloc("shown", 128, access="read")
    shown = link.peer.region("shown")
    link.peer.read(link.local, shown, ROWS)
    with pytest.raises(xlane.PermissionDeniedError):
        link.peer.write(link.local, shown, ROWS)


def test_errors_can_be_pickled_and_caught_as_builtins(frozen):
    with pytest.raises(TimeoutError) as caught:
        frozen.peer.read(*frozen.read, timeout=0.01)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (xlane.TimeoutError, str(caught.value))


def test_logs_reach_logging(link):
    records, logger = queue.Queue(), logging.getLogger("xlane")
    handler = QueueHandler(records)
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        link.peer.close()
        wanted = ("xlane.hixl_exec", logging.DEBUG, True)
        for record in iter(lambda: records.get(timeout=60), None):
            if (record.name, record.levelno, link.owner.address in record.getMessage()) == wanted:
                break
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def test_the_command_runs_and_starts_its_children():
    def command(*words):
        return subprocess.run(
            [sys.executable, "-m", "xlane", *words], capture_output=True, text=True, check=False
        )

    assert '"verified":true' in command("bench", "transfer", "--workload=ping", "--json").stdout
    assert command("--version").stdout == f"xlane {xlane.__version__}\n"
    assert command("nonsense").returncode == 2
    assert '"verified":true' in command("bench", "allgather", "-e", "8", "--json").stdout
    assert "verified  all" in command("demo", "--ranks", "2").stdout
    job = command("run", "-n", "1", "--tag", "sh", "-c", "echo $XLANE_RANKS; exit 7")
    assert (job.stdout, job.returncode) == ("[0] 1\n", 7)


def test_the_readme_has_the_example_that_runs(run_script):
    here = Path(__file__).parent
    example = (here / "../examples/first_transfer.py").read_text()
    readme = (here / "../../../README.md").read_text()
    assert readme.split("```python\n")[1].split("```")[0] in example
    assert "req-7" in run_script(example)


def test_importing_needs_only_numpy(run_script):
    run_script("import sys, xlane; assert not {'torch', 'transformers', 'vllm'} & set(sys.modules)")


def test_bytes_move_over_ucx():
    try:
        owner = xlane.Engine(transport="ucx")
    except xlane.UnsupportedError as why:
        pytest.skip(str(why))
    with owner, xlane.Engine(transport="ucx") as engine:
        owner.alloc("kv", 1 << 20).write(0, b"\x07" * (1 << 20))
        peer, array = engine.connect(owner.address), np.zeros(1 << 20, np.uint8)
        peer.read(engine.register("mine", array), peer.region("kv"), [(0, 0, 1 << 20)])
        assert (array == 7).all()
        assert peer.transport == "ucx"
