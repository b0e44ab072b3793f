"""Symmetric arrays, and what one rank can do to another's."""

import functools
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from ranks import RANKS, on_ranks, run, start_processes

import xlane


def neighbours(heap):
    return (heap.rank - 1) % RANKS, (heap.rank + 1) % RANKS


@on_ranks
def test_arrays_are_plain_and_shared_with_no_copy(heap):
    before, after = neighbours(heap)
    for shape, dtype in ((2, 3), np.float16), (5, bool), ((), complex), ((0, 4), "i1"):
        array = heap.zeros(shape, dtype)
        assert type(array) is np.ndarray
        assert (array.shape, array.dtype) == (np.zeros(shape).shape, dtype)
        assert not array.any()
        heap.free(array)
    array = heap.zeros((2, 3), int)
    heap.view(array[1], after)[1:] = heap.rank + 1
    heap.barrier()
    assert array.tolist() == [[0, 0, 0], [0, before + 1, before + 1]]


@on_ranks
def test_puts_and_gets_take_any_strides(heap):
    before, after = neighbours(heap)
    array, cut = heap.empty((4, 5, 6), np.int32), np.s_
    data = [np.arange(120, dtype=np.int32).reshape(4, 5, 6) + 1000 * rank for rank in range(RANKS)]
    for part in cut[:], cut[1:3], cut[::2, 1], cut[:, 1:4, 2:], cut[::-1, :, ::-2], cut[2:2]:
        array[:] = -1
        heap.barrier()
        heap.put(array[part], np.asfortranarray(data[heap.rank][part]), after)
        heap.barrier()
        expected = np.full_like(array, -1)
        expected[part] = data[before][part]
        assert_array_equal(array, expected)
        back = np.zeros(array[part].shape, np.int32)
        heap.get(back, array[part], after)
        assert_array_equal(back, data[heap.rank][part])
        heap.barrier()


@on_ranks
def test_a_signal_follows_its_data(heap):
    before, after = neighbours(heap)
    inbox, signals = heap.zeros(1 << 20, np.uint8), heap.zeros(2, np.int32)
    assert heap.test(signals[1:], "==", 0) and not heap.test(signals[1:], "<", 0)
    heap.barrier()
    heap.put_signal(inbox, bytes([heap.rank + 1]) * inbox.size, after, signals[1:], -7)
    assert heap.wait_until(signals[1:], "<", 0, writers=[before]) == -7
    assert (inbox == before + 1).all()
    heap.put_signal(inbox[:0], b"", 0, signals[:1], 2, add=True)
    if heap.rank == 0:
        heap.wait_until(signals[:1], "==", 2 * RANKS)
    with pytest.raises(xlane.TimeoutError, match="-7 to become"):
        heap.wait_until(signals[1:], ">=", 0, timeout=0.01)


@on_ranks
def test_atomics_and_locks_lose_no_update(heap):
    words, small = heap.zeros(3, np.uint64), heap.zeros(1, np.uint8)
    counter, lock = heap.atomic(words[:1], 1), heap.lock(words[1:2])
    guarded = heap.view(words[2:], 2)
    for _ in range(100):
        counter.fetch_add(1)
        with lock:
            seen = guarded[0]
            os.sched_yield()
            guarded[0] = seen + np.uint64(1)
    heap.barrier()
    assert counter.load() == guarded[0] == 100 * RANKS
    with pytest.raises(xlane.PermissionDeniedError):
        lock.release()

    own = heap.atomic(small, heap.rank)
    own.store(3)
    changes = own.fetch_add(-4), own.fetch_and(0x3C), own.fetch_or(5), own.fetch_xor(15)
    assert changes == (3, 0xFF, 0x3C, 0x3D)
    assert (own.compare_swap(0, 1), own.compare_swap(0x32, 9), own.swap(8)) == (0x32, 0x32, 9)
    assert small[0] == 8


@on_ranks
def test_bad_arguments_are_named_and_change_nothing(heap):
    array, ones = heap.zeros(4, np.int32), np.ones(4, np.int32)
    for message, call in {
        "dst is not symmetric": lambda: heap.put(ones, array, 0),
        "src is not symmetric": lambda: heap.get(array, heap.view(array, neighbours(heap)[0]), 0),
        "src holds float64, and dst holds int32": lambda: heap.put(array, np.ones(4), 0),
        r"shape \[3\], and dst has the shape \[4\]": lambda: heap.put(array, ones[:3], 0),
        "dst: the memory is read-only": lambda: heap.get(bytes(16), array, 0),
        "no rank 3": lambda: heap.put(array, ones, 3),
        "no rank -1": lambda: heap.put(array, ones, -1),
        "rank must be an integer": lambda: heap.put(array, ones, "0"),
        "such as x.3:4., and not a copy": lambda: heap.atomic(array[0], 0),
        "one element is needed": lambda: heap.put_signal(array, ones, 0, array),
        "does not fit int32": lambda: heap.put_signal(array, ones, 0, array[:1], 1 << 31),
        "need an integer, not float32": lambda: heap.atomic(array[:1].view("f"), 0),
        "not one of ==": lambda: heap.wait_until(array[:1], "=", 0),
        "a lock needs 64 bits": lambda: heap.lock(array[:1]).acquire(),
    }.items():
        with pytest.raises(xlane.InvalidArgumentError, match=message):
            call()
    heap.barrier()
    assert not array.any()


