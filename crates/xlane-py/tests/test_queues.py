import gc
import os
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import xlane

LONG = 60.0
BRIEF = 0.03


@pytest.fixture
def queue():
    with xlane.Queue() as queue:
        yield queue


def block(queue, holding=None):
    """Keeps the queue busy, and so another suspended, until the result is set."""
    started, gate = threading.Event(), threading.Event()
    queue.call(lambda: (started.set(), gate.wait(LONG)))
    assert started.wait(LONG)
    assert holding is None or any(holding.suspended or time.sleep(BRIEF) for _ in range(1000))
    return gate


@pytest.mark.parametrize("window", [{}, {"delay": 0.01}, {"threshold": 4}, {"threshold": 1}])
@pytest.mark.parametrize("level", [1, 2, 3])
def test_commands_run_in_order_and_the_block_drains_them(level, window):
    cell, seen = np.zeros(1, int), []
    with xlane.Queue(level=level, **window) as queue:
        for value in range(50):
            queue.copy(cell, np.array([value]))
            queue.call(lambda: seen.append(cell[0]))
        queue.suspend()
    assert (seen, queue.level, queue.device) == (list(range(50)), level, "host")
    queue.close()
    with pytest.raises(xlane.ClosedError):
        queue.wait_all()


def test_copies_take_buffers_and_any_strides(queue, engine):
    table, region, back = np.arange(12).reshape(3, 4), engine.alloc("kv", 3), bytearray(3)
    queue.copy(table[:, 0], table[::-1, 3])
    queue.copy(region, b"abc")
    queue.copy(back, region)
    assert queue.copy(table[:0], table[:0]) == 4
    queue.wait_all()
    assert (list(table[:, 0]), back) == ([11, 7, 3], b"abc")


def test_a_copy_keeps_its_arrays_until_it_has_ended(queue):
    src, dst = np.full(1 << 16, 7), np.zeros(1 << 16, int)
    queue.suspend()
    copy, kept = queue.copy(dst, src), weakref.ref(src)
    del src
    gc.collect()
    assert queue.status(copy) == "pending" and kept() is not None and not dst.any()
    queue.resume()
    queue.wait(copy)
    assert queue.status(copy) == "completed" and kept() is None and (dst == 7).all()


