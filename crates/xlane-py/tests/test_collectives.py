"""Collectives against NumPy's own arithmetic, and with one rank's mistakes."""

import importlib.util
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from ranks import RANKS, on_ranks

import xlane


def everyones(count, dtype):
    return np.random.default_rng(count).integers(0, 5, (RANKS, RANKS, count)).astype(dtype)


def makers(heap):
    """Ways to copy an array: to ordinary memory, and to symmetric memory."""

    def symmetric(values):
        array = heap.empty(values.shape, values.dtype)
        array[...] = values
        return array

    return np.copy, symmetric


@on_ranks
def test_copying_collectives_move_any_dtype(heap):
    world, me = heap.world, heap.rank
    for make, (count, dtype) in itertools.product(
        makers(heap), [(0, "f4"), (1, bool), (7, complex), (30_001, "i2")]
    ):
        data = everyones(count, dtype)
        src, out = make(data[me]), make(np.zeros_like(data))
        world.all_gather(src, out)
        assert_array_equal(out, data)
        world.all_gather(out[me, 1], out[me])
        assert_array_equal(out[me], data[:, 1])
        world.broadcast(src, out[0], root=2)
        world.all_to_all(src, out[1])
        assert_array_equal(out[:2], [data[2], data[:, me]])
        assert world.all_gather_uneven(src[:me], out) == [0, count, 2 * count]
        assert_array_equal(out[0], [data[1, 0], *data[2, :2]])
        world.all_to_all(src)
        assert_array_equal(src, data[:, me])
        world.broadcast(src, root=1)
        assert_array_equal(src, data[:, 1])


@on_ranks
def test_reductions_match_numpy(heap):
    world, me = heap.world, heap.rank
    ops = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
    bitwise = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    for make, (count, dtype) in itertools.product(
        makers(heap), [(5, "i1"), (33, "u8"), (9, "f2"), (5001, "f4"), (0, "f8")]
    ):
        data = everyones(count, dtype)
        src, out = make(data[me]), make(data[me])
        for op, function in {**ops, **({} if dtype[0] == "f" else bitwise)}.items():
            world.all_reduce(src, out, op=op)
            assert_array_equal(out, function.reduce(data))
        world.reduce_scatter(src, out[0])
        assert_array_equal(out[0], data.sum(0)[me])
        world.reduce(src, root=1, op="max")
        assert_array_equal(src, data.max(0) if me == 1 else data[me])
    mean = np.array([me * 3.0])
    world.all_reduce(mean, op="avg")
    assert mean[0] == 3


@on_ranks
def test_bfloat16_is_summed_as_floats(heap):
    array = heap.array(2, "bfloat16")
    bits = np.asarray(array)
    bits[:] = 0x3F80  # 1.0
    heap.world.all_reduce(array)
    assert bits.tolist() == [0x4040] * 2  # 3.0


@on_ranks
def test_one_ranks_mistake_is_every_ranks_error(heap):
    world, good, odd = heap.world, np.ones(6), heap.rank == 1
    read_only = np.frombuffer(good.tobytes())
    for message, mistake in {
        "src: the memory is read-only": lambda: world.all_reduce(read_only),
        "src is not contiguous": lambda: world.all_reduce(np.ones(12)[::2]),
        "out is not contiguous": lambda: world.all_reduce(good, np.ones((2, 3), order="F")),
        "src holds float64, and out holds int64": lambda: world.all_reduce(good, np.ones(6, int)),
        "DLPack tensor is needed, not list": lambda: world.all_reduce([1.0] * 6),
        "cannot reduce 16-byte": lambda: world.all_reduce(np.ones(6, complex)),
        "op must be one of": lambda: world.all_reduce(good, op="mean"),
        "no rank -1": lambda: world.broadcast(good, root=-1),
        "has 5 elements, and needs 6": lambda: world.all_reduce(good, np.ones(5)),
        "4 elements do not make 3 blocks": lambda: world.all_to_all(np.ones(4, "S3")),
        "columns cannot be negative": lambda: world.split_2d(-1),
        "rank 1: all_reduce of 6 x F32": lambda: world.all_reduce(np.ones(6, "f4")),
        "rank 1: barrier": world.barrier,
    }.items():
        with pytest.raises(xlane.Error, match=message) as raised:
            mistake() if odd else world.all_reduce(good)
        assert odd or "rank 1" in str(raised.value)
    world.all_reduce(read_only, good)
    assert (good == RANKS).all()


@on_ranks
def test_teams_have_collectives_of_their_own(heap):
    def gathered(team):
        ranks = np.zeros(team.ranks, int)
        team.all_gather(np.array(heap.rank), ranks)
        assert team.members[team.rank] == heap.rank
        return ranks.tolist()

    row, column = heap.world.split_2d(2)
    assert gathered(row) == [[0, 1], [0, 1], [2]][heap.rank]
    assert gathered(column) == [[0, 2], [1], [0, 2]][heap.rank]
    ends = heap.world.split_strided(2, -2, 2)
    assert (ends and gathered(ends)) == (None if heap.rank == 1 else [2, 0])
    if heap.rank:
        with heap.team_of([2, 1]) as pair:
            assert gathered(pair) == [2, 1]
        with pytest.raises(xlane.ClosedError, match="the team is closed"):
            pair.barrier()


@pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="`cargo xtask e2e transformers` runs this"
)
@on_ranks
def test_torch_tensors_are_buffers_and_symmetric_arrays(heap):
    import torch

    world, after = heap.world, (heap.rank + 1) % RANKS
    for dtype in torch.bfloat16, torch.float16, torch.int64:
        tensor = torch.full((2, 500), heap.rank + 1, dtype=dtype)
        out = torch.from_dlpack(heap.array((RANKS, 1000), dtype))
        world.all_gather(tensor, out)
        assert out[:, -1].tolist() == [1, 2, 3]
        world.all_reduce(tensor)
        assert (tensor == 6).all()
        heap.put(out[:2, ::2], tensor, after)
        heap.barrier()
        assert torch.from_dlpack(heap.view(out[1], 0))[:2].tolist() == [6, 2]
    counter = torch.from_numpy(heap.zeros(2, np.int64))
    heap.atomic(counter[1], after).store(5)
    assert heap.wait_until(counter[1], "!=", 0) == 5
    world.all_reduce(torch.zeros(0))
    for bad in torch.ones(4, requires_grad=True), torch.ones(2, 2).T:
        with pytest.raises(xlane.InvalidArgumentError):
            world.all_reduce(bad if heap.rank == 1 else torch.ones(4))


@on_ranks
def test_a_collective_can_be_queued_as_a_callable(heap):
    array = np.zeros(3, np.int64)
    with xlane.Queue() as queue:
        queue.copy(array, np.full(3, heap.rank + 1))
        queue.call(heap.world.all_reduce, array)
    assert (array == sum(range(heap.ranks + 1))).all()
