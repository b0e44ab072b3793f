"""An urgent copy overtakes long ones, which then carry on."""

import numpy as np

import xlane

weights, staged = np.ones(4 << 20, np.uint8), np.zeros(4 << 20, np.uint8)
keys, cache = np.arange(1024), np.zeros(1024, int)

scheduler = xlane.Scheduler("priority")
with (
    xlane.Queue(scheduler=scheduler, name="bulk") as bulk,
    xlane.Queue(scheduler=scheduler, name="urgent", priority=1) as urgent,
):
    for _ in range(100):
        last = bulk.copy(staged, weights)
    bulk.call(print, "the long copies are done too")

    urgent.wait(urgent.copy(cache, keys))
    print(f"the urgent copy is done, and the last long one is {bulk.status(last)}")

assert (cache == keys).all() and staged.all()
