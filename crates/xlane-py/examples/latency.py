"""Times the heap's smallest calls from Python, in microseconds.

xlane run -n 2 -- python latency.py
"""

import statistics
import timeit

import numpy as np

import xlane

CALLS, ROUNDS = 20_000, 9

with xlane.Heap() as heap:
    after = (heap.rank + 1) % heap.ranks
    inbox, counter = heap.zeros(1, np.int64), heap.atomic(heap.zeros(1, np.int64), after)
    mine, total = np.array([after]), np.zeros(1, np.int64)
    for name, call in {
        "put, 8 bytes": lambda: heap.put(inbox, mine, after),
        "fetch_add": lambda: counter.fetch_add(1),
        "barrier": heap.barrier,
        "all_reduce, 8 bytes": lambda: heap.world.all_reduce(inbox, total),
    }.items():
        rounds = timeit.repeat(call, heap.barrier, repeat=ROUNDS, number=CALLS)
        if heap.rank == 0:
            print(f"{name:20} {statistics.median(rounds) / CALLS * 1e6:6.2f}")
    assert (inbox[0], total[0]) == (heap.rank, sum(range(heap.ranks)))
    assert counter.load() == CALLS * ROUNDS
