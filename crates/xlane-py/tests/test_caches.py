import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import xlane
from xlane import CacheSpec, Key, Remote, Tensor

LONG = 60.0
KV = Tensor(np.float32, heads=2, head_dim=4)
SPEC = CacheSpec.paged(3, [KV, KV], blocks=6, block_tokens=4)


def tensors(cache):
    spec = cache.spec
    places = ((layer, n) for layer in range(spec.layers) for n in range(len(spec.tensors)))
    return [np.asarray(cache.tensor(*place)) for place in places]


def contents(cache):
    """A copy, as [layer and tensor, block, ...]."""
    return np.stack(tensors(cache))


def numbered(cache):
    for index, tensor in enumerate(tensors(cache)):
        tensor[...] = 1000 * index + 1 + np.arange(tensor.size).reshape(tensor.shape)
    return cache


@pytest.fixture
def pair(transport):
    with xlane.Engine(transport=transport, threads=1) as a, xlane.Engine(threads=1) as b:
        prefill, decode = xlane.Cluster(a, 1, "prompt"), xlane.Cluster(b, 2, "decoder", events=True)
        assert decode.link(prefill.address) == 1
        source, cache = numbered(prefill.alloc(0, SPEC)), decode.alloc(0, SPEC)
        yield SimpleNamespace(
            prefill=prefill, decode=decode, source=source, cache=cache, sent=contents(source)
        )


@pytest.mark.parametrize("blocks", [[5, 0], (5, 0), range(5, -1, -5), np.array([5, 0], np.int8)])
def test_an_offer_is_pulled_and_released(pair, blocks):
    lease = pair.prefill.offer("r", pair.source.blocks([2, 3], tokens=6), LONG)
    pair.decode.renew(1, "r")
    lease.renew()
    pull = pair.decode.pull(
        Remote.key(1, Key.request("r")), pair.cache.blocks(blocks), by_layer=True
    )
    pull.wait_layer(2)
    assert pull.wait().bytes == 6 * 6 * 32
    expected = np.zeros_like(pair.sent)
    expected[:, 5], expected[:, 0, :2] = pair.sent[:, 2], pair.sent[:, 3, :2]
    assert np.array_equal(contents(pair.cache), expected)
    assert lease.wait(LONG) == xlane.LeaseReport(Key("r"), 0, [2, 3], False, "released", None, [])

    late = pair.decode.pull(Remote.key(1, "r"), pair.cache.blocks(blocks)).report()
    assert (type(late.error), late.error.fault, late.untrusted_blocks) == (
        xlane.ExpiredError,
        "expired",
        [5, 0],
    )


def test_layers_leave_by_call_event_and_callback(pair):
    lease = pair.decode.reserve("r", pair.cache.blocks([1]), LONG)
    push, layers = pair.prefill.push_layers(pair.source.blocks([4]), Remote.key(2, "r"))
    done = [threading.Event(), threading.Event()]
    with layers:
        layers.computed(0)
        layers.after(1, SimpleNamespace(query=done[0].is_set))
        layers.when(2, done[1].is_set)
    for layer, event in enumerate(done, 1):
        lease.wait_layer(layer - 1, LONG)
        with pytest.raises(xlane.TimeoutError):
            lease.wait_layer(layer, 0.005)
        event.set()

    async def ends():
        return (await push).bytes, (await lease).end

    assert asyncio.run(ends()) == (6 * 128, "filled")
    assert np.array_equal(contents(pair.cache)[:, 1], pair.sent[:, 4])
    kinds = [type(event).__name__ for event in pair.decode.events()]
    assert kinds == ["LinkInfo", "Accepted", *["LayersArrived"] * 3, "Report", "LeaseReport"]