def test_a_refused_command_leaves_the_queue_as_it_was(queue):
    array = np.arange(8)
    for call, error, words in [
        (lambda: queue.copy(array, array[:4]), ValueError, "has the shape"),
        (lambda: queue.copy(array, np.zeros(8)), ValueError, "holds float64"),
        (lambda: queue.copy(array[1:], array[:-1]), ValueError, "overlap"),
        (lambda: queue.copy(array[:4:2], array[2:6:2]), ValueError, "overlap"),
        (lambda: queue.copy(b"abc", b"def"), ValueError, "dst: the memory is read-only"),
        (lambda: queue.copy(array, [1]), TypeError, "src: a buffer"),
        (lambda: queue.call(None), TypeError, "must be callable"),
        (lambda: queue.wait(1), ValueError, "command 1 has not been submitted"),
        (lambda: queue.wait_all(-1), ValueError, "0 seconds or more"),
        (lambda: queue.set_hints(share=0), ValueError, "at least 1"),
        (lambda: queue.set_hints(speed=1), TypeError, "speed is not one of the hints"),
    ]:
        with pytest.raises(error, match=words) as raised:
            call()
        assert isinstance(raised.value, xlane.Error)
    assert queue.call(int) == 1 and list(array) == list(range(8))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"level": 4}, "1, 2 or 3"),
        ({"device": "gpu"}, "not a device"),
        ({"delay": 1, "threshold": 2}, "not both"),
        ({"batch": 2}, "needs a threshold"),
        ({"threshold": 2, "batch": 3}, "a batch of 3"),
        ({"priority": 1 << 31}, "priority"),
        ({"deadline": "soon"}, "number of seconds"),
        ({"laxity": -1}, "0 seconds or more"),
        ({"scheduler": "priority"}, "of type Scheduler"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(xlane.InvalidArgumentError, match=words):
        xlane.Queue(**settings)


def test_an_exception_comes_back_from_wait_and_ends_the_queue(queue):
    queue.suspend()
    commands = [queue.call(int), queue.call({}.pop, "key"), queue.call(pytest.fail, "it ran")]
    queue.resume()
    for call in (lambda: queue.wait(commands[1]), queue.wait_all, lambda: queue.call(int)):
        with pytest.raises(KeyError, match="key"):
            call()
    queue.wait(commands[0])
    assert [queue.status(command) for command in commands] == ["completed", "failed", "dropped"]


def test_closing_raises_what_nobody_has_waited_for():
    with pytest.raises(xlane.UnsupportedError, match="its own queue"), xlane.Queue() as queue:
        queue.call(queue.close)


def test_dropping_spares_only_what_has_started(queue):
    gate, ran = block(queue), []
    dropped = queue.call(ran.append, "dropped")
    queue.suspend()
    assert queue.suspended
    queue.resume_and_drop()
    gate.set()
    queue.wait(queue.call(ran.append, "later"))
    with pytest.raises(xlane.CancelledError):
        queue.wait(dropped)
    assert (ran, queue.status(1), queue.status(dropped)) == (["later"], "completed", "dropped")


def test_waits_end_by_timeout_or_ctrl_c_and_the_command_goes_on(queue, interrupt):
    queue.suspend()
    while queue.call(int) < 4096:
        pass
    for wait in (lambda t: queue.wait(1, t), queue.wait_all, lambda t: queue.call(int, timeout=t)):
        with pytest.raises(xlane.TimeoutError):
            wait(BRIEF)
        interrupt(lambda wait=wait: wait(LONG))
    queue.resume()
    queue.wait(4096)


def test_an_exception_or_ctrl_c_at_the_end_drops_what_is_left(queue, interrupt):
    ran = []
    with pytest.raises(KeyError), queue:
        queue.suspend()
        queue.call(ran.append, 1)
        raise KeyError
    scheduler = xlane.Scheduler()
    with xlane.Queue(scheduler=scheduler, priority=1) as urgent:
        held = xlane.Queue(scheduler=scheduler)
        gate = block(urgent, holding=held)
        held.call(ran.append, 2)
        interrupt(held.close)
        gate.set()
    assert not ran


def test_hints_and_the_policy_decide_who_runs():
    scheduler = xlane.Scheduler("priority")
    with (
        xlane.Queue(scheduler=scheduler, priority=1, deadline=LONG) as first,
        xlane.Queue(scheduler=scheduler) as second,
    ):
        gate, waiting = block(first, holding=second), second.call(int)
        with pytest.raises(xlane.TimeoutError):
            second.wait(waiting, BRIEF)
        second.set_hints(priority=2, laxity=0.5)
        second.wait(waiting)
        assert second.hints == xlane.Hints(priority=2, share=100, deadline=None, laxity=0.5)

        scheduler.set_policy("deadline")
        waiting = second.call(int)
        assert second.suspended
        second.set_hints(deadline=0)
        second.wait(waiting)
        gate.set()
    with pytest.raises(xlane.InvalidArgumentError, match="is not a policy"):
        xlane.Scheduler("fastest")


@pytest.mark.skipif(
    "acl_stand_in" not in os.environ.get("XLANE_ACL_LIBRARY", ""),
    reason="XLANE_ACL_LIBRARY does not name the stand-in; use `cargo xtask python`",
)
def test_a_queue_on_the_ascend_stand_in(engine):
    first, second = (engine.alloc(name, 3, device="ascend:0") for name in "ab")
    back, seen = bytearray(3), []
    with pytest.raises(xlane.UnsupportedError, match="level 1, not 2"):
        xlane.Queue("ascend:0", level=2)
    with xlane.Queue() as queue, pytest.raises(ValueError, match="dst is on ascend:0, and the"):
        queue.copy(first, b"abc")
    with xlane.Queue("ascend:0") as queue:
        queue.suspend()
        for dst, src in [(first, b"abc"), (second, first), (back, second)]:
            queue.copy(dst, src)
        queue.call(lambda: seen.append(bytes(back)))
        assert (queue.level, queue.status(1)) == (1, "pending")
        queue.resume()
        with pytest.raises(ZeroDivisionError):
            queue.wait(queue.call(divmod, 1, 0))
    assert seen == [b"abc"]


def test_a_fork_and_an_exit_with_work_pending_disturb_nothing(run_script):
    script = """
        import os, sys, time, warnings, numpy as np, xlane
        warnings.simplefilter("ignore", DeprecationWarning)
        scheduler = xlane.Scheduler()
        queue = xlane.Queue(scheduler=scheduler)
        if not os.fork():
            for use in (queue.wait_all, lambda: xlane.Queue(scheduler=scheduler)):
                try:
                    use()
                except xlane.ForkedError:
                    print("refused", flush=True)
            with xlane.Queue() as own:
                own.call(print, "the child's own")
            sys.exit()
        assert os.wait()[1] == 0
        queue.wait(queue.call(print, "the parent's"))

        queue.suspend()
        queue.call(print, "never")
        forgotten, array, other = xlane.Queue(), np.zeros(1 << 18), np.ones(1 << 18)
        for _ in range(1000):
            forgotten.call(time.sleep, 0.1)
            forgotten.copy(array, other)
        del forgotten
    """
    assert run_script(script) == "refused\nrefused\nthe child's own\nthe parent's\n"


def test_the_example_runs(run_script):
    output = run_script((Path(__file__).parents[1] / "examples/overtake.py").read_text())
    assert "the urgent copy is done" in output and "the long copies are done too" in output
