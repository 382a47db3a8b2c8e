"""Reverse each block of 64 through shared memory, with the barrier forgotten."""

import numpy as np
import quadrants as qd

qd.init(qd.cuda, offline_cache=False)


@qd.kernel
def reverse(a: qd.types.ndarray(qd.i32, 1), out: qd.types.ndarray(qd.i32, 1)):
    qd.loop_config(block_dim=64)
    for i in range(128):
        tile = qd.simt.block.SharedArray((64,), qd.i32)
        tile[i % 64] = a[i]
        out[i] = tile[63 - i % 64]


out = np.zeros(128, np.int32)
reverse(np.arange(128, dtype=np.int32), out)
print(out[[0, 63, 64, 127]].tolist())