def test_a_callback_that_raises_fails_both_ends(pair):
    lease = pair.decode.reserve("r", pair.cache.blocks([1]), LONG)
    push, layers = pair.prefill.push_layers(pair.source.blocks([4]), Remote.key(2, "r"))
    layers.when(0, lambda: 1 / 0)
    with pytest.raises(xlane.CancelledError, match="ZeroDivisionError"):
        push.wait()
    report = lease.wait(LONG)
    assert (report.end, report.untrusted_blocks) == ("failed", [1])
    with pytest.raises(xlane.CancelledError):
        lease.wait_layer(0)


def test_views_of_one_allocation_are_registered_in_place(pair):
    # Each block holds all layers, and is head-major.
    memory = np.zeros((6, 3, 2, 2, 4, 4), np.float32)
    spec = CacheSpec.paged(3, [KV, KV], 6, 4, order="head_major")
    regions = pair.decode.engine.stats()["regions"]
    cache = pair.decode.register(
        1, spec, [memory[:, layer, n] for layer in range(3) for n in range(2)]
    )
    assert pair.decode.engine.stats()["regions"] - regions <= 2
    pair.source.allow("read")
    source = Remote.blocks(1, 0, [3], layers=range(2, 3))
    pair.decode.pull(source, cache.blocks([5], layers=(0, 1)), reshard=True).wait()
    assert np.array_equal(memory[5, 0], pair.sent[4:, 3].transpose(0, 2, 1, 3))
    assert np.count_nonzero(memory) == 64


def test_two_ranks_fill_one(pair):
    slots = pair.decode.alloc(1, CacheSpec.slots(3, [KV, KV], 2, 10))
    lease = pair.decode.reserve(Key.prefix(7, "model"), slots.slot(1, tokens=8), LONG)
    assert slots.spec.sources(2) == [0, 1]
    halves = []
    for rank in range(2):
        half = numbered(
            pair.prefill.alloc(1 + rank, CacheSpec.paged(3, [KV, KV], 6, 4, rank=rank, ranks=2))
        )
        assert (half.spec.heads(), half.spec.destinations(1)) == (range(rank, rank + 1), [0])
        blocks = [rank, 5]
        pair.prefill.push(half.blocks(blocks), Remote.key(2, lease.key), reshard=True).wait()
        halves.append(contents(half)[:, blocks].reshape(6, 8, 1, 4))
    assert lease.wait(LONG).end == "filled"
    assert np.array_equal(contents(slots)[:, 1, :8], np.concatenate(halves, axis=2))


def test_slots_and_ranges_by_name(pair):
    slots = pair.decode.alloc(1, CacheSpec.slots(3, [KV, KV], 2, 10))
    slots.allow("write")
    pair.prefill.push(pair.source.blocks([2]), Remote.slot(2, 1, 0, tokens=range(6, 10))).wait()
    assert np.array_equal(contents(slots)[:, 0, 6:], pair.sent[:, 2])

    region = pair.decode.engine.alloc("flat", 256, access="none")
    pair.decode.expose(region)
    ranges = Remote.ranges(2, [("flat", 128, 128), ("flat", 0, 128)])
    pair.prefill.push(pair.source.blocks([2], layers=(0, 1)), ranges).wait()
    assert region.read() == pair.sent[[1, 0], 2].tobytes()
    pair.decode.expose(region, "none")
    assert (
        pair.prefill.push(pair.source.blocks([2], layers=(0, 1)), ranges).report().error.fault
        == "unregistered"
    )


def test_copy_and_swap(engine):
    cluster = xlane.Cluster(engine, 1)
    cache, other = numbered(cluster.alloc(0, SPEC)), cluster.alloc(1, SPEC)
    before = contents(cache)
    cluster.copy(cache.blocks([0]), [cache.blocks([1]), other.blocks([5])])
    cluster.swap(cache, other, [(3, 0), (1, 2)])
    assert np.array_equal(contents(other)[:, [5, 0, 2]], before[:, [0, 3, 0]])