@on_ranks
def test_ranks_that_disagree_on_an_array_all_hear(heap):
    odd = heap.rank == 1
    with pytest.raises(xlane.MismatchError, match=r"rank 1: zeros of float64 \(3, 2\)"):
        heap.zeros((3, 2) if odd else (2, 3))
    with pytest.raises(xlane.MismatchError, match="rank 1: empty of int32"):
        heap.empty(4, "int32" if odd else "float32")
    for bad, message in ((-1,), "negative"), ((1, object), "hold"), ((1, "bfloat16"), "Heap.array"):
        with pytest.raises(xlane.InvalidArgumentError, match=message):
            heap.zeros(*bad) if odd else heap.zeros(1)
    with pytest.raises(xlane.OutOfMemoryError, match="start with a larger heap"):
        heap.empty(1 << 30)
    first, second = heap.zeros(4), heap.zeros(4)
    with pytest.raises(xlane.MismatchError, match="rank 1: free of allocation 1"):
        heap.free(second if odd else first)
    with pytest.raises(xlane.InvalidArgumentError, match="only 16 of its allocation's 32 bytes"):
        heap.free(first[2:] if odd else first)
    heap.free(first)


@on_ranks
def test_memory_is_reused_only_when_no_rank_has_a_view(heap):
    old = heap.zeros(5 << 20, np.uint8)
    kept = heap.view(old, 0)[:8] if heap.rank == 2 else None
    heap.free(old)
    for use in (lambda: heap.put(old[:1], b"x", 0)), (lambda: heap.free(old)):
        with pytest.raises(xlane.ClosedError, match="freed"):
            use()
    old = None
    with pytest.raises(xlane.OutOfMemoryError):
        heap.empty(5 << 20, np.uint8)
    del kept
    for _ in range(3):
        heap.empty(5 << 20, np.uint8)


@on_ranks
def test_arrays_outlive_realloc_and_close(heap):
    old = heap.empty(3, np.int16)
    old[:] = heap.rank + 1
    new = heap.realloc(old, (2, 3))
    assert (new.dtype, new[0].tolist()) == (np.int16, old.tolist())
    assert not np.shares_memory(old, new)
    with pytest.raises(xlane.ClosedError, match="freed"):
        heap.view(old, 0)
    short = heap.realloc(new, 2)
    far = heap.view(short, 0)
    heap.close()
    assert (short.tolist(), far.tolist()) == ([heap.rank + 1] * 2, [1, 1])
    for call in heap.barrier, heap.world.barrier, lambda: heap.put(short, short, 0):
        with pytest.raises(xlane.ClosedError, match="the heap is closed"):
            call()


@pytest.mark.skipif(
    "acl_stand_in" not in os.environ.get("XLANE_ACL_LIBRARY", ""),
    reason="XLANE_ACL_LIBRARY does not name the stand-in; use `cargo xtask python`",
)
@functools.partial(on_ranks, device="ascend:0", device_nbytes=2 << 20)
def test_device_arrays_are_put_and_got(heap):
    before, after = neighbours(heap)
    first, second = (heap.array(4, "float16", on_device=True) for _ in range(2))
    assert (first.device, first.__dlpack_device__()) == ("ascend:0", (12, 0))
    heap.put(first, np.full(4, heap.rank, np.float16), after)
    heap.barrier()
    heap.get(second, first, before)
    grown, back = heap.realloc(second, 4), np.zeros(4, np.float16)
    heap.get(back, grown, heap.rank)
    assert grown.device == "ascend:0" and (back == after).all()
    with pytest.raises(xlane.UnsupportedError, match="needs host memory"):
        heap.world.all_reduce(first)


def across_hosts(heap):
    assert heap.neighbours() == [[0, 2], [1], [0, 2]][heap.rank]
    inbox, count = heap.zeros(100_000, np.int32), heap.zeros(1, np.int64)
    heap.put(inbox, np.full(100_000, heap.rank, np.int32), (heap.rank + 1) % 3)
    heap.atomic(count, 1).fetch_add(1)
    heap.barrier()
    assert (inbox == (heap.rank - 1) % 3).all()
    assert heap.atomic(count, 1).load() == 3
    if heap.rank != 1:
        with pytest.raises(xlane.UnsupportedError, match="another host"):
            heap.view(inbox, 1)


def test_ranks_on_two_hosts():
    processes = start_processes()
    for rank, process in enumerate(processes):
        process.submit(os.putenv, "XLANE_HEAP_HOST_NAME", str(rank % 2))
    assert run(across_hosts, processes) == [None] * 3
    for process in processes:
        process.shutdown()
