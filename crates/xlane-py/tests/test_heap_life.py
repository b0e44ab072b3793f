"""How a heap starts and ends: by launcher, by exception, by Ctrl-C and by a rank's death."""

import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ranks
from ranks import LONG

import xlane


@pytest.fixture
def heap():
    """Rank 0 of a job whose rank 1 holds a lock, and does no more."""

    def start(rank):
        heap = xlane.Heap(1, unique_id=id, rank=rank, ranks=2, timeout=10 * LONG)
        heap.words = heap.zeros(2, np.uint64)
        return heap

    id = xlane.unique_id()
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(start, [0, 1])
    assert second.lock(second.words[:1]).try_acquire()
    yield first
    first.leave()
    second.leave()


WAITS = {
    "start": lambda heap: xlane.Heap(unique_id=xlane.unique_id(), rank=0, ranks=2, timeout=LONG),
    "zeros": lambda heap: heap.zeros(1),
    "all_reduce": lambda heap: heap.world.all_reduce(np.ones(1)),
    "mistake": lambda heap: heap.world.all_reduce(None),
    "wait_until": lambda heap: heap.wait_until(heap.words[1:], "==", 1),
    "lock": lambda heap: heap.lock(heap.words[:1]).acquire(),
    "close": lambda heap: heap.close(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_that_lets_other_threads_run(heap, wait, interrupt):
    interrupt(lambda: WAITS[wait](heap))


def test_a_signals_handler_may_leave_but_not_wait(heap):
    def handler(*_):
        with pytest.raises(xlane.UnsupportedError, match="handler cannot wait"):
            heap.barrier()
        heap.leave()

    def interrupt_the_waiter():
        # Rank 0's copy of a lock changes when someone queues for it, which is inside the wait.
        heap.wait_until(word, "!=", held)
        signal.raise_signal(signal.SIGINT)

    word, previous = heap.words[:1], signal.signal(signal.SIGINT, handler)
    held = int(word[0])
    try:
        with ThreadPoolExecutor(1) as thread, pytest.raises(xlane.CancelledError):
            thread.submit(interrupt_the_waiter)
            heap.lock(word).acquire()
    finally:
        signal.signal(signal.SIGINT, previous)


def test_leaving_ends_another_threads_wait(heap):
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(heap.barrier)
        with pytest.raises(xlane.TimeoutError):
            heap.wait_until(heap.words[1:], "==", 1, timeout=0.05)
        heap.leave()
        assert isinstance(waiting.exception(LONG), (xlane.CancelledError, xlane.ClosedError))


def raise_on_rank_1(heap):
    never = heap.zeros(1, int)
    if heap.rank == 1:
        raise ZeroDivisionError
    heap.wait_until(never, "==", 1, writers=[1])


def test_an_exception_leaves_the_job_at_once():
    first, second, third = ranks.run(raise_on_rank_1)
    assert isinstance(second, ZeroDivisionError)
    for error in first, third:
        assert isinstance(error, xlane.DisconnectedError) and "left the job" in str(error)


def lose_rank_1(heap):
    lock = heap.lock(heap.zeros(1, np.uint64))
    if heap.rank == 1:
        lock.acquire()
    heap.barrier()
    if heap.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    for wait in (lambda: heap.world.all_reduce(np.ones(9))), lock.acquire:
        with pytest.raises(xlane.DisconnectedError, match="rank 1 died"):
            wait()
    survivors = heap.team_of(heap.survivors())
    recoveries = np.array(int(lock.recover()))
    survivors.all_reduce(recoveries)
    assert (survivors.members, recoveries) == ([0, 2], 1)
    heap.leave()


def test_survivors_carry_on_after_a_rank_is_killed():
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(process) for process in ranks.start_processes()]
        first, second, third = ranks.run(lose_rank_1, processes)
    assert (first, third) == (None, None)
    assert isinstance(second, BrokenExecutor)


def test_the_example_runs_under_the_launcher():
    example = Path(__file__).parents[1] / "examples/ring.py"
    command = [sys.executable, "-m", "xlane", "run", "-n", "3", "--", sys.executable, example]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=LONG, check=True)
    assert ended.stdout.count("the sum is [3. 3. 3.]") == 3
    assert "rank 0 got [2. 2. 2.]" in ended.stdout


def test_a_fork_and_an_exit_disturb_nothing(run_script):
    script = """
        import os, sys, threading, warnings, xlane
        warnings.simplefilter("ignore", DeprecationWarning)
        heap = xlane.Heap()
        word = heap.zeros(1, int)
        if os.fork() == 0:
            try:
                heap.barrier()
            except xlane.ForkedError:
                print("refused")
            heap.close()
            sys.exit()
        os.wait()
        print(heap.survivors())

        def wait():
            try:
                heap.wait_until(word, "==", 1)
            except xlane.Error:
                pass

        threading.Thread(target=wait, daemon=True).start()
    """
    assert run_script(script) == "refused\n[0]\n"


def test_a_job_is_named_whole_or_not_at_all():
    with pytest.raises(xlane.InvalidArgumentError, match="all of unique_id, rank and ranks"):
        xlane.Heap(rank=0, ranks=2)
    with pytest.raises(xlane.InvalidArgumentError, match="not a job's unique id"):
        xlane.Heap(unique_id="job", rank=0, ranks=1)
    with pytest.raises(xlane.TimeoutError):
        xlane.Heap(unique_id=xlane.unique_id(), rank=0, ranks=2, timeout=0.05)
