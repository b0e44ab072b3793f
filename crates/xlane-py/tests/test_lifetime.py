"""Use after close, forks and exits end in a clear error or cleanly."""

import gc
import threading
import weakref

import pytest

import xlane


def test_use_after_close(engine, link):
    def read():
        link.peer.read(link.local, link.remote, [(0, 0, 1)])

    link.pool.close()
    with pytest.raises(xlane.RevokedError):
        read()
    link.local.close()
    link.local.close()
    for call in (
        read,
        link.local.read,
        link.local.array,
        link.local.__dlpack__,
        lambda: memoryview(link.local),
    ):
        with pytest.raises(xlane.ClosedError, match='region "mine" is closed'):
            call()

    cluster = xlane.Cluster(engine, 1)
    cache = cluster.alloc(0, xlane.CacheSpec.paged(1, [xlane.Tensor("uint8", 1, 1)], 1, 1))
    engine.close()
    engine.close()
    for call in (
        lambda: engine.alloc("a", 1),
        engine.notifications,
        cluster.links,
        lambda: cache.tensor(0),
        lambda: xlane.Cluster(engine, 1),
    ):
        with pytest.raises(xlane.ClosedError, match="is closed"):
            call()
    with pytest.raises(xlane.DisconnectedError):
        link.peer.region("kv")


def test_closing_ends_another_threads_wait(frozen):
    errors = []

    def wait(call):
        with pytest.raises(xlane.Error) as caught:
            call()
        errors.append(caught.value)

    calls = [
        lambda: frozen.peer.read(*frozen.read, timeout=600),
        lambda: frozen.engine.notifications(600),
        lambda: frozen.cluster.check(1, 600),
    ]
    threads = [threading.Thread(target=wait, args=(call,)) for call in calls]
    for thread in threads:
        thread.start()
    frozen.engine.notifications(0.02)
    frozen.engine.close()
    for thread in threads:
        thread.join(60)
    assert len(errors) == 3


def test_an_engine_lasts_as_long_as_what_needs_it(link):
    gc.disable()
    try:
        engine = xlane.Engine()
        alive, region, peer = (
            weakref.ref(engine),
            engine.alloc("kv", 8),
            engine.connect(link.owner.address),
        )
        del engine
        peer.read(region, peer.region("kv"), [(0, 0, 8)])
        del peer
        assert alive() is None
        assert region.read() == bytes(range(8))
    finally:
        gc.enable()


def test_a_forked_child_gets_errors_and_harms_nothing(run_script):
    run_script("""
        import gc, os, sys, warnings, xlane
        warnings.simplefilter("ignore", DeprecationWarning)
        a, b = xlane.Engine(), xlane.Engine()
        pool, mine, cluster = a.alloc("kv", 8), b.alloc("mine", 8), xlane.Cluster(a, 1)
        peer = b.connect(a.address)
        read = mine, peer.region("kv"), [(0, 0, 8)]
        pool.write(0, b"parent's")
        if os.fork() == 0:
            for call in lambda: peer.read(*read), pool.read, a.notifications, cluster.links:
                try:
                    call()
                    sys.exit("a copy could be used")
                except xlane.ForkedError:
                    pass
            with xlane.Engine() as own:
                link, region = own.connect(a.address), own.alloc("kv", 8)
                link.read(region, link.region("kv"), [(0, 0, 8)])
                assert region.read() == b"parent's"
            a.close()
            del a, b, pool, mine, cluster, peer, read
            gc.collect()
            sys.exit(0)
        assert os.wait()[1] == 0
        peer.read(*read)
        assert mine.read() == b"parent's"
    """)


@pytest.mark.parametrize("ending", ["", "sys.exit()", "del a, b, peer, mine"])
def test_exit_with_transfers_in_flight(run_script, transport, ending):
    script = """
        import sys, threading, numpy as np, xlane
        a, b = xlane.Engine(transport=sys.argv[1]), xlane.Engine()
        a.register("kv", np.ones(1 << 25, np.uint8))
        mine, peer = b.register("mine", np.zeros(1 << 25, np.uint8)), b.connect(a.address)
        read = mine, peer.region("kv"), [(0, 0, 1 << 25)]
        pending = [peer.start_read(*read) for _ in range(100)]

        spec = xlane.CacheSpec.paged(1, [xlane.Tensor("uint8", 1, 1)], 1, 1)
        one, two = xlane.Cluster(a, 1), xlane.Cluster(b, 2)
        lease = two.reserve("r", two.alloc(0, spec).blocks([0]), 600)
        to = xlane.Remote.key(one.link(b.address), "r")
        push, layers = one.push_layers(one.alloc(0, spec).blocks([0]), to, 600)
        layers.when(0, lambda: False)

        def busy(peer):
            try:
                while True:
                    peer.read(*read)
            except xlane.Error:
                pass

        threading.Thread(target=busy, args=(peer,), daemon=True).start()
        threading.Thread(target=lease.wait, daemon=True).start()
    """
    run_script(f"{script}\n        {ending}", transport)
