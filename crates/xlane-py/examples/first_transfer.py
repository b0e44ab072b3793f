"""One engine writes two pieces into another's region, and says so."""

import numpy as np

import xlane

with xlane.Engine() as prefill, xlane.Engine() as decode:
    pool = decode.alloc("kv", 1 << 20)
    keys = np.arange(4096, dtype=np.float32)
    mine = prefill.register("keys", keys)

    peer = prefill.connect(decode.address)
    pieces = [(0, 8192, 8192), (8192, 0, 8192)]  # local offset, remote offset, length
    print(peer.write(mine, peer.region("kv"), pieces, timeout=5.0, notify=b"req-7"))

    print(decode.notifications(timeout=1.0))
    assert np.array_equal(np.asarray(pool.array("float32", 4096)), np.roll(keys, 2048))
