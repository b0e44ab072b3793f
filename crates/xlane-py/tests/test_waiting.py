"""Handles, asyncio, Ctrl-C and the interpreter lock."""

import asyncio
import math
import signal

import pytest

import xlane

SPEC = xlane.CacheSpec.paged(1, [xlane.Tensor.latent("uint8", 4)], 2, 1)


def test_a_handle_is_polled_and_cancelled(frozen):
    pending = frozen.peer.start_read(*frozen.read)
    assert not pending.done() and not pending.done(within=0.01)
    pending.cancel()
    assert pending.done()
    for _ in range(2):
        with pytest.raises(xlane.CancelledError):
            pending.wait()


def test_a_dropped_handle_goes_on(frozen):
    frozen.peer.start_read(*frozen.read)
    frozen.child.send_signal(signal.SIGCONT)
    while frozen.engine.stats()["pending"]:
        frozen.engine.notifications(0.001)
    assert frozen.array.all()


def test_many_tasks_await_while_the_loop_runs(frozen):
    async def main():
        shared = frozen.peer.start_read(*frozen.read)
        handles = [shared, shared, *(frozen.peer.start_read(*frozen.read) for _ in range(200))]

        async def moved(handle):
            return (await handle).bytes

        tasks = [asyncio.ensure_future(moved(handle)) for handle in handles]
        await asyncio.sleep(0.01)
        assert not any(task.done() for task in tasks)
        frozen.child.send_signal(signal.SIGCONT)
        assert await asyncio.gather(*tasks) == [4096] * 202
        assert (await frozen.engine.start_connect(frozen.peer.address)).transport == "tcp"

    asyncio.run(main())


def test_cancelling_a_task_stops_its_transfer(frozen):
    cache = frozen.cluster.alloc(0, SPEC)

    async def main(handle):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(handle, 0.01)

    for handle in (
        frozen.peer.start_read(*frozen.read),
        frozen.cluster.pull(xlane.Remote.key(1, "r"), cache.blocks([0])),
    ):
        asyncio.run(main(handle))
        assert handle.done()
        with pytest.raises(xlane.CancelledError):
            handle.wait()


def test_a_full_link_times_out_and_then_has_room_again(link):
    payload = bytes(1 << 20)
    for _ in range(3):
        link.peer.notify(payload)
    with pytest.raises(xlane.TimeoutError, match="no room"):
        link.peer.notify(payload, timeout=0.03)
    with pytest.raises(xlane.LimitExceededError):
        link.peer.notify(payload * 5, timeout=math.inf)
    assert len(link.owner.notifications()) == 3
    link.peer.notify(payload)


def pull(frozen):
    cache = frozen.cluster.alloc(0, SPEC)
    return frozen.cluster.pull(xlane.Remote.key(1, "r"), cache.blocks([0]), math.inf)


def reserve(frozen):
    return frozen.cluster.reserve("r", frozen.cluster.alloc(0, SPEC).blocks([0]), math.inf)


WAITS = {
    "read": lambda f: f.peer.read(*f.read, timeout=math.inf),
    "write": lambda f: f.peer.write(*f.read, timeout=math.inf),
    "notify": lambda f: f.peer.notify(b"x", math.inf),
    "room": lambda f: [
        f.peer.start_write(*f.read, math.inf, notify=bytes(1 << 20)) for _ in range(9)
    ],
    "handle": lambda f: f.peer.start_read(*f.read, timeout=math.inf).wait(),
    "region": lambda f: f.peer.region("kv", math.inf),
    "connect": lambda f: f.engine.connect(f.peer.address, math.inf),
    "notifications": lambda f: f.engine.notifications(math.inf),
    "check": lambda f: f.cluster.check(1, math.inf),
    "unlink": lambda f: f.cluster.unlink(1, math.inf),
    "renew": lambda f: f.cluster.renew(1, "r", math.inf),
    "pull": lambda f: pull(f).wait(),
    "layer": lambda f: pull(f).wait_layer(0),
    "lease": lambda f: reserve(f).wait(),
    "lease layer": lambda f: reserve(f).wait_layer(0, math.inf),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_that_lets_other_threads_run(frozen, wait, interrupt):
    interrupt(lambda: WAITS[wait](frozen))

    frozen.child.send_signal(signal.SIGCONT)
    if wait in ("read", "handle"):
        # A later answer has come, so the interrupted read's would have too.
        frozen.peer.region("kv")
        assert not frozen.array.any()
