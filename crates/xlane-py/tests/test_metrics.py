"""The metrics of every crate, as Prometheus' own parser reads them."""

import gc
import http.client
import re
import threading
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import xlane
from xlane import CacheSpec, Remote, Tensor

LONG = 60.0
SPEC = CacheSpec.paged(2, [Tensor("uint8", heads=1, head_dim=8)], blocks=6, block_tokens=4)
BLOCK_BYTES = 2 * 8 * 4
MANUAL = Path(__file__).parents[3] / "docs/operations.md"


def total(text, name, **labels):
    """The sum of the series that have these labels. With none, it is None."""
    families = text_string_to_metric_families(text)
    samples = [each for family in families for each in family.samples if each.name == name]
    values = [each.value for each in samples if labels.items() <= each.labels.items()]
    return sum(values) if values else None


def scrape(address):
    connection = http.client.HTTPConnection(address, timeout=LONG)
    try:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


@pytest.fixture
def expect():
    """Waits until a metric has risen by so much since the test began."""
    gc.collect()
    before = xlane.metrics()

    def expect(rise, name, **labels):
        name, deadline = f"xlane_{name}", time.monotonic() + LONG
        wanted = (total(before, name, **labels) or 0) + rise
        while (found := total(xlane.metrics(), name, **labels)) != wanted:
            assert time.monotonic() < deadline, f"{name} {labels} is {found}, not {wanted}"
            time.sleep(0.005)

    return expect


@pytest.mark.parametrize(("transport", "path"), [("shm", "pooled"), ("tcp", "tcp")])
def test_an_engines_counts_outlast_it(expect, transport, path):
    with xlane.Engine(transport=transport) as owner, xlane.Engine() as engine:
        kv, mine = owner.alloc("kv", 1 << 20), engine.alloc("mine", 1 << 20)
        peer = engine.connect(owner.address)
        remote = peer.region("kv")
        peer.read(mine, remote, [(0, 0, 100)])
        peer.read(mine, remote, [(0, 0, 100_000)])
        peer.write(mine, remote, [(0, 0, 30_000)], notify=b"done")
        with pytest.raises(xlane.OutOfBoundsError):
            peer.read(mine, remote, [(0, 1 << 20, 1)])
        with pytest.raises(xlane.UnauthenticatedError), xlane.Engine(secret="another") as stranger:
            stranger.connect(owner.address)
        expect(2, "links", transport=transport)
        expect(2, "regions")
        kv.close()
        expect(1, "regions")
    del owner, engine, kv, mine, peer, remote
    gc.collect()

    is_tcp = path == "tcp"
    for direction, count, size in [
        ("read", 2, 100_100),
        ("written", 1, 30_000),
        ("received", 1, 30_000),
        ("served", 2 * is_tcp, 100_100 * is_tcp),
    ]:
        expect(count, "transfers_total", direction=direction)
        expect(size, "transfer_bytes_total", direction=direction, path=path)
    expect(1 + is_tcp, "transfer_duration_seconds_count", direction="read", path=path)
    expect(1, "transfer_duration_seconds_count", direction="written", path=path)
    expect(1, "transfer_errors_total", kind="out_of_bounds")
    expect(0, "transfer_errors_total", kind="stuck")
    expect(1, "connect_errors_total", kind="unauthenticated")
    expect(1, "notifications_total")
    expect(0, "links_lost_total")


def test_a_peer_that_freezes_and_dies(expect, frozen):
    read = frozen.peer.start_read(*frozen.read, LONG)
    expect(1, "transfers_pending")
    expect(1, "cache_links", state="up")
    frozen.child.kill()
    with pytest.raises(xlane.DisconnectedError):
        read.wait()
    expect(0, "transfers_pending")
    expect(1, "transfer_errors_total", kind="disconnected")
    expect(2, "links_lost_total")
    expect(1, "cache_links", state="lost")


def test_leases_and_requests(expect):
    with xlane.Engine() as a, xlane.Engine() as b:
        prefill, decode = xlane.Cluster(a, 1), xlane.Cluster(b, 2, events=True)
        source, cache = prefill.alloc(0, SPEC), decode.alloc(0, SPEC)
        decode.link(prefill.address)
        expect(1, "cache_unread_events")
        offer = prefill.offer("r", source.blocks([0, 1]), LONG)
        reservation = decode.reserve("s", cache.blocks([3, 4, 5]), LONG)
        for kind, blocks in [("offer", 2), ("reservation", 3)]:
            expect(1, "leases", kind=kind)
            expect(blocks, "leased_blocks", kind=kind)

        decode.pull(Remote.key(1, "r"), cache.blocks([0, 1])).wait()
        with pytest.raises(xlane.NotFoundError):
            decode.pull(Remote.key(1, "absent"), cache.blocks([0])).wait()
        push, layers = prefill.push_layers(source.blocks([3, 4, 5]), Remote.key(2, "s"))
        expect(2, "cache_requests_pending")
        layers.computed(0)
        layers.computed(1)
        ends = [offer, reservation, prefill.offer("t", source.blocks([2]), 0.001)]
        assert [lease.wait().end for lease in ends] == ["released", "filled", "expired"]
        push.wait()

        expect(0, "leases")
        for end, count in [("released", 1), ("filled", 1), ("expired", 1), ("failed", 0)]:
            expect(count, "leases_ended_total", end=end)
        for direction in ["sent", "received"]:
            expect(5 * BLOCK_BYTES, "cache_bytes_total", direction=direction)
        # Both ends are in this process.
        expect(2, "cache_errors_total", kind="not_found")
        for phase, count in [("link", 2), ("pull", 4), ("push", 2)]:
            expect(count, "cache_duration_seconds_count", phase=phase)


