"""Each rank hands an array to the next, and all then sum what they got.

xlane run -n 4 -- python ring.py
"""

import numpy as np

import xlane

with xlane.Heap() as heap:
    inbox, arrived = heap.zeros(3, np.float32), heap.zeros(1, np.uint64)
    mine = np.full(3, heap.rank, np.float32)

    heap.put_signal(inbox, mine, (heap.rank + 1) % heap.ranks, arrived)
    heap.wait_until(arrived, "==", 1)

    total = np.empty_like(inbox)
    heap.world.all_reduce(inbox, total)
    print(f"rank {heap.rank} got {inbox}, and the sum is {total}")