def test_links_roles_and_statistics(pair):
    assert [type(result) for result in pair.decode.link_all([pair.prefill.address, "?"])] == [
        int,
        xlane.InvalidArgumentError,
    ]
    assert [type(result) for result in pair.decode.check_all([1, 9])] == [
        type(None),
        xlane.NotFoundError,
    ]
    pair.prefill.role = "mix"
    lease = pair.prefill.offer("r", pair.source.blocks([0]), LONG, readers=2)
    pair.decode.pull(Remote.key(1, "r"), pair.cache.blocks([0]), priority="urgent").wait()
    pair.decode.release(1, "r")
    assert not lease.done()
    assert (pair.prefill.withdraw("r").end, pair.prefill.withdraw("r")) == ("withdrawn", None)
    pulls = pair.decode.stats(1)["pull"]
    assert (pulls.count, pulls.bytes) == (1, 768)
    assert 0 < pulls.min <= pulls.p50 <= pulls.max
    pair.decode.unlink(1)
    assert pair.decode.links() == [
        xlane.LinkInfo(1, "mix", pair.prefill.address, "destroyed", 0, None)
    ]


def test_mistakes_are_named(engine):
    cluster = xlane.Cluster(engine, 1)
    cache, one = cluster.alloc(0, SPEC), CacheSpec.paged(1, [KV], 6, 4)
    good = np.zeros((6, 4, 2, 4), np.float32)
    for call, words in [
        (lambda: cache.blocks([-1]), "cannot be negative"),
        (lambda: cache.blocks([2**32]), "under 2"),
        (lambda: cache.blocks([1.0]), "must be an integer"),
        (lambda: cache.blocks([0], layers=range(0, 3, 2)), "no step"),
        (lambda: cache.tensor(0, 2), "no tensor 2"),
        (lambda: cluster.offer("r", cache.blocks([6]), 1), "block 6 is not among"),
        (lambda: cluster.offer(7, cache.blocks([0]), 1), "key must be of type Key"),
        (lambda: cluster.pull(cache.blocks([0]), cache.blocks([1])), "must be of type Remote"),
        (lambda: cluster.events(), "events=True"),
        (lambda: cluster.alloc(0, SPEC), "exists already"),
        (lambda: CacheSpec.paged(1, [], 1, 1), "0 tensors"),
        (lambda: CacheSpec.paged(1, [KV], 1, 1, order="NHD"), "token_major"),
        (lambda: Tensor("float128", 1, 1), "is not one of"),
        (lambda: cluster.register(1, one, []), "0 tensors are not 1 layers"),
        (
            lambda: cluster.register(1, one, [good[:5]]),
            r"shape \[5, 4, 2, 4\], and the spec says \[6,",
        ),
        (
            lambda: cluster.register(1, one, [good.astype(np.float16)]),
            "holds float16, and the spec says float32",
        ),
        (lambda: cluster.register(1, one, [good[::-1]]), "runs backwards"),
        (lambda: cluster.register(1, one, [good.transpose(0, 3, 2, 1)]), "the last has gaps"),
        (lambda: cluster.register(1, CacheSpec.paged(2, [KV], 6, 4), [good, good]), "overlap"),
    ]:
        with pytest.raises(xlane.Error, match=words):
            call()


def test_a_torch_cache_of_bfloat16(pair):
    torch = pytest.importorskip("torch", reason="`cargo xtask e2e transformers` runs this")
    spec = CacheSpec.paged(2, [Tensor.latent(torch.bfloat16, 8)], 3, 2)
    computed = torch.randn(3, 2, 2, 8).to(torch.bfloat16)
    source, cache = (
        pair.prefill.register(1, spec, computed.unbind(1)),
        pair.decode.alloc(1, spec),
    )
    pair.prefill.offer("r", source.blocks(torch.tensor([2, 0])), LONG)
    pair.decode.pull(Remote.key(1, "r"), cache.blocks([0, 1])).wait()
    assert torch.equal(torch.from_dlpack(cache.tensor(1))[:2, :, 0], computed[[2, 0], 1])