def test_a_queue_that_is_held_behind_another(expect):
    scheduler, go = xlane.Scheduler(), threading.Event()
    with (
        xlane.Queue(scheduler=scheduler, name="metered bulk") as bulk,
        xlane.Queue(scheduler=scheduler, name="metered urgent", priority=1) as urgent,
    ):
        urgent.call(go.wait, LONG)
        for _ in range(3):
            bulk.call(int)
        expect(3, "queue_depth", queue="metered bulk", device="host", state="pending")
        expect(1, "queue_depth", queue="metered urgent", state="in_flight")
        expect(1, "queues", queue="metered bulk", state="suspended")
        expect(1, "scheduler_queues", queue="metered bulk", state="held")
        expect(1, "scheduler_queues", queue="metered urgent", state="running")
        time.sleep(0.02)
        go.set()
    expect(3, "queue_commands_total", queue="metered bulk")
    expect(1, "scheduler_wait_duration_seconds_count", queue="metered bulk")
    text = xlane.metrics()
    assert total(text, "xlane_scheduler_wait_duration_seconds_sum", queue="metered bulk") >= 0.02
    assert total(text, "xlane_scheduler_running_seconds_total", queue="metered urgent") >= 0.02
    assert total(text, "xlane_queue_depth", queue="metered bulk") is None


def test_a_queues_depth_leaves_out_what_has_ended(expect):
    go = threading.Event()
    with xlane.Queue(name="metered") as queue:
        queue.call(go.wait, LONG)
        expect(1, "queue_depth", queue="metered", state="in_flight")
        go.set()
        expect(0, "queue_depth", queue="metered")
        expect(1, "queues", queue="metered", state="idle")
    with pytest.raises(ZeroDivisionError), xlane.Queue() as queue:
        queue.wait(queue.call(divmod, 1, 0))
    expect(1, "queue_errors_total")


def test_a_name_cannot_leave_its_label():
    with xlane.Queue(name='a"} 1\nforged 2\\\x1b[2J\u202e'):
        text = xlane.metrics()
    assert total(text, "xlane_queues", queue=r'a"} 1\nforged 2\\u001b[2J\u202e') == 1
    assert text.replace("\n", "").isprintable()


def test_the_manual_lists_every_metric_with_its_type_and_labels(link, tmp_path):
    link.peer.read(link.local, link.remote, [(0, 0, 1)])
    link.peer.write(link.local, link.remote, [(0, 0, 1)])
    clusters = [xlane.Cluster(link.owner, 1), xlane.Cluster(xlane.Engine(), 2)]
    clusters[1].link(clusters[0].address)
    absent, scheduler = xlane.Scheduler.machine(tmp_path / "s"), xlane.Scheduler()
    with xlane.Queue(scheduler=scheduler) as bulk, xlane.Queue(scheduler=scheduler) as urgent:
        urgent.set_hints(priority=1)
        urgent.call(bulk.call, int)
        urgent.wait_all()
        bulk.wait_all()
        text = xlane.metrics()
    assert total(text, "xlane_scheduler_links", state="down") >= 1, absent

    found = {}
    for family in text_string_to_metric_families(text):
        labels = {label for sample in family.samples for label in sample.labels} - {"le"}
        found[family.name + "_total" * (family.type == "counter")] = (family.type, labels)
    rows = re.findall(r"^\| `(xlane_\w+)` \| (\w+) \|([^|]*)\|", MANUAL.read_text(), re.MULTILINE)
    assert found == {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}


def test_a_server_lasts_until_it_is_closed():
    with xlane.serve_metrics(0) as server:
        assert server.address.startswith("127.0.0.1:")
        assert total(scrape(server.address), "xlane_build_info", version=xlane.__version__) == 1
        with pytest.raises(xlane.AlreadyExistsError, match="cannot serve metrics"):
            xlane.serve_metrics(server.address)
    server.close()
    # It got the port, so the first has let go of it.
    xlane.serve_metrics(server.address).close()
    with pytest.raises(xlane.InvalidArgumentError, match="it has no port"):
        xlane.serve_metrics("localhost")


def test_a_forked_child_counts_afresh_and_leaves_its_parents_server(run_script):
    script = """
        import gc, http.client, os, warnings, xlane
        warnings.simplefilter("ignore")
        regions = lambda text: [it for it in text.splitlines() if it.startswith("xlane_regions ")]
        engine, server = xlane.Engine(), xlane.serve_metrics(0)
        held, unkept = [engine.alloc(name, 1) for name in "ab"], xlane.serve_metrics(0).address
        gc.collect()
        if os.fork() == 0:
            server.close()
            region = (engine := xlane.Engine()).alloc("a", 1)
            print(regions(xlane.metrics()), flush=True)
            os._exit(0)
        os.wait()
        for address in [server.address, unkept]:
            connection = http.client.HTTPConnection(address)
            connection.request("GET", "/metrics")
            print(regions(connection.getresponse().read().decode()))
    """
    assert run_script(script) == "['xlane_regions 1']\n" + 2 * "['xlane_regions 2']\n"
